"""A publish says where its messages go, and what their delay and priority mean there."""

import json

import pytest

from dashboard.brokers.rabbitmq.change import forecast
from tests.support.deck import address, risks
from tests.support.waiting import wait_for


def onward(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def published(deck, place, **fields):
    """What the preview said, which the job must say too."""
    plan = deck.plan("publish", place, **{"body": "x"} | fields)
    job = deck.run(plan)
    assert job["state"] == "done", job
    return " ".join(note for note in plan["notes"] if note in job["detail"])


def exchange(vhost, name, key):
    return address(name, "exchange", vhost.name) | {"routing_key": key}


def test_on_a_plain_queue_a_delay_is_an_expiry(vhost, rabbit_deck):
    vhost.declare("plain")
    said = published(rabbit_deck, rabbit_deck.queue("plain"), delay_ms=300)
    assert "0.3 s is an expiry, not a delay" in said
    assert "dropped, as there is no dead-letter exchange" in said
    wait_for(lambda: vhost.depth("plain") == 0)


def test_on_a_work_queue_a_delay_is_an_expiry(vhost, rabbit_deck):
    vhost.declare("next")
    vhost.declare("work", onward("next"))
    got = []
    vhost.connect().channel().basic_consume("work", lambda *each: got.append(each), auto_ack=True)
    said = published(rabbit_deck, rabbit_deck.queue("work"), delay_ms=600_000)
    assert "10 min is an expiry, not a delay" in said
    assert "dead-lettered to next" in said
    wait_for(lambda: got)


def test_a_queues_ttl_caps_a_delay(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.declare("wait", onward("work") | {"x-message-ttl": 1000})
    said = published(rabbit_deck, rabbit_deck.queue("wait"), delay_ms=900_000)
    assert "caps 15 min at 1 s" in said
    assert "1 s is a delay: the message waits, and is then dead-lettered to work" in said
    wait_for(lambda: vhost.depth("work") == 1)


def test_a_short_delay_waits_behind_a_long_one(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.declare("wait", onward("work"))
    queue = rabbit_deck.queue("wait")
    assert "behind" not in published(rabbit_deck, queue, delay_ms=600_000)
    assert "waits behind the 1 already there" in published(rabbit_deck, queue, delay_ms=1)
    assert (vhost.depth("wait"), vhost.depth("work")) == (2, 0)


def test_a_delay_that_leads_nowhere_is_an_expiry(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.channel.queue_bind("work", "amq.direct", "other")
    vhost.declare("wait", {"x-dead-letter-exchange": "amq.direct"})
    said = published(rabbit_deck, rabbit_deck.queue("wait"), delay_ms=9000)
    assert "dropped, as no binding of amq.direct matches 'wait'" in said


def test_the_lines_of_a_file_are_covered(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.declare("wait", onward("work"))
    lines = "\n".join(
        json.dumps({"body": "x", "properties": {"expiration": delay, "priority": 2}})
        for delay in ("600000", "5000")
    )
    said = published(rabbit_deck, rabbit_deck.queue("wait"), body=None, lines=lines)
    for words in ("5 s to 10 min is a delay", "behind those sent before it", "2 is ignored"):
        assert words in said


@pytest.mark.parametrize(
    ("arguments", "priority", "words"),
    [
        ({}, 9, "q has no priorities, so priority 9 is ignored."),
        ({"x-max-priority": 5}, 200, "q caps priority 200 at 5."),
        ({"x-max-priority": 5}, 5, ""),
        ({"x-queue-type": "stream"}, 9, "q has no priorities, so priority 9 is ignored."),
    ],
)
def test_a_priority_may_be_ignored_or_capped(vhost, rabbit_deck, arguments, priority, words):
    vhost.declare("q", arguments)
    assert published(rabbit_deck, rabbit_deck.queue("q"), priority=priority) == words


def test_a_quorum_queues_priorities_depend_on_the_version(vhost, rabbit_deck):
    vhost.declare("q", {"x-queue-type": "quorum"})
    vhost.publish("q", b"plain")
    said = published(rabbit_deck, rabbit_deck.queue("q", ready=1), priority=200)
    overtook = vhost.drain("q")[0][2] == b"x"
    assert overtook == ("is ignored" not in said)
    assert ("caps priority 200 at 31" in said) == (vhost.version >= (4, 3))


@pytest.mark.parametrize("by", ["argument", "policy"])
def test_an_alternate_exchange_is_named(vhost, rabbit_deck, by):
    alternate = {"alternate-exchange": "spare"}
    vhost.channel.exchange_declare("spare", "fanout")
    vhost.channel.exchange_declare("orders", "topic", arguments=alternate if by != "policy" else {})
    if by == "policy":
        policy = {"pattern": "^orders$", "definition": alternate}
        vhost.api("PUT", f"policies/{vhost.path}/spare", policy)
    for queue, source in (("work", "orders"), ("unrouted", "spare")):
        vhost.declare(queue)
        vhost.channel.queue_bind(queue, source, "order.*")
    said = published(rabbit_deck, exchange(vhost, "orders", "order.paid"), priority=3)
    assert said.startswith("orders routes 'order.paid' to work. work has no priorities")
    said = published(rabbit_deck, exchange(vhost, "orders", "odrer.paid"))
    assert ("alternate exchange spare" in said, said.endswith("to unrouted.")) == (True, True)
    assert (vhost.depth("work"), vhost.depth("unrouted")) == (1, 1)


def test_a_route_that_depends_on_headers_is_not_promised(vhost, rabbit_deck):
    for queue in ("a", "b"):
        vhost.declare(queue)
        vhost.channel.queue_bind(queue, "amq.headers", arguments={"to": queue})
    said = published(rabbit_deck, exchange(vhost, "amq.headers", ""), headers={"to": "a"})
    assert "may reach a and b" in said


def test_a_full_queue_behind_an_exchange_is_a_risk(vhost, rabbit_deck):
    vhost.declare("full", {"x-max-length": 2})
    vhost.channel.queue_bind("full", "amq.fanout")
    vhost.publish("full", b"old")
    rabbit_deck.queue("full", ready=1)
    place = exchange(vhost, "amq.fanout", "")
    assert risks(rabbit_deck.plan("publish", place, body="x")) == []
    assert risks(rabbit_deck.plan("publish", place, body="x", count=2)) == ["permanent"]


def test_a_full_queue_is_a_risk_behind_any_number_of_keys_and_queues(
    vhost, rabbit_deck, monkeypatch
):
    monkeypatch.setattr(forecast, "_MOST_QUEUES", 1)
    for name, most in (("roomy", 1000), ("small", 210)):
        vhost.declare(name, {"x-max-length": most})
    vhost.channel.queue_bind("small", "amq.topic", "order.*")
    wait_for(lambda: rabbit_deck.queue("small")["policy"] and rabbit_deck.queue("roomy")["policy"])
    lines = "\n".join(f'{{"body": "x", "routing_key": "order.{n}"}}' for n in range(211))
    assert risks(rabbit_deck.plan("publish", exchange(vhost, "amq.topic", ""), lines=lines)) == [
        "permanent"
    ]
    for name in ("roomy", "small"):
        vhost.channel.queue_bind(name, "amq.fanout")
    plan = rabbit_deck.plan("publish", exchange(vhost, "amq.fanout", ""), body="x")
    assert risks(plan) == ["unknown-settings"]  # only one of the two was checked


def test_limits_that_cannot_be_read_are_a_risk(vhost, open_deck):
    vhost.declare("full", {"x-max-length": 1})
    deck = open_deck(f"{vhost.amqp_url}?management=off&queue=full")
    for place in (deck.queue("full"), exchange(vhost, "amq.fanout", "")):
        assert risks(deck.plan("publish", place, body="x")) == ["unknown-settings"]


def test_a_restore_to_a_queue_whose_limits_cannot_be_read_keeps_its_copies(vhost, open_deck):
    vhost.declare("work")
    vhost.publish("work", b"x")
    with open_deck(vhost.url) as deck:
        discard = deck.do("discard", deck.queue("work", ready=1))
    deck = open_deck(f"{vhost.amqp_url}?management=off&queue=work")
    plan = deck.plan("restore", job=discard["id"])
    assert (risks(plan), deck.run(plan)["done"]) == (["unknown-settings"], 1)
    assert (vhost.depth("work"), deck.job(discard)["kept"]) == (1, 1)
