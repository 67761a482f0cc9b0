"""Closing a consumer's connection does what its preview says."""

import pytest

from tests.support.deck import risks
from tests.support.waiting import wait_for

QUORUM = {"x-queue-type": "quorum"}
TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


def hold(vhost, deck, arguments, count=3):
    """Has a consumer of `work` hold some messages. Gives its channel and a request to close it."""
    vhost.declare("dead")
    vhost.declare("work", arguments)
    channel, held = vhost.connect().channel(), []
    channel.basic_qos(prefetch_count=count)
    channel.basic_consume("work", lambda *delivery: held.append(delivery))
    for number in range(count):
        vhost.publish("work", b"held")
        wait_for(lambda number=number: len(held) > number)
    deck.queue("work", in_flight=count)
    (name,) = wait_for(
        lambda: [s["connection"] for s in deck.queue("work")["subscribers"] if s["connection"]]
    )
    return channel, ("close-connection", deck.queue("work")), {"connection": name}


def test_messages_that_nothing_limits_are_ready_again(vhost, rabbit_deck):
    _, action, fields = hold(vhost, rabbit_deck, {})
    plan = rabbit_deck.plan(*action, **fields)
    assert (risks(plan), plan["notes"][1:]) == (
        [],
        ["3 messages of work will be ready for other consumers again."],
    )
    rabbit_deck.run(plan)
    wait_for(lambda: vhost.depth("work") == 3)


def test_messages_on_their_last_delivery_are_not_promised_back(vhost, rabbit_deck):
    _, action, fields = hold(vhost, rabbit_deck, QUORUM | TO_DEAD | {"x-delivery-limit": 0})
    plan = rabbit_deck.plan(*action, **fields)
    for said in (" ".join(plan["notes"]), rabbit_deck.run(plan)["detail"]):
        assert "every message that this connection holds is dead-lettered to dead" in said
        assert "ready" not in said
    wait_for(lambda: vhost.depth("dead") == 3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (QUORUM | {"x-delivery-limit": 2}, "last delivery, which may be every one, is dropped"),
        (
            QUORUM | {"x-delivery-limit": 2, "x-dead-letter-exchange": "amq.direct"},
            "dropped, as no queue is bound to amq.direct",
        ),
        ({"x-message-ttl": 60_000}, "older than the TTL of work, 60 s, is dropped"),
        ({"x-max-length": 2}, "each message over its limit is dropped"),
        ({"x-expires": 60_000}, "deleted with its messages once unused for 60 s"),
    ],
)
def test_every_way_to_lose_what_it_holds_is_a_risk(vhost, rabbit_deck, arguments, words):
    _, action, fields = hold(vhost, rabbit_deck, arguments)
    (risk,) = rabbit_deck.plan(*action, **fields)["risks"]
    assert (risk["code"], words in risk["text"]) == ("permanent", True)


def test_a_limit_set_after_the_preview_keeps_the_connection_open(vhost, rabbit_deck):
    channel, action, fields = hold(vhost, rabbit_deck, {})
    plan = rabbit_deck.plan(*action, **fields)
    policy = {"pattern": "^work", "definition": {"max-length": 1}}
    vhost.api("PUT", f"policies/{vhost.path}/cap", policy)
    assert "Since the preview" in rabbit_deck.run(plan)["detail"]
    assert channel.queue_declare("work", passive=True).method.consumer_count == 1


def test_an_exclusive_queue_that_it_does_not_consume_is_not_deleted_with_it(vhost, rabbit_deck):
    channel, action, fields = hold(vhost, rabbit_deck, {})
    channel.queue_declare("replies", exclusive=True)
    vhost.publish("replies", b"x")
    rabbit_deck.queue("replies", ready=1, consumers=0)
    assert rabbit_deck.refused(*action, **fields)["code"] == "would-delete"
