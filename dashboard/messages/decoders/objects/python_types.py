"""What a pickle's calls would make, described without making them."""

import datetime
import uuid
from contextlib import suppress
from typing import Any

from dashboard.messages.decoders.objects.graph import DAMAGED, Budget, Node, Unreadable
from dashboard.messages.decoders.objects.unnamed import Unnamed

_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}  # as protocols before 3 name them
_MAPPINGS = ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
# The arguments of these are a path or a model's name.
_WITHOUT_SECRETS = ("pathlib.", "django.db.models.base.model_unpickle")
ARGS, _STATE = Unnamed("args"), Unnamed("state")
_TIMES = {f"datetime.{k.__name__}": k for k in (datetime.datetime, datetime.date, datetime.time)}


class Global(str):
    """The name of a class or function."""

    __slots__ = ()


def called(function: Any, arguments: Any, budget: Budget) -> Any:
    if not isinstance(function, Global):  # such as a method that `getattr` gave
        return Node("", [("function", function), (ARGS, arguments)])
    module, dot, rest = function.partition(".")
    name = _MODULES.get(module, module) + dot + rest
    match name, arguments:
        case "_codecs.encode", (str(text), "latin1"):
            budget.spend(len(text) // 50)
            return text.encode("latin-1")
        case "copyreg._reconstructor", (Global() as kind, _, state):
            return _instance(kind, () if state is None else (state,))
        case "copyreg.__newobj__", (Global() as kind, *_):
            budget.spend(len(arguments))
            return created(kind, arguments[1:])
        case "builtins.getattr", (Global() as kind, str(member)):  # a method, or an enum's member
            return Global(f"{kind[:200]}.{member[:200]}")
        case "builtins.set" | "builtins.frozenset" | "builtins.bytearray", (content,):
            return content
        case "builtins.bytes" | "builtins.bytearray", ():
            return b""
        case "collections.deque", () | ([], _):
            return []
        case _, () | (Global(),) | (None,) if name in _MAPPINGS:
            return Node()
    return _instance(name, arguments)


def created(name: str, arguments: Any) -> Node:
    """By `__new__`, as a named tuple is. Unlike an enum's member, its one value is a field."""
    key = "args" if name.startswith(_WITHOUT_SECRETS) else ARGS
    return Node(name, [(key, arguments)] if arguments else ())


def _instance(name: str, arguments: Any) -> Node:
    node = created(name, arguments)
    with suppress(ValueError, TypeError, OverflowError):
        node.stands_for = _plain(name, arguments)
    return node


def _plain(name: str, arguments: Any) -> Any:
    match name, arguments:
        case _, (bytes(packed),) | (bytes(packed), _) if name in _TIMES:
            kind: Any = _TIMES[name]
            zone = arguments[-1].stands_for if isinstance(arguments[-1], Node) else ""
            return kind(packed).isoformat() + (zone[:64] if zone else "")
        case "datetime.timedelta", (int(days), int(seconds), int(microseconds)):
            return datetime.timedelta(days, seconds, microseconds).total_seconds()
        case "datetime.timezone", (Node(stands_for=float(seconds)), *_):
            zone = datetime.timezone(datetime.timedelta(seconds=seconds))
            return datetime.time(tzinfo=zone).isoformat().removeprefix("00:00:00")
        case "pytz._UTC", ():
            return "+00:00"
        case "zoneinfo.ZoneInfo._unpickle" | "pytz._p", (str(key), *_):
            return f"[{key[:60]}]"
        case "collections.Counter", (Node() as counts,):
            return counts
        case _, (str() | int() | float() as only,):  # an enum's member, a Decimal and the like
            short = name.rpartition(".")[2]
            if short[:1].isupper() and not short.endswith(("Error", "Exception")):
                return only
    return None


def add_pairs(target: Node, flat: list[Any]) -> Node:
    target.pairs += zip(flat[::2], flat[1::2], strict=True)
    target.stands_for = None
    return target


def add_items(target: Any, items: list[Any]) -> Any:
    if isinstance(target, Node):  # a subclass of list
        return add_pairs(target, ["items", items])
    if not isinstance(target, list):
        raise Unreadable(DAMAGED)
    target += items
    return target


def set_state(target: Any, state: Any, budget: Budget) -> Any:
    if not isinstance(target, Node):
        return Node("", [("value", target), (_STATE, state)])
    match state:
        case Node(class_name=""):
            parts = [state]
        case (Node(class_name="") | None as fields, Node(class_name="") as slots):
            parts = [fields or Node(), slots]
        case _:
            return add_pairs(target, [_STATE, state])
    target.stands_for = None
    for part in parts:
        match part.pairs:
            case [("__dict__", Node(class_name="") as inner), *rest]:  # as pydantic writes it
                pairs = [*inner.pairs, *rest]
            case [("int", int(number)), *_] if target.class_name == "uuid.UUID":
                pairs, target.stands_for = [], str(uuid.UUID(int=number))
            case _:
                pairs = part.pairs
        budget.spend(len(pairs))
        target.pairs += pairs
    return target
