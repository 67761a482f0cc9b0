"""The demo's brokers and everything that runs on them."""

import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dashboard.demo import traffic
from dashboard.demo.background import BackgroundTasks
from dashboard.demo.clients import Amqp, redis_client
from dashboard.demo.comparison import CrashTest, compare
from dashboard.demo.drills import Drills
from dashboard.demo.pipelines import FAILURES, LIST, Pipelines
from dashboard.demo.runner import ScenarioRunner, find_scenarios
from dashboard.demo.servers import QUICK_STATISTICS, RabbitServer, RedisServer, rabbitmq_program
from dashboard.model.clock import Clock
from dashboard.model.settings import BrokerSettings, QueueRule, Settings

if TYPE_CHECKING:
    from dashboard.demo.shop_workers import ShopWorkers

STALE_AFTER = 8
DRILL_BROKER = "redis-payments"
NO_RABBITMQ = (
    "RabbitMQ is not installed, so this is the Redis half. For the rest: "
    "`apt install rabbitmq-server` or `brew install rabbitmq`."
)
NO_WORKERS = (
    "RQ is not installed, so the demo has no failing tasks and no bad-deploy drill. "
    "For those: `pip install rq`, or install Queuedeck with its `demo` extra."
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


def _start_workers(server: RedisServer, clock: Clock, stack: ExitStack) -> "ShopWorkers | None":
    try:
        from dashboard.demo.shop_workers import ShopWorkers
    except ImportError:
        print(NO_WORKERS, file=sys.stderr, flush=True)
        return None
    return ShopWorkers(server, clock, stack)


class Lab:
    """Starts everything, and leaves on `stack` what it takes to stop it."""

    def __init__(self, settings: Settings, clock: Clock, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="queuedeck-brokers-")))
        shop = stack.enter_context(RedisServer(folder / "shop"))
        payments = stack.enter_context(RedisServer(folder / "payments", "--appendonly", "yes"))
        urls = {"redis": shop.url, DRILL_BROKER: payments.url}
        self.workers = _start_workers(shop, clock, stack)
        amqp = None
        if rabbitmq_program():
            print("Starting private Redis and RabbitMQ brokers…", file=sys.stderr, flush=True)
            rabbit = stack.enter_context(RabbitServer(folder / "rabbit", QUICK_STATISTICS))
            amqp, urls["rabbitmq"] = stack.enter_context(closing(Amqp(rabbit))), rabbit.url
        else:
            print(NO_RABBITMQ, file=sys.stderr, flush=True)
        redis, tasks = stack.enter_context(redis_client(shop)), BackgroundTasks()
        pipelines = Pipelines(payments, amqp, self.workers, tasks)
        stack.enter_context(pipelines.redis)
        stack.callback(tasks.stop)
        traffic.start_redis_traffic(redis, tasks, clock)
        if self.workers:
            self.workers.start_traffic(tasks)
        if amqp:
            traffic.start_rabbitmq_traffic(amqp, tasks)
        brokers = {name: BrokerSettings(url=url) for name, url in urls.items()}
        self.settings = replace(settings, brokers=brokers, queues=_RULES, stale_after=STALE_AFTER)
        self.scenarios = find_scenarios()
        self.runners = {
            name: ScenarioRunner(kind, redis, amqp)
            for name, kind in self.scenarios.items()
            if amqp or not kind.needs_rabbitmq
        }
        self.drills = Drills(pipelines, clock)
        self.outcomes: list[CrashTest] = []
        self._redis, self._amqp = redis, amqp
        self._comparing = threading.Lock()
        stack.callback(self._stop)

    def compare(self) -> None:
        with self._comparing:
            self.outcomes = compare(self._redis, self._amqp)

    def _stop(self) -> None:
        self.drills.give_up()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ScenarioRunner.stop, self.runners.values()))
