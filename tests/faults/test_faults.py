"""Kill Queuedeck, kill the broker or cut the connection during a job, then count the messages.

Round n always does the same job and fault, at a moment drawn from seed n. FAULT_ROUNDS sets how
many there are; the default does each kind of job once.
"""

import os
import random
from contextlib import ExitStack

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from dashboard.demo.servers import QUICK_STATISTICS, RabbitServer, RedisServer
from tests.faults.rounds import ListRound, PublishRound, RabbitRound, StreamRound
from tests.support.program import Program
from tests.support.proxy import Proxy
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

JOBS = [
    (each, kind)
    for each in (ListRound, StreamRound, PublishRound, RabbitRound)
    for kind in each.kinds
]
FAULTS = ("queuedeck killed", "broker killed", "connection cut")
ROUNDS = [
    pytest.param(
        n,
        *JOBS[n % len(JOBS)],
        fault,
        id=f"{n} {JOBS[n % len(JOBS)][0].__name__} {JOBS[n % len(JOBS)][1]}, {fault}",
    )
    for n in range(int(os.environ.get("FAULT_ROUNDS", len(JOBS))))
    for fault in [FAULTS[(n % len(JOBS) + n // len(JOBS)) % len(FAULTS)]]
]


@pytest.fixture(scope="module")
def own_rabbit(tmp_path_factory):
    with RabbitServer(tmp_path_factory.mktemp("faults"), QUICK_STATISTICS) as server:
        yield server


@pytest.mark.parametrize(("seed", "kind_of_round", "kind", "fault"), ROUNDS)
def test_no_message_is_lost(request, tmp_path, record_property, seed, kind_of_round, kind, fault):
    chance = random.Random(seed)
    with ExitStack() as stack:
        if kind_of_round is RabbitRound:
            server = request.getfixturevalue("own_rabbit")
        else:
            durable = ("--appendonly", "yes", "--appendfsync", "always")
            server = stack.enter_context(RedisServer(tmp_path / "redis", *durable))
        proxy = stack.enter_context(Proxy(server.port))
        url = server.url.replace(f":{server.port}", f":{proxy.port}")
        deck = stack.enter_context(
            Program(tmp_path / "data", "serve", f"main={url}", "--interval", "0.2")
        )
        if kind_of_round is RabbitRound:
            played = RabbitRound(deck, server, kind, seed)
        else:
            client = redis.Redis("127.0.0.1", server.port, protocol=2, retry=Retry(NoBackoff(), 0))
            played = kind_of_round(deck, stack.enter_context(client), kind)

        def strike():
            if fault == "queuedeck killed":
                deck.child.kill()
                deck.launch()
            elif fault == "broker killed":
                server.stop()
                server.start()
            else:
                proxy.cut()

        with repeating(*played.chores()):
            for plan in played.jobs():
                job = deck.start(plan)
                if kind != "restore" or plan["action"] == "restore":
                    moment = chance.randrange(max(1, plan["count"] * 3 // 4))
                    wait_for(
                        lambda job=job, at=moment: (
                            (now := deck.job(job))["done"] + now["skipped"] >= at
                            or now["state"] != "running"
                        )
                    )
                    strike()
                job = deck.ended(job)
        if fault == "queuedeck killed":
            assert job["state"] == "interrupted" or job["done"] + job["skipped"] == job["total"], (
                job
            )
        wait_for(lambda: deck.broker()["state"] == "ok")
        deck.polls()
        played.finish()
        found = played.found()
        repeats = found.total() - len(found)
        record_property("outcome", f"{job['state']} {repeats}")
        assert played.expected() - set(found) == set()
        if kind_of_round is RabbitRound and fault == "broker killed" and not played.careful:
            # A classic queue writes acknowledgements to disk late, and forgets them in a crash.
            assert max(found.values()) <= 3
        else:
            assert repeats <= played.allowed_repeats
