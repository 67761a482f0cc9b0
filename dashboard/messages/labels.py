"""What a message's headers and its queue's settings say of how it is encoded."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from dashboard.messages.decoders.base import Formats, Hints
from dashboard.messages.decoders.charset import charset_named
from dashboard.model.message import Message

# Headers, properties and stream fields that describe a body.
LABELS = frozenset(
    spelled(name).replace("-", separator)
    for name in ("content-type", "content-encoding", "content-transfer-encoding", "compression")
    for spelled in (str.lower, str.title)
    for separator in ("-", "_", "")
) | {"contentType", "contentEncoding", "rbs2-content-type", "rbs2-content-encoding"}
LABEL_FIELDS = frozenset(name.encode() for name in LABELS)

# Encodings that have a signature are known by it, whatever is declared.
_DECODER_NAMES = {
    "br": "brotli",
    "brotli": "brotli",
    "snappy": "snappy",
    "deflate": "deflate",
    "base64": "base64",
}
_WORD = re.compile(r"(charset=\W?)?(?:application/)?(?:x-)?([\w.+/-]+)")
_LONGEST = 200


def hints_for(message: Message, formats: Formats) -> Hints:
    if not (message.headers or message.properties or formats.encoding):
        return Hints(message, formats)
    said = _said(message.properties)
    if message.headers:
        said += _said(message.headers)
    return Hints(message, formats, *_read(said, formats.encoding))


def names_an_encoding(label: bytes) -> bool:
    """One that could not be known from the bytes alone."""
    return bool(_read(label.decode(errors="replace")[:_LONGEST], None)[0])


def _said(labels: Mapping[str, Any]) -> str:
    said = ""
    for name in labels:
        if name in LABELS and isinstance(value := labels[name], str):
            said += f"{value[:_LONGEST]} "
    return said


@lru_cache(maxsize=256)
def _read(said: str, setting: str | None) -> tuple[frozenset[str], str | None]:
    """Words are taken one by one: Spring writes gzip:UTF-8, and others a charset alone."""
    named, charset = set(), None
    for is_charset, word in _WORD.findall(said.lower()):
        if word in _DECODER_NAMES:
            named.add(_DECODER_NAMES[word])
        else:
            charset = charset or charset_named(word) or (word if is_charset else None)
    # Many clients declare UTF-8 whatever they are given to send, so that does not overrule.
    if charset in (None, "utf-8", "binary"):
        charset = setting and charset_named(setting)
    if charset in (None, "utf-8"):
        return frozenset(named), None
    return frozenset((*named, "charset")), charset
