"""How long a trial holds up a requeue to a healthy, quick consumer, on default settings."""

import random
import statistics
import time

from benchmarks.measuring import redis_at, serving
from dashboard.demo.servers import RabbitServer
from tests.support.deck import address
from tests.support.rabbit import Vhost
from tests.support.streams import add, read
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

COUNT, TURNS = 200, 7


def trial(folder):
    yield from _on_redis(folder / "redis")
    yield from _on_rabbitmq(folder / "rabbitmq")


def _row(name, program, fill, source, to, goal, **fields):
    """The delay is from the start of the job to its end, so it includes sending all 200."""
    delays, proofs, chance = [], [], random.Random(1)
    for _ in range(TURNS):
        fill()
        plan = program.plan("requeue", program.queue(source, length=COUNT), to=to, **fields)
        time.sleep(chance.uniform(0, 2))  # to fall anywhere between RabbitMQ's statistics
        job = program.run(plan)
        news = program.followed_up(job)
        assert (job["done"], news["finished"] + news["taken"]) == (COUNT, COUNT), (job, news)
        delays.append(job["ended_at"] - job["started_at"])
        proofs.append(time.time() - job["ended_at"])
    figures = f"{statistics.median(delays):.1f} s, at most {max(delays):.1f} s"
    return (
        f"Trial on {name}",
        figures,
        f"{news['state']} {statistics.median(proofs):.1f} s later",
        "",
        goal,
    )


def _on_redis(folder):
    with redis_at(folder) as (server, client), serving(folder, server.url) as program:
        client.xgroup_create("orders", "billing", "0", mkstream=True)

        def acknowledge():
            if ids := read(client, 50):
                client.xack("orders", "billing", *ids)

        def add_entries():
            add(client, COUNT, "orders:dead")

        def push():
            client.rpush("jobs:failed", *range(COUNT))

        with repeating((0.01, acknowledge), (0, lambda: client.blpop("jobs", 0.1))):
            stream = address("orders", "stream")
            yield _row("a stream", program, add_entries, "orders:dead", stream, "2 s")
            yield _row("a list", program, push, "jobs:failed", address("jobs"), "", push="right")


def _on_rabbitmq(folder):
    with RabbitServer(folder / "rabbit") as server, Vhost(server) as vhost:
        vhost.declare("dead")
        vhost.channel.queue_bind("dead", "amq.fanout")
        targets = {
            "a classic queue": {"x-dead-letter-exchange": "amq.fanout"},
            "a quorum queue": {"x-dead-letter-exchange": "amq.fanout", "x-queue-type": "quorum"},
            "a queue with no dead-letter exchange": {},
        }

        def fill():
            vhost.publish("dead", *(b"%d" % n for n in range(COUNT)))
            wait_for(lambda: vhost.depth("dead") == COUNT)

        with serving(folder, vhost.url, 1) as program:
            for name, arguments in targets.items():
                vhost.declare(name, arguments)
                vhost.connect().channel().basic_consume(
                    name, lambda channel, method, *_: channel.basic_ack(method.delivery_tag)
                )
                yield _row(name, program, fill, "dead", program.queue(name)["id"], "7 s")
