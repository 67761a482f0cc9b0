"""What the benchmarks share."""

import random
import statistics
import time
from contextlib import contextmanager

import redis

from dashboard.demo.servers import RedisServer
from tests.support.program import Program
from tests.support.waiting import wait_for


def timed(work):
    """Seconds, and the result."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def median_seconds(work, times=5):
    return statistics.median(timed(work)[0] for _ in range(times))


def ms(seconds):
    return f"{seconds * 1000:,.1f} ms" if seconds < 0.1 else f"{seconds * 1000:,.0f} ms"


def small_and_large(small, large):
    """The rows for two dictionaries of seconds, by the name of the work."""
    return [
        (name, f"small {ms(small[name])}", f"large {ms(large[name])}", "", "") for name in small
    ]


@contextmanager
def redis_at(folder):
    with (
        RedisServer(folder / "redis") as server,
        redis.Redis(port=server.port, protocol=2) as client,
    ):
        yield server, client


@contextmanager
def serving(folder, url, queues=0, options=()):
    with Program(folder / "data", "serve", f"main={url}", *options) as program:
        wait_for(
            lambda: len(program.listing()["queues"]) >= queues and program.broker()["polled_at"],
            120,
        )
        yield program
        program.terminate()


class Fleet:
    """Streams with groups of three consumers, each holding an entry, and as many lists."""

    def __init__(self, client, size, groups=2, entries=20, padding=0, stuck=False):
        """`stuck`: the consumers have held their entries for an hour."""
        self._client, self.size = client, size
        self._groups = [f"g{n}" for n in range(groups)]
        self._fields = {"order": 1, "note": "x" * padding}
        self._chance = random.Random(1)
        for first in range(0, size, 100):
            with client.pipeline(transaction=False) as batch:
                for number in range(first, min(size, first + 100)):
                    self._create(batch, number, entries)
                batch.execute()
        if stuck:
            self._backdate()

    def _backdate(self):
        with self._client.pipeline(transaction=False) as batch:
            for key in (f"s:{number}" for number in range(self.size)):
                held = [entry_id for entry_id, _ in self._client.xrange(key, count=3)]
                for group in self._groups:
                    batch.xclaim(key, group, "b", 0, held, idle=3_600_000, justid=True)
            batch.execute()

    def _create(self, batch, number, entries):
        batch.rpush(f"l:{number}", *range(20))
        for _ in range(entries):
            batch.xadd(f"s:{number}", self._fields)
        for group in self._groups:
            batch.xgroup_create(f"s:{number}", group, "0")
            for consumer in "abc":
                batch.xreadgroup(group, consumer, {f"s:{number}": ">"}, count=1)

    def stir(self, share):
        """Producers add to, and consumers take from, this share of the queues."""
        with self._client.pipeline(transaction=False) as batch:
            for number in self._chance.sample(range(self.size), int(self.size * share)):
                batch.rpush(f"l:{number}", self._chance.random(), 1).lpop(f"l:{number}")
                for _ in range(2):
                    batch.xadd(f"s:{number}", self._fields, maxlen=2000)
                for group in self._groups:
                    batch.xreadgroup(group, "a", {f"s:{number}": ">"}, count=1, noack=True)
            batch.execute()

    def check(self, queues):
        """`queues`: name to ready."""
        assert len(queues) == 2 * self.size
        for number in self._chance.sample(range(self.size), 50):
            position = self._client.xinfo_groups(f"s:{number}")[0]["last-delivered-id"]
            assert queues[f"s:{number}"] == len(self._client.xrange(f"s:{number}", b"(" + position))
            assert queues[f"l:{number}"] == self._client.llen(f"l:{number}")
