"""A full quorum queue that rejects publishes may not take back a message that was taken out."""

import pytest

from tests.support.waiting import wait_for

FULL = {
    "x-queue-type": "quorum",
    "x-delivery-limit": 5,
    "x-max-length": 10,
    "x-overflow": "reject-publish",
}


def fill(vhost, count):
    """One at a time, since such a queue lets in a burst, and then one more than its limit."""
    for number in range(vhost.depth("full"), count):
        vhost.publish("full", b"m%d" % number)
        wait_for(lambda number=number: vhost.depth("full") > number)


def filled(vhost, deck, count, arguments=FULL):
    vhost.declare("full", arguments)
    fill(vhost, count)
    return deck.queue("full", ready=count)


def test_what_needs_its_tail_is_refused_beforehand(vhost, rabbit_deck):
    queue = filled(vhost, rabbit_deck, 11)
    for action, fields in (
        ("rotate", {"match": "m3"}),
        ("rotate", {}),
        ("discard", {"match": "m3"}),
        ("requeue", {}),
    ):
        assert "might not take back" in rabbit_deck.refused(action, queue, **fields)["detail"]
    vhost.declare("roomy")
    assert rabbit_deck.do("requeue", queue, to=rabbit_deck.queue("roomy")["id"])["done"] == 11


def test_one_just_at_its_limit_can_be_searched(vhost, rabbit_deck):
    job = rabbit_deck.do("rotate", filled(vhost, rabbit_deck, 10), match="m3")
    assert (job["state"], len(job["found"]), job["kept"], vhost.depth("full")) == ("done", 1, 0, 10)


def test_one_that_fills_after_the_preview_is_left_alone(vhost, rabbit_deck):
    plan = rabbit_deck.plan("rotate", filled(vhost, rabbit_deck, 10), match="m3")
    fill(vhost, 11)
    job = rabbit_deck.run(plan)
    assert ("Since the preview" in job["detail"], job["kept"]) == (True, 0)
    assert [body for _, _, body in vhost.drain("full")] == [b"m%d" % n for n in range(11)]


def test_one_that_fills_during_a_search_keeps_all_its_messages(vhost, rabbit_deck):
    queue = filled(vhost, rabbit_deck, 10)
    job = rabbit_deck.start(rabbit_deck.plan("rotate", queue, match="m3", rate=2))
    wait_for(lambda: rabbit_deck.job(job)["skipped"])
    vhost.publish("full", *[b"new"] * 5)
    job = rabbit_deck.ended(job)
    assert (job["state"], job["kept"]) == ("failed", 0)
    left = sorted(body for _, _, body in vhost.drain("full") if body != b"new")
    assert left == [b"m%d" % n for n in range(10)]


@pytest.mark.parametrize("limit", [5, 0])
def test_a_message_with_nowhere_to_go_is_handed_back_if_it_survives_that(vhost, rabbit_deck, limit):
    vhost.declare("full", FULL | {"x-delivery-limit": limit, "x-max-length": 100})
    fill(vhost, 10)
    policy = {"pattern": "^full", "definition": {"max-length": 2}}
    vhost.api("PUT", f"policies/{vhost.path}/cap", policy)
    wait_for(lambda: (rabbit_deck.queue("full", ready=10)["policy"] or {}).get("max_length") == 2)
    vhost.declare("closed", {"x-max-length": 0, "x-overflow": "reject-publish"})
    job = rabbit_deck.do("requeue", rabbit_deck.queue("full"), to=rabbit_deck.queue("closed")["id"])
    in_trash = 1 if limit == 0 and vhost.version < (4, 3) else 0
    assert (job["state"], job["kept"], vhost.depth("full")) == ("failed", in_trash, 10 - in_trash)


def test_what_filled_a_queue_to_its_limit_in_bytes_can_be_restored_to_it(vhost, rabbit_deck):
    vhost.declare("small", {"x-max-length-bytes": 12_000})
    vhost.publish("small", *[b"%0100d" % number for number in range(70)], headers={"h": "x" * 99})
    job = rabbit_deck.do("discard", rabbit_deck.queue("small", ready=70))
    rabbit_deck.queue("small", length=0)
    assert rabbit_deck.do("restore", job=job["id"])["done"] == vhost.depth("small") == 70
