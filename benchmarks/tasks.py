"""Retrying, listing and grouping a job framework's failed tasks."""

import json
import statistics
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.measuring import median_seconds, ms, redis_at, serving, timed
from tests.frameworks.bullmq_driver import BullMqDriver
from tests.frameworks.rq_driver import RqDriver
from tests.frameworks.sidekiq_driver import SidekiqDriver
from tests.support.program import descendants
from tests.support.waiting import wait_for

_ORIGINALS = 100  # tasks that a real worker fails; the rest are copies of these
_FAILED = {RqDriver: "rq:failed:mail", BullMqDriver: "bull:mail:failed", SidekiqDriver: "dead"}
_WAITING = {RqDriver: "rq:queue:mail", BullMqDriver: "bull:mail:wait", SidekiqDriver: "queue:mail"}
_KEYS = {RqDriver: (b"rq:job:", b"rq:results:"), BullMqDriver: (b"bull:mail:",)}


@contextmanager
def _failed_tasks(folder, driver_type, count):
    folder.mkdir()
    with redis_at(folder) as (server, client), closing(driver_type(folder, server.url)) as driver:
        for outcome in ("timeout", "invalid"):
            driver.enqueue([f"order-{4711 + 37 * n}" for n in range(_ORIGINALS // 2)], outcome)
        driver.start_worker()
        failed = _FAILED[driver_type]
        wait_for(lambda: client.zcard(failed) == _ORIGINALS)
        driver.kill_worker()
        originals = client.zrange(failed, 0, -1, withscores=True)
        for turn in range(1, count // _ORIGINALS):
            with client.pipeline(transaction=False) as batch:
                for number, (member, score) in enumerate(originals, turn * _ORIGINALS):
                    copy = b"%024x" % number
                    for prefix in _KEYS.get(driver_type, ()):
                        batch.copy(prefix + member, prefix + copy)
                    if driver_type is SidekiqDriver:
                        copy = member.replace(json.loads(member)["jid"].encode(), copy)
                    batch.zadd(failed, {copy: score - turn / 100})
                batch.execute()
        yield server, client, driver


def _queue(program, count):
    def counted():
        queue = program.queue("mail")
        return queue["states"]["failed"] == count and queue

    return wait_for(counted, 180)


def _ours(folder, server, driver, count):
    with serving(folder, server.url, 1) as program:
        queue = _queue(program, count)
        return timed(lambda: program.do("retry", queue, trial=False))[0]


def _theirs(folder, server, driver, count):
    if isinstance(driver, BullMqDriver):
        return timed(lambda: driver.js("await queue.retryJobs({state: 'failed', count: 1000})"))[0]
    return timed(driver.retry_with_own_tool)[0]


def retry(folder):
    count = 10_000
    peers = (
        (RqDriver, "`rq requeue --all`", "3× / 10×"),
        (SidekiqDriver, "`retry_all`", "3× / 10×"),
        (BullMqDriver, "`retryJobs`", "0.1× / 0.3×"),
    )
    for driver_type, peer, goal in peers:
        times = {_ours: [], _theirs: []}
        for turn, way in enumerate([_ours, _theirs] * 3):
            own = folder / f"{driver_type.framework}{turn}"
            with _failed_tasks(own, driver_type, count) as (server, client, driver):
                times[way].append(way(own, server, driver, count))
                left = client.zcard(_FAILED[driver_type]), client.llen(_WAITING[driver_type])
                assert left == (0, count), left
        ours, theirs = (statistics.median(each) for each in times.values())
        work = f"Retry 10,000 {driver_type.framework} tasks"
        yield work, ms(ours), f"{peer} {ms(theirs)}", f"{theirs / ours:.2f}×", goal


def _peak_mb(program):
    statuses = (Path(f"/proc/{pid}/status") for pid in descendants(program.child.process.pid)[0])
    lines = (line for each in statuses for line in each.read_text().splitlines())
    return max(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000


def _groups(program, queue):
    body = {"state": "failed", "by": ["@task", "@error"]}
    while (page := program.ok("POST", f"/queues/{queue['id']}/groups", body))["next"]:
        body["cursor"] = page["next"]
    return [each["count"] for each in page["groups"]]


def _list_and_group(folder, driver_type):
    count, name = 100_000, driver_type.framework
    with (
        _failed_tasks(folder, driver_type, count) as (server, _, _),
        serving(folder, server.url, 1) as program,
    ):
        queue = _queue(program, count)

        def first_page():
            page = program.ok("POST", f"/queues/{queue['id']}/browse", {"state": "failed"})
            assert len(page["messages"]) == 50

        yield (
            f"First page of 100,000 failed {name} tasks",
            ms(median_seconds(first_page)),
            "",
            "",
            "100 ms",
        )
        before = _peak_mb(program)
        seconds, counts = timed(lambda: _groups(program, queue))
        assert counts == [count // 2] * 2, counts
        result = f"{seconds:.1f} s, {_peak_mb(program) - before:.0f} MB more"
        yield f"Group 100,000 failed {name} tasks by error", result, "", "", "10 s, 50 MB"


def failures(folder):
    for driver_type in _FAILED:
        yield from _list_and_group(folder / driver_type.framework, driver_type)
