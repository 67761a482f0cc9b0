"""A task's call as text, from the opcodes of its pickle. Nothing is imported, built or run."""

import pickletools
import re
import zlib
from collections.abc import Callable
from typing import Any

import msgspec

_MAX_BYTES = 200_000
_MAX_VALUES = 20_000  # to write out, as a small pickle can refer to the same value many times
_CALL = re.compile(rb"[\w.<>]+\(.*\)", re.DOTALL)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY: dict[str, Callable[[], Any]] = {
    "EMPTY_LIST": list,
    "EMPTY_SET": list,
    "EMPTY_DICT": lambda: _Pairs(),
    "EMPTY_TUPLE": tuple,
}
_LITERAL = re.compile(r"INT|LONG|FLOAT|STRING|UNICODE|BYTE")


class _Pairs(list[Any]):
    """A dictionary, as its keys and values in turn."""


class _Object:
    def __init__(self, name: str, arguments: Any = None) -> None:
        self.name, self.arguments, self.state = name, arguments, list[Any]()


def is_whole_call(description: bytes | None) -> bool:
    return bool(description and b"..." not in description and _CALL.fullmatch(description))


def call_in(data: bytes | None) -> bytes | None:
    """`name(arguments)`, or None if it is too large, or from a serializer that we do not know."""
    try:
        raw = zlib.decompressobj().decompress(data or b"", _MAX_BYTES)
        name, _, positional, named = msgspec.json.decode(raw) if raw[:1] == b"[" else _values(raw)
        flat = [x for pair in named.items() for x in pair] if isinstance(named, dict) else named
        writer = _Writer()
        pairs = zip(flat[::2], flat[1::2], strict=True)
        keywords = sorted(f"{writer.name(key)}={writer.text(value)}" for key, value in pairs)
        arguments = ", ".join([*map(writer.text, positional), *keywords])
        return f"{writer.name(name)}({arguments})".encode(errors="replace")
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, zlib.error):
        return None


def _values(raw: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(raw):
        name, takes = opcode.name, opcode.stack_before
        if name == "MARK":
            marks.append(len(stack))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        elif name == "STOP":
            break
        else:
            has_mark = pickletools.markobject in takes
            start = marks.pop() - takes.index(pickletools.markobject) if has_mark else None
            start = len(stack) - len(takes) if start is None else start
            taken = stack[start:]
            stack[start:] = [_apply(name, argument, taken)] if opcode.stack_after else []
    return stack[-1]


def _apply(opcode: str, argument: Any, taken: list[Any]) -> Any:
    if opcode in _CONSTANTS:
        return _CONSTANTS[opcode]
    if opcode in _EMPTY:
        return _EMPTY[opcode]()
    if _LITERAL.search(opcode):
        return argument
    if opcode.startswith(("TUPLE", "FROZENSET", "LIST", "DICT")):
        return {"LIST": list, "DICT": _Pairs}.get(opcode, tuple)(taken)
    if opcode.startswith(("APPEND", "SETITEM", "ADDITEMS", "BUILD")):
        target, *items = taken
        is_object = isinstance(target, _Object)
        added = [_Pairs(items)] if is_object and opcode.startswith("SETITEM") else items
        (target.state if is_object else target).extend(added)
        return target
    if opcode.endswith("GLOBAL"):
        return _Object(taken[1] if taken else argument.partition(" ")[2])
    if opcode.startswith(("REDUCE", "NEWOBJ")):
        return _Object(taken[0].name, taken[1])
    raise ValueError(opcode)


class _Writer:
    def __init__(self) -> None:
        self._left = _MAX_VALUES

    def name(self, value: Any) -> str:
        if not isinstance(value, str):
            raise TypeError
        return value

    def text(self, value: Any) -> str:
        self._left -= 1 + (len(value) // 20 if isinstance(value, str | bytes | bytearray) else 0)
        if self._left < 0:
            raise ValueError
        if isinstance(value, _Object):
            parts = ", ".join(map(self.text, [*(value.arguments or ()), *value.state]))
            return self.name(value.name) + ("" if value.arguments is None else f"({parts})")
        if isinstance(value, _Pairs):
            pairs = zip(value[::2], value[1::2], strict=True)
            return "{" + ", ".join(f"{self.text(k)}: {self.text(v)}" for k, v in pairs) + "}"
        if isinstance(value, list | tuple):
            parts = ", ".join(map(self.text, value))
            return f"[{parts}]" if isinstance(value, list) else f"({parts})"
        return repr(value)
