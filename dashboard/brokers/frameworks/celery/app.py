"""Which queue each failure and each worker belongs to. Celery often does not say."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dashboard.brokers.base import Memory
from dashboard.brokers.frameworks.celery.events import Events, HeardTask
from dashboard.brokers.frameworks.celery.failed_tasks import FailedTasks
from dashboard.brokers.frameworks.celery.failures import (
    Failed,
    Listing,
    Origin,
    newest_first,
)
from dashboard.brokers.frameworks.celery.retry_errors import Attempt
from dashboard.brokers.frameworks.recent_failures import SAMPLE, with_retrying
from dashboard.model.clock import Clock, monotonic
from dashboard.model.errors import StartupError
from dashboard.model.queue import Refusal
from dashboard.model.settings import Settings
from dashboard.model.tasks import Error, Failure, Failures

if TYPE_CHECKING:
    from dashboard.brokers.frameworks.celery.results import Results

_UNKNOWN = (
    "Celery has told nothing of failures. It would with `result_backend` in Redis and "
    "`result_extended = True`, or with `worker_send_task_events = True`. For a backend on another "
    "server, set `result_backend` for this broker in Queuedeck's settings."
)
_EVENTS_ONLY = (
    "Failures are those heard in events since Queuedeck started. With `result_backend` in Redis "
    "and `result_extended = True`, they would be kept and could be retried."
)
_NOT_EXTENDED = (
    "Celery's records of failures have no task name, arguments or queue, so they cannot be "
    "retried. Later ones would with `result_extended = True`."
)
_IGNORED = (
    "A task with `ignore_result` leaves no record when it fails, and is not counted. It would be "
    "with `task_store_errors_even_if_ignored = True` or `worker_send_task_events = True`."
)
_MAX_NAMES = 10_000
_CROSSING_SECONDS = 0.2  # an event and its result reach us on different connections


def named_backend(settings: Settings, broker: str, clock: Clock) -> "Results | str | None":
    """The result backend in the settings, or a sentence on why it cannot be used."""
    if not (url := settings.brokers[broker].result_backend):
        return None
    # Imported here, as the RabbitMQ broker needs no Redis client without one.
    from dashboard.brokers.frameworks.celery.results import Results
    from dashboard.brokers.redis.deployment import Deployment
    from dashboard.brokers.redis.endpoint import parse_endpoint

    for word in ("REQUIRED", "OPTIONAL", "NONE"):  # as Celery spells them
        url = url.replace(f"ssl_cert_reqs=CERT_{word}", f"ssl_cert_reqs={word.lower()}")
    try:
        endpoint = parse_endpoint(url, "the result backend")
    except StartupError as error:
        return str(error)
    return Results(Deployment(endpoint, clock), settings.interval, endpoint.db or 0)


class App:
    """The queues that share a broker's database or virtual host, and so share events."""

    def __init__(self, memory: Memory, topic: str) -> None:
        self.events = Events()
        self.results: Results | None = None
        self.problem: str | None = None  # with the backend that the settings name
        self.failed: dict[str, FailedTasks] = {}  # by queue
        self.notes: tuple[str, ...] = ()
        self.default = ""  # the queue that is shown what belongs to none
        self.served: dict[str, set[str]] = {}  # the queues that each worker was seen to take from
        self._memory, self._topic = memory, topic
        self._homes = {queue: int(db) for queue, db in memory.load(topic).items()}
        self._queue_of_name: dict[str, str] = {}
        self._built_from: object = None
        self._build_at = 0.0
        self._awaits_records = False  # some failure was heard of before its record could be read

    def use(self, backend: "Results | str | None") -> None:
        self.results, self.problem = (
            (None, backend) if isinstance(backend, str) else (backend, None)
        )

    def home(self, queue: str) -> int | None:
        """The database of its results. It is remembered, as a discard may leave that empty."""
        db = self.failed[queue].db if queue in self.failed else None
        return self._homes.get(queue) if db is None else db

    def learn(self, queue: str, task: str | None, worker: str | None = None) -> None:
        if task and len(self._queue_of_name) < _MAX_NAMES:
            self._queue_of_name[task] = queue
        if worker and (worker in self.served or len(self.served) < _MAX_NAMES):
            self.served[worker] = self.served.get(worker, set()) | {queue}

    def queue_of(self, task: HeardTask) -> str | None:
        """Tasks of one name mostly take one route."""
        served = self.served.get(task.worker[0], ()) if task.worker else ()
        by_worker = next(iter(served)) if len(served) == 1 else None
        return task.queue or self._queue_of_name.get(task.name or "") or by_worker

    def why_not(self, queue: str, action: str) -> Refusal | None:
        failed = self.failed.get(queue, FailedTasks())
        if not self.results or self.home(queue) is None:
            detail = f"To {action} a failed task takes its record, in a result backend in Redis."
            return Refusal("not-possible", detail)
        if action == "retry" and failed.why_not_sent:
            return Refusal("not-possible", failed.why_not_sent)
        return None

    def notes_on(self, queue: str) -> tuple[str, ...]:
        failed = self.failed.get(queue, FailedTasks())
        if failed.listed and failed.listed[0].is_plain:
            return (*self.notes, _NOT_EXTENDED)
        why = None if failed.db is None else failed.why_not_sent
        return (*self.notes, why) if why else self.notes

    def failures(
        self, queue: str, times: Sequence[float], latest: Iterable[Attempt], now: float
    ) -> Failures | None:
        """With those that wait for another attempt: when each failed, and the latest of them."""
        sample = [
            Failure(
                each.failed_at,
                each.task or None,
                self._error_of(each, now),
                "retrying",
                each.arguments,
            )
            for each in latest
        ]
        failed = self.failed.get(queue, FailedTasks())
        return with_retrying(failed.failures(now), times, sample, now)

    def _error_of(self, attempt: Attempt, now: float) -> Error:
        error, results = self.events.retry_errors.get(attempt.id), self.results
        if not error and results and results.databases:
            error = results.retry_errors.get(attempt, now)
        return error or Error()

    def update(
        self,
        queues: Collection[str],
        place: Callable[[Origin], str | None],
        databases: Collection[int],
    ) -> None:
        """`place` gives the queue of such records: "" if ours but unknown, None if not ours.

        `databases`: those whose results are taken to be ours.
        """
        results = self.results
        state = results and (results.listing.number, results.is_complete, results.problem)
        facts = state, self.events.failures_version, self.events.has_tasks, {*queues}, {*databases}
        began = monotonic()
        if (facts == self._built_from and not self._awaits_records) or began < self._build_at:
            return
        self._built_from = facts
        self.default = "celery" if "celery" in queues else min(queues)
        self._build(queues, place, databases)
        self._build_at = monotonic() + 10 * max(0, monotonic() - began - 0.01)

    def _build(
        self,
        queues: Collection[str],
        place: Callable[[Origin], str | None],
        databases: Collection[int],
    ) -> None:
        results, events = self.results, self.events
        with events.lock:
            heard = dict(events.failures.tasks)
        parts: dict[str, list[list[Failed]]] = defaultdict(list)
        unlisted, unplaced = Counter[str](), list[Failed]()
        until = (
            results.listed_until - _CROSSING_SECONDS
            if results and not results.problem
            else math.inf
        )
        listing = results.listing if results else Listing()
        for origin, group in listing.groups.items():
            if (queue := place(origin)) is not None:
                unlisted[queue or self.default] += listing.unlisted.get(origin, 0)
                for each in group[:SAMPLE] if queue else ():
                    self.learn(queue, each.task, each.worker)
                parts[queue].append(group) if queue else unplaced.extend(group)
        has_named, removed = bool(parts), results.index.removed if results else {}
        told = (t.failed for i, t in heard.items() if i not in listing.ids and i not in removed)
        unrecorded = list(filter(None, told))
        unplaced += (each for each in unrecorded if each.at < until)
        self._awaits_records = any(each.at >= until for each in unrecorded)
        guessed = self._guess(unplaced, heard, queues)
        for queue, group in guessed.items():
            parts[queue or self.default].append(group)
        problem = self.problem or (results.problem if results else None)
        if not (self.problem or databases or self._homes):
            problem = None  # only the search for a backend has failed, and events may still tell
        has_backend = bool(results and results.is_complete and databases)
        is_told = (
            events.has_tasks or has_backend or bool(self._homes and results and results.is_complete)
        )
        is_vague = len(queues) > 1 and "" in guessed
        failed = {}
        for queue in queues:
            is_known = not problem and is_told and (has_named or not is_vague)
            failed[queue] = self._gathered(
                queue, parts[queue], unlisted[queue], is_known, databases
            )
            if problem:
                failed[queue] = replace(failed[queue], count=None)
        self.failed = failed
        self.notes = tuple(self._notes(problem, is_told, is_vague, databases))

    def _guess(
        self, failed: list[Failed], heard: Mapping[str, HeardTask], queues: Collection[str]
    ) -> dict[str, list[Failed]]:
        groups = defaultdict(list)
        for each in failed:
            queue = None
            if task := heard.get(each.id):
                queue, each.task = self.queue_of(task), each.task or task.name
            if queue is None or queue in queues:
                groups[queue or ""].append(each)
        return {queue: newest_first(group) for queue, group in groups.items()}

    def _gathered(
        self,
        queue: str,
        groups: list[list[Failed]],
        unlisted: int,
        is_known: bool,
        databases: Collection[int],
    ) -> FailedTasks:
        listed = groups[0] if len(groups) == 1 else newest_first(chain(*groups))
        db = next((each.db for each in listed if each.origin), None)
        if db is not None and len(self.results.databases if self.results else ()) > 1:
            listed = [each for each in listed if not each.origin or each.db == db]
        if db is not None and self._homes.get(queue) != db:
            self._homes[queue] = db
            self._memory.save(self._topic, {queue: str(db)})
        db = self._homes.get(queue, min(databases, default=None))
        count = len(listed) + unlisted if listed or is_known else None
        return FailedTasks(listed, count, db, any(not each.why_not_sent for each in listed))

    def _notes(
        self, problem: str | None, is_told: bool, is_vague: bool, databases: Collection[int]
    ) -> list[str]:
        results, notes = self.results, []
        if problem:
            return [f"The result backend cannot be read, so failures are unknown. {problem}"]
        if results and not (results.is_complete or results.problem):
            notes.append("The search for failed tasks' results has not finished.")
        elif not (databases or self._homes):
            notes.append(_EVENTS_ONLY if is_told else _UNKNOWN)
        elif not self.events.has_tasks:
            notes.append(_IGNORED)
        if results and not results.unreadable.isdisjoint(databases):
            notes.append("Some results cannot be read. They could with `result_serializer` JSON.")
        if is_vague:
            notes.append(f"Failures that name no queue are shown under {self.default}.")
        if self.events.failures.has_overflowed and not databases:
            notes.append("Only the latest failures that were heard of are kept.")
        return notes
