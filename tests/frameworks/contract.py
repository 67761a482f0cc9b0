"""What must hold for every framework, with its real worker.

A framework's test file has a subclass of `Contract` that names its `Driver`. Its tests share one
server and, until one of them kills it, one worker.
"""

import itertools
import json
from contextlib import closing

import pytest

from dashboard.demo.servers import RedisServer
from tests.support.deck import Deck, counts
from tests.support.waiting import wait_for

_numbers = itertools.count(1000)


class Stage:
    def __init__(self, driver, deck):
        self.driver, self.deck = driver, deck

    def add(self, count, outcome="ok", **options):
        names = [f"order-{next(_numbers)}" for _ in range(count)]
        self.driver.enqueue(names, outcome, **options)
        return names

    def fail(self, count, outcome="timeout", *, total=None):
        self.driver.start_worker()
        names = self.add(count, outcome)
        self.queue(failed=total or count, waiting=0, active=0)
        return names

    def fix(self):
        (self.driver.folder / "fixed").touch()

    def polled(self):
        queues = self.deck.services.monitor.fleet().snapshot("main").queues.values()
        return wait_for(lambda: [q for q in queues if q.name == self.driver.queue], 0)[0]

    def tasks(self, condition=lambda tasks: True):
        return wait_for(lambda: (tasks := self.polled().tasks) and condition(tasks) and tasks)

    def queue(self, **states):
        """Waits until it has these counts."""

        def has_counts(tasks):
            assert {state: tasks.states.get(state) for state in states} == states
            return True

        self.tasks(has_counts)
        return self.deck.queue(self.driver.queue)

    def names(self, state, **query):
        texts = (each["text"] for each in self.deck.browse(self.queue(), state=state, **query))
        return sorted("order-" + text.partition("order-")[2][:4] for text in texts)

    def runs(self, names):
        runs = self.driver.runs()
        return [runs[name] for name in names]

    def clear(self):
        (self.driver.folder / "fixed").unlink(missing_ok=True)
        if any(each["name"] == self.driver.queue for each in self.deck.listing()["queues"]):
            self.deck.polls()
            tasks = self.tasks()
            left = [s for s in tasks.actions.get("discard", ()) if tasks.states[s]]
            for state in left:
                self.deck.do("discard", self.queue(), state=state, permanent=True)
            self.queue(**dict.fromkeys(left, 0))


class Contract:
    driver_type: type

    @pytest.fixture(scope="class")
    @classmethod
    def shared_stage(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("framework")
        with (
            RedisServer(folder / "redis") as server,
            closing(cls.driver_type(folder, server.url)) as driver,
            Deck(folder / "data", [server.url], stale_after=8, **driver.deck_options) as deck,
        ):
            yield Stage(driver, deck)

    @pytest.fixture
    def stage(self, shared_stage):
        shared_stage.clear()
        return shared_stage

    def test_waiting_tasks_are_listed_discarded_and_restored(self, stage):
        stage.driver.kill_worker()
        deck, names = stage.deck, stage.add(7)
        queue = stage.queue(waiting=7)
        assert queue["framework"]["name"] == stage.driver.framework
        assert set(stage.tasks().states) == stage.driver.states
        assert {each["task"] for each in deck.browse(queue)} == {stage.driver.task}
        assert stage.names("waiting", limit=2) == names
        before, job = stage.driver.keys(), deck.do("discard", queue)
        assert counts(job) == {"done": 7}
        stage.queue(waiting=0)
        assert counts(deck.do("restore", job=job["id"])) == {"done": 7}
        assert stage.driver.keys() == before
        assert counts(deck.do("discard", queue, match=names[3])) == {"done": 1}
        stage.driver.start_worker()
        wait_for(lambda: stage.runs(names) == [1, 1, 1, 0, 1, 1, 1])

    def test_every_state_is_counted_browsed_searched_and_exported(self, stage):
        named = {"failed": stage.fail(3), "scheduled": stage.add(4, delay=3600)}
        if "retrying" in stage.driver.states:
            named["retrying"] = stage.add(2, "timeout", retry_in=3600)
        queue = stage.queue(**{state: len(names) for state, names in named.items()})
        for state, names in named.items():
            assert stage.names(state) == stage.names(state, limit=1) == names
            assert stage.names(state, match=names[1]) == [names[1]]
            (hit,) = stage.deck.search(match=names[1], q=stage.driver.framework)["hits"]
            assert (hit["queue"], hit["state"]) == (queue["id"], state)
            first = stage.deck.browse(queue, state=state)[0]
            assert stage.deck.browse(queue, state=state, ids=[first["id"]]) == [first]
            path = f"/api/v1/queues/{queue['id']}/export"
            lines = stage.deck.http.post(path, json={"state": state}).text.splitlines()
            assert len(list(map(json.loads, lines))) == len(names)
        assert [each["name"] for each in stage.deck.listing()["queues"]] == [stage.driver.queue]
        assert stage.tasks(lambda tasks: tasks.next_due_at).next_due_at > first["at"] - 600

    def test_one_group_of_failures_is_retried_and_exactly_those_run_once(self, stage):
        deck, timed_out = stage.deck, stage.fail(12)
        invalid, queue = stage.fail(3, "invalid", total=15), stage.queue()
        failures = stage.tasks(lambda t: t.failures and t.failures.last_hour == 15).failures
        assert failures.first_at <= failures.last_at
        assert {each.task for each in failures.sample} == {stage.driver.task}
        (shown,) = deck.browse(queue, state="failed", match=invalid[0])
        assert shown["error"]["message"] == f"no such address: {invalid[0]}"
        assert shown["error"]["traceback"]
        asked = {"state": "failed", "by": ["@error"]}
        groups = deck.ok("POST", f"/queues/{queue['id']}/groups", asked)["groups"]
        assert [each["count"] for each in groups] == [12, 3]
        stage.fix()
        job = deck.do("retry", queue, where=groups[0]["where"])
        news = deck.followed_up(job)
        assert (counts(job), news["state"], news["finished"]) == ({"done": 12}, "worked", 12)
        assert stage.runs(timed_out + invalid) == [2] * 12 + [1] * 3
        assert deck.job(job)["kept"] == 0
        stage.queue(failed=3)
        assert stage.names("failed") == invalid

    def test_a_retry_that_fails_again_stops_after_its_trial(self, stage):
        names = stage.fail(9)
        job = stage.deck.do("retry", stage.queue())
        assert (job["state"], job["done"]) == ("stopped", 5)
        news = stage.deck.followed_up(job)
        assert (news["state"], news["failed"]) == ("bounced", 5)
        assert sorted(stage.runs(names)) == [1] * 4 + [2] * 5
        stage.queue(failed=9)

    def test_a_task_that_has_run_since_the_preview_is_skipped(self, stage):
        deck, names, queue = stage.deck, stage.fail(2), stage.queue()
        plans = [deck.plan(action, queue, state="failed") for action in ("retry", "discard")]
        assert deck.followed_up(deck.do("retry", queue))["failed"] == 2
        assert [counts(deck.run(plan)) for plan in plans] == [{"skipped": 2}] * 2
        assert stage.runs(names) == [2, 2]

    def test_scheduled_tasks_are_run_now(self, stage):
        stage.driver.start_worker()
        deck, names = stage.deck, stage.add(3, delay=3600)
        queue = stage.queue(scheduled=3)
        if not stage.driver.runs_scheduled:
            assert deck.refused("retry", queue, state="scheduled")["code"] == "not-possible"
            return
        job = deck.do("retry", queue, state="scheduled", match=names[1])
        assert deck.followed_up(job)["state"] == "worked"
        assert stage.runs(names) == [0, 1, 0]
        if "retrying" in stage.driver.states:
            names, _ = stage.add(2, "timeout", retry_in=3600), stage.queue(retrying=2)
            assert deck.followed_up(deck.do("retry", queue, state="retrying"))["failed"] == 2
            assert stage.runs(names) == [2, 2]

    def test_a_restore_leaves_the_keys_as_they_were_before_the_discard(self, stage):
        deck, _ = stage.deck, stage.fail(4)
        states = {"failed": 4}
        if "scheduled" in stage.tasks().actions["discard"]:
            states["scheduled"] = len(stage.add(4, delay=3600))
        queue, before = stage.queue(**states), stage.driver.keys()
        for state in states:
            job = deck.do("discard", queue, state=state, limit=3)
            assert (counts(job), job["kept"]) == ({"done": 3}, 3)
            stage.queue(**{state: 1})
            assert counts(deck.do("restore", job=job["id"])) == {"done": 3}
            assert stage.driver.keys() == before
            stage.queue(**states)

    def test_a_paused_queue_waits_until_it_is_resumed(self, stage):
        stage.driver.start_worker()
        deck, first = stage.deck, stage.add(1)
        wait_for(lambda: stage.runs(first) == [1])
        if not stage.driver.pauses:
            assert deck.refused("pause", stage.queue())["code"] == "not-possible"
            return
        assert deck.do("pause", stage.queue())["state"] == "done"
        stage.tasks(lambda tasks: tasks.paused)
        names = stage.add(3)
        deck.polls(5)
        assert stage.runs(names)[1:] == [0, 0]  # a worker that was waiting may take one more
        assert deck.do("resume", stage.queue())["state"] == "done"
        stage.tasks(lambda tasks: tasks.paused is False)
        wait_for(lambda: stage.runs(names) == [1, 1, 1])

    def test_a_retry_leaves_the_keys_as_the_frameworks_own_tool_does(self, stage):
        stage.fail(1)
        stage.driver.kill_worker()
        ours, theirs = stage.driver.compare(
            lambda: stage.deck.do("retry", stage.queue(failed=1)), stage.driver.retry_with_own_tool
        )
        assert ours == theirs

    def test_a_worker_that_is_killed_in_mid_task_is_gone_and_still_holds_it(self, stage):
        driver = stage.driver
        driver.start_worker()
        names = stage.add(1, "hang")
        wait_for(lambda: stage.runs(names) == [1])

        def holders(tasks):
            return [each for each in tasks.workers or () if each.tasks or each.holds]

        stage.queue(active=1)
        (worker,) = holders(stage.tasks(holders))
        assert worker.state == "busy"
        if driver.names_held_tasks:
            assert [each.task for each in worker.tasks] == [driver.task]
            assert stage.names("active") == names
        driver.kill_worker()
        if driver.tells_death:
            stage.tasks(lambda tasks: [each.state for each in holders(tasks)] == ["gone"])
            stage.deck.queue(driver.queue, consumers=0, in_flight=1)
