"""From 4.3 a quorum queue can delay returned messages. Before that they are simply ready again."""

import pytest

from tests.support.waiting import wait_for

RETRYING = {
    "x-queue-type": "quorum",
    "x-delayed-retry-type": "all",
    "x-delayed-retry-min": 600_000,
}


def hand_back(vhost, queue, count):
    wait_for(lambda: vhost.depth(queue) >= count)
    tags = [vhost.channel.basic_get(queue)[0].delivery_tag for _ in range(count)]
    vhost.channel.basic_nack(tags[-1], multiple=True)


def test_delayed_messages_are_counted_and_take_up_room(vhost, rabbit_deck):
    vhost.declare("source")
    vhost.declare("retrying", RETRYING | {"x-max-length": 12})
    vhost.publish("source", *[b"new"] * 8)
    source, target = rabbit_deck.queue("source", ready=8), rabbit_deck.queue("retrying", ready=0)
    vhost.publish("retrying", *[b"old"] * 10)
    hand_back(vhost, "retrying", 10)
    # Asked at once, while the broker's statistics still say that the queue is empty.
    assert rabbit_deck.refused("requeue", source, to=target["id"])["code"] == "target-would-drop"
    rabbit_deck.queue("retrying", length=10, ready=0 if vhost.version >= (4, 3) else 10)
    assert rabbit_deck.do("requeue", source, to=target["id"], limit=2)["done"] == 2
    rabbit_deck.queue("retrying", length=12)


@pytest.mark.parametrize("by", ["argument", "policy"])
def test_a_search_delays_nothing(vhost, rabbit_deck, by):
    unlimited = {"x-queue-type": "quorum"}
    if vhost.version >= (4, 0):
        unlimited["x-delivery-limit"] = -1
    if by == "policy" and vhost.version >= (4, 3):
        definition = {"delayed-retry-type": "returned", "delayed-retry-min": 600_000}
        vhost.api("PUT", f"policies/{vhost.path}/p", {"pattern": ".", "definition": definition})
    vhost.declare("retrying", unlimited | (RETRYING if by == "argument" else {}))
    vhost.publish("retrying", b"a", b"b", b"c")
    queue = rabbit_deck.queue("retrying", ready=3)
    status, _ = rabbit_deck.call("POST", f"/queues/{queue['id']}/browse")
    assert status == (409 if vhost.version >= (4, 3) else 200)
    assert rabbit_deck.do("discard", queue, match="b")["done"] == 1
    wait_for(lambda: vhost.depth("retrying") == 2)
