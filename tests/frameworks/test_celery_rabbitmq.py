"""Celery on RabbitMQ."""

import sys
from contextlib import closing

import pika

from dashboard.demo.processes import Child
from tests.frameworks.celery_driver import CeleryDriver
from tests.frameworks.contract import Stage
from tests.frameworks.driver import installed
from tests.support.deck import Deck, counts, risks
from tests.support.waiting import wait_for


def own_queues(vhost):
    queues = vhost.api("GET", f"queues/{vhost.path}")
    return [each for each in queues if each["name"].startswith("queuedeck.")]


def test_failures_are_retried_and_discarded_through_a_result_backend(
    vhost, redis_server, open_deck, tmp_path
):
    backend = f"{redis_server.url}/2"
    deck = open_deck(brokers={"main": {"url": vhost.url, "result_backend": backend}})
    with closing(CeleryDriver(tmp_path, vhost.amqp_url, result_backend=backend)) as driver:
        stage = Stage(driver, deck)
        timed_out, invalid = stage.fail(8), stage.fail(3, "invalid", total=11)
        assert "TimeoutError" in deck.finding("failed-tasks")["summary"]
        queue, before = stage.queue(), driver.records()
        job = deck.do("discard", queue, state="failed", match="no such address")
        assert (counts(job), job["kept"]) == ({"done": 3}, 3)
        stage.queue(failed=8)
        assert counts(deck.do("restore", job=job["id"])) == {"done": 3}
        assert driver.records() == before
        stage.queue(failed=11)
        assert stage.names("failed", limit=4) == timed_out + invalid

        stage.fix()
        asked = {"state": "failed", "by": ["@error"]}
        where = deck.ok("POST", f"/queues/{queue['id']}/groups", asked)["groups"][0]["where"]
        plan, twin = (deck.plan("retry", queue, where=where) for _ in range(2))
        assert risks(plan) == ["workflow"]
        news = deck.followed_up(deck.run(plan))
        assert (news["state"], news["finished"]) == ("worked", 8)
        assert counts(deck.run(twin)) == {"skipped": 8}
        assert stage.runs(timed_out + invalid) == [2] * 8 + [1] * 3

        driver.kill_worker()
        wait_for(lambda: vhost.channel.queue_declare("mail", True).method.consumer_count == 0)
        (shown,) = deck.browse(stage.queue(failed=3), state="failed", match=invalid[0])
        assert counts(deck.do("retry", queue, ids=[shown["id"]], trial=False)) == {"done": 1}
        driver.work.apply_async((invalid[0], "invalid"), task_id=shown["id"], ignore_result=False)
        wait_for(lambda: vhost.depth("mail") == 2)
        ours, theirs = (vhost.channel.basic_get("mail", auto_ack=True) for _ in range(2))
        assert ours[2] == theirs[2]
        ours, theirs = (vars(pika.BasicProperties().decode(m[1].wire)) for m in (ours, theirs))
        assert ours | {"reply_to": None} == theirs | {"reply_to": None}


def test_events_tell_failures_and_what_each_worker_holds(vhost, open_deck, tmp_path):
    deck = open_deck(vhost.url)
    with closing(CeleryDriver(tmp_path, vhost.amqp_url, result_backend=None)) as driver:
        stage = Stage(driver, deck)
        driver.start_worker()
        stage.tasks(lambda tasks: tasks.workers and tasks.workers[0].last_seen_at)
        wait_for(lambda: [each.prefetch for each in stage.polled().subscribers] == [4])
        assert stage.tasks().states["failed"] is None
        (own,) = own_queues(vhost)
        assert own["exclusive"]
        assert own["arguments"]["x-max-length"]
        assert not any("queuedeck" in each["name"] for each in deck.listing()["queues"])

        with Deck(tmp_path / "other", [vhost.url], read_only=True) as reader:
            tasks = Stage(driver, reader).tasks(lambda tasks: tasks.workers)
            assert tasks.workers[0].name.startswith("celery@")
            assert "read-only" in tasks.notes[-1]
            assert len(own_queues(vhost)) == 1

        # No more than its prefetch, which a worker cannot raise on RabbitMQ 4.3.
        named = {"failed": stage.fail(3), "scheduled": stage.add(2, delay=3600)}
        named |= {
            "retrying": stage.add(1, "timeout", retry_in=3600),
            "active": stage.add(1, "hang"),
        }
        queue = stage.queue(**{state: len(names) for state, names in named.items()})
        assert {state: stage.names(state, limit=2) for state in named} == named
        assert stage.tasks().browsable == set(named)
        latest = stage.tasks().failures.sample[0]
        assert (latest.state, latest.error.type) == ("retrying", "TimeoutError")
        for state in ("failed", "scheduled"):
            assert deck.refused("retry", queue, state=state)["code"] == "not-possible"
        driver.kill_worker()
        (worker,) = stage.tasks(lambda tasks: tasks.workers[0].state == "gone").workers
        assert [each.task for each in worker.tasks] == [driver.task]
        assert stage.tasks().loses_held
    deck.close()
    wait_for(lambda: not own_queues(vhost))


def test_a_dead_letter_is_requeued_and_really_runs(vhost, open_deck, tmp_path):
    vhost.declare("dead")
    deck = open_deck(vhost.url, stale_after=1)
    command = [installed("celery"), "-A", "celery_jobs", "worker", "-P", "solo", "--without-mingle"]
    with closing(CeleryDriver(tmp_path, vhost.amqp_url, result_backend=None)) as driver:
        driver.worker = Child(command, tmp_path / "worker.log", driver.env)
        calls = "charge.delay(1); charge.apply_async([2], countdown=900)"
        driver.run(sys.executable, "-c", f"from celery_jobs import charge; {calls}")
        dead = deck.queue("dead", ready=1)
        shown = [(each["task"], each["origin"]["queue"]) for each in deck.browse(dead)]
        assert shown == [("shop.charge", "celery")]
        assert deck.do("requeue", dead, reset={"0.0": 3})["state"] == "done"
        assert [each["headers"]["argsrepr"] for each in deck.browse(dead)] == ["(3,)"]
        (tmp_path / "fixed").touch()
        assert deck.do("requeue", dead, to="origin")["state"] == "done"
        wait_for((tmp_path / "charged-3").exists)
        wait_for(lambda: deck.queue("celery", in_flight=1)["framework"])
        wait_for(lambda: not deck.ok("GET", "/findings"))
        wait_for(lambda: "pidbox" not in deck.http.get("/").text)
