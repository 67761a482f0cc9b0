"""Real RQ workers, the shop's tasks for them, and the release that a drill can break."""

import random
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from typing import Any

import redis
from rq import Queue

from dashboard.demo import shop_tasks
from dashboard.demo.background import BackgroundTasks
from dashboard.demo.processes import Child
from dashboard.demo.servers import RedisServer
from dashboard.model.clock import Clock

FULFILMENT, CHECKOUT = "fulfilment", "checkout"
_WORKERS = ("shop-worker-1", "shop-worker-2")
_MAX_WAITING = 400  # reached only while the user has paused the workers
_RESULT_SECONDS = 300
_OUTAGE_EVERY = 3000  # within the hour for which failures are a warning
_ADDRESS = {"city": "Leeds", "postcode": "LS1 4AP"}


class ShopWorkers:
    def __init__(self, server: RedisServer, clock: Clock, stack: ExitStack) -> None:
        self.release, self.deployed_at = 41, clock.now() - 2 * 86400
        self.is_broken = self.is_rolled_back = False
        self._clock = clock
        self._redis: Any = stack.enter_context(redis.Redis("127.0.0.1", server.port, protocol=2))
        self._fulfilment = Queue(FULFILMENT, self._redis)
        self._checkout = Queue(CHECKOUT, self._redis)
        self._orders = count(7_000_001)  # far above the numbers of a drill's orders
        # The default worker runs each task in a process group of its own, which would outlive ours.
        command = [sys.executable, "-m", "rq.cli", "worker", CHECKOUT, FULFILMENT]
        command += ["--url", server.url, "--worker-class", "rq.SimpleWorker"]
        command += ["--logging_level", "CRITICAL"]
        for name in _WORKERS:
            stack.callback(Child([*command, "--name", name], server.folder / "workers.log").kill)

    def start_traffic(self, tasks: BackgroundTasks) -> None:
        tasks.every(_OUTAGE_EVERY, self._fail_some)
        tasks.every(2, self._sell)

    def deploy_broken_release(self) -> None:
        self._redis.set(shop_tasks.BROKEN_RELEASE, 1)
        self.release, self.deployed_at = self.release + 1, self._clock.now()
        self.is_broken, self.is_rolled_back = True, False

    def roll_back(self) -> None:
        if not self.is_rolled_back:
            self._redis.delete(shop_tasks.BROKEN_RELEASE)
            self.release, self.deployed_at = self.release - 1, self._clock.now()
            self.is_broken, self.is_rolled_back = False, True

    def check_out(self, order: int) -> None:
        details = {"total": round(random.uniform(5, 240), 2), "card_number": "4111111111111111"}
        self._checkout.enqueue_call(
            shop_tasks.capture_payment, (order,), details, result_ttl=_RESULT_SECONDS
        )

    def take_captured(self) -> list[str]:
        """The orders whose payment a worker has captured since the last call."""
        return [each.decode() for each in self._redis.spop(shop_tasks.CAPTURED, 1000)]

    def has_unfinished_checkouts(self) -> bool:
        queue = self._checkout
        batch = self._redis.pipeline().llen(queue.key).zcard(queue.started_job_registry.key)
        return any(batch.zcard(queue.failed_job_registry.key).execute())

    def clear_up(self) -> None:
        """Removes the checkouts that a drill has left."""
        self.is_rolled_back = False
        time.sleep(0.2)  # a worker may still be recording the broken release's last failure
        for task_id in self._checkout.failed_job_registry.get_job_ids():
            if task := self._checkout.fetch_job(task_id):
                task.delete()

    def _sell(self) -> None:
        if len(self._fulfilment) + len(self._checkout) < _MAX_WAITING:
            order = next(self._orders)
            if not self.is_broken:  # the drill then sends the orders, and counts them
                self.check_out(order)
            self._fulfil(shop_tasks.render_invoice, order)
            self._fulfil(shop_tasks.book_courier, order, address=_ADDRESS)
            self._fulfil(shop_tasks.send_receipt, order, email=f"customer{order}@example.com")

    def _fail_some(self) -> None:
        """Two outages, which a retry cures, and addresses with no postcode, which it does not."""
        if len(self._fulfilment) >= _MAX_WAITING:
            return
        for number, order in zip(range(48), self._orders, strict=False):
            if number % 8 == 3:
                self._fulfil(shop_tasks.book_courier, order, address={"city": "Dublin"})
            elif number % 4 == 1:
                email = f"customer{order}@example.com"
                self._fulfil(shop_tasks.send_receipt, order, outage=True, email=email)
            else:
                self._fulfil(shop_tasks.book_courier, order, outage=True, address=_ADDRESS)

    def _fulfil(
        self, task: Callable[..., object], order: int, outage: bool = False, **arguments: object
    ) -> None:
        self._fulfilment.enqueue_call(
            task,
            (order,),
            arguments,
            meta={"outage": True} if outage else None,
            result_ttl=_RESULT_SECONDS,
            failure_ttl=2 * _OUTAGE_EVERY,
        )
