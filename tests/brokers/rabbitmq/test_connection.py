"""Our own reading and writing of frames, against a real broker and pika's."""

import random

import pytest
from pika.adapters.utils.io_services_utils import _AsyncTransportBase

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.endpoint import parse_endpoint
from dashboard.brokers.rabbitmq.read.taking import subscribe
from dashboard.brokers.rabbitmq.session import Session

FRAME = 4096 * 2
SIZES = (1, 0, 50, FRAME - 9, FRAME - 8, FRAME - 7, 2, 2 * (FRAME - 8), 3 * FRAME, 0, 0, 7)


@pytest.mark.parametrize("read_size", [1, 13, 65_536])
def test_messages_are_the_same_however_they_are_split(vhost, monkeypatch, read_size):
    vhost.channel.exchange_declare("both", "fanout")
    for name in ("ours", "pika's"):
        vhost.declare(name)
        vhost.channel.queue_bind(name, "both")
    chance = random.Random(1)
    sent = [
        ("both", key, wire.encode({"n": "x" * n}, {}), chance.randbytes(size))
        for n, size in enumerate(SIZES if read_size > 1 else SIZES[:3])
        for key in ("", "clé", b"\xff")
    ]
    monkeypatch.setattr(_AsyncTransportBase, "_MAX_RECV_BYTES", read_size)
    arrived, endpoint = [], parse_endpoint(f"{vhost.url}&frame_max={FRAME}", "test")
    with Session(endpoint, vhost.name) as session:
        reading, publishing = session.channel(), session.channel()
        subscribe(reading, "ours", 100, arrived.append, None)
        for message in sent:
            publishing.publish(*message)
            publishing.depth("ours")  # its reply comes among the deliveries
        session.require(lambda: len(arrived) == len(sent))
    assert [(d.exchange, d.routing_key, d.wire, d.body) for d in arrived] == sent
    assert [d.tag for d in arrived] == list(range(1, len(sent) + 1))
    assert [(m.exchange, m.routing_key, p.wire, b) for m, p, b in vhost.drain("pika's")] == sent


def test_deliveries_count_as_signs_of_life(vhost):
    """The broker sends no heartbeats while it delivers, and pika closes a silent connection."""
    vhost.declare("work")
    vhost.publish("work", *[b"x" * 1000] * 50)
    arrived = []
    with Session(parse_endpoint(vhost.url, "test"), vhost.name) as session:
        channel = session.channel()
        subscribe(channel, "work", 100, arrived.append, None)
        session.require(lambda: len(arrived) == 50)
        assert channel.raw.connection.bytes_received > 50_000
