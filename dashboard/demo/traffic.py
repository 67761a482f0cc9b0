"""A small shop for the overview: mostly healthy, with a stuck consumer and dead letters."""

import json
import math
import random
from itertools import count
from typing import Any

from dashboard.demo.background import BackgroundTasks
from dashboard.demo.clients import Amqp, read_group
from dashboard.model.clock import Clock, monotonic

_TIMEOUT, _BAD_ADDRESS = "CarrierTimeout: no answer in 5 s", "InvalidAddress: unknown postcode"


def _wave(peak: int, seconds: float) -> int:
    """A number of messages that rises to `peak` and falls again every `seconds`, with jitter."""
    height = (1 + math.sin(monotonic() * 2 * math.pi / seconds)) / 2
    return round(peak * height * random.uniform(0.7, 1))


def _order(number: int) -> dict[str, Any]:
    total = round(random.uniform(5, 240), 2)
    return {"order": {"id": number, "total": total}, "card_number": "4111111111111111"}


def _consume(redis: Any, key: str, group: str, name: str, most: int) -> list[str]:
    if ids := [entry_id for entry_id, _ in read_group(redis, key, group, name, most)]:
        redis.xack(key, group, *ids)
    return ids


def start_redis_traffic(redis: Any, tasks: BackgroundTasks, clock: Clock) -> None:
    numbers = count(4200)

    def add_invoices(how_many: int) -> None:
        for _ in range(how_many):
            redis.xadd("invoices", {"data": json.dumps(_order(next(numbers)))})

    redis.xgroup_create("invoices", "billing", "0", mkstream=True)
    add_invoices(512)
    read_group(redis, "invoices", "billing", "worker-3", 512)  # the stuck consumer
    for group in ("analytics", "recommendations"):
        redis.xgroup_create("clicks", group, "0", mkstream=True)

    def bill() -> None:
        add_invoices(_wave(6, 50))
        for name in random.sample(("worker-1", "worker-2"), 2):
            if ids := _consume(redis, "invoices", "billing", name, 12):
                redis.xdel("invoices", *ids)

    def browse() -> None:
        with redis.pipeline(transaction=False) as batch:
            for _ in range(4 + _wave(16, 70)):
                batch.xadd("clicks", {"page": f"/item/{random.randrange(900)}"}, maxlen=3000)
            batch.xadd("audit.log", {"event": "login", "user": random.randrange(99)}, maxlen=500)
            batch.execute()
        _consume(redis, "clicks", "analytics", "loader", 200)

    def remind() -> None:
        now = clock.now()
        redis.zadd("reminders:scheduled", {f"cart-{next(numbers)}": now + random.uniform(5, 90)})
        redis.zremrangebyscore("reminders:scheduled", "-inf", now)

    def request_thumbnail() -> None:
        redis.lpush("thumbnails", json.dumps({"image": f"{next(numbers)}.png", "width": 320}))

    tasks.every(0.5, bill)
    tasks.every(0.5, browse)
    tasks.every(3, lambda: _consume(redis, "clicks", "recommendations", "trainer", 500))
    tasks.every(2, remind)
    tasks.every(0.3, request_thumbnail)
    tasks.every(4, lambda: redis.rpop("thumbnails", 100))


def start_rabbitmq_traffic(amqp: Amqp, tasks: BackgroundTasks) -> None:
    numbers = count(4700)
    amqp.declare("shop.dead")
    amqp.bind("shop.dlx", "", "shop.dead", "fanout")
    for queue, key in (("shipping", "order.paid"), ("emails", "order.*")):
        amqp.declare(queue, dead_letter_exchange="shop.dlx")
        amqp.bind("shop", key, queue, "topic")

    def order(**properties: Any) -> None:
        body = json.dumps(_order(next(numbers)))
        amqp.publish("order.paid", body, "shop", content_type="application/json", **properties)

    for number in range(48):
        order(headers={"x-exception-message": _TIMEOUT if number % 4 else _BAD_ADDRESS})
    for queue, failures in (("shipping", 48), ("emails", 6)):
        with amqp.inbox(queue, prefetch=0) as inbox:
            for _ in range(failures):
                if delivery := inbox.take(5):
                    inbox.reject(delivery, requeue=False)

    def work(queue: str, seconds: float) -> None:
        with amqp.inbox(queue, prefetch=4) as inbox:
            while not tasks.stopping.is_set():
                if delivery := inbox.take(0.5):
                    inbox.receive(seconds)
                    inbox.ack(delivery)

    def sell() -> None:
        for _ in range(1 + _wave(7, 40)):
            order()

    tasks.every(1, sell)
    tasks.every(1, lambda: work("shipping", 0.08))
    tasks.every(1, lambda: work("emails", 0.03))
