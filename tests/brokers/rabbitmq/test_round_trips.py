"""What work costs at a distance, in round trips."""

import threading

import pika.channel
import pytest

from dashboard.brokers.rabbitmq.session import Channel
from tests.support.deck import counts
from tests.support.far_rabbit import FarVhost
from tests.support.waiting import wait_for

LIMITED = {"x-queue-type": "quorum", "x-delivery-limit": 1}
LETTERS = {"basic_get": "g", "publish": "p", "basic_ack": "a", "queue_declare": "d"}


@pytest.fixture
def far(vhost):
    with FarVhost(vhost, delay=0.015) as own:
        yield own


@pytest.fixture
def sent(monkeypatch):
    """A letter for each method that a job sends. The proxy cannot tell which overlap."""
    letters = []

    def noting(owner, name):
        method = getattr(owner, name)

        def note(*arguments, **options):
            if threading.current_thread().name.startswith("job"):
                letters.append(LETTERS[name])
            return method(*arguments, **options)

        return note

    for name in LETTERS:
        owner = Channel if name == "publish" else pika.channel.Channel
        monkeypatch.setattr(owner, name, noting(owner, name))
    return letters


def test_a_poll_costs_no_more_for_more_queues(vhost, far, open_deck):
    for number in range(60):
        vhost.declare(f"q{number}", {"x-dead-letter-exchange": "amq.fanout"})
    deck = open_deck(far.url, interval=3600)  # so the first poll, which reads everything, alone
    assert len(deck.listing()["queues"]) == 60
    assert far.http.round_trips <= 12
    assert far.amqp.round_trips == 0


@pytest.mark.parametrize(
    ("action", "target_arguments"),
    [("requeue", {}), ("requeue", {"x-max-length": 1000}), ("discard", {})],
)
@pytest.mark.long
def test_a_limited_quorum_queue_costs_one_for_each_message(
    vhost, far, open_deck, sent, action, target_arguments
):
    bodies = [b"%d" % number for number in range(40)]
    vhost.declare("source", LIMITED), vhost.declare("target", target_arguments)
    vhost.publish("source", *bodies)
    deck = open_deck(far.url, interval=0.5)
    to = {"to": deck.queue("target")["id"]} if action == "requeue" else {}
    plan = deck.plan(action, deck.queue("source", ready=40), **to)
    job = deck.run(plan)
    assert counts(job) == {"done": 40}
    methods = "".join(sent)
    # An acknowledgement straight after a publish shows that its confirm was waited for alone.
    assert methods.count("g") + methods.count("d") + methods.count("pa") <= 1.75 * 40, methods
    assert "gg" not in methods, "Two were taken before the first was dealt with."
    if action == "discard":
        assert deck.plan("restore", job=job["id"])["risks"] == []
    else:
        assert [body for *_, body in vhost.drain("target")] == bodies
    wait_for(lambda: not vhost.depth("source"))


@pytest.mark.parametrize(("selection", "done"), [({}, 4000), ({"match": "7."}, 400)])
def test_a_discard_costs_one_for_many_messages(vhost, far, open_deck, selection, done):
    vhost.declare("source")
    vhost.publish("source", *(b"%d." % number for number in range(4000)))
    deck = open_deck(far.url, interval=0.5)
    plan = deck.plan("discard", deck.queue("source", ready=4000), **selection)
    before = far.amqp.round_trips
    assert counts(deck.run(plan)) == {"done": done}
    assert far.amqp.round_trips - before <= 70


def test_a_large_move_from_far_away_has_a_wider_window_and_says_so(vhost, far, open_deck):
    vhost.declare("source"), vhost.declare("target")
    vhost.publish("source", *[b"x"] * 5001)
    deck = open_deck(far.url, interval=0.5)
    source, to = deck.queue("source", ready=5001), deck.queue("target")["id"]
    assert "in flight" not in str(deck.plan("requeue", source, to=to, limit=5000)["notes"])
    plan = deck.plan("requeue", source, to=to)
    assert "up to 500 messages are in flight" in str(plan["notes"])
    assert counts(deck.run(plan)) == {"done": 5001}
    assert (vhost.depth("source"), vhost.depth("target")) == (0, 5001)
