"""History made without waiting for it."""

from msgspec.structs import replace

from dashboard.model.details import AmqpDetails, Group, ListDetails, StreamDetails
from dashboard.model.names import queue_id
from dashboard.model.queue import Figures, Queue
from dashboard.model.snapshot import Snapshot, Trend
from dashboard.monitor.history import History
from dashboard.store.history import HistoryStore

BLANK = Snapshot(name="main", kind="redis", state="starting")
_DETAILS = {"list": ListDetails(), "stream": StreamDetails(), "rabbitmq": AmqpDetails()}


def queue(name, kind="list", groups=None, **figures):
    """`groups`: name to lag and pending."""
    listed = tuple(
        Group(name=group, lag=lag, lag_exact=True, pending=pending, position="1-0")
        for group, (lag, pending) in (groups or {}).items()
    )
    return Queue(
        id=queue_id("main", "0", kind, name),
        broker="main",
        scope="0",
        name=name,
        kind=kind,
        figures=Figures(**figures),
        details=StreamDetails(listed) if listed else _DETAILS[kind],
    )


def snapshot_of(queues, trends=None):
    by_id = {each.id: each for each in queues}
    return replace(BLANK, state="ok", judged=True, queues=by_id, trends=trends or {})


def play(database, times, queues, interval=2, *, is_killed=False):
    """One run. `queues(at)` gives what the poll at each time reads, or None if it fails."""
    history = History(HistoryStore(database, "main"), interval)
    for at in times:
        if (read := queues(at)) is None:
            history.note_failure("unreachable", "Connection refused.", at)
        else:
            history.record(read if isinstance(read, Snapshot) else snapshot_of(read), at)
        history.save()
    if not is_killed:
        history.save(is_last=True)
    return history


def restless(chance, size, now):
    """Half lists and half streams of two groups, with every figure that they have at random."""

    def stream(name):
        groups = {g: (chance.randrange(10**6), chance.randrange(10**4)) for g in ("g0", "g1")}
        lags, pending = zip(*groups.values(), strict=True)
        return queue(
            name,
            "stream",
            groups,
            ready=max(lags),
            length=max(lags) + chance.randrange(10**6),
            in_flight=sum(pending),
            consumers=chance.randrange(50),
            oldest_waiting_at=now - chance.uniform(0, 3600),
            oldest_pending_at=now - chance.uniform(0, 3600),
        )

    def plain(name):
        ready = chance.randrange(10**6)
        return queue(
            name, ready=ready, length=ready, oldest_waiting_at=now - chance.uniform(0, 3600)
        )

    def trend():
        added, taken = chance.uniform(0, 1000), chance.uniform(0, 1000)
        return Trend(in_rate=added, out_rate=taken, net_rate=added - taken)

    queues = [each for n in range(size // 2) for each in (stream(f"s:{n}"), plain(f"l:{n}"))]
    return snapshot_of(queues, {each.id: trend() for each in queues})
