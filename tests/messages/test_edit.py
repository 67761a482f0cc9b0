import json

import pytest

from dashboard.messages.edit import difference, edit, reset_fields
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.view import show
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message

MASKS = Masks()


def edited(message, old, new):
    return edit(message, show(message, MASKS).text.replace(old, new), MASKS)


def test_a_masked_field_keeps_its_real_value():
    before = Message(body=b'{"user": {"token": "real", "n": 1}, "p": 1.10}')
    after = edited(before, '"n": 1', '"n": 2')
    assert after.body == b'{"user":{"token":"real","n":2},"p":1.10}'
    changes = [line for line in difference(before, after, MASKS) if line[0] in "+-"]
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
        edit(before, json.dumps(typed), MASKS)


def test_an_edit_keeps_windows_line_ends():
    assert edit(Message(body=b"a\r\nb"), "a\nbX", MASKS).body == b"a\r\nbX"


def test_a_reset_changes_one_value_and_no_other():
    before = Message(body=rb'{"job":{"retry":3},"name":"\u62b1","id":1e400}')
    assert reset_fields(before, {"job.retry": 0}).body == before.body.replace(b":3", b":0")
    assert reset_fields(before, {"retry": 0}) is None
    assert reset_fields(Message(body=b"text"), {"retry": 0}) is None
