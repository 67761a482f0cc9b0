import pytest
from dramatiq import PickleEncoder
from dramatiq.brokers.redis import RedisBroker

from dashboard.brokers.redis.evidence.purges import Purges
from tests.frameworks.contract import Contract
from tests.frameworks.dramatiq_driver import DramatiqDriver, message
from tests.support.deck import counts
from tests.support.waiting import wait_for


class TestDramatiq(Contract):
    driver_type = DramatiqDriver

    @pytest.fixture
    def stage(self, shared_stage):
        if shared_stage.driver.client.keys("*__acks__*"):
            shared_stage.driver.release_tasks()
        shared_stage.clear()
        return shared_stage

    def test_scheduled_tasks_are_run_now(self, stage):
        """But only those that no worker holds."""
        deck, driver = stage.deck, stage.driver
        driver.start_worker()
        names, again = stage.add(3, delay=3600), stage.add(2, "timeout", retry_in=3600)
        queue = stage.queue(scheduled=3, retrying=2)
        wait_for(lambda: all(each["consumer"] for each in deck.browse(queue, state="retrying")))
        for action in ("retry", "discard"):
            assert "Workers hold" in deck.refused(action, queue, state="scheduled")["detail"]
        driver.release_tasks()
        working = deck.do("retry", queue, state="scheduled", match=names[1])
        failing = deck.do("retry", queue, state="retrying")
        driver.start_worker()
        assert deck.followed_up(working)["state"] == "worked"
        assert deck.followed_up(failing)["failed"] == 2
        assert stage.runs(names + again) == [0, 1, 0, 2, 2]

    def test_a_restore_leaves_the_keys_as_they_were_before_the_discard(self, stage):
        """A delayed task goes back to the end of a list whose order does not matter."""
        deck, driver, _ = stage.deck, stage.driver, stage.fail(4)
        driver.kill_worker()
        names = [stage.add(1, delay=hours * 3600)[0] for hours in (4, 3, 2, 1)]
        queue, before = stage.queue(failed=4, scheduled=4), driver.keys()
        shown = deck.browse(queue, state="scheduled", limit=3)
        assert all(name in each["text"] for name, each in zip(names[::-1], shown, strict=True))
        for state in ("failed", "scheduled"):
            job = deck.do("discard", queue, state=state, limit=3)
            assert (counts(job), job["kept"]) == ({"done": 3}, 3)
            stage.queue(**{state: 1})
            assert counts(deck.do("restore", job=job["id"])) == {"done": 3}
        after = driver.keys()
        for keys in (before, after):
            keys[b"dramatiq:mail.DQ"][0].sort()
        assert after == before

    def test_a_task_that_failed_with_no_retry_has_no_error_and_the_queue_says_why(self, stage):
        stage.driver.start_worker()
        stage.add(1, "timeout", max_retries=0)
        (shown,) = stage.deck.browse(stage.queue(failed=1), state="failed")
        assert (shown.get("error"), shown["deliveries"]) == (None, 1)
        assert "max_retries" in stage.tasks(lambda tasks: tasks.notes).notes[0]

    def test_tasks_that_wait_for_their_retries_are_failures_unless_they_asked_to(self, stage):
        stage.driver.start_worker()
        stage.add(3, "timeout", retry_in=3600)
        stage.add(2, "rate-limited", retry_in=3600)
        stage.queue(retrying=3, scheduled=2, failed=0)

        def advice():
            finding = stage.deck.finding("failed-tasks")
            assert finding["summary"].startswith("3 tasks failed in the last hour")
            assert "Commonest error: TimeoutError" in finding["summary"]
            return finding["remedy"] is None and finding["next_step"]

        assert "Their workers hold them" in wait_for(advice)

    def test_a_task_that_fails_again_and_goes_on_retrying_did_not_work(self, stage):
        """Each attempt gives it a new id, and the last makes it a dead letter."""
        deck, driver = stage.deck, stage.driver
        driver.kill_worker()
        stage.add(5, "timeout", delay=3600, max_retries=6, min_backoff=1, max_backoff=20)
        job = deck.do("retry", stage.queue(scheduled=5), state="scheduled")
        driver.start_worker()
        news = deck.followed_up(job)
        assert (news["state"], news["failed"], news["finished"]) == ("bounced", 5, 0)
        stage.queue(failed=5)

    @pytest.mark.parametrize("singly", [False, True], ids=["purge", "deletion"])
    def test_a_removal_that_other_queues_hide_is_no_success_and_can_be_undone(self, stage, singly):
        deck, client, names = stage.deck, stage.driver.client, stage.fail(2)
        stage.driver.kill_worker()
        job = deck.do("retry", stage.queue())
        ids = client.lrange("dramatiq:mail", 0, -1)[: 1 if singly else None]
        with client.pipeline() as together:
            if singly:
                together.lrem("dramatiq:mail", 1, *ids).hdel("dramatiq:mail.msgs", *ids)
            else:
                together.delete("dramatiq:mail", "dramatiq:mail.msgs")
            together.sadd("fetched", 1).sadd("fetched", 2).spop("fetched", 2).execute()

        def settled():
            news = deck.job(job)["follow_up"]
            return news["finished"] + news["taken"] == len(ids) and news

        assert (wait_for(settled)["finished"], deck.job(job)["kept"]) == (0, 2)
        assert counts(deck.do("restore", job=job["id"])) == {"done": 2}
        assert stage.names("failed") == names


def test_a_queue_is_found_in_any_namespace_though_workers_hold_all_it_has(client, deck):
    broker = RedisBroker(client=client, middleware=[], namespace="shop:jobs")
    for number in range(700):
        broker.enqueue(message(f"order-{number}", retries=number % 7 == 0 and 1), delay=3_600_000)
    broker.do_fetch("mail.DQ", 700)
    client.rpush("shop:jobs:own", "a")
    queue = deck.queue("mail", consumers=1)
    wait_for(lambda: deck.queue("mail")["states"]["retrying"] == 100)
    assert deck.queue("mail")["states"]["scheduled"] == 600
    ids = [each["id"] for each in deck.browse(queue, state="scheduled", limit=70)]
    assert len(ids) == len(set(ids)) == 600
    broker.enqueue(message("not-yet-taken"), delay=3_600_000)
    wait_for(lambda: deck.queue("mail")["states"]["scheduled"] == 601)
    assert "retrying" in deck.services.monitor.fleet().queue(queue["id"]).tasks.out_of_reach
    assert "Workers hold" in deck.refused("retry", queue, state="retrying")["detail"]
    assert counts(deck.do("discard", queue, state="scheduled", match="not-yet")) == {"done": 1}
    assert deck.queue("shop:jobs:own")["framework"] is None
    assert deck.refused("publish", queue, body="x")["code"] == "framework-owned"


def test_a_pickled_dead_letter_is_retried_byte_for_byte(client, deck):
    broker = RedisBroker(client=client, middleware=[])
    body = PickleEncoder().encode(message("order-1").asdict())
    for name in ("mail", "mail.DQ"):
        broker.do_enqueue(name, name, body)
    broker.do_fetch("mail", 1)
    broker.do_nack("mail", "mail")
    queue = deck.queue("mail")
    assert counts(deck.do("retry", queue)) == {"done": 1}
    assert client.hgetall("dramatiq:mail.msgs") == {b"mail": body}
    (why,) = deck.do("retry", queue, state="scheduled")["skipped_because"]
    assert "not JSON" in why


@pytest.mark.parametrize(
    ("remover", "is_doubted"),
    [("retry", False), ("list job", False), ("refused", False), ("stranger", True)],
)
def test_only_a_strangers_lrem_may_be_a_purge(client, deck, remover, is_doubted):
    broker = RedisBroker(client=client, middleware=[])
    broker.enqueue(message("order-1"))
    broker.enqueue(message("order-2"), delay=3_600_000)
    client.rpush("other", "a", "b")
    queue, other = deck.queue("mail"), deck.queue("other")
    watcher = deck.services.monitor.poller("main").broker._watcher
    purges = Purges(watcher.catalogs[0].owners[b"dramatiq:mail"])
    purges.check()
    if remover == "list job":
        assert counts(deck.do("discard", other, limit=1)) == {"done": 1}
    elif remover == "refused":
        client.eval("redis.pcall('LREM', 'other', 'x', '')", 0)
    else:
        assert counts(deck.do("retry", queue, state="scheduled")) == {"done": 1}
    if remover == "stranger":
        client.lrem("other", 1, "a")
    assert bool(purges.check()) == is_doubted
