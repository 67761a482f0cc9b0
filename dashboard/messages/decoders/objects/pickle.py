"""Python's pickles, read as opcodes. Nothing that one names is imported, built or called."""

import pickletools
import re
from collections.abc import Callable
from io import BytesIO
from typing import Any

from dashboard.messages.decoders.base import Decoded, Decoder, Hints, Undecodable
from dashboard.messages.decoders.objects.graph import (
    BREAKS_OFF,
    DAMAGED,
    MAX_VALUES,
    TOO_MANY,
    Budget,
    Node,
    Unreadable,
    like_json,
    reading,
)
from dashboard.messages.decoders.objects.python_types import (
    ARGS,
    Global,
    add_items,
    add_pairs,
    called,
    created,
    set_state,
)

_MAX_OPCODES = 3 * MAX_VALUES
_MAX_NAME = 200
_SURE_START = re.compile(rb"\x80[\x02-\x05]|\(+[dl]p[01]\n|\(*[\]}]q[\0\1]|ccopy_reg\n")
# Protocols 0 and 1 have no header, but soon put something in the memo.
_FIRST_MEMO = re.compile(rb"[\ntdl]p[01]\n|q[\0\1]")
_LITERAL = re.compile(r"INT|LONG$|LONG\d|FLOAT|UNICODE|BYTE")
_LITERALS = frozenset(each.name for each in pickletools.opcodes if _LITERAL.search(each.name))
_MEMOIZE, _SHORT_TEXT = b"\x94", b"\x8c"
_OPCODES: dict[bytes, tuple[str, Any]] = {
    each.code.encode("latin-1"): (each.name, each.arg and each.arg.reader)
    for each in pickletools.opcodes
}
# How many values an opcode takes from the stack, and whether it takes all since a mark as well.
_TAKES = {
    each.name: (each.stack_before.index(pickletools.markobject), True)
    if pickletools.markobject in each.stack_before
    else (len(each.stack_before), False)
    for each in pickletools.opcodes
}


def _global(module: Any, name: Any) -> Global:
    return Global(".".join((module[:_MAX_NAME], name[:_MAX_NAME])))


def _with_keywords(kind: Any, positional: Any, named: Node) -> Node:
    return Node(kind, [(ARGS, positional), ("kwargs", named)])


_MAKERS: dict[str, Callable[[list[Any]], Any]] = {
    "NONE": lambda _: None,
    "NEWTRUE": lambda _: True,
    "NEWFALSE": lambda _: False,
    "NEXT_BUFFER": lambda _: "(a buffer that was sent apart)",
    **dict.fromkeys(("EMPTY_LIST", "EMPTY_TUPLE", "EMPTY_SET", "FROZENSET", "LIST"), list),
    **dict.fromkeys(("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"), tuple),
    **dict.fromkeys(("EMPTY_DICT", "DICT"), lambda taken: add_pairs(Node(), taken)),
    **dict.fromkeys(("APPEND", "APPENDS", "ADDITEMS"), lambda t: add_items(t[0], t[1:])),
    **dict.fromkeys(("SETITEM", "SETITEMS"), lambda taken: add_pairs(taken[0], taken[1:])),
    **dict.fromkeys(("READONLY_BUFFER", "BINPERSID"), lambda taken: taken[0]),
    "STACK_GLOBAL": lambda taken: _global(*taken),
    "NEWOBJ_EX": lambda taken: _with_keywords(*taken),
    "OBJ": lambda taken: Node(taken[0], [(ARGS, taken[1:])]),
}


def unpickle(body: bytes, hints: Hints) -> Any:
    """A JSON-like value. Raises `Undecodable`."""
    with reading("pickle", body):
        try:
            root = _Machine().run(body)
        except (ValueError, KeyError):
            raise Unreadable(DAMAGED if body.endswith(b".") else BREAKS_OFF) from None
        return like_json(root, len(body), hints)


def _remember(memo: dict[Any, Any], index: Any, value: Any) -> None:
    if index in memo:  # no writer does this, and it would put the value under another's name
        raise Unreadable(DAMAGED)
    memo[index] = value


class _Machine:
    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._copies = Budget()  # a few opcodes can ask for the same large value again and again

    def run(self, body: bytes) -> Any:
        """`pickletools.genops` would make this much slower."""
        stack, memo, stream = self._stack, dict[Any, Any](), BytesIO(body)
        read = stream.read
        for _ in range(_MAX_OPCODES):
            if (code := read(1)) == _MEMOIZE:  # these two are half of most pickles
                memo[len(memo)] = stack[-1]
                continue
            if code == _SHORT_TEXT:
                stack.append(read(int.from_bytes(read(1))).decode(errors="surrogatepass"))
                continue
            name, read_argument = _OPCODES[code]
            argument = read_argument and read_argument(stream)
            if name in _LITERALS:
                stack.append(argument)
            elif name in _MAKERS:
                stack.append(_MAKERS[name](self._take(name)))
            elif name == "MARK":
                self._marks.append(len(stack))
            elif name.endswith("PUT"):
                _remember(memo, argument, stack[-1])
            elif name.endswith("GET"):
                stack.append(memo[argument])
            elif name == "STOP":
                if len(stack) != 1 or read(1):
                    raise Unreadable(DAMAGED)
                return stack[0]
            elif name not in ("PROTO", "FRAME"):
                self._apply(name, argument)
        raise Unreadable(TOO_MANY)

    def _take(self, opcode: str) -> list[Any]:
        stack, (count, to_mark) = self._stack, _TAKES[opcode]
        if opcode == "POP" and self._marks and self._marks[-1] == len(stack):
            count, to_mark = 0, True
        start = (self._marks.pop() if to_mark else len(stack)) - count
        if start < (self._marks[-1] if self._marks else 0):
            raise Unreadable(DAMAGED)
        taken = stack[start:]
        del stack[start:]
        return taken

    def _apply(self, opcode: str, argument: Any) -> None:
        stack, taken = self._stack, self._take(opcode)
        if opcode == "DUP":
            stack += taken * 2
        elif not opcode.startswith("POP"):
            stack.append(self._made(opcode, argument, taken))

    def _made(self, opcode: str, argument: Any, taken: list[Any]) -> Any:
        match opcode:
            case "NEWOBJ" if isinstance(taken[0], Global) and taken[1]:
                return created(taken[0], taken[1])
            case "REDUCE" | "NEWOBJ":
                return called(taken[0], taken[1], self._copies)
            case "BUILD":
                return set_state(taken[0], taken[1], self._copies)
            case "GLOBAL":
                return _global(*argument.split(" "))
            case "INST":
                return called(_global(*argument.split(" ")), taken, self._copies)
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's bytes
                return argument.encode("latin-1")
        return Global(f"{opcode} {argument}")  # an id that only its writer can look up


def _decode(body: bytes, hints: Hints) -> Decoded | None:
    is_sure = _SURE_START.match(body)
    if not (is_sure or (body.endswith(b".") and _FIRST_MEMO.search(body))):
        return None
    try:
        return Decoded((PICKLE,), unpickle(body, hints))
    except Undecodable:
        if is_sure:
            raise
        return None


PICKLE = Decoder(
    "pickle",
    _decode,
    first_bytes=b"\x80(]}cVXSU",
    # Protocols 0 and 1 can be UTF-8, with their numbers in binary and their text escaped.
    may_hide_text=lambda raw: b"\n" in raw and b"p0\n" in raw,
)
