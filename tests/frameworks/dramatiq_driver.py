import re

from dramatiq import Message
from dramatiq.brokers.redis import RedisBroker

from tests.frameworks.driver import Driver, installed

WORKER = [installed("dramatiq"), "dramatiq_jobs", "--processes", "1", "--threads", "1"]
WORKER_ENV = {"dramatiq_worker_timeout": "50"}


def message(name, outcome="ok", *, retry_in=None, queue="mail", **options):
    """Unless told otherwise, one that fails is retried once at once, which stores its error."""
    if retry_in:
        backoff = min(retry_in, 1000) * 1000  # it takes off up to half, at random
        options |= {"min_backoff": backoff, "max_backoff": backoff}
    elif outcome in ("timeout", "invalid") and "max_retries" not in options:
        options |= {"max_retries": 1, "min_backoff": 1, "max_backoff": 1, "skips_first_run": True}
    return Message(queue, "work", (name, outcome), {}, options)


class DramatiqDriver(Driver):
    framework, task = "Dramatiq", "work"
    volatile_keys = rb":__heartbeats__$"

    def __init__(self, folder, url):
        super().__init__(folder, url)
        self.env |= WORKER_ENV
        self.broker = RedisBroker(client=self.client, middleware=[], maintenance_chance=0)

    def worker_command(self):
        return WORKER

    def enqueue(self, names, outcome="ok", *, delay=None, **options):
        for name in names:
            self.broker.enqueue(message(name, outcome, **options), delay=delay and delay * 1000)

    def release_tasks(self):
        """Kills the worker, and has Dramatiq take back what it held."""
        self.kill_worker()
        broker = RedisBroker(
            client=self.client, middleware=[], maintenance_chance=10**6, heartbeat_timeout=-1
        )
        for name in (self.queue, f"{self.queue}.DQ"):
            broker.do_qsize(name)

    def retry_with_own_tool(self):
        """Dramatiq has no command for it, so this is what a program would do with its broker."""
        dead = f"dramatiq:{self.queue}.XQ"
        for body in self.client.hvals(f"{dead}.msgs"):
            self.broker.enqueue(Message.decode(body))
        self.client.delete(dead, f"{dead}.msgs")

    def without_times(self, value):
        """Each `enqueue` makes up an id in Redis, which must be the same wherever it occurs."""
        (id_,) = value[b"dramatiq:mail"][0]
        return re.sub(id_.decode(), "id", repr(sorted(value.items())))
