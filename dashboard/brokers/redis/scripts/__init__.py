"""The Lua scripts, by name."""

from pathlib import Path


def _load(*names: str) -> bytes:
    """Joined, and without comments: a script is sent whole each time, so it is never missing."""
    source = "\n".join((Path(__file__).parent / f"{name}.lua").read_text() for name in names)
    lines = map(str.strip, source.splitlines())
    return "\n".join(line for line in lines if not line.startswith("--")).encode()


SPAN = _load("span")
STREAM_INFO = _load("stream_info")
TAKE_ENTRIES = _load("shared", "take_entries")
TAKE_ELEMENTS = _load("shared", "take_elements")
PUT_BACK = _load("shared", "put_back")
REMOVE_CONSUMERS = _load("remove_consumers")
