"""All that `job.remove()` would take of a task, where that could be put back."""

from dashboard.brokers.frameworks.bullmq.jobs import read_fields
from dashboard.brokers.frameworks.changes import Footprint, Place, Task
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.pipelining import Command, Pipelined, gather

_OF_CHILDREN = (b":dependencies", b":processed", b":failed", b":unsuccessful")
_IS_PARENT = "It is a parent in a flow, which BullMQ removes only with all of its children."
_IS_LAST_CHILD = "Its flow's parent waits only for it, and would start at once with no way back."
_IS_NEXT_RUN = "It is the next run of a job scheduler, which would stop without it."
_IS_LOCKED = "A worker holds it."


def read_footprints(root: bytes, tasks: list[Task]) -> Pipelined[list[Footprint]]:
    rows = yield from read_fields(root, [t.value for t in tasks], ("parentKey", "rjk", "deid"))
    awaited: dict[bytes, int] = {}
    return (
        yield from gather(
            _footprint(root, task, row, awaited) for task, row in zip(tasks, rows, strict=True)
        )
    )


def _footprint(
    root: bytes, task: Task, row: list[bytes | None], awaited: dict[bytes, int]
) -> Pipelined[Footprint]:
    """`awaited`: how many children each parent is left to wait for, after the earlier tasks."""
    (parent, scheduler, deduplication), id_, key = row, task.value, root + task.value
    asked: dict[str, Command] = {
        "children": ("EXISTS", *(key + each for each in _OF_CHILDREN)),
        "lock": ("EXISTS", key + b":lock"),
    }
    if scheduler:
        asked["next_run"] = "ZSCORE", root + b"repeat", scheduler
    if deduplication:
        asked["owner"] = "GET", root + b"de:" + deduplication
    if siblings := parent and parent + b":dependencies":
        asked |= {"is_awaited": ("SISMEMBER", siblings, key), "awaited": ("SCARD", siblings)}
    told = dict(zip(asked, map(required, (yield list(asked.values()))), strict=True))
    if told["children"] or told["lock"]:
        return Footprint(why_kept=_IS_PARENT if told["children"] else _IS_LOCKED)
    if told.get("next_run") and id_.endswith(b":" + told["next_run"]):
        return Footprint(why_kept=_IS_NEXT_RUN)
    places = [
        Place("zset" if task.score else "left-list", task.key, id_),
        Place("key", key),
        Place("key", key + b":logs"),
    ]
    if deduplication and told["owner"] == id_:
        places += [Place("key", root + part + deduplication) for part in (b"de:", b"dn:")]
    if siblings and told["is_awaited"]:
        if awaited.setdefault(siblings, told["awaited"]) == 1:
            return Footprint(why_kept=_IS_LAST_CHILD)
        awaited[siblings] -= 1
        places.append(Place("set", siblings, key))
    return Footprint(places)
