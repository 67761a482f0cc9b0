"""What workers say of themselves and of their tasks. Heartbeats come unasked; tasks need `-E`."""

import json
import re
import threading
import zlib
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from msgspec import Struct

from dashboard.brokers.frameworks.celery.failures import Failed
from dashboard.brokers.frameworks.celery.records import moment, text_in
from dashboard.brokers.frameworks.tracebacks import python_error
from dashboard.model.tasks import Error

_MAX_BYTES = 20_000_000  # of the tasks under way, and again of the failures
_MAX_WORKERS = 5000
_MAX_RETRY_ERRORS = 2000
_KEPT_SECONDS = 86_400  # as long as Celery keeps a result by default
_REPR = re.compile(r"([\w.]+)\((?:(['\"])(.*)\2|(.*))\)", re.DOTALL)
_HEADERS = {"argsrepr": "args", "kwargsrepr": "kwargs", "root_id": "root_id", "expires": "expires"}
WorkerKey = tuple[str, str]  # its name and its process, as workers on one host may share a name


class HeardTask(Struct, gc=False):
    id: str
    name: str | None = None
    arguments: str = ""
    headers: dict[str, str] = {}  # those of its message that its record in the backend lacks
    queue: str | None = None
    worker: WorkerKey | None = None  # that holds it
    eta: float | None = None
    retries: int = 0
    started_at: float | None = None
    heard_at: float = 0.0  # its latest event, by our clock
    sent_at: float = 0.0  # of its latest event, by the worker's clock
    failed: Failed | None = None
    traceback: bytes = b""  # compressed

    @property
    def worker_name(self) -> str | None:
        return self.worker[0] if self.worker else None

    @property
    def size(self) -> int:
        error = self.failed and self.failed.error
        return (
            700 + 2 * len(self.arguments) + len(self.traceback) + len(str(error and error.message))
        )

    @property
    def error(self) -> Error | None:
        error = self.failed and self.failed.error
        traceback = zlib.decompress(self.traceback).decode() if self.traceback else None
        return Error(error.type, error.message, traceback) if error else None


class HeardWorker(Struct):
    first_at: float
    seen_at: float
    period: float | None = None  # between heartbeats, if it sends any
    active: int = 0
    sends_tasks: bool = False
    has_left: bool = False
    is_heard_whole: bool = False  # it started while we listened
    running: dict[str, HeardTask] = {}


class _Bounded:
    """Tasks by id. The oldest make room."""

    def __init__(self) -> None:
        self.tasks = OrderedDict[str, HeardTask]()
        self.has_overflowed = False
        self._size = 0

    def put(self, task: HeardTask) -> None:
        self.tasks[task.id] = task
        self._size += task.size
        while self._size > _MAX_BYTES:
            self.has_overflowed = True
            self.pop(next(iter(self.tasks)))

    def pop(self, id_: str) -> HeardTask | None:
        task = self.tasks.pop(id_, None)
        self._size -= task.size if task else 0
        return task


class Events:
    """One thread feeds it. Others hold `lock` while they go through it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.workers: dict[WorkerKey, HeardWorker] = {}
        self.open, self.failures = _Bounded(), _Bounded()
        self.retry_errors = OrderedDict[str, Error]()  # of the latest, by id
        self.has_tasks = False  # some worker sends events about them
        self.failures_version = 0

    def hear(self, body: bytes, now: float) -> None:
        """Anything but JSON is passed over, as `event_serializer` could be pickle."""
        with suppress(ValueError, TypeError, OverflowError, RecursionError), self.lock:
            heard = json.loads(body)
            for event in heard if isinstance(heard, list) else [heard]:
                if isinstance(event, dict):
                    self._note(event, now)

    def headers_of(self, id_: str) -> dict[str, str]:
        task = self.failures.tasks.get(id_) or self.open.tasks.get(id_)
        return task.headers if task else {}

    def forget_old(self, now: float) -> None:
        with self.lock:
            while oldest := next(iter(self.failures.tasks.values()), None):
                if oldest.failed and now - oldest.failed.at < _KEPT_SECONDS:
                    break
                self.failures.pop(oldest.id)
                self.failures_version += 1

    def _note(self, event: dict[str, Any], now: float) -> None:
        kind, name = text_in(event, "type") or "", text_in(event, "hostname")
        key, sent_at = (name or "", str(event.get("pid"))), float(event.get("timestamp") or now)
        if kind == "task-sent":  # by a producer
            return self._note_task(kind, event, None, sent_at, now)
        if not name or not kind.startswith(("task-", "worker-")):
            return None
        if key not in self.workers and len(self.workers) >= _MAX_WORKERS:
            del self.workers[min(self.workers, key=lambda each: self.workers[each].seen_at)]
        worker = self.workers.setdefault(key, HeardWorker(now, now))
        worker.seen_at, worker.has_left = now, kind == "worker-offline"
        if kind.startswith("task-"):
            worker.sends_tasks = self.has_tasks = True
            return self._note_task(kind, event, key, sent_at, now)
        worker.is_heard_whole = worker.is_heard_whole or kind == "worker-online"
        worker.period, worker.active = float(event.get("freq") or 2), int(event.get("active") or 0)
        if not worker.active:  # their ends were missed, or are about to be told
            worker.running = {i: t for i, t in worker.running.items() if t.sent_at > sent_at}
        return None

    def _note_task(
        self, kind: str, event: dict[str, Any], key: WorkerKey | None, sent_at: float, now: float
    ) -> None:
        id_, retries = text_in(event, "uuid") or "", int(event.get("retries") or 0)
        known = self.open.tasks.get(id_) or self.failures.tasks.get(id_)
        if kind == "task-retried" and (error := _exception_in(event)):
            self.retry_errors[id_] = error.brief()
            self.retry_errors.move_to_end(id_)
            if len(self.retry_errors) > _MAX_RETRY_ERRORS:
                self.retry_errors.popitem(last=False)
        # Events from two processes can cross, as when one worker retries and another receives.
        is_late = known and known.worker not in (key, None) and sent_at < known.sent_at
        if known and (is_late or (kind == "task-retried" and known.started_at is None)):
            known.queue = text_in(event, "queue") or known.queue
            return
        self.failures_version += self.failures.pop(id_) is not None
        self.open.pop(id_)
        task = HeardTask(id_, worker=key, heard_at=now, sent_at=sent_at)
        if known:
            task.name, task.arguments, task.queue = known.name, known.arguments, known.queue
            task.retries, task.headers = known.retries, known.headers
            if holder := known.worker and self.workers.get(known.worker):
                holder.running.pop(id_, None)
        if kind in ("task-sent", "task-received"):
            task.name, task.queue = text_in(event, "name"), text_in(event, "queue") or task.queue
            task.arguments = _call(event)
            task.headers = {h: text for h, k in _HEADERS.items() if (text := text_in(event, k))}
            task.eta, task.retries = moment(event.get("eta")), retries
        elif kind == "task-started" and key:
            task.started_at, self.workers[key].running[id_] = now, task
        elif kind == "task-retried":
            task.worker = None
        elif kind == "task-failed":
            self._note_failure(task, event, known.started_at if known else None, now)
            return
        else:
            return
        self.open.put(task)

    def _note_failure(
        self, task: HeardTask, event: dict[str, Any], started_at: float | None, now: float
    ) -> None:
        traceback = text_in(event, "traceback") or ""
        error = python_error(traceback)
        error = error if error.type else _exception_in(event) or error
        task.failed = Failed(task.id, now, task.name, error.brief(), task.worker_name)
        task.failed.arguments = task.arguments.encode(errors="replace")
        task.traceback = zlib.compress(traceback[-100_000:].encode(), 1) if traceback else b""
        task.started_at = started_at
        self.failures.put(task)
        self.failures_version += 1


def _exception_in(event: dict[str, Any]) -> Error | None:
    said = _REPR.fullmatch(text_in(event, "exception") or "")
    return Error(said[1], said[3] or said[4] or None) if said else None


def _call(event: dict[str, Any]) -> str:
    """An event has the arguments only as text, which may be cut short."""
    args, kwargs = text_in(event, "args") or "", text_in(event, "kwargs") or "{}"
    if args[:1] + args[-1:] in ("()", "[]"):
        args = args[1:-1].removesuffix(",")
    parts = filter(None, (args, "" if kwargs == "{}" else f"**{kwargs}"))
    return f"{text_in(event, 'name') or ''}({', '.join(parts)})"
