import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.messages.mask import MASK, Masks
from dashboard.messages.match import Search
from dashboard.messages.tally import Tally
from dashboard.messages.terms import format_search, parse_search
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message, Origin
from tests.support.strategies import json_objects, words

MASKS = Masks(["Mobile"])
RULES = ViewRules(MASKS)
ORDER = (
    rb'{"order":{"id":4711,"tags":["a","b"]},"Mobile":"13800","Goods":"\u62b1\u6795","a.b":true}'
)


def finds(typed, message):
    return bool(Search(*parse_search(typed), RULES).matches(message))


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("抱枕", True),
        ("GOODS", True),
        ('"id": 4711', True),
        ('"id":4711', True),
        ("order.id=4711", True),
        ("order.id=471", False),
        ("id=4711", False),
        ("order.tags=b", True),
        ("order.tags.0=b", False),
        ("a.b=true order.id=4711 抱枕", True),
        ("order.id=4711 pillow", False),
        ('"抱枕" order.id=4711', True),
        ('goods order.id=4711 "抱枕"', True),
        ('"goods" "order" 4711', True),
        ('"goods" "pillow"', False),
        ('"goods": "抱枕"', True),
        ('"order": "抱枕"', False),
        ("order.tags=a order.tags=b", True),
        ("order.tags=c order.tags=b", False),
        ('retry=""', True),
        ("13800", False),
        ("Mobile=13800", False),
        (f"Mobile={MASK}", False),
    ],
)
@pytest.mark.parametrize(
    "message",
    [Message(body=ORDER), Message(body=gzip.compress(ORDER)), Message(fields=((b"data", ORDER),))],
    ids=["plain", "gzip", "stream"],
)
def test_search(typed, found, message):
    assert finds(typed, message) is found


def test_headers_and_origin_are_searched():
    message = Message(headers={"trace": "Abc"}, origin=Origin("work", "rejected"))
    assert finds("abc", message)
    assert finds("trace=Abc @origin=work", message)
    assert not finds("@reason=expired", message)


def test_quotes_make_an_equals_sign_plain_text():
    assert parse_search('"a=b"') == ("a=b", {})
    assert parse_search("YWJj==") == ("YWJj==", {})


@given(st.none() | st.text().filter(str.strip), st.dictionaries(st.text(min_size=1), st.text()))
def test_a_formatted_search_is_one_line_and_parses_back(text, where):
    typed = format_search(where, text)
    assert typed.isprintable()
    assert parse_search(typed) == (text, where)


def test_a_backslash_that_escapes_nothing_is_kept():
    assert parse_search(r'class="App\Signup"') == (None, {"class": r"App\Signup"})


@given(st.lists(st.lists(st.text() | st.integers() | json_objects, max_size=3), max_size=5))
def test_any_group_is_what_its_search_selects(values):
    messages = [Message(body=json.dumps({"v": each}).encode()) for each in values]
    messages += [Message(fields=((b"v", raw),)) for raw in (b"\x08\x01", b"\x10", b"a\nb", b"\xff")]
    tally = Tally(["v"], RULES)
    for message in messages:
        tally.add(message)
    for (value,), count in tally.counts.items():
        if value != MASK:
            assert sum(finds(format_search({"v": value}), each) for each in messages) == count


def test_a_message_with_more_values_than_there_are_groups_is_counted_in_each():
    tally = Tally(["v"], RULES)
    for values in ([1500], list(range(2000))):
        tally.add(Message(body=json.dumps({"v": values}).encode()))
    assert tally.counts["1500",] == 2


@given(json_objects, words.filter(str.strip), st.booleans())
def test_any_text_value_is_found_however_it_was_escaped(rest, wanted, escaped):
    body = json.dumps(rest | {"key": wanted}, ensure_ascii=escaped).encode()
    for search in (Search(wanted.upper(), {}, RULES), Search(None, {"key": wanted}, RULES)):
        assert 1 in search.candidates([b"before", body, b"after"])
        assert search.matches(Message(body=body))


def test_a_group_counts_what_a_search_for_it_selects():
    messages = [Message(body=body) for body in (b'{"tags":["a"]}', b'{"tags":["b","a"]}')]
    tally = Tally(["tags"], RULES)
    for message in messages:
        tally.add(message)
    assert tally.counts == {(tag,): sum(finds(f"tags={tag}", m) for m in messages) for tag in "ab"}


def test_a_tally_counts_by_field():
    tally = Tally(["retry"], RULES)
    bodies = [b'{"retry":3}', b'{"retry":3}', b'{"retry":1}', b"text"]
    for body in bodies:
        tally.add(Message(body=body))
    assert tally.counts == {("3",): 2, ("1",): 1, ("",): 1}
