import gzip
import json
import re
import zlib

import msgspec
import pytest

from dashboard.messages.edit import difference, edit, reset_fields
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.show import show
from dashboard.messages.view import ViewRules
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message

MASKS = Masks()
RULES = ViewRules(MASKS)


def edited(message, old, new):
    return edit(message, show(message, RULES).text.replace(old, new), RULES)


def test_a_masked_field_keeps_its_real_value():
    before = Message(body=b'{"user": {"token": "real", "n": 1}, "p": 1.10}')
    after = edited(before, '"n": 1', '"n": 2')
    assert after.body == b'{"user":{"token":"real","n":2},"p":1.10}'
    changes = [line for line in difference(before, after, RULES) if line[0] in "+-"]
    assert changes == ['-    "n": 1', '+    "n": 2']


def test_untouched_stream_fields_keep_their_bytes():
    before = Message(fields=((b"token", b"real"), (b"raw", b"\xff"), (b"n", b"one")))
    assert edited(before, "one", "two").fields == (*before.fields[:2], (b"n", b"two"))


@pytest.mark.parametrize(
    "typed",
    [
        {"users": [{"token": MASK, "n": 2}]},
        {"users": [{"token": MASK, "n": 2}, {"token": MASK, "n": 1}]},
        {"other": MASK},
    ],
)
def test_a_mask_that_moved_is_refused(typed):
    before = Message(body=b'{"users": [{"token": "a", "n": 1}, {"token": "b", "n": 2}]}')
    with pytest.raises(BadRequest, match="would be published"):
        edit(before, json.dumps(typed), RULES)


def test_several_items_with_masks_are_edited_in_place_but_not_reordered():
    def users(*rows):
        return {"users": [dict(zip(("id", "token", "n"), row, strict=True)) for row in rows]}

    before = Message(body=json.dumps(users(("x", "a", 1), ("y", "b", 2))).encode())
    after = edit(before, json.dumps(users(("x", MASK, 2), ("y", MASK, 9))), RULES)
    assert json.loads(after.body) == users(("x", "a", 2), ("y", "b", 9))
    with pytest.raises(BadRequest, match="would be published"):
        edit(before, json.dumps(users(("y", MASK, 8), ("x", MASK, 9))), RULES)


def test_an_edit_keeps_windows_line_ends():
    assert edit(Message(body=b"a\r\nb"), "a\nbX", RULES).body == b"a\r\nbX"


def test_a_reset_changes_one_value_and_no_other():
    before = Message(body=rb'{"job":{"retry":3},"name":"\u62b1","id":1e400}')
    assert reset_fields(before, {"job.retry": 0}).body == before.body.replace(b":3", b":0")
    assert reset_fields(before, {"retry": 0}) is None
    assert reset_fields(Message(body=b"text"), {"retry": 0}) is None


PACKED = {
    "msgpack": lambda word: msgspec.msgpack.encode({"n": word}),
    "gzip+json": lambda word: gzip.compress(b'{"n":"%b"}' % word.encode(), mtime=0),
    "zlib+text": lambda word: zlib.compress(word.encode()),
}


@pytest.mark.parametrize("packing", PACKED)
def test_a_packed_field_is_edited_in_its_place_and_cannot_be_renamed(packing):
    raw = PACKED[packing]("one")
    entry = Message(fields=((b"data", raw), (b"retry", b"3")))
    assert edited(entry, '"3"', '"0"').fields == ((b"data", raw), (b"retry", b"0"))
    assert edited(entry, "one", "two").fields == (
        (b"data", PACKED[packing]("two")),
        (b"retry", b"3"),
    )
    with pytest.raises(BadRequest, match=re.escape(f"data is {packing}")):
        edited(entry, '"data"', '"renamed"')


def test_binary_data_cannot_be_edited_or_renamed():
    entry = Message(fields=((b"data", b"\xff\xfe"),))
    with pytest.raises(BadRequest, match="data is binary"):
        edited(entry, "fe", "aa")
    with pytest.raises(BadRequest, match="renamed"):
        edited(entry, "data", "other")
    with pytest.raises(BadRequest, match="can be edited"):
        edited(Message(body=b"\xff\xfe"), "fe", "aa")


def test_an_edit_keeps_a_byte_order_mark_and_a_repeated_name():
    assert edited(Message(body=b'\xef\xbb\xbf{"n":1}'), "1", "2").body == b'\xef\xbb\xbf{"n":2}'
    entry = Message(fields=((b"a", b"1"), (b"a", b"\xef\xbb\xbf2")))
    assert edited(entry, "2", "3").fields == ((b"a", b"1"), (b"a", b"\xef\xbb\xbf3"))


def test_an_edit_is_not_written_as_utf_8_under_another_charset():
    message = Message(body=b"cafe", properties={"content_type": "text/plain; charset=ISO-8859-1"})
    assert edited(message, "cafe", "tea").body == b"tea"
    assert edited(message, "cafe", "café").body == b"caf\xe9"
    with pytest.raises(BadRequest, match="cannot be written in iso8859-1"):
        edited(message, "cafe", "茶")
    unknown = Message(body=b"cafe", properties={"content_type": "text/plain; charset=x-odd"})
    with pytest.raises(BadRequest, match="only ASCII"):
        edited(unknown, "cafe", "café")


def test_a_masked_key_keeps_its_real_text():
    before = Message(body=b'{"redis://u:real@h":{"n":1}}')
    assert edited(before, "1", "2").body == before.body.replace(b"1", b"2")


def test_a_message_that_is_not_shown_whole_cannot_be_edited():
    body = json.dumps({"tokens": [0] * 6000, "last": 1}).encode()
    assert not show(Message(body=body), RULES).editable
