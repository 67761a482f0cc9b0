"""Jobs on messages that producers and consumers keep moving, and why any are skipped."""

from itertools import count, cycle

import pytest

from tests.support.deck import address, counts, risks
from tests.support.streams import add, owners, strand
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

STREAM_ACTIONS = {
    "discard": ("discard", {}),
    "edit": ("requeue", {"body": '{"n": "fixed"}'}),
    "requeue": ("requeue", {}),
    "claim": ("claim", {"to_consumer": "peer"}),
}


@pytest.mark.parametrize("name", STREAM_ACTIONS)
def test_a_poison_entry_is_taken_though_it_is_delivered_again_and_again(client, deck, name):
    ids, workers = strand(client, 1, "a", idle_ms=0), cycle("ba")
    action, fields = STREAM_ACTIONS[name]
    plan = deck.plan(action, deck.queue("orders", in_flight=1), ids=ids, **fields)
    for _ in range(3):
        client.xclaim("orders", "billing", next(workers), 0, ids)
    assert (risks(plan), counts(deck.run(plan))) == (["active-consumer"], {"done": 1})
    assert owners(client) == ({"peer": 1} if name == "claim" else {})


@pytest.mark.parametrize("name", STREAM_ACTIONS)
def test_an_entry_in_use_that_was_acknowledged_meanwhile_is_skipped(client, deck, name):
    ids = strand(client, 1, idle_ms=0)
    action, fields = STREAM_ACTIONS[name]
    plan = deck.plan(action, deck.queue("orders", in_flight=1), ids=ids, **fields)
    client.xack("orders", "billing", *ids)
    job = deck.run(plan)
    assert ["acknowledged" in why for why in job["skipped_because"]] == [True]
    assert (job["kept"], client.xlen("orders")) == (0, 1)


def test_each_skipped_entry_has_its_own_reason(client, deck):
    ids = strand(client, 7) + strand(client, 1, idle_ms=0)
    plan = deck.plan("discard", deck.queue("orders", in_flight=8), min_idle_ms=0)
    client.xack("orders", "billing", ids[0])
    client.xclaim("orders", "billing", "peer", 0, ids[1:3])
    client.xclaim("orders", "billing", "dead", 0, ids[3:6])
    reasons = {number: why for why, number in deck.run(plan)["skipped_because"].items()}
    assert "acknowledged" in reasons[1]
    assert "claimed" in reasons[2]
    assert "delivered again" in reasons[3]


def test_an_edit_of_an_entry_whose_body_has_gone_counts_it_as_lost(client, deck):
    ids = strand(client, 1)
    plan = deck.plan("requeue", deck.queue("orders", in_flight=1), ids=ids, body='{"n": "1"}')
    client.xdel("orders", *ids)
    assert counts(deck.run(plan)) == {"lost": 1}


def test_an_element_that_a_reset_passes_over_says_why(client, deck):
    client.rpush("jobs", '{"retry": 3}', "text")
    job = deck.do("requeue", deck.queue("jobs", length=2), to=address("new"), reset={"retry": 0})
    assert ["JSON object" in why for why in job["skipped_because"]] == [True]


@pytest.mark.parametrize("push", ["lpush", "rpush"])
@pytest.mark.parametrize("action", ["discard", "requeue"])
def test_every_match_goes_while_a_producer_pushes(client, deck, action, push):
    produce, numbers = getattr(client, push), count()
    produce("jobs", *(f"{'good' if n % 3 else 'bad'} {n}" for n in range(9000)))
    queue, fields = deck.queue("jobs"), {"to": address("new"), "trial": False}
    with repeating((0.001, lambda: produce("jobs", *(f"new {next(numbers)}" for _ in "abc")))):
        plan = deck.plan(action, queue, match="bad", **fields if action == "requeue" else {})
        length = client.llen("jobs")
        wait_for(lambda: client.llen("jobs") > length + 300)
        job = deck.run(plan)
    assert (plan["count"], counts(job)) == (3000, {"done": 3000})
    left = client.lrange("jobs", 0, -1)
    assert sum(b"bad" in each for each in left) == 0
    assert len(left) == 6000 + next(numbers)


@pytest.mark.parametrize("traffic", ["lpush", "lpop"])
def test_a_search_sees_each_element_once_while_the_list_slides(client, deck, traffic):
    client.rpush("jobs", *["filler"] * 20_000, *(f"old {n}" for n in range(20_000)))
    chore = {"lpush": lambda: client.lpush("jobs", "new"), "lpop": lambda: client.lpop("jobs")}
    queue = deck.queue("jobs")
    with repeating((0.001, chore[traffic])):
        assert deck.plan("discard", queue, match="old")["count"] == 20_000


@pytest.mark.parametrize("first", ["gone", "small"])
def test_the_first_entries_do_not_hide_the_size_of_the_rest(client, redis_server, open_deck, first):
    ids = strand(client, 5)
    if first == "gone":
        client.xdel("orders", *ids)
    strand(client, 500, padding="x" * 10_000)
    deck = open_deck(redis_server.url, trash_mb=1)
    assert deck.refused("discard", deck.queue("orders", in_flight=505))["code"] == "trash-full"


def test_the_trash_keeps_to_its_limit_where_the_preview_fell_short(client, redis_server, open_deck):
    add(client, 6)
    add(client, 1, padding="x" * 2_000_000)
    add(client, 895)
    client.xgroup_create("orders", "billing", "0")
    client.xreadgroup("billing", "dead", {"orders": ">"})
    deck = open_deck(redis_server.url, trash_mb=1)
    status, plan = deck.ask("discard", deck.queue("orders", in_flight=902), min_idle_ms=0)
    assert status == 409 or deck.run(plan)["state"] == "failed"
    assert owners(client) == {"dead": 902}
