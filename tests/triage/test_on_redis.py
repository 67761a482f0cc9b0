"""Each finding is provoked on a real Redis, and seen to clear."""

import time

import pytest

from tests.support.clock import SkippingClock
from tests.support.polling import later
from tests.support.streams import add, read, strand
from tests.support.traffic import repeating
from tests.support.waiting import wait_for


@pytest.fixture
def deck(open_deck, redis_server):
    return open_deck(redis_server.url, stale_after=1.5)


def test_a_dead_consumer_is_reported_at_the_first_poll_and_its_remedy_clears_it(
    client, redis_server, open_deck
):
    strand(client, 512)
    deck = open_deck(redis_server.url, stale_after=3)
    assert deck.warnings() == [("consumer-stuck", "orders › billing")]
    deck.run(deck.ok("POST", "/plans", deck.finding("consumer-stuck")["remedy"]["request"]))
    client.xack("orders", "billing", *read(client, 512, "peer"))
    wait_for(lambda: not deck.warnings())
    report = deck.ok("GET", "/report").decode()
    assert "consumer-stuck cleared: orders › billing" in report
    assert "| local | Requeue 512 messages from dead in orders › billing | done |" in report


@pytest.mark.parametrize(
    ("action", "held", "fields"),
    [("park", 512, {}), ("discard", 20, {}), ("claim", 20, {"to_consumer": "peer"})],
)
def test_what_a_job_takes_from_a_dead_consumer_is_not_its_acknowledgement(
    client, redis_server, open_deck, action, held, fields
):
    strand(client, held)
    deck = open_deck(redis_server.url)
    before = deck.finding("consumer-stuck")
    job = deck.do(action, deck.queue("orders"), group="billing", consumer="dead", limit=5, **fields)
    assert job["done"] == 5
    deck.polls(2)
    (finding,) = [each for each in deck.ok("GET", "/findings") if each["consumer"] == "dead"]
    assert finding["severity"] == before["severity"]
    assert finding["remedy"]["label"] == f"Rescue {held - 5}"


def test_no_consumer_opens_worsens_and_clears_on_default_windows(client, redis_server, open_deck):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    add(client, 3)
    clock = SkippingClock()
    deck = open_deck(redis_server.url, clock=clock)
    window = deck.services.settings.stale_after

    def severities_after(seconds):
        clock.skip(seconds)
        deck.polls()
        return {each["code"]: each["severity"] for each in deck.ok("GET", "/findings")}

    assert severities_after(window / 2) == {"no-consumer": "info"}
    assert severities_after(window / 2) == {"no-consumer": "warning"}
    summary = deck.finding("no-consumer", "orders")["summary"]
    assert summary == "3 messages waiting, and nobody has taken one for 2 min."
    assert severities_after(4 * window) == {"no-consumer": "critical"}
    client.xack("orders", "billing", *read(client, 3))
    deck.queue("orders", ready=0, in_flight=0)
    assert severities_after(10) == {}


def test_falling_behind_beside_a_slow_consumer(client, redis_server, open_deck):
    deck = open_deck(redis_server.url, stale_after=1.5, queues=[{"match": "jobs"}])
    numbers = iter(range(10**6))
    with repeating(
        (0.02, lambda: client.rpush("jobs", *[next(numbers) for _ in "abc"])),
        (0.05, lambda: client.lpop("jobs")),
    ):
        deck.finding("falling-behind")
        assert "no-consumer" not in dict(deck.warnings())
    deck.cleared("falling-behind")


def test_poison(client, deck):
    (entry,) = strand(client, 1, idle_ms=0)
    for _ in range(4):
        client.xreadgroup("billing", "dead", {"orders": "0"})
    assert entry in deck.finding("poison")["summary"]
    deck.run(deck.ok("POST", "/plans", deck.finding("poison")["remedy"]["request"]))
    deck.cleared("poison")


@pytest.mark.parametrize("acknowledged", [True, False])
def test_lost_stays_until_dismissed_even_across_a_restart(
    client, deck, open_deck, redis_server, acknowledged
):
    (first,) = strand(client, 1)
    client.xack("orders", "billing", first if acknowledged else "0-1")
    add(client, 2 if acknowledged else 1)
    deck.queue("orders", length=3 if acknowledged else 2)
    client.xtrim("orders", maxlen=1, approximate=False)
    assert "1 entry was" in deck.finding("lost")["summary"]
    client.xack("orders", "billing", first, *read(client, 9))
    deck.close()
    deck = open_deck(redis_server.url)
    deck.ok("POST", f"/findings/{deck.finding('lost')['id']}/dismiss")
    deck.close()
    assert open_deck(redis_server.url).warnings() == []


def test_a_second_loss_leaves_out_what_was_dismissed(client, deck):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    for count in (7, 3):
        add(client, count + 1 - client.xlen("orders"))
        deck.queue("orders", length=count + 1)
        client.xtrim("orders", maxlen=1, approximate=False)
        finding = deck.finding("lost")
        assert f"At least {count} entries were" in finding["summary"]
        deck.ok("POST", f"/findings/{finding['id']}/dismiss")
        deck.cleared("lost")
    assert sorted(
        each["count"] for each in deck.ok("GET", "/incidents") if each["cause"] == "lost"
    ) == [3, 7]


@pytest.mark.parametrize("removal", ["DEL orders", "XGROUP DESTROY orders billing"])
def test_a_dismissal_does_not_hide_the_loss_of_a_group_that_is_made_anew(
    client, redis_server, open_deck, removal
):
    clock = SkippingClock()
    deck = open_deck(redis_server.url, clock=clock)
    for _ in range(2):
        client.xgroup_create("orders", "billing", "$", mkstream=True)
        add(client, 2)
        deck.queue("orders", ready=2)
        client.xtrim("orders", maxlen=1, approximate=False)
        deck.ok("POST", f"/findings/{deck.finding('lost')['id']}/dismiss")
        client.execute_command(*removal.split())
        later(deck, clock, 1200, step=400)


def test_a_reader_that_a_capped_stream_keeps_overtaking_is_reported(client, deck):
    def overtake():
        with client.pipeline() as batch:
            for _ in range(150):
                batch.xadd("orders", {"n": 1}, maxlen=100, approximate=False)
            batch.xreadgroup("billing", "slow", {"orders": ">"}, count=1, noack=True).execute()

    client.xgroup_create("orders", "billing", "0", mkstream=True)
    with repeating((0.05, overtake)):
        assert "99 of them are unread" in deck.finding("near-limit")["summary"]


def test_a_failure_list_holds_dead_letters(client, deck):
    client.rpush("jobs", "a")
    client.rpush("jobs:failed", "b")
    deck.finding("dead-letters", "jobs:failed")
    client.delete("jobs:failed")
    deck.cleared("dead-letters")


@pytest.mark.parametrize(
    ("code", "policy", "limit"),
    [("eviction-risk", "allkeys-lru", 10**9), ("broker-alarm", "noeviction", 1)],
)
def test_memory_findings(client, deck, code, policy, limit):
    client.rpush("jobs", "a")
    client.config_set("maxmemory-policy", policy)
    client.config_set("maxmemory", limit)
    deck.finding(code)
    client.config_set("maxmemory", 0)
    deck.cleared(code)


def test_an_outage_is_a_finding_that_can_be_silenced(open_deck, redis_server):
    clock = SkippingClock()
    deck = open_deck(redis_server.url, stale_after=1.5, clock=clock)
    redis_server.stop()
    finding = deck.finding("broker-unreachable")
    assert "(1 " in deck.http.get("/").text
    silence = {"seconds": 3600, "note": "planned restart"}
    deck.ok("POST", f"/findings/{finding['id']}/silence", silence)
    page = deck.http.get("/").text
    assert "planned restart" in page
    assert "<title>Queuedeck" in page
    clock.skip(3600)
    wait_for(lambda: deck.finding("broker-unreachable")["silence"] is None)
    redis_server.start()
    deck.cleared("broker-unreachable")


def test_healthy_queues_raise_no_warning(client, redis_server, open_deck):
    client.rpush("static", *range(100))
    client.rpush("burst", *range(5000))
    for key in ("quiet", "capped", "late"):
        add(client, 5, key)
        client.xgroup_create(key, "billing", "$")
    client.xgroup_createconsumer("late", "billing", "idle")
    batch = strand(client, 500, "slow", "batch", idle_ms=0)

    def keep_up():
        client.xadd("capped", {"n": 1}, maxlen=3, approximate=False)
        client.xack("capped", "billing", *read(client, 9, key="capped"))

    def read_and_delete():
        add(client, 20, "late")
        ids = read(client, 20, key="late")
        client.pipeline().xack("late", "billing", *ids).xdel("late", *ids).execute()

    chores = (
        (0, lambda: client.xreadgroup("billing", "blocked", {"quiet": ">"}, block=300)),
        (0.05, lambda: client.lpop("burst", 5)),
        (0.02, lambda: client.lpush("sawtooth", *"abc")),
        (1.3, lambda: client.delete("sawtooth")),
        (0.02, keep_up),
        (0.01, read_and_delete),
        (0.02, lambda: add(client, 3, "no-group")),
        (0.5, lambda: client.xack("batch", "billing", batch.pop(0))),
    )
    with repeating(*chores):
        deck = open_deck(redis_server.url, stale_after=2.5)
        started = deck.broker()["polled_at"]
        wait_for(lambda: deck.broker()["polled_at"] > started + 6 * 2.5)
        assert len(deck.listing()["queues"]) == 8
    assert deck.services.monitor.events(time.time() - 600) == []
