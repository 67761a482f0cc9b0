"""What became of retried tasks. A retry sets the status, so any later one is news."""

from functools import partial

from dashboard.brokers.frameworks.changes import Fate, Sent, Task, in_no_list
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.frameworks.rq.jobs import (
    first_last_results,
    has_succeeded,
    read_fields,
    result_time,
)
from dashboard.brokers.redis import bounded
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.names import to_bytes

_BY_STATUS: dict[bytes, Fate] = {
    b"queued": "waiting",
    b"rate_limited": "waiting",
    b"scheduled": "waiting",
    b"started": "held",
    b"finished": "finished",
    b"failed": "failed",
    b"stopped": "failed",
}


class Fates:
    """With `result_ttl=0` success deletes a task, but so does emptying its queue.

    Workers count their successes in the step that deletes it, but do not say of which tasks. So
    the count proves something only of a task that was seen running, or if they had no other work.
    """

    def __init__(self, root: bytes, queue: bytes) -> None:
        self._root, self._queue = root, queue
        self._by_worker: dict[bytes, int] = {}  # kept, as a worker may end
        self._at_start = self._credited = 0  # successes
        self._when_seen: dict[str, int] = {}  # by a task's id: successes before it was last there
        self._running: set[str] = set()
        self._ended = 0  # of the retried tasks
        self._has_other_work = False

    def start(self) -> Pipelined[None]:
        self._at_start = yield from self._count_successes()
        waiting, *states = yield [
            ("LLEN", b"%s:queue:%s" % (self._root, self._queue)),
            *(("HGET", key, "state") for key in self._by_worker),
        ]
        self._has_other_work = waiting != 0 or b"busy" in states

    def read(self, sent: list[Sent]) -> Pipelined[list[Fate]]:
        unkept = [each.task.id for each in sent if keeps_no_result(each.task)]
        before = (yield from self._count_successes()) if unkept else 0
        fates = yield from _read_fates(self._root, self._queue, sent)
        by_id = {each.task.id: fate for each, fate in zip(sent, fates, strict=True)}
        self._ended += fates.count("finished") + fates.count("vanished")
        self._has_other_work |= before - self._at_start > self._ended
        if gone := [id_ for id_, fate in by_id.items() if fate == "vanished"]:
            proven = yield from self._proven(gone, may_have_ended=len(sent) - len(gone))
            by_id |= {id_: "finished" if id_ in proven else "taken" for id_ in gone}
        self._when_seen |= dict.fromkeys(unkept, before)
        yield from self._note_running([id_ for id_ in unkept if by_id[id_] == "held"])
        return [by_id[each.task.id] for each in sent]

    def _note_running(self, ids: list[str]) -> Pipelined[None]:
        """Not those with `failure_ttl=0`, which a failure deletes too."""
        rows = yield from read_fields(self._root, list(map(to_bytes, ids)), ("failure_ttl",))
        self._running.update(id_ for id_, (ttl,) in zip(ids, rows, strict=True) if ttl != b"0")

    def _proven(self, gone: list[str], may_have_ended: int) -> Pipelined[set[str]]:
        since = min(self._when_seen.get(id_, self._at_start) for id_ in gone)
        total = yield from self._count_successes()
        self._has_other_work |= total - self._at_start > self._ended + may_have_ended
        ran = self._running.intersection(gone) if self._has_other_work else set(gone)
        if len(ran) > min(total - since, total - self._at_start - self._credited):
            return set()
        self._credited += len(ran)
        return ran

    def _count_successes(self) -> Pipelined[int]:
        (live,) = yield [("SMEMBERS", b"%s:workers:%s" % (self._root, self._queue))]
        keys = list({*or_else(live, ()), *self._by_worker})
        counts = yield [("HGET", key, "successful_job_count") for key in keys]
        for key, count in zip(keys, map(or_else, counts), strict=True):
            is_number = count and count.isdigit()
            self._by_worker[key] = int(count) if is_number else self._by_worker.get(key, 0)
        return sum(self._by_worker.values())


def keeps_no_result(task: Task) -> bool:
    return task.stamp.endswith(b" 0")


def _read_fates(root: bytes, queue: bytes, sent: list[Sent]) -> Pipelined[list[Fate]]:
    ids = [each.task.value for each in sent]
    (length,) = yield [("LLEN", b"%s:queue:%s" % (root, queue))]
    rows = yield from read_fields(root, ids, ("status", "ended_at"))
    fates: list[Fate] = []
    ran_again = []
    for number, (each, (status, ended_at)) in enumerate(zip(sent, rows, strict=True)):
        _, ended_before, _ = each.task.stamp.split(b" ")
        vanished: Fate = "vanished" if keeps_no_result(each.task) else "taken"
        fates.append(_BY_STATUS.get(status, "unknown") if status else vanished)
        if fates[-1] in ("waiting", "held") and ended_at and ended_at != ended_before:
            ran_again.append(number)
    # It has ended, and is to run once more: as a retry of RQ's own, or because it repeats.
    succeeded_at = yield from bounded.in_parts(
        partial(first_last_results, root),
        [ids[number] for number in ran_again],
        lambda _, result: result_time(result) if has_succeeded(result) else 0,
    )
    for number, at in zip(ran_again, succeeded_at, strict=True):
        is_new = at >= sent[number].at - 1
        fates[number] = "finished" if is_new else "failed"
    queued = [n for n, row in enumerate(rows) if row[0] == b"queued" and fates[n] == "waiting"]
    return in_no_list(fates, queued, or_else(length, len(queued)))
