import pytest

from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.watch.topology import Topology
from tests.support.deck import counts, risks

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


def test_an_export_is_whole_however_long_the_queue(vhost, rabbit_deck):
    vhost.declare("work")
    vhost.publish("work", *NUMBERS * 3)
    queue = rabbit_deck.queue("work", ready=7500)
    assert rabbit_deck.ok("POST", f"/queues/{queue['id']}/export").count(b'"masked"') == 7500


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
        ({"NServiceBus.FailedQ": "work@machine"}, "work", None),
        ({"x-first-death-queue": "work", "x-death": "nonsense"}, None, None),
    ],
)
def test_the_origin_of_a_dead_letter(headers, queue, key):
    origin, found_key = Origins(Topology(), {"work": "work", "retry": "delay"}).of(headers)
    assert (origin and origin.queue, found_key) == (queue, key)
