import json
from contextlib import closing

import pytest

from dashboard.demo.servers import RedisServer
from tests.frameworks.contract import Contract, Stage
from tests.frameworks.sidekiq_driver import SidekiqDriver
from tests.support.deck import Deck, counts, risks
from tests.support.waiting import wait_for

_AWKWARD = '[2**70, 0.1, 1.0, 1e25, [], {}, nil, "é/\\u2028", {"retry_count" => 7}]'


class TestSidekiq(Contract):
    driver_type = SidekiqDriver

    def test_the_copies_of_an_unproven_retry_are_restored_as_they_were(self, stage):
        deck, client = stage.deck, stage.driver.client
        stage.driver.kill_worker()
        stage.add(2, delay=3600)
        before = client.zrange("schedule", 0, -1, withscores=True)
        job = deck.do("retry", stage.queue(scheduled=2), state="scheduled")
        client.delete("queue:mail")
        plan = deck.plan("restore", job=job["id"])
        assert (risks(plan), counts(deck.run(plan))) == (["duplicates"], {"done": 2})
        assert client.zrange("schedule", 0, -1, withscores=True) == before

    def test_each_change_leaves_the_bytes_that_sidekiqs_own_does(self, stage):
        driver, deck = stage.driver, stage.deck
        driver.start_worker()
        driver.ruby(f"Work.perform_async('a', 'timeout', {_AWKWARD})")
        driver.ruby(f"Work.perform_in(3600, 'b', 'ok', {_AWKWARD})")
        stage.queue(retrying=1, scheduled=1)
        for state, own_set in [("retrying", "RetrySet"), ("scheduled", "ScheduledSet")]:
            driver.kill_worker()
            method = "retry" if state == "retrying" else "add_to_queue"
            for action, own in [("discard", "delete"), ("retry", method)]:
                key = "retry" if state == "retrying" else "schedule"
                before = dict(driver.client.zrange(key, 0, -1, withscores=True))
                ours, theirs = driver.compare(
                    lambda a=action, s=state: deck.do(a, stage.queue(**{s: 1}), state=s),
                    lambda s=own_set, m=own: driver.ruby(f"Sidekiq::{s}.new.first.{m}"),
                )
                assert ours == theirs
                if action == "discard":
                    driver.client.zadd(key, before)
        newest = json.loads(driver.client.lindex("queue:mail", 0))
        assert newest["args"][2][0] == 2**70
        assert counts(deck.do("discard", stage.queue(waiting=2))) == {"done": 2}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """Its worker is never killed, which would put the tasks that are sent next in doubt."""
    folder = tmp_path_factory.mktemp("sidekiq")
    with (
        RedisServer(folder / "redis") as server,
        closing(SidekiqDriver(folder, server.url)) as driver,
        Deck(folder / "data", [server.url], stale_after=8) as deck,
    ):
        driver.start_worker()
        yield Stage(driver, deck)


def test_a_bad_deploy_is_an_incident_that_its_remedy_resolves(stage):
    deck = stage.deck
    names = stage.add(500, "timeout", retry_in=3600, retry=True)
    queue = stage.queue(retrying=500, failed=0)

    def all_counted():
        found = deck.finding("failed-tasks")
        return found["summary"].startswith("500 tasks failed") and found

    finding = wait_for(all_counted)
    assert "Commonest error: IOError: gateway timed out for order-#." in finding["summary"]
    assert f"{queue['id']}?view=retrying" in deck.http.get("/").text
    shown = deck.browse(queue, state="retrying", match=names[0])[0]
    assert "sidekiq_jobs.rb" in shown["error"]["traceback"].splitlines()[0]
    request = finding["remedy"]["request"]
    assert request["state"] == "retrying"
    (id_,) = wait_for(
        lambda: [
            each["id"]
            for each in deck.ok("GET", "/incidents")
            if each["cause"] == "failed-tasks" and not each["ended_at"]
        ]
    )
    stage.fix()
    job = deck.do("retry", queue, state="retrying", where=request["where"])
    news = deck.followed_up(job)
    assert (news["state"], news["finished"], stage.runs(names)) == ("worked", 500, [2] * 500)
    ending = wait_for(
        lambda: next(e["ending"] for e in deck.ok("GET", "/incidents") if e["id"] == id_)
    )
    assert ending == "resolved"


def test_a_task_that_no_heartbeat_lists_yet_is_not_taken_for_finished(stage):
    stage.clear()
    stage.add(1, "slow", delay=3600)
    job = stage.deck.do("retry", stage.queue(scheduled=1), state="scheduled")
    assert stage.deck.followed_up(job)["state"] == "bounced"


@pytest.mark.long
@pytest.mark.parametrize("removal", ["DEL", "UNLINK", "LREM"])
def test_a_removal_that_other_queues_hide_is_no_success(tmp_path, redis_server, deck, removal):
    with closing(SidekiqDriver(tmp_path, redis_server.url)) as driver:
        stage, client = Stage(driver, deck), driver.client
        names = stage.add(1, delay=3600)
        job = deck.do("retry", stage.queue(scheduled=1), state="scheduled")
        which = (1, client.lindex("queue:mail", 0)) if removal == "LREM" else ()
        client.pipeline().execute_command(removal, "queue:mail", *which).rpop("other").execute()
        stage.add(1)
        driver.start_worker()
        news = deck.followed_up(job)
        assert (news["state"], stage.runs(names), deck.job(job)["kept"]) == ("unconfirmed", [0], 1)


def test_a_failure_that_leaves_no_record_is_not_called_success(stage):
    stage.clear()
    stage.add(1, "timeout", delay=3600, retry=False)
    job = stage.deck.do("retry", stage.queue(scheduled=1), state="scheduled")
    wait_for(lambda: stage.deck.job(job)["follow_up"]["taken"] == 1)
