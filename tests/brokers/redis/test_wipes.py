"""Messages that Redis itself drops are one `lost` finding on the broker."""

import time

import pytest

from tests.support.clock import SkippingClock
from tests.support.deployments import Cluster, Sentinel, cut_off, replicated, restart
from tests.support.polling import later
from tests.support.streams import add, read, strand
from tests.support.waiting import wait_for

TASKS = [f"task {n}" for n in range(50)]


def fill(client):
    client.rpush("jobs", *TASKS)
    client.zadd("delayed", dict.fromkeys(TASKS[:7], time.time() + 600))
    strand(client, 3)
    add(client, 2)
    fill_with_no_backlog(client)


def fill_with_no_backlog(client):
    client.mset({f"cache:{n}": n for n in range(30)})
    client.pipeline().rpush("user:1:feed", *TASKS).rpush("cached", 1).expire(
        "cached", 900
    ).execute()
    client.zadd("sessions", {"a": time.time() + 600})
    add(client, 5, "events")
    client.xgroup_create("events", "caught-up", "$")


def lost(polled):
    polled.poll(), polled.poll()
    loss = polled.reading.hazards.loss
    return loss and (loss.cause, loss.counts)


def watching(watch, url, **options):
    polled = watch(url, **options)
    assert lost(polled) is None
    return polled


@pytest.mark.parametrize(
    ("wipe", "cause"),
    [
        (restart, "restart"),
        (lambda server: server.client.flushall(), "flush"),
        (lambda server: server.client.flushdb(asynchronous=True), "flush"),
    ],
)
def test_a_wipe_names_what_was_waiting_or_pending(servers, watch, wipe, cause):
    server = servers.start()
    fill(server.client)
    polled = watching(watch, server.url)
    wipe(server)
    assert lost(polled) == (cause, {"jobs": 50, "delayed": 7, "orders": 5})


def test_a_wipe_is_seen_though_producers_and_consumers_are_back_first(servers, watch):
    server = servers.start()
    client = server.client
    fill(client)
    polled = watching(watch, server.url)
    restart(server)
    client.rpush("jobs", *range(60)), client.blpop("jobs"), add(client, 1)
    assert lost(polled) == ("restart", {"jobs": 50, "delayed": 7, "orders": 5})


def test_a_frameworks_scheduled_tasks_are_lost_too(client, redis_server, watch):
    fill_with_no_backlog(client)
    client.sadd("rq:queues", "rq:queue:mail"), client.rpush("rq:queue:mail", *TASKS[:3])
    client.zadd("rq:scheduled:mail", dict.fromkeys(TASKS[3:], time.time() + 600))
    polled = watching(watch, redis_server.url)
    client.flushall()
    assert lost(polled) == ("flush", {"mail": 50})


@pytest.mark.parametrize(
    ("due_in", "has_scheduler", "is_lost"),
    [(-1, True, False), (-1, False, True), (600, True, True)],
)
def test_a_scheduled_task_that_was_due_may_have_run(
    client, redis_server, watch, due_in, has_scheduler, is_lost
):
    fill_with_no_backlog(client)
    client.sadd("rq:queues", "rq:queue:mail")
    client.zadd("rq:scheduled:mail", {"task": time.time() + due_in})
    if has_scheduler:
        client.set("rq:scheduler-lock:mail", 1, ex=61)
    polled = watching(watch, redis_server.url)
    assert polled.poll()["mail"].tasks.has_scheduler == has_scheduler
    client.flushall()
    assert lost(polled) == (("flush", {"mail": 1}) if is_lost else None)


def test_an_older_snapshot_loses_what_came_after_it(servers, watch):
    server = servers.start()
    fill(server.client)
    server.client.save()
    server.client.rpush("jobs", *range(20)), server.client.lpop("jobs", 30), add(server.client, 4)
    polled = watching(watch, server.url)
    polled.poll(200)
    restart(server)
    assert lost(polled) == ("restart", {"jobs": 20, "orders": 4})
    assert polled.poll()["jobs"].push is None


@pytest.mark.parametrize("options", [(), ("--appendonly", "yes", "--appendfsync", "always")])
def test_a_restart_that_kept_its_data_loses_nothing(servers, watch, options):
    server = servers.start(*options)
    client = server.client
    fill(client)
    client.rpush("busy", *TASKS)
    polled = watching(watch, server.url)
    client.lpop("busy", 10), polled.poll(), client.lpop("busy", 15), client.save()
    restart(server)
    client.lpop("jobs", 50)
    assert lost(polled) is None


@pytest.mark.parametrize("has_its_disk", [True, False])
def test_a_backlog_drained_just_before_a_restart_is_not_lost(servers, watch, has_its_disk):
    server = servers.start("--appendonly", "yes")
    server.client.rpush("jobs", *TASKS)
    polled = watching(watch, server.url)
    if has_its_disk:
        server.client.lpop("jobs", 50)
    else:
        for path in [*server.folder.rglob("*.aof*")]:
            path.unlink()
    restart(server)
    assert lost(polled) == (None if has_its_disk else ("restart", {"jobs": 50}))


@pytest.mark.parametrize(
    ("idle_seconds", "burst", "polls_waiting", "count"),
    [(2, 50, 1, None), (3600, 50, 1, None), (2, 150, 1, 50), (2, 50, 5, 50)],
    ids=["drained", "drained after an hour", "more than its pace", "left waiting"],
)
def test_a_consumer_that_had_nothing_to_take_keeps_its_pace(
    servers, watch, idle_seconds, burst, polls_waiting, count
):
    server = servers.start()
    client = server.client

    def produce(number, age):
        """An entry's age goes by its id and the server's clock, which polls do not put forward."""
        client.rpush("jobs", *range(number))
        milliseconds = int((time.time() - age) * 1000)
        with client.pipeline(transaction=False) as batch:
            for each in range(number):
                batch.xadd("orders", {"n": each}, f"{milliseconds}-{each}")
            batch.execute()

    client.xgroup_create("orders", "billing", "0", mkstream=True), produce(50, age=60)
    polled = watching(watch, server.url)
    client.lpop("jobs", 50), client.xack("orders", "billing", *read(client, 50))
    for _ in range(5):
        polled.poll()
    polled.poll(idle_seconds)
    produce(burst, age=2 * (polls_waiting - 1))
    for _ in range(polls_waiting):
        polled.poll()
    restart(server)
    cause, counts = lost(polled) or ("restart", {})
    assert (cause, counts.keys()) == ("restart", {"jobs", "orders"} if count else set())
    assert all(0 < each <= count for each in counts.values())


def test_a_flush_of_what_is_no_backlog_loses_nothing(servers, watch):
    server = servers.start()
    cache = servers.connect(server.port, db=1)
    fill(server.client), fill_with_no_backlog(cache)
    polled = watching(watch, server.url)
    cache.flushdb(), server.client.lpop("jobs", 50)
    assert lost(polled) is None
    server.client.delete("orders", "delayed")
    assert lost(polled) is None


@pytest.mark.parametrize("is_behind", [True, False])
def test_a_failover_loses_what_the_replica_lacks(servers, watch, is_behind):
    sentinel = Sentinel(servers, down_after_ms=300)
    master, replica = sentinel.nodes
    if is_behind:
        cut_off(replica)
    fill(master.client)
    master.client.rpush("drained", *TASKS[: 1 if is_behind else 50])
    if not is_behind:
        replicated(master)
    polled = watching(watch, sentinel.url)
    sentinel.fail_over().client.lpop("drained", 0 if is_behind else 50)
    loss = lost(polled)
    if is_behind:
        assert loss[0] == "restart"
        assert loss[1]["jobs"] == 50
        assert loss[1]["orders"] == 5
    else:
        assert loss is None


def test_one_node_of_a_cluster_is_flushed(servers, watch):
    cluster = Cluster(servers)
    names = {cluster.owner(f"jobs{n}"): f"jobs{n}" for n in range(12)}
    for node, name in names.items():
        node.client.rpush(name, *TASKS)
    polled = watching(watch, cluster.url)
    node, name = names.popitem()
    node.client.flushall()
    assert lost(polled) == ("flush", {name: 50})


def test_evicted_and_expired_queues_are_lost(client, redis_server, watch):
    fill(client)
    client.pexpire("orders", 1500), client.pexpire("jobs", 1500), client.pexpire("cached", 1500)
    polled = watching(watch, redis_server.url, queues=[{"match": "jobs"}])
    wait_for(lambda: not client.exists("orders", "jobs", "cached"))
    assert lost(polled) == ("expiry", {"jobs": 50, "orders": 5})
    client.config_set("maxmemory-policy", "allkeys-random"), client.config_set("maxmemory", 1)
    wait_for(lambda: not client.dbsize())
    assert lost(polled) == ("eviction", {"delayed": 7})


def test_a_restart_without_data_is_one_incident_and_ends_the_queues_own(servers, open_deck):
    server, clock = servers.start(), SkippingClock()
    fill(server.client)
    deck = open_deck(server.url, clock=clock, queues=[{"match": "jobs"}])
    later(deck, clock, 140, step=70)
    deck.finding("no-consumer", "jobs")
    restart(server)
    assert "At least 62 messages" in deck.finding("lost")["summary"]
    later(deck, clock, 300, step=60)
    incidents = [
        each for each in deck.ok("GET", "/incidents") if each["cause"] != "broker-unreachable"
    ]
    assert [each["cause"] for each in incidents if not each["ending"]] == ["lost"]
    assert {each["ending"] for each in incidents if each["queue"]} == {"vanished"}


def test_the_finding_lasts_until_it_is_dismissed(client, redis_server, open_deck):
    fill(client)
    deck = open_deck(redis_server.url)
    deck.queue("orders", in_flight=3), deck.queue("jobs"), deck.queue("delayed")
    client.flushall()
    finding = deck.finding("lost", severities=["critical"])
    wait_for(lambda: "At least 62 messages" in deck.finding("lost")["summary"])
    deck.close()
    deck = open_deck(redis_server.url)
    assert deck.finding("lost")["evidence"][0] == "jobs: at least 50."
    assert deck.warnings() == [("lost", "main")]
    deck.ok("POST", f"/findings/{finding['id']}/dismiss")
    deck.close()
    deck = open_deck(redis_server.url)
    client.rpush("jobs", "one more")
    deck.queue("jobs", length=1)
    assert deck.warnings() == []
    client.flushall()
    assert "At least 1 message was lost from jobs" in deck.finding("lost")["summary"]
    assert deck.finding("lost")["evidence"] == ["jobs: at least 1."]
