"""Undo one layer of escaping in loose text, and find the way back to places in the original."""

import html
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

Span = tuple[int, int]


class Escaping:
    def __init__(self, lead: str, rest: str, meaning: Callable[[str], str]) -> None:
        self._meaning = lru_cache(maxsize=1024)(meaning)
        lead = re.escape(lead)
        self._escape = re.compile(f"({lead}(?:{rest}))", re.S)
        self._batch = re.compile(f"(?:[^{lead}]++|{lead}(?:{rest})?){{1,20000}}+", re.S)

    def is_in(self, text: str) -> bool:
        return bool(self._escape.search(text))

    def undo(self, text: str) -> str:
        """In batches, since a list of all the pieces would be many times the size of the text."""
        batches = []
        for batch in self._batch.finditer(text):
            pieces = self._escape.split(batch[0])
            pieces[1::2] = map(self._meaning, pieces[1::2])
            batches.append("".join(pieces))
        return "".join(batches)

    def trace(self, text: str, spans: list[Span]) -> Iterator[Span]:
        """Where sorted, disjoint spans of `undo(text)` lie in `text`."""
        escapes = self._escape.finditer(text)
        escape, shift = next(escapes, None), 0

        def original(place: int) -> int:
            nonlocal escape, shift
            while escape and escape.start() < place + shift:
                shift += len(escape[0]) - len(self._meaning(escape[0]))
                escape = next(escapes, None)
            return place + shift

        return ((original(start), original(end)) for start, end in spans)


def _bytes_of_a_character(lead: str) -> str:
    """What follows the first `lead` of a whole UTF-8 sequence, or else of a single byte."""
    more = f"(?:{lead}[89ab][0-9a-f])"
    return f"(?i:[cd][0-9a-f]{more}|e[0-9a-f]{more}{{2}}|f[0-4]{more}{{3}}|[0-9a-f]{{2}})"


def _character(code: int) -> str:
    """Half of a surrogate pair would pass for a byte that is not UTF-8."""
    return "\ufffd" if 0xD800 <= code < 0xE000 else chr(code)


def _from_hex(escape: str) -> str:
    return bytes.fromhex(re.sub(r"[%\\xX]", "", escape)).decode(errors="surrogateescape")


def _from_entity(escape: str) -> str:
    if escape[1] != "#":
        return html.unescape(escape)
    return _character(int(escape[3:-1], 16) if escape[2] in "xX" else int(escape[2:-1]))


def _from_backslash(escape: str) -> str:
    if escape[1] == "x":
        return _from_hex(escape)
    if escape[1] == "u":
        return _character(int(escape[2:], 16))
    return {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}.get(escape[1], escape[1])


_ENTITIES = "quot|apos|amp|lt|gt|colon|equals|sol|bsol|plus|percnt|period|comma|semi|lowbar|NewLine"
_BYTE = _bytes_of_a_character(r"\\x")
# Percent signs come last: the others leave them alone, so they can only be the inner layer.
_ESCAPINGS = (
    Escaping("&", rf"(?:{_ENTITIES}|#[0-9]{{1,6}}|#[xX][0-9a-fA-F]{{1,5}});", _from_entity),
    Escaping("\\", rf"""[\\"'/nrt0]|u[0-9a-fA-F]{{4}}|x{_BYTE}""", _from_backslash),
    Escaping("%", _bytes_of_a_character("%"), _from_hex),
    Escaping("\0", r"(?=.?\0)|(?<=\0.\0)|(?<=\0\0)", lambda _: ""),  # UTF-16 read as UTF-8
)


def outermost_escaping(text: str) -> Escaping | None:
    if "&" in text or "\\" in text or "%" in text or "\0" in text:
        return next((each for each in _ESCAPINGS if each.is_in(text)), None)
    return None
