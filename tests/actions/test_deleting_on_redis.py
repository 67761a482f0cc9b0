"""Delete and Empty on Redis, and their undo."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import rq

from tests.support import streams
from tests.support.deck import counts, risks
from tests.support.waiting import wait_for


def state_of(client, key="orders"):
    """All that an undo must bring back."""
    info = client.xinfo_stream(key)
    groups = {
        group["name"]: (
            group["last-delivered-id"],
            sorted(each["name"] for each in client.xinfo_consumers(key, group["name"])),
            [
                (each["message_id"], each["consumer"], each["times_delivered"])
                for each in client.xpending_range(key, group["name"], "-", "+", 10_000)
            ],
        )
        for group in client.xinfo_groups(key)
    }
    return client.xrange(key), info["last-generated-id"], info.get("entries-added"), groups


def fill_stream(client):
    """Two groups at different places, with entries that were read, held, deleted and not read."""
    held = streams.strand(client, 6)
    client.xack("orders", "billing", held[0])
    client.xclaim("orders", "billing", "peer", 0, held[1:3], idle=3_600_000, retrycount=7)
    client.xgroup_create("orders", "audit", held[1])
    client.xdel("orders", streams.add(client, 4)[-1])


def gone(deck, name):
    wait_for(lambda: name not in [each["name"] for each in deck.listing()["queues"]])


def undo(deck, job):
    restored = deck.do("restore", job=job["id"])
    assert restored["state"] == "done", restored
    return restored


def test_a_stream_comes_back_exactly_after_a_restart(open_deck, redis_server, client):
    fill_stream(client)
    client.expire("orders", 5000)
    before, deck = state_of(client), open_deck(redis_server.url)
    plan = deck.plan("delete", deck.queue("orders", length=9))
    assert state_of(client) == before
    job = deck.run(plan)
    assert (job["state"], job["done"], job["kept"], job["kept_queue"]) == ("done", 9, 9, True)
    assert client.keys() == []
    gone(deck, "orders")
    deck.close()
    deck = open_deck(redis_server.url)
    assert counts(undo(deck, job)) == {"done": 9}
    assert state_of(client) == before
    assert 4000 < client.ttl("orders") <= 5000
    assert client.keys() == [b"orders"]
    assert deck.refused("restore", job=job["id"])["code"] == "nothing-kept"
    assert deck.services.resources.trash.used_bytes == 0


def test_an_empty_stream_and_an_empty_group_come_back(deck, client):
    client.xgroup_create("orders", "billing", "5-5", mkstream=True)
    before = state_of(client)
    for fields in ({}, {"group": "billing"}):
        job = deck.do("delete", deck.queue("orders", length=0, in_flight=0), **fields)
        assert (job["state"], job["kept"], job["kept_queue"]) == ("done", 0, True)
        assert not client.exists("orders") or not client.xinfo_groups("orders")
        undo(deck, job)
        assert state_of(client) == before
        assert client.ttl("orders") == -1


def test_a_group_comes_back_with_its_pending_entries(deck, client):
    fill_stream(client)
    before = state_of(client)
    job = deck.do("delete", deck.queue("orders", in_flight=5), group="billing")
    assert (job["state"], job["done"], job["kept"]) == ("done", 5, 5)
    assert state_of(client) == (*before[:3], {b"audit": before[3][b"audit"]})
    undo(deck, job)
    assert state_of(client) == before


def test_a_group_that_was_made_again_goes_back_for_what_it_missed(deck, client):
    fill_stream(client)
    before = state_of(client)
    job = deck.do("delete", deck.queue("orders", in_flight=5), group="billing")
    client.xgroup_create("orders", "billing", "$")
    plan = deck.plan("restore", job=job["id"])
    assert risks(plan) == ["duplicates"]
    deck.run(plan)
    assert state_of(client) == before


def test_a_stream_is_merged_with_a_newer_one_of_its_name(deck, client):
    fill_stream(client)
    entries, *_, groups = state_of(client)
    last = client.xinfo_stream("orders")["last-generated-id"].partition(b"-")[0]
    job = deck.do("delete", deck.queue("orders", length=9))
    newer = [client.xadd("orders", {"new": n}, f"{int(last) + 1}-{n}") for n in range(700)]
    client.xgroup_create("orders", "late", "0")
    client.xack("orders", "late", streams.read(client, 3, group="late")[0])
    undo(deck, job)
    merged, *_, now = state_of(client)
    assert (merged[:9], [id_ for id_, _ in merged[9:]]) == (entries, newer)
    assert now.pop(b"late")[0] == newer[0]
    assert now == groups


def test_a_name_that_cannot_be_shared_keeps_the_copies(deck, client):
    client.xadd("orders", {"n": "old"}, "1-1")
    job = deck.do("delete", deck.queue("orders", length=1))
    client.xadd("orders", {"n": "new"}, "1-1")
    assert deck.refused("restore", job=job["id"])["code"] == "name-taken"
    client.set("orders", "text")
    assert deck.refused("restore", job=job["id"])["code"] == "wrong-type"
    client.delete("orders")
    undo(deck, job)
    assert client.xrange("orders") == [(b"1-1", {b"n": b"old"})]


@pytest.mark.parametrize("fields", [{}, {"group": "billing"}])
def test_a_live_consumer_needs_a_risk_accepted(deck, client, fields):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    streams.add(client, 3)
    queue = deck.queue("orders", ready=3)
    unaware = deck.plan("delete", queue, **fields)
    assert risks(unaware) == []
    streams.read(client, 1)
    job = deck.run(unaware)
    assert (job["state"], job["kept"], job["kept_queue"]) == ("failed", 0, False)
    assert streams.owners(client) == {"worker": 1}
    plan = deck.plan("delete", queue, **fields)
    assert risks(plan) == ["active-consumer"]
    assert deck.call("POST", f"/plans/{plan['id']}/run", {})[0] == 409
    assert deck.run(plan)["state"] == "done"


def test_for_good_keeps_only_what_was_not_previewed(deck, client):
    streams.add(client, 5)
    client.rpush("jobs", "a", "b")
    queues = deck.queue("orders", length=5), deck.queue("jobs", length=2)
    plans = [deck.plan("delete", each, permanent=True) for each in queues]
    assert [(risks(each), each["confirm"]) for each in plans[:1]] == [(["permanent"], "orders")]
    late = client.xadd("orders", {"late": 1})
    client.rpush("jobs", "late")
    stream_job, list_job = map(deck.run, plans)
    assert (stream_job["done"], stream_job["total"], stream_job["kept"]) == (6, 6, 1)
    assert (list_job["done"], list_job["kept"], list_job["kept_queue"]) == (2, 0, False)
    assert client.lrange("jobs", 0, -1) == [b"late"]
    undo(deck, stream_job)
    assert client.xrange("orders") == [(late, {b"late": b"1"})]
    job = deck.do("delete", deck.queue("orders", length=1), permanent=True)
    assert (job["state"], job["kept"], job["kept_queue"]) == ("done", 0, False)


def test_a_stopped_job_leaves_the_stream_whole(deck, client):
    fill_stream(client)
    before = state_of(client)
    job = deck.start(deck.plan("delete", deck.queue("orders", length=9), rate=0.1))
    wait_for(lambda: "Copied" in deck.job(job)["detail"])
    deck.ok("POST", f"/jobs/{job['id']}/stop")
    job = deck.ended(job)
    assert (job["state"], job["done"], job["kept"], job["kept_queue"]) == ("stopped", 0, 0, False)
    assert state_of(client) == before


def test_a_stopped_restore_lists_nothing_and_leaves_nothing(open_deck, redis_server, client):
    streams.add(client, 9)
    deck = open_deck(redis_server.url)
    job = deck.do("delete", deck.queue("orders", length=9))
    restore = deck.start(deck.plan("restore", job=job["id"], rate=0.1))
    wait_for(lambda: "Rebuilt" in deck.job(restore)["detail"])
    client.rpush("later", "found by a walk that also meets the stream being built")
    deck.queue("later")
    deck.polls()
    assert [each["name"] for each in deck.listing()["queues"]] == ["later"]
    deck.ok("POST", f"/jobs/{restore['id']}/stop")
    assert (deck.ended(restore)["state"], client.keys()) == ("stopped", [b"later"])
    assert risks(plan := deck.plan("restore", job=job["id"])) == []
    assert (deck.run(plan)["done"], client.xlen("orders")) == (9, 9)


def test_a_list_is_no_longer_listed_and_comes_back_with_its_expiry(open_deck, redis_server, client):
    client.lpush("jobs", "a", "b", "b", "c")
    client.expire("jobs", 5000)
    deck = open_deck(redis_server.url)
    job = deck.do("delete", deck.queue("jobs", length=4))
    assert (job["state"], job["kept"], client.keys()) == ("done", 4, [])
    gone(deck, "jobs")
    deck.close()
    deck = open_deck(redis_server.url)
    assert deck.listing()["queues"] == []
    undo(deck, job)
    assert client.lrange("jobs", 0, -1) == [b"c", b"b", b"b", b"a"]
    assert 4000 < client.ttl("jobs") <= 5000
    assert not deck.job(job)["kept_queue"]


def test_a_schedule_comes_back_with_its_due_times(deck, client):
    due = {f"task {n}": time.time() + 1000 + n / 7 for n in range(5)}
    client.zadd("delayed", due)
    before = client.zrange("delayed", 0, -1, withscores=True)
    plan = deck.plan("delete", deck.queue("delayed", length=5))
    job = deck.run(plan)
    assert (job["done"], client.keys()) == (5, [])
    gone(deck, "delayed")
    undo(deck, job)
    assert client.zrange("delayed", 0, -1, withscores=True) == before


def test_emptying_a_stream_leaves_its_groups_and_later_entries(deck, client):
    client.xgroup_create("orders", "audit", streams.strand(client, 5)[1])
    streams.add(client, 4)
    entries, *_, groups = state_of(client)
    plan = deck.plan("empty", deck.queue("orders", length=9))
    assert plan["summary"] == "Empty orders of 9 messages"
    late = client.xadd("orders", {"late": 1})
    streams.read(client, 10)
    job = deck.run(plan)
    assert (job["state"], job["done"], job["kept"]) == ("done", 9, 9), job
    left, *_, now = state_of(client)
    assert [id_ for id_, _ in left] == [late]
    assert now[b"billing"] == (late, [b"dead", b"peer", b"worker"], [(late, b"worker", 1)])
    assert streams.read(client, 10, group="audit") == [late.decode()]
    deck.polls(3)
    assert "lost" not in [each["code"] for each in deck.ok("GET", "/findings")]
    undo(deck, job)
    assert state_of(client)[0] == entries + left
    assert state_of(client)[3][b"audit"][0] == groups[b"audit"][0]


def test_undoing_an_emptying_does_not_move_a_group_that_had_read_everything(deck, client):
    held = streams.strand(client, 3)
    job = deck.do("empty", deck.queue("orders", length=3))
    streams.add(client, 2)
    client.xack("orders", "billing", *streams.read(client, 2))
    undo(deck, job)
    assert (client.xlen("orders"), streams.read(client, 10)) == (5, [])
    assert streams.owners(client) == {"dead": len(held)}


def test_a_blocked_consumer_sits_through_an_emptying_and_its_undo(deck, client):
    streams.strand(client, 3)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(client.xreadgroup, "billing", "peer", {"orders": ">"}, block=0)
        try:
            wait_for(lambda: client.info("clients")["blocked_clients"])
            undo(deck, deck.do("empty", deck.queue("orders", length=3)))
        finally:
            added = client.xadd("orders", {"n": "new"})
        assert read.result() == [[b"orders", [(added, {b"n": b"new"})]]]


def test_a_drained_list_can_be_unlisted_and_listed_again(deck, client):
    client.rpush("jobs", "a")
    deck.queue("jobs", length=1)
    client.lpop("jobs")
    job = deck.do("delete", deck.queue("jobs", length=0))
    gone(deck, "jobs")
    undo(deck, job)
    deck.queue("jobs", length=0)


def test_a_frameworks_queue_can_be_emptied_but_not_deleted(deck, client):
    queue = rq.Queue("mail", connection=client)
    ids = [queue.enqueue("math.sin", number).id for number in range(3)]
    listed = deck.queue("mail", length=3)
    assert "Empty it" in deck.refused("delete", listed)["detail"]
    job = deck.do("empty", listed)
    assert (job["action"], job["request"]["action"], job["done"]) == ("empty", "empty", 3)
    assert queue.job_ids == []
    undo(deck, job)
    assert queue.job_ids == ids


def test_bad_groups_are_refused(deck, client):
    streams.strand(client, 1)
    client.rpush("jobs", "a")
    stream = deck.queue("orders", length=1)
    assert deck.refused("delete", stream, group="biling")["code"] == "no-such-group"
    deck.refused("delete", stream, status=400, group=None)
    deck.refused("delete", deck.queue("jobs"), status=400, group="billing")


@pytest.mark.parametrize(
    ("denied", "fields"), [("-unlink", {}), ("-xadd", {}), ("-xgroup", {"group": "billing"})]
)
def test_missing_rights_refuse_the_plan(open_deck, redis_server, client, denied, fields):
    streams.strand(client, 2)
    client.execute_command("ACL", "SETUSER", "ops", "on", ">pw", "~*", "&*", "+@all", denied)
    deck = open_deck(redis_server.url.replace("//", "//ops:pw@"))
    problem = deck.refused("delete", deck.queue("orders", length=2), **fields)
    assert denied[1:] in problem["detail"]


def test_a_full_server_still_deletes(deck, client):
    streams.strand(client, 50)
    client.xgroup_createconsumer("orders", "billing", "idle")
    queue = deck.queue("orders", length=50)
    client.config_set("maxmemory", 1)
    with pytest.raises(redis.OutOfMemoryError):
        client.xadd("orders", {"n": 1})
    assert deck.do("remove-consumers", queue, group="billing", consumer="idle")["done"] == 1
    assert deck.do("delete", queue, group="billing")["state"] == "done"
    assert deck.do("delete", queue)["state"] == "done"
    assert client.keys() == []
