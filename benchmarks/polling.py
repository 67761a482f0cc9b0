"""A poll of the real program against a scrape by redis_exporter."""

import os
import statistics
import time
from pathlib import Path

import urllib3

from benchmarks.measuring import Fleet, ms, redis_at, serving, timed
from dashboard.demo.processes import Child, free_port, is_listening
from tests.support.program import descendants

_INTERVAL = 2
_POLLS = 18  # three whole turns of a busy queue's details
_SHAPES = {
    "busy": ("2,000 queues, all changing", 1, {"size": 1000}, "3× (6×)", "6× (15×)"),
    "tenth": ("2,000 queues, a tenth changing", 0.1, {"size": 1000}, "6× (12×)", ""),
    "groups": (
        "600 queues, 5 groups, 2 KB entries, a third changing",
        1 / 3,
        {"size": 300, "groups": 5, "entries": 200, "padding": 2000},
        "4× (8×)",
        "",
    ),
    "stuck": (
        "2,000 queues, all changing, 2,000 incidents",
        1,
        {"size": 1000, "stuck": True},
        "",
        "",
    ),
}


def _redis_cpu(client):
    used = client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def _process_cpu(pid):
    """Of that process and all below it."""
    stats = (Path(f"/proc/{each}/stat").read_text() for each in descendants(pid)[0])
    ticks = sum(sum(map(int, each.rpartition(")")[2].split()[11:13])) for each in stats)
    return ticks / os.sysconf("SC_CLK_TCK")


def _our_polls(program, client, fleet, share, polls=_POLLS, scrape=False):
    """Our CPU and Redis's, as means, so that details, history and discovery have their share."""
    first = program.broker()["polled_at"]
    due, redis_cpu, before = time.time() + (first + 1 - time.time()) % _INTERVAL, 0, None
    for _ in range(polls + 1):  # midway between two polls
        time.sleep(max(0, due - time.time()))
        due += _INTERVAL
        if before is None:
            began = _process_cpu(program.child.process.pid)
        else:
            redis_cpu += _redis_cpu(client) - before
            if scrape:
                metrics = program.http.request("GET", f"{program.url}/metrics").data
                assert metrics.count(b"\nqueuedeck_queue_ready{") == 2 * fleet.size
        fleet.stir(share)
        before = _redis_cpu(client)
    our_cpu = _process_cpu(program.child.process.pid) - began
    program.polls(2)  # the first may have begun before the last change
    fleet.check({queue["name"]: queue["ready"] for queue in program.listing()["queues"]})
    return our_cpu / polls, redis_cpu / polls


def _scrapes(folder, server, client, size):
    port = free_port()
    options = f"-redis.addr {server.url} -web.listen-address 127.0.0.1:{port}"
    options += " -check-streams db0=s:* -check-keys db0=l:* -check-keys-batch-size 1000"
    exporter = Child(["prometheus-redis-exporter", *options.split()], folder / "exporter.log")
    exporter.wait_until(lambda: is_listening(port))
    times, before = [], _redis_cpu(client)
    for _ in range(7):
        seconds, response = timed(
            lambda: urllib3.request("GET", f"http://127.0.0.1:{port}/metrics", timeout=60)
        )
        assert response.data.count(b"\nredis_stream_length{") == size
        times.append(seconds)
    exporter.kill()
    return statistics.median(times), (_redis_cpu(client) - before) / 7


def poll(folder):
    for name in os.environ.get("POLL_SHAPES", " ".join(_SHAPES)).split():
        shape, share, options, time_goal, cpu_goal = _SHAPES[name]
        with redis_at(folder / name) as (server, client):
            fleet = Fleet(client, **options)
            with serving(folder / name, server.url, 2 * fleet.size) as program:
                _our_polls(program, client, fleet, share, polls=6)
                ours, our_redis = _our_polls(program, client, fleet, share)
                if name == "busy":
                    scraped, _ = _our_polls(program, client, fleet, share, scrape=True)
                if options.get("stuck"):
                    assert (
                        program.http.request("GET", f"{program.url}/metrics").data.count(
                            b"\nqueuedeck_incident{"
                        )
                        >= 2 * fleet.size
                    )
            theirs, their_redis = _scrapes(folder, server, client, fleet.size)
        scrape = f"redis_exporter {ms(theirs)}"
        yield f"Poll of {shape}", ms(ours), scrape, f"{theirs / ours:.1f}×", time_goal
        if name == "busy":
            yield (
                "That and our /metrics",
                ms(scraped),
                scrape,
                f"{theirs / scraped:.1f}×",
                "2× (5×)",
            )
        ratio = f"{their_redis / our_redis:.1f}× less"
        yield "Redis CPU for that poll", ms(our_redis), ms(their_redis), ratio, cpu_goal


def scale(folder):
    seconds = {}
    for size in (1000, 10_000):
        with redis_at(folder / str(size)) as (server, client):
            fleet = Fleet(client, size)
            with serving(folder / str(size), server.url, 2 * size) as program:
                seconds[size], _ = _our_polls(program, client, fleet, 0.1)

                def fresh_page(program=program):
                    program.polls(1)
                    return timed(
                        lambda: program.http.request("GET", f"{program.url}/?sort=waiting")
                    )[0]

                page = statistics.median(fresh_page() for _ in range(5))
    ratio = f"{seconds[10_000] / seconds[1000]:.1f}× the time"
    yield (
        "Poll of 20,000 queues",
        ms(seconds[10_000]),
        f"2,000 queues {ms(seconds[1000])}",
        ratio,
        "12× (10×)",
    )
    yield "Overview of 20,000 queues, not cached", ms(page), "", "", "200 ms"


def haystack(folder):
    with redis_at(folder) as (server, client):
        for first in range(0, 5_000_000, 500_000):
            client.eval(
                "for n = ARGV[1], ARGV[1] + 499999 do redis.call('SET', 'c:' .. n, 1) end", 0, first
            )
        Fleet(client, 50)
        started, polls = time.perf_counter(), {}
        with serving(folder, server.url) as program:
            while (broker := program.broker())["facts"]["discovered"] < 1:
                polls[broker["polled_at"]] = broker["poll_ms"]
                time.sleep(0.5)
            found = time.perf_counter() - started
            assert len(program.listing()["queues"]) == 100
    yield (
        "Find 100 queues among 5 million keys",
        f"{found:.0f} s",
        f"longest poll meanwhile {max(polls.values()):.0f} ms",
        "",
        "on time",
    )
