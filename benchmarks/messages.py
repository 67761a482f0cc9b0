"""Claiming and searching through the API, against bare loops."""

import json
import statistics
import time

from benchmarks.measuring import redis_at, serving, timed
from tests.support.streams import owners, strand


def finish(program, plan):
    job = program.start(plan)
    while job["state"] == "running":
        time.sleep(0.02)
        job = program.job(job)
    assert job["state"] == "done", job
    return job


def claim(folder):
    count = 100_000
    with redis_at(folder) as (server, client):
        strand(client, count)

        def bare():
            cursor = b"0-0"
            while ids := client.xautoclaim(
                "orders", "billing", "dead", 0, cursor, 1000, justid=True
            ):
                cursor = b"(" + ids[-1]

        with serving(folder, server.url, 1) as program:
            queue, ours, theirs = program.queue("orders"), [], []
            for _ in range(3):
                asked = {"consumer": "dead", "to_consumer": "peer", "min_idle_ms": 0}
                ours.append(
                    timed(
                        lambda asked=asked: finish(program, program.plan("claim", queue, **asked))
                    )[0]
                )
                assert owners(client) == {"peer": count}
                theirs.append(timed(bare)[0])
                assert owners(client) == {"dead": count}
    ours, theirs = count / statistics.median(ours), count / statistics.median(theirs)
    yield (
        "Claim 100,000 entries, plan and job",
        f"{ours:,.0f}/s",
        f"XAUTOCLAIM loop {theirs:,.0f}/s",
        f"{ours / theirs:.2f}×",
        "0.1× (0.3×)",
    )


_SHAPES = (
    (
        "500,000 entries of 200 B",
        500_000,
        lambda n: {"data": json.dumps({"order": n, "note": "x" * 170})},
        "1× (2×)",
    ),
    (
        "100,000 entries of 12 fields, with Chinese text",
        100_000,
        lambda n: {"order": n} | {f"f{i}": "抱枕 and a lamp" for i in range(11)},
        "",
    ),
    (
        "100,000 entries of 1 KB with escaped text",
        100_000,
        lambda n: {"data": json.dumps({"order": n, "note": "抱枕" + "x" * 980})},
        "",
    ),
)


def search(folder):
    with redis_at(folder) as (server, client), serving(folder, server.url) as program:
        for number, (shape, count, fields, goal) in enumerate(_SHAPES):
            key = f"stream{number}"
            for first in range(0, count, 10_000):
                with client.pipeline(transaction=False) as batch:
                    for n in range(first, first + 10_000):
                        batch.xadd(key, fields("needle-4711" if n % (count // 30) == 4 else n))
                    batch.execute()

            def plain(key=key):
                found, start = [], b"-"
                while page := client.xrange(key, start, count=1000):
                    found += [
                        entry
                        for entry, values in page
                        if any(b"needle" in v for v in values.values())
                    ]
                    start = b"(" + page[-1][0]
                return [entry.decode() for entry in found]

            queue, ours, theirs = program.queue(key, length=count), [], []
            for _ in range(3):
                ours.append(timed(lambda queue=queue: program.browse(queue, match="needle")))
                theirs.append(timed(plain))
                assert [each["id"] for each in ours[-1][1]] == theirs[-1][1] != []
            client.config_set("slowlog-log-slower-than", 0)
            client.config_set("slowlog-max-len", 10_000)
            client.slowlog_reset()
            program.browse(queue, match="needle")
            longest = max(each["duration"] for each in client.slowlog_get(10_000)) / 1000
            client.config_set("slowlog-log-slower-than", 10_000)
            client.delete(key)
            ours, theirs = (
                count / statistics.median(s for s, _ in runs) for runs in (ours, theirs)
            )
            yield (
                f"Search {shape}",
                f"{ours:,.0f}/s; longest command {longest:.1f} ms",
                f"XRANGE loop {theirs:,.0f}/s",
                f"{ours / theirs:.1f}×",
                goal,
            )
