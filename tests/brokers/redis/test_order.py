"""Consumers get the oldest first, whichever end each list is pushed to."""

from itertools import product

import pytest

from tests.support.deck import address, counts, risks

BODIES = [b"m%d" % n for n in range(1200)]
SIDES = ("left", "right")
every_pair = pytest.mark.parametrize(("source", "target"), list(product(SIDES, SIDES)))


def produce(client, key, side):
    (client.lpush if side == "left" else client.rpush)(key, *BODIES)


def consumed(client, key, side):
    return (client.rpop if side == "left" else client.lpop)(key, 10_000)


def answer(deck, name, side):
    deck.do("publish", address(name), body="test", push=side)


def exported(deck, queue):
    return deck.ok("POST", f"/queues/{queue['id']}/export", {"unmasked": True}).decode()


def transfer(deck, how, side):
    queue = deck.queue("old")
    if how == "import":
        return deck.plan("publish", address("new"), lines=exported(deck, queue), push=side)
    return deck.plan("requeue", queue, to=address("new"), push=side, trial=False)


@every_pair
@pytest.mark.parametrize("how", ["import", "requeue"])
def test_between_known_directions_the_order_stays(
    client, redis_server, open_deck, how, source, target
):
    produce(client, "old", source)
    deck = open_deck(redis_server.url, queues=[{"match": "old", "push": source}])
    plan = transfer(deck, how, target)
    deck.run(plan)
    assert (risks(plan), consumed(client, "new", target)) == ([], BODIES)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("how", ["import", "requeue"])
def test_an_unknown_source_is_taken_to_be_like_its_target_at_a_risk(client, deck, how, side):
    produce(client, "old", side)
    plan = transfer(deck, how, side)
    deck.run(plan)
    assert (risks(plan), consumed(client, "new", side)) == (["reorders"], BODIES)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("earlier", [None, *SIDES])
def test_a_restore_follows_an_answer_given_after_the_discard(client, deck, earlier, side):
    if earlier:
        answer(deck, "jobs", earlier)
        client.delete("jobs")
    produce(client, "jobs", side)
    discard = deck.do("discard", deck.queue("jobs", length=len(BODIES), push=earlier))
    answer(deck, "jobs", side)
    assert counts(deck.do("restore", job=discard["id"])) == {"done": len(BODIES)}
    assert consumed(client, "jobs", side) == [b"test", *BODIES]


@pytest.mark.parametrize("push", SIDES)
def test_originals_go_back_as_they_lay_whichever_end_a_reset_read_from(client, deck, push):
    bodies = [b'{"n": %d, "retry": 3}' % n for n in range(4)]
    client.rpush("old", *bodies)
    job = deck.do("requeue", deck.queue("old"), to=address("new"), push=push, reset={"retry": 0})
    deck.do("restore", job=job["id"])
    assert client.lrange("old", 0, -1) == bodies


def test_an_answer_can_be_changed_and_a_setting_cannot(redis_server, open_deck):
    settings = {"queues": [{"match": "set", "push": "right"}]}
    deck = open_deck(redis_server.url, **settings)
    for name, side in product(("set", "asked"), ("right", "left")):
        answer(deck, name, side)
    page = deck.http.get(f"/publish?queue={deck.queue('asked', push='left')['id']}").text
    assert "Which end of asked " in page
    deck.polls()
    deck.close()
    deck = open_deck(redis_server.url, **settings)
    assert (deck.queue("asked")["push"], deck.queue("set")["push"]) == ("left", "right")


@every_pair
def test_a_requeue_can_be_told_the_direction_of_its_source(client, deck, source, target):
    produce(client, "old", source)
    sides = {"push": target, "source_push": source}
    plan = deck.plan("requeue", deck.queue("old"), to=address("new"), trial=False, **sides)
    deck.run(plan)
    assert (risks(plan), consumed(client, "new", target)) == ([], BODIES)
    deck.queue("old", push=source)
