"""The Lua scripts, by name."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from dashboard.brokers.frameworks.changes import TASKS_LUA
from dashboard.brokers.redis.lua import join, load
from dashboard.brokers.redis.pipelining import Command
from dashboard.brokers.redis.scripts.results import Outcome, Receipt
from dashboard.model.names import to_bytes


class QueueScripts(NamedTuple):
    """The scripts that take messages from one kind of queue."""

    find: bytes
    move: bytes
    remove: bytes


def optional(name: str | None) -> bytes:
    """As the function of that name in shared.lua reads it."""
    return b"" if name is None else b"=" + to_bytes(name)


def command(
    script: bytes, keys: Sequence[bytes], arguments: Iterable[Any], receipt: Receipt | None
) -> Command:
    """Calls a script that starts with shared.lua. `arguments` begin at ARGV[2]."""
    keys, heading = ([*keys, receipt.key], receipt.heading) if receipt else (keys, "")
    return "EVAL", script, len(keys), *keys, heading, *arguments


@cache
def for_tasks(verb: str, hooks: tuple[Path, ...] = ()) -> bytes:
    """The script to `copy`, `remove` or `restore` tasks, with their adapter's hooks."""
    parts = join(TASKS_LUA), load("places"), join(*hooks), load(f"{verb}_tasks")
    return _SHARED + b"\n".join(filter(None, parts))


_OUTCOMES = "".join(f"local {each.name} = '{each:c}'\n" for each in Outcome).encode()
_SHARED = _OUTCOMES + load("shared") + b"\n"

SPAN = load("span")
STREAM_INFO = load("stream_info")
OPEN_RECEIPTS = load("open_receipts")
REMOVE_CONSUMERS = load("remove_consumers")
REMOVE_GROUP = load("remove_group")
REMOVE_STREAM = load("whole_streams", "remove_stream")
REPLACE_STREAM = load("whole_streams", "replace_stream")
REMOVE_MEMBERS = _SHARED + load("remove_members")
RESTORE_MEMBERS = _SHARED + load("restore_members")
CLAIM_ENTRIES = _SHARED + load("entries", "claim_entries")
PARK_ENTRIES = _SHARED + load("entries", "park_entries")
RETURN_ENTRIES = _SHARED + load("entries", "one_group", "return_entries")
ADD_ENTRIES = _SHARED + load("one_group", "add_entries")
GROUPS_BEHIND = _SHARED + load("one_group", "groups_behind")
RESTORE_ENTRIES = _SHARED + load("restore_entries")
RESTORE_ELEMENTS = _SHARED + load("restore_elements")
ENTRIES = QueueScripts(
    *(_SHARED + load("entries", f"{verb}_entries") for verb in QueueScripts._fields)
)
ELEMENTS = QueueScripts(
    *(_SHARED + load("elements", f"{verb}_elements") for verb in QueueScripts._fields)
)
