"""Sidekiq's keys, written as its source writes them: for versions 7 and 8, and in bulk."""

import json
import random
import time
import zlib
from base64 import encodebytes
from collections import Counter
from contextlib import closing

import pytest

from tests.support.deck import counts, risks
from tests.support.polling import Polled
from tests.support.waiting import wait_for

_BACKTRACE = encodebytes(zlib.compress(b'["app/a.rb:1:in `perform\'", "app/b.rb:2"]')).decode()


def task(jid, queue="mail", **fields):
    given = {"retry": True, "queue": queue, "class": "Work", "args": [], "jid": str(jid)}
    return json.dumps(given | fields)


def failed(jid, at, queue="mail", **fields):
    error = {"error_class": "IOError", "error_message": "no", "error_backtrace": _BACKTRACE}
    return task(jid, queue, created_at=at, failed_at=at, retry_count=0, **error | fields)


def beat(client, version, *held, prefix="", name="web:7:0123456789ab", age=0):
    info = json.dumps({"hostname": "web", "queues": ["mail"], "version": version})
    with client.pipeline() as batch:
        batch.delete(f"{prefix}{name}:work").sadd(prefix + "processes", name)
        for thread, payload in enumerate(held):
            work = {"queue": "mail", "payload": payload, "run_at": int(time.time())}
            batch.hset(f"{prefix}{name}:work", thread, json.dumps(work))
        batch.hset(
            prefix + name, mapping={"info": info, "beat": time.time() + 999 - age, "quiet": "false"}
        )
        batch.expire(prefix + name, 60 - age).execute()


def counted(deck, **states):
    return wait_for(lambda: states.items() <= (q := deck.queue("mail"))["states"].items() and q)


@pytest.fixture
def polled(redis_server, memory):
    with closing(Polled(redis_server.url, memory)) as opened:
        yield opened


def caught_up(polled, after=2):
    polled.poll(after)
    for _ in range(100):
        tasks = {name: queue.tasks for name, queue in polled.poll(after).items()}
        if all(None not in each.states.values() for each in tasks.values()):
            return tasks
    raise AssertionError("it never caught up")


@pytest.mark.parametrize(
    ("version", "prefix", "stamp"),
    [("7.3.9", "shop:", float), ("8.1.7", "", lambda at: int(at * 1000))],
)
def test_newer_versions_are_read_and_retried_in_their_own_unit_of_time(
    client, redis_server, open_deck, version, prefix, stamp
):
    now = time.time()
    mail = {"job_id": "j", "arguments": ["Welcome", "greet", "deliver_now"]}
    wrapper = {"class": "Sidekiq::ActiveJob::Wrapper", "wrapped": "ActionMailer::MailDeliveryJob"}
    client.zadd(prefix + "dead", {failed(1, stamp(now), args=[mail], **wrapper): now, "{": now})
    beat(client, version, task(2, wrapped="Resize"), prefix=prefix)
    deck = open_deck(redis_server.url)
    queue = counted(deck, failed=1, active=1)
    (dead,), (active,) = (deck.browse(queue, state=state) for state in ("failed", "active"))
    assert (dead["task"], active["task"]) == ("Welcome#greet", "Resize")
    assert dead["error"]["traceback"] == "app/a.rb:1:in `perform'\napp/b.rb:2"
    assert dead["at"] == pytest.approx(now, abs=0.01)
    assert counts(deck.do("retry", queue)) == {"done": 1}
    waiting = json.loads(client.lindex(prefix + "queue:mail", 0))
    assert (waiting["retry_count"], type(waiting["enqueued_at"])) == (-1, type(stamp(now)))
    assert waiting["enqueued_at"] == pytest.approx(stamp(now), rel=1e-7)
    assert client.smembers(prefix + "queues") == {b"mail"}
    assert [each["name"] for each in deck.listing()["queues"]] == ["mail"]


def test_a_batch_is_a_risk_and_an_unknown_version_refuses_changes(client, redis_server, open_deck):
    client.zadd("dead", {failed(1, time.time(), bid="b"): time.time()})
    deck = open_deck(redis_server.url)
    assert "workflow" in risks(deck.plan("discard", counted(deck, failed=1), state="failed"))
    beat(client, "9.0.0")
    queue = deck.queue("mail", consumers=1)
    assert deck.refused("retry", queue)["code"] == "unknown-layout"


@pytest.mark.parametrize("ending", ["retried by Active Job", "lost", "cleared", "behind others"])
def test_a_task_that_leaves_its_list_has_not_always_finished(
    client, redis_server, open_deck, ending
):
    now, active_job = time.time(), {"wrapped": "Resize", "args": [{"job_id": "j"}]}
    client.zadd("dead", {failed(1, now - 5, **active_job): now - 5})
    beat(client, "7.3.9", age=1)
    deck = open_deck(redis_server.url, stale_after=8)
    queue = counted(deck, failed=1, active=0)
    beat(client, "7.3.9", task(4))
    counted(deck, active=1)
    job = deck.do("retry", queue)
    with client.pipeline() as batch:
        batch.incr("stat:processed", int(ending != "cleared"))
        if ending == "behind others":
            batch.rpush("queue:mail", task(3, enqueued_at=now + 60))  # from a fast clock
        else:
            batch.delete("queue:mail")
        if ending == "retried by Active Job":
            batch.zadd("schedule", {task(2, created_at=time.time(), **active_job): now + 60})
        batch.execute()

    def calls(command):
        return client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    before = calls("zrevrange")

    def news():
        if ending != "lost":
            beat(client, "7.3.9")
        follow_up = deck.job(job)["follow_up"]
        is_searched = calls("zrevrange") > before + 5
        is_settled = follow_up["finished"] or follow_up["failed"] or follow_up["taken"]
        return (is_settled or (ending == "behind others" and is_searched)) and follow_up

    outcome = wait_for(news)
    assert (outcome["finished"], outcome["failed"]) == (0, ending == "retried by Active Job")
    assert outcome["waiting"] == (ending == "behind others")
    assert outcome["taken"] == (ending in ("lost", "cleared"))


def test_a_dead_process_keeps_its_task_after_its_keys_expire(client, polled):
    client.pipeline().sadd("queues", "mail", "idle").set("stat:processed", 1).execute()
    client.lpush("web:7:0123456789ab-signals", "TSTP")
    beat(client, "7.3.9", task(1), age=40)
    beat(client, "7.3.9", task(2), name="web:8:0123456789ab")
    assert [each.state for each in caught_up(polled)["mail"].workers] == ["gone", "busy"]
    client.delete("processes", *client.keys("web:*"))
    tasks = caught_up(polled)
    (worker,) = tasks["mail"].workers
    assert (worker.state, worker.tasks[0].id, set(tasks)) == ("gone", "1", {"mail", "idle"})


def test_what_a_dead_process_lost_is_said_to_be_lost(client, redis_server, open_deck):
    client.pipeline().sadd("queues", "mail").set("stat:processed", 1).execute()
    beat(client, "7.3.9", task(1), age=40)
    deck = open_deck(redis_server.url, stale_after=1)
    assert "is lost" in deck.finding("consumer-stuck")["next_step"]
    assert [each["id"] for each in deck.browse(deck.queue("mail"), state="active")] == ["1"]


def test_queues_whose_failures_share_a_score_each_have_their_error(client, polled):
    now = time.time()
    client.zadd("dead", {failed(n, now, q, error_class=q): now for q in "ab" for n in range(50)})
    errors = {q: each.failures.sample[0].error.type for q, each in caught_up(polled).items()}
    assert errors == {"a": "a", "b": "b"}


def test_keys_that_only_have_sidekiqs_names_are_left_as_they_are(client, polled):
    client.pipeline().sadd("queues", "a").zadd("schedule", {"b": time.time() + 60}).execute()
    client.rpush("dead", "c")
    assert {name: q.framework for name, q in polled.poll().items()} == dict.fromkeys(
        ("schedule", "dead")
    )


def test_a_large_set_is_unknown_until_it_is_read_and_then_only_changes_are(client, polled):
    now, queues = time.time(), ["mail", "images", "reports"]
    client.zadd("retry", {failed(n, now - n, queues[n % 3]): now + 600 + n for n in range(12_000)})
    client.zadd("schedule", {task(n, queues[n % 2]): now + 900 for n in range(1500)})
    polled.poll()
    assert {each.tasks.states["retrying"] for each in polled.poll().values()} == {None}
    tasks = caught_up(polled)
    assert [tasks[name].states["scheduled"] for name in queues] == [750, 750, 0]
    assert {each.states["retrying"] for each in tasks.values()} == {4000}
    assert 1190 <= tasks["mail"].failures.last_hour <= 1200
    assert (len(tasks["mail"].failures.sample), tasks["mail"].next_due_at) == (20, now + 600)

    def bytes_for_a_poll():
        before = client.info("stats")["total_net_output_bytes"]
        states = polled.poll()["mail"].tasks.states
        return states["retrying"], client.info("stats")["total_net_output_bytes"] - before

    count, quiet = bytes_for_a_poll()
    assert (count, quiet < 20_000) == (4000, True)
    client.pipeline().zpopmin("retry").zadd(
        "retry", {failed("x", now, "images"): now + 5e3}
    ).execute()
    count, changed = bytes_for_a_poll()
    assert (count, changed < 80_000) == (3999, True)


def test_counts_follow_any_changes(client, polled):
    dice, now, members = random.Random(1), time.time(), {}
    client.pipeline().sadd("queues", *"abc").set("stat:processed", 1).execute()
    for step in range(25):
        with client.pipeline() as batch:
            for gone in dice.sample(sorted(members), int(len(members) * dice.random() ** 3)):
                batch.zrem("retry", gone)
                del members[gone]
            for n in range(dice.choice([0, 1, 5, 700])):
                queue = dice.choice("abc"[: 1 + step % 3])
                members[value := failed(f"{step}-{n}", now - dice.randrange(99), queue)] = queue
                score = dice.choice(
                    [now + 50, now + dice.uniform(-99, 99), float("inf")][: 1 + step % 3]
                )
                batch.zadd("retry", {value: score})
            batch.execute()
        expected = Counter(members.values())
        for _ in range(40):  # changes that cancel out are found by the slow sweep
            tasks = caught_up(polled)
            if +Counter({q: each.states["retrying"] for q, each in tasks.items()}) == expected:
                break
        assert +Counter({q: each.failures.last_hour for q, each in tasks.items()}) == expected
