from collections.abc import Iterable

from dashboard.demo.clients import Inbox
from dashboard.demo.scenario import UNKNOWN, DrawnMessage, Lane, Scenario, Setting, Worker, label_of


class PriorityQueue(Scenario):
    title = "Priority queue"
    position = 7
    description = (
        "Priority orders only what is still in the queue. With a prefetch of 2 an urgent message "
        "overtakes the backlog. With 250 the consumer has already taken the backlog, and it waits."
    )
    commands = (
        "queue.declare priority-queue x-max-priority=10",
        "basic.qos prefetch_count=2",
        "basic.publish priority-queue priority=2",
    )
    lanes = (Lane("priority-queue"),)
    needs_rabbitmq = True
    defaults = {"work": 0.5, "prefetch": 2}
    own_settings = {"prefetch": Setting("Prefetch", (2, 250), needs_reconnect=True)}
    buttons = {"backlog_then_urgent": "Send 20, then an urgent one"}

    def set_up(self) -> None:
        self._unfinished: dict[str, int] = {}  # label to priority
        self._forgotten: set[str] = set()  # of those, the ones that may have been taken out
        self._unknown = 0  # how many more the broker has than can be named
        self._held: dict[str, set[str]] = {}  # by consumer
        self.amqp.declare("priority-queue", max_priority=10)

    def send(self, number: int, priority: int | None = None) -> None:
        priority = int(number % 5 == 0) if priority is None else priority
        self._unfinished[str(number)] = priority
        body = f'{{"order": {number}, "urgent": {str(priority == 2).lower()}}}'
        self.amqp.publish("priority-queue", body, priority=priority)

    def backlog_then_urgent(self) -> None:
        for _ in range(20):
            self.produce(lambda number: self.send(number, 0))
        self.produce(lambda number: self.send(number, 2))

    def recount(self, workers: Iterable[Worker]) -> None:
        with self.lock:
            depth, named = self.amqp.depth("priority-queue"), self._named()
            # So many may be on their way to a consumer, which has not listed them yet.
            held = (each & self._unfinished.keys() for each in self._held.values())
            room = sum(max(0, int(self.values["prefetch"]) - len(each)) for each in held)
            if self.stays_short("priority-queue", depth + room, len(named)):
                self._forgotten.update(named)
            self._unknown = max(0, depth - len(self._named()))

    def waiting(self, lane: Lane) -> list[DrawnMessage]:
        with self.lock:
            return list(map(self.draw, [*self._named(), *[UNKNOWN] * self._unknown]))

    def _named(self) -> list[str]:
        elsewhere = self._forgotten.union(*self._held.values())
        labels = (label for label in self._unfinished if label not in elsewhere)
        return sorted(labels, key=lambda label: -self._unfinished[label])

    def consume(self, worker: Worker) -> None:
        with self.lock:
            self._held[worker.name] = set()
        try:
            prefetch = int(self.values["prefetch"])
            with self.amqp.inbox("priority-queue", prefetch, worker.name) as inbox:
                worker.work_through(inbox, lambda label: self._handle(worker, inbox, label))
        finally:
            with self.lock:
                del self._held[worker.name]

    def _handle(self, worker: Worker, inbox: Inbox, label: str) -> bool:
        def keep_receiving(seconds: float) -> None:
            labels = [label, *(label_of(each.body) for each in inbox.prefetched)]
            with self.lock:
                self._held[worker.name], worker.held = set(labels), list(map(self.draw, labels))
            inbox.receive(seconds)

        if not worker.work(
            label, "requeued by the broker", "failed: requeued", rest=keep_receiving
        ):
            return False
        with self.lock:
            self._unfinished.pop(label, None)
            self._forgotten.discard(label)
        return True

    def draw(self, body: str) -> DrawnMessage:
        priority = self._unfinished.get(body, 0)
        return DrawnMessage(body, f"p{priority}" if priority else "", urgent=priority == 2)
