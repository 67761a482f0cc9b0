"""Rows as RabbitMQ 3.10 and 4.3 give them while nodes are down, for what is slow to stage."""

import pytest

from dashboard.brokers.rabbitmq.watch import availability, restarts
from dashboard.brokers.rabbitmq.watch.availability import Availability, absence_of
from dashboard.brokers.rabbitmq.watch.restarts import RestartWatch
from dashboard.model.details import AmqpDetails
from dashboard.model.queue import Queue
from dashboard.model.routing import QueuePolicy

KEY = ("/", "work")
QUORUM = {"type": "quorum", "state": "running", "members": ["a", "b", "c"], "leader": "a"}


@pytest.mark.parametrize(
    ("row", "nodes"),
    [
        (QUORUM | {"online": ["a", "b"]}, None),
        (QUORUM | {"online": ["a"]}, ("b", "c")),
        (QUORUM | {"members": ["a", "b"], "online": ["a"]}, ("b",)),
        (QUORUM | {"members": ["a"], "online": [], "state": "down"}, ("a",)),
        (QUORUM | {"online": ["b", "c"], "state": "down"}, ()),
        ({"type": "classic", "state": "running", "node": "a", "online": None}, None),
        ({"type": "classic", "state": "down", "node": "a"}, ("a",)),
        ({"type": "classic", "state": "crashed", "node": "a"}, ()),
    ],
)
def test_a_row_says_which_nodes_its_queue_waits_for(row, nodes):
    absence = absence_of(row)
    assert (absence and absence.nodes) == nodes


@pytest.fixture
def seconds(monkeypatch):
    now = [0]
    for module in (availability, restarts):
        monkeypatch.setattr(module, "monotonic", lambda: now[0])
    return now


def test_a_user_who_cannot_list_nodes_learns_of_them_from_an_absence_that_lasts(seconds):
    watch = Availability(None, None)
    watch.update({KEY: QUORUM | {"online": ["a", "b", "c"]}}, {})
    watch.update({KEY: QUORUM | {"online": ["a"]}}, {})
    assert watch.outage((), {KEY: "work"}) is None
    seconds[0] = 6
    assert watch.outage((), {KEY: "work"}).nodes == ("b", "c")


def test_bindings_are_doubted_for_a_while_after_a_classic_queue_returns(seconds):
    watch, row = Availability(None, None), {"type": "classic", "node": "a"}
    watch.update({KEY: row | {"state": "down"}}, {})
    for seconds[0], is_doubted in ((1, True), (11, False)):
        watch.update({KEY: row | {"state": "running"}}, {})
        assert watch.outage(("b",), {}).has_classic_queues == is_doubted


def test_a_new_leaders_zero_is_not_believed_until_it_has_counted(seconds):
    watch, empty = Availability(None, None), QUORUM | {"messages": 0}
    watch.update({KEY: empty}, {})
    assert not watch.may_be_false_zero(KEY, empty)
    for seconds[0], is_doubted in ((1, True), (6, True), (10, False)):
        watch.update({KEY: empty | {"leader": "b"}}, {})
        assert watch.may_be_false_zero(KEY, empty) == is_doubted


@pytest.fixture
def queue():
    details = AmqpDetails(QueuePolicy(type="classic"))
    return Queue(id="q", broker="main", scope="/", name="work", kind="rabbitmq", details=details)


def test_transient_messages_are_missed_when_their_node_returns_to_a_running_cluster(memory, queue):
    row = {"node": "a", "durable": True, "messages": 10, "messages_persistent": 3}
    watch, queues = RestartWatch(memory), {KEY: queue}
    watch.update(queues, {KEY: row}, {KEY: row}, {"a": 500, "b": 500}, 1)
    watch.update(queues, {}, {KEY: {"node": "a"}}, {"b": 510}, 11)
    assert watch.loss is None
    row["messages"] = 3
    watch.update(queues, {KEY: row}, {KEY: row}, {"a": 2, "b": 520}, 21)
    assert watch.loss.counts == {"work": 7}


@pytest.mark.parametrize(
    ("lengths", "has_statistics", "lost"),
    [
        ([1000, 1000], True, {"work": 1000}),
        ([1000, 998], True, {"work": 968}),
        ([700, 400], True, None),
        ([400, 400], True, None),
        ([1000, 0], False, None),
    ],
)
def test_a_backlog_that_was_being_drained_before_a_restart_is_not_lost(
    memory, queue, seconds, lengths, has_statistics, lost
):
    """The consumer is too new for the statistics, which still give the old length and no rate."""
    watch, queues = RestartWatch(memory), {KEY: queue}
    rows = {KEY: {"node": "a", "durable": True, "messages": 1000, "messages_persistent": 0}}
    watch.update(queues, rows, rows, {"a": 500}, 0)
    for length in lengths:
        seconds[0] += 2
        if has_statistics:
            watch.update(queues, {KEY: {"messages": length}}, rows, {"a": 500 + seconds[0]}, 0)
        else:
            watch.note_totals({KEY: {"messages": length}})
    seconds[0], rows[KEY]["messages"] = 24, 0
    watch.update(queues, rows, rows, {}, 0)
    watch.note_totals(rows)  # before the node has said for how long it has been up
    watch.update(queues, rows, rows, {"a": 5}, 0)
    assert (watch.loss and watch.loss.counts) == lost
