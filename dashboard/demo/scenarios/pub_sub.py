from dashboard.demo.scenario import Lane, Scenario, Token, Worker, label_of


class PubSub(Scenario):
    title = "Pub/Sub"
    place = 1
    notice = (
        "Every subscriber gets every message, and Redis keeps none. Pause both subscribers: what "
        "is published then is gone, and resuming does not bring it back."
    )
    commands = ("PUBLISH order.channel 17", "PSUBSCRIBE order.*", "SUBSCRIBE order.channel")
    lanes = (Lane("order.channel"),)
    consumers = 2
    defaults = {"work": 0.2}

    @property
    def is_broadcast(self) -> bool:
        return True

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
            while worker.is_on:
                if heard := listener.get_message(timeout=0.2):
                    token = Token(label_of(heard["data"]))
                    if not worker.work(token, "lost"):
                        self.note(worker.name, token.label, "failed, and cannot ask again", "lost")
