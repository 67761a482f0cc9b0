"""With the metrics collector off, as in the plain Docker image, no queue reports its size."""

import time

import pytest

from dashboard.demo.servers import RabbitServer
from tests.support.rabbit import Vhost, alarm
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

KILOBYTE = b"x" * 1000


@pytest.fixture(scope="module")
def bare_server(tmp_path_factory):
    config = "management_agent.disable_metrics_collector = true"
    with RabbitServer(tmp_path_factory.mktemp("rabbit"), config) as server:
        yield server


@pytest.fixture
def vhost(bare_server):
    with Vhost(bare_server) as own:
        yield own


def filled(vhost, deck, name, count, arguments=None):
    vhost.declare(name, arguments)
    vhost.publish(name, *[KILOBYTE] * count)
    wait_for(lambda: vhost.depth(name) == count)
    return deck.queue(name)


def set_policy(vhost, kind, pattern, definition):
    policy = {"pattern": pattern, "apply-to": "queues", "definition": definition}
    vhost.api("PUT", f"{kind}/{vhost.path}/limit", policy)


def test_looks_and_moves_work(vhost, rabbit_deck):
    source = filled(vhost, rabbit_deck, "source", 3)
    target = filled(vhost, rabbit_deck, "target", 0, {"x-max-length-bytes": 3000})
    broker = rabbit_deck.broker()
    assert (broker["state"], "statistics are off" in str(broker)) == ("degraded", True)
    assert len(rabbit_deck.browse(source)) == 3
    report = rabbit_deck.search(match="x", look=True)
    assert (len(report["hits"]), report["skipped"]) == (3, [])
    assert rabbit_deck.do("requeue", source, to=target["id"])["done"] == 3
    assert (vhost.depth("source"), vhost.depth("target")) == (0, 3)


@pytest.mark.parametrize("by", ["argument", "policies", "operator-policies"])
@pytest.mark.parametrize(("limit", "most"), [("max-length-bytes", 5000), ("max-length", 5)])
def test_a_full_queue_is_neither_moved_into_nor_looked_into(vhost, rabbit_deck, by, limit, most):
    if by != "argument":
        set_policy(vhost, by, "^full$", {limit: most})
    source = filled(vhost, rabbit_deck, "source", 2)
    full = filled(vhost, rabbit_deck, "full", 5, {f"x-{limit}": most} if by == "argument" else {})
    moving = rabbit_deck.refused("requeue", source, to=full["id"])
    _, looking = rabbit_deck.call("POST", f"/queues/{full['id']}/browse")
    assert (moving["code"], looking["code"]) == ("target-would-drop", "look-would-harm")
    for problem in (moving, looking):
        assert ("statistics are off" in problem["detail"]) == (limit == "max-length-bytes")


def test_a_delivery_limit_set_by_policy_is_respected(vhost, rabbit_deck):
    set_policy(vhost, "policies", "^limited$", {"delivery-limit": 1})
    queue = filled(vhost, rabbit_deck, "limited", 3, {"x-queue-type": "quorum"})
    assert rabbit_deck.call("POST", f"/queues/{queue['id']}/browse")[1]["code"] == "look-would-harm"
    assert len(rabbit_deck.do("rotate", queue, match="x")["found"]) == 3
    assert vhost.depth("limited") == 3


def test_an_empty_quorum_queue_is_not_unknown_for_ever(vhost, rabbit_deck):
    vhost.declare("idle", {"x-queue-type": "quorum"})
    rabbit_deck.queue("idle", length=0, error=None)


def test_findings_come_from_counts_and_no_busy_queue_is_blamed(vhost, open_deck):
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dlq"}
    to_busy = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "busy"}
    declared = {
        **dict.fromkeys(("deserted", "hung", "busy", "polled"), to_dead),
        "later": to_busy | {"x-message-ttl": 600_000},
        "orders.dlq": {},
        "log": {"x-queue-type": "stream"},
    }
    for name, arguments in declared.items():
        vhost.declare(name, arguments)
        vhost.publish(name, *[b"x"] * (2000 if name in ("busy", "polled") else 20))

    def work(channel, method, *_):
        time.sleep(0.1)
        polling.basic_get("polled", auto_ack=True)
        channel.basic_ack(method.delivery_tag)

    polling = vhost.connect().channel()
    for name, handle in (("hung", lambda *_: None), ("busy", work)):
        channel = vhost.connect().channel()
        channel.basic_qos(prefetch_count=2)
        channel.basic_consume(name, handle)
    deck = open_deck(vhost.url, stale_after=3)
    assert "It has 0 consumers." in deck.finding("no-consumer", "deserted")["evidence"]
    deck.finding("dead-letters", "orders.dlq")
    assert "statistics are off" in str(deck.finding("consumer-stuck", "hung"))
    assert {subject for _, subject in deck.warnings()} == {"deserted", "orders.dlq", "hung"}
    deck.queue("later", role="delay"), deck.queue("busy", consumers=1), deck.queue("log", length=20)
    assert "disable_metrics_collector = false" in str(deck.broker())


def test_a_stuck_consumer_is_suspected_while_its_queue_grows_and_named_after(vhost, open_deck):
    vhost.declare("hung")
    channel = vhost.connect().channel()
    channel.basic_qos(prefetch_count=2)
    channel.basic_consume("hung", lambda *_: None)
    with repeating((0.02, lambda: vhost.publish("hung", b"x"))):
        deck = open_deck(vhost.url, stale_after=2)
        finding = deck.finding("falling-behind", "hung", ["info", "warning", "critical"])
    assert "may be stuck" in finding["summary"]
    assert "pause the producers" in finding["next_step"]
    deck.finding("consumer-stuck", "hung")


def test_watching_does_not_keep_an_expiring_queue_alive(vhost, rabbit_deck):
    set_policy(vhost, "policies", "^temporary$", {"expires": 4000})
    vhost.declare("temporary")
    rabbit_deck.queue("temporary", role="work", consumers=None)
    wait_for(lambda: not vhost.api("GET", f"queues/{vhost.path}"), 20)


def test_an_alarm_is_found_and_stops_a_move(vhost, rabbit_deck):
    source = filled(vhost, rabbit_deck, "source", 2)
    with alarm(vhost.server, "memory"):
        assert "short of memory" in rabbit_deck.finding("broker-alarm")["summary"]
        assert rabbit_deck.refused("requeue", source)["code"] == "broker-alarm"


def test_the_workers_page_counts_the_consumers_that_are_not_listed(vhost, rabbit_deck):
    vhost.declare("orders")
    rabbit_deck.queue("orders")
    assert "does not list" not in rabbit_deck.http.get("/workers").text
    for _ in range(2):
        vhost.connect().channel().basic_consume("orders", lambda *_: None)
    rabbit_deck.queue("orders", consumers=2)
    page = rabbit_deck.http.get("/workers").text
    assert "main has 2 consumers that it does not list." in page
    assert "No workers seen" not in page


def test_a_rotation_reaches_low_priorities_and_keeps_every_body(vhost, rabbit_deck):
    plain = [b"plain %d" % number for number in range(5)]
    vhost.declare("dead", {"x-queue-type": "quorum", "x-delivery-limit": 2})
    vhost.publish("dead", *plain)
    vhost.publish("dead", b"low", b"least", priority=1)
    wait_for(lambda: vhost.depth("dead") == 7)
    assert rabbit_deck.do("discard", rabbit_deck.queue("dead"), match="low")["done"] == 1
    assert [body for _, _, body in vhost.drain("dead")] == [*plain, b"least"]
