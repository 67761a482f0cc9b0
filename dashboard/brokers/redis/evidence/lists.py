"""What became of elements. A list shows that they were taken, and no more."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.evidence.arrivals import ListArrivals
from dashboard.brokers.redis.evidence.nearby import Nearby
from dashboard.brokers.redis.evidence.server_counts import ServerCounts
from dashboard.brokers.redis.evidence.sightings import Sightings
from dashboard.brokers.redis.node import Command, checked
from dashboard.brokers.timeline import Timeline
from dashboard.model.address import Address
from dashboard.model.clock import monotonic
from dashboard.model.details import Side
from dashboard.model.evidence import Observation
from dashboard.model.message import Message
from dashboard.model.names import to_text

_MARKERS = 5  # the first so many are looked for one by one, and so is the last
_REACH = 5000  # from the head
_NUMBERED = 20_000  # the latest, whose order is remembered
_NEWEST = 20  # at the tail, where a consumer puts one back
_AWAY_SECONDS, _AWAY_PACES = 2, 4  # an element must stay away for the longer of these
_BUSY_SECONDS = 30  # after which it is probably some other list's workers that are busy
_NO_ACKNOWLEDGEMENTS = "A list has no acknowledgements, so it cannot show that they were finished."
_VANISHED = "The list is gone, and seems to have been deleted or evicted rather than read."


class _Marker(Struct):
    body: bytes
    place: int | None = None  # from the head, when it was last seen
    is_gone: bool = False
    has_equal: bool = False  # so its place may be another's


class _Followed:
    """The elements that were pushed to one key. Consumers take them in order."""

    def __init__(self, keyspace: Keyspace, key: bytes, push: Side, server: ServerCounts) -> None:
        self.sent = self.waiting = self.vanished = self.moves = 0
        self.pace = 0.0  # the longest that a consumer has needed for one
        self.newest: list[bytes] = []
        self._keyspace, self._key, self._push = keyspace, key, push
        self._server = server
        self._markers: list[_Marker] = []
        self._numbers: dict[int, int | None] = {}  # by hash; None for equal ones
        self._back: list[bytes] = []
        self._head: bytes | None = None
        self._looked_at = monotonic()
        self._taken_at: float | None = None
        self._busy_taken, self._busy_seconds = 0, 0.0  # while some of ours were left

    def add(self, bodies: list[bytes]) -> None:
        if not self.waiting:
            self._looked_at, self._taken_at = monotonic(), None
        first = bodies[: max(0, _MARKERS - self.sent)]
        last = bodies[len(first) :][-1:]
        self._markers = [*self._markers[:_MARKERS], *map(_Marker, first + last)]
        if len(self._numbers) > _NUMBERED:
            self._numbers = {}
        for number, key in enumerate(map(hash, bodies), self.sent):
            self._numbers[key] = None if key in self._numbers else number
        self.sent, self.waiting = self.sent + len(bodies), self.waiting + len(bodies)

    def returned(self) -> list[bytes]:
        """Those that have gone back to the tail since the last call."""
        back, self._back = self._back, []
        latest, oldest_first = -1, self.newest[:: -1 if self._push == "left" else 1]
        for body in oldest_first:
            number = self._numbers.get(hash(body))
            if number is not None and oldest_first.count(body) == 1:
                back += [body] * (number < latest)  # it is behind one that was sent after it
                latest = max(latest, number)
        return back

    def update(self) -> None:
        key, rank = self._key, -1 if self._push == "left" else 1
        search = ("RANK", rank, "COUNT", 2, "MAXLEN", _REACH)
        asked: list[Command] = [
            ("LLEN", key),
            ("LINDEX", key, min(0, rank)),
            ("LRANGE", key, *((0, _NEWEST - 1) if rank < 0 else (-_NEWEST, -1))),
            *(("LPOS", key, each.body, *search) for each in self._markers),
        ]
        length, head, self.newest, *indexes = map(checked, self._keyspace.ask(asked))
        for marker, found in zip(self._markers, indexes, strict=True):
            if not found:
                marker.is_gone |= length <= _REACH or marker.place is not None
                continue
            marker.place = found[0] if rank > 0 else length - 1 - found[0]
            marker.has_equal |= len(found) > 1
            self._back += [marker.body] * (marker.is_gone and not marker.has_equal)
        # Among equal elements ours cannot be found, so only a shorter list brings them nearer.
        is_nearer = length < self.waiting or not all(each.has_equal for each in self._markers)
        self.moves += bool(self.waiting and is_nearer and self._head not in (None, head))
        self._head = head
        self._note_fall(min(self.waiting, length, self._most_waiting()), length)

    def _most_waiting(self) -> int:
        present = [each for each in self._markers if not each.is_gone]
        if self.sent <= _MARKERS or not present:
            return len(present)
        last = self._markers[-1]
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
            self.pace = max(self.pace, (now - (self._taken_at or now)) / fall)
            self._taken_at = now

    def _was_deleted(self, fall: int, seconds: float) -> bool:
        if (answer := self._server.was_deletion()) is not None:
            return answer
        rate = self._busy_taken / self._busy_seconds if self._busy_seconds else float("inf")
        return fall > _MARKERS + 20 * seconds * rate


class ListObserver:
    sees_acknowledgements = False
    interval, lag = 0.1, 0.0

    def __init__(self, keyspace: Keyspace, target: Address, push: Side, nearby: Nearby) -> None:
        self._keyspace, self._target, self._push = keyspace, target, push
        self._sightings = Sightings(keyspace, nearby)
        self._followed: dict[bytes, _Followed] = {}
        self._newest: set[bytes] = set()
        self._away = Timeline()
        self._started, self._busy_seconds = monotonic(), 0.0
        self._server = ServerCounts(keyspace)

    def start(self) -> None:
        self._sightings.start()
        self._server.start()
        self._started = monotonic()

    def note_pushed(self, key: bytes, messages: Sequence[Message]) -> None:
        if not messages:
            return
        if key not in self._followed:
            self._followed[key] = _Followed(self._keyspace, key, self._push, self._server)
        self._followed[key].add([message.body for message in messages])
        self._sightings.sent.add(messages)

    def note_removed(self, source: bytes, messages: Sequence[Message]) -> None:
        if isinstance(arrivals := self._sightings.readers.get(source), ListArrivals):
            arrivals.note_removed([message.body for message in messages])

    def observe(self) -> Observation:
        lists, sightings = self._followed.values(), self._sightings
        for followed in lists:
            followed.update()
        sent, waiting = sum(each.sent for each in lists), sum(each.waiting for each in lists)
        vanished = sum(each.vanished for each in lists)
        left = sent - waiting - vanished
        held = min(left, sightings.in_processing()) if left else 0
        # Workers that take all five at once show their pace only when they come back for more.
        elapsed = monotonic() - self._started
        if sent <= _MARKERS and elapsed < _BUSY_SECONDS and self._server.are_workers_busy():
            self._busy_seconds = elapsed
        away = max(
            [_AWAY_SECONDS, 2 * self._busy_seconds, *(_AWAY_PACES * each.pace for each in lists)]
        )
        self._away.note(left - held)
        unsettled = left - held - self._away.ago(away)
        for name, purpose, message in sightings.read():
            sightings.note(name, purpose, message)
        self._look_at_tails(has_left=left > 0)
        sighted = sightings.observe(sent, left - held, is_over=self._away.ago(away / 2) == sent)
        unseen = sighted.finished + sighted.taken
        taken = max(0, unseen - unsettled)
        return replace(
            sighted,
            finished=0,
            taken=taken,
            checking=sighted.checking + unseen - taken,
            waiting=waiting,
            held=held,
            backlog_moves=sum(each.moves for each in lists),
            doubt=_VANISHED if vanished else sighted.doubt or _NO_ACKNOWLEDGEMENTS,
        )

    def follows(self, queue_id: str) -> bool:
        return queue_id == self._target.id

    def close(self) -> None:
        """Nothing was opened."""

    def _look_at_tails(self, *, has_left: bool) -> None:
        sightings, before = self._sightings, self._newest
        for key, followed in self._followed.items():
            for body in followed.returned():
                sightings.note(to_text(key), "target", Message(body=body))
        if not has_left:
            return
        self._newest = {body for each in self._followed.values() for body in each.newest}
        for message in (Message(body=body) for body in self._newest - before):
            found = sightings.sent.recognise(message)
            if found and found[1] == "marked":  # an equal one may be ours, and still waiting
                sightings.note(self._target.name, "target", message)
