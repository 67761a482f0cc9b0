"""Ruling out many messages at once by their raw bytes, which is far quicker than decoding them.

It may let through a message that does not match, but never rules out one that does.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import iadd
from typing import cast

import stringzilla

from dashboard.messages.decoders import DECODERS
from dashboard.messages.labels import LABEL_FIELDS, names_an_encoding
from dashboard.messages.layers import SEPARATOR, Layers, Owners
from dashboard.model.message import Payloads

# Characters past U+FFFF are left out, since an escape writes each in two halves.
_WORD = re.compile(r"[^\W_\U00010000-\U0010ffff]+")
_DECODERS_WORDS = {word for each in DECODERS for word in _WORD.findall(each.own_words)}
_MOST_WORDS = 3
# Letters that are not ASCII, but have some when case is folded, as ß has.
_FOLDING_TO_ASCII = "ßİŉſǰẖẗẘẙẚẞ\u212aﬀﬁﬂﬃﬄﬅﬆ"
_ESCAPED_ASCII = re.compile(rb"\\u00(?:[4-7]|3[0-9])")  # letters and digits, and a few more
_FOUR_TO_SEVEN_AS_THREE = bytes.maketrans(b"4567", b"3333")
_OTHER_BACKSLASH = re.compile(rb"\\(?!u[0-9a-fA-F]{4})")
_LABEL_WORDS = (b"content", b"compression")  # each of `LABEL_FIELDS` has one
_PIECE_BYTES = 250_000  # more at once would not stay in the processor's cache
# Makes a space of each byte that can be next to a field's value.
_DELIMITERS = bytes(byte if re.match(rb"[\w.@/+-]", bytes([byte])) else 32 for byte in range(256))


class _Word:
    def __init__(self, word: str, *, is_whole: bool) -> None:
        """`is_whole`: it is all of a field's value, so it cannot be part of a longer word."""
        self.folded: bytes = stringzilla.utf8_uncased_fold(word.encode())
        self._is_whole = is_whole and self.folded.isascii()

    def places_in(self, text: bytes) -> list[int]:
        """At least one in each payload that has it."""
        if not self._is_whole:
            return list(_places(self.folded, text, text))
        # In JSON within a string, white space before a value is an escape.
        escapes = (b"n", b"r", b"t") if ord("\\") in text else ()
        needles = (b" %b%b " % (escape, self.folded) for escape in (b"", *escapes))
        words = stringzilla.translate(text, _DELIMITERS)
        return sorted(place + 1 for each in needles for place in _places(each, words, text))


def _places(needle: bytes, haystack: bytes, text: bytes) -> Iterator[int]:
    """`haystack` is `text`, or a translation of it."""
    place = stringzilla.find(haystack, needle)
    while place >= 0:
        yield place
        place = stringzilla.find(haystack, needle, stringzilla.find(text, SEPARATOR, place + 1))


class Prefilter:
    """Layout and quoting may differ between the raw bytes and what is shown; a word cannot."""

    def __init__(self, texts: Sequence[str], values: Sequence[str]) -> None:
        """`texts` may be anywhere in a message. Each of `values` is the whole of a field."""
        wholes = {value.casefold() for value in values}
        words = set(_WORD.findall(" ".join((*texts, *values)).casefold())) - _DECODERS_WORDS
        ranked = sorted(words, key=lambda word: (word.isalpha(), -len(word)))  # ids are rarest
        self.words = [_Word(word, is_whole=word in wholes) for word in ranked[:_MOST_WORDS]]
        self._is_ascii = all(word.folded.isascii() for word in self.words)
        self._rare_escapes = [
            b"\\u%04x" % ord(letter)
            for letter in _FOLDING_TO_ASCII
            if any(_may_stand_in(letter, word) for word in ranked[:_MOST_WORDS])
        ]

    def candidates(self, messages: Payloads) -> list[int]:
        """The indexes of those that have the rarest word in some layer, or that cannot be read."""
        sample = messages[:: len(messages) // 3 + 1]
        size = sum([len(m) if isinstance(m, bytes) else sum(map(len, m)) for m in sample])
        step = max(1, _PIECE_BYTES * len(sample) // (size + 1))
        return [
            start + index
            for start in range(0, len(messages), step)
            for index in self._candidates(messages[start : start + step])
        ]

    def _candidates(self, messages: Payloads) -> list[int]:
        are_bodies = isinstance(messages[0], bytes)
        parts = cast(Sequence[Sequence[bytes]], messages)
        payloads = cast(Sequence[bytes], messages if are_bodies else reduce(iadd, parts, []))
        owners: Owners = iter if are_bodies else lambda indexes: _owners_among(parts, indexes)
        layers = Layers(payloads, owners)
        texts = [(layer, text) for layer in layers.texts for text in self._spellings(layer.raw)]
        found = layers.unread
        if not are_bodies and any(_may_have_label(text) for _, text in texts):
            found.update(owners(_encoding_labels(payloads)))
        if word := self._rarest([text for _, text in texts]):
            for layer, text in texts:
                if places := word.places_in(text):
                    found.update(layer.owners_at(text, places))
        return sorted(found)

    def _rarest(self, texts: list[bytes]) -> _Word | None:
        """None if one of them is nowhere."""
        counts = []
        for word in self.words:
            counts.append(sum([stringzilla.count(text, word.folded) for text in texts]))
            if not counts[-1]:
                return None
        return self.words[counts.index(min(counts))]

    def _spellings(self, raw: bytes) -> Iterator[bytes]:
        """Case-folded: as it is, and without its escapes if those may spell a word."""
        yield (folded := stringzilla.utf8_uncased_fold(raw))
        has_escapes = ord("\\") in raw and stringzilla.contains(raw, b"\\u")
        if has_escapes and self._escapes_may_spell_a_word(folded):
            yield stringzilla.utf8_uncased_fold(_unescaped(raw))

    def _escapes_may_spell_a_word(self, folded: bytes) -> bool:
        if not self._is_ascii or any(stringzilla.contains(folded, e) for e in self._rare_escapes):
            return True
        merged = stringzilla.translate(folded, _FOUR_TO_SEVEN_AS_THREE)
        return stringzilla.contains(merged, b"\\u003") and bool(_ESCAPED_ASCII.search(folded))


def _may_stand_in(letter: str, word: str) -> bool:
    """Whether the letter, once folded, can supply some of an ASCII word."""
    folded = letter.casefold()
    if not folded.isascii():  # the word must end before its accent, or begin after it
        return word.endswith(folded[0]) or word.startswith(folded[-1])
    ends = range(1, len(folded))
    overlaps = any(word.endswith(folded[:n]) or word.startswith(folded[n:]) for n in ends)
    return overlaps or folded in word or word in folded


def _unescaped(raw: bytes) -> bytes:
    """With each \\u escape undone, however many strings deep it is."""
    if not raw.isascii():
        raw = raw.decode().encode("raw_unicode_escape")
    while stringzilla.contains(raw, b"\\\\"):
        raw = raw.replace(b"\\\\", b"\\")
    try:
        text = raw.decode("raw_unicode_escape")
    except UnicodeDecodeError:  # as in C:\users
        text = _OTHER_BACKSLASH.sub(b" ", raw).decode("raw_unicode_escape")
    return text.encode(errors="replace")


def _owners_among(parts: Sequence[Sequence[bytes]], indexes: Iterable[int]) -> list[int]:
    ends = list(accumulate(map(len, parts)))
    return [bisect(ends, index) for index in indexes]


def _may_have_label(folded: bytes) -> bool:
    return any(stringzilla.contains(folded, word) for word in _LABEL_WORDS)


def _encoding_labels(payloads: Sequence[bytes]) -> Iterator[int]:
    """Stream fields that name an encoding, in which what looks like text may be something else."""
    for index, name in enumerate(payloads[:-1]):
        if name in LABEL_FIELDS and names_an_encoding(payloads[index + 1]):
            yield index
