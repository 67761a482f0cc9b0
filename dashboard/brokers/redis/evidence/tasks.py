"""What becomes of retried tasks, by the state that their own framework gives each of them."""

from collections import Counter
from collections.abc import Callable, Iterable

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.changes import Fate, Follower, Sent, Task
from dashboard.brokers.overlap import Overlap, Removed
from dashboard.brokers.redis.evidence.purges import Purges
from dashboard.model.evidence import Observation
from dashboard.model.queue import Queue
from dashboard.model.tasks import TaskState

_AT_ONCE = 500
_FINAL = ("finished", "failed", "taken")
_PURGED = "They may have been deleted while they waited, which would look the same as success."
_NO_RECORD = "Their framework has no record of how they ended."


class TaskObserver:
    sees_acknowledgements = True
    interval = 0.1

    def __init__(
        self,
        owner: FrameworkQueue,
        state: TaskState,
        queue_id: str,
        queue: Callable[[], Queue | None],
        overlap: Overlap,
    ) -> None:
        self._owner, self._state, self._queue_id, self._queue = owner, state, queue_id, queue
        self.lag = owner.evidence_lag
        self._overlap = overlap
        self._removed: Removed | None = None
        self._discarded: set[str] = set()  # of its own tasks
        self._follower: Follower | None = None
        self._open: list[tuple[Sent, Fate]] = []  # in the order sent, each with its last fate
        self._settled: Counter[Fate] = Counter()
        self._turn = 0  # where in `_open` to look next, beyond those that workers have reached
        self._taken_before = 0
        self._purges = Purges(owner)
        self._purged: dict[str, bool] = {}  # the ids of those that may be; true where it is likely

    def start(self) -> None:
        self._follower = self._owner.database.keyspace.run(self._owner.follow(self._state))
        self._taken_before = self._taken()
        self._removed = self._overlap.follow(self._queue_id)
        self._purges.check()

    def note_sent(self, tasks: list[Task], at: float) -> None:
        self._open += [(Sent(task, at), "waiting") for task in tasks]

    def look_for_purge(self, added: int = 0) -> None:
        """Also after each batch that was `added`, since workers may take those at once."""
        if removal := self._purges.check(added):
            for each, fate in self._open:
                if fate == "waiting" and not self._purged.get(each.task.id):
                    self._purged[each.task.id] = removal.was_of_most

    def observe(self) -> Observation:
        """Workers mostly take them in order, so those behind many that wait are read in turn."""
        start = 0
        while start < len(self._open):
            fates, start = self._look(start), start + _AT_ONCE
            if set(fates[-_AT_ONCE // 2 :]) == {"waiting"}:
                break
        if start < len(self._open):
            self._turn = self._turn if start <= self._turn < len(self._open) else start
            self._turn += len(self._look(self._turn))
        self._settled.update(fate for _, fate in self._open if fate in _FINAL)
        self._open = [each for each in self._open if each[1] not in _FINAL]
        counts = self._settled + Counter(fate for _, fate in self._open)
        self.lag = self._owner.evidence_lag if self._open else 0
        is_discarded = any(each.task.id in self._discarded for each, _ in self._open)
        doubt = "Another job then discarded some." if is_discarded else _NO_RECORD
        doubt = _PURGED if self._purged and not is_discarded else doubt
        return Observation(
            finished=counts["finished"],
            failed=counts["failed"],
            taken=counts["taken"],
            waiting=counts["waiting"],
            held=counts["held"],
            checking=counts["checking"],
            doubt=doubt if counts["taken"] or counts["unknown"] else None,
            backlog_moves=max(0, self._taken() - self._taken_before),
        )

    def follows(self, queue_id: str) -> bool:
        """A discard of tasks says which it removes, but a change to a plain list does not."""
        return queue_id == self._queue_id and not self._owner.refusal

    def close(self) -> None:
        """It uses the broker's connections, so has none to close."""

    def _look(self, start: int) -> list[Fate]:
        assert self._follower
        sent = [each for each, _ in self._open[start : start + _AT_ONCE]]
        asked = [each for each in sent if each.task.id not in self._discarded]
        said = self._owner.database.keyspace.run(self._follower(asked)) if asked else []
        self._note_discards()
        answers = {id(each): fate for each, fate in zip(asked, said, strict=True)}
        if not self._owner.guesses_waiting:
            self._clear_doubts(
                s.task.id for s, fate in zip(asked, said, strict=True) if fate == "waiting"
            )
        self.look_for_purge()
        fates = [self._corrected(s.task.id, answers.get(id(s), "unknown")) for s in sent]
        self._open[start : start + len(sent)] = zip(sent, fates, strict=True)
        return fates

    def _clear_doubts(self, waiting: Iterable[str]) -> None:
        """A task that is found waiting was not among the few that may have been removed."""
        for id_ in waiting:
            if self._purged.get(id_) is False:
                del self._purged[id_]

    def _note_discards(self) -> None:
        own: set[str] | None = None
        for ids in self._removed.new_pages() if self._removed else ():
            own = own or {each.task.id for each, _ in self._open}
            self._discarded |= own.intersection(ids)

    def _corrected(self, id_: str, fate: Fate) -> Fate:
        """Absence is no sign of success in a task that something else may have removed."""
        if id_ in self._discarded:
            return "unknown"
        if fate in ("held", "finished", "failed"):
            self._purged.pop(id_, None)
        if fate == "vanished":
            return "taken" if id_ in self._purged else "finished"
        return "unknown" if fate == "waiting" and self._purged.get(id_) else fate

    def _taken(self) -> int:
        queue = self._queue()
        return (queue and queue.figures.taken_total) or 0
