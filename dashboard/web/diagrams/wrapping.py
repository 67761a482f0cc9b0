"""Breaks names into lines of a fixed-width font, so that none has to be cut short."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

_PIECE = re.compile(r"[^._:/\- ]*[._:/\- ]+|[^._:/\- ]+")
_LAST_NARROW = "\u052f"  # Latin, Greek and Cyrillic; other scripts come from wider fonts


def cells(text: str) -> int:
    """Its width in characters, at most."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 if c <= _LAST_NARROW else 2 for c in text)


def wrap(text: str, width: int) -> list[str]:
    """Breaks after a dot or the like where it can. The lines, joined, are the text."""
    if cells(text) <= width:
        return [text]
    lines = [""]
    for piece in _pieces(text, width):
        if lines[-1] and cells(lines[-1] + piece.rstrip(" ")) > width:
            lines.append("")
        lines[-1] += piece
    return lines


def _pieces(text: str, width: int) -> Iterator[str]:
    for piece in _PIECE.findall(text):
        yield from piece if cells(piece) > width + 2 else [piece]


def shared_ends(names: Sequence[str]) -> list[tuple[int, int]]:
    """For each name, how many characters at its start and its end it shares with its relatives.

    Relatives have the same first word. What is left between the two ends tells them apart.
    """
    first_words = [tuple(_PIECE.findall(name)[:1]) for name in names]
    families = defaultdict(list)
    for word, name in zip(first_words, names, strict=True):
        families[word].append(name)
    ends = dict.fromkeys(families, (0, 0))
    for word, family in families.items():
        if len(family) > 1:
            start = _shared_start(family)
            ends[word] = start, _shared_start([name[start:][::-1] for name in family])
    return [ends[word] for word in first_words]


def _shared_start(names: Sequence[str]) -> int:
    words = zip(*map(_PIECE.findall, names), strict=False)
    return sum(len(same[0]) for same in takewhile(lambda each: len(set(each)) == 1, words))
