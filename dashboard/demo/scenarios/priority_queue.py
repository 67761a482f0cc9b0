from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.demo.clients import Inbox
from dashboard.demo.scenario import Lane, Scenario, Setting, Token, Worker, label_of, trick


class PriorityQueue(Scenario):
    title = "Priority queue"
    place = 7
    notice = (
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
    own_settings = {"prefetch": Setting("Prefetch", (2, 250))}

    def set_up(self) -> None:
        self._unfinished: dict[str, int] = {}  # label to priority
        self._held: dict[str, set[str]] = {}  # by consumer
        self.amqp.declare("priority-queue", max_priority=10)

    def send(self, number: int, priority: int | None = None) -> None:
        priority = (number % 5 == 0) if priority is None else priority
        self._unfinished[str(number)] = int(priority)
        body = f'{{"order": {number}, "urgent": {str(priority == 2).lower()}}}'
        self.amqp.publish("priority-queue", body, priority=int(priority))

    @trick("Send 20, then an urgent one")
    def backlog_then_urgent(self) -> None:
        for _ in range(20):
            self.produce(lambda number: self.send(number, 0))
        self.produce(lambda number: self.send(number, 2))

    def waiting(self, lane: Lane) -> list[Token]:
        with self.lock:
            held = set().union(*self._held.values())
            labels = sorted(self._unfinished, key=lambda label: -self._unfinished[label])
        return [self._token(label) for label in labels if label not in held]

    def consume(self, worker: Worker) -> None:
        try:
            with self.amqp.inbox("priority-queue", int(self.values["prefetch"])) as inbox:
                while worker.is_on:
                    if delivery := inbox.take(0.3):
                        self._handle(worker, inbox, delivery)
        finally:
            self._held[worker.name] = set()

    def _handle(self, worker: Worker, inbox: Inbox, delivery: Delivery) -> None:
        label = label_of(delivery.body)

        def keep_receiving(seconds: float) -> None:
            labels = [label, *(label_of(each.body) for each in inbox.prefetched)]
            with self.lock:
                self._held[worker.name], worker.held = set(labels), list(map(self._token, labels))
            inbox.receive(seconds)

        if worker.work(self._token(label), "requeued by the broker", rest=keep_receiving):
            inbox.ack(delivery)
            with self.lock:
                self._unfinished.pop(label, None)
        else:
            inbox.reject(delivery, requeue=True)
            self.note(worker.name, label, "failed: requeued")

    def _token(self, label: str) -> Token:
        priority = self._unfinished.get(label, 0)
        return Token(label, f"p{priority}" if priority else "", urgent=priority == 2)
