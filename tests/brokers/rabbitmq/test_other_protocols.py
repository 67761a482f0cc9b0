"""Messages from RabbitMQ's own AMQP 1.0 client, which Queuedeck takes over AMQP 0-9-1."""

from contextlib import closing
from dataclasses import replace
from queue import Queue

import pytest
import rabbitmq_amqp_python_client as amqp1
from rabbitmq_amqp_python_client.publisher import PublisherBuilder

from tests.support.deck import counts, risks
from tests.support.rabbit import Tenant
from tests.support.waiting import wait_for

PROPERTIES = amqp1.Properties(
    message_id=7, subject="paid", group_id="g", group_sequence=3, creation_time=1_700_000_000_123
)


@pytest.fixture
def connection(vhost, monkeypatch):
    if vhost.version < (4, 0):  # the plugin has addresses of its own
        monkeypatch.setattr(PublisherBuilder, "address", lambda _: "/amq/queue/source")
    where = {"host": "127.0.0.1", "port": vhost.server.port, "virtual_host": vhost.name}
    with closing(amqp1.Connection(amqp1.ConnectionParameters(**where))) as opened:
        yield opened
    vhost.api("DELETE", f"auth/attempts/{vhost.api('GET', 'nodes')[0]['name']}")


def publish(connection, count, properties):
    message = amqp1.Message(b"body", header=amqp1.Header(durable=True), properties=properties)
    publisher = connection.publisher_builder().queue("source").build()
    for _ in range(count):
        publisher.publish(message)


def received(connection, queue):
    messages = Queue()
    builder = connection.consumer_builder().queue(queue)
    builder.message_handler(lambda _, message: messages.put(message)).build()
    return messages.get(timeout=30)


def test_a_move_keeps_the_message_whole_or_names_what_changes(vhost, rabbit_deck, connection):
    vhost.declare("source")
    vhost.declare("target")
    # The plugin of 3.10 crashes the connection of any AMQP 0-9-1 client on a numeric id.
    publish(connection, 2, replace(PROPERTIES, message_id=7 if vhost.version >= (4, 0) else "7"))
    source, target = rabbit_deck.queue("source", ready=2), rabbit_deck.queue("target")
    plan = rabbit_deck.plan("requeue", source, to=target["id"], limit=1)
    assert counts(rabbit_deck.run(plan)) == {"done": 1}
    if vhost.version < (4, 0):  # its sections travel in headers
        (_, moved, _), (_, stayed, _) = *vhost.drain("target"), *vhost.drain("source")
        assert (risks(plan), vars(moved)) == ([], vars(stayed))
        assert "x-amqp-1.0-properties" in moved.headers
        return
    assert risks(plan) == risks(rabbit_deck.plan("discard", source)) == ["converts"]
    assert risks(rabbit_deck.plan("discard", source, permanent=True)) == ["permanent"]
    wait_for(lambda: vhost.depth("source") == 1)
    moved, stayed = (received(connection, name).properties for name in ("target", "source"))
    assert stayed == PROPERTIES  # though it was looked at
    assert moved == amqp1.Properties(message_id="7", group_id="g", creation_time=1_700_000_000_000)
    for change in ("subject", "group-sequence", "numeric id", "creation-time"):
        assert change in plan["risks"][0]["text"]


@pytest.mark.parametrize("has_tag", [True, False])
def test_a_small_queue_shows_by_its_size_how_it_was_filled(vhost, open_deck, connection, has_tag):
    for name in ("source", "plain", "target"):
        vhost.declare(name)
    for name in ("source", "plain"):
        vhost.publish(name, *[b"body"] * 20, message_id="7", headers={"trace": "abc"})
    wait_for(lambda: vhost.depth("source") == 20)
    publish(connection, 1, replace(PROPERTIES, message_id="7"))  # behind the sample
    for name, count in (("source", 21), ("plain", 20)):
        path = f"queues/{vhost.path}/{name}"
        wait_for(lambda p=path, n=count: vhost.api("GET", p).get("messages_ready") == n)
    deck = open_deck(vhost.url if has_tag else Tenant(vhost).url)
    for selection in ({}, {"match": "body"}):
        mixed, plain = (
            deck.plan("requeue", deck.queue(name), to=deck.queue("target")["id"], **selection)
            for name in ("source", "plain")
        )
        assert risks(mixed) == (["converts"] if vhost.version >= (4, 0) else [])
        assert (risks(plain), "AMQP 1.0" in str(plain["notes"])) == ([], False)


def test_a_user_who_cannot_tell_is_asked(vhost, open_deck, connection):
    vhost.declare("source", {"x-queue-type": "quorum"})
    publish(connection, 1, replace(PROPERTIES, message_id="7"))  # as another user
    deck = open_deck(Tenant(vhost).url)
    plan = deck.plan("discard", deck.queue("source", ready=1))
    assert ("converts" in risks(plan)) is (vhost.version >= (4, 0))
    assert "MQTT" not in str(plan["risks"])  # the broker does not listen for it
