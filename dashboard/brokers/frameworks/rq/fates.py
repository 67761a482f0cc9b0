"""What became of retried tasks. A retry sets the status, so any later one is news."""

from dashboard.brokers.frameworks.changes import Fate, Sent
from dashboard.brokers.frameworks.rq.jobs import (
    has_succeeded,
    last_result,
    read_fields,
    result_time,
)
from dashboard.brokers.redis.pipelining import Pipelined

_BY_STATUS: dict[bytes, Fate] = {
    b"queued": "waiting",
    b"rate_limited": "waiting",
    b"scheduled": "waiting",
    b"started": "held",
    b"finished": "finished",
    b"failed": "failed",
    b"stopped": "failed",
}


def read_fates(root: bytes, sent: list[Sent]) -> Pipelined[list[Fate]]:
    ids = [each.task.value for each in sent]
    rows = yield from read_fields(root, ids, ("status", "ended_at"))
    fates: list[Fate] = []
    ran_again = []
    for number, (each, (status, ended_at)) in enumerate(zip(sent, rows, strict=True)):
        _, ended_before, result_ttl = each.task.stamp.split(b" ")
        # With no `result_ttl` success deletes a task at once, while a failure would be kept.
        vanished: Fate = "finished" if result_ttl == b"0" else "taken"
        fates.append(_BY_STATUS.get(status, "unknown") if status else vanished)
        if fates[-1] in ("waiting", "held") and ended_at and ended_at != ended_before:
            ran_again.append(number)
    # It has ended, and is to run once more: as a retry of RQ's own, or because it repeats.
    results = yield [last_result(root, ids[number]) for number in ran_again]
    for number, result in zip(ran_again, results, strict=True):
        is_new = has_succeeded(result) and result_time(result) >= sent[number].at - 1
        fates[number] = "finished" if is_new else "failed"
    return fates
