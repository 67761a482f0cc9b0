"""The details of one queue: who holds its tasks, and which of the scheduled ones are retries."""

from collections import defaultdict
from math import inf

from msgspec.structs import replace

from dashboard.brokers.frameworks.replies import or_else, required
from dashboard.brokers.frameworks.rq.failures import FailureWatch
from dashboard.brokers.frameworks.rq.jobs import (
    BRIEF_FIELDS,
    Job,
    job_id,
    moment,
    read_jobs,
    read_names,
)
from dashboard.brokers.frameworks.rq.passes import Passes
from dashboard.brokers.frameworks.rq.shared import RqShared
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.names import to_text
from dashboard.model.tasks import HeldTask, Worker

_MAX_HELD = 1000
# A scheduler renews its lock every second, to 61 s. One that was killed leaves it to run down.
FRESH_LOCK_MS = 45_000


class Details:
    def __init__(self, shared: RqShared, name: bytes) -> None:
        self._shared, self._root, self._name = shared, shared.prefix, name
        self.failed = FailureWatch(self._root, self._key(b"failed"), shared.budget)
        self.retrying: int | None = None
        self.next_due_at: float | None = None
        self.has_scheduler: bool | None = None
        self._held: dict[bytes, list[HeldTask]] = {}  # by worker
        # Gone before their tasks were read. Another may have finished its task, and then left.
        self._gone_holders: set[bytes] = set()
        self._scheduled = Passes(self._root, self._key(b"scheduled"), BRIEF_FIELDS, shared.budget)
        self._retrying_so_far = 0

    @property
    def is_behind(self) -> bool:
        is_held_in_doubt = not self._gone() <= self._gone_holders
        return is_held_in_doubt or self._scheduled.is_behind or self.failed.passes.is_behind

    def read_held(self, count: int) -> Pipelined[None]:
        held, gone = defaultdict(list), self._gone()
        if count:
            (members,) = yield [("ZRANGE", self._key(b"wip"), 0, _MAX_HELD - 1)]
            ids = list(dict.fromkeys(map(job_id, required(members))))
            jobs = yield from read_jobs(self._root, ids)
            names = yield from read_names(self._root, ids, jobs)
            for id_, job, name in zip(ids, jobs, names, strict=True):
                timeout = int(job.timeout) if job.timeout and job.timeout.isdigit() else None
                if job.worker_name:
                    task = HeldTask(to_text(id_), name, moment(job.started_at), timeout)
                    held[job.worker_name].append(task)
        self._held = dict(held)
        self._shared.holding.pop(self._name, None)
        if held:
            deadlines = {name: max(map(_deadline, tasks)) for name, tasks in held.items()}
            self._shared.holding[self._name] = deadlines
        self._gone_holders = gone & held.keys()

    def read_scheduled(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.retrying, self.next_due_at, self.has_scheduler = 0, None, None
            self._scheduled.is_behind = False
            return
        first, lock = yield [
            ("ZRANGE", self._key(b"scheduled"), 0, 0, "WITHSCORES"),
            ("PTTL", self._key(b"scheduler-lock")),
        ]
        self.next_due_at = float(first[1]) if required(first) else None
        self.has_scheduler = None if or_else(lock) is None else lock > FRESH_LOCK_MS
        rows, is_whole = yield from self._scheduled.step(count, first, now)
        self._retrying_so_far += sum(Job(*values).is_retrying for _, values in rows)
        if is_whole:
            self.retrying, self._retrying_so_far = self._retrying_so_far, 0

    def workers(self, active: int) -> tuple[Worker, ...] | None:
        known, held = self._shared.workers, self._held if active else {}
        if known is None:
            return None
        names = sorted({*self._shared.serving.get(self._name, ()), *held})
        workers = []
        for name in names:
            worker = known.get(name) or Worker(name=to_text(name), state="busy")
            if name in held:
                state = (
                    worker.state
                    if worker.state == "gone" and name in self._gone_holders
                    else "busy"
                )
                worker = replace(worker, state=state, tasks=tuple(held[name]))
            workers.append(worker)
        return tuple(workers)

    def _gone(self) -> set[bytes]:
        known = self._shared.workers or {}
        return {name for name in self._held if name in known and known[name].state == "gone"}

    def _key(self, part: bytes) -> bytes:
        return b"%s:%s:%s" % (self._root, part, self._name)


def _deadline(task: HeldTask) -> float:
    return task.started_at + task.timeout if task.started_at and task.timeout else inf
