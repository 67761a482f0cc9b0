"""The ways to break the pipelines. Each is a generator: it yields until the incident is over."""

import json
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from dashboard.demo import pipelines as names
from dashboard.demo.pipelines import Pipelines
from dashboard.model.clock import monotonic
from dashboard.model.snapshot import Code

_OUTAGE_SECONDS = 10
_MAX_FLOOD = 20_000
HasCleared = Callable[[Code], bool]  # whether such a finding has, since the drill began


class Incident(Struct, frozen=True):
    title: str
    finding: Code
    lesson: str
    unfold: Callable[[Pipelines, HasCleared], Iterator[None]]
    needs_rabbitmq: bool = False


def _until(condition: Callable[[], object]) -> Iterator[None]:
    while not condition():
        yield


def _strand(lines: Pipelines, count: int) -> Callable[[], bool]:
    """A third consumer takes some payments and dies. Returns a test for their being dealt with."""
    with lines.reading:
        for _ in range(count):
            lines.pay()
        lines.redis.xreadgroup(names.GROUP, "ledger-3", {names.STREAM: ">"})
    return lambda: (
        not lines.redis.xpending_range(names.STREAM, names.GROUP, "-", "+", 1, "ledger-3")
    )


def _dead_consumer(lines: Pipelines, has_cleared: HasCleared) -> Iterator[None]:
    yield from _until(_strand(lines, 40))


def _poison(lines: Pipelines, has_cleared: HasCleared) -> Iterator[None]:
    entry = lines.redis.xadd(names.STREAM, {"payment": "0", "amount": names.BAD_AMOUNT})
    pending = partial(lines.redis.xpending_range, names.STREAM, names.GROUP, entry, entry, 1)
    yield from _until(pending)
    yield from _until(lambda: not pending())


def _flood(lines: Pipelines, has_cleared: HasCleared) -> Iterator[None]:
    junk, peak = json.dumps({"type": "heartbeat", "from": "runaway-cron"}), 0
    while (length := lines.redis.llen(names.LIST)) >= peak / 2 or peak < 50:
        peak = max(peak, length)
        if length < _MAX_FLOOD:
            lines.redis.rpush(names.LIST, *[junk] * 12)
        if len(lines.unhandled) < 10:
            lines.notify()
        yield
    yield from _until(lambda: lines.redis.llen(names.LIST) < 5)


def _trimming(lines: Pipelines, has_cleared: HasCleared) -> Iterator[None]:
    with lines.reading:
        for _ in range(60):
            lines.redis.xadd(names.ARCHIVE, lines.pay())
        yield from _until(_after(2))
        lines.redis.xtrim(names.STREAM, maxlen=1, approximate=False)
        yield from _until(_after(3))  # long enough for a poll to see the gap
    yield from _until(lambda: has_cleared("lost"))


def _storm(lines: Pipelines, has_cleared: HasCleared) -> Iterator[None]:
    for _ in range(200):
        lines.refund()
    yield from _until(lambda: not lines.to_reject)
    yield from _until(_after(1))
    yield from _until(lambda: lines.amqp and not lines.amqp.depth(names.DEAD_LETTERS))


def _parked_jobs(lines: Pipelines, has_cleared: HasCleared) -> Iterator[None]:
    for _ in range(12):
        lines.notify(key=names.FAILURES)
    yield from _until(lambda: not lines.redis.llen(names.FAILURES))
    yield from _until(lambda: lines.redis.llen(names.LIST) < 3)


def _outage(lines: Pipelines, has_cleared: HasCleared) -> Iterator[None]:
    rescued = _strand(lines, 25)
    lines.server.stop()
    try:
        yield from _until(_after(_OUTAGE_SECONDS))
    finally:
        lines.server.start()
    yield from _until(_after(1))
    yield from _until(rescued)


def _after(seconds: float) -> Callable[[], bool]:
    end = monotonic() + seconds
    return lambda: monotonic() >= end


INCIDENTS = {
    "dead-consumer": Incident(
        "A dead consumer",
        "consumer-stuck",
        "ledger-3 died holding payments. Redis never hands those to another consumer by itself.",
        _dead_consumer,
    ),
    "poison": Incident(
        "A poison message",
        "poison",
        "One payment had an amount that is no number, and was retried without end.",
        _poison,
    ),
    "flood": Incident(
        "A flood",
        "falling-behind",
        "A runaway job buried the receipts under heartbeats. Grouping by type tells them apart.",
        _flood,
    ),
    "trimming": Incident(
        "Trimming overtook a group",
        "lost",
        "The stream was trimmed before ledger had read it. The copies were in payments.archive.",
        _trimming,
    ),
    "storm": Incident(
        "A dead-letter storm",
        "dead-letters",
        "The consumer rejected every refund for a moment. They only needed sending back.",
        _storm,
        needs_rabbitmq=True,
    ),
    "parked-jobs": Incident(
        "Parked jobs",
        "dead-letters",
        "Receipts were parked in a failure list, which nothing reads.",
        _parked_jobs,
    ),
    "outage": Incident(
        "A broker outage",
        "broker-unreachable",
        "Redis came back with its data, but ledger-3 did not, and still held payments.",
        _outage,
    ),
}
