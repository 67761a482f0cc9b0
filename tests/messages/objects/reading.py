"""What the tests of every object format ask of a body."""

import json
import random

from dashboard.messages.json_lines import to_line
from dashboard.messages.mask import Masks
from dashboard.messages.match import Search
from dashboard.messages.show import show
from dashboard.messages.view import View, ViewRules
from dashboard.model.message import Message

RULES = ViewRules(Masks())
SECRET = b"hunter2x"


def shown(body, rules=RULES):
    return show(Message(body=body), rules)


def value(body, rules=RULES):
    return json.loads(shown(body, rules).text)


def finds(body, text=None, rules=RULES, **where):
    return Search(text, where, rules).matches(Message(body=body))


def leaks(body, rules=RULES):
    message = Message(body=body)
    said = repr((show(message, rules), list(View(message, rules).texts()), to_line(message, rules)))
    return SECRET.decode() in said or SECRET.hex(" ") in said


def mutations(body, count, name=b"password"):
    """Damaged copies in which the secret still follows its name, if it is there at all."""
    chance = random.Random(len(body))
    start = body.find(name)
    end = body.find(SECRET, start) + len(SECRET) if start >= 0 else start
    for _ in range(count):
        parts = [bytearray(body[: max(start, 0)]), bytearray(body[max(end, 0) :])]
        for _ in range(chance.randint(1, 3)):
            part = chance.choice(parts)
            at, source = chance.randint(0, len(part)), chance.choice(parts)
            copied = source[(begin := chance.randint(0, len(source))) : begin + 12]
            new = chance.choice((b"", chance.randbytes(1), b"%d" % chance.randrange(10), copied))
            part[at : at + chance.choice((0, 1, 1, 1, 4))] = new
        damaged = bytes(parts[0] + body[max(start, 0) : max(end, 0)] + parts[1])
        yield damaged[: chance.randrange(len(damaged) + 1)] if chance.random() < 0.1 else damaged
