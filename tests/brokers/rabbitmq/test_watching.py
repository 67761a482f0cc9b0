import pytest

from dashboard.brokers.rabbitmq.policy import merged_policy
from dashboard.brokers.rabbitmq.watch.topology import topic_matches
from dashboard.demo.processes import free_port
from tests.support.deck import address
from tests.support.rabbit import Vhost
from tests.support.waiting import wait_for


def test_a_queue_shows_its_counts_consumers_and_settings(vhost, rabbit_deck):
    vhost.declare("work", {"x-max-priority": 10, "x-message-ttl": 900_000})
    vhost.publish("work", *[b"x"] * 5)
    vhost.channel.basic_qos(prefetch_count=2)
    vhost.channel.basic_consume("work", lambda *_: None)
    queue = rabbit_deck.queue("work", ready=3, in_flight=2, consumers=1, scope=vhost.name)
    assert (queue["policy"]["max_priority"], queue["policy"]["ttl_ms"]) == (10, 900_000)
    (consumer,) = wait_for(
        lambda: [c for c in rabbit_deck.queue("work")["subscribers"] if c["host"]]
    )
    assert (consumer["prefetch"], consumer["host"]) == (2, "127.0.0.1")
    assert rabbit_deck.broker()["facts"]["alarms"] == []


def test_a_new_queue_never_shows_a_false_zero(vhost, open_deck):
    poller = open_deck(vhost.url, interval=3600).services.monitor.poller("main")
    for name in ("classic", "quorum"):
        vhost.declare(name, {"x-queue-type": name})
        vhost.publish(name, b"x")
        wait_for(lambda name=name: vhost.depth(name) == 1)
    ready = {queue.name: queue.figures.ready for queue in poller.poll().queues.values()}
    assert ready["classic"] == 1
    assert ready["quorum"] in (None, 1)


def test_more_queues_than_a_page_are_all_listed(vhost, open_deck):
    for number in range(1200):
        vhost.declare(f"q{number}", durable=False, exclusive=True)
    deck = open_deck(vhost.url, interval=5)
    assert len(deck.listing()["queues"]) == 1200


def test_every_virtual_host_is_watched_and_acted_on(rabbit_server, open_deck):
    with Vhost(rabbit_server, "a/b") as odd:
        odd.declare("in-odd")
        deck = open_deck(rabbit_server.url)
        assert deck.do("publish", deck.queue("in-odd", scope="a/b"), body="x")["done"] == 1
        assert {"/", "a/b"} <= set(deck.broker()["facts"]["scopes"])


def test_a_delay_set_by_policy_is_recognised(vhost, rabbit_deck):
    vhost.channel.exchange_declare("normal-exchange", "direct")
    vhost.declare("normal-queue")
    vhost.channel.queue_bind("normal-queue", "normal-exchange", "normal-key")
    route = {"dead-letter-exchange": "normal-exchange", "dead-letter-routing-key": "normal-key"}
    policy = {
        "pattern": "^delay",
        "apply-to": "queues",
        "definition": {"message-ttl": 60_000, **route},
    }
    vhost.api("PUT", f"policies/{vhost.path}/delay", policy)
    vhost.declare("delay-queue")
    queue = rabbit_deck.queue("delay-queue", role="delay")
    assert queue["policy"]["dead_letter_queues"] == [
        rabbit_deck.queue("normal-queue", role="work")["id"]
    ]
    assert "after 60 s" in rabbit_deck.http.get("/routes").text


def test_a_stream_queue_has_no_backlog_and_is_read_by_offset(vhost, rabbit_deck):
    vhost.declare("log", {"x-queue-type": "stream"})
    vhost.publish("log", *[b"%d" % n for n in range(5)])
    queue = rabbit_deck.queue("log", length=5, ready=None, role="log")
    assert [each["text"] for each in rabbit_deck.browse(queue, limit=2)] == list("01234")
    assert [each["id"] for each in rabbit_deck.browse(queue, start="3")] == ["3", "4"]
    assert rabbit_deck.refused("discard", queue)["code"] == "not-possible"


@pytest.mark.parametrize("management", ["off", "closed"])
def test_over_amqp_alone_named_queues_are_counted_but_not_touched(vhost, open_deck, management):
    vhost.declare("work")
    vhost.publish("work", b"x")
    given = "off" if management == "off" else f"http://127.0.0.1:{free_port()}"
    deck = open_deck(f"{vhost.amqp_url}?management={given}&queue=missing&queue=work")
    queue = deck.queue("work", ready=1, consumers=0, in_flight=None)
    assert "NOT_FOUND" in deck.queue("missing", ready=None)["error"]
    assert deck.broker()["state"] == ("ok" if management == "off" else "degraded")
    assert deck.call("POST", f"/queues/{queue['id']}/browse")[0] == 409
    assert deck.do("publish", address("work", "rabbitmq", vhost.name), body="y")["done"] == 1


def test_a_monitoring_user_with_no_other_right_can_watch(vhost, open_deck):
    vhost.declare("work")
    vhost.publish("work", b"x")
    vhost.api("PUT", f"users/{vhost.name}", {"password": "p@ss/w%rd", "tags": "monitoring"})
    url = vhost.server.url.replace("guest:guest", f"{vhost.name}:p%40ss%2Fw%25rd")
    deck = open_deck(url)
    assert "no permission on any virtual host" in deck.broker()["error"]
    vhost.allow(vhost.name, "^$", "^$", "^$")
    queue = deck.queue("work", ready=1, consumers=0)
    wait_for(lambda: deck.broker()["state"] == "ok")
    status, problem = deck.call("POST", f"/queues/{queue['id']}/browse")
    assert (status, "ACCESS_REFUSED" in problem["detail"]) == (409, True)


@pytest.mark.parametrize("options", ["", "?management=off&queue=a"])
def test_a_wrong_password_is_denied_and_not_shown(rabbit_server, open_deck, options):
    url = rabbit_server.amqp_url + options if options else rabbit_server.url
    deck = open_deck(url.replace(":guest@", ":hunter2@"))
    assert deck.broker()["state"] == "denied"
    assert "password" in deck.broker()["error"]
    assert "hunter2" not in deck.http.get("/").text + str(deck.listing())


@pytest.mark.parametrize(
    ("kind", "argument", "policy", "overflow"),
    [
        ("classic", "reject-publish", "drop-head", "reject-publish"),
        ("quorum", "reject-publish", "drop-head", "drop-head"),
        ("quorum", "reject-publish", "reject-publish-dlx", "drop-head"),
    ],
)
def test_arguments_and_policy_are_merged_as_the_broker_does(kind, argument, policy, overflow):
    arguments = {"x-overflow": argument, "x-message-ttl": 9, "x-dead-letter-exchange": "own"}
    definition = {"overflow": policy, "message-ttl": 5, "dead-letter-exchange": "policy"}
    merged = merged_policy(
        {"type": kind, "arguments": arguments, "effective_policy_definition": definition}
    )
    assert (merged.overflow, merged.ttl_ms, merged.dead_letter_exchange) == (overflow, 5, "own")


@pytest.mark.parametrize(
    ("pattern", "key", "matches"),
    [
        ("a.*", "a.b", True),
        ("a.*", "a", False),
        ("a.#", "a", True),
        ("#.c", "a.b.c", True),
        ("a.#.d", "a.b.c", False),
        ("#", "", True),
    ],
)
def test_topic_patterns(pattern, key, matches):
    assert topic_matches(pattern, key) is matches
