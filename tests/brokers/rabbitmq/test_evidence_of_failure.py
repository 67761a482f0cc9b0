"""Replays that go wrong: the job stops, says what happened, and loses nothing."""

import threading

import pytest

from dashboard.demo.servers import QUICK_STATISTICS, RabbitServer
from tests.support.deck import risks
from tests.support.rabbit import Vhost
from tests.support.replays import Replay, rejecting
from tests.support.traffic import repeating
from tests.support.waiting import wait_for


@pytest.fixture
def replay(vhost, rabbit_deck):
    with Replay(vhost, rabbit_deck) as made:
        yield made


@pytest.mark.parametrize("path", ["none", "unbound"])
def test_a_target_that_destroys_failures_leaves_every_message_safe(replay, rabbit_deck, path):
    replay.declare(path, rejecting)
    plan = replay.plan()
    assert any("trash keeps copies" in note for note in plan["notes"])
    job = rabbit_deck.run(plan)
    news = rabbit_deck.followed_up(job)
    assert (job["state"], job["done"], job["kept"]) == ("stopped", 5, 5)
    assert (news["state"], news["failed"], news["went_to"]) == ("bounced", 5, [])
    restoring = rabbit_deck.plan("restore", job=job["id"])
    assert risks(restoring) == ["duplicates"]
    rabbit_deck.run(restoring)
    left = replay.vhost.drain("dead")
    assert sorted(int(body) for _, _, body in left) == list(range(200))
    assert sum(method.redelivered for method, _, _ in left) <= 10, "only the preview's sample"


@pytest.mark.parametrize(
    ("path", "went_to"),
    [("source", "dead"), ("other", "parked"), ("retry", "retry"), ("default", "parked")],
)
def test_late_failures_stop_the_trial_and_say_where_they_went(replay, rabbit_deck, path, went_to):
    replay.declare(path, lambda _: rejecting(_, after=3), prefetch=5)
    job = rabbit_deck.run(replay.plan())
    assert (job["state"], job["done"], job["kept"]) == ("stopped", 5, 0)
    assert (job["follow_up"]["state"], job["follow_up"]["went_to"]) == ("bounced", [went_to])


def test_a_job_stops_when_failures_begin_after_the_trial(replay, rabbit_deck):
    replay.declare("other", lambda body: int(body) < 20)
    job = rabbit_deck.run(replay.plan(rate=20))
    news = rabbit_deck.followed_up(job)
    assert (job["state"], 20 < job["done"] < 200) == ("stopped", True)
    assert (news["finished"], news["failed"]) == (20, job["done"] - 20)


@pytest.mark.parametrize(("path", "kept"), [("other", 0), ("none", 50)])
def test_messages_that_expire_are_called_expired(replay, rabbit_deck, path, kept):
    replay.declare(path, None, count=50, arguments={"x-message-ttl": 3000})
    job = rabbit_deck.run(replay.plan())
    news = rabbit_deck.followed_up(job)
    assert (job["done"], news["state"], news["expired"]) == (50, "expired", 50)
    assert rabbit_deck.job(job)["kept"] == kept == 50 - replay.vhost.depth("parked")


def test_a_purge_is_not_success(replay, rabbit_deck):
    replay.declare("source", None, count=20)
    job = rabbit_deck.run(replay.plan())
    replay.vhost.channel.queue_purge("work")
    news = rabbit_deck.followed_up(job)
    assert (news["state"], news["unknown"]) == ("unconfirmed", 20)


@pytest.mark.parametrize("exchange", ["dlx", ""])
def test_a_consumer_that_republishes_and_acknowledges_stops_the_trial(replay, exchange):
    def give_up(body):
        replay.vhost.publish("dead", body, exchange=exchange, headers={"x-exception": "no"})
        return True

    replay.declare("source", give_up)
    job = replay.deck.run(replay.plan())
    assert (job["state"], job["done"]) == ("stopped", 5)
    assert replay.deck.followed_up(job)["state"] == ("bounced" if exchange else "unconfirmed")


def test_a_trash_too_small_for_copies_is_a_risk(vhost, open_deck):
    deck = open_deck(vhost.url, trash_mb=0.01)
    with Replay(vhost, deck) as replay:
        replay.declare("none", lambda _: True)
        plan = replay.plan(trial=False)
        assert risks(plan) == ["no-copy"]
        assert deck.run(plan)["done"] == 200
        wait_for(lambda: len(replay.finished) == 200)


def test_a_replay_to_origins_that_nothing_names_asks_for_a_target(vhost, rabbit_deck):
    vhost.declare("dead")
    vhost.publish("dead", b"a", b"b", b"c")
    problem = rabbit_deck.refused("requeue", rabbit_deck.queue("dead", ready=3), to="origin")
    assert (problem["code"], "Choose a queue" in problem["detail"]) == ("no-origin", True)


def test_a_consumer_that_polls_cannot_destroy_messages(replay, vhost, rabbit_deck):
    replay.declare("none", None, count=20)
    path = f"queues/{vhost.path}/work"
    with repeating((0.1, lambda: vhost.channel.basic_get("work", auto_ack=True))):
        wait_for(lambda: vhost.api("GET", path).get("message_stats", {}).get("get_empty", 0) > 2)
        job = rabbit_deck.run(replay.plan(trial=False))
    assert job["kept"] == 20


def test_other_traffic_does_not_hide_a_small_purge(replay, vhost, rabbit_deck):
    released = threading.Event()
    replay.declare("none", lambda _: released.wait(), count=2)
    vhost.publish("work", b"first")
    job = rabbit_deck.run(replay.plan())
    vhost.channel.queue_purge("work")
    released.set()
    with repeating((0.3, lambda: vhost.publish("work", b"other"))):
        news = rabbit_deck.followed_up(job)
    assert (news["state"], rabbit_deck.job(job)["kept"]) == ("unconfirmed", 2)


def test_a_failure_that_is_republished_in_another_form_is_not_success(replay, vhost, rabbit_deck):
    replay.declare("source", lambda body: not vhost.publish("dead", body + b"!", exchange="dlx"))
    job = rabbit_deck.run(replay.plan())
    assert (job["done"], rabbit_deck.followed_up(job)["state"]) == (5, "unconfirmed")


def test_what_a_job_published_is_counted_before_its_channel_and_exchange_go(tmp_path, open_deck):
    """Uncounted, it would hide a purge. RabbitMQ discards such counts, usually every 2 minutes."""
    server = RabbitServer(tmp_path / "rabbit", QUICK_STATISTICS)
    server.env["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"] += " -rabbit core_metrics_gc_interval 20"
    with (
        server,
        Vhost(server) as vhost,
        open_deck(vhost.url) as deck,
        Replay(vhost, deck) as replay,
    ):
        replay.declare("none", lambda _: None, count=0)
        for key in ("work", "another"):  # by the default exchange, and by a private one
            died = {"x-death": [{"queue": "work", "reason": "rejected", "routing-keys": [key]}]}
            vhost.publish("dead", b"a", b"b", headers=died)
            wait_for(lambda: vhost.depth("dead") == 2)
            deck.run(replay.plan())
        wait_for(lambda: published_to_work(vhost) == 4)
        wait_for(lambda: "queuedeck.move" not in str(vhost.api("GET", f"exchanges/{vhost.path}")))


def published_to_work(vhost):
    return vhost.api("GET", f"queues/{vhost.path}/work").get("message_stats", {}).get("publish")
