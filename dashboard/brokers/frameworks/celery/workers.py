"""Workers as their heartbeats and events show them."""

from collections import Counter
from collections.abc import Callable, Set

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.frameworks.celery.app import App
from dashboard.brokers.frameworks.celery.events import Events, HeardTask, HeardWorker, WorkerKey
from dashboard.model.tasks import HeldTask, TaskState, Worker, WorkerState

_MISSED_BEATS = 2.5
_GONE_SECONDS = 600  # that a dead worker stays listed, once another one runs
_ALONE_SECONDS = 86_400
HELD_STATES = frozenset[TaskState](("scheduled", "retrying"))
LOST = (
    "Celery acknowledges a task as it starts, so one whose worker dies is lost. With "
    "`task_acks_late = True` it runs again."
)


class Seen(Struct, frozen=True):
    key: WorkerKey
    name: str  # unique
    state: WorkerState
    seen_at: float | None  # None: only the broker tells of it
    running: tuple[HeardTask, ...]
    untold: int  # how many more it runs, of which no event told
    is_heard_whole: bool = False  # events have told of every task that it took
    is_written_off: bool = False  # it is gone, and what it ran no longer counts as active

    def worker(self, tasks: list[HeardTask], holds: int) -> Worker:
        return Worker(
            name=self.name,
            state=self.state,
            host=self.key[0].partition("@")[2] or None,
            last_seen_at=self.seen_at,
            tasks=tuple(HeldTask(each.id, each.name, each.started_at) for each in tasks),
            holds=holds + len(tasks) if holds else None,
        )


class Crew(Struct):
    """The workers of one queue."""

    workers: tuple[Worker, ...] | None = None
    running: list[HeardTask] = []
    untold: int = 0  # how many more of its tasks they surely run
    live: int | None = None  # how many take from it, at least
    has_guesses: bool = False  # some that are listed may not take from it
    is_heard_whole: bool = False

    def loses_tasks(self, unacknowledged: Set[str | None] = frozenset()) -> bool:
        """Whether one died with a task that is not known to be still on the broker."""
        return any(
            each.holds or any(task.id not in unacknowledged for task in each.tasks)
            for each in self.workers or ()
            if each.state == "gone"
        )


def place_workers(
    seen: list[Seen], app: App, names: Set[str], *, is_alone: bool
) -> dict[str, Crew]:
    """One whose queues are not known is listed for each. `is_alone`: there is no other queue."""
    crews, workers = {name: Crew() for name in names}, {name: list[Worker]() for name in names}
    sure: dict[str, list[Seen]] = {name: [] for name in names}
    for each in seen:
        without_tasks = each.worker([], 0)
        placed = [(app.queue_of(task) or app.default, task) for task in each.running]
        served = names if is_alone else app.served.get(each.key[0], set())
        holder = app.default if app.default in served else min(served, default=app.default)
        for name in names & {*(served or names), *(queue for queue, _ in placed)}:
            crew, tasks = crews[name], [task for queue, task in placed if queue == name]
            holds = each.untold * (name == holder)
            workers[name].append(each.worker(tasks, holds) if tasks or holds else without_tasks)
            if not each.is_written_off:
                crew.running += tasks
                crew.untold += each.untold * (len(served) == 1 and each.seen_at is not None)
            crew.has_guesses = crew.has_guesses or not served
            sure[name] += [each] if name in served and each.state != "gone" else []
    are_all_gone = bool(seen) and all(each.state == "gone" for each in seen)
    for name, crew in crews.items():
        crew.workers = tuple(workers[name]) if workers[name] or are_all_gone else None
        crew.live = 0 if are_all_gone else len(sure[name]) or None
        crew.is_heard_whole = bool(sure[name]) and all(s.is_heard_whole for s in sure[name])
    return crews


def is_silent(worker: HeardWorker, listening_since: float | None, now: float) -> bool:
    """Only while we listen can a worker be silent."""
    since = max(worker.seen_at, listening_since or now)
    return now - since > _MISSED_BEATS * (worker.period or 2)


def read_workers(
    events: Events,
    listening_since: float | None,
    is_connected: Callable[[WorkerKey, HeardWorker], bool],
    now: float,
) -> list[Seen]:
    """A worker with the `solo` pool is silent while it runs a task, but stays connected."""
    with events.lock:
        silent = {k for k, w in events.workers.items() if is_silent(w, listening_since, now)}
        gone = {
            key
            for key, worker in events.workers.items()
            if worker.has_left or (key in silent and not is_connected(key, worker))
        }
        live = Counter(name for name, _ in events.workers.keys() - gone)
        for key in gone:
            worker = events.workers[key]
            is_old = now - worker.seen_at > (_GONE_SECONDS if live else _ALONE_SECONDS)
            if is_old or live[key[0]]:  # the second: it was restarted
                del events.workers[key]
        names = Counter(name for name, _ in events.workers)
        seen = [
            _seen(
                key, worker, names[key[0]] > 1, key in gone, key in silent and bool(worker.period)
            )
            for key, worker in sorted(events.workers.items())
        ]
    return [
        replace(each, is_written_off=True)
        if each.state == "gone" and (live or now - (each.seen_at or now) > _GONE_SECONDS)
        else each
        for each in seen
    ]


def _seen(key: WorkerKey, worker: HeardWorker, is_twin: bool, gone: bool, silent: bool) -> Seen:
    running = () if worker.has_left else tuple(worker.running.values())
    # Events are fresher than a heartbeat, so its count matters only for what they never told.
    is_told = worker.has_left or (worker.sends_tasks and (worker.is_heard_whole or running))
    untold = 0 if is_told else worker.active
    state: WorkerState = "gone" if gone else "busy" if running or untold or silent else "idle"
    name = f"{key[0]} ({key[1]})" if is_twin else key[0]
    is_heard_whole = worker.sends_tasks and worker.is_heard_whole
    return Seen(key, name, state, worker.seen_at, running, untold, is_heard_whole)
