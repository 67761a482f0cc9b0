import math
from collections.abc import Iterable

from dashboard.demo.scenario import UNKNOWN, DrawnMessage, Lane, Scenario, Setting, Worker
from dashboard.model.clock import monotonic

_BINDING = {"queue": "normal-queue", "exchange": "normal-exchange", "routing_key": "normal-key"}


class DelayQueue(Scenario):
    title = "Delay queue"
    position = 6
    description = (
        "Nobody consumes delay-queue: messages expire there and are dead-lettered into "
        "normal-queue. Only the head can expire, so a short delay waits behind a long one, and the "
        "lower of the message's and the queue's TTL wins. With no binding, expired messages "
        "vanish."
    )
    commands = (
        "queue.declare delay-queue x-message-ttl=60000 x-dead-letter-exchange=normal-exchange",
        "queue.bind normal-queue normal-exchange normal-key",
        "basic.publish delay-queue expiration=5000",
    )
    lanes = (Lane("delay-queue", is_consumed=False), Lane("normal-queue"))
    needs_rabbitmq = True
    defaults = {"work": 0.2, "delay": 5}
    own_settings = {"delay": Setting("Each message's own TTL", (2, 5, 15, 90), " s")}
    buttons = {
        "long_then_short": "Send a long delay, then a short one",
        "toggle_binding": "Unbind or bind the exchange",
    }
    queue_ttl = 60

    def set_up(self) -> None:
        self._delayed: list[tuple[str, float]] = []  # label, and when it should leave
        self._arrived: list[str] = []
        self._bound = True
        self.amqp.declare("normal-queue")
        self.amqp.bind("normal-exchange", "normal-key", "normal-queue")
        route = {"dead_letter_exchange": "normal-exchange", "dead_letter_routing_key": "normal-key"}
        self.amqp.declare("delay-queue", message_ttl=self.queue_ttl * 1000, **route)

    def send(self, number: int, delay: float | None = None) -> None:
        delay = delay or self.values["delay"]
        self.amqp.publish("delay-queue", f'{{"order": {number}}}', expiration=f"{delay * 1000:.0f}")
        self._delayed.append((str(number), monotonic() + min(delay, self.queue_ttl)))

    def long_then_short(self) -> None:
        self.produce(lambda number: self.send(number, 3 * self.values["delay"]))
        self.produce(lambda number: self.send(number, 1))

    def toggle_binding(self) -> None:
        with self.lock:
            self.tick()  # messages that have already expired were routed by the old binding
            self.amqp.call("queue_unbind" if self._bound else "queue_bind", **_BINDING)
            self._bound = not self._bound
        self.note("you", "", "bound the exchange" if self._bound else "unbound the exchange")

    def tick(self) -> None:
        """Ask the broker how many have left, once the head is due."""
        with self.lock:
            if self._delayed and self._delayed[0][1] <= monotonic() + 0.1:
                for _ in range(len(self._delayed) - self.amqp.depth("delay-queue")):
                    label, _ = self._delayed.pop(0)
                    if self._bound:
                        self._arrived.append(label)
                    else:
                        self.note("normal-exchange", label, "gone: no binding matches", "lost")
                del self._arrived[: max(0, len(self._arrived) - self.amqp.depth("normal-queue"))]

    def recount(self, workers: Iterable[Worker]) -> None:
        with self.lock:
            delayed, arrived = self.amqp.depth("delay-queue"), self.amqp.depth("normal-queue")
            if self.stays_short("delay-queue", delayed, len(self._delayed)):
                self._delayed = [(UNKNOWN, due) for _, due in self._delayed[-delayed:] if delayed]
            if self.stays_short("normal-queue", arrived, len(self._arrived)):
                self._arrived = [UNKNOWN] * arrived

    def waiting(self, lane: Lane) -> list[DrawnMessage]:
        if lane.is_consumed:
            return list(map(DrawnMessage, self._arrived))
        left = ((label, math.ceil(due - monotonic())) for label, due in list(self._delayed))
        return [
            DrawnMessage(label, f"{seconds} s" if seconds > 0 else "overdue")
            for label, seconds in left
        ]

    def consume(self, worker: Worker) -> None:
        def handle(label: str) -> bool:
            with self.lock:
                if (drawn := label if label in self._arrived else UNKNOWN) in self._arrived:
                    self._arrived.remove(drawn)
            return worker.work(label, "requeued by the broker", "failed: requeued")

        with self.amqp.inbox("normal-queue", prefetch=1, name=worker.name) as inbox:
            worker.work_through(inbox, handle)
