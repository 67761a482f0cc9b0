"""What became of elements. A list shows that they were taken, and no more."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.evidence.arrivals import ListArrivals
from dashboard.brokers.redis.evidence.base import KeyObserver
from dashboard.brokers.redis.evidence.related_keys import RelatedKeys
from dashboard.brokers.redis.evidence.server_counts import ServerCounts
from dashboard.brokers.redis.node import Command, checked
from dashboard.brokers.timeline import Timeline
from dashboard.model.clock import monotonic
from dashboard.model.details import Side
from dashboard.model.evidence import Observation
from dashboard.model.message import Message
from dashboard.model.names import to_text

_TRACKED = 5  # the first so many are looked for one by one, and so is the last
_SEARCH_DEPTH = 5000  # how far from the head they are looked for
_NUMBERED = 20_000  # the order of so many of the latest is remembered
_NEWEST = 20  # so many are read at the tail, where a consumer would put one back
# An element is taken once it has stayed away this long, and this many times a consumer's longest.
_AWAY_SECONDS, _AWAY_FACTOR = 2, 4
_BUSY_SECONDS = 30  # after which it is probably some other list's workers that are busy
_NO_ACKNOWLEDGEMENTS = "A list has no acknowledgements, so it cannot show that they were finished."
_VANISHED = "The list is gone, and seems to have been deleted or evicted rather than read."


class _Tracked(Struct):
    body: bytes
    place: int | None = None  # from the head, when it was last seen
    is_gone: bool = False
    has_equal: bool = False  # the list has an equal element, so `place` may be that one's


class _ListProgress:
    """The elements that were pushed to one key. Consumers take them in order."""

    def __init__(self, keyspace: Keyspace, key: bytes, push: Side, server: ServerCounts) -> None:
        self.sent = self.waiting = self.vanished = self.backlog_moves = 0
        self.seconds_each = 0.0  # the longest that a consumer has needed for one
        self.newest: list[bytes] = []
        self._keyspace, self._key, self._push = keyspace, key, push
        self._server = server
        self._tracked: list[_Tracked] = []
        self._numbers: dict[int, int | None] = {}  # by hash; None if several are equal
        self._returned: list[bytes] = []
        self._head: bytes | None = None
        self._looked_at = monotonic()
        self._taken_at: float | None = None
        self._busy_taken, self._busy_seconds = 0, 0.0  # while some of ours still waited

    def add(self, bodies: list[bytes]) -> None:
        if not self.waiting:
            self._looked_at, self._taken_at = monotonic(), None
        first = bodies[: max(0, _TRACKED - self.sent)]
        last = bodies[len(first) :][-1:]
        self._tracked = [*self._tracked[:_TRACKED], *map(_Tracked, first + last)]
        if len(self._numbers) > _NUMBERED:
            self._numbers = {}
        for number, key in enumerate(map(hash, bodies), self.sent):
            self._numbers[key] = None if key in self._numbers else number
        self.sent, self.waiting = self.sent + len(bodies), self.waiting + len(bodies)

    def returned(self) -> list[bytes]:
        """Those that have gone back to the tail since the last call."""
        returned, self._returned = self._returned, []
        latest, oldest_first = -1, self.newest[:: -1 if self._push == "left" else 1]
        for body in oldest_first:
            number = self._numbers.get(hash(body))
            if number is not None and oldest_first.count(body) == 1:
                if number < latest:  # it is behind one that was sent after it
                    returned.append(body)
                latest = max(latest, number)
        return returned

    def update(self) -> None:
        key, rank = self._key, -1 if self._push == "left" else 1
        search = ("RANK", rank, "COUNT", 2, "MAXLEN", _SEARCH_DEPTH)
        asked: list[Command] = [
            ("LLEN", key),
            ("LINDEX", key, min(0, rank)),
            ("LRANGE", key, *((0, _NEWEST - 1) if rank < 0 else (-_NEWEST, -1))),
            *(("LPOS", key, each.body, *search) for each in self._tracked),
        ]
        length, head, self.newest, *indexes = map(checked, self._keyspace.ask(asked))
        for element, found in zip(self._tracked, indexes, strict=True):
            if not found:
                element.is_gone |= length <= _SEARCH_DEPTH or element.place is not None
                continue
            element.place = found[0] if rank > 0 else length - 1 - found[0]
            element.has_equal |= len(found) > 1
            if element.is_gone and not element.has_equal:
                self._returned.append(element.body)
        # Among equal elements ours cannot be found, so only a shorter list brings them nearer.
        is_nearer = length < self.waiting or not all(each.has_equal for each in self._tracked)
        self.backlog_moves += bool(self.waiting and is_nearer and self._head not in (None, head))
        self._head = head
        self._note_fall(min(self.waiting, length, self._most_waiting()), length)

    def _most_waiting(self) -> int:
        present = [each for each in self._tracked if not each.is_gone]
        if self.sent <= _TRACKED or not present:
            return len(present)
        last = self._tracked[-1]
        return self.sent if last.is_gone or last.has_equal or last.place is None else last.place + 1

    def _note_fall(self, waiting: int, length: int) -> None:
        now, fall = monotonic(), self.waiting - waiting
        seconds, self._looked_at, self.waiting = now - self._looked_at, now, waiting
        if waiting:
            self._busy_taken += fall
            self._busy_seconds += seconds
        elif fall and not length and self._was_deleted(fall, seconds):
            self.vanished += fall
            return
        if fall:
            self.seconds_each = max(self.seconds_each, (now - (self._taken_at or now)) / fall)
            self._taken_at = now

    def _was_deleted(self, fall: int, seconds: float) -> bool:
        if (answer := self._server.was_deletion()) is not None:
            return answer
        # Redis's counts do not tell, so ask whether it emptied far faster than it was being read.
        return (fall - _TRACKED) * self._busy_seconds > 20 * seconds * self._busy_taken


class ListObserver(KeyObserver):
    sees_acknowledgements = False

    def __init__(self, keyspace: Keyspace, push: Side, related: RelatedKeys) -> None:
        super().__init__(keyspace, related)
        self._push = push
        self._lists: dict[bytes, _ListProgress] = {}
        self._newest: set[bytes] = set()
        self._away = Timeline()  # how many are neither in the list nor in a processing list
        self._started, self._busy_seconds = monotonic(), 0.0
        self._server = ServerCounts(keyspace)

    def start(self) -> None:
        self._search.start()
        self._server.start()
        self._started = monotonic()

    def note_pushed(self, key: bytes, messages: Sequence[Message]) -> None:
        if not messages:
            return
        if key not in self._lists:
            self._lists[key] = _ListProgress(self._keyspace, key, self._push, self._server)
        self._lists[key].add([message.body for message in messages])
        self._search.sent.add(messages)

    def note_removed(self, source: bytes, messages: Sequence[Message]) -> None:
        if isinstance(arrivals := self._search.readers.get(source), ListArrivals):
            arrivals.note_removed([message.body for message in messages])

    def observe(self) -> Observation:
        lists, search = self._lists.values(), self._search
        for progress in lists:
            progress.update()
        sent, waiting = sum(each.sent for each in lists), sum(each.waiting for each in lists)
        vanished = sum(each.vanished for each in lists)
        left = sent - waiting - vanished
        held = min(left, search.in_processing()) if left else 0
        # Workers that take all five at once show their pace only when they come back for more.
        elapsed = monotonic() - self._started
        if sent <= _TRACKED and elapsed < _BUSY_SECONDS and self._server.are_workers_busy():
            self._busy_seconds = elapsed
        longest = max((each.seconds_each for each in lists), default=0)
        away = max(_AWAY_SECONDS, 2 * self._busy_seconds, _AWAY_FACTOR * longest)
        self._away.note(left - held)
        unsettled = left - held - self._away.ago(away)
        for name, purpose, message in search.read():
            search.note(name, purpose, message)
        self._look_at_tails(has_left=left > 0)
        found = search.observe(sent, left - held, is_over=self._away.ago(away / 2) == sent)
        unseen = found.finished + found.taken
        taken = max(0, unseen - unsettled)
        return replace(
            found,
            finished=0,
            taken=taken,
            checking=found.checking + unseen - taken,
            waiting=waiting,
            held=held,
            backlog_moves=sum(each.backlog_moves for each in lists),
            doubt=_VANISHED if vanished else found.doubt or _NO_ACKNOWLEDGEMENTS,
        )

    def _look_at_tails(self, *, has_left: bool) -> None:
        """A consumer may retry an element by pushing it again, as it was or with a count added."""
        search, before = self._search, self._newest
        for key, progress in self._lists.items():
            for body in progress.returned():
                search.note(to_text(key), "target", Message(body=body))
        if not has_left:
            return
        self._newest = {body for each in self._lists.values() for body in each.newest}
        for message in (Message(body=body) for body in self._newest - before):
            found = search.sent.recognise(message)
            if found and found[1] == "marked":  # an equal one may be ours, and still waiting
                search.note(self._target.name, "target", message)
