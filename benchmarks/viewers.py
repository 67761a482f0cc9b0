"""What viewers cost, what a page weighs, and the program's memory."""

import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3

from benchmarks.measuring import Fleet, ms, redis_at, serving, timed
from dashboard.demo.servers import RabbitServer
from tests.support.browser import chromium
from tests.support.program import Program, descendants
from tests.support.traffic import repeating

_SECONDS = 20


def panel_times(program, count, seconds):
    """Each viewer asks as the page does: every two seconds, on a connection of its own."""

    def watch(number):
        times, headers = [], {"HX-Request": "true", "Accept-Encoding": "gzip"}
        due = time.monotonic() + random.Random(number).uniform(0, 2)
        with urllib3.PoolManager() as http:
            for _ in range(seconds // 2):
                time.sleep(max(0, due - time.monotonic()))
                took, response = timed(
                    lambda: http.request("GET", program.url, headers=headers, decode_content=False)
                )
                assert response.status in (200, 204)
                headers["X-Seen"], due = response.headers["X-Version"], due + 2
                times.append(took)
        return times

    with ThreadPoolExecutor(count) as pool:
        return [took for times in pool.map(watch, range(count)) for took in times]


def p99(times):
    return statistics.quantiles(times, n=100)[98]


def viewers(folder):
    with redis_at(folder) as (server, client):
        fleet = Fleet(client, 1000)

        def commands_during(work):
            before = client.info("stats")["total_commands_processed"]
            seconds, result = timed(work)
            return (client.info("stats")["total_commands_processed"] - before) / seconds, result

        with serving(folder, server.url, 2000) as program, repeating((2, lambda: fleet.stir(0.1))):
            time.sleep(_SECONDS)  # until most queues have been stirred once
            alone, _ = commands_during(lambda: time.sleep(_SECONDS))
            watched, times = commands_during(lambda: panel_times(program, 200, _SECONDS))
    yield (
        "Redis commands with 200 open overviews",
        f"{watched:,.0f}/s",
        f"no viewers {alone:,.0f}/s",
        f"{watched / alone:.2f}×",
        "1×",
    )
    yield (
        "Their panels on 2,000 queues, p99",
        ms(p99(times)),
        f"median {ms(statistics.median(times))}",
        "",
        "100 ms (25 ms)",
    )


def weight(folder):
    def first_load(browser, url, log_in=None):
        page, requests = browser.new_page(), []
        page.on("requestfinished", requests.append)
        page.goto(url)
        if log_in:
            log_in(page)
        page.wait_for_timeout(1000)
        return (
            sum(
                each.sizes()["responseBodySize"] + each.sizes()["responseHeadersSize"]
                for each in requests
            )
            / 1000
        )

    def as_guest(page):
        for name in ("username", "password"):
            page.fill(f"[name={name}]", "guest")
        page.keyboard.press("Enter")
        page.wait_for_selector("#tabs")

    with (
        redis_at(folder) as (server, client),
        RabbitServer(folder / "rabbit") as rabbit,
        chromium() as browser,
    ):
        Fleet(client, 1000)
        with serving(folder, server.url, 2000) as program:
            ours, theirs = (
                first_load(browser, program.url),
                first_load(browser, rabbit.management_url, as_guest),
            )
    yield (
        "First load of the overview, 2,000 queues",
        f"{ours:.0f} KB",
        f"RabbitMQ's UI {theirs:.0f} KB",
        f"{theirs / ours:.0f}× lighter",
        "100 KB (60 KB)",
    )


def usage(program):
    """Resident MB and CPU seconds of all its processes. Pages that they share count twice."""
    pids, _ = descendants(program.child.process.pid)
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    pages, ticks = (
        sum(int(each[21]) for each in stats),
        sum(int(each[11]) + int(each[12]) for each in stats),
    )
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, ticks / os.sysconf("SC_CLK_TCK")


def _proportional_mb(program):
    """As above, with each shared page divided among the processes that share it."""
    pids, _ = descendants(program.child.process.pid)
    sums = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return sum(int(each.partition("\nPss:")[2].split()[0]) for each in sums) * 1024 / 1e6


def demo(folder):
    started = time.perf_counter()
    with Program(folder, "demo") as program:
        program.finding("dead-letters")
        alive = time.perf_counter() - started
        time.sleep(10)
        _, before = usage(program)
        time.sleep(30)
        share = (usage(program)[1] - before) / 30
        program.terminate()
    yield "Demo, until its overview has a finding", f"{alive:.1f} s", "", "", "10 s"
    yield "Demo's CPU, brokers included", f"{share:.0%} of a core", "", "", "25%"


def memory(folder):
    minutes = int(os.environ.get("MEMORY_MINUTES", 2))
    with redis_at(folder) as (server, client):
        fleet = Fleet(client, 1000)
        with serving(folder, server.url, 2000) as program, repeating((2, lambda: fleet.stir(0.1))):
            readings = []
            for _ in range(4):
                panel_times(program, 5, minutes * 15)
                readings.append(f"{usage(program)[0]:.0f}")
            proportional = _proportional_mb(program)
    yield (
        f"Memory, 2,000 queues, at each quarter of {minutes} min",
        f"RSS {', '.join(readings)} MB; PSS at the end {proportional:.0f} MB",
        "",
        "",
        "130 MB (90 MB), flat",
    )
