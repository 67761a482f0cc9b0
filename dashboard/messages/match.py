"""Search by text or by exact field, and count by field. A masked value matches nothing."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, islice, product

from msgspec import json

from dashboard.messages.mask import MASK, Masks
from dashboard.messages.view import View
from dashboard.model.message import Matcher, Message

MAX_GROUPS = 1000
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PATH, _VALUE = r"[@$]?\w[\w.:$@-]*", r'[^\s"=]\S*'
_TERM = re.compile(rf"(?<!\S)(?:({_PATH}|{_QUOTED})=({_QUOTED}|{_VALUE})|({_QUOTED}))(?!\S)")
_ESCAPES = re.compile(rb"\\(?<!\\\\)\\*+u[0-9a-fA-F]{4}(?:\\++u[0-9a-fA-F]{4})*+")
# Letters and digits that were escaped although they are ASCII, or that fold to ASCII, like ß.
_ESCAPED_ASCII = re.compile(rb"\\u(?:00(?:[4-7]|3[0-9]|[dD][fF])|01[347fF]|1[eE]9|212|[fF][bB]0)")
_WORD = re.compile(r"[^\W_]+")


def parse_search(typed: str) -> tuple[str | None, dict[str, str]]:
    """Split `order.id=4711 timed out` into text and fields. Quotes keep either as it stands."""
    where = {}

    def take(term: re.Match[str]) -> str:
        if term[3]:
            return _unquote(term[3]) if term[3] == typed.strip() else term[3]
        where[_unquote(term[1])] = _unquote(term[2])
        return ""

    return _TERM.sub(take, typed).strip() or None, where


def format_search(where: Mapping[str, str]) -> str:
    return " ".join(f"{_quote(path, _PATH)}={_quote(v, _VALUE)}" for path, v in where.items())


def _quote(value: str, bare: str) -> str:
    if re.fullmatch(bare, value):
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _unquote(value: str) -> str:
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if re.fullmatch(_QUOTED, value) else value


def _unescaped(found: re.Match[bytes]) -> bytes:
    units = bytes.fromhex(found[0].translate(None, b"\\u").decode())
    return units.decode("utf-16-be", errors="replace").encode()


class Search:
    def __init__(self, text: str | None, where: Mapping[str, str], masks: Masks) -> None:
        self._text = text.casefold() if text else None
        self._where = where
        self._masks = masks
        # Layout and quoting may differ between the raw bytes and what is shown; a word cannot.
        words = _WORD.findall(" ".join((text or "", *where.values())).casefold())
        ranked = sorted(set(words), key=len, reverse=True)
        self._words = [word.encode() for word in ranked[:3]]
        self._is_plain = all(word.isascii() for word in self._words)

    def might_match(self, raw: bytes) -> bool:
        if b"\\u" in raw and not self._is_plain:
            raw = _ESCAPES.sub(_unescaped, raw)
        if raw.isascii():
            folded = raw.lower()
        else:
            try:
                folded = raw.decode().casefold().encode()
            except UnicodeDecodeError:
                return True  # compressed or binary
        return all(word in folded for word in self._words) or (
            b"body_encoding" in raw or (self._is_plain and bool(_ESCAPED_ASCII.search(raw)))
        )

    def matches(self, message: Message) -> bool:
        labels = (message.headers, message.properties, message.routing_key, message.task)
        raw = (message.body, *chain(*message.fields), json.encode((*labels, message.origin)))
        if not self.might_match(b"\n".join(raw)):
            return False
        view = View(message, self._masks)
        if self._text and not any(self._text in text.casefold() for text in view.texts()):
            return False
        return all(
            MASK not in wanted and wanted in (view.values_at(path) or [""])
            for path, wanted in self._where.items()
        )


class Tally:
    """Counts messages by the values of some fields. It matches none, so a search keeps none."""

    def __init__(self, paths: Sequence[str], among: Matcher | None, masks: Masks) -> None:
        self.paths = paths
        self.counts: Counter[tuple[str, ...]] = Counter()
        self.ungrouped = 0
        self._among = among
        self._masks = masks

    def might_match(self, raw: bytes) -> bool:
        return self._among is None or self._among.might_match(raw)

    def matches(self, message: Message) -> bool:
        if self._among is None or self._among.matches(message):
            view = View(message, self._masks)
            # Under each of its values, so that a group's count is what a search for it selects.
            values = (dict.fromkeys(view.values_at(path) or [""]) for path in self.paths)
            for key in islice(product(*values), MAX_GROUPS):
                fits = len(self.counts) < MAX_GROUPS and sum(map(len, key)) <= 2000
                if fits or key in self.counts:
                    self.counts[key] += 1
                else:
                    self.ungrouped += 1
        return False
