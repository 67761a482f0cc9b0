"""Damaged and hostile bodies never fail a page, leak a secret or exhaust memory."""

import json
import subprocess
import sys

import msgpack
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.messages.edit import edit
from dashboard.messages.json_lines import to_line
from dashboard.messages.mask import Masks
from dashboard.messages.show import show
from dashboard.messages.view import View, ViewRules
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message
from tests.support.bodies import ENVELOPES, NAMED, WRAPPINGS
from tests.support.strategies import json_objects

RULES = ViewRules(Masks())
LAYERS = WRAPPINGS | ENVELOPES
SECRET = {"order": 4711, "password": "hunter2xKq"}
stacks = st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=4)
writers = st.sampled_from([lambda value: json.dumps(value).encode(), msgpack.packb])


def wrapped(raw, stack):
    for name in stack:
        raw = LAYERS[name].write(raw)
    return raw


def everything_said(message):
    view = View(message, RULES)
    shown = msgspec.json.encode(show(message, RULES))
    return repr((shown, to_line(message, RULES), list(view.texts()), view.values_at("password")))


@settings(max_examples=300)
@given(writers, stacks, st.floats(0, 1), st.binary(max_size=3), st.booleans(), st.booleans())
def test_no_named_secret_gets_through(write, stack, where, inserted, is_cut, is_field):
    raw = wrapped(write(SECRET), stack)
    at = int(where * len(raw))
    raw = raw[:at] if is_cut else raw + inserted
    said = everything_said(Message(fields=((b"data", raw),)) if is_field else Message(body=raw))
    assert "hunter" not in said
    assert b"hunter".hex(" ") not in said


@settings(max_examples=300)
@given(writers, stacks, stacks, st.floats(0, 1), st.binary(min_size=1, max_size=4), st.data())
def test_damage_at_any_layer_is_shown(write, inner, outer, where, damage, data):
    raw = wrapped(write(SECRET), inner)
    at = int(where * len(raw))
    raw = wrapped(raw[:at] + damage + raw[at + len(damage) :], outer[1:])
    said = data.draw(st.sampled_from(["", "br", "snappy", "deflate", "utf-16", "gbk", "base64"]))
    message = Message(body=raw, properties={"content_encoding": said})
    assert everything_said(message)
    assert show(message, RULES).size == len(raw)


@settings(max_examples=150)
@given(writers, json_objects, json_objects, st.lists(st.sampled_from(list(WRAPPINGS)), max_size=3))
def test_any_edit_is_what_the_real_readers_then_read(write, before, after, stack):
    message = Message(body=wrapped(write({"id": 4711, "value": before}), stack))
    try:
        raw = edit(message, json.dumps({"id": 4712, "value": after}), RULES).body
    except BadRequest:
        assert View(message, RULES).decoded.parts or show(message, RULES).masked
        return
    for name in reversed(stack):
        raw = WRAPPINGS[name].read(raw)
    assert (msgpack.unpackb if write is msgpack.packb else json.loads)(raw)["value"] == after


@pytest.mark.parametrize("name", [*sorted(WRAPPINGS.keys() - {"base64", "mime", "url"}), *NAMED])
def test_a_cut_or_expanding_body_says_why(name):
    wrapping = (WRAPPINGS | NAMED)[name]
    cut = wrapping.write(json.dumps(list(range(200))).encode())[:-5]
    for raw, why in ((cut, "breaks off"), (wrapping.write(b"a" * 4_000_001), "unpacks to")):
        shown = show(Message(body=raw, properties={"content_encoding": wrapping.header}), RULES)
        assert shown.note.startswith("Undecodable: ") and why in shown.note
        assert not shown.editable


def test_many_bombs_and_deep_nesting_within_a_memory_cap():
    program = """
import base64, json, resource, zlib, zstandard
resource.setrlimit(resource.RLIMIT_DATA, (300_000_000,) * 2)
from dashboard.messages.mask import Masks
from dashboard.messages.show import show
from dashboard.messages.view import View, ViewRules
from dashboard.model.message import Message
messages = []
for pack in (zlib.compress, zstandard.compress):
    bomb = pack(b'["%b"]' % (b"a" * 1_000_000))
    messages.append(Message(fields=tuple((b"%d" % n, bomb) for n in range(1000))))
    messages.append(Message(body=json.dumps([base64.b64encode(bomb).decode()] * 1000).encode()))
deep = "[1]"
for _ in range(12):
    deep = "[" * 90 + json.dumps(deep) + "]" * 90
for body in (deep.encode(), b"\\x91" * 5000, b"\\x81\\xa2id\\xdd\\x7f\\xff\\xff\\xff"):
    messages.append(Message(body=body))
messages.append(Message(body=b"\\x11\\x1e" + b"\\0\\2\\0" * 20, headers={"compression": "br"}))
empty_arrays = b"\\x91" * 4 + b"\\xdd" + (3_900_000).to_bytes(4) + b"\\x90" * 3_900_000
messages.append(Message(body=zstandard.compress(empty_arrays)))
for message in messages:
    rules = ViewRules(Masks())
    assert "Undecodable" in show(message, rules).note, message.body[:20]
    assert list(View(message, rules).texts())
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
