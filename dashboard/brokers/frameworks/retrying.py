"""Tasks that wait for another attempt count as failures, or a bad deploy would wait them out."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from heapq import nlargest

from dashboard.model.tasks import Failure, Failures

SAMPLE = 20
_HOUR = 3600


def with_retrying(
    failed: Failures | None, times: Sequence[float], latest: Iterable[Failure], now: float
) -> Failures | None:
    """`failed` is None if those are unknown. `times`: when each retrying one failed, in order."""
    if not (failed or times):
        return None
    start, known = bisect_left(times, now - _HOUR), failed or Failures(states=())
    return Failures(
        states=(*known.states, "retrying"),
        last_hour=(known.last_hour or 0) + len(times) - start,
        first_at=min(filter(None, (known.first_at, *times[start : start + 1])), default=None),
        last_at=max(filter(None, (known.last_at, *times[-1:])), default=None),
        sample=tuple(nlargest(SAMPLE, (*known.sample, *latest), key=lambda each: each.at or 0)),
    )
