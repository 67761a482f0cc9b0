"""Bodies that each format's own library wrote are read, and read by it again after an edit."""

import base64
import gzip
import json
import pickle
import random
import struct
import uuid

import msgpack
import pytest
from faststream.redis import BinaryMessageFormatV1
from kombu import Connection

from dashboard.messages.decoders.base import Formats
from dashboard.messages.edit import difference, edit, reset_fields
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.match import Search
from dashboard.messages.show import show
from dashboard.messages.view import View, ViewRules
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message
from dashboard.model.tasks import Error
from tests.support.bodies import ENVELOPES, NAMED, WRAPPINGS, to_cloudevent, to_faststream

RULES = ViewRules(Masks())
ORDER = {"order": {"id": 4711, "city": "北京"}, "password": "hunter2"}
EDITED = ORDER | {"order": {"id": 4712, "city": "北京"}}
PLAIN = json.dumps(ORDER, ensure_ascii=False).encode()


def edited(message, old="4711", new="4712", rules=RULES):
    return edit(message, show(message, rules).text.replace(old, new), rules)


def assert_is_read(message, path="order.id", rules=RULES):
    view, shown = View(message, rules), show(message, rules)
    assert view.values_at(path) == ["4711"]
    assert any("北京" in text for text in view.texts())
    assert "hunter2" not in repr((shown, list(view.texts())))
    assert (shown.note, shown.masked, shown.raw) == (None, True, None)
    return shown


def test_a_body_that_breaks_off_says_so_and_text_that_begins_alike_does_not():
    cut = show(Message(body=gzip.compress(b"order 4711" * 9)[:-9]), RULES)
    assert (cut.format, cut.note) == ("hex", "Undecodable: The gzip data breaks off.")
    assert show(Message(body=b"x^2"), RULES).note is None


@pytest.mark.parametrize(
    "written",
    [
        lambda digits: digits,
        lambda digits: digits.replace(b"/", b"\\/").replace(b"\n", b"\\n"),
        lambda digits: digits.replace(b"+", b"\\\\u002B").replace(b"\n", b"\\\\r\\\\n"),
    ],
)
def test_base64_is_found_in_raw_bytes_however_json_escapes_it(written):
    data = b'{"a":"%b order-4711"}' % (b"??>>>???" * 20)
    body = b'{"b": "%b"}' % written(base64.encodebytes(data))
    assert Search("order-4711", {}, RULES).candidates([body])
    assert not Search("order-4712", {}, RULES).candidates([body])


@pytest.mark.parametrize("wrapping", (WRAPPINGS | NAMED).values(), ids=list(WRAPPINGS | NAMED))
@pytest.mark.parametrize("inner", ["json", "msgpack"])
def test_a_wrapping_as_a_body_and_as_a_field(wrapping, inner):
    dumps, loads = (
        (lambda _: PLAIN, json.loads) if inner == "json" else (msgpack.packb, msgpack.unpackb)
    )
    raw, said = wrapping.write(dumps(ORDER)), wrapping.header or "binary"
    message = Message(body=raw, properties={"content_encoding": said})
    assert assert_is_read(message).format == f"{wrapping.name}+{inner}"
    assert loads(wrapping.read(edited(message).body)) == EDITED
    assert loads(wrapping.read(reset_fields(message, {"order.id": 4712}).body)) == EDITED
    assert reset_fields(message, {"order.other": 1}) is None

    entry = Message(fields=((b"data", raw), (b"n", b"3"), (b"Content-Encoding", said.encode())))
    assert assert_is_read(entry).parts == {"data": f"{wrapping.name}+{inner}"}
    (_, data), *others = edited(entry).fields
    assert (loads(wrapping.read(data)), tuple(others)) == (EDITED, entry.fields[1:])


@pytest.mark.parametrize("name", ENVELOPES)
@pytest.mark.parametrize("pack", [bytes, WRAPPINGS["zstd"].write], ids=["plain", "zstd"])
def test_an_envelope_as_a_body_and_as_a_field(name, pack):
    envelope, unpack = ENVELOPES[name], bytes if pack is bytes else WRAPPINGS["zstd"].read
    raw, path = envelope.write(pack(PLAIN)), "Message.order.id" if name == "sns" else "order.id"
    assert assert_is_read(Message(body=raw), path).format == envelope.name
    assert json.loads(unpack(envelope.read(edited(Message(body=raw)).body))) == EDITED
    entry = Message(fields=((b"__data__", raw),))
    assert len(assert_is_read(entry, path).parts) == 2
    assert json.loads(unpack(envelope.read(edited(entry).fields[0][1]))) == EDITED


def test_faststreams_headers_are_shown_searched_and_edited():
    entry = Message(fields=((b"__data__", to_faststream(ORDER, tenant="acme", token="hunter2")),))
    assert assert_is_read(entry).parts == {"__data__": "faststream", "__data__.data": "json"}
    assert View(entry, RULES).values_at("tenant") == ["acme"]
    data, headers = BinaryMessageFormatV1.parse(edited(entry, "acme", "other").fields[0][1])
    assert (json.loads(data), headers["tenant"], headers["token"]) == (ORDER, "other", "hunter2")


def test_faststreams_older_form_and_its_miscounted_headers():
    older = json.dumps({"data": json.dumps(ORDER), "headers": {"correlation_id": "c-1"}}).encode()
    assert assert_is_read(Message(body=older)).format == "faststream"
    assert json.loads(BinaryMessageFormatV1.parse(edited(Message(body=older)).body)[0]) == EDITED
    assert_is_read(Message(body=to_faststream(ORDER, city="北京", token="hunter2")))


def test_a_cloudevents_data_has_the_same_paths_however_it_was_sent():
    for data in (ORDER, PLAIN, PLAIN.decode()):
        message = Message(body=to_cloudevent(data, datacontenttype="application/json"))
        assert assert_is_read(message, "data.order.id").format == "cloudevents"
        assert_is_read(message)


def test_masstransits_envelope():
    envelope = {"messageId": "m-1", "messageType": ["urn:message:Shop:Placed"], "message": ORDER}
    message = Message(body=json.dumps(envelope | {"headers": {"MT-Activity-Id": "7"}}).encode())
    assert assert_is_read(message).format == "masstransit"
    assert View(message, RULES).values_at("MT-Activity-Id") == ["7"]
    assert json.loads(edited(message).body)["message"] == EDITED


@pytest.fixture
def channel():
    """kombu's in-memory transport has the envelope of its Redis transport."""
    with Connection("memory://") as connection:
        yield connection.channel()


def by_celery(channel, **options):
    channel.queue_declare(queue := str(uuid.uuid4()))
    channel.Producer().publish(
        [[], ORDER, {}], routing_key=queue, headers={"task": "shop.charge"}, **options
    )
    return json.dumps(channel._get(queue)).encode()


def to_celery(channel, raw):
    message = channel.Message(json.loads(raw), channel)
    message.accept = None if "json" in message.content_type else {message.content_type}
    return message.decode()


@pytest.mark.parametrize("serializer", ["json", "msgpack"])
@pytest.mark.parametrize("compression", [None, "zlib", "brotli", "bzip2", "lzma"])
def test_celerys_serializers_and_compressions(channel, serializer, compression):
    message = Message(body=by_celery(channel, serializer=serializer, compression=compression))
    shown = assert_is_read(message)
    assert shown.parts["body"].endswith(serializer)
    assert shown.arguments.startswith('order={"id": 4711')
    assert to_celery(channel, edited(message).body) == [[], EDITED, {}]
    assert to_celery(channel, reset_fields(message, {"body.1.order.id": 4712}).body)[1] == EDITED


def test_celerys_pickle_cannot_be_edited(channel):
    message = Message(body=by_celery(channel, serializer="pickle", compression="zlib"))
    assert not show(message, RULES).editable
    assert "hunter2" not in show(message, RULES).text
    assert reset_fields(message, {"body.1.order.id": 1}) is None


def test_wrappings_compose(channel):
    message = Message(body=base64.b64encode(gzip.compress(by_celery(channel, compression="zlib"))))
    shown = assert_is_read(message)
    assert (shown.format, shown.parts) == ("base64+gzip+celery", {"body": "base64+zlib+json"})
    assert to_celery(channel, gzip.decompress(base64.b64decode(edited(message).body)))[1] == EDITED


def test_brotli_needs_a_header_and_a_false_header_does_no_harm():
    packed = NAMED["brotli"].write(PLAIN)
    assert "brotli" not in show(Message(body=packed), RULES).format
    assert_is_read(Message(body=packed, headers={"Content-Encoding": "br"}))
    assert_is_read(Message(body=base64.b64encode(packed), headers={"Content-Encoding": "br"}))
    assert_is_read(Message(body=PLAIN, headers={"Content-Encoding": "br"}))
    cut = show(Message(body=packed[:-2], headers={"Content-Encoding": "br"}), RULES)
    assert cut.note.startswith("Undecodable: The brotli data") and cut.text.startswith(MASK)


def test_json_that_was_encoded_twice_and_thrice():
    message = Message(body=json.dumps(json.dumps(PLAIN.decode())).encode())
    assert assert_is_read(message).format == "string+string+json"
    assert json.loads(json.loads(json.loads(edited(message).body))) == EDITED
    assert show(Message(body=b'"just words"'), RULES).format == "text"


def test_an_untouched_nested_value_keeps_its_text_wherever_it_moves():
    one, two = '{ "n" : 1.50 }', base64.b64encode(b'{"id": 4711}').decode()
    message = Message(body=json.dumps({"items": ["x", one, two]}).encode())
    assert json.loads(edited(message).body)["items"][:2] == ["x", one]
    typed = '{"items": [{"id": 4711}, {"n": 1.50}]}'
    assert json.loads(edit(message, typed, RULES).body)["items"] == [two, one]
    typed = '{"items": [{"id": 4711}, {"n": 1.50}, "x"]}'
    assert json.loads(edit(message, typed, RULES).body)["items"] == [two, one, "x"]
    for unclear in ('{"items": [{"id": 1}]}', typed.replace("items", "renamed")):
        with pytest.raises(BadRequest, match="moved or renamed"):
            edit(message, unclear, RULES)


def test_a_nested_value_is_found_as_it_was_written_too():
    cursor = base64.b64encode(b'{"id": 4711}').decode()
    view = View(Message(body=json.dumps({"cursor": cursor, "token": cursor}).encode()), RULES)
    assert view.holds("cursor", cursor) and view.holds("cursor.id", "4711")
    assert not view.holds("token", cursor) and not view.holds("token.id", "4711")
    assert cursor in view.texts()


def test_an_edit_keeps_messagepacks_types():
    def packed(n, ratio, blob):
        rest = {1: "a", "1": "b", b"k": msgpack.ExtType(5, b"\1"), "token": b"\xff", "blob": blob}
        rest |= {"at": msgpack.Timestamp(1, 123456789), "nan": float("nan"), "n": n}
        wide, short = b"\xa1w\xcd\0\1", b"\xa1f\xca" + struct.pack(">f", ratio)
        return b"\x8a" + msgpack.packb(rest)[1:] + wide + short

    message = Message(body=packed(4711, 0.5, b"\xab\xcd"))
    assert edited(message).body == packed(4712, 0.5, b"\xab\xcd")
    assert edited(message, "0.5", "2").body == packed(4711, 2, b"\xab\xcd")
    assert edited(message, "ab cd", "ab ef").body == packed(4711, 0.5, b"\xab\xef")
    for old, new in (("4711", "1" * 30), ("ab cd", "words"), ('"blob"', '"renamed"')):
        with pytest.raises(BadRequest):
            edited(message, old, new)


@pytest.mark.parametrize("charset", ["gbk", "utf-16", "utf-16-be", "shift_jis", "utf-32"])
def test_a_charset_from_the_settings_or_the_message(charset):
    raw, rules = PLAIN.decode().encode(charset), ViewRules(Masks(), Formats(charset))
    declared = Message(body=raw, properties={"content_type": f"text/json; charset={charset}"})
    assert assert_is_read(declared).format == f"{charset}+json"
    assert json.loads(edited(declared).body.decode(charset)) == EDITED
    message = Message(body=base64.b64encode(gzip.compress(raw)))
    assert_is_read(message, rules=rules)
    after = reset_fields(message, {"order.city": "上海"}, rules.formats).body
    assert "上海" in gzip.decompress(base64.b64decode(after)).decode(charset)
    entry = Message(fields=((b"data", raw), (b"retry", b"12")))
    assert View(entry, rules).values_at("retry") == ["12"]
    assert json.loads(edited(entry, rules=rules).fields[0][1].decode(charset)) == EDITED


def test_an_edit_keeps_the_byte_order_that_java_writes():
    raw = '\ufeff{"id":4711}'.encode("utf-16-be")
    message = Message(body=raw, properties={"content_encoding": "UTF-16"})
    assert edited(message).body == raw.replace(b"1\0001", b"1\0002")


@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_ids_and_words_are_not_taken_for_base64(encoding):
    rng, rules = random.Random(1), ViewRules(Masks(), Formats(encoding))
    ids = ["internationalization", "handle_payment_failed", "VXNlcjoxMjM0NTY3OA==", "Walkthroughs"]
    for size in (9, 12, 16, 32) * 500:
        raw = rng.randbytes(size)
        ids += [raw.hex(), base64.urlsafe_b64encode(raw).decode(), base64.b64encode(raw).decode()]
    assert View(Message(body=json.dumps(ids).encode()), rules).decoded.value == ids
    assert [
        each for each in ids if View(Message(body=each.encode()), rules).decoded.value != each
    ] == []


@pytest.mark.parametrize("text", ["order 4711 was paid", "<order id='1'/>", "订单已经支付完成了"])
def test_base64_of_plain_text(text):
    shown = show(Message(body=base64.b64encode(text.encode())), RULES)
    assert (shown.format, shown.text) == ("base64+text", text)


def test_the_raw_bytes_are_shown_up_to_a_limit():
    shown = show(Message(body=gzip.compress(b'{"id": 4711}')), RULES)
    assert shown.raw.startswith("1f 8b 08") and not shown.raw_withheld
    long = base64.b64encode(json.dumps(list(range(1000))).encode())
    assert show(Message(body=long), RULES).raw == long[:1024].decode() + "\n…"
    assert show(Message(body=b'{"id": 4711}'), RULES).raw is None


@pytest.mark.parametrize("wrapping", (WRAPPINGS | NAMED).values(), ids=list(WRAPPINGS | NAMED))
def test_the_raw_bytes_do_not_reveal_what_decoding_dropped(wrapping):
    raw = wrapping.write(b'{"a": {"password": "hunter2"}, "a": 1}')
    shown = show(Message(body=raw, properties={"content_encoding": wrapping.header}), RULES)
    assert (json.loads(shown.text), shown.raw, shown.raw_withheld) == ({"a": 1}, None, True)


@pytest.mark.parametrize(
    "value",
    [
        {"password": '{"a": "hunter2"}'},
        ["token", base64.b64encode(b'{"a": "hunter2"}').decode()],
        {"data": '{"name": "Card Number", "value": "hunter2"}'},
        {"data": '{"a": 1, "b": 2, "c": 3, "name": "password", "value": {"a": "hunter2"}}'},
        {"data": base64.b64encode(b'["my api key", "hunter2"]').decode()},
        {"data": base64.b64encode(pickle.dumps({"token": "hunter2"})).decode()},
        {"token": '{"hunter2": "[1, 2]"}'},
        '["my api key", "hunter2"]',
    ],
    ids=str,
)
def test_what_was_masked_in_a_string_stays_masked_once_decoded(value):
    message = Message(body=json.dumps(value).encode())
    assert "hunter2" not in repr((show(message, RULES), list(View(message, RULES).texts())))


def test_a_diff_does_not_reveal_a_nested_secret_whose_label_was_changed():
    before = Message(
        body=json.dumps({"data": '{"name": "Card Number", "value": "hunter2"}'}).encode()
    )
    after = reset_fields(before, {"data.name": "other"})
    assert "hunter2" not in "".join(difference(before, after, RULES))


@pytest.mark.parametrize("name", ["zstd", "lz4", "snappy", "xerial"])
def test_masks_look_inside_compressed_data_in_loose_text(name):
    def is_masked(raw):
        return MASK in Masks().apply(f"failed on {base64.b64encode(raw).decode()}")

    write = WRAPPINGS[name].write
    assert not is_masked(write(b"order=4711"))
    assert is_masked(write(PLAIN))
    assert is_masked(write(b"order=4711")[:-2])


def test_json_that_breaks_off_says_so_and_can_be_mended():
    message = Message(body=b'{"id": 4711')
    assert show(message, RULES).note == "Not valid JSON: input data was truncated."
    assert edited(message, "4711", "4711}").body == b'{"id": 4711}'


@pytest.mark.parametrize("old", [b'{"id": 4711}', b"my secret words"])
def test_a_new_value_in_place_of_a_mask_is_written_as_typed(old):
    token = base64.b64encode(old)
    entry = Message(fields=((b"token", token),))
    assert edited(entry, MASK, "new").fields == ((b"token", b"new"),)
    message = Message(body=b'{"token":"%b"}' % token)
    assert edited(message, MASK, "new").body == b'{"token":"new"}'
    assert edited(message, f'"{MASK}"', "null").body == b'{"token":null}'


def test_an_error_beside_a_field_that_cannot_be_unpacked():
    fields = ((b"data", b"\x1b\xff\0"), (b"compression", b"br"))
    assert show(Message(fields=fields, error=Error("Failed", "no")), RULES).error.type == "Failed"


def test_a_reset_keeps_a_short_float():
    before, after = (msgpack.packb({"n": each}, use_single_float=True) for each in (0.5, 1.5))
    assert reset_fields(Message(body=before), {"n": 1.5}).body == after


def test_text_that_messagepack_holds_as_binary_is_text_and_stays_binary():
    message = Message(body=msgpack.packb({b"order": {b"id": b"ORD-4711"}, b"token": b"hunter2"}))
    assert Search(None, {"order.id": "ORD-4711"}, RULES).matches(message)
    assert not Search("hunter2", {}, RULES).matches(message)
    assert edited(message).body == message.body.replace(b"4711", b"4712")


def test_a_path_can_start_in_the_message_of_an_easynetq_report():
    report = {"Exception": "x", "Message": PLAIN.decode(), "BasicProperties": {}, "Queue": "q"}
    message = Message(body=json.dumps(report).encode())
    assert Search(None, {"order.id": "4711", "Queue": "q"}, RULES).matches(message)
