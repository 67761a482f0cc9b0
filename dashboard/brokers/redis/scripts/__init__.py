"""The Lua scripts, by name."""

from pathlib import Path

from dashboard.model.names import to_bytes


def _load(*names: str) -> bytes:
    """Joined, and without comments: a script is sent whole each time, so it is never missing."""
    source = "\n".join((Path(__file__).parent / f"{name}.lua").read_text() for name in names)
    lines = map(str.strip, source.splitlines())
    return "\n".join(line for line in lines if not line.startswith("--")).encode()


def optional(name: str | None) -> bytes:
    """As the function of that name in shared.lua reads it."""
    return b"" if name is None else b"=" + to_bytes(name)


SPAN = _load("span")
STREAM_INFO = _load("stream_info")
TAKE_ENTRIES = _load("shared", "take_entries")
TAKE_ELEMENTS = _load("shared", "take_elements")
OPEN_RECEIPTS = _load("open_receipts")
PUT_BACK = _load("shared", "put_back")
REMOVE_CONSUMERS = _load("remove_consumers")
