from dashboard.demo.scenario import Lane, Scenario, Worker


class PubSub(Scenario):
    title = "Pub/Sub"
    position = 1
    description = (
        "Every subscriber gets every message, and Redis keeps none. Pause both subscribers: what "
        "is published then is gone, and resuming does not bring it back."
    )
    commands = ("PUBLISH order.channel 17", "PSUBSCRIBE order.*", "SUBSCRIBE order.channel")
    lanes = (Lane("order.channel"),)
    is_broadcast = True
    consumers = 2
    defaults = {"work": 0.2}

    def send(self, number: int) -> None:
        if not self.redis.publish("order.channel", number):
            self.note("producer", str(number), "gone: nobody was listening", "lost")

    def consume(self, worker: Worker) -> None:
        with self.redis.pubsub(ignore_subscribe_messages=True) as listener:
            # Spring listens by pattern, which Redis does not count among a channel's subscribers.
            if worker.name == "worker-1":
                listener.psubscribe("order.*")
            else:
                listener.subscribe("order.channel")
            while worker.is_working():
                if heard := listener.get_message(timeout=0.2):
                    worker.work(heard["data"], "lost", "failed, and cannot ask again")
