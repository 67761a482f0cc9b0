"""What each scenario's page says that one can see, on real brokers."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from dashboard.demo.clients import Amqp, redis_client
from dashboard.demo.comparison import compare
from dashboard.demo.runner import ScenarioRunner, find_scenarios
from dashboard.demo.scenario import MAX_WAITING, UNKNOWN
from tests.support.waiting import wait_for


@pytest.fixture
def play(request, redis_server):
    with ExitStack() as stack:

        def started(name, own=None, **values):
            base = find_scenarios()[name]
            kind = type(
                name,
                (base,),
                {"defaults": base.defaults | {"rate": 0, "work": 0.05} | values, **(own or {})},
            )
            amqp = base.needs_rabbitmq and stack.enter_context(
                closing(Amqp(request.getfixturevalue("rabbit_server")))
            )
            if name == "delay-queue":  # another test may have declared it with another TTL
                amqp.call("queue_delete", queue=name)
            runner = ScenarioRunner(kind, stack.enter_context(redis_client(redis_server)), amqp)
            stack.callback(runner.stop)
            scenario = runner.scenario

            def seen(what, who=None):
                return [
                    label
                    for by, label, said in list(scenario.log)
                    if said.startswith(what) and who in (None, by)
                ]

            return SimpleNamespace(
                control=runner.control,
                scenario=scenario,
                counts=scenario.counts,
                seen=seen,
                workers=runner.workers,
            )

        yield started


def test_every_subscriber_gets_each_message_and_the_unheard_are_gone(play, client):
    lab = play("pub-sub")
    wait_for(lambda: client.pubsub_numpat() and client.pubsub_channels())
    lab.control("send")
    wait_for(lambda: lab.seen("done", "worker-1") == lab.seen("done", "worker-2") == ["1"])
    for name in lab.workers:
        lab.control("paused", name)
    wait_for(lambda: not client.pubsub_numpat() and not client.pubsub_channels())
    lab.control("send")
    assert (lab.seen("gone"), lab.counts["lost"]) == (["2"], 1)


def test_a_polled_list_saws_and_a_crash_after_the_pop_loses_the_job(play, client):
    lab = play("polled-list")
    lab.control("burst")
    assert client.llen("order.queue") == 20
    wait_for(lambda: lab.counts["done"] == 20)
    lab.control("doomed", "worker-1")
    lab.control("send")
    wait_for(lambda: lab.seen("crashed") == ["21"])
    assert (client.llen("order.queue"), lab.counts["lost"]) == (0, 1)


def test_the_retry_counter_climbs_and_the_third_failure_is_parked(play, client):
    lab = play("retry-list", failure=100)
    lab.control("send")
    wait_for(lambda: lab.seen("failed, retry=3"))
    assert [lab.seen(f"failed, retry={n}") for n in (1, 2)] == [["1"], ["1"]]
    assert b'"retry": 3' in client.lindex("uploadOss:failed", 0)


def test_two_consumers_that_read_then_remove_handle_an_order_twice(play):
    lab = play("read-then-remove", work=1)
    lab.control("send")
    wait_for(lambda: lab.seen("done again") == ["1"])


def test_groups_go_at_their_own_pace_and_can_replay(play):
    lab = play("stream-groups", work=0.1)
    lab.control("burst")
    wait_for(lambda: len(lab.seen("done", "worker-1") + lab.seen("done", "worker-2")) == 20)
    assert lab.counts["done"] < 40
    wait_for(lambda: lab.counts["done"] == 40)
    lab.control("button", "replay")
    wait_for(lambda: lab.counts["repeated"] == 20)


def test_a_killed_consumers_entry_needs_a_requeue_where_a_claim_is_not_read(play, deck):
    lab = play("stream-groups", {"consumers": 1}, own_pending=0)
    lab.control("doomed", "worker-1")
    lab.control("send")
    wait_for(lambda: lab.seen("crashed: pending") == ["1"])
    lab.control("add", "billing")
    lab.control("send")
    wait_for(lambda: lab.seen("done", "worker-3") == ["2"])
    queue, pending = deck.queue("order.stream", in_flight=1), {"group": "billing", "min_idle_ms": 0}
    assert [each.label for each in lab.workers["worker-1"].held] == ["1"]
    deck.do("claim", queue, to_consumer="worker-3", **pending)
    wait_for(lambda: not lab.workers["worker-1"].held)
    lab.control("send")
    wait_for(lambda: lab.seen("done", "worker-3") == ["2", "3"])
    deck.do("requeue", queue, **pending)
    wait_for(
        lambda: (
            lab.seen("done", "worker-3") == ["2", "3", "1"]
            and lab.seen("done again", "worker-2") == ["1"]
        )
    )


def test_delays(play):
    lab = play("delay-queue", {"queue_ttl": 4}, delay=1)
    lab.control("button", "long_then_short")
    delayed = lab.scenario.lanes[0]
    assert [token.note for token in lab.scenario.waiting(delayed)] == ["3 s", "1 s"]
    wait_for(lambda: [token.note for token in lab.scenario.waiting(delayed)][1:] == ["overdue"])
    wait_for(lambda: lab.seen("done") == ["1", "2"])
    lab.control("set", "delay", "90")
    lab.control("send")
    wait_for(lambda: lab.seen("done")[2:] == ["3"])  # the queue's lower TTL wins
    lab.control("button", "toggle_binding")
    lab.control("send")
    wait_for(lambda: lab.seen("gone") == ["4"])
    assert lab.scenario.amqp.depth("normal-queue") == 0


def test_a_delayed_message_is_judged_by_the_binding_that_it_met(play):
    lab = play("delay-queue", {"queue_ttl": 4}, delay=0.05)
    scenario = lab.scenario
    for _ in ("while bound", "while unbound"):
        with scenario.lock:  # keeps the scenario from noticing until the binding has changed
            scenario.produce()
            wait_for(lambda: scenario.waiting(scenario.lanes[0])[-1].note == "overdue")
            wait_for(lambda: scenario.amqp.depth("delay-queue") == 0)
            scenario.toggle_binding()
        wait_for(lambda: not scenario.waiting(scenario.lanes[0]))
    wait_for(lambda: lab.seen("done") == ["1"])
    assert lab.seen("gone") == ["2"]


@pytest.mark.parametrize(("prefetch", "overtakes"), [(2, True), (250, False)])
def test_an_urgent_message_overtakes_only_with_a_small_prefetch(play, prefetch, overtakes):
    lab = play("priority-queue", prefetch=prefetch, work=0.1)
    lab.control("send")
    wait_for(lambda: lab.counts["done"])
    lab.control("button", "backlog_then_urgent")
    wait_for(lambda: lab.counts["done"] == 22)
    assert (lab.seen("done").index("22") < 15) is overtakes


@pytest.mark.parametrize(("name", "own"), [("delay-queue", {"delay": 90}), ("priority-queue", {})])
def test_what_is_taken_out_of_a_queue_is_no_longer_drawn(play, name, own):
    lab = play(name, {"consumers": 0, "patience": 0.1}, **own)
    scenario, lane = lab.scenario, lab.scenario.lanes[0]
    lab.control("burst")
    with scenario.lock:
        wait_for(lambda: scenario.amqp.depth(name) == 20)
        scenario.amqp.call("queue_purge", queue=name)
    wait_for(lambda: not scenario.waiting(lane))
    lab.control("send")
    wait_for(lambda: len(scenario.waiting(lane)) == 1)
    assert not lab.counts["lost"]


@pytest.mark.parametrize(("name", "own"), [("delay-queue", {"delay": 90}), ("priority-queue", {})])
def test_those_left_when_some_are_taken_out_are_drawn_without_their_numbers(play, name, own):
    lab = play(name, {"consumers": 0, "patience": 0.1}, **own)
    scenario, lane = lab.scenario, lab.scenario.lanes[0]
    lab.control("burst")
    with scenario.lock:
        wait_for(lambda: scenario.amqp.depth(name) == 20)
        with scenario.amqp.inbox(name, prefetch=1) as inbox:
            inbox.ack(wait_for(lambda: inbox.take(1)))
            wait_for(lambda: inbox.take(1))  # the next one, which proves the ack and goes back
        wait_for(lambda: scenario.amqp.depth(name) == 19)
    wait_for(lambda: [each.label for each in scenario.waiting(lane)] == [UNKNOWN] * 19)


def test_a_queue_stops_growing_at_its_cap(play, client):
    lab = play("retry-list", {"consumers": 0})
    for _ in range(30):
        lab.control("burst")
    assert client.llen("uploadOss") == MAX_WAITING


def test_the_same_crash_on_four_kinds_of_queue(redis_server, rabbit_server):
    with redis_client(redis_server) as redis, closing(Amqp(rabbit_server)) as amqp:
        outcomes = {
            each.title: (len(each.finished), each.lost, each.repeated)
            for each in compare(redis, amqp)
        }
    assert outcomes == {
        "Pub/Sub": (6, 4, 0),
        "List": (9, 1, 0),
        "Stream": (10, 0, 1),
        "RabbitMQ": (10, 0, 1),
    }
