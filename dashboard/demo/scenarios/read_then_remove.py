import json
import random

from dashboard.demo.scenario import Lane, Scenario, Worker


class ReadThenRemove(Scenario):
    title = "Read-then-remove list"
    position = 4
    description = (
        "The consumer reads an order, works, and only then removes it, so a crash loses nothing. "
        "But nothing marks an order as taken: two consumers both handle it. Pause one to stop that."
    )
    commands = ("RPUSH OrderQueue {…}", "LRANGE OrderQueue 0 0", "LREM OrderQueue 1 {…}")
    lanes = (Lane("OrderQueue"),)
    consumers = 2

    def send(self, number: int) -> None:
        goods = random.choice(("抱枕", "台灯", "保温杯"))
        order = {"OrderId": number, "Mobile": f"138{number:08d}", "GoodsName": goods, "Price": 39.9}
        self.redis.rpush("OrderQueue", json.dumps(order))

    def consume(self, worker: Worker) -> None:
        while worker.is_working():
            for order in self.redis.lrange("OrderQueue", 0, 0):
                if worker.work(order, "still in the list", "failed: still in the list"):
                    self.redis.lrem("OrderQueue", 1, order)
            worker.rest(0.2)
