import json
import os
import subprocess

from tests.frameworks.driver import WORKERS, Driver

PROGRAM = str(WORKERS / "bullmq_jobs.js")


class BullMqDriver(Driver):
    framework, task, pauses = "BullMQ", "work", True
    volatile_keys = rb":(events|marker|stalled|stalled-check)$"

    def __init__(self, folder, url, library="bullmq", prefix="bull"):
        super().__init__(folder, url)
        self.env |= {"LIBRARY": library, "PREFIX": prefix}
        self.worker_options = {"name": "sender"}
        self._tool = None

    def js(self, source):
        """Runs it under Node with `queue`, `flows` and `fail`, and gives what it returns."""
        self._tool = self._tool or subprocess.Popen(
            ["node", PROGRAM, "tool"],
            env=os.environ | self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        print(json.dumps(source), file=self._tool.stdin, flush=True)
        return json.loads(self._tool.stdout.readline())

    def worker_command(self):
        return ["node", PROGRAM, "worker", json.dumps(self.worker_options)]

    def enqueue(self, names, outcome="ok", *, delay=None, retry_in=None, **options):
        options |= {"delay": delay * 1000} if delay else {}
        options |= {"attempts": 3, "backoff": retry_in * 1000} if retry_in else {}
        jobs = [
            {"name": self.task, "data": {"name": name, "outcome": outcome}, "opts": options}
            for name in names
        ]
        self.js(f"await queue.addBulk({json.dumps(jobs)})")

    def retry_with_own_tool(self):
        self.js("for (const job of await queue.getFailed()) await job.retry()")

    def compare(self, ours, theirs):
        """With the events and the marker, which a discard and its restore do leave changed."""
        self.volatile_keys = rb":stalled(-check)?$"
        try:
            return super().compare(ours, theirs)
        finally:
            del self.volatile_keys

    def without_times(self, value):
        is_priority = isinstance(value, float) and value < 1e12
        return value if is_priority else super().without_times(value)

    def close(self):
        if self._tool:
            self._tool.kill()
            self._tool.communicate()
        super().close()
