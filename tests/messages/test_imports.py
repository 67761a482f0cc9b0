import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.messages.imports import records
from dashboard.messages.imports.questions import READINGS
from dashboard.messages.imports.reading import read_file
from dashboard.messages.mask import MASK
from dashboard.model.errors import BadRequest, Question
from dashboard.model.kinds import TRAITS

GOT = '{"payload": "a", "payload_encoding": "string", "payload_bytes": 1, "properties": []}'
BIG = '{"b": 1e400, "a": ' + "9" * 5000 + ', "c": NaN}'


def bodies(text, read_as=None):
    return [each.body.decode() for each in read_file(text, read_as, TRAITS["list"]).messages]


def refusal(text, read_as=None):
    with pytest.raises(BadRequest) as raised:
        bodies(text, read_as)
    return raised.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'{BIG}\n{{"id": "7"}}', [BIG, '{"id": "7"}']),
        ('{"a": 1}\n42\n"text"\n', ['{"a": 1}', "42", '"text"']),
        ("[1, 2]\n[3]\n", ["[1, 2]", "[3]"]),
        ('[{"a":1}, {"a":2}]', ['{"a":1}', '{"a":2}']),
        (json.dumps(['{"a":1}', '{"a":2}']), ['{"a":1}', '{"a":2}']),
        ('[\n "a",\n "b"\n]', ["a", "b"]),
        ('{\n  "a": 1\n}\n', ['{\n  "a": 1\n}']),
        ('{\n  "a": 1\n}\n{\n  "a": 2\n}\n', ['{\n  "a": 1\n}', '{\n  "a": 2\n}']),
        ('{"body": {"n": 1.0}}\n{"body": [1]}\n{"body": "a"}', ['{"n": 1.0}', "[1]", "a"]),
        ('[{"id": "d7f19744d5b17bc761b4-0-7", "body": {"base64": "YQ=="}}]', ["a"]),
        ('{"id": "7", "body": "a", "task": "mail", "task_id": "7"}', ["a"]),
        ('{"payload": 1, "headers": {}}', ['{"payload": 1, "headers": {}}']),
        ('{"masked": true, "incomplete": "a"}', ['{"masked": true, "incomplete": "a"}']),
        (f"[{GOT}][]\n[{GOT}]", ["a", "a"]),
        ("4711\n\norder 4712 \n", ["4711", "order 4712 "]),
        ("[INFO] up\n2024-01-01 down, again\n", ["[INFO] up", "2024-01-01 down, again"]),
        ("<a>1</a>\n<a>2\u2028</a>\n", ["<a>1</a>", "<a>2\u2028</a>"]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_clear_file_is_read_as_written_however_it_was_saved(text, expected):
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), f"\n{text}\n \n"):
        assert bodies(saved) == expected


@pytest.mark.parametrize(
    ("text", "line", "cause", "answer", "expected"),
    [
        ('{"to": "x", "body": "a"}', 1, "unknown key `to`", "bodies", ["a"]),
        ('{"id": 7, "body": "a"}', 1, "$.id", "bodies", ["a"]),
        ('{"id": "7", "body": {}}', 1, "its `id`", "bodies", ["{}"]),
        ('{"id": "7", "body": "a"}', 1, "its `id`", "json", ['{"id": "7", "body": "a"}']),
        ('{"body": "a"}\n{"id": "2024-01", "body": "b"}', 2, "its `id`", "bodies", ["a", "b"]),
        ('{"task": "mail", "body": "a"}', 1, "its `task`", "bodies", ["a"]),
        ('{"error": {}, "body": "a"}', 1, "its `error`", "bodies", ["a"]),
        ('{"body": "a", "header": {}}', 1, "is it `headers`?", "bodies", ["a"]),
        ('{"body": "a"}\n{"n": 1}', 2, "but line 1 is in", "bodies", ["a", '{"n": 1}']),
        ('{"n": 1}\n{"body": "a"}', 2, "but line 1 is a", "json", ['{"n": 1}', '{"body": "a"}']),
        ('{"bdy": "a"}', 1, "misspelling of `body`", "json", ['{"bdy": "a"}']),
        ('{"Feilds": 1}', 1, "misspelling of `fields`", "json", ['{"Feilds": 1}']),
        ('{"headers": {}}', 1, "neither `body`", "json", ['{"headers": {}}']),
        ('["resize", 800]\n', 1, "one message or several", "json", ["resize", "800"]),
        ("[\n[],\n{}\n]", 1, "one message or several", "whole", ["[\n[],\n{}\n]"]),
        ('{}\n{"a": 1\n{}', 2, "not valid JSON", "lines", ["{}", '{"a": 1', "{}"]),
        ("Orders\n{}", 1, "not valid JSON", "lines", ["Orders", "{}"]),
        ('id;name\n1;"a;b"\n', 1, "CSV", "lines", ["id;name", '1;"a;b"']),
        ("<a>\r\n <b/>\r\n</a>", 2, "XML", "whole", ["<a>\r\n <b/>\r\n</a>"]),
        ('1) "a"\n2) "b"', 1, "--raw", "lines", ['1) "a"', '2) "b"']),
        ("+---+\n| a |", 1, "raw_json", "lines", ["+---+", "| a |"]),
        ("orders.jsonl", 1, "a file's name", "lines", ["orders.jsonl"]),
    ],
)
def test_an_ambiguous_file_gets_a_question(text, line, cause, answer, expected):
    question = refusal(text)
    assert question.detail.startswith(f"Line {line}: ")
    assert cause in question.cause
    assert answer in question.answers
    assert bodies(text, answer) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[\n{"a": 1},\n{"a": 2}\n{"a": 3}\n]', "Line 4: it is not valid JSON (a comma is missing"),
        ('[\n{"a": 1},\n{"a": 2}\n', "Line 3: it is not valid JSON (the array is not closed"),
        ('[\n{"a": 1},\n]', "Line 2: it is not valid JSON (a comma follows the last item"),
        ('{"body": {"a": NaN}}', "Line 1: it has NaN"),
        ('{\n"a": 1,\n}', "at line 3, column 1"),
        ('{"body": "a"}\n{"body": "b', "Line 2: it is not valid JSON"),
        (f'[{GOT}, {{"a": 1}}]', "Line 1, item 2: it is a plain message"),
        ('{"payload": "!", "payload_encoding": "base64"}', "base64 that is not valid"),
        ("a\0b\0\n\0", "UTF-16"),
        ("[]", "no messages"),
        (" \n", "no messages"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(text, said):
    problem = refusal(text)
    assert said in problem.detail
    assert not isinstance(problem, Question)


@pytest.mark.parametrize("read_as", [None, *READINGS])
@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize("body", [MASK, {"token": MASK}])
def test_the_mask_is_refused_however_the_file_is_read(read_as, escaped, body):
    text = json.dumps({"body": body}, ensure_ascii=escaped)
    assert "Export unmasked" in refusal(text, read_as).detail


def test_only_json_that_was_written_as_json_gives_a_streams_fields():
    text = '{"body": "{\\"a\\": 1}"}\n{"body": {"a": 1}}\n{"fields": {"a": 1, "b": "x"}}'
    messages = read_file(text, None, TRAITS["stream"]).messages
    assert [(each.body, dict(each.fields)) for each in messages] == [
        (b'{"a": 1}', {}),
        (b"", {b"a": b"1"}),
        (b"", {b"a": b"1", b"b": b"x"}),
    ]


@pytest.mark.parametrize("text", ["a\nb\nc", "{}\n{}\n{}", "[{}, {}, {}, broken"])
def test_reading_stops_at_the_limit(monkeypatch, text):
    monkeypatch.setattr(records, "MAX_MESSAGES", 2)
    assert refusal(text).code == "too-many-lines"


values = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3), max_leaves=4
)


@given(st.lists(st.fixed_dictionaries({"n": values}), min_size=1), st.sampled_from([None, 2]))
def test_every_layout_gives_the_same_messages(messages, indent):
    series = "\n".join(json.dumps(each, indent=indent, ensure_ascii=False) for each in messages)
    for text in (series, json.dumps(messages, indent=indent)):
        assert list(map(json.loads, bodies(text))) == messages


PIECES = [
    *'[]{},:"\n\r\t 1a;',
    '"body"',
    '"fields"',
    '"base64"',
    '"\\ud800"',
    "null",
    GOT,
    '{"body":',
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["list", "stream"]))
def test_any_file_gives_messages_or_a_refusal(text, kind):
    for read_as in (None, *READINGS):
        with suppress(BadRequest):
            assert read_file(text, read_as, TRAITS[kind]).messages
