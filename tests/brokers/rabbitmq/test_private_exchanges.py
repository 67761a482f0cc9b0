"""The exchange that a move declares is removed after a kill, and never while it is in use."""

import pytest

from tests.support.deck import Deck
from tests.support.program import Program
from tests.support.waiting import wait_for


def private(vhost, what):
    rows = vhost.api("GET", f"{what}/{vhost.path}?disable_stats=true")
    return [row["name"] for row in rows if row["name"].startswith("queuedeck.move.")]


def start_move(vhost, deck):
    vhost.publish("source", *[b"x"] * 300)
    source, target = deck.queue("source", ready=300), deck.queue("target")
    job = deck.start(deck.plan("requeue", source, to=target["id"], rate=2))
    wait_for(lambda: deck.job(job)["done"])
    return job


@pytest.fixture(autouse=True)
def queues(vhost):
    vhost.declare("source")
    vhost.declare("target")


def test_what_a_killed_job_leaves_is_removed_unless_read_only(vhost, open_deck, tmp_path):
    vhost.channel.exchange_declare("queuedeck.move.not-ours")
    with Program(tmp_path / "killed", "serve", vhost.url) as program:
        start_move(vhost, program)
        program.child.kill()
    wait_for(lambda: not private(vhost, "queues"))
    with open_deck(vhost.url, read_only=True) as watching:
        watching.polls(3)
    assert len(private(vhost, "exchanges")) == 2
    open_deck(vhost.url)
    wait_for(lambda: private(vhost, "exchanges") == ["queuedeck.move.not-ours"])


@pytest.mark.parametrize("most_queues", [-1, 2])
def test_another_queuedeck_leaves_a_running_move_alone(vhost, rabbit_deck, tmp_path, most_queues):
    vhost.api("PUT", f"vhost-limits/{vhost.path}/max-queues", {"value": most_queues})
    job = start_move(vhost, rabbit_deck)
    assert len(private(vhost, "exchanges")) == 1
    with Deck(tmp_path / "other", [vhost.url]) as other:
        other.polls(3)
        assert sorted(each["name"] for each in other.listing()["queues"]) == ["source", "target"]
    done = rabbit_deck.job(job)["done"]
    wait_for(lambda: rabbit_deck.job(job)["done"] > done)
    rabbit_deck.ok("POST", f"/jobs/{job['id']}/stop")
    assert rabbit_deck.ended(job)["state"] == "stopped"
    wait_for(lambda: private(vhost, "exchanges") + private(vhost, "queues") == [])
