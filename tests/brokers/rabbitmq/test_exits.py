"""How messages leave real queues, with the broker's statistics at their default of 5 s."""

import time

import pytest

from dashboard.demo.servers import RabbitServer
from tests.support.rabbit import Vhost
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

KINDS = ("classic", "quorum")
WAYS = ("drained", "purged", "rejected", "auto", "expired", "pushed-out", "declared-again", "ours")
TO_DLQ = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dlq"}
ARGUMENTS = {"expired": TO_DLQ, "pushed-out": {"x-max-length": 100}}


@pytest.fixture
def server(tmp_path):
    with RabbitServer(tmp_path / "rabbit") as own:
        yield own


def exits_of(deck):
    """Finished, dropped and unproven, by the queue's name."""
    queues = deck.services.monitor.poller("main").snapshot.queues.values()
    known = ((queue.name, queue.figures.exits) for queue in queues if queue.figures.exits)
    return {name: (exits.finished, exits.dropped, exits.unproven) for name, exits in known}


def consume(vhost, queue, handle, **options):
    channel = vhost.connect().channel()
    channel.basic_qos(prefetch_count=10)
    channel.basic_consume(
        queue, lambda own, method, *_: handle(own, method.delivery_tag), **options
    )


def acknowledge(channel, tag):
    time.sleep(0.01)
    channel.basic_ack(tag)


def test_each_way_of_leaving_is_told_from_the_others(server, open_deck):
    with Vhost(server) as vhost:
        vhost.declare("dlq")
        names = [f"{kind}.{way}" for kind in KINDS for way in WAYS]
        for kind in KINDS:
            for way in WAYS:
                vhost.declare(f"{kind}.{way}", {"x-queue-type": kind, **ARGUMENTS.get(way, {})})
                vhost.publish(f"{kind}.{way}", *[b"x"] * (0 if way == "expired" else 100))
        deck = open_deck(vhost.url, interval=2)
        wait_for(lambda: exits_of(deck).keys() >= set(names))
        deck.polls(4)  # the counters must be known as they were before anything left
        busy = [name for name in names if name.endswith(("drained", "purged"))]
        producer = vhost.connect().channel()
        with repeating((0.1, lambda: [producer.basic_publish("", name, b"y") for name in busy])):
            for kind in KINDS:
                deck.queue(f"{kind}.ours", ready=100)
                vhost.channel.queue_purge(f"{kind}.purged")
                consume(vhost, f"{kind}.drained", acknowledge)
                consume(vhost, f"{kind}.rejected", lambda own, tag: own.basic_reject(tag, False))
                consume(vhost, f"{kind}.auto", lambda *_: None, auto_ack=True)
                vhost.publish(f"{kind}.expired", *[b"x"] * 30, expiration="1")
                vhost.publish(f"{kind}.pushed-out", *[b"x"] * 40)
                vhost.channel.queue_delete(f"{kind}.declared-again")
                vhost.declare(f"{kind}.declared-again", {"x-queue-type": kind})
                deck.do("discard", deck.queue(f"{kind}.ours"))

            def are_counted():
                exits = exits_of(deck)
                for kind in KINDS:
                    assert exits[f"{kind}.drained"][0] > 150
                    assert exits[f"{kind}.purged"][1] >= 20
                    assert exits[f"{kind}.rejected"] == (0, 0, 100)
                    assert exits[f"{kind}.auto"] == exits[f"{kind}.ours"] == (0, 0, 100)
                    assert exits[f"{kind}.expired"] == (0, 30, 0)
                    assert exits[f"{kind}.pushed-out"] == (0, 40, 0)
                    assert exits[f"{kind}.declared-again"] == (0, 100, 0)
                return exits

            exits = wait_for(are_counted)
        assert [exits[f"{kind}.drained"][1:] for kind in KINDS] == [(0, 0), (0, 0)]
        assert [exits[f"{kind}.purged"][0] for kind in KINDS] == [0, 0]
        deck.close()
