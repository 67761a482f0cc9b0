"""Watching BullMQ and Bull, with their real producers and workers."""

import json
from contextlib import closing

import pytest
import redis

from dashboard.brokers.frameworks.bullmq.jobs import error_of
from dashboard.demo.processes import Child
from tests.frameworks.bullmq_driver import BullMqDriver
from tests.frameworks.contract import Contract
from tests.support.deck import address, counts
from tests.support.deployments import Cluster, Servers
from tests.support.polling import Polled
from tests.support.waiting import wait_for


class TestBullMq(Contract):
    driver_type = BullMqDriver


@pytest.fixture
def driver(tmp_path, redis_server):
    with closing(BullMqDriver(tmp_path, redis_server.url)) as opened:
        yield opened


@pytest.fixture
def deck(redis_server, open_deck):
    return open_deck(redis_server.url, stale_after=2)


def names(deck):
    return sorted(each["name"] for each in deck.listing()["queues"])


def tasks_of(deck):
    deck.queue("mail")
    queues = deck.services.monitor.fleet().snapshot("main").queues.values()
    return next(each.tasks for each in queues if each.name == "mail")


def workers(deck):
    return [(w.name, w.state, [t.id for t in w.tasks]) for w in tasks_of(deck).workers or ()]


def test_prioritized_tasks_are_waiting_and_a_pause_is_called_one(driver, deck):
    driver.js(
        "for (const n of [3, 1, 2]) await queue.add('resize (large)', {n}, {priority: n});"
        "await queue.pause()"
    )
    queue = deck.queue("mail", ready=3)
    shown = [(each["task"], json.loads(each["text"])["n"]) for each in deck.browse(queue)]
    assert shown == [("resize (large)", n) for n in (1, 2, 3)]
    assert len(deck.browse(queue, where={"n": "2"})) == 1
    assert "3 tasks" in deck.finding("paused", severities=("info", "warning"))["summary"]
    assert {code for code, _ in deck.warnings()} <= {"paused"}
    assert deck.refused("publish", address("bull:mail:wait"), body="x")["code"] == "framework-owned"


def test_under_another_prefix_there_is_one_queue_and_watching_writes_nothing(
    driver, redis_server, open_deck
):
    driver.env["PREFIX"], driver.volatile_keys = "shop:{jobs}", rb"stalled-check$"
    driver.js(
        "await flows.add({name: 'parent', queueName: 'mail', children: [{name: 'child',"
        " queueName: 'mail', opts: {failParentOnFailure: true}}]}); await fail(1);"
        "await (await queue.add('logs', {})).log('a line');"
        "await (await queue.upsertJobScheduler('yearly', {pattern: '0 0 1 1 *'})).log('a line')"
    )
    before, deck = driver.keys(), open_deck(redis_server.url, stale_after=2)
    queue = deck.queue("mail", ready=2, consumers=0)
    (scheduled,) = deck.browse(queue, state="scheduled")
    assert scheduled["properties"]["scheduler"] == "yearly"
    deck.polls(3)
    assert (names(deck), driver.keys()) == (["mail"], before)
    driver.start_worker()
    wait_for(lambda: workers(deck) == [("sender", "idle", [])])


def test_failures_are_found_and_proved_fixed_though_success_deletes_them(driver, deck):
    driver.enqueue([f"order-{n}" for n in range(500)], "timeout", removeOnComplete=True)
    driver.start_worker()
    wait_for(lambda: tasks_of(deck).states["failed"] == 500)
    wait_for(lambda: "500 tasks" in deck.finding("failed-tasks")["summary"])
    assert "Error: gateway timed out" in deck.finding("failed-tasks")["summary"]
    (driver.folder / "fixed").touch()
    news = deck.followed_up(deck.do("retry", deck.queue("mail")))
    assert (news["state"], news["finished"]) == ("worked", 500)
    assert set(driver.runs().values()) == {2}
    assert tasks_of(deck).notes == ()


def test_a_bad_deploy_is_found_while_its_tasks_wait_for_another_attempt(driver, deck):
    driver.enqueue([f"order-{n}" for n in range(40)], "timeout", retry_in=600)
    driver.start_worker()
    said = "40 tasks failed in the last hour"
    wait_for(lambda: said in deck.finding("failed-tasks")["summary"])
    assert "Error: gateway timed out" in deck.finding("failed-tasks")["summary"]
    assert {each.state for each in tasks_of(deck).failures.sample} == {"retrying"}


def test_a_task_that_its_failure_deletes_is_not_taken_for_finished(driver, deck):
    driver.enqueue(["a"], "timeout", delay=3600, removeOnFail=True, removeOnComplete=True)
    driver.start_worker()
    news = deck.followed_up(deck.do("retry", deck.queue("mail", consumers=1), state="scheduled"))
    assert (news["finished"], news["failed"]) == (0, 1)
    driver.enqueue([f"order-{n}" for n in range(300)], "timeout", removeOnFail=True)
    wait_for(lambda: "at least 301 tasks" in " ".join(tasks_of(deck).notes))
    wait_for(lambda: "301 tasks failed" in deck.finding("failed-tasks")["summary"])
    assert "cannot be retried" in deck.finding("failed-tasks")["next_step"]


def test_a_worker_that_blocks_is_hung_and_once_killed_is_dead(driver, deck):
    driver.worker_options["lockDuration"] = 500
    driver.enqueue(["a", "b"], "spin")
    driver.start_worker()
    wait_for(lambda: driver.runs() and not driver.client.exists("bull:mail:1:lock"))
    assert "has been on work (1)" in deck.finding("consumer-stuck")["summary"]
    assert workers(deck) == [("sender", "busy", ["1"])]
    driver.kill_worker()
    said = "Worker sender on 127.0.0.1 died while it held work (1)."
    wait_for(lambda: deck.finding("consumer-stuck")["summary"] == said)


def test_of_two_unnamed_workers_only_the_one_that_died_is_gone(driver, deck):
    driver.worker_options = {"lockDuration": 2000}
    driver.start_worker()
    with_log = driver.worker_command(), driver.folder / "other.log", driver.env
    other = Child(*with_log)
    try:
        driver.enqueue(["warm"])
        deck.queue("mail", consumers=2)
        driver.enqueue(["a", "b"], "hang")
        wait_for(lambda: sorted(held for _, _, held in workers(deck)) == [["2"], ["3"]])
        assert [state for _, state, _ in workers(deck)] == ["busy", "busy"]
        driver.kill_worker()
        wait_for(lambda: sorted(state for _, state, _ in workers(deck)) == ["busy", "gone"])
        (held,) = next(held for _, state, held in workers(deck) if state == "gone")
        wait_for(lambda: not driver.client.exists(f"bull:mail:{held}:lock"))
    finally:
        other.kill()


def test_a_name_left_by_an_earlier_attempt_makes_no_extra_worker(driver, deck):
    driver.enqueue(["a", "b"], "hang")
    driver.client.hset("bull:mail:1", mapping={"pb": "earlier", "ats": 1})
    driver.worker_options = {}
    driver.start_worker()
    expected = [("unnamed (127.0.0.1", "busy", ["1"])]
    wait_for(lambda: [(name[:18], *rest) for name, *rest in workers(deck)] == expected)


def test_workers_are_unknown_where_clients_may_not_be_listed(client, redis_server, open_deck):
    client.pipeline().hset("bull:mail:meta", "version", "bullmq:6.9.0").lpush(
        "bull:mail:wait", 1
    ).execute()
    client.execute_command(
        "ACL", "SETUSER", "blind", "on", ">pw", "~*", "&*", "+@all", "-client|list"
    )
    try:
        deck = open_deck(redis_server.url.replace("://", "://blind:pw@"))
        deck.queue("mail", ready=1, consumers=None)
        assert "CLIENT LIST" in tasks_of(deck).notes[0]
    finally:
        client.acl_deluser("blind")


@pytest.mark.parametrize(
    ("version", "said"), [("bullmq:7.0.0", "bullmq:7.0.0"), ("", "no version")]
)
def test_an_unknown_version_is_watched_and_refuses_changes(client, deck, version, said):
    with client.pipeline() as batch:
        batch.hset("bull:mail:meta", "version", version).zadd("bull:mail:failed", {1: 1})
        batch.hset("bull:mail:1", mapping={"name": "work", "attemptsMade": 1}).execute()
    queue = deck.queue("mail")
    assert [each["task"] for each in deck.browse(queue, state="failed")] == ["work"]
    for action, fields in (("retry", {}), ("discard", {"state": "failed"}), ("pause", {})):
        problem = deck.refused(action, queue, **fields)
        assert (problem["code"], said in problem["detail"]) == ("unknown-layout", True)
    client.hset("bull:mail:1", mapping={"ats": 1, "timestamp": 1})
    client.hdel("bull:mail:meta", "version"), client.hset("bull:mail:meta", "concurrency", 1)
    wait_for(lambda: "retry" in deck.queue("mail")["can"])
    plan = deck.plan("retry", queue)
    client.hset("bull:mail:meta", "version", "bullmq:7.0.0")
    status, job = deck.call("POST", f"/plans/{plan['id']}/run", {"confirm": plan["confirm"]})
    assert status != 200 or counts(deck.ended(job)) == {"skipped": 1}
    assert client.zcard("bull:mail:failed") == 1


def test_a_bull_queue_is_one_queue_that_refuses_changes(driver, client, redis_server, open_deck):
    client.pipeline().rpush("own:jobs:wait", 1).set("own:jobs:id", 1).execute()
    driver.js(
        "const old = new (require('bull'))('old', {redis: options.connection});"
        "await old.add({}); await old.add({}, {attempts: 2, backoff: 1e7}); await old.add({});"
        "for (const _ of [1, 2]) await (await old.getNextJob()).moveToFailed(new RangeError('no'));"
        "await old.getNextJob(); await old.add({}, {delay: 1e7});"
        "await (await old.add({}, {priority: 2})).log('a line'); await old.add({});"
        "await old.pause()"
    )
    deck = open_deck(redis_server.url)
    states = {"waiting": 2, "active": 1, "scheduled": 1, "retrying": 1, "failed": 1}
    queue = deck.queue("old", states=states, paused=True)
    assert (queue["framework"]["name"], names(deck)) == ("Bull", ["old", "own:jobs:wait"])
    assert deck.browse(queue, state="failed")[0]["error"]["type"] == "RangeError"
    for action, fields in (("retry", {}), ("discard", {}), ("resume", {})):
        assert "job.retry()" in deck.refused(action, queue, **fields)["detail"]
    assert deck.refused("publish", address("bull:old:wait"), body="x")["code"] == "framework-owned"
    driver.client.delete("bull:old:meta-paused")
    driver.js("await new queue.constructor('old', options).add('successor', {})")
    wait_for(lambda: deck.queue("old")["framework"]["name"] == "BullMQ")


def test_a_worker_with_two_named_connections_counts_once(client, redis_server, deck):
    client.pipeline().hset("bull:mail:meta", "paused", 1).lpush("bull:mail:wait", 1).execute()
    named = {"client_name": "bull:mail:w:python", "single_connection_client": True}
    with (
        redis.from_url(redis_server.url, **named) as one,
        redis.from_url(redis_server.url, **named) as other,
    ):
        one.eval("return 1", 0), other.bzpopmin("bull:mail:marker", 0.01)
        wait_for(lambda: workers(deck) == [("python", "idle", [])])


def test_in_a_cluster_a_queue_with_a_hash_tag_is_changed(tmp_path, open_deck):
    with Servers(tmp_path) as servers:
        cluster = Cluster(servers)
        with cluster.owner("{jobs}").client.pipeline() as batch:
            batch.hset("{jobs}:mail:meta", "version", "bullmq:6.9.0")
            batch.hset("{jobs}:mail:1", "timestamp", 1).zadd("{jobs}:mail:failed", {1: 1}).execute()
        deck = open_deck(cluster.url)
        queue = deck.queue("mail", consumers=None)
        jobs = [deck.do("discard", queue, state="failed")]
        jobs += [deck.do("restore", job=jobs[0]["id"])]
        jobs += [deck.do(action, queue) for action in ("pause", "retry", "resume")]
        assert list(map(counts, jobs)) == [{"done": 1}] * 5
        deck.queue("mail", ready=1, paused=False)
        deck.close()


def test_retries_among_many_delayed_tasks_are_counted_over_several_polls(
    client, redis_server, memory
):
    with client.pipeline() as batch:
        batch.hset("bull:mail:meta", "version", "bullmq:6.9.0")
        for number in range(2500):
            batch.zadd("bull:mail:delayed", {number: 4096 * 4e12})
            batch.hset(f"bull:mail:{number}", "atm", int(number % 5 == 0))
        batch.execute()
    with closing(Polled(redis_server.url, memory)) as polled:
        seen = [polled.poll()["mail"].tasks.states for _ in range(4)]
    assert (seen[0]["retrying"], seen[0]["scheduled"]) == (None, None)
    assert (seen[-1]["retrying"], seen[-1]["scheduled"]) == (500, 2000)


@pytest.mark.parametrize(
    ("reason", "stacks", "kind"),
    [
        ("no", ["Error: old\n at a", "TypeError [ERR_X]: no\n at b"], "TypeError"),
        ("job stalled more than allowable limit", ["TypeError: old\n at a"], None),
        ("no", ["Traceback (most recent call last):\n  File a\nKeyError: no\n"], "KeyError"),
        ("no", "not a list", None),
    ],
)
def test_the_error_is_that_of_the_last_attempt(reason, stacks, kind):
    error = error_of(reason.encode(), json.dumps(stacks).encode())
    assert (error.type, error.message, bool(error.traceback)) == (kind, reason, bool(kind))
