import datetime
import itertools
import os
import pickle
import signal
import subprocess
import time
import zlib
from contextlib import closing
from types import SimpleNamespace

import pytest
import rq

from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.rq.calls import call_in
from dashboard.brokers.frameworks.tracebacks import python_error
from tests.frameworks.contract import Contract
from tests.frameworks.driver import installed
from tests.frameworks.rq_driver import RqDriver
from tests.support.deck import address, counts, risks
from tests.support.polling import Polled
from tests.support.waiting import wait_for


class TestRq(Contract):
    driver_type = RqDriver


@pytest.fixture
def driver(tmp_path, redis_server):
    with closing(RqDriver(tmp_path, redis_server.url)) as opened:
        yield opened


@pytest.fixture
def polled(redis_server, memory):
    with closing(Polled(redis_server.url, memory)) as opened:
        yield opened


def test_under_another_prefix_there_is_one_guarded_queue(driver, deck):
    driver.env["RQ_KEY_PREFIX"] = "shop"
    driver.client.pipeline().sadd("own:queues", "own:queue:a").rpush("own:queue:a", 1).execute()
    driver.run(
        installed("python"),
        "-c",
        "import os, redis, rq\n"
        "queue = rq.Queue('mail', connection=redis.from_url(os.environ['BROKER']))\n"
        "queue.enqueue('rq_jobs.work', 'a'), queue.enqueue('rq_jobs.work', 'b', 'timeout')",
    )
    driver.start_worker()
    wait_for(lambda: deck.queue("mail", consumers=1)["framework"]["failed"] == 1)
    deck.polls()
    assert sorted(each["name"] for each in deck.listing()["queues"]) == ["mail", "own:queue:a"]
    assert (
        deck.refused("publish", address("shop:queue:mail"), body="x")["code"] == "framework-owned"
    )
    (driver.folder / "fixed").touch()
    assert deck.followed_up(deck.do("retry", deck.queue("mail")))["state"] == "worked"


def test_a_forking_worker_is_gone_once_it_misses_a_heartbeat_though_its_child_runs_on(driver, deck):
    driver.worker_command = lambda: [installed("rq"), "worker", "--url", driver.url, "mail"]
    driver.start_worker(), driver.enqueue(["a"], "hang")
    wait_for(driver.runs)
    (worker,) = rq.Worker.all(driver.client)
    children = subprocess.check_output(["pgrep", "-P", str(worker.pid)]).split()
    try:
        deck.queue("mail", consumers=1, in_flight=1)
        driver.kill_worker()
        driver.client.hset(worker.key, "last_heartbeat", "2020-01-01T00:00:00.000000Z")
        driver.client.expire(worker.key, 40)
        deck.queue("mail", consumers=0, in_flight=1)
    finally:
        for child in children:
            os.kill(int(child), signal.SIGKILL)
    driver.client.delete(worker.key)
    rq.Queue("mail", connection=driver.client).started_job_registry.cleanup(time.time() + 999)
    (failed,) = deck.browse(driver.listed(deck, failed=1), state="failed")
    assert failed["error"]["type"] == "AbandonedJobError"


def test_findings_name_the_task_and_never_its_description(driver, open_deck, redis_server):
    deck, private = open_deck(redis_server.url, stale_after=1), "Bill bob@example.com (VIP)"
    driver.enqueue(["a", "b"], "timeout", description=private)
    driver.enqueue(["c"], "hang", description=private), driver.enqueue(["d"])
    driver.start_worker()
    assert "TimeoutError" in str(deck.finding("failed-tasks"))
    wait_for(lambda: driver.runs()["c"])
    (worker,) = rq.Worker.all(driver.client)
    for symptom in ("has been on rq_jobs.work", "died while it held rq_jobs.work"):
        wait_for(lambda said=symptom: said in str(deck.ok("GET", "/findings")))
        assert worker.name in str(deck.finding("consumer-stuck"))
        driver.kill_worker()
    assert "bob@" not in str(deck.ok("GET", "/findings")) + str(deck.ok("GET", "/workers"))


def test_a_rate_limit_holds_through_a_retry_as_with_its_own_tool(driver, deck, monkeypatch):
    # The server's time is estimated anew at each poll, so it can step back between two batches.
    earlier = itertools.count(time.time(), -0.001)
    monkeypatch.setattr(Database, "now", lambda _: next(earlier))
    limit = rq.RateLimit("gateway", 2)
    for number in range(4):
        driver.fail(driver.enqueue([f"n{number}"], job_id=f"id{number}", rate_limit=limit, ttl=900))
        driver.client.delete("rq:rl:gateway:allowed")
    ours, theirs = driver.compare(
        lambda: deck.do("retry", driver.listed(deck, failed=4), trial=False, rate=8),
        driver.requeue_all,
    )
    assert ours == theirs
    queue = driver.listed(deck, scheduled=2, failed=0)
    assert len(deck.browse(queue)) == len(deck.browse(queue, state="scheduled")) == 2
    for action, state in (("retry", "scheduled"), ("discard", "waiting")):
        (reason,) = deck.do(action, queue, state=state)["skipped_because"]
        assert "rate limit" in reason


def test_running_now_leaves_the_keys_as_its_scheduler_does(driver, deck):
    driver.enqueue(["waits"])
    driver.enqueue(["a"], delay=-5)
    driver.enqueue(["first"], delay=-2, at_front=True)

    def by_scheduler():
        scheduler = rq.scheduler.RQScheduler(["mail"], connection=driver.client)
        scheduler.acquire_locks()
        scheduler.enqueue_scheduled_jobs()
        scheduler.release_locks()

    queue = driver.listed(deck, scheduled=2)
    ours, theirs = driver.compare(lambda: deck.do("retry", queue, state="scheduled"), by_scheduler)
    assert ours == theirs


def test_a_task_that_a_live_scheduler_is_about_to_enqueue_is_left_to_it(driver, deck, polled):
    driver.enqueue(["overdue"], delay=-600), driver.enqueue(["later"], delay=600)
    tasks = polled.poll(0)["mail"].tasks
    assert (tasks.has_scheduler, tasks.next_due_at < time.time() - 500) == (False, True)
    rq.scheduler.RQScheduler(["mail"], connection=driver.client).acquire_locks()
    assert polled.poll(10)["mail"].tasks.has_scheduler
    job = deck.do("retry", driver.listed(deck, scheduled=2), state="scheduled")
    assert counts(job) == {"done": 1, "skipped": 1}


def test_dependents_wait_are_warned_of_and_run_after_a_retry(driver, deck):
    (parent,) = driver.fail(driver.enqueue(["parent"]))
    driver.enqueue(["child"], depends_on=parent)
    queue = driver.listed(deck, scheduled=1, failed=1)
    (child,) = deck.browse(queue, state="scheduled")
    assert parent.id in child["properties"]["depends_on"]
    assert counts(deck.do("retry", queue, state="scheduled")) == {"skipped": 1}
    plan = deck.plan("discard", queue, state="failed")
    assert risks(plan) == ["workflow"]
    deck.do("restore", job=deck.run(plan)["id"])
    deck.do("retry", queue)
    driver.start_worker()
    wait_for(lambda: driver.runs() == {"parent": 1, "child": 1})


def test_a_task_that_keeps_no_result_is_still_followed(driver, deck):
    driver.fail(driver.enqueue(["a", "b"], result_ttl=0))
    job = deck.do("retry", driver.listed(deck, failed=2))
    deck.do("discard", deck.queue("mail"), match="'b'")
    driver.start_worker()
    wait_for(lambda: deck.job(job)["follow_up"]["finished"] == 1)
    assert deck.job(job)["follow_up"]["unknown"] == 1


def test_other_tasks_successes_prove_nothing_of_one_that_keeps_no_result(driver, deck):
    (ours,) = driver.fail(driver.enqueue(["a"], result_ttl=0))
    job = deck.do("retry", driver.listed(deck, failed=1))
    worker = rq.SimpleWorker(["mail"], connection=driver.client)
    worker.register_birth()
    with driver.client.pipeline() as together:
        ours.delete(pipeline=together)
        worker.increment_successful_job_count(together)
        worker.increment_successful_job_count(together)
        together.execute()
    news = wait_for(lambda: (news := deck.job(job)["follow_up"])["waiting"] == 0 and news)
    assert (news["finished"], deck.job(job)["kept"]) == (0, 1)
    assert counts(deck.do("restore", job=job["id"])) == {"done": 1}
    assert rq.Queue("mail", connection=driver.client).failed_job_registry.get_job_ids() == [ours.id]


def test_a_description_that_only_looks_like_a_call_hides_no_task(driver, deck):
    driver.enqueue(["order-1"], description="Invoice(7)")
    (found,) = deck.browse(deck.queue("mail"), match="order-1")
    assert found["task"] == driver.task


def test_a_suspension_names_every_queue_that_it_stops(driver, open_deck, redis_server):
    driver.enqueue(["a"])
    rq.Queue("unwatched", connection=driver.client).enqueue("math.sin", 1)
    deck = open_deck(brokers={"main": {"url": redis_server.url, "exclude": ["unwatched"]}})
    (risk,) = deck.plan("pause", deck.queue("mail"))["risks"]
    assert (risk["code"], risk["text"].endswith("mail, unwatched.")) == ("all-queues", True)


def test_a_newer_version_is_watched_and_refuses_changes(driver, deck):
    driver.fail(driver.enqueue(["a"]))
    worker = rq.Worker(["mail"], connection=driver.client)
    worker.version = "4.0.0"
    worker.register_birth()
    wait_for(lambda: "retry" not in driver.listed(deck, failed=1)["can"])
    assert "RQ 4.0.0" in deck.refused("retry", deck.queue("mail"))["detail"]


def test_old_tracebacks_long_arguments_and_expired_tasks_are_shown(driver, deck):
    old, expired = driver.fail(driver.enqueue(["x" * 90 + "needle", "b"], description="Send it"))
    driver.client.delete(f"rq:results:{old.id}", expired.key, f"rq:results:{expired.id}")
    driver.client.hset(old.key, "exc_info", zlib.compress(b"KeyError: 'old'"))
    queue = driver.listed(deck, failed=2)
    (shown,) = deck.browse(queue, state="failed", match="needle")
    assert (shown["task"], shown["error"]["type"]) == ("rq_jobs.work", "KeyError")
    assert counts(deck.do("retry", queue)) == {"done": 1, "skipped": 1}
    assert counts(deck.do("discard", queue, state="failed")) == {"done": 1}


@pytest.mark.parametrize("ttls", [[None], [86_400], [-1], [None, 7200, -1]])
def test_failures_are_dated_however_long_they_are_kept(driver, polled, ttls):
    for number, ttl in enumerate(ttls * 3):
        driver.fail(driver.enqueue([f"n{number}"], failure_ttl=ttl))
    failures = polled.poll(0)["mail"].tasks.failures
    assert failures.last_hour == len(failures.sample) == 3 * len(ttls)
    assert time.time() - 60 < failures.first_at <= failures.last_at < time.time() + 1
    later = polled.poll(3700)["mail"].tasks.failures
    assert (later.last_hour, later.last_at) == (0, failures.last_at)


def test_many_scheduled_tasks_are_told_from_retries_a_part_in_each_poll(driver, polled):
    with driver.client.pipeline() as batch:
        batch.sadd("rq:queues", "rq:queue:mail")
        for number in range(2500):
            retry = {"started_at": "x", "retry_intervals": "[9]"} if number % 5 == 0 else {}
            batch.hset(f"rq:job:{number}", mapping={"origin": "mail", **retry})
            batch.zadd("rq:scheduled:mail", {number: 3e9})
        batch.execute()
    first = polled.poll()["mail"]
    assert (first.tasks.states["retrying"], first.framework.scheduled) == (None, 2500)
    states = [polled.poll()["mail"].tasks.states for _ in range(2)][-1]
    assert (states["scheduled"], states["retrying"]) == (2000, 500)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arguments_are_read_from_a_pickle_without_running_it(protocol):
    shared = [1, 2.5]
    call = "a.b", None, (shared, shared, None, Trap()), {"to": {"é": True}}
    text = call_in(zlib.compress(pickle.dumps(call, protocol))).decode()
    assert text.startswith("a.b([1, 2.5], [1, 2.5], None, ")
    assert text.endswith("to={'é': True})")
    dated = pickle.dumps(("a", None, [datetime.date.max], {}), protocol)
    assert call_in(zlib.compress(dated)) == b"a('9999-12-31')"


def test_arguments_are_found_by_field_and_masked_whatever_the_description_says(client, deck):
    queue, customer = rq.Queue("mail", connection=client), SimpleNamespace(id=7, pwd="hunter2x")
    queue.enqueue("shop.bill", api_key="hunter2x", order_id=1)
    queue.enqueue("shop.bill", {"file": os.urandom(200_000).hex(), "order_id": 2})
    queue.enqueue("shop.bill", order_id=3, token="hunter2x", description="Billing")
    queue.enqueue("shop.bill", customer=customer, order_id=4)
    queue.enqueue("shop.set_password", 5, "hunter2x", **{"order_id": 5, "a b": b"\xff"})
    queue.enqueue("shop.bill", "x" * 5_000_000, order_id=6)
    listed = deck.queue("mail")
    for order in "12345":
        assert len(deck.browse(listed, where={"order_id": order})) == 1
    (found,) = deck.browse(listed, where={"customer.id": "7"})
    assert (found["task"], found["masked"], found["editable"]) == ("shop.bill", True, False)
    assert deck.browse(listed, match="hunter2x") == []
    tasks = deck.browse(listed)
    assert "hunter2x" not in str(tasks)
    assert ["arguments" in each["properties"] for each in tasks] == [False] * 5 + [True]


def test_a_pickle_that_would_be_vast_or_is_broken_gives_no_call():
    vast = [0]
    for _ in range(60):
        vast = [vast, vast]
    whole = pickle.dumps(("a", None, vast, {}))
    assert {call_in(zlib.compress(whole[:end])) for end in range(len(whole) + 1)} == {None}


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("app.Refused: no\nmore", ("app.Refused", "no\nmore")),
        ("KeyError", ("KeyError", None)),
        ("A: 1\n\nDuring it:\n\nTraceback (most recent call last):\n  File\nB: 2", ("B", "2")),
    ],
)
def test_the_last_error_of_a_traceback_is_found(ending, expected):
    error = python_error(f'Traceback (most recent call last):\n  File "a", line 1\n{ending}\n')
    assert (error.type, error.message) == expected


def test_a_user_who_may_only_read_one_of_a_tasks_keys_changes_nothing(
    driver, open_deck, redis_server
):
    driver.fail(driver.enqueue(["a", "b"]))
    rights = "%R~* ~rq:job:* ~rq:failed:* ~rq:queue:* ~*queuedeck* &* +@all"
    driver.client.execute_command(f"ACL SETUSER some on >word {rights}")
    deck, before = open_deck(redis_server.url.replace("//", "//some:word@")), driver.keys()
    job = deck.do("discard", driver.listed(deck, failed=2), state="failed")
    assert driver.keys() == before
    assert (job["state"], job["kept"], "DEL" in job["detail"]) == ("failed", 0, True)
