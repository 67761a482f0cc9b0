"""RabbitMQ requeues on default settings, against the shovel and a client that checks nothing."""

import statistics
import time
from collections import deque
from functools import partial

from benchmarks.measuring import serving, timed
from benchmarks.messages import finish
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.sending import WINDOW
from dashboard.brokers.rabbitmq.endpoint import parse_endpoint
from dashboard.brokers.rabbitmq.read.taking import subscribe
from dashboard.brokers.rabbitmq.session import Session
from dashboard.demo.servers import RabbitServer
from tests.support.rabbit import Vhost
from tests.support.waiting import wait_for

THIRTY = {"order.id": 15}  # selects 30 or 31 of the dead letters, spread over the whole queue


def _session(vhost):
    return Session(parse_endpoint(vhost.url, "the benchmark"), vhost.name)


def _fill(vhost, queue, bodies, headers):
    properties = wire.encode(headers, {})
    with _session(vhost) as session:
        channel = session.channel()
        for body in bodies:
            channel.publish("", queue, properties, body)
        wait_for(lambda: channel.depth(queue)[0] == len(bodies))
    time.sleep(1)  # until the broker has written them


def fill_with_dead_letters(vhost, queue, count):
    died = {"x-death": [{"queue": "q1", "reason": "rejected", "routing-keys": ["key.1"]}]}
    _fill(
        vhost, queue, [b'{"order": {"id": %d}}' % (n % (count // 30)) for n in range(count)], died
    )


def _bare_move(vhost, count):
    """The least that any client must do: the same window, with no plan, record or evidence."""
    with _session(vhost) as session:
        reading, publishing, arrived = session.channel(), session.channel("publishing"), deque()

        def acknowledge(frame):
            reading.raw.basic_ack(frame.method.delivery_tag, frame.method.multiple)

        publishing.call("confirm_delivery", ack_nack_callback=acknowledge)
        subscribe(reading, "source", WINDOW, arrived.append, None)
        for _ in range(count):
            session.require(lambda: arrived)
            delivery = arrived.popleft()
            publishing.publish("", "target", delivery.wire, delivery.body)
        session.require(lambda: publishing.depth("target")[0] == count)


def _bare_look(vhost, queue, count):
    """Takes every message and hands it back, reading none."""
    with _session(vhost) as session:
        channel, arrived = session.channel(), []
        consumer = subscribe(channel, queue, 0, arrived.append, None)
        session.require(lambda: len(arrived) == count)
        channel.cancel(consumer)
        channel.raw.basic_nack(count, multiple=True)
        wait_for(lambda: channel.depth(queue)[0] == count)


def move(folder):
    shapes = (
        ("20,000 persistent messages of 1 KB", 20_000, 1000, {}),
        ("5,000 of 20 KB with headers", 5000, 20_000, {"a": 1, "trace": "x" * 50}),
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

            for shape, count, size, headers in shapes:
                seconds = {with_ours: [], with_shovel: [], partial(_bare_move, vhost): []}
                for mover in (*seconds,) * 5:
                    _fill(vhost, "source", [b"x" * size] * count, headers)
                    seconds[mover].append(timed(partial(mover, count))[0])
                    assert vhost.depth("target") == count
                    if mover is with_ours:
                        assert vhost.depth("source") == 0
                    if mover is with_shovel:
                        vhost.api("DELETE", f"parameters/shovel/{vhost.path}/move")
                    wait_for(lambda: not consumers_of_source())
                    vhost.channel.queue_purge("source")  # what a peer had not yet acknowledged
                    vhost.channel.queue_purge("target")
                    program.queue("source", length=0)
                ours, theirs, bare = (count / statistics.median(each) for each in seconds.values())
                yield (
                    f"Requeue {shape}, plan and job",
                    f"{ours:,.0f}/s",
                    f"shovel {theirs:,.0f}/s; a bare client {bare:,.0f}/s",
                    f"{ours / theirs:.2f}×; {ours / bare:.2f}×",
                    "0.7× (1×)",
                )


def dead_letters(folder, count=50_000):
    """RabbitMQ 3.10 gets slower at a queue that has been gone through, so both cases are timed."""
    with RabbitServer(folder / "rabbit") as server, Vhost(server) as vhost:
        vhost.declare("q1")
        with serving(folder, vhost.url, 1) as program:

            def with_ours(name):
                plan = program.plan("requeue", program.queue(name), to="origin", where=THIRTY)
                assert finish(program, plan)["done"] == vhost.depth("q1") >= 30

            def with_two_looks(name):
                _bare_look(vhost, name, count), _bare_look(vhost, name, count)

            for looks in (0, 3):
                seconds = []
                for work in (with_ours, with_two_looks):
                    vhost.declare(name := f"dead.{looks}.{len(seconds)}")
                    fill_with_dead_letters(vhost, name, count)
                    for _ in range(looks):
                        _bare_look(vhost, name, count)
                    path = f"queues/{vhost.path}/{name}"
                    wait_for(lambda p=path: vhost.api("GET", p).get("messages_ready") == count)
                    program.queue(name, ready=count)
                    seconds.append(timed(partial(work, name))[0])
                    vhost.channel.queue_delete(name), vhost.channel.queue_purge("q1")
                yield (
                    f"Requeue 30 of {count:,} dead letters after {looks} searches, plan and job",
                    f"{seconds[0]:.1f} s",
                    f"two passes by a bare client {seconds[1]:.1f} s",
                    f"{seconds[1] / seconds[0]:.2f}×",
                    "4 s (2 s)",
                )
