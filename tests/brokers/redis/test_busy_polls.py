"""Where many queues change at once, most polls take only their counts. Nothing may be the worse."""

import math
import random
import time
from contextlib import closing
from functools import partial
from itertools import count
from types import SimpleNamespace

import msgspec
import pytest

from dashboard.brokers.redis.broker import RedisBroker
from dashboard.brokers.redis.watch import base, deferral
from dashboard.model.reading import BrokerFacts, Reading
from dashboard.model.settings import Settings
from dashboard.monitor.poller import Poller
from tests.support import rules
from tests.support.deployments import restart
from tests.support.streams import add, read
from tests.support.waiting import wait_for

NUMBERS = count()
GROUPS = ("billing", "search")


@pytest.fixture
def busy(monkeypatch):
    """Every poll is a busy one, and every deferral is as long as it may be."""
    monkeypatch.setattr(deferral, "MANY_CHANGING", -1)
    monkeypatch.setattr(random, "uniform", lambda low, high: high)


def push(client, key, number):
    if number:
        client.rpush(key, *(next(NUMBERS) for _ in range(number)))


def is_deferred(polled, queue):
    return queue.id in polled.reading.deferred


def test_only_a_broker_with_many_changes_is_deferred(client, redis_server, watch):
    def stir(number):
        with client.pipeline(transaction=False) as batch:
            for key in range(number):
                push(batch, f"list:{key}", 1)
            batch.execute()

    stir(150)
    polled, deferred = watch(redis_server.url), []
    for changing in (0, 0, 100, 100, 150, 150, 0, 0):
        stir(changing)
        queues = polled.poll()
        deferred.append(len(polled.reading.deferred))
        assert queues["list:0"].figures.ready == client.llen("list:0")
    assert deferred[2:5] == [0, 0, 0]
    assert deferred[5] > 30
    assert deferred[7] == 0


def disturb(client, key, ids, chance, has_reads):
    recent = chance.choice(ids[-12:])
    reads = ("ENTRIESREAD", chance.randrange(len(ids)))[: 2 * has_reads]
    match chance.randrange(5):
        case 0 | 1:
            client.xdel(key, recent)
        case 2:
            client.xtrim(key, maxlen=chance.randrange(12), approximate=False)
        case 3:
            client.execute_command("XGROUP", "SETID", key, "search", recent, *reads)
        case 4:
            client.xgroup_destroy(key, "search")
            client.execute_command("XGROUP", "CREATE", key, "search", recent, *reads)


def waiting(client, key):
    listed = client.xinfo_groups(key)
    return [len(client.xrange(key, b"(" + each["last-delivered-id"])) for each in listed]


def make_stream(client, key, length, unread):
    client.delete(key)
    ids = add(client, length, key)
    for group in GROUPS:
        client.xgroup_create(key, group, "0")
        read(client, length - unread, key=key, group=group)
    return ids


@pytest.mark.parametrize("seed", range(3))
def test_lag_is_exact_at_every_poll_and_no_loss_is_invented(
    client, redis_server, watch, busy, seed
):
    chance = random.Random(seed)
    ever = {key: make_stream(client, key, 60, 5) for key in ("plain", "capped", "rough")}
    has_reads = "entries-read" in client.xinfo_groups("plain")[0]
    polled, deferred = watch(redis_server.url), dict.fromkeys(ever, 0)
    for step in range(120):
        if step % 15 == 0:  # so that Redis's own counts are right again
            ever["rough"] = make_stream(client, "rough", 30, 8)
        for key, ids in ever.items():
            ids += add(client, chance.randrange(4), key)
            if key == "rough" and step % 15 > 2 and chance.random() < 0.2:
                disturb(client, key, ids, chance, has_reads)
            for group in GROUPS:
                if held := read(client, chance.randrange(1, 4), key=key, group=group):
                    client.xack(key, group, *held[chance.random() < 0.1 :], "0-1")
        client.xtrim("capped", maxlen=60, approximate=False)
        queues = polled.poll()
        for key in ever:
            queue, lags = queues[key], waiting(client, key)
            pending = [each["pending"] for each in client.xinfo_groups(key)]
            assert [(g.lag, g.lag_exact) for g in queue.groups] == [(n, True) for n in lags]
            assert [group.pending for group in queue.groups] == pending
            assert (queue.figures.ready, queue.figures.in_flight) == (max(lags), sum(pending))
            assert key == "rough" or not any(group.lost_unread for group in queue.groups)
            deferred[key] += is_deferred(polled, queue)
    assert min(deferred.values()) > 20 or not has_reads


def test_a_group_that_reads_past_a_deleted_entry_has_its_true_lag(
    client, redis_server, watch, busy
):
    ids = make_stream(client, "orders", 60, 10)
    polled = watch(redis_server.url)
    polled.poll(), polled.poll(), add(client, 1), polled.poll()
    client.xdel("orders", ids[50])
    for group in GROUPS:
        read(client, 3, group=group)
    assert [group.lag for group in polled.poll()["orders"].groups] == [7, 7]


def test_entries_trimmed_unread_are_lost_at_once(client, redis_server, watch, busy):
    add(client, 50)
    client.xgroup_create("orders", "billing", "0")
    read(client, 45)
    polled = watch(redis_server.url)
    polled.poll(), polled.poll(), add(client, 20), polled.poll()
    client.xtrim("orders", maxlen=18, approximate=False)
    (group,) = polled.poll()["orders"].groups
    assert (group.lag, group.lost_unread) == (18, 7)


def test_a_group_that_reads_past_a_trim_has_its_true_lag(client, redis_server, watch, busy):
    make_stream(client, "orders", 50, 5)
    polled = watch(redis_server.url)
    polled.poll(), polled.poll(), add(client, 20), polled.poll()
    client.xtrim("orders", maxlen=18, approximate=False)
    for group in GROUPS:
        read(client, 15, group=group)
    assert [group.lag for group in polled.poll()["orders"].groups] == [3, 3]


def test_a_lists_totals_are_exact_whenever_it_is_read(client, redis_server, watch, busy):
    chance, depths = random.Random(1), {"deep": 500, "shallow": 25}
    for key, depth in depths.items():
        push(client, key, depth)
    polled = watch(redis_server.url)
    polled.poll(), polled.poll()
    totals, deferred = {key: [0, 0] for key in depths}, dict.fromkeys(depths, 0)
    for step in range(60):
        for key, own in totals.items():
            taken = min(1 + step // 6, chance.randrange(3, 7))
            added = max(0, depths[key] - client.llen(key) + chance.randrange(3, 7))
            push(client, key, added), client.lpop(key, taken)
            own[:] = own[0] + added, own[1] + taken
        for key, queue in polled.poll().items():
            figures = queue.figures
            assert figures.ready == client.llen(key)
            deferred[key] += is_deferred(polled, queue)
            if not is_deferred(polled, queue):
                assert figures.exits.dropped == 0
                assert [figures.added_total, figures.taken_total] == totals[key]
    assert deferred["deep"] == 50 > deferred["shallow"] > 0


@pytest.mark.parametrize(
    ("wipe", "cause"), [(restart, "restart"), (lambda server: server.client.flushall(), "flush")]
)
def test_a_wipe_loses_what_the_last_poll_counted(servers, watch, busy, wipe, cause):
    server = servers.start()
    client = server.client
    client.mset({f"cache:{n}": n for n in range(30)})
    push(client, "jobs", 10), push(client, "steady", 40), add(client, 10)
    client.xgroup_create("orders", "billing", "0")
    client.xack("orders", "billing", *read(client, 4))
    polled = watch(server.url)
    polled.poll(), polled.poll()
    for _ in range(10):
        push(client, "jobs", 100), add(client, 10)
        push(client, "steady", 2), client.lpop("steady", 2)
        queues = polled.poll()
    assert is_deferred(polled, queues["jobs"])
    wipe(server)
    polled.poll(), polled.poll()
    loss = polled.reading.hazards.loss
    # A consumer that was at work may have taken a few more.
    assert 30 <= loss.counts.pop("steady") <= (36 if cause == "restart" else 40)
    assert (loss.cause, loss.counts) == (cause, {"jobs": 1010, "orders": 106})


def test_what_was_consumed_while_deferred_is_not_taken_for_a_purge(
    client, redis_server, watch, busy
):
    push(client, "jobs", 500)
    polled = watch(redis_server.url)
    polled.poll(), polled.poll()
    client.lpop("jobs", 200)
    assert is_deferred(polled, polled.poll()["jobs"])
    polled.poll()
    client.delete("jobs")
    exits = polled.figures("jobs").exits
    assert (exits.unproven, exits.dropped) == (200, 300)


def test_the_queue_whose_page_is_open_is_read_whole(
    client, redis_server, open_deck, busy, monkeypatch
):
    monkeypatch.setattr(base.DetailsTurn, "defer", lambda turn, *_: setattr(turn, "at", math.inf))
    push(client, "jobs", 10)
    deck = open_deck(redis_server.url)
    queue_id, poller = deck.queue("jobs", ready=10)["id"], deck.services.monitor.poller("main")
    deck.polls(2), push(client, "jobs", 5), deck.queue("jobs", ready=15)
    assert poller.snapshot.queues[queue_id].figures.added_total == 0
    assert deck.http.get(f"/q/{queue_id}").status_code == 200
    wait_for(lambda: poller.snapshot.queues[queue_id].figures.added_total == 5)


# For each second: how many arrive and how many a consumer takes. Those that are troubles begin so.
TRAFFIC = {
    "healthy": lambda second: (6, 6),
    "batches": lambda second: (6, 200 if second % 22 == 0 else 0),
    "batches in step": lambda second: (6, 200 if second % 14 == 0 else 0),
    "trouble: stops": lambda second: (6, 6 if second < 44 else 0),
    "trouble: stops later": lambda second: (6, 6 if second < 50 else 0),
    "trouble: slows": lambda second: (6, 6 if second < 38 else 3),
    "trouble: surges": lambda second: (6 if second < 46 else 20, 6),
}


def test_incidents_open_within_a_tenth_of_a_window(
    client, redis_server, database, memory, monkeypatch
):
    clock, chance = SimpleNamespace(now=time.time), random.Random(1)
    monkeypatch.setattr(random, "uniform", chance.uniform)
    monkeypatch.setattr(random, "random", chance.random)
    brokers = {name: {"url": redis_server.url} for name in ("prompt", "busy")}
    work = [{"match": "list *", "role": "work"}]
    settings = msgspec.convert({"brokers": brokers, "queues": work}, Settings)
    for name in TRAFFIC:
        push(client, f"list {name}", 100), add(client, 100, f"stream {name}")
        client.xgroup_create(f"stream {name}", "billing", "0")
        client.xreadgroup("billing", "a", {f"stream {name}": ">"}, count=90, noack=True)
    opened, deferred = {name: {} for name in brokers}, 0
    with (
        closing(RedisBroker("prompt", settings, memory, clock)) as prompt,
        closing(RedisBroker("busy", settings, memory, clock)) as busy,
    ):
        pollers = [Poller(each, settings, database, clock) for each in (prompt, busy)]
        began = round(clock.now())
        for second in range(2, 240, 2):
            with client.pipeline(transaction=False) as batch:
                for name, traffic in TRAFFIC.items():
                    added, taken = traffic(second)
                    push(batch, f"list {name}", added)
                    for _ in range(added):
                        batch.xadd(f"stream {name}", {"n": 1})
                    if taken:
                        batch.lpop(f"list {name}", taken)
                        batch.xreadgroup("billing", "a", {f"stream {name}": ">"}, taken, noack=True)
                batch.execute()
            clock.now = partial(float, began + second)
            for poller, many in zip(pollers, (1000, -1), strict=True):
                monkeypatch.setattr(deferral, "MANY_CHANGING", many)
                snapshot = poller.poll()
                for each in snapshot.incidents:
                    found = snapshot.queues[each.record.queue].name, each.record.cause
                    opened[snapshot.name].setdefault(found, second)
            deferred += len(pollers[1]._deferred)
    assert deferred > 600
    assert {name for name, _ in opened["prompt"]} == {
        f"{kind} {name}" for kind in ("list", "stream") for name in TRAFFIC if "trouble" in name
    }
    assert opened["busy"].keys() == opened["prompt"].keys()
    assert max(opened["busy"][each] - at for each, at in opened["prompt"].items()) <= 12, opened


def test_what_a_capped_list_drops_is_not_taken_for_consumed(client, redis_server, watch, busy):
    for key in ("jobs", "feed"):
        push(client, key, 500)
    polled = watch(redis_server.url, queues=[{"match": "jobs", "role": "work"}])
    polled.poll(), polled.poll()
    dropped, deferred = [], set()
    for _ in range(20):
        for key in ("jobs", "feed"):
            push(client, key, 5), client.ltrim(key, -500, -1)
        queues = polled.poll()
        dropped.append(queues["jobs"].figures.exits.dropped)
        deferred |= {key for key, queue in queues.items() if is_deferred(polled, queue)}
    assert dropped[-1] - dropped[-11] == 50
    assert deferred == {"feed"}
    client.flushall()
    polled.poll()
    assert polled.reading.hazards.loss.counts.keys() == {"jobs"}


def test_a_list_that_comes_and_soon_expires_is_lost(client, redis_server, watch, busy):
    polled = watch(redis_server.url, queues=[{"match": "jobs", "kind": "list", "role": "work"}])
    polled.poll(), polled.poll()
    push(client, "jobs", 50), client.expire("jobs", 100)
    assert polled.poll()["jobs"].expires_at
    client.pexpire("jobs", 1)
    wait_for(lambda: not client.exists("jobs"))
    polled.poll(after=101)
    loss = polled.reading.hazards.loss
    assert (loss.cause, loss.counts) == ("expiry", {"jobs": 50})


def test_a_list_that_fills_after_a_long_rest_stays_listed(client, redis_server, watch, busy):
    push(client, "jobs", 1)
    polled = watch(redis_server.url)
    polled.poll(), polled.poll(), client.lpop("jobs")
    polled.poll(after=60), polled.poll(after=86_395)
    push(client, "jobs", 5)
    assert polled.poll(after=8)["jobs"].figures.ready == 5


def test_a_database_that_is_no_longer_read_has_nothing_deferred(client, redis_server, watch, busy):
    def fill():
        push(client, "jobs", 5)
        client.copy("jobs", "jobs", destination_db=1, replace=True)

    fill()
    polled = watch(redis_server.url.removesuffix("/0"))
    polled.poll(), polled.poll(), polled.poll(), fill(), polled.poll()
    assert len(polled.reading.deferred) == 2
    client.execute_command("ACL", "SETUSER", "default", "-select")
    client.client_kill_filter(_type="normal", skipme=True)
    polled.poll()
    assert len(polled.reading.queues) == 1
    assert polled.reading.deferred <= polled.reading.queues.keys()


@pytest.mark.parametrize(("swing", "is_behind"), [(0, True), (6, False)])
def test_dips_between_full_reads_count_against_falling_behind(memory, swing, is_behind):
    play = rules.Play(memory)
    for poll in range(60):
        size, taken = 50 + poll // 2 + swing * (poll % 2), 10 * poll
        queue = rules.queue("list", size, role="work", added_total=taken + size, taken_total=taken)
        deferred = frozenset({"q"} if poll % 4 else ())
        reading = Reading(facts=BrokerFacts(), queues={"q": queue}, deferred=deferred)
        play.evaluator.evaluate(reading, rules.START + 2 * poll)
    found = {(each.code, each.severity) for each in play.findings.by_queue["q"]}
    assert (("falling-behind", "warning") in found) == is_behind


def test_an_unproven_climb_is_read_whole_at_a_new_high(memory):
    evaluator, wanted = rules.Play(memory).evaluator, []
    for poll, size in enumerate([50, *[60, 55] * 12, 62, *[55, 60] * 8, 57, 63]):
        taken, deferred = 10 * poll, frozenset({"q"} if poll > 40 else ())
        queue = rules.queue("list", size, added_total=taken + size, taken_total=taken)
        reading = Reading(facts=BrokerFacts(), queues={"q": queue}, deferred=deferred)
        evaluator.evaluate(reading, rules.START + 2 * poll)
        wanted.append(evaluator.wanted)
    assert wanted[-3:] == [[], [], ["q"]]
