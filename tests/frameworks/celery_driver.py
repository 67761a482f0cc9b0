import json

import redis

from tests.frameworks.driver import Driver, installed
from tests.support.workers.celery_tasks import new_app


class CeleryDriver(Driver):
    """By default its results are extended and in database 1, and its workers send events."""

    framework, task, runs_scheduled = "Celery", "shop.work", False
    volatile_keys = rb"_kombu|unacked_mutex"

    def __init__(self, folder, url, *, pool="prefork", **settings):
        super().__init__(folder, url if url.startswith("redis") else "redis://")
        self.url, self.pool = url, pool
        self.settings = {
            "result_backend": f"{url}/1",
            "result_extended": True,
            "worker_send_task_events": True,
        } | settings
        self.env |= {"BROKER": url, "SETTINGS": json.dumps(self.settings), "C_FORCE_ROOT": "1"}
        self.app = new_app(url, **self.settings)
        self.work = self.app.tasks[self.task]
        self.results = redis.Redis.from_url(self.settings["result_backend"] or "redis://")

    def worker_command(self):
        options = "-P", self.pool, "-c", "1", "--without-mingle", "--heartbeat-interval", "1"
        return [installed("celery"), "-A", "celery_tasks", "worker", *options]

    def enqueue(self, names, outcome="ok", *, delay=None, retry_in=None, **options):
        kwargs = {"retry_in": retry_in} if retry_in else {}
        send = self.work.apply_async
        return [send((name, outcome), kwargs, countdown=delay, **options).id for name in names]

    def records(self):
        results = self.results
        return {key: (results.get(key), results.ttl(key) > 0) for key in results.scan_iter()}

    def keys(self):
        return super().keys() | self.records()

    def close(self):
        super().close()
        self.app.close()
        self.results.close()
