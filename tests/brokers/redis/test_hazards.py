"""The ways in which Redis can drop a message or hold it for ever, and what looks like them."""

import socket
import time
from contextlib import suppress

import pytest
import redis

from tests.support.clock import SkippingClock
from tests.support.deployments import Cluster, replicated
from tests.support.polling import later
from tests.support.streams import add, strand
from tests.support.traffic import repeating
from tests.support.waiting import wait_for


def test_a_volatile_policy_threatens_only_queues_with_a_ttl(client, redis_server, open_deck):
    client.config_set("maxmemory-policy", "volatile-lru"), client.config_set("maxmemory", 10**9)
    client.rpush("jobs", 1), client.rpush("safe", 1), client.expire("jobs", 86_400)
    clock = SkippingClock()
    deck = open_deck(redis_server.url, clock=clock, queues=[{"match": "jobs"}])
    assert "can delete jobs, as" in deck.finding("eviction-risk")["summary"]
    later(deck, clock, 1000, step=500)
    deck.finding("eviction-risk", severities=["warning"])
    client.persist("jobs")
    later(deck, clock, 20)
    assert deck.queue("jobs", expires_at=None)
    later(deck, clock, 20)
    deck.cleared("eviction-risk")


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
def test_a_full_cache_with_feeds_is_healthy(client, redis_server, open_deck, policy):
    client.config_set("maxmemory-policy", policy), client.config_set("maxmemory", 3_000_000)
    clock = SkippingClock()
    deck = open_deck(redis_server.url, clock=clock)
    for turn in range(12):
        with client.pipeline() as batch:
            for number in range(100):
                batch.set(f"page:{turn}:{number}", "x" * 5000, ex=600)
            for name in (f"user:{turn % 3}:posts", f"results:{turn}"):
                batch.lpush(name, *range(turn * 9, turn * 9 + 9)).ltrim(name, 0, 19).expire(
                    name, 60
                )
            batch.lpush("activity:log", turn).ltrim("activity:log", 0, 5).execute()
        later(deck, clock, 60, step=60)
        assert deck.warnings() == []
    assert client.info("stats")["evicted_keys"]


def test_a_task_left_in_a_processing_list_is_found(client, redis_server, open_deck):
    client.lpush("jobs", *range(40))
    client.lmove("jobs", "jobs:processing", "RIGHT", "LEFT")
    client.lpush("image:processing", 1), client.lpush("mail:failed", 1)
    clock = SkippingClock()
    deck = open_deck(redis_server.url, clock=clock)
    deck.queue("mail:failed", role="dead-letter")
    for _ in range(8):
        task = client.lmove("jobs", "jobs:processing", "RIGHT", "LEFT")
        later(deck, clock, 40, step=40)
        client.lrem("jobs:processing", 1, task)
        later(deck, clock, 40, step=40)
    assert "taken from jobs" in deck.finding("consumer-stuck", "jobs:processing")["summary"]
    assert ("consumer-stuck", "image:processing") not in deck.warnings()
    target = {"broker": "main", "scope": "0", "kind": "list", "name": "jobs"}
    deck.do("requeue", deck.queue("jobs:processing"), to=target, push="left", trial=False)
    deck.cleared("consumer-stuck")
    assert client.lindex("jobs", 0) == b"0"


def test_queues_that_hold_or_shed_messages_quietly(client, redis_server, open_deck):
    for name in ("stack", "capped", "retried"):
        client.lpush(name, *range(20))
    client.zadd("delayed", {"due": time.time() - 1})
    strand(client, 3), add(client, 3, "unacked"), add(client, 3, "no group")
    (
        client.xgroup_create("unacked", "g", "0"),
        client.xreadgroup("g", "c", {"unacked": ">"}, noack=True),
    )
    client.xgroup_delconsumer("orders", "billing", "dead")
    clock, declared = SkippingClock(), [{"match": name} for name in ("capped", "delayed")]
    deck = open_deck(
        redis_server.url, clock=clock, queues=[*declared, {"match": "stack", "max_age": 200}]
    )
    for number in range(100, 108):
        client.pipeline().lpush("capped", number).ltrim("capped", 0, 19).execute()
        later(deck, clock, 20)
    assert {("no-consumer", "capped"), ("no-consumer", "delayed")} <= set(deck.warnings())
    for number in range(200, 208):
        client.pipeline().lpop("stack").lpush("stack", number).execute()
        client.lmove("retried", "retried", "RIGHT", "LEFT")
        later(deck, clock, 20)
    deck.finding("too-old", "stack")
    assert {name for _, name in deck.warnings()} == {"capped", "delayed", "stack"}


def test_a_failed_save_raises_an_alarm_until_one_succeeds(client, redis_server, open_deck):
    deck = open_deck(redis_server.url, stale_after=1)
    (obstacle := redis_server.folder / "dump.rdb").mkdir()
    client.bgsave()
    assert "disk" in deck.finding("broker-alarm")["next_step"]
    obstacle.rmdir()
    client.save()
    deck.cleared("broker-alarm")


def test_a_subscriber_that_does_not_read_is_named(client, redis_server, deck):
    with socket.create_connection(("127.0.0.1", redis_server.port)) as subscriber:
        subscriber.sendall(b"SUBSCRIBE news\r\n")
        subscriber.recv(100)
        with client.pipeline(transaction=False) as batch:
            for _ in range(14_000):
                batch.publish("news", "x" * 1000)
            batch.execute()
        assert f":{subscriber.getsockname()[1]}" in deck.finding("near-limit")["summary"]


def test_a_server_that_refuses_writes_raises_an_alarm(servers, open_deck):
    master = servers.start("--repl-diskless-sync-delay", 0)
    replica = servers.start("--replicaof", "127.0.0.1", master.port)
    replicated(master)
    wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
    deck = open_deck(master.url, replica.url, stale_after=2)
    deck.polls()
    assert deck.warnings() == []

    def push():
        with suppress(redis.ReadOnlyError):
            replica.client.rpush("jobs", 1)

    with repeating((0.05, push)):
        assert "at the master" in deck.finding("broker-alarm", "other1")["next_step"]
    deck.cleared("broker-alarm")
    master.client.config_set("min-replicas-to-write", 1)
    replica.client.replicaof("NO", "ONE")
    assert "min-replicas-to-write" in deck.finding("broker-alarm", "main")["next_step"]
    with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
        master.client.lpop("jobs")
    master.client.config_set("min-replicas-to-write", 0)
    deck.cleared("broker-alarm")


def test_a_full_server_can_still_be_drained(client, redis_server, open_deck):
    deck = open_deck(redis_server.url, stale_after=1)
    client.rpush("jobs", *["x" * 100_000] * 30)
    client.config_set("maxmemory", 3_000_000)
    assert "drain" in deck.finding("broker-alarm")["next_step"]
    client.lpop("jobs", 10), client.ltrim("jobs", 0, 1)
    deck.cleared("broker-alarm")


def test_paused_writes_show_as_a_queue_that_nobody_takes_from(client, redis_server, open_deck):
    client.rpush("jobs", 1)
    client.client_pause(60_000, all=False)
    clock = SkippingClock()
    deck = open_deck(redis_server.url, clock=clock, queues=[{"match": "jobs"}])
    later(deck, clock, 140, step=70)
    deck.finding("no-consumer", "jobs")


@pytest.mark.parametrize("is_clustered", [False, True])
def test_a_sharded_channel_is_listed_tailed_and_published_to(servers, open_deck, is_clustered):
    if is_clustered:
        cluster = Cluster(servers, "--repl-ping-replica-period", 1)
        name = next(
            f"news{n}" for n in range(20) if cluster.owner(f"news{n}") is not cluster.nodes[0]
        )
        url, subscribed = cluster.url, cluster.add_replicas(cluster.owner(name))[0]
    else:
        subscribed, name = servers.start(), "news"
        url = subscribed.url
    deck = open_deck(url)
    with subscribed.client.pubsub() as listener:
        listener.execute_command("SSUBSCRIBE", name)
        assert listener.parse_response()[0] == b"ssubscribe"
        channel = deck.queue(name, kind="channel", consumers=1)
        cursor = deck.ok("POST", f"/queues/{channel['id']}/browse")["next"]
        assert deck.do("publish", channel, body="hello")["done"] == 1
        assert listener.parse_response()[2] == b"hello"
        page = deck.ok("POST", f"/queues/{channel['id']}/browse", {"cursor": cursor})
        assert [each["text"] for each in page["messages"]] == ["hello"]
        deck.polls()
        deck.queue(name, consumers=1)
