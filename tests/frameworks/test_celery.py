"""Celery on Redis, with extended results and events."""

import json
from datetime import UTC, datetime

import pytest
from celery import chain

from tests.frameworks.celery_driver import CeleryDriver
from tests.frameworks.contract import Contract
from tests.support.deck import counts, risks


class TestCelery(Contract):
    driver_type = CeleryDriver

    @pytest.fixture
    def stage(self, shared_stage):
        """Tasks that a worker holds for later cannot be discarded."""
        shared_stage.driver.client.delete("unacked", "unacked_index")
        shared_stage.clear()
        return shared_stage

    def test_steps_that_never_ran_are_skipped(self, stage):
        deck, work = stage.deck, stage.driver.work
        stage.driver.start_worker()
        chain(work.si("first", "timeout"), work.si("second", "ok")).delay()
        plan = deck.plan("retry", stage.queue(failed=2))
        assert risks(plan) == ["workflow"]
        assert "priority" in plan["risks"][0]["text"]
        stage.fix()
        job = deck.run(plan)
        assert counts(job) == {"done": 1, "skipped": 1}
        assert "never ran" in next(iter(job["skipped_because"]))
        assert deck.followed_up(job)["state"] == "worked"
        assert stage.runs(["first", "second"]) == [2, 0]

    def test_a_retry_keeps_what_events_told_and_the_plan_names_a_group(self, stage):
        driver, deck, expires = stage.driver, stage.deck, datetime(2999, 1, 1, tzinfo=UTC)
        driver.start_worker()
        options = {"expires": expires, "root_id": "root", "argsrepr": "(hidden)", "group_id": "g"}
        driver.enqueue(["a"], "timeout", **options)
        (later,) = driver.enqueue(["b"], "hang")  # whose events come after the first one's
        stage.tasks(lambda t: later in [held.id for w in t.workers or () for held in w.tasks])
        driver.kill_worker()
        plan = deck.plan("retry", stage.queue(failed=1))
        assert plan["risks"][0]["text"].startswith("Some of these are in a group or a chord")
        deck.run(plan)
        headers = json.loads(driver.client.rpop("mail"))["headers"]
        assert datetime.fromisoformat(headers["expires"]) == expires
        assert (headers["root_id"], headers["argsrepr"]) == ("root", "(hidden)")

    def test_a_task_that_keeps_only_its_errors_is_still_followed_up(self, stage):
        stage.driver.start_worker()
        stage.driver.app.tasks["shop.quiet"].delay("order-2", "timeout")
        queue = stage.queue(failed=1)
        stage.fix()
        assert stage.deck.followed_up(stage.deck.do("retry", queue))["state"] == "worked"

    def test_a_task_that_waits_for_its_retry_shows_its_error_and_masks_its_arguments(self, stage):
        stage.driver.start_worker()
        for options in ({"retry_in": 3600}, {}):
            stage.driver.work.delay("order-1", "timeout", password="hunter2", **options)
        queue = stage.queue(retrying=1, failed=1)
        for state in ("retrying", "failed"):
            (shown,) = stage.deck.browse(queue, state=state)
            assert shown["error"]["type"] == "TimeoutError"
            assert "order-1" in shown["text"]
            assert "hunter2" not in json.dumps(shown)

    def test_a_retry_leaves_the_keys_as_the_frameworks_own_tool_does(self, stage):
        driver, (name,) = stage.driver, stage.fail(1)
        driver.kill_worker()
        queue = stage.queue(failed=1)
        (failed,) = stage.deck.browse(queue, state="failed")
        assert counts(stage.deck.do("retry", queue)) == {"done": 1}
        stage.queue(failed=0, waiting=1)
        assert driver.app.AsyncResult(failed["id"]).state == "RETRY"
        assert driver.results.ttl(f"celery-task-meta-{failed['id']}") > 0
        driver.app.send_task(
            driver.task, (name, "timeout"), task_id=failed["id"], ignore_result=False
        )
        theirs, ours = map(json.loads, driver.client.lrange("mail", 0, -1))
        for each in (theirs, ours):
            each["properties"] |= dict.fromkeys(("delivery_tag", "reply_to", "origin"))
        for part in ours | theirs:
            assert ours[part] == theirs[part]
