"""An export decodes and masks many messages together, and must give what each would alone."""

import json
import random
import uuid
from itertools import chain

import pytest

from dashboard.messages.json_lines import plain_lines, to_line, to_lines
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message
from tests.messages.test_masks import TEXTS, WRAPPINGS, wrapped
from tests.messages.test_prefilter import any_message

RULES = ViewRules(Masks(["mobile"]))
ODD_VALUES = (
    *(None, 1.50, [], {}, "", "password_reset", "100%", "a\0b", "\x01token", "http://h:80/x"),
    *(["Authorization", "hunter2"], {"name": "cvv", "value": 123}, {"name": "a", "value": "b"}),
    *({"mobile": "138"}, {"Bearer hunter2": 1}, '{"secret": "hunter2"}', "a:0:{}", [[["x"]]]),
)
ENVELOPES = (
    {"body": "hello", "headers": {}},
    {"body": '{"token": 1}', "headers": {"type": "App\\Mail"}},
    {"data": "a:0:{}", "headers": {"correlation_id": 1}},
    {"body": "dG9rZW49MQ==", "properties": {"body_encoding": "base64"}},
)
ODD_FIELDS = (b"i:5;", b"N;", b"BZh9", b"x^", b"\xff", b"", b'"a"', b"[1]", b"{", b"{}\n", b"1:a")


def usual_text(chance):
    id_ = uuid.UUID(int=chance.getrandbits(128))
    return chance.choice((str(id_), id_.hex, f"cus_{id_.hex[:14].title()}", f"Ann {id_.node}"))


def odd_value(chance):
    if chance.random() < 0.4:
        return chance.choice(ODD_VALUES)
    secret = TEXTS[chance.choice(list(TEXTS))]("hunter2x")
    return wrapped(secret, chance.choices(list(WRAPPINGS), k=chance.randrange(3))).decode("latin-1")


def order(chance, odd_share):
    def value():
        return odd_value(chance) if chance.random() < odd_share else usual_text(chance)

    lines = [{"sku": value(), "cvv": 1} for _ in range(chance.randrange(3))]
    return {"id": value(), "token": value(), "to": {"city": value()}, "tags": [value()], "l": lines}


def message(chance, odd_share, is_entry):
    is_odd = chance.random() < odd_share
    body = any_message(chance) if is_odd else json.dumps(order(chance, odd_share)).encode()
    if chance.random() < odd_share:
        body = json.dumps(chance.choice(ENVELOPES)).encode()
    if not is_entry:
        return Message(
            id="7", body=body, headers={"cookie": "hunter2"} if chance.random() < odd_share else {}
        )
    name, raw = b"note", usual_text(chance).encode()
    if chance.random() < odd_share:
        name = chance.choice((name, b"data", b"\xff", b"content-encoding", b"pwd"))
        raw = chance.choice((*ODD_FIELDS, b"base64", any_message(chance)))
    return Message(id="7", fields=((b"data", body), (name, raw)))


@pytest.mark.parametrize("is_entry", [False, True])
@pytest.mark.parametrize("odd_share", [0, 0.003, 0.02, 0.2])
def test_lines_made_together_are_those_made_one_at_a_time(odd_share, is_entry):
    chance = random.Random(f"{odd_share}{is_entry}")
    for count in (1, 20, 20, 20, 150):
        messages = [message(chance, odd_share, is_entry) for _ in range(count)]
        lines = [line for part in to_lines(messages, RULES) for line in part]
        assert lines == [to_line(each, RULES) for each in messages]
        bare = [
            (each, line) for each, line in zip(messages, lines, strict=True) if not each.headers
        ]
        payloads = [[*chain(*each.fields)] if is_entry else each.body for each, _ in bare]
        quick = plain_lines(["7"] * len(bare), payloads, RULES)
        assert all(each in (None, line) for each, (_, line) in zip(quick, bare, strict=True))
    assert sum(map(bool, quick)) > 20
    assert MASK.encode() in b"".join(lines)


def test_any_one_secret_is_found_among_many_harmless_values():
    chance = random.Random(1)
    for _ in range(300):
        odd = odd_value(chance)
        values = [odd] * 17 if chance.random() < 0.3 else [*map(str, range(17)), odd]
        assert RULES.masks.apply_to_each(values)[-1] == RULES.masks.apply(odd)
