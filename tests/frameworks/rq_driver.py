from datetime import timedelta

import rq

from tests.frameworks.driver import Driver, installed


class RqDriver(Driver):
    framework, task, pauses = "RQ", "rq_jobs.work", True
    volatile_keys = rb"^rq:(worker|clean_|scheduler)"

    def worker_command(self):
        options = "--url", self.url, "--worker-class", "rq.SimpleWorker"
        return [installed("rq"), "worker", *options, self.queue]

    def enqueue(self, names, outcome="ok", *, delay=None, retry_in=None, **options):
        queue = rq.Queue(self.queue, connection=self.client)
        options["retry"] = retry_in and rq.Retry(3, retry_in)
        if delay:
            later = timedelta(seconds=delay)
            return [queue.enqueue_in(later, self.task, name, outcome, **options) for name in names]
        return [queue.enqueue(self.task, name, outcome, **options) for name in names]

    def retry_with_own_tool(self):
        self.run(installed("rq"), "requeue", "--url", self.url, "--queue", self.queue, "--all")
