"""Broker names are bytes; everywhere else they are printable text that maps back exactly."""

import re
from base64 import b32encode
from hashlib import blake2b

# Control characters, bytes that are not UTF-8, and a backslash that would read as an escape.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]|\\(?=x[0-9a-f]{2})")
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


def to_text(raw: bytes) -> str:
    return _UNPRINTABLE.sub(_escape, raw.decode(errors="surrogateescape"))


def to_bytes(text: str) -> bytes:
    return _ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), text.encode())


def _escape(found: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in found[0].encode(errors="surrogateescape"))


def stable_id(*parts: str) -> str:
    """A short URL-safe id that is the same in every run."""
    digest = blake2b("\0".join(parts).encode(), digest_size=10).digest()
    return b32encode(digest).decode().lower()


def queue_id(broker: str, scope: str, kind: str, name: str) -> str:
    return stable_id(broker, scope, kind, name)
