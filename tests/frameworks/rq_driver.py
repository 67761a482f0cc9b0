from datetime import UTC, datetime, timedelta

import rq

from tests.frameworks.driver import Driver, installed
from tests.support.waiting import wait_for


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

    def requeue_all(self):
        """The latest first, as they are listed."""
        failed = rq.Queue(self.queue, connection=self.client).failed_job_registry
        for job_id in reversed(failed.get_job_ids()):
            failed.requeue(job_id)

    def fail(self, jobs):
        """As a worker would record it, for tests that need none."""
        for job in jobs:
            with self.client.pipeline() as batch:
                batch.lrem(f"rq:queue:{job.origin}", 1, job.id)
                job.started_at = job.ended_at = datetime.now(UTC)
                job.set_status(rq.job.JobStatus.FAILED, pipeline=batch)
                job._handle_failure("ValueError: no", batch)
                batch.execute()
        return jobs

    def listed(self, deck, **figures):
        def has_figures():
            queue = deck.queue(self.queue)
            return figures.items() <= queue["framework"].items() and queue

        return wait_for(has_figures)
