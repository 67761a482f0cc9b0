"""What measuring a list's flow costs Redis, and how near the counts come."""

import threading
import time
from contextlib import closing
from itertools import count

from benchmarks.measuring import ms, redis_at
from dashboard.store.database import Database
from dashboard.store.memory import StoredMemory
from tests.support.polling import Polled

_LENGTH, _POLLS, _INTERVAL = 2_000_000, 8, 2
_FILL = """for n = ARGV[1], ARGV[1] + 49999 do redis.call('RPUSH', 'jobs', ARGV[2] .. n) end"""
_OURS = (b"LPOS", b"LRANGE", b"LINDEX", b"LLEN", b"INFO", b"PTTL")
_SHAPES = ((1000, 800), (20_000, 18_000), (60_000, 2000))  # a second, in and out


def _traffic(client, padding, rates, totals, stop):
    numbers = count(totals[0] + _LENGTH)
    arriving, leaving = (rate // 20 for rate in rates)
    due = time.perf_counter()
    while not stop.wait(max(0, (due := due + 0.05) - time.perf_counter())):
        client.rpush("jobs", *(f"{padding}{next(numbers)}" for _ in range(arriving)))
        client.lpop("jobs", leaving)
        totals[0], totals[1] = totals[0] + arriving, totals[1] + leaving


def lists(folder):
    padding, totals = "x" * 100, [0, 0]
    with redis_at(folder) as (server, client), closing(Database()) as database:
        for first in range(0, _LENGTH, 50_000):
            client.eval(_FILL, 0, first, padding)
        client.config_set("slowlog-log-slower-than", 20, "slowlog-max-len", 100_000)
        for rates in _SHAPES:
            with closing(Polled(server.url, StoredMemory(database, "main"))) as polled:
                polled.poll(0), polled.poll(10)
                client.slowlog_reset()
                before, stop = list(totals), threading.Event()
                thread = threading.Thread(
                    target=_traffic, args=(client, padding, rates, totals, stop)
                )
                thread.start()
                for _ in range(_POLLS):
                    time.sleep(_INTERVAL)
                    polled.poll(0)
                stop.set(), thread.join()
                figures = polled.figures("jobs", after=10)
            seen = figures.added_total, figures.taken_total
            error = max(abs(s / (t - b) - 1) for s, t, b in zip(seen, totals, before, strict=True))
            logged = client.execute_command("SLOWLOG", "GET", 100_000, NEVER_DECODE=True)
            slowest = max(each[2] for each in logged if each[3][0] in _OURS) / 1e6
            yield (
                f"Slowest command on a list of 2 million, {rates[0]:,}/s in and {rates[1]:,}/s out",
                ms(slowest),
                f"counts off by {error:.1%}",
                "",
                "10 ms; 5%",
            )
