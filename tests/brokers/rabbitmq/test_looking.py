import json
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from unittest.mock import Mock

import pytest

from dashboard.brokers.rabbitmq.read import looks, streams, taking
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.watch.topology import Topology
from dashboard.model.message import Message
from dashboard.services import paging
from dashboard.services.open_reads import Rows
from tests.support.deck import counts, risks
from tests.support.waiting import wait_for

NUMBERS = [b'{"n": %d}' % n for n in range(2500)]


def bodies(vhost, queue):
    return [body for _, _, body in vhost.drain(queue)]


def test_paging_and_searching_keep_a_classic_queues_order(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.publish("work", *NUMBERS)
    queue = rabbit_deck.queue("work", ready=2500)
    assert len({each["id"] for each in rabbit_deck.browse(queue, limit=1000)}) == 2500
    assert len(rabbit_deck.browse(queue, match="n", limit=1000)) == 2500
    assert len(rabbit_deck.browse(queue, where={"n": "2499"})) == 1
    assert bodies(vhost, "work") == NUMBERS


def test_a_search_with_many_matches_does_not_hold_them_for_its_next_page(
    vhost, rabbit_deck, monkeypatch
):
    vhost.declare("work")
    vhost.publish("work", *NUMBERS)
    queue = rabbit_deck.queue("work", ready=2500)
    monkeypatch.setattr(paging, "_LOOK_IDLE_SECONDS", 600)
    path = f"/queues/{queue['id']}/browse"
    page = rabbit_deck.ok("POST", path, {"match": "n"})
    while not page["messages"]:  # a slow broker's first answers give only progress
        page = rabbit_deck.ok("POST", path, {"match": "n", "cursor": page["next"]})
    assert (len(page["messages"]), bool(page["next"])) == (50, True)
    wait_for(lambda: vhost.depth("work") == 2500, 10)
    assert len(rabbit_deck.browse(queue, match="n", cursor=page["next"])) == 2450


def test_a_pass_right_after_another_sees_the_whole_queue(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.publish("work", *NUMBERS * 8, delivery_mode=1)
    queue = rabbit_deck.queue("work", ready=20_000)
    assert [rabbit_deck.plan("discard", queue, where={"n": 2499})["count"] for _ in "abc"] == [
        8
    ] * 3


def test_a_limited_quorum_queue_is_never_looked_into_but_can_be_rotated(vhost, rabbit_deck):
    vhost.declare("dead", {"x-queue-type": "quorum", "x-delivery-limit": 2})
    vhost.declare("work")
    vhost.publish("dead", *NUMBERS[:20])
    queue = rabbit_deck.queue("dead", ready=20)
    for _ in range(5):
        status, problem = rabbit_deck.call("POST", f"/queues/{queue['id']}/browse")
        assert (status, problem["code"]) == (409, "look-would-harm")
        plan = rabbit_deck.plan("rotate", queue, where={"n": "7"})
        assert (plan["sample"], risks(plan)) == ([], ["reorders"])
        (found,) = rabbit_deck.run(plan)["found"]
    job = rabbit_deck.do("requeue", queue, ids=[found["id"]], to=rabbit_deck.queue("work")["id"])
    assert (counts(job), job["kept"]) == ({"done": 1}, 0)
    assert bodies(vhost, "dead") == NUMBERS[:7] + NUMBERS[8:20]
    assert bodies(vhost, "work") == [NUMBERS[7]]


def test_a_rotation_sees_each_message_once_whatever_its_priority(vhost, rabbit_deck):
    vhost.declare("dead", {"x-queue-type": "quorum", "x-delivery-limit": 2})
    vhost.publish("dead", *NUMBERS[:30])
    vhost.publish("dead", *NUMBERS[30:33], priority=9)
    job = rabbit_deck.do("rotate", rabbit_deck.queue("dead", ready=33), match="n")
    assert len({each["text"] for each in job["found"]}) == 33
    assert sorted(bodies(vhost, "dead")) == sorted(NUMBERS[:33])


def test_an_export_is_whole_however_long_the_queue(vhost, rabbit_deck, monkeypatch):
    monkeypatch.setattr(taking, "subscribe", subscribe := Mock(wraps=taking.subscribe))
    vhost.declare("work")
    vhost.publish("work", *NUMBERS * 3)
    queue = rabbit_deck.queue("work", ready=7500)
    assert rabbit_deck.ok("POST", f"/queues/{queue['id']}/export").count(b'"masked"') == 7500
    # Each consumer costs the broker a pass over all that is handed back.
    assert [call.args[2] for call in subscribe.call_args_list] == [1000, 2000, 4000, 500]


def exporting(deck, queue):
    """Its pieces, each made only when it is asked for."""
    return deck.http.post(f"/api/v1/queues/{queue['id']}/export", json={}).iter_encoded()


def parsed(pieces):
    return [json.loads(line) for line in b"".join(pieces).splitlines()]


@pytest.mark.parametrize(("limit", "value"), [("_LOOK_SECONDS", 0.02), ("MAX_DEPTH", 300)])
def test_an_export_that_is_cut_short_says_so(vhost, rabbit_deck, monkeypatch, limit, value):
    vhost.declare("work", auto_delete=True)
    vhost.publish("work", *NUMBERS)
    queue = rabbit_deck.queue("work", ready=2500)
    monkeypatch.setattr(looks, limit, value)
    *lines, last = parsed(exporting(rabbit_deck, queue))
    assert f"first {len(lines)} of 2,500" in last["incomplete"]
    assert "incomplete" in str(rabbit_deck.ok("GET", "/activity"))
    problem = rabbit_deck.refused("publish", queue, 400, lines=json.dumps(last))
    assert "incomplete export" in problem["detail"]
    shares = {"next": None}
    while "groups" not in shares or shares["next"]:
        asked = {"by": ["absent"], "cursor": shares["next"]}
        shares = rabbit_deck.ok("POST", f"/queues/{queue['id']}/groups", asked)
    assert not any(each["selectable"] for each in shares["groups"])


@pytest.mark.parametrize("limit", [(looks, "_LOOK_SECONDS"), (paging, "_LOOK_IDLE_SECONDS")])
@pytest.mark.parametrize("consumed", [0, 10])
def test_an_export_to_a_reader_who_stalls(vhost, rabbit_deck, monkeypatch, limit, consumed):
    vhost.declare("work")
    vhost.publish("work", *(b"%d" % n for n in range(3000)))
    queue = rabbit_deck.queue("work", ready=3000)
    monkeypatch.setattr(Rows, "most", 100)
    monkeypatch.setattr(*limit, 3)
    pieces = exporting(rabbit_deck, queue)
    first = next(pieces)
    wait_for(lambda: vhost.depth("work") == 3000)
    monkeypatch.undo()
    for _ in range(consumed):
        vhost.channel.basic_get("work", auto_ack=True)
    lines = parsed(chain([first], pieces))
    if consumed:
        assert "changed" in lines[-1]["incomplete"]
    else:
        assert [line["body"] for line in lines] == [str(n) for n in range(3000)]


def test_a_silence_alone_does_not_end_a_streams_export(vhost, rabbit_deck, monkeypatch):
    vhost.declare("log", {"x-queue-type": "stream"})
    vhost.publish("log", *NUMBERS)
    queue = rabbit_deck.queue("log", length=2500)
    monkeypatch.setattr(streams, "_QUIET_SECONDS", 0)
    assert len(parsed(exporting(rabbit_deck, queue))) == 2500


def test_a_streams_export_ends_under_steady_traffic(vhost, rabbit_deck):
    vhost.declare("log", {"x-queue-type": "stream"})
    vhost.publish("log", *NUMBERS)
    queue = rabbit_deck.queue("log", length=2500)
    with ThreadPoolExecutor() as pool:
        export = pool.submit(lambda: parsed(exporting(rabbit_deck, queue)))
        wait_for(lambda: vhost.publish("log", b"later") or export.done())
    ids = [int(line["id"]) for line in export.result()]
    assert ids == list(range(max(2500, len(ids))))


def test_a_limit_set_a_moment_ago_is_respected(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.publish("work", *NUMBERS[:5])
    queue = rabbit_deck.queue("work", ready=5, consumers=0)
    vhost.api(
        "PUT", f"policies/{vhost.path}/cap", {"pattern": ".", "definition": {"max-length": 5}}
    )
    assert rabbit_deck.call("POST", f"/queues/{queue['id']}/browse")[1]["code"] == "look-would-harm"


def test_a_look_does_not_delete_an_auto_delete_queue_and_an_exclusive_one_is_refused(
    vhost, rabbit_deck
):
    vhost.declare("fleeting", auto_delete=True)
    vhost.declare("private", exclusive=True)
    vhost.publish("fleeting", b"x")
    assert len(rabbit_deck.browse(rabbit_deck.queue("fleeting", ready=1))) == 1
    assert vhost.depth("fleeting") == 1
    assert (
        rabbit_deck.call("POST", f"/queues/{rabbit_deck.queue('private')['id']}/browse")[0] == 409
    )


def death(queue, reason):
    return {"queue": queue, "reason": reason, "routing-keys": [f"{queue}.key"]}


@pytest.mark.parametrize(
    ("headers", "queue", "key"),
    [
        ({"x-death": [death("work", "rejected"), death("older", "rejected")]}, "work", "work.key"),
        ({"x-death": [death("retry", "expired"), death("work", "rejected")]}, "work", "work.key"),
        ({"x-death": [death("work", "expired"), death("retry", "expired")]}, "work", "work.key"),
        ({"x-queuedeck-death": [death("work", "expired")]}, "work", "work.key"),
        ({"x-original-exchange": "", "x-original-routingKey": "work"}, "work", "work"),
        ({"MT-Fault-InputAddress": "rabbitmq://host/vhost/work?temporary=false"}, "work", None),
        ({"NServiceBus.FailedQ": "work@machine"}, "work", "work"),
        ({"x-first-death-queue": "work", "x-death": "nonsense"}, None, None),
    ],
)
def test_the_origin_of_a_dead_letter(headers, queue, key):
    origins = Origins("dead", Topology(), {"work": "work", "retry": "delay"})
    found = origins.of(Message(headers=headers))
    assert (found.queue, found.routing_key) == (queue, key)
