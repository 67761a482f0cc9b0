"""Which worker holds each active task, and whether it is alive.

BullMQ does not record that. A task has its worker's name, if the worker was given one, and a lock
that the worker renews when half its time has run. Those are matched with the connected clients.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct

from dashboard.brokers.frameworks.bullmq.clients import Client, Clients
from dashboard.brokers.frameworks.bullmq.jobs import moment, number, read_fields
from dashboard.brokers.frameworks.replies import or_else, required
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.names import to_text
from dashboard.model.tasks import HeldTask, Worker

_MAX_HELD = 1000
_OVERDUE = 0.4  # of a lock's time; it is left with this only if a renewal was missed
_SLACK_SECONDS = 2  # a client's age is in whole seconds


class _Hold(Struct):
    task: HeldTask
    name: bytes  # of the last worker that took it and had one, or empty
    has_run_before: bool  # so a worker with no name may have left another's on it
    alive_at: float  # when its worker was last known to run
    token: bytes = b""  # the same in all the locks of one worker
    expires_at: float | None = None  # of its lock
    longest: float = 0  # seconds that its lock was seen to have left
    is_overdue: bool = False
    suspects: Mapping[bytes, Client] = {}  # the clients that could be its worker, by id

    def note_lock(self, token: bytes | None, left: float, now: float) -> None:
        expires_at = now + left if token else None
        if expires_at and self.expires_at and expires_at > self.expires_at + self.longest / 5:
            self.alive_at, self.suspects = now, {}
        self.token = token.partition(b":")[0] if token else self.token
        self.longest = max(self.longest, left)
        self.expires_at, self.is_overdue = expires_at, left <= self.longest * _OVERDUE

    def suspects_among(self, clients: list[Client]) -> dict[bytes, Client]:
        latest = self.alive_at + _SLACK_SECONDS
        names = (self.name, b"") if self.has_run_before else (self.name,)
        fitting = {c.id: c for c in clients if c.name in names and c.connected_at <= latest}
        return {**self.suspects, **fitting}


class Holds:
    def __init__(self, prefix: bytes, name: bytes, clients: Clients) -> None:
        self._queue, self._root, self._clients = (prefix, name), b"%s:%s:" % (prefix, name), clients
        self._holds: dict[HeldTask, _Hold] = {}

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self._holds = {}
            return
        root, listing = self._root, ("LRANGE", self._root + b"active", -_MAX_HELD, -1)
        ids = required((yield [listing])[0])
        rows = yield from read_fields(root, ids, ("name", "processedOn", "pb", "ats"))
        # Listed again afterwards, as a task that has just ended has no lock either.
        *locks, still = yield [
            *((command, root + each + b":lock") for each in ids for command in ("GET", "PTTL")),
            listing,
        ]
        holds, active = {}, set(required(still))
        clients = self._clients.serving(*self._queue) or []
        for id_, (name, started, worker, runs), token, left in zip(
            ids, rows, locks[::2], locks[1::2], strict=True
        ):
            if id_ not in active or not started or or_else(left) is None:
                continue
            task = HeldTask(to_text(id_), name and to_text(name), moment(started))
            new = _Hold(task, worker or b"", number(runs) > 1, task.started_at or now)
            hold = self._holds.get(task, new)
            hold.note_lock(required(token), max(0, left) / 1000, now)
            hold.suspects, holds[task] = hold.suspects_among(clients), hold
        self._holds = holds

    def workers(self, active: int) -> tuple[Worker, ...] | None:
        clients = self._clients.serving(*self._queue)
        by_worker = defaultdict(list)
        for hold in self._holds.values() if active else ():
            by_worker[hold.token or hold.name].append(hold)
        if clients is None and not by_worker:
            return None
        clients = clients or []
        free = {each.id: each for each in clients}
        names = Counter(each.name for each in clients)
        workers: dict[str, Worker] = {}
        # Those with a fresh lock choose first, so that a dead one cannot claim a live one's client.
        holders = [(holds, _suspects(holds, clients)) for holds in by_worker.values()]
        for holds, suspects in sorted(holders, key=lambda h: (_is_overdue(h[0]), len(h[1]))):
            worker = self._holder(holds, suspects, free, names, workers)
            workers[worker.name] = worker
        for client in free.values():
            name = _label(client, names, workers)
            workers[name] = Worker(
                name=name, state="idle", host=client.host, last_seen_at=self._clients.seen_at
            )
        return tuple(workers[name] for name in sorted(workers))

    def _holder(
        self,
        holds: list[_Hold],
        suspects: dict[bytes, Client],
        free: dict[bytes, Client],
        names: Counter[bytes],
        taken: dict[str, Worker],
    ) -> Worker:
        """Takes the client that stands for it out of `free`."""
        latest, blocked = max(holds, key=lambda each: each.alive_at), self._clients.blocked
        connected = sorted(suspects.keys() & free.keys(), key=lambda id_: (id_ in blocked, id_))
        if any(each.expires_at for each in holds):
            # One that is shutting down has closed that connection, but still renews its locks.
            is_alive = bool(connected) or not suspects or not _is_overdue(holds)
        else:
            # A task that never yields keeps its worker from renewing, and from waiting for more.
            is_alive = len(suspects) == len(connected) == 1 and connected[0] not in blocked
        if is_alive and connected:
            del free[connected[0]]
        hosts = {each.host for each in suspects.values()}
        if len(suspects) == 1:
            name = _label(next(iter(suspects.values())), names, taken)
        else:
            own, *others = {each.name for each in suspects.values()} or {latest.name}
            name = "worker" if others else to_text(own)
            if others or not name or names[own] or name in taken:
                name = f"{name or 'unnamed'} ({to_text(latest.token[:8]) or 'stalled'})"
        return Worker(
            name=name,
            state="busy" if is_alive else "gone",
            host=hosts.pop() if len(hosts) == 1 else None,
            last_seen_at=max(
                latest.alive_at, self._clients.seen_at if is_alive and connected else 0
            ),
            tasks=tuple(each.task for each in reversed(holds)),
        )


def _suspects(holds: list[_Hold], clients: list[Client]) -> dict[bytes, Client]:
    """Those that fit all of one worker's tasks, or its latest if it has reconnected."""
    latest, *earlier = (
        each.suspects_among(clients) for each in sorted(holds, key=lambda each: -each.alive_at)
    )
    return {id_: c for id_, c in latest.items() if all(id_ in each for each in earlier)} or latest


def _is_overdue(holds: list[_Hold]) -> bool:
    return all(each.is_overdue for each in holds)


def _label(client: Client, names: Counter[bytes], taken: Mapping[str, Worker]) -> str:
    name = to_text(client.name)
    if name and names[client.name] <= 1 and name not in taken:
        return name
    return f"{name or 'unnamed'} ({client.address})"
