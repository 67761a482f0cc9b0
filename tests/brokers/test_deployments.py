"""TLS, ACLs, Sentinel and Cluster, each the real thing."""

import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest
import redis

from dashboard.demo.processes import Child, free_port, is_listening
from dashboard.demo.servers import RabbitServer, RedisServer, redis_program
from tests.support.deck import address, counts
from tests.support.rabbit import Vhost
from tests.support.streams import add, strand
from tests.support.tls import write_certificates
from tests.support.waiting import wait_for

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def started(*options):
            server = stack.enter_context(
                RedisServer(tmp_path / str(free_port()), *map(str, options))
            )
            server.client = stack.enter_context(redis.Redis("127.0.0.1", server.port, protocol=2))
            return server

        started.stack = stack
        yield started


def documented_user(client, name):
    """Creates the user with exactly the ACL that the docs give."""
    rules = re.search(rf"ACL SETUSER {name} on >\S+ (.*)", (DOCS / "deployment.md").read_text())[1]
    known = "eval_ro" in client.acl_cat("scripting")
    client.execute_command(
        "ACL", "SETUSER", name, "on", ">pw", *(r for r in rules.split() if known or r != "+eval_ro")
    )


def test_the_documented_acl_for_watching_is_enough_and_changes_nothing(
    client, redis_server, open_deck
):
    strand(client, 2)
    client.rpush("jobs", "a")
    client.zadd("later", {"a": 4e9 - 1})
    client.sadd("_kombu.binding.celery", "celery\x06\x16\x06\x16celery")
    documented_user(client, "queuedeck-watch")
    deck = open_deck(f"redis://queuedeck-watch:pw@127.0.0.1:{redis_server.port}")
    assert deck.broker()["state"] == "ok"
    for queue in deck.listing()["queues"]:
        assert len(deck.browse(queue)) == queue["length"]
    assert len(deck.browse(deck.queue("orders"), state="pending")) == 2
    assert deck.refused("discard", deck.queue("jobs"))["code"] == "broker-refused"
    assert {entry["object"] for entry in client.acl_log()} <= {"eval"}


def test_the_documented_acl_for_acting_is_enough(client, redis_server, open_deck):
    strand(client, 2)
    client.rpush("jobs", "a")
    documented_user(client, "queuedeck-act")
    deck = open_deck(f"redis://queuedeck-act:pw@127.0.0.1:{redis_server.port}")
    stream, jobs, pending = deck.queue("orders"), deck.queue("jobs"), {"min_idle_ms": 0}
    done = [
        deck.do("claim", stream, to_consumer="peer"),
        deck.do("restore", job=deck.do("discard", stream, **pending)["id"]),
        deck.do("requeue", stream, **pending),
        deck.do("move-group", stream, group="billing", position="0"),
        deck.do("remove-consumers", stream, group="billing", **pending),
        deck.do("restore", job=deck.do("discard", jobs)["id"]),
        deck.do("requeue", jobs, to=address("again"), push="left"),
        deck.do("publish", address("news", "channel"), body="x"),
    ]
    assert [job["done"] for job in done] == [2, 2, 2, 2, 2, 1, 1, 1]
    assert client.acl_log() == []


def test_read_rights_alone_give_exact_lag_and_say_what_is_missing(client, redis_server, open_deck):
    ids = add(client, 5000, padding="x" * 100)
    client.xgroup_create("orders", "billing", ids[1999])
    client.rpush("private", "a")
    client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~orders", "+@read")
    deck = open_deck(f"redis://app:pw@127.0.0.1:{redis_server.port}")
    deck.queue("orders", ready=3000, ready_exact=True)
    assert "permissions" in deck.queue("private", length=None)["error"]
    assert (deck.broker()["state"], "Without INFO" in deck.broker()["error"]) == ("degraded", True)


def test_redis_with_a_private_ca_and_a_client_certificate(start, tmp_path, open_deck):
    ca, cert, key = write_certificates(tmp_path)
    port = free_port()
    server = start(
        "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", ca
    )
    server.client.rpush("jobs", "a")
    url = f"rediss://localhost:{port}?ssl_certfile={cert}&ssl_keyfile={key}"
    deck = open_deck(f"{url}&ssl_ca_certs={ca}", url)
    assert deck.do("discard", deck.queue("jobs", broker="main"))["detail"] == "1 of 1 done."
    assert "certificate" in deck.broker("other1")["error"]


def test_rabbitmq_with_tls(tmp_path, open_deck):
    ca, cert, key = write_certificates(tmp_path)
    amqps, https = free_port(), free_port()
    files = {"cacertfile": ca, "certfile": cert, "keyfile": key}
    config = [
        f"{part}.{name} = {path}"
        for part in ("ssl_options", "management.ssl")
        for name, path in files.items()
    ]
    config += [
        f"listeners.ssl.1 = 127.0.0.1:{amqps}",
        f"management.ssl.port = {https}",
        "management.ssl.ip = 127.0.0.1",
    ]
    config += ["ssl_options.verify = verify_peer", "ssl_options.fail_if_no_peer_cert = true"]
    with RabbitServer(tmp_path / "rabbit", "\n".join(config)) as server, Vhost(server) as vhost:
        vhost.declare("work")
        options = quote(repr({"ca_certs": str(ca), "certfile": str(cert), "keyfile": str(key)}))
        url = f"amqps://guest:guest@localhost:{amqps}?management=https://localhost:{https}"
        deck = open_deck(f"{url}&ssl_options={options}", url, interval=0.5)
        assert deck.do("publish", deck.queue("work", broker="main"), body="x")["done"] == 1
        assert deck.broker("other1")["state"] == "unreachable"
        deck.close()


def test_sentinel_is_followed_through_a_failover(start, tmp_path, open_deck):
    master = start("--repl-diskless-sync-delay", 0)
    replica = start("--replicaof", "127.0.0.1", master.port)
    strand(master.client, 3)
    wait_for(lambda: replica.client.exists("orders"))
    port, config = free_port(), tmp_path / "sentinel.conf"
    config.write_text(
        f"port {port}\nbind 127.0.0.1\nsentinel monitor shop 127.0.0.1 {master.port} 1\n"
        "sentinel down-after-milliseconds shop 1000\nsentinel failover-timeout shop 3000\n"
    )
    sentinel = Child([redis_program(), str(config), "--sentinel"], tmp_path / "sentinel.log")
    start.stack.callback(sentinel.kill)
    sentinel.wait_until(lambda: is_listening(port) and "known-" in config.read_text())
    deck = open_deck(f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{port}/shop")
    deck.queue("orders", in_flight=3)
    master.stop()
    wait_for(lambda: replica.client.info("replication")["role"] == "master")
    add(replica.client, 2)
    assert deck.do("requeue", deck.queue("orders", ready=2, stale=False))["done"] == 3
    assert "lost" not in dict(deck.warnings())


def test_a_cluster_is_followed_through_a_resharding(start, open_deck):
    nodes = [start("--cluster-enabled", "yes") for _ in range(3)]
    for number, node in enumerate(nodes):
        node.client.execute_command("CLUSTER", "ADDSLOTS", *range(16384)[number * 5462 :][:5462])
        node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port)
    wait_for(
        lambda: all(
            b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO") for node in nodes
        )
    )
    slot = nodes[0].client.execute_command("CLUSTER", "KEYSLOT", "orders")
    old, new = nodes[slot // 5462], nodes[(slot // 5462 + 1) % 3]
    strand(old.client, 4)
    deck = open_deck(nodes[0].url)
    for name in "abc":
        deck.do("publish", address(name), body=name, count=2, push="right")
    plan = deck.plan("requeue", deck.queue("a", length=2), to=deck.queue("b", length=2)["id"])
    assert "different cluster slots" in " ".join(plan["notes"])
    assert counts(deck.run(plan)) == {"done": 2}
    deck.queue("b", length=4)

    ids = [node.client.execute_command("CLUSTER", "MYID") for node in (old, new)]
    new.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[0])
    old.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[1])
    old.client.execute_command("MIGRATE", "127.0.0.1", new.port, "orders", 0, 5000)
    deck.polls()
    stream = deck.queue("orders", in_flight=4, error=None)
    assert deck.do("requeue", stream, limit=1)["done"] == 1
    for node in (new, old):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[1])
    assert deck.do("requeue", stream, limit=1, to=address("elsewhere", "stream"))["done"] == 1
    assert deck.do("restore", job=deck.do("discard", stream)["id"])["done"] == 2
    deck.queue("orders", in_flight=2, ready=1)
    deck.queue("elsewhere", length=1)
