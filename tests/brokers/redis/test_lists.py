import json
import threading
from contextlib import contextmanager

import pytest

from tests.support.deck import address, counts, risks
from tests.support.waiting import wait_for


@contextmanager
def consumer(client, key, handle):
    stop = threading.Event()

    def consume():
        while not stop.is_set():
            if popped := client.blpop(key, 0.05):
                handle(popped[1])

    thread = threading.Thread(target=consume)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_one_of_three_equal_elements_moves_even_if_two_people_tick_it(client, deck):
    client.rpush("jobs", "same", "other", "same", "same")
    queue = deck.queue("jobs", length=4)
    ticked = [deck.browse(queue)[2]["id"]]
    plans = [
        deck.plan("requeue", queue, ids=ticked, to=address("again"), push="right") for _ in "ab"
    ]
    assert [counts(deck.run(plan)) for plan in plans] == [{"done": 1}, {"skipped": 1}]
    assert client.lrange("jobs", 0, -1) == [b"same", b"other", b"same"]
    assert client.lrange("again", 0, -1) == [b"same"]


def test_a_ticked_element_is_found_after_the_list_has_shifted(client, deck):
    client.rpush("jobs", *range(3000))
    queue = deck.queue("jobs", length=3000)
    ticked = [each["id"] for each in deck.browse(queue, match="2500")]
    client.lpush("jobs", *"abc")
    plan = deck.plan("discard", queue, ids=ticked)
    client.lpop("jobs", 700)
    assert counts(deck.run(plan)) == {"done": 1}
    assert (client.lpos("jobs", 2500), client.llen("jobs")) == (None, 2302)


@pytest.mark.parametrize(("push", "after"), [("right", b"acebd"), ("left", b"dbace")])
def test_a_requeue_within_a_list_to_either_end(client, redis_server, open_deck, push, after):
    client.rpush("jobs", *"abcde")
    deck = open_deck(redis_server.url, queues=[{"match": "jobs", "push": "right"}])
    ids = [each["id"] for each in deck.browse(deck.queue("jobs"))[1::2]]
    deck.do("requeue", deck.queue("jobs"), ids=ids, push=push)
    assert b"".join(client.lrange("jobs", 0, -1)) == after


def test_elements_that_slid_far_are_found_and_consumed_ones_are_skipped(client, deck):
    client.rpush("jobs", *range(30_000))
    plan = deck.plan("discard", deck.queue("jobs", length=30_000))
    client.lpush("jobs", *["new"] * 15_000)
    client.rpop("jobs", 20_000)
    assert counts(deck.run(plan)) == {"done": 10_000, "skipped": 20_000}
    assert client.lrange("jobs", 0, -1) == [b"new"] * 15_000


def test_paging_goes_on_after_its_last_row_or_much_else_has_gone(client, deck):
    client.rpush("jobs", *range(40_000))
    path = f"/queues/{deck.queue('jobs', length=40_000)['id']}/browse"
    cursor = deck.ok("POST", path, {"match": "30000", "limit": 1})["next"]
    client.lpop("jobs", 15_000)
    client.lrem("jobs", 1, 30_000)
    assert deck.ok("POST", path, {"cursor": cursor})["messages"][0]["text"] == "30001"


def test_an_unrelated_failure_is_no_bounce(client, deck):
    client.rpush("failed", *["same"] * 50)
    job = deck.start(deck.plan("requeue", deck.queue("failed", length=50), to=address("work")))
    wait_for(lambda: client.llen("work"))
    client.rpush("failed", "unrelated")
    assert counts(deck.ended(job)) == {"done": 50}


def test_paging_neither_skips_nor_repeats_while_the_list_shifts(client, deck):
    client.rpush("jobs", *range(300))
    path = f"/queues/{deck.queue('jobs', length=300)['id']}/browse"
    cursor = deck.ok("POST", path, {"limit": 100})["next"]
    client.lpop("jobs", 60)
    assert deck.ok("POST", path, {"cursor": cursor})["messages"][0]["text"] == "100"


@pytest.mark.parametrize("push", ["left", "right"])
def test_a_move_keeps_the_order_and_remembers_the_direction(client, deck, push):
    (client.lpush if push == "left" else client.rpush)("jobs", *range(1200))
    before = client.lrange("jobs", 0, -1)
    queue = deck.queue("jobs", length=1200)
    assert risks(deck.plan("requeue", queue, to=address("again"))) == ["reorders"]
    deck.do("requeue", queue, to=address("again"), push=push)
    assert client.lrange("again", 0, -1) == before
    assert risks(deck.plan("publish", deck.queue("again", push=push), body="x")) == []


def test_a_target_of_another_type_or_without_rights_is_refused(client, redis_server, open_deck):
    client.rpush("jobs", "a")
    client.set("jobs:text", "x")
    client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~jobs*", "+@all")
    deck = open_deck(f"redis://app:pw@127.0.0.1:{redis_server.port}")
    queue = deck.queue("jobs")
    assert deck.refused("requeue", queue, to=address("jobs:text"))["code"] == "wrong-type"
    assert deck.refused("requeue", queue, to=address("private"))["code"] == "broker-refused"
    plan = deck.plan("requeue", queue, to=address("jobs:new"))
    client.set("jobs:new", "x")
    assert deck.run(plan)["state"] == "failed"
    assert client.lrange("jobs", 0, -1) == [b"a"]


def test_beside_a_live_consumer_nothing_is_lost_or_repeated(client, deck):
    client.rpush("jobs", *range(6000))
    plan = deck.plan(
        "requeue", deck.queue("jobs", length=6000), to=address("again"), push="right", rate=3000
    )
    consumed = []
    with consumer(client, "jobs", consumed.append):
        job = deck.run(plan)
    assert job["skipped"] == len(consumed) > 0
    assert sorted(map(int, consumed + client.lrange("again", 0, -1))) == list(range(6000))


def test_a_failure_list_is_reset_and_sent_back_to_its_origin(client, redis_server, open_deck):
    client.rpush("uploadOss:failed", *(json.dumps({"id": n, "retry": 3}) for n in range(3)), "text")
    deck = open_deck(redis_server.url, queues=[{"match": "uploadOss", "push": "right"}])
    failures = deck.queue("uploadOss:failed", role="dead-letter")
    job = deck.do("requeue", failures, to="origin", reset={"retry": 0})
    assert counts(job) == {"done": 3, "skipped": 1}
    assert list(map(json.loads, client.lrange("uploadOss", 0, -1))) == [
        {"id": n, "retry": 0} for n in range(3)
    ]
    client.lpop("uploadOss", 3)
    assert deck.followed_up(job)["state"] == "taken"


def test_a_replay_that_bounces_stops_after_a_few(client, deck):
    client.rpush("failed", *(json.dumps({"id": n, "retry": 3}) for n in range(200)))
    with consumer(client, "work", lambda job: client.rpush("failed", job.replace(b"3}", b"4}"))):
        job = deck.do("requeue", deck.queue("failed", length=200), to=address("work"), push="right")
        wait_for(lambda: client.llen("failed") == 200)
    assert (job["state"], job["done"]) == ("stopped", 5)
    assert "bounced" in job["detail"]


def test_a_full_server_still_lets_messages_be_discarded(client, deck):
    client.rpush("jobs", *range(10))
    queue = deck.queue("jobs", length=10)
    client.config_set("maxmemory", 1)
    assert deck.do("publish", queue, body="x")["state"] == "failed"
    assert counts(deck.do("discard", queue)) == {"done": 10}


def test_paging_through_ids_follows_a_list_that_is_being_consumed(client, deck):
    client.rpush("jobs", "first", "a", "same", "same", "same", "b")
    queue = deck.queue("jobs", length=6)
    ids = [each["id"] for each in deck.browse(queue)[1:]]
    page = deck.ok("POST", f"/queues/{queue['id']}/browse", {"ids": ids, "limit": 3})
    client.lpop("jobs", 2)
    rest = deck.ok("POST", f"/queues/{queue['id']}/browse", {"ids": ids, "cursor": page["next"]})
    texts = [each["text"] for each in page["messages"] + rest["messages"]]
    assert (texts, rest["next"]) == (["a", "same", "same", "same", "b"], None)
