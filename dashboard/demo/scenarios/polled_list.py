from dashboard.demo.scenario import DrawnMessage, Lane, Scenario, Worker
from dashboard.model.clock import monotonic


class PolledList(Scenario):
    title = "Polled list"
    position = 2
    description = (
        "A timer wakes every 5 s and empties the list, so its length is a sawtooth, and that is "
        "healthy. Kill the consumer: RPOP has already removed the job, so the crash loses it."
    )
    commands = ("LPUSH order.queue 17", "RPOP order.queue")
    lanes = (Lane("order.queue"),)
    defaults = {"rate": 1, "work": 0.05}

    def send(self, number: int) -> None:
        self.redis.lpush("order.queue", number)

    def waiting(self, lane: Lane) -> list[DrawnMessage]:
        return super().waiting(lane)[::-1]

    def consume(self, worker: Worker) -> None:
        wakes_at = monotonic() + 5
        while worker.is_working() and (left := wakes_at - monotonic()) > 0:
            worker.rest(left)
        while worker.is_working() and (order := self.redis.rpop("order.queue")) is not None:
            worker.work(order, "lost", "failed, and is not in the list")
