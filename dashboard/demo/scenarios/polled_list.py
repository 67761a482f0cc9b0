from dashboard.demo.scenario import Lane, Scenario, Token, Worker, label_of
from dashboard.model.clock import monotonic


class PolledList(Scenario):
    title = "Polled list"
    place = 2
    notice = (
        "A timer wakes every 5 s and empties the list, so its length is a sawtooth, and that is "
        "healthy. Kill the consumer: RPOP has already removed the job, so the crash loses it."
    )
    commands = ("LPUSH order.queue 17", "RPOP order.queue")
    lanes = (Lane("order.queue"),)
    defaults = {"rate": 1, "work": 0.05}

    def send(self, number: int) -> None:
        self.redis.lpush("order.queue", number)

    def waiting(self, lane: Lane) -> list[Token]:
        return [Token(label_of(each)) for each in self.redis.lrange("order.queue", 0, -1)[::-1]]

    def consume(self, worker: Worker) -> None:
        wakes_at = monotonic() + 5
        while worker.is_on and (left := wakes_at - monotonic()) > 0:
            worker.rest(left)
        while worker.is_on and (order := self.redis.rpop("order.queue")) is not None:
            if not worker.work(Token(label_of(order)), "lost"):
                self.note(worker.name, label_of(order), "failed, and is not in the list", "lost")
