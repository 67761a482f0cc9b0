import base64
import bz2
import gzip
import html
import json
import pickle
import random
import re
import uuid
import zlib
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.messages.edit import difference, reset_fields
from dashboard.messages.json_lines import to_line
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.match import Search
from dashboard.messages.show import show
from dashboard.messages.tally import Tally
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message, Origin
from dashboard.model.tasks import Error

MASKS = Masks()
RULES = ViewRules(MASKS)
ORDER, UUID = "ORD-4711", "3f2b8c1e-9d4a-4e7b-8a55-0c6d1e2f3a4b"
SYMFONY = (
    rb"O:10:\"App\\Signup\":2:{s:20:\"\0App\\Signup\0password\";s:8:\"hunter2x\";"
    rb"s:8:\"\0*\0order\";s:8:\"ORD-4711\";}"
)


def jwt(signature):
    parts = (b'{"alg":"HS256","typ":"JWT"}', b'{"sub":"17"}')
    return ".".join([*(base64.urlsafe_b64encode(p).decode().strip("=") for p in parts), signature])


def php(name, value):
    return f's:{len(name)}:"{name}";s:{len(value)}:"{value}";'


def addslashes(raw):
    return re.sub(rb"""[\\"']""", rb"\\\g<0>", raw).replace(b"\0", rb"\0")


# Each holds a secret and then an order number.
TEXTS = {
    "json": lambda s: json.dumps({"password": s, "order": ORDER}),
    "awkward": lambda s: json.dumps({"api_key": f'a"b\\ &<{s}', "order": ORDER}),
    "repr": lambda s: repr({"accessToken": s, "order": ORDER}),
    "pair": lambda s: repr((("Authorization", s), ORDER)),
    "labelled": lambda s: repr([{"name": "secret", "value": s}, ORDER]),
    "value first": lambda s: json.dumps([{"value": s, "name": "secret"}, ORDER]),
    "private": lambda s: 'O:1:"A":2:{' + php("\0A\0password", s) + php("order", ORDER) + "}",
    "protected": lambda s: 'O:1:"A":2:{' + php("\0*\0pwd", f'a";{s}') + php("order", ORDER) + "}",
    "form": lambda s: f"user=a&pwd={s}&order={ORDER}",
    "xml": lambda s: f"<a><password>x&amp;{s}</password><order>{ORDER}</order></a>",
    "url": lambda s: f"postgres://app:{s}@db/shop {ORDER}",
    "jwt": lambda s: repr((jwt(s), ORDER)),
    "bearer": lambda s: json.dumps([f"Bearer {s}", ORDER]),
    "pem": lambda s: f"-----BEGIN EC PRIVATE KEY-----\n{s}\n-----END EC PRIVATE KEY-----\n{ORDER}",
}
ESCAPES = {
    "addslashes": addslashes,
    "json string": lambda raw: json.dumps(raw.decode("latin-1")).replace("/", r"\/").encode(),
    "json field": lambda raw: json.dumps({"data": raw.decode("latin-1")}).encode(),
    "repr": lambda raw: repr((raw,)).encode(),
    "url": lambda raw: quote(raw, safe="").encode(),
    "form": lambda raw: b"data=" + quote_plus(raw).encode(),
    "entities": lambda raw: html.escape(raw.decode("latin-1")).encode("latin-1"),
}
PACKINGS = {
    "base64": base64.b64encode,
    "mime": base64.encodebytes,
    "in a path": lambda raw: b"/files/" + base64.urlsafe_b64encode(raw).strip(b"="),
    "hex": lambda raw: raw.hex().encode(),
    "gzip": lambda raw: gzip.compress(raw, mtime=0),
    "zlib": zlib.compress,
    "gzip cut short": lambda raw: gzip.compress(raw, mtime=0)[:-8],
    "utf-16": lambda raw: raw.decode().encode("utf-16") if raw.isascii() else raw,
    "msgpack": lambda raw: msgspec.msgpack.encode({"data": raw}),
    "pickle": lambda raw: pickle.dumps([raw], protocol=4),
}
WRAPPINGS = ESCAPES | PACKINGS
PLACES = {
    "body": lambda raw: Message(body=raw),
    "field": lambda raw: Message(fields=((b"data", raw),)),
    "header": lambda raw: Message(headers={"argsrepr": repr(raw)}),
    "exception": lambda raw: Message(origin=Origin(exception=repr(raw))),
    "error": lambda raw: Message(error=Error("Failed", repr(raw), f"  in run\nFailed: {raw!r}")),
    "task id": lambda raw: Message(task_id=repr(raw)),
    "routing key": lambda raw: Message(routing_key=repr(raw)),
}


def wrapped(text, wrappings):
    raw = text.encode()
    for name in wrappings:
        raw = WRAPPINGS[name](raw)
    return raw


def everything_said(message):
    tally = Tally(["data", "argsrepr", "@exception", "@error", "@id", "password"], RULES)
    tally.add(message)
    shown = msgspec.structs.replace(show(message, RULES), size=0)
    return repr((shown, to_line(message, RULES).decode(), tally.counts))


def finds(text, message):
    return Search(text, {}, RULES).matches(message)


@settings(max_examples=1500)
@given(
    st.sampled_from(list(TEXTS)),
    st.lists(st.sampled_from(list(WRAPPINGS)), max_size=4),
    st.sampled_from(list(PLACES)),
)
def test_nothing_that_is_said_of_a_message_depends_on_its_secret(text, wrappings, place):
    secrets = ("hunter2xKq", "Zw93mVp0Lt")
    one, other = (PLACES[place](wrapped(TEXTS[text](each), wrappings)) for each in secrets)
    said = everything_said(one)
    assert MASK in said
    assert "hunter2" not in said
    assert not finds("hunter2", one)
    # Compression may differ in length and in the bytes that lead up to the masked part.
    if not any("zip" in name or name == "zlib" for name in wrappings):
        assert said == everything_said(other)


@given(st.sampled_from(list(TEXTS)), st.lists(st.sampled_from(list(ESCAPES)), max_size=4))
def test_escaping_hides_nothing_but_the_secret(text, escapes):
    message = Message(body=wrapped(TEXTS[text]("hunter2x"), ["json string", *escapes]))
    assert ORDER in show(message, RULES).text
    assert finds(ORDER, message)


@pytest.mark.parametrize("text", [name for name in TEXTS if name != "value first"])
@pytest.mark.parametrize("escapes", [[], ["addslashes"], ["url"]])
def test_a_body_that_ends_within_its_secret(text, escapes):
    whole = wrapped(TEXTS[text]("hunter2x"), escapes)
    assert "hunter" not in everything_said(Message(body=whole[: whole.index(b"2x")]))


@pytest.mark.parametrize("depth", range(10))
def test_symfonys_body_at_any_depth_of_escaping(depth):
    text = show(Message(body=wrapped(SYMFONY.decode(), ["addslashes"] * depth)), RULES).text
    assert "hunter2x" not in text
    assert MASK in text
    assert ORDER in text or len(text) == 16_000


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({jwt("hunter2"): 1, jwt("hunter2b"): 2}).encode(),
        b"Bearer hunter2 was refused",
        b'<field name="password">hunter2</field>',
        b'<field name="password" type="text">hunter2</field>',
        b"assert password == 'hunter2'",
        b"%70%61ssword=hunter2",
        b"&#112;assword&#x3d;hunter2",
        b'"{""password"":""hunter2""}"',
        b"<name>password</name> <value>hunter2</value>",
        b"('--token', '--password', 'hunter2')",
        b"password%" + b"25" * 100 + b"3Dhunter2",
        b'O:9:"App\\Token":1:{s:1:"v";s:7:"hunter2";}',
        b"['Basic " + base64.b64encode(b"me:hunter2") + b"']",
        base64.b64encode(msgspec.msgpack.encode({"cvv": "hunter2"})),
        bz2.compress(b'{"password": "hunter2"}'),
    ],
    ids=lambda body: ascii(body[:30]),
)
def test_rarer_wrappings(body):
    said = everything_said(Message(body=body))
    assert MASK in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    "text",
    [
        f"order {ORDER} of {UUID} and {UUID.upper()}",
        "the bearer shall pay; Bearer authentication failed: missing Bearer token",
        "app.surveyJobProcessorHandler.run.now",
        "http://localhost:8080 and http://[::1]",
        "-----BEGIN PUBLIC KEY-----\nMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcD\n-----END PUBLIC KEY-----",
        f'x {{"type": "password_reset", "order": "{ORDER}"}}',
        rf"O:21:\"App\\SendPasswordEmail\":1:{{s:5:\"order\";s:8:\"{ORDER}\";}}",
        base64.b64encode(json.dumps({"order": ORDER}).encode()).decode(),
        base64.b64encode(gzip.compress(b'{"order": 4711}' * 100, mtime=0)).decode(),
    ],
)
def test_what_is_no_secret_stays(text):
    assert MASKS.apply(text) == text


def test_random_ids_stay():
    rng = random.Random(1)
    raws = [rng.randbytes(16) for _ in range(3000)]
    ids = [
        [str(uuid.UUID(bytes=raw)), raw.hex(), "ord_" + base64.urlsafe_b64encode(raw).decode()]
        for raw in raws
    ]
    assert [each for row in ids for each in row if MASKS.apply(each) != each] == []


def test_a_diff_does_not_reveal_a_secret_whose_label_was_changed():
    before = Message(body=b'{"name": "password", "value": "hunter2"}')
    lines = difference(before, reset_fields(before, {"name": "other"}), RULES)
    assert '+  "name": "other",' in lines
    assert "hunter2" not in "".join(lines)


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize("field", [{"password": "hunter2x"}, {"auth": "Bearer hunter2x"}])
def test_a_secret_of_the_body_is_masked_wherever_its_failure_quotes_it(field, padding):
    said = "cannot log in with hunter2x"
    message = Message(
        body=json.dumps({"note": "x " * padding} | field).encode(),
        headers={"x-exception": said, "retries": 3},
        origin=Origin("work", "rejected", said),
        error=Error("Denied", said),
    )
    assert "hunter2" not in everything_said(message)
    assert not finds("hunter2", message)
    assert show(message, RULES).headers["x-exception"] == f"cannot log in with {MASK}"
