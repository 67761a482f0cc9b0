"""On Redis each exchange is a set of bindings: a routing key, a pattern and a queue, joined."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

BINDINGS = b"_kombu.binding."
SEPARATOR = b"\x06\x16"  # unless `sep` is set, which also comes before a list's priority
_MAX_BYTES = 1000
_TOPIC = re.compile(rb"(.+?)([^\w#*]+?)\^.*\$\2(.+)", re.DOTALL)
_DIRECT = re.compile(rb"(.*?)(\W+?|_+?)\2(.+)", re.DOTALL)


class Binding(NamedTuple):
    routing_key: bytes
    separator: bytes
    queue: bytes

    def matches(self, routing_key: bytes) -> bool:
        return fnmatchcase(routing_key, self.routing_key.replace(b"#", b"*"))


def parse_bindings(members: Iterable[bytes]) -> list[Binding]:
    """A set outlives a change of separator, so those with a chosen one come first."""
    found = filter(None, (_parse(each) for each in members if len(each) < _MAX_BYTES))
    return sorted((b for b in found if b.queue), key=lambda b: (b.separator == SEPARATOR, b))


def _parse(member: bytes) -> Binding | None:
    if SEPARATOR in member:
        parts = member.split(SEPARATOR)
        return Binding(parts[0], SEPARATOR, parts[-1])
    # Mostly the routing key is the queue's name, and the pattern is empty.
    for length in range(len(member) // 2 - 1, 0, -1):
        name, middle = member[:length], member[length:-length]
        separator = middle[: len(middle) // 2]
        if member.endswith(name) and middle == 2 * separator:
            return Binding(name, separator, name)
    found = _TOPIC.fullmatch(member) or _DIRECT.fullmatch(member)
    return Binding(*found.groups()) if found else None
