"""The ways to break the pipelines. Each is a generator: it yields until the incident is over."""

import json
from collections.abc import Callable, Generator

from msgspec import Struct

from dashboard.demo import pipelines as names
from dashboard.demo.clients import last_delivered
from dashboard.demo.pipelines import Pipelines
from dashboard.model.clock import monotonic
from dashboard.model.finding import Code

_OUTAGE_SECONDS = 10
_MAX_FLOOD = 20_000
_MAX_FAILED_CHECKOUTS = 300


class Incident(Struct, frozen=True):
    title: str
    finding: Code
    lesson: str
    steps: Callable[[Pipelines], Generator[None]]
    can_run: Callable[[Pipelines], object] = lambda _: True
    lasts_until_cleared: bool = False  # after its steps, the drill waits for its finding to clear


def _until(condition: Callable[[], object]) -> Generator[None]:
    while not condition():
        yield


def _wait(seconds: float) -> Generator[None]:
    end = monotonic() + seconds
    return _until(lambda: monotonic() >= end)


def _leave_pending(pipelines: Pipelines, count: int) -> Callable[[], bool]:
    """A third consumer takes some payments and dies. Returns a test of whether they are freed."""
    with pipelines.reading:
        for _ in range(count):
            pipelines.pay()
        pipelines.redis.xreadgroup(names.GROUP, names.DEAD_CONSUMER, {names.STREAM: ">"})
    return lambda: not pipelines.pending(consumer=names.DEAD_CONSUMER)


def _dead_consumer(pipelines: Pipelines) -> Generator[None]:
    yield from _until(_leave_pending(pipelines, 40))


def _poison(pipelines: Pipelines) -> Generator[None]:
    entry = pipelines.redis.xadd(names.STREAM, {"payment": "0", "amount": names.BAD_AMOUNT})
    yield from _until(lambda: entry in pipelines.pending())
    yield from _until(lambda: entry not in pipelines.pending())


def _flood(pipelines: Pipelines) -> Generator[None]:
    junk, peak = json.dumps({"type": "heartbeat", "from": "runaway-cron"}), 0
    while (length := pipelines.redis.llen(names.LIST)) >= peak / 2 or peak < 50:
        peak = max(peak, length)
        if length < _MAX_FLOOD:
            pipelines.redis.rpush(names.LIST, *[junk] * 12)
        if len(pipelines.unhandled) < 10:
            pipelines.notify()
        yield
    yield from _until(lambda: pipelines.redis.llen(names.LIST) < 5)


def _trimming(pipelines: Pipelines) -> Generator[None]:
    with pipelines.reading:
        for _ in range(60):
            pipelines.pay()
        yield from _wait(2)
        newest = pipelines.redis.xadd(names.STREAM, {"payment": "0", "amount": "0.00"})
        # Only the unread: an earlier drill's poison may still be among those that were read.
        last_read = last_delivered(pipelines.redis, names.STREAM, names.GROUP)
        for _, fields in pipelines.redis.xrange(names.STREAM, f"({last_read}", f"({newest}"):
            pipelines.count_in(fields.get("payment", ""))
            pipelines.redis.xadd(names.ARCHIVE, fields)
        pipelines.redis.xtrim(names.STREAM, minid=newest, approximate=False)
        yield from _wait(3)  # long enough for a poll to see the gap


def _storm(pipelines: Pipelines) -> Generator[None]:
    for _ in range(200):
        pipelines.refund()
    yield from _until(lambda: not pipelines.to_reject)
    yield from _wait(1)
    yield from _until(lambda: pipelines.amqp and not pipelines.amqp.depth(names.DEAD_LETTERS))


def _parked_jobs(pipelines: Pipelines) -> Generator[None]:
    for _ in range(12):
        pipelines.notify(key=names.FAILURES)
    yield from _until(lambda: not pipelines.redis.llen(names.FAILURES))
    yield from _until(lambda: pipelines.redis.llen(names.LIST) < 3)


def _outage(pipelines: Pipelines) -> Generator[None]:
    rescued = _leave_pending(pipelines, 25)
    pipelines.server.stop()
    try:
        yield from _wait(_OUTAGE_SECONDS)
    finally:
        pipelines.server.start()
    yield from _wait(1)
    yield from _until(rescued)


def _bad_deploy(pipelines: Pipelines) -> Generator[None]:
    workers = pipelines.workers
    assert workers
    workers.deploy_broken_release()
    try:
        for _ in range(60):
            pipelines.check_out()
        while workers.is_broken:
            if pipelines.counted < _MAX_FAILED_CHECKOUTS:
                pipelines.check_out()
            yield
    finally:
        workers.roll_back()
    yield from _until(lambda: not workers.has_unfinished_checkouts())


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
        lasts_until_cleared=True,
    ),
    "storm": Incident(
        "A dead-letter storm",
        "dead-letters",
        "The consumer rejected every refund for a moment. They only needed sending back.",
        _storm,
        can_run=lambda pipelines: pipelines.amqp,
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
    "bad-deploy": Incident(
        "A bad deploy",
        "failed-tasks",
        "The new release read each total as text. Rolling back stopped the failures, but only a "
        "retry captured the payments that had failed.",
        _bad_deploy,
        can_run=lambda pipelines: pipelines.workers,
    ),
}
