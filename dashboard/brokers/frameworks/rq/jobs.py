"""A task's hash and its stream of results, as a message."""

import math
import re
import zlib
from base64 import b64decode
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

from dashboard.brokers.frameworks.holders import Member
from dashboard.brokers.frameworks.replies import is_wrong_type, or_else, required
from dashboard.brokers.frameworks.rq.calls import Room, call_in, is_whole_call, names_a_function
from dashboard.brokers.frameworks.tracebacks import python_error
from dashboard.brokers.redis import bounded
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.scans import BATCH_BYTES
from dashboard.model.message import Message, TaskTime
from dashboard.model.names import to_text
from dashboard.model.tasks import Error, TaskState

_MAX_TRACEBACK_BYTES = 1_000_000
_UNREAD = "Not read: too large, or neither a pickle nor JSON. Only the description is searched."
_NAME = re.compile(rb"([\w.<>\x80-\xff]+)\(")
_EXECUTION = re.compile(rb":[0-9a-f]{32}$")
_SUCCESS, _OUT_OF_RETRIES = b"1", b"5"  # types of result
_KEPT_RESULTS = 10
_ABANDONED = "due to AbandonedJobError"


class Job(NamedTuple):
    """Named as the fields of its hash are. The first few are all that a brief reading needs."""

    origin: bytes | None = None
    enqueued_at: bytes | None = None
    ended_at: bytes | None = None
    result_ttl: bytes | None = None
    started_at: bytes | None = None
    retry_intervals: bytes | None = None
    number_of_retries: bytes | None = None
    repeats_left: bytes | None = None
    description: bytes | None = None
    created_at: bytes | None = None
    worker_name: bytes | None = None
    timeout: bytes | None = None
    retries_left: bytes | None = None
    dependency_ids: bytes | None = None
    rate_limit_key: bytes | None = None

    @property
    def is_retrying(self) -> bool:
        """Of a scheduled one. A task that repeats has run before as well, but succeeded."""
        may_retry = self.retry_intervals or self.number_of_retries
        return bool(self.started_at and may_retry and self.repeats_left is None)

    @property
    def stamp(self) -> bytes:
        return b" ".join((self.enqueued_at or b"", self.ended_at or b"", self.result_ttl or b""))

    @property
    def task(self) -> str | None:
        """None where its description is the producer's own text, which may quote arguments."""
        return _name_in(self.description) if names_a_function(self.description or b"") else None


class Ending(NamedTuple):
    error: Error | None = None
    at: float | None = None


STAMP_FIELDS, BRIEF_FIELDS = Job._fields[:4], Job._fields[:8]


def job_id(member: bytes) -> bytes:
    """Since RQ 2 a running task is listed with the id of its execution."""
    return _EXECUTION.sub(b"", member)


def moment(text: bytes | None) -> float | None:
    try:
        return datetime.fromisoformat(text.decode()).timestamp() if text else None
    except ValueError:
        return None


def format_moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def read_fields(
    root: bytes, ids: Sequence[bytes], fields: Sequence[str]
) -> Pipelined[list[list[Any]]]:
    """Only for fields that are always small."""
    return _rows((yield [("HMGET", _key(root, each), *fields) for each in ids]), fields)


def _first_fields(
    root: bytes, ids: Sequence[bytes], fields: Sequence[str]
) -> Pipelined[list[list[Any]]]:
    """Of the first few tasks, for fields that may be of any size."""
    keys = [_key(root, each) for each in ids]
    return _rows((yield from bounded.first_of_keys("HMGET", keys, *fields)), fields)


def _key(root: bytes, id_: bytes) -> bytes:
    return b"%s:job:%s" % (root, id_)


def _rows(replies: list[Any], fields: Sequence[str]) -> list[list[Any]]:
    """A stray key of another type must not hide the other tasks."""
    return [[None] * len(fields) if is_wrong_type(each) else required(each) for each in replies]


def first_jobs(
    root: bytes, ids: Sequence[bytes], fields: Sequence[str] = Job._fields
) -> Pipelined[list[Job]]:
    read = _first_fields if "description" in fields else read_fields
    return [Job(*values) for values in (yield from read(root, ids, fields))]


def read_jobs(root: bytes, ids: Sequence[bytes]) -> Pipelined[list[Job]]:
    return bounded.in_parts(partial(first_jobs, root), ids, lambda _, job: job)


def first_last_results(root: bytes, ids: Sequence[bytes]) -> Pipelined[list[Any]]:
    """The last result of each of the first few tasks."""
    keys = [b"%s:results:%s" % (root, each) for each in ids]
    return bounded.first_of_keys("XREVRANGE", keys, "+", "-", "COUNT", 1)


def result_fields(reply: Any) -> dict[bytes, bytes]:
    flat = reply[0][1] if or_else(reply) else ()
    return dict(zip(flat[::2], flat[1::2], strict=True))


def result_time(reply: Any) -> float:
    return int(reply[0][0].partition(b"-")[0]) / 1000


def has_succeeded(reply: Any) -> bool:
    return result_fields(reply).get(b"type") == _SUCCESS


def first_errors(root: bytes, ids: Sequence[bytes]) -> Pipelined[list[Ending]]:
    """Before RQ 1.12 the traceback was in the task's hash."""
    replies = yield from first_last_results(root, ids)
    results = list(map(result_fields, replies))
    lacking = [
        each for each, result in zip(ids, results, strict=False) if b"exc_string" not in result
    ]
    older = deque((yield from _first_fields(root, lacking, ["exc_info"])))
    endings, size = [], 0
    for reply, result in zip(replies, results, strict=True):
        text = result.get(b"exc_string")
        if size > BATCH_BYTES or (text is None and not older):
            break
        error = _error(older.popleft()[0] or b"", False) if text is None else _error(text, True)
        if result.get(b"type") == _OUT_OF_RETRIES:
            error = Error(None, "It asked to be retried more often than it may be.")
        size += len((error and error.traceback) or "")
        endings.append(Ending(error, result_time(reply) if result else None))
    return endings


def read_messages(
    root: bytes, state: TaskState, members: Sequence[Member], jobs: list[Job], timed: bytes
) -> Pipelined[list[Message]]:
    """Of the first few jobs. `timed`: the sorted set whose scores are due times."""
    ids = [job_id(m.value) if state == "active" else m.value for m in members[: len(jobs)]]
    endings, runs = [Ending()] * len(ids), [0] * len(ids)
    if state == "failed":
        endings = yield from first_errors(root, ids)
        ids = ids[: len(endings)]
        runs = yield [("XLEN", b"%s:results:%s" % (root, each)) for each in ids]
    # A description is cut short, and may be any text that the producer chose.
    cut = [each for each, job in zip(ids, jobs, strict=False) if not is_whole_call(job.description)]
    calls, unread = yield from _read_calls(root, cut, BATCH_BYTES)
    ids = ids[: ids.index(unread[0])] if unread else ids
    due = [float(each.score) if each.key == timed else None for each in members]
    return [
        _message(state, id_, job, calls, due_at, ending, or_else(count, 0))
        for id_, job, due_at, ending, count in zip(ids, jobs, due, endings, runs, strict=False)
    ]


def read_names(root: bytes, ids: Sequence[bytes], jobs: list[Job]) -> Pipelined[list[str | None]]:
    pairs = list(zip(ids, jobs, strict=True))
    calls = yield from read_calls(root, [id_ for id_, job in pairs if not job.task])
    return [job.task or _name_in(calls.get(id_)) for id_, job in pairs]


def read_calls(root: bytes, ids: list[bytes]) -> Pipelined[dict[bytes, bytes | None]]:
    """None for a task whose data cannot be read. One without data is left out."""
    return (yield from _read_calls(root, ids, math.inf))[0]


def _read_calls(
    root: bytes, ids: list[bytes], most_bytes: float
) -> Pipelined[tuple[dict[bytes, bytes | None], list[bytes]]]:
    """Also the ids that it did not come to."""
    sizes = yield [("HSTRLEN", _key(root, each), "data") for each in ids]
    left = {id_: size for id_, size in zip(ids, sizes, strict=True) if or_else(size, 0)}
    calls: dict[bytes, bytes | None] = {}
    room, total = Room(), 0
    while left and total < most_bytes:
        some = [id_ for id_, size in left.items() if size <= room.largest]
        stored = dict(zip(some, (yield from _first_fields(root, some, ["data"])), strict=False))
        unanswered = set(some[len(stored) :])
        for id_ in list(left):
            if id_ in unanswered or total >= most_bytes:
                break
            calls[id_] = call = call_in(stored[id_][0], room) if id_ in stored else None
            total += len(call or b"")
            del left[id_]
    return calls, list(left)


def _name_in(call: bytes | None) -> str | None:
    found = _NAME.match(call or b"")
    return to_text(found[1]) if found else None


def _message(
    state: TaskState,
    id_: bytes,
    job: Job,
    calls: dict[bytes, bytes | None],
    due_at: float | None,
    ending: Ending,
    results: int,
) -> Message:
    times: dict[TaskTime, float | None] = {
        "created": moment(job.created_at),
        "enqueued": moment(job.enqueued_at),
        "due": due_at,
        "started": moment(job.started_at),
        "failed": ending.at or (moment(job.ended_at) if state in ("failed", "retrying") else None),
    }
    call, is_whole = calls.get(id_), id_ not in calls
    task, name = _name_in(call) or job.task, to_text(id_)
    properties = {
        # The call is shown by field, so this lets it be searched as RQ's own tools write it.
        "description": job.description if call or is_whole else None,
        "arguments": _UNREAD.encode() if id_ in calls and not call else None,
        "retries_left": job.retries_left,
        "depends_on": job.dependency_ids,
        "rate_limit": job.rate_limit_key,
    }
    # Each run leaves a result, except one that RQ then retries by itself.
    are_runs_known = 0 < results < _KEPT_RESULTS and job.retries_left is None
    return Message(
        id=name,
        task_id=name,
        state=state,
        body=call or job.description or id_,
        task=task,
        properties={key: to_text(value) for key, value in properties.items() if value},
        consumer=to_text(job.worker_name) if job.worker_name else None,
        deliveries=results if are_runs_known else None,
        at=times[_ENTERED[state]],
        times={key: at for key, at in times.items() if at},
        error=ending.error,
        record=job.stamp,
    )


_ENTERED: dict[TaskState, TaskTime] = {
    "waiting": "enqueued",
    "active": "started",
    "scheduled": "due",
    "retrying": "due",
    "failed": "failed",
}


def _error(stored: bytes, is_base64: bool) -> Error | None:
    """After a bad deploy thousands have the same short traceback, which is then parsed once."""
    return (_parse_once if len(stored) < 2000 else _parse)(stored, is_base64)


def _parse(stored: bytes, is_base64: bool) -> Error | None:
    try:
        packed = b64decode(stored) if is_base64 else stored
        stored = zlib.decompressobj().decompress(packed, _MAX_TRACEBACK_BYTES)
    except (ValueError, zlib.error):
        pass  # the oldest versions did not compress it
    text = stored.decode(errors="replace")
    if text.startswith("Moved to ") and _ABANDONED in text:
        return Error("AbandonedJobError", "Its worker stopped while it was running.")
    return python_error(text) if text else None


_parse_once = lru_cache(maxsize=64)(_parse)
