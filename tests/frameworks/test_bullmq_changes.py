"""Our changes beside BullMQ's own, from the same start, in each major version."""

from contextlib import closing

import pytest

from dashboard.demo.servers import RedisServer
from tests.frameworks.bullmq_driver import BullMqDriver
from tests.support.deck import Deck, counts, risks
from tests.support.waiting import wait_for

FAILED_OF_EVERY_KIND = """
const child = (opts) => ({name: 'child', queueName: 'mail', opts});
await flows.add({name: 'parent', queueName: 'other', children: [
  child({}), child({}), child({failParentOnFailure: true}),
  child({ignoreDependencyOnFailure: true}),
]});
await (await queue.add('plain', {})).log('a line');
await queue.add('last in', {}, {lifo: true});
await queue.add('once', {}, {deduplication: {id: 'once', ttl: 1e6}});
for (const priority of [2, 2, 1]) await queue.add('urgent', {}, {priority});
await fail(10);
await queue.add('waits', {});
"""
DELAYED = """
await queue.add('again', {}, {attempts: 2, backoff: 1e7}); await fail(1);
await queue.add('later', {}, {delay: 1e7, lifo: true, deduplication: {id: 'later'}});
await queue.add('urgent', {}, {delay: 2e7, priority: 3});
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("bullmq")) as started:
        yield started


@pytest.fixture(scope="module", params=["bullmq", "bullmq5"])
def shared(request, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    with closing(BullMqDriver(folder, server.url, request.param)) as driver:
        driver.client.flushall()
        driver.js("await queue.add('first', {})")
        with Deck(folder / "data", [server.url]) as deck:
            deck.queue("mail")
            yield driver, deck, driver.client.hgetall("bull:mail:meta")


class Stage:
    def __init__(self, driver, deck):
        self.driver, self.deck, self.js = driver, deck, driver.js

    def do(self, action, **fields):
        return self.deck.do(action, self.deck.queue("mail"), **fields)

    def assert_alike(self, source, action, **fields):
        ours, theirs = self.driver.compare(
            lambda: self.do(action, **fields), lambda: self.js(source)
        )
        assert ours == theirs

    def restore(self, job):
        return counts(self.deck.do("restore", job=job["id"]))


@pytest.fixture
def stage(shared):
    driver, deck, meta = shared
    driver.client.pipeline().flushdb().hset("bull:mail:meta", mapping=meta).execute()
    return Stage(driver, deck)


def each(listing, call):
    return f"for (const job of await queue.{listing}) await job.{call}"


@pytest.mark.parametrize(
    "first", ["", "await queue.pause()", "await queue.setGlobalConcurrency(1)"]
)
def test_a_retry(stage, first):
    stage.js(FAILED_OF_EVERY_KIND + first)
    stage.driver.client.delete("bull:mail:marker")
    stage.assert_alike(each("getFailed()", "retry()"), "retry", trial=False)
    assert stage.js("return queue.getFailedCount()") == 0


def test_running_now(stage):
    stage.js(DELAYED + "await queue.upsertJobScheduler('yearly', {pattern: '0 0 1 1 *'})")
    for state, kept in (("retrying", "job.attemptsMade"), ("scheduled", "true")):
        source = each("getJobs('delayed', 0, -1, true)", "promote()")
        source = source.replace("await job", f"if ({kept}) await job")
        stage.assert_alike(source, "retry", state=state, trial=False)
    assert stage.js("return queue.getDelayedCount()") == 0


@pytest.mark.parametrize("tasks", [DELAYED, FAILED_OF_EVERY_KIND], ids=["delayed", "waiting"])
def test_a_pause_and_a_resume(stage, tasks):
    stage.js(tasks)
    for action in ("pause", "pause", "resume", "resume"):
        stage.assert_alike(f"await queue.{action}()", action)
        assert stage.js("return queue.isPaused()") == (action == "pause")


def test_a_discard_and_its_restore(stage):
    stage.js(DELAYED + FAILED_OF_EVERY_KIND + "await queue.add('urgent', {}, {priority: 1})")
    last_child = (
        "job.parentKey && !job.opts.failParentOnFailure && !job.opts.ignoreDependencyOnFailure"
    )
    removals = {
        "failed": f"const all = await queue.getFailed(), kept = all.findLast(job => {last_child});"
        "for (const job of all) if (job !== kept) await job.remove()",
        "waiting": each("getJobs(['wait', 'prioritized'])", "remove()"),
        "retrying": "await queue.remove('1')",
        "scheduled": "await queue.remove('2'); await queue.remove('3')",
    }
    assert risks(stage.deck.plan("discard", stage.deck.queue("mail"), state="failed")) == [
        "workflow"
    ]
    before, jobs = stage.driver.keys(), []
    for state, source in removals.items():
        ours, theirs = stage.driver.compare(
            lambda state=state: jobs.append(stage.do("discard", state=state)),
            lambda source=source: stage.js(source),
        )
        assert ours == theirs
    assert [job["done"] for job in jobs] == [9, 2, 1, 2]
    assert "waits only for it" in str(jobs[0]["skipped_because"])
    stage.driver.client.delete("bull:mail:marker")
    assert [stage.restore(job)["done"] for job in jobs] == [9, 2, 1, 2]
    assert stage.driver.keys() == before
    assert stage.driver.client.zrange("bull:mail:marker", 0, -1) == [b"0", b"1"]


def test_what_could_not_be_changed_faithfully_is_skipped(stage):
    stage.js(
        "await flows.add({name: 'parent', queueName: 'mail', children: [{name: 'child',"
        " queueName: 'mail'}]}); await queue.upsertJobScheduler('yearly', {pattern: '0 0 1 1 *'})"
    )
    before = stage.driver.keys()
    reasons = " ".join(stage.do("discard", state="scheduled")["skipped_because"])
    assert ("job scheduler" in reasons, "parent in a flow" in reasons) == (True, True)
    (parent,) = stage.driver.client.zrange("bull:mail:waiting-children", 0, -1)
    job = stage.do("retry", state="scheduled", ids=[parent.decode()])
    assert "its children" in str(job["skipped_because"])
    assert stage.driver.keys() == before


@pytest.mark.parametrize(("first", "then"), [("pause", "resume"), ("resume", "pause")])
def test_a_restore_across_a_pause_loses_nothing(stage, first, then):
    stage.js(f"await queue.add('a', {{}}); await queue.{first}()")
    job = stage.do("discard")
    stage.js(f"await queue.{then}(); await queue.add('b', {{}})")
    assert stage.restore(job) == {"done": 1}
    stage.js("await queue.isPaused() && await queue.resume()")
    assert stage.driver.client.lrange("bull:mail:wait", 0, -1) == [b"1", b"2"]


def test_a_restore_leaves_what_has_moved_on_since(stage):
    stage.js(
        "const child = {name: 'child', queueName: 'mail'};"
        "await flows.add({name: 'parent', queueName: 'other', children: [child, child]});"
        "await queue.add('once', {}, {deduplication: {id: 'once'}})"
    )
    job, client = stage.do("discard"), stage.driver.client
    assert counts(job) == {"done": 2, "skipped": 1}
    stage.js(each("getWaiting()", "remove()"))
    newer = stage.js("return (await queue.add('once', {}, {deduplication: {id: 'once'}})).id")
    assert stage.restore(job) == {"done": 2}
    assert (client.get("bull:mail:de:once"), client.keys("*:dependencies")) == (newer.encode(), [])


def test_a_resume_keeps_the_tasks_of_both_lists(stage):
    stage.js("await queue.pause()")
    client = stage.driver.client
    client.lpush("bull:mail:paused", *range(2500)), client.lpush("bull:mail:wait", 2500)
    assert stage.do("resume")["state"] == "done"
    assert list(map(int, client.lrange("bull:mail:wait", 0, -1))) == [2500, *range(2499, -1, -1)]
    wait_for(lambda: stage.deck.queue("mail", ready=2501))
