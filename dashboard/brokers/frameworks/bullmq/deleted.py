"""Failed tasks that `removeOnFail` has deleted. Only the queue's events tell of them."""

from collections import deque
from heapq import nlargest
from itertools import islice

from msgspec.structs import replace

from dashboard.brokers.frameworks.bullmq.events import Event, read_events
from dashboard.brokers.frameworks.bullmq.shared import BullShared
from dashboard.brokers.frameworks.recent_failures import HOUR, SAMPLE
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.tasks import Error, Failure, Failures

_EVENTS_IN_FLEET = 1000  # for one look at every queue
_FEWEST_EVENTS = 10  # the whole lives of two tasks
_MAX_KEPT = 10_000


class DeletedWatch:
    """It looks at the latest events, and further back only while those show such failures."""

    def __init__(self, root: bytes, shared: BullShared) -> None:
        self.failed_at: deque[float] = deque(maxlen=_MAX_KEPT)  # within the last hour, in order
        self._root, self._shared = root, shared
        self._start = b"-"

    def added_to(self, kept: Failures) -> Failures:
        """Without their errors: with the arguments gone, a secret in one could not be masked."""
        times = self.failed_at
        latest = (Failure(at, None, Error()) for at in islice(reversed(times), SAMPLE))
        return replace(
            kept,
            deleted=len(times),
            last_hour=(kept.last_hour or 0) + len(times),
            first_at=min(kept.first_at or times[0], times[0]),
            last_at=max(kept.last_at or 0, times[-1]),
            sample=tuple(nlargest(SAMPLE, (*kept.sample, *latest), key=lambda each: each.at or 0)),
        )

    def read(self, now: float) -> Pipelined[bool]:
        """Returns whether anything has changed."""
        size = max(_FEWEST_EVENTS, _EVENTS_IN_FLEET // max(1, self._shared.clients.fleet_size))
        start, end, found, moved = self._start, b"+", list[float](), set[bytes]()
        while size:
            if not (events := (yield from read_events(self._root, "XREVRANGE", end, start, size))):
                break
            if end == b"+":
                self._start = b"(" + events[0][0]
            failures, is_last = _still_failed(events, moved, now - HOUR)
            kept = (yield [("EXISTS", self._root + id_) for id_, _ in failures]) if failures else []
            deleted = [at for (_, at), exists in zip(failures, kept, strict=True) if exists == 0]
            found += deleted
            if is_last or len(events) < size or not deleted:
                break
            end, size = b"(" + events[-1][0], self._shared.allow(_MAX_KEPT)
        self.failed_at += reversed(found)
        count = len(self.failed_at)
        while self.failed_at and self.failed_at[0] < now - HOUR:
            self.failed_at.popleft()
        return bool(found) or count != len(self.failed_at)


def _still_failed(
    events: list[Event], moved: set[bytes], since: float
) -> tuple[list[tuple[bytes, float]], bool]:
    """Of events, newest first: failures that nobody retried or removed, and whether to stop."""
    failures: list[tuple[bytes, float]] = []
    for position, kind, id_, previous_state in events:
        at = int(position.partition(b"-")[0]) / 1000
        if at < since or kind == b"cleaned":  # which does not say what it removed
            return failures, True
        if kind == b"removed" or previous_state == b"failed":
            moved.add(id_)
        elif kind == b"failed" and id_ not in moved:
            failures.append((id_, at))
    return failures, False
