"""Where a message ends up, worked out from the exchanges and bindings."""

from types import SimpleNamespace

import pytest

from dashboard.brokers.rabbitmq.change.virtual_host import VirtualHost
from dashboard.brokers.rabbitmq.evidence.paths import Paths
from dashboard.brokers.rabbitmq.watch.topology import Topology
from dashboard.model.routing import QueuePolicy

EXCHANGES = {  # type and alternate
    "a": ("topic", None),
    "b": ("direct", "c"),
    "c": ("fanout", None),
    "chain": ("fanout", None),
    "picky": ("direct", None),
    "unbound": ("fanout", None),
    "to-missing": ("direct", "missing"),
    "spared": ("fanout", "c"),
    "circle": ("fanout", None),
}
BINDINGS = (
    *[("a", "x.*", "b"), ("b", "x.1", "one"), ("c", "", "rest")],
    *[("chain", "", "picky"), ("picky", "k", "one"), ("picky", "on", "unbound")],
    *[("spared", "", "unbound"), ("circle", "", "circle")],
)


@pytest.fixture
def topology():
    made = Topology()
    for name, (kind, alternate) in EXCHANGES.items():
        arguments = {"alternate-exchange": alternate} if alternate else {}
        made.add_exchange({"name": name, "type": kind, "arguments": arguments}, {})
    for source, key, target in BINDINGS:
        kind = "exchange" if target in EXCHANGES else "queue"
        made.add_binding(
            {"source": source, "routing_key": key, "destination": target, "destination_type": kind}
        )
    return made


@pytest.fixture
def host(topology):
    made = VirtualHost(None, "/", {})
    made.topology = topology
    return made


def test_routes_follow_exchange_bindings_and_alternates(topology):
    assert topology.reach("a", "x.1", set()).queues == ("one",)
    assert topology.reach("a", "x.2", set()).queues == ("rest",)
    assert topology.reach("a", None, set()).dead_end is None


@pytest.mark.parametrize(
    ("exchange", "key", "why"),
    [
        ("a", "y", "no binding of a matches 'y'"),
        ("z", None, "exchange z does not exist"),
        ("chain", "y", "no binding of picky matches 'y'"),
        ("chain", "on", "no queue is bound to unbound"),
        ("to-missing", "k", "exchange missing does not exist"),
        ("circle", "k", "no queue is bound to circle"),
        # A fanout that has any binding never uses its alternate.
        ("spared", None, "no queue is bound to unbound"),
    ],
)
def test_a_dead_end_names_the_exchange_that_drops_the_message(topology, exchange, key, why):
    assert topology.reach(exchange, key, set()).dead_end == why


def test_an_empty_dead_letter_key_replaces_the_messages_own(host):
    policy = QueuePolicy(type="classic", dead_letter_exchange="picky", dead_letter_key="")
    assert host.dead_lettering(policy, "k").phrase == "dropped, as no binding of picky matches ''"


@pytest.mark.parametrize(
    ("settings", "can_destroy"),
    [
        ({}, False),
        ({"max_length": 5}, True),
        ({"exclusive": True}, True),
        ({"auto_delete": True}, True),
    ],
)
def test_dead_letters_are_not_safe_in_a_queue_that_may_lose_them(host, settings, can_destroy):
    host.inspect = lambda _: SimpleNamespace(policy=QueuePolicy(type="classic", **settings))
    inspection = SimpleNamespace(policy=QueuePolicy(type="classic", dead_letter_exchange="c"))
    target = SimpleNamespace(
        name="work", ready=0, consumers=1, keeps_keys=True, inspection=inspection
    )
    assert Paths(host).can_destroy(target, "k") is can_destroy
