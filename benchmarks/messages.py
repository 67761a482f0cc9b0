"""Claiming through the API, against a bare loop."""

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
