import base64
import gzip
import json
import pickle
import subprocess
import sys
import zlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.messages.mask import MASK, Masks
from dashboard.messages.show import SHOWN_CHARACTERS, show
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message
from tests.support.strategies import json_objects

MASKS = Masks(["Mobile"])
RULES = ViewRules(MASKS)


def shown(body):
    return show(Message(body=body if isinstance(body, bytes) else body.encode()), RULES)


def envelope(arguments, padding=""):
    body = base64.b64encode(json.dumps(arguments).encode()).decode()
    headers = {"task": "shop.charge", "kwargsrepr": repr(arguments[1])}
    properties = {"body_encoding": "base64"}
    return json.dumps({"body": body, "headers": headers, "properties": properties, "x": padding})


def test_json_keeps_chinese_text_and_every_digit():
    text = shown(r'{"GoodsName":"\u62b1\u6795","id":9007199254740993,"p":1.10}').text
    assert text == '{\n  "GoodsName": "抱枕",\n  "id": 9007199254740993,\n  "p": 1.10\n}'
    assert "1" * 40 in shown(f"[{'1' * 40}]").text


@given(json_objects, st.sampled_from(["json", "gzip+json", "zlib+json", "msgpack"]))
def test_every_packing_shows_the_same_value(value, packing):
    plain = json.dumps(value).encode()
    body = {
        "json": plain,
        "gzip+json": gzip.compress(plain),
        "zlib+json": zlib.compress(plain),
        "msgpack": msgspec.msgpack.encode(value),
    }[packing]
    assert json.loads(shown(body).text) == value
    assert shown(body).format == packing


@given(st.sampled_from([b"", b"{", b"[", b"\x1f\x8b", b"x\x9c", b"\x81", b"\x92"]), st.binary())
def test_any_bytes_can_be_shown(start, rest):
    assert msgspec.json.decode(msgspec.json.encode(shown(start + rest)))["size"] == len(
        start + rest
    )


def test_a_celery_envelope_shows_its_task_and_arguments():
    assert shown(gzip.compress(envelope([[], {}]).encode())).task == "shop.charge"
    result = shown(envelope([[4711], {}, {}]))
    assert (result.format, result.task) == ("celery", "shop.charge")
    assert json.loads(result.text)["body"] == [[4711], {}, {}]


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    assert shown(pickle.dumps(Trap())).format == "pickle"
    assert not (tmp_path / "loaded").exists()


def test_a_repeated_stream_field_is_not_lost():
    entry = Message(fields=((b"a", b"1"), (b"a", b"2"), (b"\xff", b"\xfe")))
    assert json.loads(show(entry, RULES).text) == {"a": "1", "a (again)": "2", "\\xff": "fe"}


def test_awkward_bodies_are_cut_within_a_memory_cap():
    program = f"""
import resource, zlib
resource.setrlimit(resource.RLIMIT_DATA, (300_000_000,) * 2)
from dashboard.messages.mask import Masks
from dashboard.messages.view import ViewRules
from dashboard.messages.show import show
from dashboard.model.message import Message
packer = zlib.compressobj(1, wbits=31)
bomb = b"".join(packer.compress(bytes(10_000_000)) for _ in range(100)) + packer.flush()
deep = b"[" * 5000 + b"]" * 5000
for body in (bomb, deep, b"x" * 20_000_000, b"\\xff" * 20_000_000, b"[" + b"1," * 10**7 + b"1]"):
    shown = show(Message(body=body), ViewRules(Masks()))
    assert shown.note and len(shown.text) <= {SHOWN_CHARACTERS}, shown.format
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    "body",
    [
        '{"user": {"Password": "hunter2"}}',
        '{"accessToken": ["hunter2"], "card_number": "hunter2", "Mobile": "hunter2"}',
        '{"inner": "{\\"api-key\\": \\"hunter2\\"}"}',
        '{"pass\\u0077ord": "a\\"hunter2", "cut short',
        '{"secret": {"value": "hunter2"}, "cut short',
        '{"a": "{\\"token\\": \\"x, hunter2\\"}", "cut short',
        "[" * 5000 + '{"password": "hunter2"}' + "]" * 5000,
        '{"password": "hunter2", "big": "' + "x" * 5_000_000 + '"}',
        '{"headers": [{"name": "Authorization", "value": "Bearer hunter2"}], "db_pass": "hunter2"}',
        '{"headers": [{"name": "Authorization", "value": "Bearer hunter2"}], "cut short',
        '[["Authorization", "Bearer hunter2"], ["run", "--password", "hunter2"]]',
        '<password type="x">hunter2</password><add key="token" value="hunter2"/>',
        'Content-Disposition: form-data; name="password"\r\n\r\nhunter2\r\n',
        "redis://u:p@hunter2@host redis://u:ab/hunter2@host ?next=a%3Ftoken%3Dhunter2",
        "run --db-password hunter2",
        "password: |\n  hunter2",
        b"\n\x08password\x12\x07hunter2",
        '{"password": "hunter2"}'.encode("utf-16-le"),
        pickle.dumps({"token": "hunter2"}, protocol=0),
        "user=a&password=hunter2&next=b",
        "Authorization: Bearer hunter2",
        "<password>hunter2</password>",
        "<password><![CDATA[hunter2]]></password>",
        'a:1:{s:8:"password";s:7:"hunter2";}',
        "could not reach postgres://app:hunter2@db/shop",
        envelope([[], {"password": "hunter2"}, {}]),
        envelope([[], {"password": "hunter2"}, {}], padding="x" * 5_000_000),
        gzip.compress(b'{"token": "hunter2"}', mtime=0),
        msgspec.msgpack.encode({b"token": "hunter2"}),
        pickle.dumps({"token": "hunter2"}),
    ],
    ids=lambda body: ascii(body[:40]),
)
def test_a_secret_is_masked_or_withheld(body):
    result = shown(body)
    assert result.masked
    assert "hunter2" not in result.text
    assert b"hunter2".hex(" ") not in result.text
    assert base64.b64encode(b'[[], {"passw').decode() not in result.text


def test_headers_and_stream_fields_are_masked():
    entry = Message(fields=((b"token", b"a"), (b"id", b"7")), headers={"Authorization": "b"})
    result = show(entry, RULES)
    assert json.loads(result.text) == {"token": MASK, "id": "7"}
    assert result.headers == {"Authorization": MASK}
