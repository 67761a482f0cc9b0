"""What watching a job framework costs Redis, beside the framework's own dashboard."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import rq
import urllib3

from benchmarks.measuring import ms, redis_at, serving
from dashboard.demo.processes import Child, free_port
from tests.support.waiting import wait_for

_PEERS = Path(__file__).parent / "peers"
_QUEUES, _TABS, _SECONDS = 1000, 5, 20
_RESULTS = 1_000_000
_FILL = """for n = ARGV[1], ARGV[1] + 19999 do
  local id = string.format('%036d', n)
  local record = n % 100 == 0 and ARGV[3] or ARGV[2]
  redis.call('SET', 'celery-task-meta-' .. id, (record:gsub('ID', id)), 'EX', 86400)
end"""


def _redis_cpu(client, url, period, headers=None):
    """The share of a core that Redis uses while tabs ask for `url` as their pages do."""

    def used():
        info = client.info("cpu")
        return info["used_cpu_user"] + info["used_cpu_sys"]

    def tab(number):
        time.sleep(number * period / _TABS)
        with urllib3.PoolManager(timeout=60) as http:
            while (asked := time.monotonic()) < started + _SECONDS:
                assert http.request("GET", url, headers=headers).status == 200
                time.sleep(max(0, min(asked + period, started + _SECONDS) - time.monotonic()))

    before, started = used(), time.monotonic()
    with ThreadPoolExecutor(_TABS) as pool:
        list(pool.map(tab, range(_TABS)))
    return (used() - before) / (time.monotonic() - started)


@contextmanager
def _peer(folder, command, ready):
    child = Child(list(map(str, command)), folder / "peer.log")
    try:
        child.wait_until(lambda: ready in (folder / "peer.log").read_text())
        yield
    finally:
        child.kill()


def _rq_dashboard(server, client, port):
    for number in range(_QUEUES):
        rq.Queue(f"q{number}", client).enqueue("math.sqrt", 4)
    command = [_PEERS / ".venv/bin/rq-dashboard", "-b", "127.0.0.1", "-p", port, "-u", server.url]
    return command, "Running on", "/0/data/queues.json", 2.5


def _bull_board(server, client, port):
    return (
        ["node", _PEERS / "bull_board.js", server.port, port, _QUEUES],
        "Listening",
        "/api/queues",
        5,
    )


def _compare(folder, name, prepare):
    folder.mkdir()
    with redis_at(folder) as (server, client):
        command, ready, path, period = prepare(server, client, port := free_port())
        with _peer(folder, command, ready):
            url = f"http://127.0.0.1:{port}{path}"
            assert len(urllib3.request("GET", url, timeout=60).json()["queues"]) == _QUEUES
            theirs = _redis_cpu(client, url, period)
        with serving(folder, server.url, _QUEUES) as program:
            assert [each["states"]["waiting"] for each in program.listing()["queues"]] == [
                1
            ] * _QUEUES
            ours = _redis_cpu(client, program.url, 2, {"HX-Request": "true"})
    work = "Redis CPU to watch 1,000 queues with five tabs"
    return (
        work,
        f"{ours:.2%} of a core",
        f"{name} {theirs:.2%}",
        f"{theirs / ours:.1f}×",
        "3× / 10×",
    )


def dashboards(folder):
    yield _compare(folder / "rq", "rq-dashboard", _rq_dashboard)
    yield _compare(folder / "bullmq", "bull-board", _bull_board)


def results(folder):
    """One in a hundred has failed."""
    done = {"status": "SUCCESS", "result": 1, "traceback": None, "children": [], "task_id": "ID"}
    error = {"exc_type": "TimeoutError", "exc_message": ["order ID"], "exc_module": "builtins"}
    records = [json.dumps(each) for each in (done, done | {"status": "FAILURE", "result": error})]
    with redis_at(folder) as (server, client):
        client.sadd("_kombu.binding.celery", b"celery\x06\x16\x06\x16celery")
        for first in range(0, _RESULTS, 20_000):
            client.eval(_FILL, 0, first, *records)
        client.config_set("slowlog-log-slower-than", 500, "slowlog-max-len", 100_000)
        client.slowlog_reset()
        polls = set()

        def is_counted():
            listing = program.listing()
            polls.add(listing["brokers"][0]["polled_at"])
            time.sleep(0.3)
            return [each["states"]["failed"] for each in listing["queues"]] == [_RESULTS // 100]

        with serving(folder, server.url) as program:
            wait_for(is_counted, 300)
        logged = client.execute_command("SLOWLOG", "GET", 100_000, NEVER_DECODE=True)
    slowest = max((each[2] for each in logged), default=500) / 1e6
    gap = max(later - earlier for earlier, later in pairwise(sorted(polls)))
    result = f"slowest command {ms(slowest)}; polls at most {gap:.1f} s apart"
    counted = f"all counted after {max(polls) - min(polls):.0f} s"
    yield "Watching beside a million Celery results", result, counted, "", "10 ms; 2 s"
