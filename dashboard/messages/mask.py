"""Hide secrets by the name that stands before them, in parsed values and in loose text."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

MASK = "••••••"
WITHHELD = f"{MASK} (binary data that names a secret)"

# Matched anywhere in a name, in any case, with or without a separator between the words.
SECRET_NAMES = (
    *("password", "passwd", "pwd", "pass phrase", "secret", "token", "authorization"),
    *("api key", "access key", "private key", "credential", "cookie"),
    *("card number", "card no", "card num", "credit card", "cc number", "cvv", "cvc"),
)

_VALUES = ("value", "Value", "values", "val")
_SEPARATOR = re.compile(r"[:=>%\n]|--")
_UNICODE_ESCAPE = re.compile(r"\\+u([0-9a-fA-F]{4})")
_AFTER_NAME = r"""[\w-]{0,64}+(?:
    ";(?:s:\d++|[id]):   # PHP
  | ["']?\np\d++\n   # a text pickle
  | \\*+["'](?:\s*+,\s*+\\*+"value\\*+"\s*+:|\s++value=|\r?\n\r?\n)   # a name beside its value
  | (?:\s++[\w:]++="[^"<>]{0,200}+"){1,8}+>   # an XML element with attributes
  | \\*+["']?+\]?+\s{0,64}+(?:=>|[:=>]|%3[dD])
)\s{0,64}+"""
_VALUE = r"""(?:
    [bu]?"(?:[^"\\]|\\.?)*+"?+ | [bu]?'(?:[^'\\]|\\.?)*+'?+   # quoted, perhaps cut short
  | \\+["'].*+ | [\[{(<|].*+   # the end of a nested value cannot be known, so the rest goes
  | [^\r\n&<]++
)"""
_URL_PASSWORD = re.compile(r"""(://[^\s:/@]{0,256}+:)(?!\d++/)[^\s"']{1,256}(?=@)""")
# A Celery envelope that could not be parsed still holds its arguments, in base64.
_PACKED_BODY = re.compile(r'("body\\*+"\s*+:\s*+\\*+")[A-Za-z0-9+/\\=]{16,}+')


class Masks:
    def __init__(self, extra_names: Iterable[str] = ()) -> None:
        names = (*SECRET_NAMES, *(name.rpartition(".")[2] for name in extra_names))
        words = [re.findall(r"[^\W_]+", name.lower()) or [name] for name in names if name]
        pattern = "|".join(r"[\W_]?".join(map(re.escape, each)) for each in words)
        pattern += r"|(?<![a-z])pass(?![a-z])"
        self._first_words = tuple({each[0] for each in words})
        named = rf"(?:{pattern}){_AFTER_NAME}|--(?:[\w-]{{0,32}}?)(?:{pattern})[\w-]{{0,32}}+[ ]"
        self._name = re.compile(pattern, re.IGNORECASE)
        self._pair = re.compile(f"({named}){_VALUE}", re.I | re.S | re.X)
        self.hides = lru_cache(maxsize=2048)(self._names_a_secret)

    def apply(self, value: Any) -> Any:
        """A masked copy, in which binary data has become text."""
        if isinstance(value, str):
            return self._mask_text(value)
        if isinstance(value, dict):
            is_pair = len(value) < 5 and any(map(self._is_label, value.values()))
            return {
                key: MASK if self.hides(key) or (is_pair and key in _VALUES) else self.apply(each)
                for key, each in value.items()
            }
        if isinstance(value, list):
            pairs = zip(chain([None], value), value, strict=False)
            return [MASK if self._is_label(label) else self.apply(each) for label, each in pairs]
        if isinstance(value, bytes):
            secret = self._names_a_secret(value.replace(b"\0", b"").decode(errors="ignore"))
            return WITHHELD if secret else value[:16_384].hex(" ")
        return value

    def _is_label(self, value: Any) -> bool:
        """A name given as data, as in ["Authorization", "…"] or {"name": …, "value": …}."""
        return isinstance(value, str) and len(value) < 40 and " " not in value and self.hides(value)

    def _names_a_secret(self, text: str) -> bool:
        # Substring tests are many times faster than the pattern, and nearly always settle it.
        lowered = text.lower()
        return any(map(lowered.__contains__, self._first_words)) and bool(self._name.search(text))

    def _mask_text(self, text: str) -> str:
        if not _SEPARATOR.search(text):
            return text
        if "\\u" in text:
            text = _UNICODE_ESCAPE.sub(_unescape, text)
        if "://" in text:
            text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
        if '"body' in text:
            text = _PACKED_BODY.sub(rf"\1{MASK}", text)
        return self._pair.sub(rf"\1{MASK}", text) if self._names_a_secret(text) else text


def _unescape(found: re.Match[str]) -> str:
    """Letters only: an escaped quote must not come to end a value early."""
    character = chr(int(found[1], 16))
    return character if character.isalnum() else found[0]


@lru_cache(maxsize=64)
def masks_for(extra_names: tuple[str, ...]) -> Masks:
    return Masks(extra_names)
