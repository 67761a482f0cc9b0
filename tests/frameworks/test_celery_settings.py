"""Celery on Redis, as its many settings leave it."""

import base64
import json
import pickle
from contextlib import ExitStack, closing

import pytest
from celery.app.task import Context
from celery.exceptions import NotRegistered
from kombu import Exchange, Queue

from dashboard.brokers.frameworks.celery import failures
from dashboard.config import load_settings
from dashboard.demo.servers import RedisServer
from dashboard.model.errors import StartupError
from tests.frameworks.celery_driver import CeleryDriver
from tests.frameworks.contract import Stage
from tests.support.deck import address, counts
from tests.support.waiting import wait_for

NO_EVENTS = {"worker_send_task_events": False}


@pytest.fixture
def open_stage(tmp_path, redis_server, client, open_deck):
    with ExitStack() as stack:

        def opened(url=redis_server.url, deck=None, **settings):
            driver = stack.enter_context(closing(CeleryDriver(tmp_path, url, **settings)))
            return Stage(driver, deck or open_deck(url))

        yield opened


def store_failure(driver, id_, queue="mail"):
    """Through Celery's own backend, as a worker does."""
    route = {"routing_key": queue}
    request = Context(task=driver.task, args=[id_, "ok"], hostname="w@h", delivery_info=route)
    traceback = "Traceback (most recent call last):\n  File x\nKeyError: 'sku'\n"
    driver.app.backend.mark_as_failure(id_, KeyError("sku"), traceback, request)


def names(deck):
    return sorted(each["name"] for each in deck.listing()["queues"])


def test_waiting_tasks_keep_their_priority_and_their_secrets(open_stage, client):
    stage = open_stage()
    stage.driver.work.delay("order-1", "ok", password="hunter2")
    stage.add(1, priority=6)
    deck, queue = stage.deck, stage.deck.queue("mail", ready=2, push="left")
    assert "hunter2" not in json.dumps(deck.browse(queue))
    assert "celery call" in deck.refused("publish", queue, body="text")["detail"]
    assert deck.do("restore", job=deck.do("discard", queue)["id"])["done"] == 2
    assert client.llen("mail\x06\x166") == 1
    tasks = stage.tasks()
    assert (tasks.states["failed"], tasks.workers) == (None, None)
    assert "worker_send_task_events" in tasks.notes[0]


def test_an_edit_renews_the_arguments_that_headers_repeat_but_reveals_none(open_stage, client):
    stage = open_stage()
    stage.driver.work.delay("order-1", "ok", password="hunter2", sum=1.5)
    stage.driver.work.apply_async(("order-2", "ok"), argsrepr="(hidden)")
    deck, queue = stage.deck, stage.deck.queue("mail", ready=2)
    first = deck.browse(queue)[0]
    typed = first["text"].replace('"order-1"', '"order-3"')
    plan = deck.plan("requeue", queue, ids=[first["id"]], body=typed)
    assert "hunter2" not in json.dumps(plan)
    deck.run(plan)
    deck.do("requeue", queue, match="order-2", reset={"body.0.0": "order-4"})
    deck.do("requeue", queue, match="order-3", reset={"body.1.sum": 2})
    headers = [json.loads(each)["headers"] for each in client.lrange("mail", 0, -1)]
    assert [(each["argsrepr"], each["kwargsrepr"]) for each in headers] == [
        ("('order-3', 'ok')", "{'password': 'hunter2', 'sum': 2}"),
        ("(edited)", "{}"),
    ]


@pytest.mark.parametrize(
    "options",
    [{"sep": ":"}, {"sep": ":", "global_keyprefix": "shop:"}, {"sep": "__"}, {}],
    ids=["colon", "prefix", "underscores", "default"],
)
def test_other_steps_and_separators_are_one_guarded_queue(open_stage, options):
    stage = open_stage(broker_transport_options={"priority_steps": [*range(10)], **options})
    for priority in (4, 0, 9, 1):
        stage.add(1, priority=priority)
    deck, queue, before = stage.deck, stage.queue(waiting=4), stage.driver.keys()
    assert names(deck) == ["mail"]
    key = options.get("global_keyprefix", "") + "mail" + options.get("sep", "\\x06\\x16") + "4"
    assert deck.refused("publish", address(key), body="x")["code"] == "framework-owned"
    assert counts(deck.do("restore", job=deck.do("discard", queue)["id"])) == {"done": 4}
    assert stage.driver.keys() == before


def test_default_results_tell_failures_and_heartbeats_count_what_a_worker_runs(open_stage, client):
    prefixed = {"global_keyprefix": "shop:"}
    stage = open_stage(result_extended=False, broker_transport_options=prefixed, **NO_EVENTS)
    deck, _ = stage.deck, stage.fail(20)
    assert "TimeoutError: gateway timed out" in deck.finding("failed-tasks")["summary"]
    assert "result_extended" in deck.refused("retry", stage.queue())["detail"]
    notes = " ".join(stage.tasks().notes)
    assert "`result_extended = True`" in notes
    assert "task_store_errors_even_if_ignored" in notes
    assert counts(deck.do("discard", stage.queue(), state="failed", limit=5)) == {"done": 5}
    stage.add(600, delay=3600)
    stage.add(1, "hang")
    stage.queue(failed=15, scheduled=600, active=1)
    assert [(each.state, each.holds) for each in stage.tasks().workers] == [("busy", 1)]
    assert names(deck) == ["mail"]
    facts = deck.services.monitor.fleet().snapshot("main").facts
    assert facts.pattern_subscriptions == 2  # the worker's own, for commands and for gossip


def test_without_events_retries_raise_a_finding_and_a_dead_workers_task_is_lost(open_stage):
    stage = open_stage(**NO_EVENTS)
    deck, driver = stage.deck, stage.driver
    driver.start_worker()
    for _ in range(20):
        driver.work.delay("opensesame", "timeout", retry_in=3600, password="opensesame")
    stage.queue(retrying=20, failed=0)
    wait_for(lambda: "TimeoutError: gateway timed out" in deck.finding("failed-tasks")["summary"])
    assert "opensesame" not in json.dumps(deck.finding("failed-tasks"))
    assert "Their workers hold them" in deck.finding("failed-tasks")["next_step"]
    stage.add(1, "hang")
    stage.queue(active=1)
    driver.kill_worker()
    assert "task_acks_late" in stage.tasks(lambda tasks: tasks.loses_held).notes[-1]
    with driver.app.events.default_dispatcher("other@h") as events:
        events.send("worker-online", freq=60)
    stage.queue(active=0)


def test_a_task_that_its_worker_did_not_know_asks_for_no_setting_that_is_on(open_stage):
    stage = open_stage()
    stage.add(1), stage.add(1, queue="news")
    stage.deck.queue("news")
    store_failure(stage.driver, "b", "news")
    stage.driver.app.backend.mark_as_failure("a", NotRegistered("shop.old"), request=Context())
    said = stage.deck.refused("retry", stage.queue(failed=1))["detail"]
    assert "did not know its name" in said
    assert "result_extended" not in " ".join([said, *stage.tasks().notes])


def test_events_alone_tell_failures_and_a_busy_solo_worker_is_not_dead(open_stage):
    stage = open_stage(result_backend=None, pool="solo")
    stage.add(1)
    stage.queue(waiting=1, failed=None)
    failed, deck = stage.fail(3), stage.deck
    assert stage.names("failed") == failed
    assert "Traceback" in deck.browse(stage.queue(), state="failed")[0]["error"]["traceback"]
    assert deck.refused("retry", stage.queue())["code"] == "not-possible"
    stage.driver.work.delay("order-1", "invalid", password="hunter2")
    (shown,) = deck.browse(stage.queue(failed=4), state="failed", match="no such address")
    assert shown["text"].startswith("shop.work('order-1', 'invalid', **{'password': ")
    assert "hunter2" not in json.dumps(shown)
    stage.add(1, "hang")
    clock = deck.services.monitor.fleet
    stage.tasks(lambda t: clock().snapshot("main").polled_at - t.workers[0].last_seen_at > 3)
    assert [each.state for each in stage.tasks().workers] == ["busy"]
    stage.driver.kill_worker()
    deck.queue("mail", consumers=0)


def test_a_backend_elsewhere_is_a_setting_whose_password_is_never_shown(
    open_stage, open_deck, redis_server, tmp_path, caplog
):
    with RedisServer(tmp_path / "results") as other:
        with closing(CeleryDriver(tmp_path, other.url)) as admin:
            admin.client.config_set("requirepass", "hunter2")
        url = other.url.replace("//", "//:hunter2@") + "/3"
        deck = open_deck(brokers={"main": {"url": redis_server.url, "result_backend": url}})
        stage = open_stage(deck=deck, result_backend=url, pool="solo", **NO_EVENTS)
        failed, queue = stage.fail(3), stage.queue()
        job = deck.do("discard", queue, state="failed")
        stage.queue(failed=0)
        assert counts(deck.do("restore", job=job["id"])) == {"done": 3}
        stage.queue(failed=3)
        stage.fix()
        assert deck.followed_up(deck.do("retry", queue))["state"] == "worked"
        assert stage.runs(failed) == [2, 2, 2]
    stage.queue(failed=None)
    (note,) = stage.tasks().notes
    assert "cannot be read" in note
    pages = [deck.http.get(path).text for path in ("/", "/api/v1/queues")]
    assert "hunter2" not in "".join([note, caplog.text, *pages])


def test_a_backend_that_is_no_redis_is_refused_at_the_start(tmp_path):
    file = tmp_path / "queuedeck.toml"
    file.write_text('[brokers.a]\nurl = "redis://a"\nresult_backend = "db+mysql://u:hunter2@b"')
    with pytest.raises(StartupError, match="must be that of a Redis") as refused:
        load_settings([], file, {}, {})
    assert "hunter2" not in str(refused.value)


def test_each_failure_is_counted_once_among_queues_and_databases(open_stage, redis_server):
    url, feeds = redis_server.url, Queue("feeds", Exchange("celery", "topic"), "feed.#")
    first = open_stage()
    second = open_stage(f"{url}/2", first.deck, result_backend=f"{url}/3")
    for stage in (first, second):
        stage.add(1)
    first.add(1, queue=feeds)
    for id_, queue in enumerate(["mail", "feed.news", "feed.sport", None, "another-app"]):
        store_failure(first.driver, f"a{id_}", queue)
    store_failure(second.driver, "b", None)

    def failed():
        queues = first.deck.listing()["queues"]
        return {(q["scope"], q["name"]): q["framework"]["failed"] for q in queues if q["framework"]}

    wait_for(lambda: failed() == {("0", "feeds"): 3, ("0", "mail"): 1, ("2", "mail"): 1})
    assert any("shown under feeds" in note for note in first.tasks().notes)


@pytest.mark.parametrize(
    ("settings", "can_retry"),
    [
        ({"result_serializer": "pickle", "accept_content": ["pickle"]}, False),
        ({"result_compression": "gzip"}, True),
        ({"result_backend_transport_options": {"global_keyprefix": "shop"}}, True),
    ],
    ids=["pickle", "gzip", "prefix"],
)
def test_records_in_other_forms_are_read_without_unpickling(
    open_stage, settings, can_retry, monkeypatch
):
    stage = open_stage(**settings)
    stage.add(1)
    store_failure(stage.driver, "order-1")
    monkeypatch.delattr(pickle, "loads")
    queue = stage.queue(failed=1)
    (shown,) = stage.deck.browse(queue, state="failed")
    assert (shown["task"], shown["error"]["type"]) == ("shop.work", "KeyError")
    assert ("retry" in stage.polled().can) == can_retry


def test_broken_records_and_events_do_not_end_the_watching(open_stage, client):
    stage = open_stage()
    stage.add(1)
    stage.queue(waiting=1)
    odd = '{"status": "FAILURE", "result": [], "traceback": "\\ud800", "date_done": 7, "args": 1}'
    for number, value in enumerate(
        [odd, '{"status": "FAILURE", "res', b"\x81\x80\x01", b"\x80\x04(", "status: FAILURE" * 2]
    ):
        stage.driver.results.set(f"celery-task-meta-{number}", value)
    wait_for(lambda: client.publish("/0.celeryev/task.multi", "[]"))
    for event in ("7", '[{"type": "task-failed", "hostname": "w", "timestamp": {}}]', "\x80"):
        body = base64.b64encode(event.encode()).decode()
        client.publish("/0.celeryev/task.multi", json.dumps({"body": body}))
    client.hset("unacked", "tag", "[{}")
    for id_ in ("order-1", "late"):
        store_failure(stage.driver, id_)
    with stage.driver.app.events.default_dispatcher("w@h") as events:
        events.send("task-received", uuid="late", name="a", expires="2020-01-01T00:00:00+00:00")
        for id_ in ("late", "order-2"):
            events.send("task-failed", uuid=id_, exception="KeyError('sku')")
    queue = stage.queue(failed=7, active=0)
    assert len(stage.deck.browse(queue, state="failed")) == 7
    job = stage.deck.do("retry", queue)
    assert counts(job) == {"done": 1, "skipped": 6}
    assert any("expiry" in each for each in job["skipped_because"])


def test_events_tell_failures_to_a_user_who_may_not_scan(
    open_stage, open_deck, client, redis_server
):
    with closing(open_deck(redis_server.url)) as first:
        stage = open_stage(deck=first)
        stage.add(1)
        stage.queue(waiting=1)
    client.execute_command("ACL", "SETUSER", "default", "-scan")
    stage.deck = open_deck(redis_server.url)
    wait_for(lambda: client.publish("/0.celeryev/task.multi", "[]"))
    with stage.driver.app.events.default_dispatcher("w@h") as events:
        events.send("task-failed", uuid="order-2", exception="KeyError('sku')")
    (shown,) = stage.deck.browse(stage.queue(failed=1), state="failed")
    assert (shown["error"]["type"], shown["error"]["message"]) == ("KeyError", "sku")


def test_failures_beyond_those_that_are_listed_are_still_counted(open_stage, monkeypatch):
    monkeypatch.setattr(failures, "MAX_LISTED", 20)
    stage = open_stage()
    for number in range(50):
        store_failure(stage.driver, f"order-{number}")
    stage.add(1)
    listed = stage.deck.browse(stage.queue(failed=50), state="failed")
    assert 18 <= len(listed) <= 20
    assert listed[0]["id"] == "order-49"
