"""Ruling messages out by their raw bytes must never lose a match, and should lose most others."""

import base64
import gzip
import json
import pickle
import random
import re
import struct
import tracemalloc
import uuid
from itertools import combinations

import cramjam
import msgpack
import pytest

from dashboard.messages.mask import MASK, Masks
from dashboard.messages.match import Search
from dashboard.messages.show import show
from dashboard.messages.terms import parse_search
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message

RULES = ViewRules(Masks())


def digits(raw):
    return base64.b64encode(raw).decode()


def dumped(value):
    return json.dumps(value).encode()


def text(raw):
    return raw.decode(errors="replace")


def repacked(raw):
    try:
        return msgpack.packb(json.loads(raw))
    except ValueError:
        return raw


WRAPPINGS = {
    "base64": base64.b64encode,
    "lines": base64.encodebytes,
    "url": lambda raw: base64.urlsafe_b64encode(raw).rstrip(b"="),
    "gzip": gzip.compress,
    "string": lambda raw: dumped(text(raw)),
    "nested": lambda raw: dumped({"Message": text(raw)}),
    "dotnet": lambda raw: dumped({"m": text(raw)}).replace(b'\\"', b"\\u0022"),
    "nested base64": lambda raw: dumped({"data": [digits(raw)]}).replace(b"/", b"\\/"),
    "celery": lambda raw: dumped({"body": digits(raw), "properties": {"body_encoding": "base64"}}),
    "event": lambda raw: dumped({"specversion": "1.0", "source": "s", "data_base64": digits(raw)}),
    "php": lambda raw: b'a:1:{s:1:"v";s:%d:"%b";}' % (len(raw), raw),
    "php string": lambda raw: b's:%d:"%b";' % (len(raw), raw),
    "pickle": lambda raw: pickle.dumps({"v": text(raw)}, 0),
    "msgpack": lambda raw: msgpack.packb({"v": raw, "id": b"\0\xfe"}),
    "msgpack text": lambda raw: msgpack.packb({"v": text(raw), 7: 1.5}),
    "msgpack of json": repacked,
    "faststream": lambda raw: b"\x89BIN\r\n\x1a\n" + struct.pack(">HIIH", 1, 18, 20, 0) + raw,
    "zstd": lambda raw: bytes(cramjam.zstd.compress(raw)),
    "two members": lambda raw: gzip.compress(raw[:14]) + gzip.compress(raw[14:]),
    "cut short": lambda raw: raw[:-3],
    "indented": lambda raw: json.dumps({"v": [text(raw), 3]}, indent="\t").encode(),
}
BODIES = (
    b'{"order": {"id": 4711, "paid": true, "city": "K\\u00f6ln"}, "retry": 3}',
    b'{"order": {"id": 47110, "city": "Stra\\u00dfe \\u5317\\u4eac"}, "retry": [\n3]}',
    '{"order": {"id": "4711", "city": "北京"}, "retry": 13, "at": "C:\\\\users"}'.encode(),
    "order 4711 is true in Köln".encode(),
    "北京的订单已经发货了 STRASSE".encode(),
    b"User:4711",
    b"4711",
    b"3",
    b'"\x7f" 4711',
    b"\n\x08ORD-0001\x18\x02\x25\x67\x12\x00\x00",
)
TERMS = ("4711", "KÖLN", "true", "strasse", "北京", "users", "order.id=4711", "retry=3", "v=3")
TERMS += ("4711 retry=3", "00 fe", "headers")


def any_message(chance):
    body = chance.choice(BODIES)
    for name in chance.choices(sorted(WRAPPINGS), k=chance.randrange(4)):
        body = WRAPPINGS[name](body)
    return body


def decoding_all(typed):
    search = Search(*parse_search(typed), RULES)
    search.candidates = lambda messages: range(len(messages))
    return search


@pytest.mark.parametrize("in_streams", [False, True])
def test_a_search_of_a_batch_finds_what_decoding_each_message_would(in_streams):
    chance = random.Random(in_streams)
    for _ in range(40):
        bodies = [any_message(chance) for _ in range(chance.randint(1, 20))]
        messages, payloads = [Message(body=each) for each in bodies], bodies
        if in_streams:
            fields = [[(b"n", b"1")] * chance.randrange(3) + [(b"v", each)] for each in bodies]
            messages = [Message(fields=tuple(each)) for each in fields]
            payloads = [[part for field in each for part in field] for each in fields]
        for typed in chance.sample(TERMS, 5):
            search, slow = Search(*parse_search(typed), RULES), decoding_all(typed)
            found = [bodies[n] for n in search.candidates(payloads) if search.matches(messages[n])]
            assert found == [b for b, m in zip(bodies, messages, strict=True) if slow.matches(m)]


@pytest.mark.parametrize("name", sorted(WRAPPINGS.keys() - {"pickle", "cut short"}))
def test_only_the_message_that_has_the_word_is_decoded(name):
    ids = [str(uuid.UUID(int=7**40)).encode(), b"pi_3MtwBwLkdIwHu7ix28a3tqPa", b"customerName"]
    orders = [WRAPPINGS[name](BODIES[0].replace(b"4711", n)) for n in (b"4710", b"4712", b"4713")]
    assert Search("4712", {}, RULES).candidates([*ids, *orders]) == [4]


def test_a_fields_value_rules_out_longer_words():
    bodies = [b'{"retry": 13}', b'{"retry": 3}', b'{"retry": 0, "id": "3f"}']
    assert Search(None, {"retry": "3"}, RULES).candidates(bodies) == [1]


def test_any_letter_that_folds_to_ascii_is_found_when_it_is_escaped():
    letters = [c for c in map(chr, range(0x30, 0x10000)) if re.search("[a-z0-9]", c.casefold())]
    for letter in letters:
        body, folded = b'{"v": "q\\u%04Xq"}' % ord(letter), f"q{letter}q".casefold()
        for start, end in combinations(range(len(folded) + 1), 2):
            assert Search(folded[start:end], {}, RULES).candidates([body]), (letter, start, end)


def test_bombs_are_not_all_unpacked_together():
    bombs = [gzip.compress(b"a" * 900_000)] * 60
    tracemalloc.start()
    left = Search("4711", {}, RULES).candidates(bombs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert left[-1] == 59
    assert peak < 50_000_000


@pytest.mark.parametrize("plain", ["order 4711 timed out", "tenant-4711", "订单4711已经发货了"])
def test_text_in_base64_is_found_within_json_and_headers(plain):
    report = {"Exception": "x", "BasicProperties": {"Headers": {"note": digits(plain.encode())}}}
    for message in (Message(body=dumped(report)), Message(headers=report)):
        assert Search(plain, {}, RULES).matches(message)


def test_a_sentence_in_base64_is_shown_but_not_its_secret():
    message = Message(body=dumped({"note": digits(b"login of ann with password=hunter2")}))
    assert json.loads(show(message, RULES).text) == {"note": f"login of ann with password={MASK}"}
    hidden = dumped({"a": digits(b"pwd=hunter2"), "token": digits(b"hunter2-hunter2")})
    assert not any(Search("hunter2", {}, RULES).matches(m) for m in (message, Message(body=hidden)))


def test_an_encoding_that_only_a_label_names_is_let_through():
    def entry(encoding):
        return [b"content-transfer-encoding", encoding, b"body", base64.b64encode(b"4711")]

    assert Search("4711", {}, RULES).candidates([entry(b"utf-8"), entry(b"base64")]) == [1]
    wide = Message(body="北京".encode("utf-16-be"), properties={"content_encoding": "utf-16-be"})
    assert Search("北京", {}, RULES).matches(wide)


@pytest.mark.parametrize(
    "odd",
    [
        gzip.compress(b"first") + gzip.compress(b"second"),
        gzip.compress(b"padded") + b"\0",
        gzip.compress(b""),
        gzip.compress(b"cut short")[:-3],
        gzip.compress(b"false size")[:-4] + (2**32 - 1).to_bytes(4),
        b"\x1f\x8b",
    ],
)
def test_an_odd_gzip_body_does_not_shift_the_matches_behind_it(odd):
    orders = [gzip.compress(b"%d" % number) for number in range(4709, 4714)]
    assert {*Search("4711", {}, RULES).candidates([orders[0], odd, *orders[1:]])} - {1} == {3}


def test_a_gzip_header_too_long_to_read_with_others_does_not_end_the_search():
    plain = gzip.compress(b"4711")
    named = plain[:3] + bytes([gzip.FNAME]) + plain[4:10] + b"a" * 600_000 + b"\0" + plain[10:]
    assert Search("4711", {}, RULES).candidates([named]) == [0]
