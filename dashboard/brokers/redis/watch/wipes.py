"""Messages that the server itself dropped: in a restart or a flush, or with their key."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from dashboard.brokers.base import Memory
from dashboard.brokers.redis.ids import parse_id
from dashboard.brokers.redis.watch.activity import Activity
from dashboard.brokers.redis.watch.base import Watch
from dashboard.brokers.redis.watch.departures import IN_PASSING, Pace
from dashboard.model.queue import Queue
from dashboard.model.reading import Loss, LossCause
from dashboard.model.settings import Settings

_TOPIC, _KEY, _RUNS = "loss", "latest", "runs"
_ONE_WIPE_POLLS = 2  # a wipe in the middle of a poll shows in the next one too


class LossRecord:
    """It is stored, because nothing in Redis shows afterwards that the messages were there."""

    def __init__(self, memory: Memory, activity: Activity, settings: Settings) -> None:
        stored = memory.load(_TOPIC).get(_KEY)
        self.latest = msgspec.json.decode(stored, type=Loss) if stored else None
        self._memory, self._activity, self._window = memory, activity, settings.stale_after
        self._new: dict[LossCause, Counter[str]] = {}
        self._noted_in: int | None = None  # the poll
        self._recalled: Sequence[tuple[Queue, int]] = ()
        self._runs = set(memory.load(_TOPIC).get(_RUNS, "").split())  # the servers' run ids
        self._paces: dict[str, Pace] = {}  # of streams, by id

    def recall(self, backlogs: Sequence[tuple[Queue, int]]) -> None:
        self._recalled = backlogs

    def _note_recalled(self) -> None:
        """What an earlier run last saw is lost if the server has since started with nothing."""
        backlogs, self._recalled = self._recalled, ()
        servers, before = self._activity.current.servers, self._runs
        if not servers or servers.keys() == before:
            return
        self._runs = set(servers)
        self._memory.save(_TOPIC, {_RUNS: " ".join(servers)})
        is_replaced = before and before.isdisjoint(servers)
        if is_replaced and all(each.started_empty for each in servers.values()):
            for queue, count in backlogs:
                self._add(queue, "restart", count)

    def note(self, before: Queue, watch: Watch) -> None:
        """Called for each queue that a poll has read anew."""
        if departures := watch.departures:
            while departures.losses:
                cause, count = departures.losses.pop()
                if before.role or not departures.is_trimmed:
                    self._add(before, cause, count)
            if before.framework and watch.queue and watch.queue.framework:
                self._note_scheduled(before, watch.queue.framework.scheduled)
        elif before.groups and watch.error in (None, "no-such-key"):
            self._note_stream(before, watch.queue)

    def save(self) -> None:
        """Called at the end of each poll."""
        self._note_recalled()
        activity, now = self._activity, self._activity.current.at
        for cause, counts in self._new.items():
            latest, earlier = self.latest, 0
            if latest and latest.cause == cause and self._goes_on(latest):
                counts, earlier = counts + Counter(latest.counts), latest.earlier
            elif latest:
                earlier = latest.earlier + sum(latest.counts.values())
            self.latest = Loss(cause=cause, at=now, counts=dict(counts), earlier=earlier)
            self._noted_in = activity.polls
        if self._new:
            self._new = {}
            self._memory.save(_TOPIC, {_KEY: msgspec.json.encode(self.latest).decode()})

    def _goes_on(self, loss: Loss) -> bool:
        if loss.cause in ("eviction", "expiry"):
            return self._activity.current.at - loss.at < self._window
        return bool(self._noted_in and self._activity.polls - self._noted_in < _ONE_WIPE_POLLS)

    def _add(self, queue: Queue, cause: LossCause, count: int) -> None:
        is_meant = cause == "expiry" and queue.role == "dead-letter"  # its retention
        if count > 0 and queue.may_hold_work and not is_meant:
            name = queue.name if queue.scope == "0" else f"{queue.name} (database {queue.scope})"
            self._new.setdefault(cause, Counter())[name] += count

    def _note_scheduled(self, before: Queue, left: int | None) -> None:
        """A framework's tasks that were waiting for their time, outside its lists."""
        if left == 0 and before.framework and (count := before.framework.scheduled):
            cause = self._activity.cause_of_loss(None)
            if cause in ("restart", "flush") and self._activity.is_emptied(int(before.scope)):
                tasks, now = before.tasks, self._activity.current.at
                is_due = tasks and tasks.next_due_at and tasks.next_due_at <= now
                may_have_run = tasks and is_due and tasks.has_scheduler is not False
                self._add(before, cause, count - IN_PASSING if may_have_run else count)

    def _note_stream(self, before: Queue, after: Queue | None) -> None:
        unfinished, gone = _unfinished(before), _entries_gone(before, after)
        if after and not gone:
            added = (after.figures.added_total or 0) - (before.figures.added_total or 0)
            if (finished := unfinished + added - _unfinished(after)) > 0:
                if before.id not in self._paces:
                    self._paces[before.id] = Pace(self._activity, self._window)
                self._paces[before.id].note(finished)
            return
        pace = self._paces.pop(before.id, None)
        cause = self._activity.cause_of_loss(before.expires_at) if unfinished else None
        is_shortened = after and after.groups and after.figures.added_total is None  # by a trim?
        if cause == "restart" or (cause and not is_shortened):
            unseen = pace.most_unseen(before.figures.oldest_at, is_wiped=True) if pace else 0
            self._add(before, cause, min(gone, max(unfinished - unseen, self._held(before))))

    def _held(self, queue: Queue) -> int:
        """Pending with consumers that had stopped, however fast the others were going."""
        since = self._activity.previous.at - self._window
        return max(
            sum(
                each.pending or 0 for each in group.consumers if (each.received_at or since) < since
            )
            for group in queue.groups
        )


def _unfinished(stream: Queue) -> int:
    """By the group that is furthest behind."""
    return max([(group.lag or 0) + group.pending for group in stream.groups], default=0)


def _entries_gone(before: Queue, after: Queue | None) -> int:
    """How many of its newest entries a stream has lost by going back to an earlier state."""
    old, length = before.figures, before.figures.length or 0
    if after is None or after.figures.length is None:
        return length
    new = after.figures
    if old.added_total is not None and new.added_total is not None:
        fall = old.added_total - new.added_total
    else:  # Redis 6.2, where a consumer that deletes what it reads also shortens it
        positions = {group.name: parse_id(group.position.encode()) for group in before.groups}
        moved = (
            parse_id(g.position.encode()) > positions.get(g.name, (0, 0)) for g in after.groups
        )
        fall = 0 if any(moved) else length - (new.length or 0)
    # Without its groups it has been made anew, unless somebody has just destroyed them.
    is_made_anew = not after.groups and (fall > 0 or not new.length)
    return length if is_made_anew else max(0, min(length, fall))
