"""Jobs on job frameworks' tasks.

Real producers and workers make the tasks once, and each round starts from a copy of their keys. Its
live consumer only moves waiting tasks aside, so whatever a failover undoes of that loses nothing.
"""

import tempfile
from collections import Counter
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import redis

from dashboard.demo.servers import RedisServer
from tests.faults.work import Work, jobs
from tests.frameworks.scripted import FRAMEWORKS, read_keys
from tests.support.waiting import wait_for

NAMES = frozenset(f"ours-{number}" for number in range(200))
_TAKEN = "{hit}taken"
_MARKERS = {"retry": b"each_task", "discard": b"queuedeck:taken:", "restore": b"PUSH"}


def _database(client, db):
    where = client.connection_pool.connection_kwargs
    return redis.Redis(where["host"], where["port"], db, protocol=2)


@cache
def _saved_keys(framework, state):
    """Of databases 0 and 1: each key, the milliseconds that it has left, and its content."""
    with (
        tempfile.TemporaryDirectory(prefix="faults-") as folder,
        RedisServer(Path(folder) / "redis") as server,
        closing(framework(Path(folder), server.url)) as driver,
    ):
        driver.add(sorted(NAMES), "0:fail")
        if state == "failed":
            driver.start_workers(2)
        wait_for(lambda: sorted(driver.stock()) == [(name, state) for name in sorted(NAMES)], 120)
        driver.kill_workers()
        saved = []
        for db in (0, 1):
            with _database(driver.client, db) as client:
                keys = client.keys()
                dumps = [(key, max(0, client.pttl(key)), client.dump(key)) for key in keys]
                saved.append([each for each in dumps if each[2]])
        return saved


class TaskWork(Work):
    rate = 150

    def __init__(self, framework, site, stack, kind):
        kind, self.state = kind.split()
        super().__init__(site, stack, kind)
        self.framework, self.mode = framework, f"{framework.framework}'s tasks"
        self.write_marker = _MARKERS[kind]
        for db, keys in enumerate(_saved_keys(framework, self.state)):
            with _database(self.client, db) as client, client.pipeline() as batch:
                for each in keys:
                    batch.restore(*each)
                batch.execute()

    @property
    def client(self):
        return self.site.client(_TAKEN)

    def owns(self, key):
        return not key.startswith("queuedeck:")

    def attach(self, deck):
        self.deck = deck
        wait_for(lambda: deck.queue("mail")["states"][self.state] == len(NAMES))
        self.queue = deck.queue("mail", stale=False)

    def chores(self):
        yield 0.05, lambda: self.client.lmove(self.framework.waiting_key, _TAKEN)

    def plan(self, rate):
        action, fields = ("retry", {"trial": False}) if self.kind == "retry" else ("discard", {})
        return self.deck.plan(action, self.queue, state=self.state, rate=rate, **fields)

    def stock(self):
        keys, waiting = read_keys(self.client), self.framework.waiting_key
        keys[waiting] = keys.get(waiting, []) + keys.get(_TAKEN, [])
        return self.framework.stock_in(keys)

    def expected(self):
        return NAMES

    def found(self):
        """Only those that are where the whole job should leave them count as there."""
        place, stock = "waiting" if self.kind == "retry" else self.state, self.stock()
        arrived = {name for name, where in stock if where == place}
        return Counter(name for name, _ in stock if name in arrived)

    def really_done(self, job):
        there = len(self.found())
        absent = len(NAMES) - there
        return {"retry": there, "discard": absent, "restore": job["total"] - absent}[self.kind]

    def really_finished(self):
        return 0

    def finish(self, job):
        if self.kind != "retry":
            self.restore(job)
            return
        left = sum(place == "failed" for _, place in self.stock())
        if left:
            self.complete(wait_for(lambda: (plan := self.plan(None))["count"] == left and plan))

    def allowed_repeats(self, fault):
        # The receipts were undone too, so a restore cannot know what was consumed since.
        is_blind = fault.undoes_work and self.kind == "discard" and self.warned_of_duplicates
        return self.client.llen(_TAKEN) if is_blind else 0


_KINDS = "retry failed", "discard failed", "restore failed", "discard waiting", "restore waiting"
JOBS = [
    job for name, each in FRAMEWORKS.items() for job in jobs(name, partial(TaskWork, each), *_KINDS)
]
