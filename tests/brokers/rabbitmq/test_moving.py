import struct

import pytest

from dashboard.brokers.rabbitmq.wire import WireProperties
from tests.support.deck import address, counts, risks
from tests.support.proxy import Proxy
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

NUMBERS = [b"%d" % n for n in range(600)]


def bodies(vhost, queue):
    return [body for _, _, body in vhost.drain(queue)]


def pair(vhost, deck, messages=NUMBERS, source=None, target=None, **options):
    vhost.declare("source", source, **options)
    vhost.declare("target", target)
    vhost.publish("source", *messages)
    return deck.queue("source", ready=len(messages)), deck.queue("target")["id"]


def test_dead_letters_return_to_their_own_queue_with_their_key(vhost, rabbit_deck):
    for name in ("events", "dlx"):
        vhost.channel.exchange_declare(name, "fanout")
    vhost.declare("dead")
    vhost.channel.queue_bind("dead", "dlx")
    for name in ("a", "b"):
        vhost.declare(name, {"x-dead-letter-exchange": "dlx"})
        vhost.channel.queue_bind(name, "events")
    vhost.publish("order.paid", b"x", exchange="events")
    for name in ("a", "b"):
        wait_for(lambda name=name: vhost.depth(name))
        vhost.channel.basic_reject(vhost.channel.basic_get(name)[0].delivery_tag, requeue=False)
    vhost.publish("dead", b"no origin")
    job = rabbit_deck.do("requeue", rabbit_deck.queue("dead", ready=3), to="origin")
    assert counts(job) == {"done": 2, "skipped": 1}
    for name in ("a", "b"):
        assert [(method.routing_key, body) for method, _, body in vhost.drain(name)] == [
            ("order.paid", b"x")
        ]
    assert bodies(vhost, "dead") == [b"no origin"]
    assert not [e for e in vhost.api("GET", f"exchanges/{vhost.path}") if "queuedeck" in e["name"]]


def test_headers_keep_their_wire_bytes(vhost, rabbit_deck):
    def table(*entries):
        raw = b"".join(bytes([len(name)]) + name + value for name, value in entries)
        return struct.pack(">I", len(raw)) + raw

    deep = b"F" + table()
    for _ in range(40):
        deep = b"F" + table((b"in", deep))
    headers = table(
        (b"bytes", b"x\0\0\0\2\xff\0"),
        (b"deep", deep),
        (b"float", b"f" + struct.pack(">f", 0.1)),
        (b"short", b"s\0\7"),
        (b"time", b"T" + struct.pack(">Q", 1_798_795_470)),
    )
    wire = b"\x30\x00" + headers + b"\x02"
    source, target = pair(vhost, rabbit_deck, [])
    vhost.channel.basic_publish("", "source", b"x", WireProperties(wire))
    wait_for(lambda: vhost.depth("source"))
    assert rabbit_deck.do("requeue", source, to=target)["done"] == 1
    assert [properties.wire for _, properties, _ in vhost.drain("target")] == [wire]


def test_a_cc_header_sends_no_copy_elsewhere(vhost, rabbit_deck):
    source, target = pair(vhost, rabbit_deck, [])
    vhost.publish("source", b"x", headers={"CC": ["bystander"]})
    wait_for(lambda: vhost.depth("source"))
    vhost.declare("bystander")
    rabbit_deck.do("requeue", source, to=target)
    assert vhost.drain("target")[0][1].headers == {"x-queuedeck-cc": ["bystander"]}
    assert vhost.depth("bystander") == 0


def test_a_message_that_expired_passes_a_delay_queue_back_to_where_it_expired(vhost, rabbit_deck):
    vhost.declare("dead")
    vhost.declare("work", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    vhost.declare(
        "delay",
        {"x-message-ttl": 50, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"},
    )
    vhost.publish("work", b"x", expiration="1")
    rabbit_deck.do(
        "requeue", rabbit_deck.queue("dead", ready=1), to=rabbit_deck.queue("delay")["id"]
    )
    wait_for(lambda: vhost.depth("work") == 1)


def test_a_move_stops_at_the_depth_that_was_previewed(vhost, rabbit_deck):
    source, target = pair(vhost, rabbit_deck)
    plan = rabbit_deck.plan("requeue", source, to=target)
    vhost.publish("source", b"later")
    assert counts(rabbit_deck.run(plan)) == {"done": 600}
    assert (bodies(vhost, "target"), bodies(vhost, "source")) == (NUMBERS, [b"later"])


def test_a_target_that_fills_up_stops_the_job_and_the_rest_stay(vhost, rabbit_deck):
    source, target = pair(
        vhost, rabbit_deck, target={"x-max-length": 70, "x-overflow": "reject-publish"}
    )
    job = rabbit_deck.do("requeue", source, to=target)
    assert (job["state"], job["done"]) == ("failed", 70)
    assert bodies(vhost, "target") + bodies(vhost, "source") == NUMBERS


def test_a_target_that_is_deleted_stops_the_job_and_the_rest_stay(vhost, rabbit_deck):
    source, target = pair(vhost, rabbit_deck)
    vhost.channel.exchange_declare("catch-all", "fanout")
    vhost.declare("caught")
    vhost.channel.queue_bind("caught", "catch-all")
    policy = {
        "pattern": "^queuedeck",
        "apply-to": "exchanges",
        "definition": {"alternate-exchange": "catch-all"},
    }
    vhost.api("PUT", f"policies/{vhost.path}/ae", policy)
    job = rabbit_deck.start(rabbit_deck.plan("requeue", source, to=target, rate=50))
    wait_for(lambda: rabbit_deck.job(job)["done"])
    vhost.channel.queue_delete("target")
    job = rabbit_deck.ended(job)
    assert (job["state"], "target is gone" in job["detail"]) == ("failed", True)
    assert bodies(vhost, "source") == NUMBERS[job["done"] :]
    assert vhost.depth("caught") == 0


@pytest.mark.parametrize(
    "arguments", [{"x-max-length": 100}, {"x-message-ttl": 0}, {"x-max-length-bytes": 50}]
)
def test_a_target_that_would_discard_is_refused(vhost, rabbit_deck, arguments):
    source, target = pair(vhost, rabbit_deck, target=arguments)
    assert rabbit_deck.refused("requeue", source, to=target)["code"] == "target-would-drop"
    missing = address("missing", "rabbitmq", vhost.name)
    assert rabbit_deck.refused("requeue", source, to=missing)["code"] == "no-such-target"


@pytest.mark.parametrize(
    "kind",
    [
        {"source": {"x-queue-type": "quorum", "x-delivery-limit": 1}},
        {
            "source": {
                "x-queue-type": "quorum",
                "x-delivery-limit": 1,
                "x-single-active-consumer": True,
            }
        },
        {"auto_delete": True},
    ],
)
def test_starting_and_stopping_five_times_loses_nothing(vhost, rabbit_deck, kind):
    source, target = pair(vhost, rabbit_deck, NUMBERS[:100], **kind)
    for _ in range(5):
        job = rabbit_deck.start(rabbit_deck.plan("requeue", source, to=target, rate=10))
        wait_for(lambda job=job: rabbit_deck.job(job)["done"])
        rabbit_deck.ok("POST", f"/jobs/{job['id']}/stop")
        assert rabbit_deck.ended(job)["state"] == "stopped"
    assert vhost.depth("source") + vhost.depth("target") == 100
    assert rabbit_deck.do("requeue", source, to=target)["state"] == "done"
    assert sorted(bodies(vhost, "target"), key=int) == NUMBERS[:100]


def test_a_refused_message_of_a_limited_queue_goes_to_its_tail(vhost, rabbit_deck):
    limited = {"x-queue-type": "quorum", "x-delivery-limit": 0}
    full = {"x-max-length": 3, "x-overflow": "reject-publish"}
    source, target = pair(vhost, rabbit_deck, NUMBERS[:10], limited, full)
    job = rabbit_deck.do("requeue", source, to=target)
    assert (job["state"], job["done"], job["kept"]) == ("failed", 3, 0)
    assert bodies(vhost, "source") == [*NUMBERS[4:10], b"3"]


def test_a_message_that_neither_queue_takes_is_left_in_the_trash(vhost, rabbit_deck):
    limited = {"x-queue-type": "quorum", "x-delivery-limit": 0}
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    source, target = pair(vhost, rabbit_deck, NUMBERS[:50], limited, full)
    policy = {"pattern": "^source", "definition": {"max-length": 5, "overflow": "reject-publish"}}
    vhost.api("PUT", f"policies/{vhost.path}/cap", policy)
    wait_for(lambda: (rabbit_deck.queue("source")["policy"] or {}).get("max_length"))
    job = rabbit_deck.do("requeue", source, to=target)
    assert (job["state"], job["kept"] + vhost.depth("source")) == ("failed", 50)


def test_a_target_with_a_byte_limit_is_not_overfilled_by_two_jobs(vhost, rabbit_deck):
    source, target = pair(
        vhost, rabbit_deck, [b"x" * 1000] * 16, target={"x-max-length-bytes": 10_000}
    )
    plans = [rabbit_deck.plan("requeue", source, to=target, limit=limit) for limit in (8, 9)]
    rabbit_deck.run(plans[0])
    vhost.publish("target", b"y" * 2000)
    assert rabbit_deck.run(plans[1])["state"] == "failed"
    assert (vhost.depth("source"), vhost.depth("target")) == (8, 9)


def test_a_limit_set_after_the_preview_stops_the_job(vhost, rabbit_deck):
    source, target = pair(vhost, rabbit_deck, NUMBERS[:20])
    plan = rabbit_deck.plan("requeue", source, to=target, match="19")
    vhost.api(
        "PUT", f"policies/{vhost.path}/cap", {"pattern": "^s", "definition": {"max-length": 20}}
    )
    assert "Since the preview" in rabbit_deck.run(plan)["detail"]


def test_the_ticked_one_of_several_look_alikes_is_taken(vhost, rabbit_deck):
    source, _ = pair(vhost, rabbit_deck, [b"same", b"other", b"same"])
    rabbit_deck.do("discard", source, ids=[rabbit_deck.browse(source)[2]["id"]])
    assert bodies(vhost, "source") == [b"same", b"other"]


def test_new_failures_are_not_taken_for_bounces(vhost, rabbit_deck):
    source, target = pair(vhost, rabbit_deck, NUMBERS[:50])
    vhost.connect().channel().basic_consume("target", lambda *_: None, auto_ack=True)
    with repeating((0.25, lambda: vhost.publish("source", b"unrelated"))):
        for _ in range(2):
            assert (
                rabbit_deck.do("requeue", source, to=target, limit=25, rate=20)["state"] == "done"
            )


@pytest.mark.parametrize("accepted", [0, 100])
def test_a_replay_stops_when_messages_bounce_at_once_or_later(vhost, rabbit_deck, accepted):
    back = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "source"}
    source, target = pair(vhost, rabbit_deck, target=back)

    def handle(channel, method, _, body):
        settle = (
            channel.basic_ack
            if int(body) < accepted
            else lambda tag: channel.basic_reject(tag, False)
        )
        settle(method.delivery_tag)

    vhost.connect().channel().basic_consume("target", handle)
    job = rabbit_deck.do("requeue", source, to=target, rate=200)
    # Counts alone show these failures, so the job may stop on a suspicion that is proven later.
    assert (job["state"], rabbit_deck.followed_up(job)["state"]) == ("stopped", "bounced")
    assert job["done"] == 5 if not accepted else 100 < job["done"] < 600
    wait_for(lambda: vhost.depth("source") == 600 - accepted)


def test_without_the_right_to_declare_the_routing_key_is_a_risk(vhost, open_deck):
    vhost.api("PUT", f"users/{vhost.name}", {"password": "pw", "tags": "monitoring"})
    vhost.allow(vhost.name, configure="^$")
    deck = open_deck(vhost.url.replace("guest:guest", f"{vhost.name}:pw"))
    source, target = pair(vhost, deck, [b"mine"])
    vhost.publish("source", b"guest's", user_id="guest")
    wait_for(lambda: vhost.depth("source") == 2)
    plan = deck.plan("requeue", source, to=target)
    assert risks(plan) == ["routing-key"]
    job = deck.run(plan)
    assert (counts(job), "user_id" in str(job["skipped_because"])) == (
        {"done": 1, "skipped": 1},
        True,
    )
    assert deck.do("restore", job=deck.do("discard", source)["id"])["done"] == 1
    assert bodies(vhost, "target") == [b"mine"]
    assert vhost.drain("source")[0][1].headers == {"x-queuedeck-user-id": "guest"}
    vhost.declare("limited", {"x-queue-type": "quorum", "x-delivery-limit": 1})
    vhost.allow(vhost.name, configure="^$", write="^$")
    assert "ACCESS_REFUSED" in deck.refused("requeue", deck.queue("limited"), to=target)["detail"]


def test_a_publish_says_what_happened(vhost, rabbit_deck):
    vhost.declare("work", {"x-max-length": 2, "x-overflow": "reject-publish"})
    queue = rabbit_deck.queue("work")
    job = rabbit_deck.do(
        "publish", queue, body="x", count=3, headers={"a": 1}, priority=2, delay_ms=90_000
    )
    assert (counts(job), job["detail"][:7]) == ({"done": 2, "failed": 1}, "Refused")
    sent = vhost.drain("work")[0][1]
    assert (sent.headers, sent.priority, sent.expiration, sent.delivery_mode) == (
        {"a": 1},
        2,
        "90000",
        2,
    )
    exchange = address("amq.topic", "exchange", vhost.name) | {"routing_key": "order.paid"}
    assert rabbit_deck.do("publish", exchange, body="x")["detail"].startswith("Unroutable")
    vhost.channel.queue_bind("work", "amq.topic", "order.*")
    assert rabbit_deck.do("publish", exchange, body="x")["state"] == "done"
    assert rabbit_deck.refused("publish", exchange | {"name": "missing"}, body="x")


@pytest.mark.parametrize("bad", ['"properties": {"priority": "a"}', '"wire": "AAAA"'])
def test_a_line_that_amqp_cannot_carry_is_named(vhost, rabbit_deck, bad):
    vhost.declare("work")
    lines = f'{{"body": "a"}}\n\n{{"body": "b", {bad}}}'
    problem = rabbit_deck.refused("publish", rabbit_deck.queue("work"), 400, lines=lines)
    assert problem["detail"].startswith("Line 3: ")


def test_a_publish_whose_confirm_is_cut_off_is_not_sent_again(vhost, open_deck):
    vhost.declare("work")
    with Proxy(vhost.server.port) as proxy:
        deck = open_deck(vhost.url.replace(f":{vhost.server.port}/", f":{proxy.port}/"))
        proxy.cut_reply_to = b"only-once"
        job = deck.do("publish", deck.queue("work"), body="only-once")
    assert (job["state"], "Outcome unknown" in job["detail"]) == ("interrupted", True)
    assert bodies(vhost, "work") == [b"only-once"]


def test_a_test_message_is_followed_until_it_is_taken(vhost, rabbit_deck):
    vhost.declare("work")
    job = rabbit_deck.do("publish", rabbit_deck.queue("work"), body="x")
    assert bodies(vhost, "work") == [b"x"]
    assert rabbit_deck.followed_up(job)["text"] == (
        "1 published; 1 taken. A consumer of work does not acknowledge."
    )
