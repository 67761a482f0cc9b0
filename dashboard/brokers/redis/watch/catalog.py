"""The queues of one database: declared, remembered or discovered."""

from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from dashboard.brokers.base import Memory
from dashboard.brokers.deleting import with_deletion
from dashboard.brokers.frameworks import FRAMEWORKS
from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.pipelining import gather
from dashboard.brokers.redis.watch.activity import Activity
from dashboard.brokers.redis.watch.base import DetailsTurn, Poll, Watch
from dashboard.brokers.redis.watch.declared import by_type, declared_keys, may_be_identified
from dashboard.brokers.redis.watch.direction import Direction
from dashboard.brokers.redis.watch.discovery import Discovery, Found, identify
from dashboard.brokers.redis.watch.flow import Flow
from dashboard.brokers.redis.watch.inclusion import is_included, may_be_included
from dashboard.brokers.redis.watch.links import link_lists
from dashboard.brokers.redis.watch.lists import LIST_ACTIONS, ListWatch
from dashboard.brokers.redis.watch.own_changes import OwnChanges
from dashboard.brokers.redis.watch.probing import Prober
from dashboard.brokers.redis.watch.remembered import Remembered, StoredKeys, long_empty
from dashboard.brokers.redis.watch.schedules import ScheduleWatch
from dashboard.brokers.redis.watch.streams import StreamWatch
from dashboard.brokers.redis.watch.tasks import FrameworkQueueWatch
from dashboard.brokers.redis.watch.touches import TouchWatches
from dashboard.brokers.redis.watch.wipes import LossRecord
from dashboard.model.details import ListDetails, Schedule, Side, StreamDetails
from dashboard.model.errors import Unavailable
from dashboard.model.names import queue_id, to_text
from dashboard.model.queue import Queue, Role
from dashboard.model.settings import QueueRule, Settings

_ADAPTERS = {adapter.framework: adapter for adapter in FRAMEWORKS}


class Catalog:
    def __init__(
        self,
        broker: str,
        keyspace: Keyspace,
        settings: Settings,
        memory: Memory,
        activity: Activity,
        losses: LossRecord,
    ) -> None:
        self.keyspace = keyspace
        self.database = Database(broker, keyspace, settings, memory)
        self.discovery = Discovery(keyspace, self._is_new)
        self.watches: dict[bytes, Watch] = {}
        self.owners: dict[bytes, FrameworkQueue] = {}  # by each key of a framework's queue
        self.overflowed = False
        self.prober = Prober(keyspace, activity)
        self.announced: deque[tuple[Found, Side | None]] = deque()  # by jobs, on other threads
        self.own_changes = OwnChanges()
        self._activity, self._losses = activity, losses
        self._broker, self._scope = broker, str(keyspace.db)
        self._settings, self._stored = settings, StoredKeys(memory, keyspace.db)
        self._records: dict[bytes, Remembered] = {}
        self._touches = TouchWatches(keyspace)
        self._updated: list[tuple[bytes, Watch, Queue | None]] = []  # each with its earlier queue
        self._unidentified: list[bytes] = []
        self._lists_linked = False
        self._recall()
        self._declare()

    def read(self, poll: Poll, room: Callable[[], int]) -> None:
        """Other databases may be read meanwhile. `room`: for how many more queues, in them all."""
        self._add_new(room)
        self.database.poll(poll.now, is_replica=poll.replica)
        self._review_empty_lists()
        due = self.prober.due(self.watches, poll)
        self._updated = [(key, watch, watch.queue) for key, watch, _ in due]
        try:
            self.keyspace.run(gather(watch.update(own, poll) for _, watch, own in due))
        except Unavailable:
            for _, watch, _ in due:
                watch.expected = None
            raise

    def conclude(self, poll: Poll) -> dict[str, Queue]:
        """Called once every database has been read."""
        updated, self._updated = self._updated, []
        for key, watch, before in updated:
            watch.conclude(poll)
            if before:
                self._losses.note(before, watch)
            self._remember(key, watch, poll.now)
            if before and may_be_identified(before, watch.queue):
                self._unidentified.append(key)
        for watch in self.watches.values() if self.owners else ():
            if isinstance(watch, FrameworkQueueWatch):
                watch.follow_shared()
        for key in long_empty(self._records, poll.now):
            if not self.watches[key].is_deferred:  # or else it may have filled since
                self.remove(key)
        self._stored.save()
        return {watch.queue.id: watch.queue for watch in self.watches.values() if watch.queue}

    def reconfigure(self, old: Settings, new: Settings) -> None:
        """A queue keeps what has been observed of it, unless its window has changed."""
        for key, watch in list(self.watches.items()):
            place = self._broker, self._scope, watch.template.name
            found = Found(key, watch.template.kind, self.owners.get(key))
            if is_included(found, new.brokers[self._broker]):
                self._change_rule(found, old.rule_for(*place), new.rule_for(*place))
            else:
                self.remove(key)
        self._declare()
        self._link_lists()

    def _change_rule(self, found: Found, old: QueueRule, new: QueueRule) -> None:
        key, owner = found.key, found.owner
        watch, record = self.watches[key], self._records[key]
        figures = watch.queue.figures if watch.queue else None
        was_used = owner or (figures and (figures.length or figures.added_total))
        if old.declares and not (new.declares or was_used):
            return self.remove(key)  # it was listed only because the settings named it
        if old.stale_after != new.stale_after:  # its window is built into its watch
            self.remove(key)
            return self._add(found, record)
        template = replace(watch.template, declared=new.declares, role=_role(found, new))
        if isinstance(watch, ListWatch):  # which are linked anew afterwards
            details = replace(template.details, failure_queue=None)
            template = replace(template, details=details, can=template.can - {"requeue-to-origin"})
            self._touches.choose(found, new)
        if template != watch.template or old.push != new.push:
            watch.change_template(template)
            self._show_push(key)
        return None

    def push_of(self, key: bytes, answer: Side | None = None) -> Side | None:
        """Which end of a list producers push to. `answer`: what a user has just said of that."""
        if fixed := self._fixed_push(key):
            return fixed
        answers = [push for found, push in self.announced.copy() if push and found.key == key]
        record = self._records.get(key) or Remembered("list")
        return answer or record.seen_push or (answers[-1] if answers else record.push)

    def _fixed_push(self, key: bytes) -> Side | None:
        """A framework's end, or a setting, outranks both what is seen and what a user answers."""
        return self.owners[key].push if key in self.owners else self._rule(to_text(key)).push

    def _show_push(self, key: bytes) -> None:
        watch, record = self.watches[key], self._records[key]
        if isinstance(watch, ListWatch):
            push = self._fixed_push(key) or record.seen_push or record.push
            is_seen = push is not None and push == record.seen_push
            details = replace(watch.template.details, push=push, is_push_seen=is_seen)
            watch.change_template(replace(watch.template, details=details))

    def _review_empty_lists(self) -> None:
        for key, is_untouched in self._touches.ask().items():
            if isinstance(watch := self.watches[key], ListWatch):
                watch.note_touches(is_untouched=is_untouched)
        for watch in self.watches.values() if self._activity.has_turned else ():
            if isinstance(watch, ListWatch):
                watch.review_if_empty()

    def _add_new(self, room: Callable[[], int]) -> None:
        self.overflowed = self.overflowed and room() <= 0
        for found in self.keyspace.run(gather(map(by_type, self._unidentified))):
            self._add(found)
        self._unidentified = []
        while self.announced:
            found, push = self.announced[0]
            self._add(found)
            if push and found.key in self._records and not self._fixed_push(found.key):
                self._records[found.key].push = push
                self._show_push(found.key)
            self.announced.popleft()  # only now, so that `push_of` never misses it
        while self.database.found:
            owner = self.database.found.popleft()
            if (known := self.owners.get(owner.lists[0])) and known.layout != owner.layout:
                self.remove(known.lists[0])
            self._add(Found(owner.lists[0], "list", owner))
        if not self.overflowed:
            for found in self.discovery.step():
                if room() > 0:
                    self._add(found)
                elif found.key not in self.watches:
                    self.overflowed = True
        if not self._lists_linked:
            self._link_lists()

    def _is_new(self, key: bytes) -> bool:
        return (
            key not in self.watches
            and key not in self.owners
            and not self.database.hides(key)
            and may_be_included(key, self._settings.brokers[self._broker])
        )

    def _recall(self) -> None:
        for key, record in self._stored.load():
            owner = record.owner and _ADAPTERS[record.owner[0]](*record.owner[1:], record.layout)
            self._add(Found(key, record.kind, owner), record)
        # An earlier version may have taken a framework's list for a plain one.
        plain = [key for key, watch in self.watches.items() if type(watch) is ListWatch]
        for found in self.keyspace.run(gather(identify(key, "list", 0) for key in plain)):
            if found and found.owner:
                self._add(found)

    def _declare(self) -> None:
        for found in declared_keys(self._broker, self.keyspace, self._settings):
            self._add(found)
        for name in {owner.name for owner in self.owners.values()}:
            self._remove_placeholder(name)

    def _add(self, found: Found, record: Remembered | None = None) -> None:
        key, owner = found.key, found.owner
        is_known = key in self.watches and self.watches[key].template.kind == found.kind
        if key in self.owners or (is_known and not owner):
            return
        if not is_included(found, self._settings.brokers[self._broker]):
            return
        if not owner and self.database.hides(key) and not self._rule(to_text(key)).declares:
            return
        record = record or Remembered(found.kind)
        if owner:
            record.owner = (owner.framework, owner.prefix, owner.name)
            record.layout = owner.attach(self.database).layout
            self._take_over(owner)
        if key in self.watches:  # the key has changed its type
            self.remove(key)
        self._records[key] = record
        self.watches[key] = self._new_watch(found, record)
        self._show_push(key)
        self._lists_linked = self._lists_linked and found.kind != "list"

    def _take_over(self, owner: FrameworkQueue) -> None:
        """Its keys stop being queues of their own, and so does a key declared by its name."""
        shared = owner.shared
        hidden = [] if shared.queues else [key for key in self.watches if shared.hides(key)]
        for key in (*owner.own_keys(), *hidden):
            self.remove(key)
        self._remove_placeholder(owner.name)
        self.owners.update(dict.fromkeys(owner.own_keys(), owner))
        shared.queues = shared.queues | {owner.name: owner}

    def _remove_placeholder(self, key: bytes) -> None:
        """A plain list that is listed only because the settings name it."""
        is_plain = type(self.watches.get(key)) is ListWatch and self._rule(to_text(key)).declares
        if is_plain and self.keyspace.ask([("LLEN", key)]) == [0]:
            self.remove(key)

    def _new_watch(self, found: Found, record: Remembered) -> Watch:
        key, owner, name = found.key, found.owner, to_text(found.key)
        rule = self._rule(to_text(owner.name) if owner else name)
        stale_after = rule.stale_after or self._settings.stale_after
        turn = DetailsTurn(self._settings.interval, stale_after)
        template = Queue(
            id=queue_id(self._broker, self._scope, found.kind, name),
            broker=self._broker,
            scope=self._scope,
            name=name,
            kind=found.kind,
            read_by="browse",
            details=ListDetails(),
            declared=rule.declares,
            role=_role(found, rule),
        )
        job_version = partial(self.own_changes.version, key)
        if found.kind == "stream":
            template = replace(template, seeks_by="id", details=StreamDetails())
            return StreamWatch(template, key, turn, stale_after, record.losses, job_version)
        if found.kind == "schedule":
            template = replace(template, details=Schedule())
            return ScheduleWatch(with_deletion(template), key, turn, stale_after, self._activity)
        self._touches.choose(found, rule)
        direction = Direction(record.seen_push, job_version)
        flow = Flow(self._activity, self.keyspace.db, stale_after, direction, record.head)
        if not owner:
            return ListWatch(with_deletion(replace(template, can=LIST_ACTIONS)), (key,), turn, flow)
        template = replace(template, name=to_text(owner.name), key=name)
        return FrameworkQueueWatch(template, owner, turn, flow)

    def _rule(self, name: str) -> QueueRule:
        return self._settings.rule_for(self._broker, self._scope, name)

    def _link_lists(self) -> None:
        self._lists_linked = True
        lists = {
            k: each.template for k, each in self.watches.items() if isinstance(each, ListWatch)
        }
        for key, template in link_lists(lists, self._settings).items():
            if template != self.watches[key].template:
                self.watches[key].change_template(template)

    def _remember(self, key: bytes, watch: Watch, now: float) -> None:
        queue, record = watch.queue, self._records[key]
        if queue is None:
            return self.remove(key)
        is_listed = isinstance(watch, FrameworkQueueWatch) and not watch.unproven_since
        if isinstance(watch, FrameworkQueueWatch):
            if watch.is_deleted(now) and not queue.declared:
                return self.remove(key)
        elif watch.error == "wrong-type" and self._rule(queue.name).kind is None:
            # We had guessed, as it did not exist then.
            return self._add(self.keyspace.run(by_type(key)))
        if queue.kind == "stream":
            lossy = {
                name: each for name, each in record.losses.items() if each.unread or each.pending
            }
            if not lossy:
                return None
            record = replace(record, losses=lossy)
        else:
            in_use = queue.figures.length != 0 or queue.declared or is_listed
            record.empty_since = None if in_use else record.empty_since or now
        if isinstance(watch, ListWatch):
            record.head = watch.flow.lasting_head(now)
            if record.seen_push != watch.flow.direction.seen:
                record.seen_push = watch.flow.direction.seen
                self._show_push(key)
                watch.queue = replace(queue, details=watch.template.details)
        return self._stored.put(key, record)

    def remove(self, key: bytes) -> None:
        if isinstance(watch := self.watches.pop(key, None), FrameworkQueueWatch):
            owner, shared = watch.owner, watch.owner.shared
            shared.queues = {name: q for name, q in shared.queues.items() if q is not owner}
            for owned in owner.own_keys():
                self.owners.pop(owned, None)
        self._touches.remove(key)
        self._records.pop(key, None)
        self._stored.remove(key)


def _role(found: Found, rule: QueueRule) -> Role | None:
    return rule.role or ("work" if rule.declares or found.owner else None)
