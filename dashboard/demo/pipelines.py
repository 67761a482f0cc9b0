"""Three healthy pipelines for drills to break. They count the messages that get through."""

import json
import threading
from functools import partial
from itertools import count

from dashboard.demo.clients import Amqp, redis_client
from dashboard.demo.crew import Crew
from dashboard.demo.scenario import label_of
from dashboard.demo.servers import RedisServer

STREAM, GROUP, ARCHIVE = "payments", "ledger", "payments.archive"
LIST, FAILURES = "notifications", "notifications:failed"
QUEUE, DEAD_LETTERS = "refunds", "refunds.dead"
BAD_AMOUNT = "12,5O"


class Pipelines:
    def __init__(self, server: RedisServer, amqp: Amqp | None, crew: Crew) -> None:
        self.server, self.redis, self.amqp = server, redis_client(server), amqp
        self.unhandled: set[str] = set()  # of the messages that a drill is counting
        self.reading = threading.Lock()  # whoever holds it keeps the stream's consumers waiting
        self.to_reject: set[str] = set()
        self._numbers = count(1)
        self._crew = crew
        self.redis.xgroup_create(STREAM, GROUP, "0", mkstream=True)
        crew.every(1, partial(self.pay, counted=False))
        crew.every(1, partial(self.notify, counted=False))
        for name in ("ledger-1", "ledger-2"):
            crew.every(0.3, partial(self._book, name))
        crew.every(0.25, self._deliver)
        if amqp:
            amqp.declare(DEAD_LETTERS)
            amqp.declare(QUEUE, dead_letter_exchange="", dead_letter_routing_key=DEAD_LETTERS)
            crew.every(2, lambda: self.refund(counted=False))
            crew.every(1, lambda: self._refund_all(amqp))

    def pay(self, counted: bool = True) -> dict[str, str]:
        fields = {"payment": self._number(counted), "amount": "12.50"}
        self.redis.xadd(STREAM, fields)
        return fields

    def notify(self, counted: bool = True, key: str = LIST) -> None:
        self.redis.rpush(key, json.dumps({"order": int(self._number(counted)), "type": "receipt"}))

    def refund(self, counted: bool = True) -> None:
        number = self._number(counted)
        self.to_reject |= {number} if counted else set()
        if self.amqp:
            self.amqp.publish(QUEUE, json.dumps({"refund": int(number)}))

    def _number(self, counted: bool) -> str:
        number = str(next(self._numbers))
        if counted:
            self.unhandled.add(number)
        return number

    def _book(self, name: str) -> None:
        with self.reading:
            for start in ("0", ">"):
                reply = self.redis.xreadgroup(GROUP, name, {STREAM: start}, count=50)
                for entry_id, fields in reply[0][1] if reply else ():
                    if fields.get("amount") != BAD_AMOUNT:
                        self.unhandled.discard(fields.get("payment", ""))
                        self.redis.pipeline().xack(STREAM, GROUP, entry_id).xdel(
                            STREAM, entry_id
                        ).execute()

    def _deliver(self) -> None:
        if notification := self.redis.lpop(LIST):
            self.unhandled.discard(label_of(notification))

    def _refund_all(self, amqp: Amqp) -> None:
        with amqp.inbox(QUEUE, prefetch=20) as inbox:
            while not self._crew.stopping.is_set():
                if delivery := inbox.take(0.5):
                    number = label_of(delivery.body)
                    if number in self.to_reject:
                        self.to_reject.remove(number)  # the fault has passed by its next try
                        inbox.reject(delivery, requeue=False)
                    else:
                        self.unhandled.discard(number)
                        inbox.ack(delivery)
