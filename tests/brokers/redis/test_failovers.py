"""Jobs during failovers and restarts, run by a user with the documented ACL."""

import json
from collections import Counter

import pytest

from dashboard.brokers.redis.change import failover_guard
from dashboard.model.clock import Clock
from dashboard.model.trash import KeptState
from dashboard.store.trash import Trash
from tests.support.deck import address, counts, risks
from tests.support.deployments import (
    Cluster,
    Sentinel,
    cut_off,
    documented_user,
    frozen,
    replicated,
    restart,
)
from tests.support.proxy import Proxy
from tests.support.streams import add, owners, strand
from tests.support.waiting import wait_for

COUNT = 3000
NUMBERS = [b"%d" % n for n in range(COUNT)]


@pytest.fixture
def act(open_deck):
    """Opens Queuedeck as the documented user. At the end no server has had to deny it anything."""
    checked = []

    def opened(url, nodes):
        for node in nodes:
            documented_user(node.client, "queuedeck-act")
        checked.extend(nodes)
        url = url.replace("://", "://queuedeck-act:pw@")
        return open_deck(f"{url}?sentinel_username=" if "sentinel" in url else url)

    yield opened
    for node in checked:
        assert (
            not node.children
            or [e for e in node.client.acl_log() if "auth" not in e.values()] == []
        )


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(failover_guard, "PATIENCE_SECONDS", 2)


def under_way(deck, plan, done=100):
    job = deck.start(plan)
    wait_for(lambda: deck.job(job)["done"] >= done)
    return job


def restore(deck, job, **fields):
    deck.polls()
    wait_for(lambda: deck.broker()["state"] != "unreachable")
    return deck.plan("restore", job=job["id"], **fields)


def assert_restored(deck, job, client):
    restored = deck.run(restore(deck, job))
    assert (restored["state"], deck.job(job)["kept"]) == ("done", 0)
    assert client.keys("queuedeck:*") == []
    return restored


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_planned_failover_during_a_restore_loses_and_repeats_nothing(servers, act, replicas):
    sentinel = Sentinel(servers, replicas, down_after_ms=60_000)
    sentinel.master.client.rpush("jobs", *NUMBERS)
    deck = act(sentinel.url, sentinel.nodes)
    discard = deck.do("discard", deck.queue("jobs", length=COUNT))
    job = under_way(deck, restore(deck, discard, rate=200))
    client = sentinel.fail_over().client
    job = deck.ended(job)
    assert (job["state"], "The server changed" in job["detail"]) == ("interrupted", True)
    assert COUNT - deck.job(discard)["kept"] == job["done"] <= client.llen("jobs")
    assert_restored(deck, discard, client)
    assert client.lrange("jobs", 0, -1) == NUMBERS


def test_a_deposed_master_is_not_trusted_for_having_no_replicas_to_wait_for(servers, act):
    sentinel = Sentinel(servers, down_after_ms=60_000)
    old = sentinel.master
    old.client.rpush("jobs", *NUMBERS)
    deck = act(sentinel.url, sentinel.nodes)
    discard = deck.do("discard", deck.queue("jobs", length=COUNT))
    early = restore(deck, discard)
    wait_for(lambda: b"ok" in sentinel.client.execute_command("SENTINEL", "REPLICAS", "shop")[0])
    sentinel.client.execute_command("SENTINEL", "FAILOVER", "shop")
    wait_for(lambda: not old.client.info("replication")["connected_slaves"])
    late = deck.plan("restore", job=discard["id"])
    job = deck.run(early)
    assert (job["state"], "failover" in job["detail"]) == ("failed", True)
    assert counts(deck.run(late)) == {"done": COUNT}
    assert sentinel.successor(old).client.lrange("jobs", 0, -1) == NUMBERS


def test_copies_stay_until_the_replica_has_the_messages(servers, act, impatient):
    master = servers.start("--repl-diskless-sync-delay", 0)
    replica = servers.start("--replicaof", "127.0.0.1", master.port)
    master.client.rpush("jobs", *NUMBERS)
    replicated(master)
    deck = act(master.url, [master])
    discard = deck.do("discard", deck.queue("jobs", length=COUNT))
    with frozen(replica):
        job = deck.run(restore(deck, discard))
    assert (job["state"], job["done"], deck.job(discard)["kept"]) == ("interrupted", 0, COUNT)
    assert "1 replica" in job["detail"]
    again = assert_restored(deck, discard, master.client)
    assert again["skipped_because"] == {"An earlier restore has put it back.": COUNT}
    assert master.client.lrange("jobs", 0, -1) == NUMBERS


class Elements:
    def __init__(self, bodies):
        self.bodies = bodies

    def fill(self, client):
        client.rpush("orders", *self.bodies)

    def is_whole(self, client):
        return Counter(client.lrange("orders", 0, -1)) == Counter(self.bodies)


class PendingEntries:
    def fill(self, client):
        strand(client, COUNT)

    def is_whole(self, client):
        return (owners(client), client.xlen("orders")) == ({"dead": COUNT}, COUNT)


class Entries:
    def fill(self, client):
        add(client, COUNT)

    def is_whole(self, client):
        return sorted(fields[b"n"] for _, fields in client.xrange("orders")) == sorted(NUMBERS)


every_queue = pytest.mark.parametrize(
    "queue",
    [Elements(NUMBERS), Elements([b"same"] * COUNT), PendingEntries(), Entries()],
    ids=["list", "equal elements", "pending entries", "stream"],
)


@every_queue
@pytest.mark.parametrize("snapshot", ["before", "during"])
def test_a_restart_from_an_older_snapshot_during_a_discard(servers, act, queue, snapshot):
    server = servers.start("--aclfile", acl_file(servers))
    queue.fill(server.client)
    deck = act(server.url, [server])
    server.client.acl_save()
    server.client.save()
    job = under_way(deck, deck.plan("discard", deck.queue("orders", length=COUNT), rate=1000))
    if snapshot == "during":
        server.client.save()
    saved = deck.job(job)["done"]
    wait_for(lambda: deck.job(job)["done"] > saved + 100)
    restart(server)
    job = deck.ended(job)
    assert (job["state"], job["done"], "restart" in job["detail"]) == ("interrupted", 0, True)
    assert risks(restore(deck, job)) == ["duplicates"]
    assert assert_restored(deck, job, server.client)["skipped"] > 100
    assert queue.is_whole(server.client)


def test_an_entry_that_was_finished_after_the_restart_is_not_restored(servers, open_deck):
    server = servers.start()
    ids = strand(server.client, COUNT)
    server.client.save()
    deck = open_deck(server.url)
    job = under_way(deck, deck.plan("discard", deck.queue("orders", length=COUNT), rate=500))
    restart(server)
    deck.ended(job)
    server.client.xack("orders", "billing", *ids[:10])
    assert_restored(deck, job, server.client)
    assert owners(server.client) == {"dead": COUNT - 10}


def acl_file(servers):
    (path := servers.folder / "users.acl").touch()
    return path


@every_queue
def test_a_restart_from_an_older_snapshot_during_a_restore(servers, open_deck, queue):
    server = servers.start()
    queue.fill(server.client)
    deck = open_deck(server.url)
    discard = deck.do("discard", deck.queue("orders", length=COUNT), limit=2000)
    server.client.save()
    job = under_way(deck, restore(deck, discard, rate=500), 300)
    restart(server)
    assert (deck.ended(job)["state"], deck.job(discard)["kept"]) == ("interrupted", 2000)
    assert_restored(deck, discard, server.client)
    assert queue.is_whole(server.client)


def test_what_a_discard_took_comes_back_to_a_server_that_restarted_empty(servers, open_deck):
    server = servers.start()
    server.client.rpush("jobs", *NUMBERS)
    deck = open_deck(server.url)
    job = under_way(deck, deck.plan("discard", deck.queue("jobs", length=COUNT), rate=500))
    restart(server)
    kept = deck.ended(job)["kept"]
    assert counts(assert_restored(deck, job, server.client)) == {"done": kept}
    assert server.client.lrange("jobs", 0, -1) == NUMBERS[:kept]


def test_a_restore_that_was_stopped_matches_no_equal_element_twice(servers, open_deck):
    server = servers.start()
    server.client.rpush("jobs", *["same"] * 200)
    server.client.save()
    server.client.rpush("jobs", *["same"] * 2800)
    deck = open_deck(server.url)
    job = under_way(deck, deck.plan("discard", deck.queue("jobs", length=COUNT), rate=1000), 1000)
    restart(server)
    job = deck.ended(job)
    first = under_way(deck, restore(deck, job, rate=200), 1)
    deck.ok("POST", f"/jobs/{first['id']}/stop")
    assert deck.ended(first)["state"] == "stopped"
    assert_restored(deck, job, server.client)
    assert server.client.llen("jobs") >= job["kept"]


@pytest.mark.parametrize("queue", [Elements([b"same"] * COUNT), PendingEntries()], ids=type)
def test_a_failover_to_a_replica_that_fell_behind_during_a_discard(servers, act, queue):
    sentinel = Sentinel(servers)
    old, new = sentinel.nodes
    queue.fill(old.client)
    replicated(old)
    deck = act(sentinel.url, sentinel.nodes)
    job = under_way(deck, deck.plan("discard", deck.queue("orders", length=COUNT), rate=200))
    cut_off(new)
    sentinel.fail_over()
    job = deck.ended(job)
    assert (job["state"], "failover" in job["detail"]) == ("interrupted", True)
    assert assert_restored(deck, job, new.client)["done"] >= job["done"]
    assert queue.is_whole(new.client)


@pytest.mark.parametrize("action", ["claim", "requeue", "publish", "remove-consumers"])
def test_every_kind_of_job_says_that_it_spanned_a_restart(servers, open_deck, action):
    server = servers.start()
    strand(server.client, 100)
    for number in range(100):
        server.client.xgroup_createconsumer("orders", "billing", number)
    server.client.save()
    fields = {
        "claim": {"to_consumer": "peer"},
        "requeue": {"trial": False},
        "publish": {"fields": {"n": 1}, "count": 100},
        "remove-consumers": {"group": "billing", "min_idle_ms": 0},
    }
    deck = open_deck(server.url)
    job = under_way(deck, deck.plan(action, deck.queue("orders"), rate=10, **fields[action]), 1)
    restart(server)
    job = deck.ended(job)
    assert (job["state"], job["done"], "restart" in job["detail"]) == ("interrupted", 0, True)


def test_across_slots_an_original_stays_until_its_copy_has_survived(servers, act, impatient):
    cluster = Cluster(servers, node_timeout_ms=60_000)
    source, target = cluster.owner("{far}"), cluster.owner("{hit}")
    (replica,) = cluster.add_replicas(target)
    source.client.rpush("{far}list", *NUMBERS)
    add(source.client, COUNT, "{far}stream")
    deck = act(cluster.url, cluster.nodes)

    def move(kind, **fields):
        queue, to = deck.queue(f"{{far}}{kind}"), address(f"{{hit}}{kind}", kind)
        return deck.plan("requeue", queue, to=to, push="right", trial=False, **fields)

    assert counts(deck.run(move("list", limit=100))) == {"done": 100}
    plans = [move("list"), move("stream")]
    with frozen(replica):
        jobs = list(map(deck.ended, list(map(deck.start, plans))))
    assert [(job["state"], job["done"]) for job in jobs] == [("interrupted", 0)] * 2
    assert source.client.lrange("{far}list", 0, -1) == NUMBERS[100:]
    assert source.client.xlen("{far}stream") == COUNT


def test_a_cluster_failover_ends_a_restore_and_a_resharding_does_not(servers, act):
    cluster = Cluster(servers, node_timeout_ms=60_000)
    (replica,) = cluster.add_replicas(cluster.owner("jobs"))
    cluster.owner("jobs").client.rpush("jobs", *NUMBERS)
    deck = act(cluster.url, cluster.nodes)
    discard = deck.do("discard", deck.queue("jobs", length=COUNT))
    job = under_way(deck, restore(deck, discard, rate=200))
    cut_off(replica)
    cluster.fail_over("jobs", "TAKEOVER")
    assert "The server changed" in deck.ended(job)["detail"]
    job = under_way(deck, restore(deck, discard, rate=1000), 1)
    client = cluster.reshard("jobs").client
    assert (deck.ended(job)["state"], deck.job(discard)["kept"]) == ("done", 0)
    assert client.lrange("jobs", 0, -1) == NUMBERS


@pytest.mark.parametrize("cut", ["discard", "restore"])
def test_a_lost_reply_repeats_none_of_many_equal_elements(client, redis_server, open_deck, cut):
    client.rpush("jobs", *["same"] * COUNT)
    with Proxy(redis_server.port) as proxy:
        deck = open_deck(f"redis://127.0.0.1:{proxy.port}")
        plan = deck.plan("discard", deck.queue("jobs", length=COUNT))
        if cut == "restore":
            discard = deck.run(plan)
            plan = restore(deck, discard)
        proxy.cut_reply_to = b"same"
        job = deck.run(plan)
        assert (job["state"], "server changed" in job["detail"]) == ("interrupted", False)
        assert_restored(deck, discard if cut == "restore" else job, client)
    assert client.llen("jobs") == COUNT


def test_without_info_the_preview_says_so_and_copies_stay(client, redis_server, open_deck):
    client.rpush("jobs", *map(json.dumps, "abc"))
    client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-info")
    deck = open_deck(f"redis://app:pw@127.0.0.1:{redis_server.port}")
    discard = deck.do("discard", deck.queue("jobs", length=3))
    plan = restore(deck, discard)
    assert "+info" in " ".join(plan["notes"])
    assert (counts(deck.run(plan)), deck.job(discard)["kept"]) == ({"done": 3}, 3)
    assert (counts(deck.run(restore(deck, discard))), client.llen("jobs")) == ({"skipped": 3}, 3)


def test_without_receipts_a_discard_and_a_restore_still_work(client, redis_server, open_deck):
    client.rpush("jobs", *["same"] * COUNT)
    client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~jobs", "+@all")
    deck = open_deck(f"redis://app:pw@127.0.0.1:{redis_server.port}")
    discard = deck.do("discard", deck.queue("jobs", length=COUNT), limit=1200)
    assert counts(assert_restored(deck, discard, client)) == {"done": 1200}
    assert client.llen("jobs") == COUNT


def test_the_receipts_that_an_earlier_version_left_are_honoured(client, deck):
    client.rpush("jobs", *"ab")
    discard = deck.do("discard", deck.queue("jobs", length=2))
    trash = Trash(deck.services.resources.database, Clock())
    first, second = trash.read(discard["id"], 0, 2)
    trash.mark([first.key, second.key], KeptState.UNSURE)
    client.rpush("jobs", "a")
    client.sadd(f"queuedeck:receipts:{{jobs}}:{discard['id']}", first.message.id)
    assert counts(assert_restored(deck, discard, client)) == {"done": 1, "skipped": 1}
    assert client.lrange("jobs", 0, -1) == [b"a", b"b"]
