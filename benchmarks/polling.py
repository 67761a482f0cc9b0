"""A poll of the real program against a scrape by redis_exporter."""

import statistics
import time

import urllib3

from benchmarks.measuring import Fleet, ms, redis_at, serving, timed
from dashboard.demo.processes import Child, free_port, is_listening

_POLLS = 12
_SHAPES = (
    ("2,000 queues, a tenth changing", 0.1, {"size": 1000}, "3× (6×)", "5× (15×)"),
    ("2,000 queues, all changing", 1, {"size": 1000}, "", ""),
    (
        "600 queues, 5 groups, 2 KB entries, a third changing",
        1 / 3,
        {"size": 300, "groups": 5, "entries": 200, "padding": 2000},
        "",
        "",
    ),
)


def _redis_cpu(client):
    used = client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def _our_polls(program, client, fleet, share, interval=2):
    """Means over the default interval, so that details and discovery count at their true share."""
    times, cpu = [], []
    for _ in range(_POLLS + 2):
        fleet.stir(share)
        before, stirred_at = _redis_cpu(client), time.time()
        last = program.ok("GET", "/queues?limit=1")["brokers"][0]["polled_at"]
        time.sleep(max(0, last + interval - stirred_at))
        # Asking while it polls would slow it down.
        while (
            time.sleep(0.3)
            or (broker := program.ok("GET", "/queues?limit=1")["brokers"][0])["polled_at"] == last
        ):
            pass
        times.append(broker["poll_ms"] / 1000)
        cpu.append(_redis_cpu(client) - before)
    program.polls(1)
    fleet.check({queue["name"]: queue["ready"] for queue in program.listing()["queues"]})
    return statistics.mean(times[2:]), statistics.mean(cpu[2:])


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
    for number, (shape, share, options, time_goal, cpu_goal) in enumerate(_SHAPES):
        with redis_at(folder / str(number)) as (server, client):
            fleet = Fleet(client, **options)
            with serving(folder / str(number), server.url, 2 * fleet.size) as program:
                ours, our_cpu = _our_polls(program, client, fleet, share)
            theirs, their_cpu = _scrapes(folder, server, client, fleet.size)
        yield (
            f"Poll of {shape}",
            ms(ours),
            f"redis_exporter {ms(theirs)}",
            f"{theirs / ours:.1f}× faster",
            time_goal,
        )
        yield (
            "Redis CPU for that poll",
            ms(our_cpu),
            ms(their_cpu),
            f"{their_cpu / our_cpu:.1f}× less",
            cpu_goal,
        )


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
