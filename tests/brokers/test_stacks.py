"""Reading each stack's failures, and giving them back their first form."""

import base64
import json
import subprocess
from collections import Counter
from contextlib import suppress

import msgspec
import pika
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.returning import returned
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.watch.topology import Topology
from dashboard.brokers.stacks import STACKS
from dashboard.brokers.stacks.base import CannotReturn
from dashboard.brokers.stacks.easynetq import EASYNETQ
from dashboard.brokers.stacks.exceptions import printed_error
from dashboard.brokers.stacks.masstransit import MASSTRANSIT
from dashboard.brokers.stacks.symfony import SYMFONY
from dashboard.messages.errors import error_signature
from dashboard.messages.show import show
from dashboard.model.message import Message
from tests.messages.test_errors import MASKS, RULES
from tests.support import stacks

QUEUES = ("billing", "billing-0", "audit", "orders")


def origins(queue, bound=("billing",)):
    topology = Topology()
    topology.add_exchange({"name": "orders", "type": "fanout"}, {})
    for name in bound:
        link = {"destination": name, "destination_type": "queue", "routing_key": ""}
        topology.add_binding({"source": "orders", **link})
    return Origins(queue, topology, dict.fromkeys(QUEUES, "work"))


def read(key, properties, body, queue="error", **topology):
    encoded = b"".join(pika.BasicProperties(**properties).encode())
    return Delivery(1, "", key, encoded, body).message(origins(queue, **topology))


def failed(writer, order):
    written = writer.fail("billing", "orders", "order.placed", *stacks.sent(order))
    return read(*written, writer.error_queue)


@pytest.mark.parametrize("writer", stacks.WRITERS, ids=lambda each: each.__name__)
def test_failures_of_three_kinds_make_three_groups(writer):
    messages = [failed(writer(), order) for order in range(500)]
    assert Counter(error_signature(each.error, MASKS) for each in messages) == {
        "Shop.OutOfStockException: No stock for order #": 167,
        "Shop.AddressException: Order ORD-# has no address; password=#": 167,
        "Shop.PaymentException: Payment for order # timed out": 166,
    }
    shown = show(messages[1], RULES)
    assert any(
        line.lstrip().startswith("at Shop.Orders") for line in shown.error.traceback.splitlines()
    )
    assert "hunter2" not in str(shown)
    assert shown.origin.queue == "billing"
    assert shown.times == ({"failed": stacks.AT} if writer.has_time else {})


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("Db.SqlException (0x80131904): Deadlock\r\n   at A.B()", "Db.SqlException", "Deadlock"),
        ("S.FaultException`1[S.Detail]: No\n   at A.B()", "S.FaultException", "No"),
        (
            "java.lang.NullPointerException\n\tat a.B(B.java:1)",
            "java.lang.NullPointerException",
            None,
        ),
        (
            "A.Save: Failed\n ---> B.Full: Disk\n   at A.B()",
            "A.Save",
            "Failed\nCaused by B.Full: Disk",
        ),
        ("a.Io: b.Gone: x\n\tat a\nCaused by: b.Gone: x\n\tat b", "a.Io", "b.Gone: x"),
        ("System.AggregateException: Several", "System.AggregateException", "Several"),
        ("it just broke", None, "it just broke"),
    ],
)
def test_a_printed_exception_gives_its_type_and_message(text, kind, message):
    error = printed_error(text)
    assert (error.type, error.message) == (kind, message)


@pytest.mark.parametrize(
    ("details", "sent_at", "at"),
    [
        ("Gave up: Shop.BadException: No\n   at A.B()", None, None),
        (
            "System.AggregateException: 5 unhandled exceptions ---> Shop.BadException: No",
            None,
            None,
        ),
        ("15.01.2027 09:00:00 +01:00: Shop.BadException: No", None, stacks.AT),
        ("02/01/2027 08:00:00 +00:00: Shop.BadException: No", None, None),
        ("02/01/2027 08:00:00 +00:00: Shop.BadException: No", "2027-01-31", stacks.AT + 17 * 86400),
    ],
)
def test_rebus_details_in_other_versions_and_locales(details, sent_at, at):
    message = read("", {"headers": {"rbs2-error-details": details, "rbs2-senttime": sent_at}}, b"")
    assert (message.error.type, message.times.get("failed")) == ("Shop.BadException", at)


def died_in(queue):
    return {"x-death": [{"queue": queue, "reason": "rejected"}]}


@pytest.mark.parametrize(
    ("queue", "key", "more", "bound", "origin"),
    [
        ("errors", "error.k", {}, QUEUES, None),
        ("errors", "audit", {}, QUEUES, "audit"),
        ("errors", "error.k", died_in("audit"), QUEUES, "audit"),
        ("errors", "error.k", died_in("a-delay-before-the-exchange"), QUEUES, None),
        ("errors", "audit", {"x-original-routingKey": "audit"}, QUEUES, None),
        ("billing.dlq", "own-key", {}, QUEUES, "billing"),
        ("billing.dlq", "billing-0", {}, QUEUES, "billing-0"),
        ("billing.dlq", "error.k", {}, QUEUES, None),
        ("orders.dlq", "own-key", {}, QUEUES, None),
        ("deleted.dlq", "deleted", {}, ["audit"], "deleted"),
    ],
)
def test_springs_queue_is_told_only_from_evidence(queue, key, more, bound, origin):
    headers = {"x-original-exchange": "orders", "x-original-routingKey": "k"} | more
    assert origins(queue, bound).of(Message(headers=headers, routing_key=key)).queue == origin


def test_masstransit_names_its_queue_in_several_ways():
    address = {"MT-Fault-InputAddress": "rabbitmq://h/an-exchange?bind=true&queue=audit"}
    cases = [
        ("billing_error", address, "audit", "failed"),
        ("billing_error", {"MT-Reason": "fault"}, "billing", "failed"),
        ("billing_skipped", address | {"MT-Reason": "dead-letter"}, "billing", "skipped"),
    ]
    for queue, headers, *expected in cases:
        origin = read("", {"headers": headers}, b"", queue).origin
        assert [origin.queue, origin.reason] == expected


def test_masstransits_envelope_loses_its_redelivery_count_and_nothing_else():
    body = b'{"message":{"sum":1.10},"headers":{"a":1,"MT-Redelivery-Count":3}}'
    headers = {"MT-Reason": "fault", "MT-Fault-Address": "replies"}
    sent = returned(read("", {"headers": headers}, body), MASSTRANSIT)
    assert sent.body == b'{"message":{"sum":1.10},"headers":{"a":1}}'
    assert wire.decode(sent.wire)[0] == {"MT-Fault-Address": "replies"}


def report(**fields):
    usual = {"Exchange": "orders", "RoutingKey": "k", "Exception": "x", "Message": "{}"}
    return read("", {}, json.dumps(usual | {"BasicProperties": {}} | fields).encode())


def test_easynetqs_properties_keep_their_types():
    typed = {"n": {"Type": 8, "Value": 7}, "l": {"Type": 15, "Value": [{"Type": 2, "Value": True}]}}
    bare = {"text": "YWNtZQ==", "word": "acme"}
    given = {
        "expiration": "00:01:00.5000000",
        "Priority": 3,
        "AppId": None,
        "Headers": typed | bare,
    }
    sent = returned(report(BasicProperties=given), EASYNETQ)
    assert wire.decode(sent.wire) == (
        {"n": 7, "l": [True], "text": "acme", "word": "acme"},
        {"expiration": "60500", "priority": 3, "delivery_mode": 2},
    )
    assert b"\x01nl" + (7).to_bytes(8) in sent.wire


def test_an_early_easynetq_report_is_placed_by_its_route():
    message = report(DateTime="/Date(1800000000000+0100)/")
    assert (message.origin.queue, message.times) == ("billing", {"failed": stacks.AT})


def test_an_applications_own_message_is_no_report():
    body = b'{"Queue": "billing", "Message": "hello", "Exception": "none"}'
    assert read("", {}, body).origin is None
    assert read("", {}, body, "EasyNetQ_Default_Error_Queue").origin.queue == "billing"


@pytest.fixture(scope="module")
def envelopes():
    """Written by PHP: with the stamps of a failure, and without. Both refer back to objects."""
    program = """
        namespace Symfony\\Component\\Messenger; require 'Symfony/Component/Messenger/autoload.php';
        enum Size { case Large; }
        foreach (["it's \\"é\\" \\\\0 \\0;r:9;", "\\xff"] as $text) {
            $order = (object) ['text' => $text, 'a' => new \\DateTime(), 'sizes' => [Size::Large, Size::Large]];
            $order->b = $order->a; $order->c = &$order->text; $order->d = $order->e = (object) [];
            $kept = [new Stamp\\BusNameStamp('bus'), new Stamp\\HandledStamp(1.5, 'mailer')];
            $failed = [
                new Stamp\\RedeliveryStamp(0, new \\DateTime('2027-01-15 09:00 Europe/Paris')),
                Stamp\\ErrorDetailsStamp::create(new \\LogicException('No')), ...$kept,
                new Stamp\\SentToFailureTransportStamp('billing'),
            ];
            foreach ([$failed, $kept] as $stamps) {
                $encoded = (new Transport\\Serialization\\PhpSerializer())->encode(new Envelope($order, $stamps));
                echo base64_encode($encoded['body']), "\\n";
            }
        }"""  # noqa: E501
    lines = subprocess.run(["php", "-r", program], capture_output=True, check=True).stdout.split()
    bodies = list(map(base64.b64decode, lines))
    return list(zip(bodies[::2], bodies[1::2], strict=True))


def test_a_symfony_envelope_becomes_what_php_writes_without_the_stamps(envelopes):
    assert len(envelopes) == 2
    for with_stamps, without in envelopes:
        message = read("", {}, with_stamps)
        assert (message.origin.queue, message.error.type) == ("billing", "LogicException")
        assert message.times == {"failed": stacks.AT}
        assert returned(message, SYMFONY).body == without
        assert read("", {}, without).origin is None
    with pytest.raises(CannotReturn, match="signed"):
        returned(replace(message, headers={"Body-Sign": "0f"}), SYMFONY)


def test_half_a_surrogate_pair_in_a_stamp_fails_nothing():
    stamp = r'[{"originalReceiverName": "\ud800", "exceptionMessage": "\ud800"}]'
    assert_harmless(read("", {"headers": dict.fromkeys(SYMFONY.failure_headers, stamp)}, b"{}"))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2**40) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["Type", "Value", "$value", "Headers", "Timestamp"]), inner
        )
    ),
    max_leaves=5,
)


def assert_harmless(message):
    msgspec.json.encode(show(message, RULES))
    assert message.origin is None or isinstance(message.origin.queue, str | None)
    for stack in STACKS:
        with suppress(CannotReturn):
            assert wire.validated(returned(message, stack).wire)


@given(st.sampled_from(stacks.WRITERS), st.data())
def test_a_malformed_header_or_report_fails_nothing(writer, data):
    key, properties, body = writer().fail("billing", "orders", "k", *stacks.sent(1))
    fields = properties.get("headers") or json.loads(body)
    for name in data.draw(st.lists(st.sampled_from(sorted(fields)), max_size=3)):
        fields[name] = data.draw(VALUES)
    body = body if "headers" in properties else json.dumps(fields).encode()
    assert_harmless(read(key, properties, body, writer.error_queue))


@given(data=st.data())
def test_a_damaged_symfony_envelope_fails_nothing(envelopes, data):
    body = envelopes[0][0]
    at, size = data.draw(st.integers(40, len(body))), data.draw(st.integers(0, 9))
    patch = data.draw(st.sampled_from([b"", b"N;", b"r:1;", b"9", b"}", b"a:9999999:{"]))
    assert_harmless(read("", {}, body[:at] + patch + body[at + size :]))
    stamps = {name: json.dumps([data.draw(VALUES)]) for name in SYMFONY.failure_headers}
    assert_harmless(read("", {"headers": stamps}, b"{}"))
