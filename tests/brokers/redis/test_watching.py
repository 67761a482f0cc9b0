import time

import pytest
import redis

from dashboard.brokers.redis.node import classify
from dashboard.brokers.redis.watch import watcher
from dashboard.demo.servers import RedisServer
from tests.support.deck import address
from tests.support.proxy import Proxy
from tests.support.streams import add, strand
from tests.support.waiting import wait_for


def test_a_stream_shows_its_groups_consumers_and_ages(client, deck):
    strand(client, 3)
    add(client, 2)
    queue = deck.queue("orders", length=5, ready=2, in_flight=3, consumers=2)
    (group,) = queue["groups"]
    assert (group["name"], group["lag"], group["lag_exact"], group["pending"]) == (
        "billing",
        2,
        True,
        3,
    )
    assert {each["name"]: each["pending"] for each in group["consumers"]} == {"dead": 3, "peer": 0}
    assert 0 <= queue["oldest_waiting_ms"] <= queue["oldest_pending_ms"] < 60_000
    pending = deck.browse(queue, state="pending", limit=2)
    assert [(m["consumer"], m["deliveries"]) for m in pending] == [("dead", 1)] * 3
    assert pending[0]["idle_ms"] >= 3_600_000


def test_a_stream_with_no_group_has_a_length_and_no_lag(client, deck):
    add(client, 4, "log")
    client.xgroup_create("empty", "billing", "$", mkstream=True)
    assert deck.queue("log", length=4, ready=None, error=None)["findings"] == []
    assert deck.queue("empty", length=0, ready=0, error=None)["findings"] == []


def test_ids_that_are_no_times_give_no_age(client, deck):
    client.xadd("own", {"n": 1}, id="1-1")
    client.xgroup_create("own", "billing", "0")
    deck.queue("own", ready=1, oldest_waiting_ms=None)


def test_a_drained_list_is_still_listed_after_a_restart(client, deck, open_deck, redis_server):
    client.rpush("jobs", "a")
    deck.queue("jobs", length=1, in_flight=None, consumers=None)
    client.delete("jobs")
    deck.queue("jobs", length=0)
    deck.close()
    open_deck(redis_server.url).queue("jobs", length=0, ready=0)


def test_a_key_that_changes_type_affects_no_other(client, deck):
    client.rpush("turns", "a")
    add(client, 1, "goes")
    client.rpush("stays", "a")
    deck.queue("turns"), deck.queue("goes")
    client.pipeline().delete("turns", "goes").xadd("turns", {"n": 1}).set("goes", 1).execute()
    deck.queue("turns", kind="stream")
    assert [each["name"] for each in deck.listing()["queues"]] == ["stays", "turns"]
    assert deck.broker()["state"] == "ok"


def test_an_error_is_classified_by_its_code_and_not_by_a_name_in_it(client):
    add(client, 1, "WRONGTYPE")
    with client.pipeline(transaction=False) as batch:
        batch.xpending("WRONGTYPE", "absent").llen("WRONGTYPE").xinfo_groups("absent")
        batch.eval("return redis.call('LLEN', KEYS[1])", 1, "WRONGTYPE").execute_command("LLEN")
        kinds = list(map(classify, batch.execute(raise_on_error=False)))
    assert kinds == ["no-group", "wrong-type", "no-such-key", "wrong-type", "other"]


def test_names_that_are_not_utf8_can_be_acted_on(client, deck):
    client.xgroup_create(b"\xff\xfe", b"\xfd", "0", mkstream=True)
    client.xadd(b"\xff\xfe", {b"\xfc": b"\xfb"})
    client.xreadgroup(b"\xfd", b"\xfa", {b"\xff\xfe": ">"})
    queue = deck.queue(r"\xff\xfe", in_flight=1)
    assert deck.do("requeue", queue, group=r"\xfd", consumer=r"\xfa", min_idle_ms=0)["done"] == 1
    assert [fields for _, fields in client.xrange(b"\xff\xfe")] == [{b"\xfc": b"\xfb"}] * 2


def test_every_database_is_watched_unless_the_url_names_one(redis_server, open_deck):
    for db in (0, 3):
        with redis.Redis(port=redis_server.port, db=db, protocol=2) as client:
            client.rpush("jobs", *"a" * (db + 1))
    deck = open_deck(redis_server.url, f"{redis_server.url}/3")
    listed = {(q["broker"], q["scope"], q["length"]) for q in deck.listing()["queues"]}
    assert listed == {("main", "0", 1), ("main", "3", 4), ("other1", "3", 4)}


def test_patterns_and_declarations(client, redis_server, open_deck):
    client.rpush("feed:1", "a")
    add(client, 1, "events")
    deck = open_deck(
        brokers={"main": {"url": redis_server.url, "exclude": ["feed:*"]}},
        queues=[{"match": "OrderQueue", "push": "right"}, {"match": "events"}],
    )
    assert [(q["name"], q["kind"], q["length"]) for q in deck.listing()["queues"]] == [
        ("events", "stream", 1),
        ("OrderQueue", "list", 0),
    ]


def test_a_declared_queue_becomes_what_its_key_turns_out_to_be(client, redis_server, open_deck):
    deck = open_deck(redis_server.url, queues=[{"match": "orders"}])
    deck.queue("orders", kind="list", length=0)
    add(client, 2)
    deck.queue("orders", kind="stream", length=2)
    deck.close()
    assert [q["kind"] for q in open_deck(redis_server.url).listing()["queues"]] == ["stream"]


def test_a_schedule_shows_due_overdue_and_next_due(client, deck):
    now = time.time()
    client.zadd(
        "later", {"old": (now - 600) * 1000, "due": (now - 5) * 1000, "next": (now + 60) * 1000}
    )
    client.zadd("scores", {"a": 1, "b": 2})
    queue = deck.queue("later", kind="schedule", length=3, ready=2)
    assert queue["schedule"] == {"overdue": 1, "next_due_at": pytest.approx(now + 60, abs=1)}
    assert [each["text"] for each in deck.browse(queue, limit=2)] == ["old", "due", "next"]
    assert len(deck.listing()["queues"]) == 1


def test_a_tail_shows_what_passes_and_is_not_counted(client, deck):
    with client.pubsub() as listener:
        listener.subscribe("news")
        listener.psubscribe("n*")
        channel = deck.queue("news", kind="channel", consumers=1, pattern_subscribers=1)
        cursor = deck.ok("POST", f"/queues/{channel['id']}/browse")["next"]
        assert deck.do("publish", channel, body="hello")["detail"] == "Received by 2 subscribers."
        page = deck.ok("POST", f"/queues/{channel['id']}/browse", {"cursor": cursor})
        assert [each["text"] for each in page["messages"]] == ["hello"]
        deck.polls()
        deck.queue("news", consumers=1)
    assert "gone" in deck.do("publish", address("nobody", "channel"), body="x")["detail"]


@pytest.mark.parametrize("fault", ["stops", "goes silent"])
def test_a_broken_broker_goes_stale_alone_and_recovers(
    tmp_path, client, redis_server, open_deck, fault
):
    with RedisServer(tmp_path / "other") as other, Proxy(other.port) as proxy:
        deck = open_deck(redis_server.url, f"redis://127.0.0.1:{proxy.port}?socket_timeout=1")
        deck.do("publish", address("far") | {"broker": "other1"}, body="a")
        deck.queue("far", length=1)
        if fault == "stops":
            other.stop()
        proxy.silent = fault == "goes silent"
        queue = deck.queue("far", length=1, stale=True)
        assert deck.broker("other1")["state"] == "unreachable"
        assert deck.refused("publish", queue, body="b")["code"] == "broker-unreachable"
        assert "stale" in deck.http.get("/").text
        assert deck.http.get("/healthz").status_code == 200
        client.rpush("near", "a")
        deck.queue("near", length=1, stale=False)
        if fault == "stops":
            other.start()
        proxy.silent = False
        deck.queue("far", stale=False)


def test_discovery_among_many_other_keys_shows_its_progress(tmp_path, open_deck, monkeypatch):
    monkeypatch.setattr("dashboard.brokers.redis.watch.discovery._FIRST_PASS_SECONDS", 0.02)
    with (
        RedisServer(tmp_path / "big") as server,
        redis.Redis(port=server.port, protocol=2) as client,
    ):
        client.eval("for n = 1, 300000 do redis.call('SET', 'cache:' .. n, n) end", 0)
        client.rpush("needle", "a")
        deck = open_deck(server.url)
        assert deck.broker()["facts"]["discovered"] < 1
        assert "Looking for queues" in deck.http.get("/").text
        wait_for(lambda: deck.broker()["facts"]["discovered"] == 1)
        deck.queue("needle", length=1)
        assert "cmdstat_keys" not in client.info("commandstats")


def test_past_the_most_queues_it_says_so(client, redis_server, open_deck, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_QUEUES", 5)
    for number in range(8):
        client.rpush(f"list{number}", "a")
    deck = open_deck(redis_server.url)
    assert len(deck.listing()["queues"]) == 5
    assert deck.broker()["state"] == "degraded"
    assert "`include` or `exclude`" in deck.broker()["error"]


def test_viewers_cost_the_broker_nothing(client, redis_server, open_deck):
    strand(client, 3)
    deck = open_deck(redis_server.url, interval=3600)
    paths = ("/", f"/q/{deck.queue('orders')['id']}", "/routes", "/metrics", "/api/v1/queues")
    before = client.info("stats")["total_commands_processed"]
    for _ in range(50):
        assert {deck.http.get(path).status_code for path in paths} == {200}
    assert client.info("stats")["total_commands_processed"] == before + 1


def test_a_changed_count_is_in_the_very_next_snapshot(client, redis_server, open_deck):
    strand(client, 3)
    poller = open_deck(redis_server.url, interval=3600).services.monitor.poller("main")
    add(client, 2)
    client.rpush("new", "a")
    assert {q.name: q.figures.ready for q in poller.poll().queues.values()} == {
        "orders": 2,
        "new": 1,
    }
