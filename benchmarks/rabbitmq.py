"""Freshness against the management API, and a move against the shovel, on default settings."""

import random
import statistics
import time

from benchmarks.measuring import serving, timed
from dashboard.demo.servers import RabbitServer
from tests.support.rabbit import Vhost
from tests.support.waiting import wait_for


def freshness(folder):
    with RabbitServer(folder / "rabbit") as server, Vhost(server) as vhost:
        vhost.declare("work")
        with serving(folder, vhost.url, 1) as program:
            askers = {
                "ours": lambda: program.listing()["queues"][0]["ready"],
                "theirs": lambda: vhost.api("GET", f"queues/{vhost.path}")[0].get("messages_ready"),
            }
            wait_for(lambda: askers["theirs"]() == 0)
            delays, chance = {name: [] for name in askers}, random.Random(1)
            for count in range(1, 11):
                time.sleep(chance.uniform(0, 2))
                vhost.publish("work", b"x")
                sent_at = time.perf_counter()
                while late := [name for name in askers if len(delays[name]) < count]:
                    for name in late:
                        if askers[name]() == count:
                            delays[name].append(time.perf_counter() - sent_at)
                    time.sleep(0.05)
    ours, theirs = map(statistics.mean, delays.values())
    yield (
        "Until a new RabbitMQ message is counted",
        f"{ours:.1f} s",
        f"management API {theirs:.1f} s",
        f"{theirs / ours:.1f}× sooner",
        "2× (4×)",
    )


def move(folder):
    shapes = (
        ("20,000 persistent messages of 1 KB", 20_000, 1000, None, "0.5× (1×)"),
        ("5,000 of 20 KB with headers", 5000, 20_000, {"a": 1, "trace": "x" * 50}, ""),
    )
    with (
        RabbitServer(folder / "rabbit", plugins=["rabbitmq_shovel"]) as server,
        Vhost(server) as vhost,
    ):
        vhost.declare("source"), vhost.declare("target")
        with serving(folder, vhost.url, 2) as program:
            source, target = (program.queue(name, consumers=0) for name in ("source", "target"))
            uri = f"amqp:///{vhost.path}"
            shovel = {
                "src-uri": uri,
                "src-queue": "source",
                "dest-uri": uri,
                "dest-queue": "target",
                "ack-mode": "on-confirm",
            }

            def with_shovel(count):
                vhost.api("PUT", f"parameters/shovel/{vhost.path}/move", {"value": shovel})
                wait_for(lambda: vhost.depth("target") == count)

            def consumers_of_source():
                return vhost.channel.queue_declare("source", passive=True).method.consumer_count

            def with_ours(count):
                job = program.start(program.plan("requeue", source, to=target["id"]))
                wait_for(lambda: vhost.depth("target") == count)
                assert program.ended(job)["state"] == "done"

            for shape, count, size, headers, goal in shapes:
                seconds = {with_ours: [], with_shovel: []}
                for mover in (*seconds,) * 5:
                    vhost.publish("source", *[b"x" * size] * count, headers=headers)
                    wait_for(lambda count=count: vhost.depth("source") == count)
                    time.sleep(1)  # until the broker has written them
                    seconds[mover].append(timed(lambda mover=mover, count=count: mover(count))[0])
                    program.queue("source", length=0)
                    assert (vhost.depth("source"), vhost.depth("target")) == (0, count)
                    if mover is with_shovel:
                        vhost.api("DELETE", f"parameters/shovel/{vhost.path}/move")
                        wait_for(lambda: not consumers_of_source())
                        vhost.channel.queue_purge("source")  # what it had not yet acknowledged
                    vhost.channel.queue_purge("target")
                ours, theirs = (count / statistics.median(each) for each in seconds.values())
                yield (
                    f"Requeue {shape}, plan and job",
                    f"{ours:,.0f}/s",
                    f"shovel {theirs:,.0f}/s",
                    f"{ours / theirs:.2f}×",
                    goal,
                )
