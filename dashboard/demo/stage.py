"""The demo's brokers and everything that runs on them."""

import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dashboard.demo import traffic
from dashboard.demo.clients import Amqp, redis_client
from dashboard.demo.comparison import Outcome, compare
from dashboard.demo.crew import Crew
from dashboard.demo.drills import Drills
from dashboard.demo.pipelines import FAILURES, LIST, Pipelines
from dashboard.demo.running import Running, find_scenarios
from dashboard.demo.servers import QUICK_STATISTICS, RabbitServer, RedisServer, rabbitmq_program
from dashboard.model.settings import BrokerSettings, QueueRule, Settings

STALE_AFTER = 8
DRILL_BROKER = "redis-payments"
NO_RABBITMQ = (
    "RabbitMQ is not installed, so this is the Redis half. For the rest: "
    "`apt install rabbitmq-server` or `brew install rabbitmq`."
)
_RULES = (
    QueueRule(match="order.queue", broker="redis", push="left"),
    QueueRule(match="thumbnails", broker="redis", push="left"),
    QueueRule(match="OrderQueue", broker="redis", push="right", mask=("Mobile",)),
    QueueRule(match="uploadOss", broker="redis", push="right", failure_list="uploadOss:failed"),
    QueueRule(match="uploadOss:failed", broker="redis", push="right"),
    QueueRule(match=FAILURES, broker=DRILL_BROKER, push="right"),
    QueueRule(match="order.channel", broker="redis", kind="channel"),
    QueueRule(match=LIST, broker=DRILL_BROKER, push="right", failure_list=FAILURES),
)


class Stage:
    def __init__(self, settings: Settings, redis: Any, amqp: Amqp | None, lines: Pipelines) -> None:
        self.settings, self.amqp = settings, amqp
        self.kinds = find_scenarios()
        self.running = {
            name: Running(kind, redis, amqp)
            for name, kind in self.kinds.items()
            if amqp or not kind.needs_rabbitmq
        }
        self.drills = Drills(lines)
        self.outcomes: list[Outcome] = []
        self._redis = redis
        self._comparing = threading.Lock()

    def compare(self) -> None:
        with self._comparing:
            self.outcomes = compare(self._redis, self.amqp)

    def close(self) -> None:
        self.drills.give_up()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(Running.stop, self.running.values()))


@contextmanager
def open_stage(settings: Settings) -> Iterator[Stage]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="queuedeck-brokers-")))
        shop = stack.enter_context(RedisServer(folder / "shop"))
        payments = stack.enter_context(RedisServer(folder / "payments", "--appendonly", "yes"))
        urls = {"redis": shop.url, DRILL_BROKER: payments.url}
        amqp = None
        if rabbitmq_program():
            print("Starting private Redis and RabbitMQ brokers…", file=sys.stderr, flush=True)
            rabbit = stack.enter_context(RabbitServer(folder / "rabbit", QUICK_STATISTICS))
            amqp, urls["rabbitmq"] = stack.enter_context(closing(Amqp(rabbit))), rabbit.url
        else:
            print(NO_RABBITMQ, file=sys.stderr, flush=True)
        redis, crew = stack.enter_context(redis_client(shop)), Crew()
        lines = Pipelines(payments, amqp, crew)
        stack.enter_context(lines.redis)
        stack.callback(crew.stop)
        traffic.start_redis_traffic(redis, crew)
        if amqp:
            traffic.start_rabbitmq_traffic(amqp, crew)
        brokers = {name: BrokerSettings(url=url) for name, url in urls.items()}
        settings = replace(settings, brokers=brokers, queues=_RULES, stale_after=STALE_AFTER)
        yield stack.enter_context(closing(Stage(settings, redis, amqp, lines)))
