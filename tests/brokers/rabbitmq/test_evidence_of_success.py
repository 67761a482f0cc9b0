"""Healthy replays go through, whatever else is happening, and observing changes nothing."""

from itertools import count

import pytest

from tests.support.replays import Replay
from tests.support.traffic import repeating
from tests.support.waiting import wait_for


@pytest.fixture
def replay(vhost, rabbit_deck):
    with Replay(vhost, rabbit_deck) as made:
        yield made


def own_queues(vhost):
    listed = vhost.api("GET", f"queues/{vhost.path}")
    return [each["name"] for each in listed if each["name"].startswith("queuedeck.")]


@pytest.mark.parametrize("kind", ["classic", pytest.param("quorum", marks=pytest.mark.long)])
def test_copies_go_once_a_consumer_has_finished_the_messages(replay, rabbit_deck, kind):
    replay.declare("none", lambda _: True, arguments={"x-queue-type": kind})
    job = rabbit_deck.run(replay.plan())
    news = rabbit_deck.followed_up(job)
    assert (news["state"], len(replay.finished), rabbit_deck.job(job)["kept"]) == ("worked", 200, 0)


@pytest.mark.parametrize("into", ["work", "elsewhere"])
def test_other_dead_letters_are_not_taken_for_ours(replay, vhost, rabbit_deck, into):
    """They join the source while ours pass: rejected from the target, or expired from another."""

    def handle(body):
        if int(body) in range(0, 100, 10):
            vhost.publish(into, b"%d" % (1000 + int(body)))
        return int(body) < 1000

    replay.declare("source", handle)
    onward = {"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "dead"}
    vhost.declare("elsewhere", {"x-message-ttl": 0, **onward})
    job = rabbit_deck.run(replay.plan())
    news = rabbit_deck.followed_up(job)
    wait_for(lambda: vhost.depth("dead") == 10)
    assert (job["state"], news["state"], len(replay.finished)) == ("done", "worked", 200)


def test_a_trial_waits_behind_a_backlog_for_longer_than_the_window(vhost, open_deck):
    deck = open_deck(vhost.url, stale_after=1)
    with Replay(vhost, deck) as replay:
        replay.declare("source", lambda body: int(body) < 1000 or replay.pause(0.25), count=20)
        vhost.publish("work", *(b"%d" % n for n in range(1000, 1050)))
        assert deck.run(replay.plan())["done"] == 20


def test_listening_takes_nothing_from_an_alternate_exchange(replay, vhost, rabbit_deck):
    vhost.channel.exchange_declare("unrouted", "fanout")
    vhost.channel.exchange_declare("dlx", "direct", arguments={"alternate-exchange": "unrouted"})
    vhost.declare("parked")
    vhost.channel.queue_bind("parked", "unrouted")
    arguments = {"x-dead-letter-exchange": "dlx"}
    replay.declare("none", lambda _: False, arguments=arguments)
    job = rabbit_deck.run(replay.plan())
    news = rabbit_deck.followed_up(job)
    assert (news["failed"], news["went_to"], vhost.depth("parked")) == (5, ["parked"], 5)
    wait_for(lambda: not own_queues(vhost))


def test_the_private_queue_is_hidden_and_goes_when_the_real_binding_does(replay, vhost):
    replay.declare("other", lambda _: None)
    job = replay.deck.start(replay.plan())
    (name,) = wait_for(lambda: own_queues(vhost))
    replay.deck.polls()
    assert name not in [each["name"] for each in replay.deck.listing()["queues"]]
    vhost.channel.queue_unbind("parked", "dlx", "parked")
    bindings = f"exchanges/{vhost.path}/dlx/bindings/source"
    wait_for(lambda: all(each["routing_key"] != "parked" for each in vhost.api("GET", bindings)))
    replay.deck.ok("POST", f"/jobs/{job['id']}/stop")


@pytest.mark.long
def test_the_documented_rights_are_enough_and_more_are_named(vhost, open_deck):
    user = f"few-{vhost.name}"
    vhost.api("PUT", f"users/{user}", {"password": "secret", "tags": "monitoring"})
    vhost.allow(user, configure="^$", write="^(work|amq\\.default)$", read="^dead$")
    deck = open_deck(vhost.url.replace("guest:guest", f"{user}:secret"))
    with Replay(vhost, deck) as replay:
        replay.declare("other", lambda body: int(body) < 1000)
        assert deck.followed_up(deck.run(replay.plan(limit=100)))["state"] == "worked"
        numbers = count(1000)
        with repeating((0.02, lambda: vhost.publish("work", b"%d" % next(numbers)))):
            news = deck.followed_up(deck.run(replay.plan(limit=3)))
    assert (news["state"], "right to read dlx" in news["text"]) == ("unconfirmed", True)
