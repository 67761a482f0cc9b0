"""What the contract needs of each framework: its real producer, worker and tool.

A driver's program has one task, `work(name, outcome)`, on the queue `mail`. It appends its name
and a newline to `runs` in the working folder. Then, unless the file `fixed` is there:

    timeout   raises an error with the message "gateway timed out for <name>"
    invalid   raises an error of another type, with "no such address: <name>"
    hang      never returns
    ok        returns
"""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import redis

from dashboard.demo.processes import Child

WORKERS = Path(__file__).parents[1] / "support/workers"
_TIME = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z?|(?<![\w-])1\d{9}(\d{3})?(\.\d+)?(-\d+)?(?![\w-])")


class Driver:
    framework: str
    queue = "mail"
    task: str  # the name that `work` is shown by
    states = frozenset(("waiting", "active", "scheduled", "retrying", "failed"))
    runs_scheduled = True  # `retry` works on scheduled tasks
    pauses = False
    names_held_tasks = True
    tells_death = True  # a killed worker becomes `gone` within seconds
    volatile_keys = rb"$^"  # those that workers keep changing by themselves
    deck_options = {}

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.client = redis.Redis.from_url(url, protocol=2)
        self.env = {"BROKER": url, "PYTHONPATH": str(WORKERS)}
        self.worker = None

    def worker_command(self):
        """One worker, which runs one task at a time."""
        raise NotImplementedError

    def enqueue(self, names, outcome="ok", *, delay=None, retry_in=None):
        """`retry_in`: seconds until its framework retries it. Without, it fails at once."""
        raise NotImplementedError

    def retry_with_own_tool(self):
        """Every failed task."""
        raise NotImplementedError

    def start_worker(self):
        if not self.worker:
            self.worker = Child(self.worker_command(), self.folder / "worker.log", self.env)

    def kill_worker(self):
        if self.worker:
            self.worker.kill()
        self.worker = None

    def close(self):
        self.kill_worker()
        self.client.close()

    def run(self, *command):
        subprocess.run(command, env=os.environ | self.env, cwd=self.folder, check=True)

    def runs(self):
        log = self.folder / "runs"
        return Counter(log.read_text().split() if log.exists() else ())

    def keys(self):
        """The content of each key, and whether it expires."""
        kept = (key for key in self.client.scan_iter() if not re.search(self.volatile_keys, key))
        return {key: (self._content(key), self.client.ttl(key) > 0) for key in kept}

    def compare(self, ours, theirs):
        """The keys that each of two changes leaves, from the same start, without their times."""
        client = self.client
        saved = [(key, max(0, client.pttl(key)), client.dump(key)) for key in client.scan_iter()]
        theirs()
        left_by_them = self.keys()
        with client.pipeline() as back:
            back.delete(*client.keys())
            for key, ttl, dumped in saved:
                back.restore(key, ttl, dumped)
            back.execute()
        ours()
        return self.without_times(self.keys()), self.without_times(left_by_them)

    def without_times(self, value):
        if isinstance(value, dict):
            return {key: self.without_times(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.without_times, value))
        if isinstance(value, float):
            return "time" if value > 1e9 else value
        return _TIME.sub(b"time", value) if isinstance(value, bytes) else value

    def _content(self, key):
        client = self.client
        return {
            b"string": client.get,
            b"hash": client.hgetall,
            b"set": lambda key: sorted(client.smembers(key)),
            b"list": lambda key: client.lrange(key, 0, -1),
            b"zset": lambda key: client.zrange(key, 0, -1, withscores=True),
            b"stream": client.xrange,
        }[client.type(key)](key)


def installed(program):
    """A command of a Python package in the same environment as the tests."""
    return str(Path(sys.executable).with_name(program))
