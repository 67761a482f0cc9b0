"""What a scenario is made of. A new one needs only a file in `scenarios/` with a subclass."""

import random
import re
import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from dashboard.demo.clients import BROKER_ERRORS, Amqp
from dashboard.model.clock import monotonic

F = TypeVar("F", bound=Callable[..., None])
MAX_WAITING = 500


class Token(Struct, frozen=True):
    """One message in the picture."""

    label: str
    note: str = ""
    urgent: bool = False


class Lane(Struct, frozen=True):
    """A queue, or one group's view of it."""

    queue: str
    group: str = ""
    is_consumed: bool = True


class Setting(Struct, frozen=True):
    label: str
    choices: tuple[float, ...]
    unit: str = ""


class Crashed(Exception):
    pass


def trick(label: str) -> Callable[[F], F]:
    """Puts a button for this method on the scenario's page."""

    def decorate(method: F) -> F:
        vars(method)["trick"] = label
        return method

    return decorate


def label_of(body: str | bytes) -> str:
    """The first number in a message, which may be one that a visitor published."""
    text = body.decode(errors="replace") if isinstance(body, bytes) else body
    found = re.search(r"\d{1,9}", text[:200])
    return found[0] if found else "?"


class Scenario:
    title: ClassVar[str]
    place: ClassVar[int]  # in the list
    notice: ClassVar[str]
    commands: ClassVar[tuple[str, ...]]
    lanes: ClassVar[tuple[Lane, ...]]
    needs_rabbitmq: ClassVar[bool] = False
    consumers: ClassVar[int] = 1  # for each lane, at the start
    defaults: ClassVar[dict[str, float]] = {}
    own_settings: ClassVar[dict[str, Setting]] = {}

    def __init__(self, redis: Any, amqp: Amqp) -> None:
        self.redis, self.amqp = redis, amqp
        self.values = {"rate": 0.5, "work": 1, "failure": 0} | self.defaults
        self.counts: Counter[str] = Counter()
        self.log: deque[tuple[str, str, str]] = deque(maxlen=60)  # who, message, what happened
        self.lock = threading.RLock()
        self._finished: deque[tuple[Lane, str]] = deque(maxlen=2000)

    def set_up(self) -> None:
        """Put the broker in the starting state."""
        self.redis.delete(*(lane.queue for lane in self.lanes))

    def send(self, number: int) -> None:
        raise NotImplementedError

    def consume(self, worker: "Worker") -> None:
        """Connect, handle messages while `worker.is_on`, and disconnect."""
        raise NotImplementedError

    def waiting(self, lane: Lane) -> list[Token]:
        """Next to be taken first."""
        return []

    def tick(self) -> None:
        """Called a few times a second."""

    def produce(self, send: Callable[[int], None] | None = None) -> None:
        with self.lock:
            if len(self.waiting(self.lanes[0])) < MAX_WAITING:
                self.counts["sent"] += 1
                (send or self.send)(self.counts["sent"])

    def note(self, who: str, label: str, what: str, count: str | None = None) -> None:
        with self.lock:
            self.log.append((who, label, what))
            self.counts.update([count] if count else [])

    def finish(self, worker: "Worker", label: str) -> None:
        with self.lock:
            again = (worker.lane, label) in self._finished and not self.is_broadcast
            self._finished.append((worker.lane, label))
            self.note(
                worker.name,
                label,
                "done again" if again else "done",
                "repeated" if again else "done",
            )

    @property
    def is_broadcast(self) -> bool:
        return False


class Worker(threading.Thread):
    def __init__(self, name: str, lane: Lane, scenario: Scenario) -> None:
        super().__init__(name=name, daemon=True)
        self.lane = lane
        self.state = "running"  # or paused, doomed, crashed, retired
        self.held: list[Token] = []
        self.done: deque[Token] = deque(maxlen=6)
        self._scenario = scenario
        self._reconnect = False
        self._changed = threading.Event()

    @property
    def is_on(self) -> bool:
        return self.state in ("running", "doomed") and not self._reconnect

    def become(self, state: str) -> None:
        if self.state != "crashed" or state == "retired":
            self.state = state
            self._changed.set()

    def reconnect(self) -> None:
        self._reconnect = True

    def run(self) -> None:
        while self.state not in ("crashed", "retired"):
            self._reconnect = False
            try:
                if self.is_on:
                    self._scenario.consume(self)
                    self.held = []
            except Crashed:
                self.state = "crashed"
            except BROKER_ERRORS:
                pass
            self.rest(0.1)

    def rest(self, seconds: float) -> None:
        if self._changed.wait(seconds):
            self._changed.clear()

    def work(
        self, token: Token, fate: str, pace: float = 1, rest: Callable[[float], None] | None = None
    ) -> bool:
        """Whether the work succeeded. `fate`: what a crash now does to the message."""
        scenario, self.held = self._scenario, [token, *self.held[1:]]
        end = monotonic() + scenario.values["work"] * pace
        while self.state not in ("doomed", "retired") and (left := end - monotonic()) > 0:
            (rest or self.rest)(min(left, 0.2))
        if self.state == "doomed":
            self.held = self.held if fate == "pending" else []
            scenario.note(
                self.name, token.label, f"crashed: {fate}", "lost" if fate == "lost" else None
            )
            raise Crashed
        self.held = []
        if random.random() * 100 < scenario.values["failure"]:
            return False
        self.done.append(token)
        scenario.finish(self, token.label)
        return True
