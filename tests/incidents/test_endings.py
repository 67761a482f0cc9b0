"""An ending says what really became of the messages."""

import pytest

from tests.support.incidents import ended, incident, incidents, run_remedy
from tests.support.streams import add, owners, read, strand
from tests.support.traffic import repeating
from tests.support.waiting import wait_for


def work(client, key="orders", consumer="worker", count=50):
    if ids := read(client, count, consumer, key):
        client.xack(key, "billing", *ids)


def test_each_way_that_stuck_entries_go_has_its_ending(client, watch, inbox):
    def make_anew(key, _):
        client.pipeline().delete(key).xgroup_create(key, "billing", "0", mkstream=True).execute()

    def by_job(action):
        return lambda key, _: deck.do(action, deck.queue(key), group="billing", consumer="dead")

    def requeue_and_work(key, ids):
        by_job("requeue")(key, ids)
        deck.polls(5)
        assert incident(deck, key)["ending"] is None  # the copies have yet to be read
        work(client, key)

    def trim_and_claim(key, _):
        trimming = client.pipeline().xtrim(key, maxlen=0, approximate=False)
        trimming.xautoclaim(key, "billing", "peer", 0).execute()

    def delete_and_claim(key, ids):
        client.pipeline().xdel(key, *ids).xautoclaim(key, "billing", "peer", 0).execute()

    def work_and_delete(key, ids):
        client.xack(key, "billing", *ids)
        deck.queue(key, in_flight=0)
        client.delete(key)

    ways = {
        "acked": (lambda key, ids: client.xack(key, "billing", *ids), {"resolved"}),
        "requeued": (requeue_and_work, {"resolved"}),
        "discarded": (by_job("discard"), {"discarded"}),
        "gone": (lambda key, _: client.delete(key), {"vanished"}),
        "made-anew": (make_anew, {"vanished"}),
        "no-group": (lambda key, _: client.xgroup_destroy(key, "billing"), {"vanished"}),
        "no-owner": (
            lambda key, _: client.xgroup_delconsumer(key, "billing", "dead"),
            {"vanished"},
        ),
        "deleted-entries": (delete_and_claim, {"vanished", "recovered"}),
        "worked-and-deleted": (work_and_delete, {"resolved"}),
        "trimmed": (trim_and_claim, {"vanished", "recovered"}),
    }
    held = {key: strand(client, 7, key=key) for key in ways}
    deck = watch(stale_after=1)
    for key in ways:
        inbox.expect(key, "opened")
    deck.polls(5)
    for key, (act, _) in ways.items():
        act(key, held[key])
    for key, (_, endings) in ways.items():
        assert ended(deck, key)["ending"] in endings, key
        _, cleared = inbox.expect(key, "opened", "cleared")
        assert cleared["ending"] == ended(deck, key)["ending"]
    assert ended(deck, "acked")["outcome"] == "7 messages were acknowledged."
    assert "with the 7 messages" in ended(deck, "gone")["outcome"]
    assert "messages have vanished" in deck.http.get("/").text


def test_a_backlog_is_resolved_only_once_it_is_worked_off(client, watch):
    for key in ("worked", "skipped", "held", "moved"):
        client.xgroup_create(key, "billing", "0", mkstream=True)
        add(client, 100, key)
    deck = watch(stale_after=1)
    wait_for(lambda: len(incidents(deck)) == 4)
    deck.do("move-group", deck.queue("moved"), group="billing", position="$")
    client.xgroup_setid("skipped", "billing", "$")
    assert (ended(deck, "moved")["ending"], ended(deck, "skipped")["ending"]) == (
        "discarded",
        "vanished",
    )
    deck.polls()
    ids = read(client, 100, key="held")
    client.xack("held", "billing", *ids[:-1])
    with repeating((0.2, lambda: work(client, "worked", count=1))):
        assert "still to be dealt with" in wait_for(lambda: incident(deck, "worked")["recovering"])
    work(client, "worked", count=100)
    assert ended(deck, "worked")["ending"] == "resolved"
    incident(deck, "held", cause="consumer-stuck", ending=None)


def test_entries_skipped_beside_a_live_consumer_are_not_called_resolved(client, watch):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    deck = watch(stale_after=1)
    with repeating((0.02, lambda: work(client, count=1))):
        with repeating((0.02, lambda: add(client, 5))):
            incident(deck, cause="falling-behind")
        skip = client.pipeline().xgroup_setid("orders", "billing", "$").xadd("orders", {"n": 1})
        skip.xreadgroup("billing", "worker", {"orders": ">"}, noack=True).execute()
        assert ended(deck)["ending"] in ("recovered", "vanished")


def test_a_backlog_that_only_stops_growing_has_recovered(client, watch):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    deck = watch(stale_after=1)
    with repeating((0.02, lambda: (add(client, 3), work(client, count=1)))):
        incident(deck, cause="falling-behind")
    with repeating((0.02, lambda: (add(client, 3), work(client, count=3)))):
        over = ended(deck)
    assert over["ending"] == "recovered"
    assert "still there" in over["outcome"]


def test_a_claim_that_nobody_reads_keeps_the_incident_open_and_changes_its_remedy(
    client, watch, inbox
):
    strand(client, 7)
    client.xgroup_create("orders", "audit", "$")

    def audit():
        client.xreadgroup("audit", "clerk", {"orders": ">"}, noack=True)

    chores = [(0.05, lambda name=name: work(client, consumer=name)) for name in ("peer", "worker")]
    with repeating((0.02, lambda: add(client, 1)), (0.05, audit), *chores):
        deck = watch(stale_after=1)
        first = wait_for(
            lambda: (each := incident(deck))["remedy"]["request"]["action"] == "claim" and each
        )
        run_remedy(deck, first)

        def next_remedy():
            now = incident(deck, ending=None)
            assert "Nothing needs attention" not in deck.http.get("/").text
            return now["remedy"] and now["remedy"]["request"]["action"] == "requeue" and now

        assert "probably reads only new entries" in wait_for(next_remedy)["summary"]
        deck.polls(60)  # past the five windows after which its new owner would be blamed
        assert [
            (f["consumer"], f["remedy"]["request"]["action"])
            for f in deck.ok("GET", "/findings")
            if f["severity"] != "info"
        ] == [(None, "requeue")]
        assert run_remedy(deck, next_remedy())["done"] == 7
        over = ended(deck)
    assert (over["id"], over["ending"], len(over["jobs"])) == (first["id"], "resolved", 2)
    inbox.expect("orders", "opened", "cleared")


def test_each_of_several_unread_claims_gets_a_remedy_that_does_something(client, watch):
    batches = [strand(client, 2, consumer=name) for name in ("dead-1", "dead-2")]
    with repeating((0.02, lambda: add(client, 1)), (0.05, lambda: work(client))):
        deck = watch(stale_after=1)
        incident(deck)
        for ids in batches:
            claim = deck.do("claim", deck.queue("orders"), ids=ids, to_consumer="worker")
        deck.followed_up(claim)
        for _ in batches:
            wait_for(lambda: "reads only new" in incident(deck, recovering=None)["summary"])
            job = run_remedy(deck, incident(deck))
            assert job["done"] == 2
            deck.followed_up(job)
            deck.polls(3)
        assert ended(deck)["ending"] == "resolved"


def test_entries_that_someone_else_claims_in_vain_stay_an_incident(client, watch):
    ids = strand(client, 7)
    with repeating((0.02, lambda: add(client, 1)), (0.05, lambda: work(client))):
        deck = watch(stale_after=1)
        first = incident(deck)
        client.xclaim("orders", "billing", "worker", 0, ids, justid=True)
        left = wait_for(lambda: "left some" in (each := incident(deck))["summary"] and each)
        assert left["id"] == first["id"]
        run_remedy(deck, left)
        assert ended(deck)["ending"] == "resolved"


@pytest.mark.parametrize("dead", [1, 1000])
def test_every_dead_consumer_is_found_and_one_remedy_rescues_them(client, watch, dead):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    add(client, 300 + dead)
    for number in range(300):
        read(client, 1, f"live-{number}")
    for number in range(dead):
        name = f"z-{number}"
        client.xclaim("orders", "billing", name, 0, read(client, 1, name), idle=3_600_000)
    deck = watch()
    assert deck.warnings() == [("consumer-stuck", "orders › billing")] * dead
    assert run_remedy(deck, incident(deck, count=dead))["done"] == dead
    assert len(owners(client)) == 300


def test_dead_letters_end_as_what_became_of_them(client, watch):
    names = ("taken", "discarded", "deleted")
    for name in names:
        client.rpush(f"{name}:failed", *range(4))
    deck = watch(stale_after=1, queues=[{"match": name, "push": "right"} for name in names])
    incident(deck, "deleted:")
    client.delete("deleted:failed")
    assert ended(deck, "deleted:")["ending"] == "vanished"
    with repeating((0.02, lambda: client.lpop("taken"))):
        run_remedy(deck, incident(deck, "taken:"))
        assert ended(deck, "taken:")["ending"] == "recovered"  # a list proves no more
    deck.do("discard", deck.queue("discarded:failed"))
    assert ended(deck, "discarded:")["ending"] == "discarded"


def test_dead_letters_that_fail_again_are_not_offered_the_same_remedy(client, watch):
    client.rpush("jobs:failed", *range(20))
    deck = watch(stale_after=1, queues=[{"match": "jobs", "push": "right"}])
    with repeating((0.02, lambda: client.lmove("jobs", "jobs:failed"))):
        first = incident(deck, "jobs:")
        assert deck.followed_up(run_remedy(deck, first))["state"] == "bounced"
        wait_for(lambda: "failed again" in incident(deck, "jobs:", id=first["id"])["next_step"])
    assert incident(deck, "jobs:")["remedy"] is None


def test_an_undone_discard_neither_wakes_anyone_nor_counts_as_a_discard(client, watch, clock):
    client.rpush("jobs:failed", *range(20))
    deck = watch(queues=[{"match": "jobs*", "push": "right"}, {"match": "jobs"}], interval=0.5)
    incident(deck)
    discard = deck.do("discard", deck.queue("jobs:failed"), limit=15)
    deck.queue("jobs:failed", ready=5)
    deck.do("restore", job=discard["id"])
    incident(deck, count=20, severity="warning", worsenings=0)
    clock.skip(30)
    deck.polls(3)
    client.lpop("jobs:failed", 20)
    deck.queue("jobs:failed", ready=0)
    clock.skip(30)
    assert ended(deck)["ending"] == "recovered"


def test_a_restart_without_its_data_ends_the_incident_as_vanished(client, redis_server, watch):
    strand(client, 7)
    deck = watch()
    incident(deck, "orders")
    redis_server.stop()
    incident(deck, "main", cause="broker-unreachable")
    incident(deck, "orders", ending=None)
    redis_server.start()
    assert ended(deck, "orders")["ending"] == "vanished"
