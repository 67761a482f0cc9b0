"""What every kind of job under test has in common."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable
    kind: str

    def set_up(self, site, stack):
        return self.work(site, stack, self.kind)


def jobs(prefix, work, *kinds):
    return [Job(f"{prefix} {kind}", work, kind) for kind in kinds]


class Work:
    """One round's queues, their live clients, and the truth about its numbered messages."""

    brought_back = 0  # by a killed RabbitMQ, which forgets the latest acknowledgements
    warned_of_duplicates = False  # by the preview of the closing restore

    def __init__(self, site, stack, kind):
        self.site, self.kind = site, kind
        self.discarded = None  # the job whose trash a restore puts back

    def struck_plan(self, rate):
        if self.kind != "restore":
            return self.plan(rate)
        self.discarded = self.deck.run(self.plan(None))
        assert self.discarded["state"] == "done", self.discarded
        return self.deck.plan("restore", job=self.discarded["id"], rate=rate)

    def is_due(self, job, at):
        return job["done"] + job["skipped"] >= at

    def owns(self, name):
        """Whether it made this key, which the site would take for one of Queuedeck's."""
        return False

    def after_fault(self):
        """Called before the job is awaited."""

    def restore(self, job):
        job = self.discarded or job
        if kept := self.deck.job(job)["kept"]:
            restored = self.complete(self.deck.plan("restore", job=job["id"]))
            self.warned_of_duplicates = "duplicates" in restored["accepted"]
            assert restored["done"] + restored["skipped"] == kept, restored

    def complete(self, plan):
        job = self.deck.run(plan)
        assert job["state"] == "done", job["detail"]
        return job
