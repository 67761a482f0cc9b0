"""A queue's failures of the last hour, as every adapter counts them."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from heapq import nlargest

from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.tasks import Failure, Failures

SAMPLE = 20  # how many of the latest are kept with their errors
HOUR = 3600


def count_from(key: bytes, score: float) -> Pipelined[tuple[int, float | None]]:
    """How many members of a sorted set have at least this score, and the lowest of theirs."""
    count, first = yield [
        ("ZCOUNT", key, score, "+inf"),
        ("ZRANGEBYSCORE", key, score, "+inf", "WITHSCORES", "LIMIT", 0, 1),
    ]
    return required(count), float(first[1]) if required(first) else None


def with_retrying(
    failed: Failures | None, times: Sequence[float], latest: Iterable[Failure], now: float
) -> Failures | None:
    """Tasks that wait for another attempt count too, or a bad deploy would go unseen for days.

    `failed` is None if those are unknown. `times`: when each retrying one failed, in order.
    """
    if not (failed or times):
        return None
    start, known = bisect_left(times, now - HOUR), failed or Failures(states=())
    return Failures(
        states=(*known.states, "retrying"),
        last_hour=(known.last_hour or 0) + len(times) - start,
        first_at=min(filter(None, (known.first_at, *times[start : start + 1])), default=None),
        last_at=max(filter(None, (known.last_at, *times[-1:])), default=None),
        sample=tuple(nlargest(SAMPLE, (*known.sample, *latest), key=lambda each: each.at or 0)),
    )
