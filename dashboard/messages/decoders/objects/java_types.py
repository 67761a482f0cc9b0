"""The JDK's collections, numbers and times as plain values, from their serialized forms."""

import struct
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from io import BytesIO
from typing import Any

from dashboard.messages.decoders.objects.graph import Budget, Node
from dashboard.messages.decoders.objects.unnamed import Unnamed
from dashboard.messages.secret_names import SecretNames

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_NUMBER_BYTES = 500
_IMMUTABLE_MAP = 3  # the tag of what `Map.of` makes


class Block(bytes):
    """Primitive values that a class wrote for itself."""

    __slots__ = ()


def _in(package: str, names: str) -> frozenset[str]:
    return frozenset(f"java.{package}.{name}" for name in names.split())


_BOXES = _in("lang", "Boolean Byte Character Double Float Integer Long Short") | _in(
    "util.concurrent.atomic", "AtomicInteger AtomicLong"
)
_LISTS = _in("util", "ArrayList LinkedList ArrayDeque PriorityQueue HashSet TreeSet CollSer")
_LISTS |= _in("util.concurrent", "CopyOnWriteArrayList")
_MAPS = _in("util", "HashMap TreeMap Hashtable IdentityHashMap EnumMap")
_MAPS |= _in("util.concurrent", "ConcurrentHashMap")
# The field in which each of these wrappers keeps its content.
_WRAPPERS = {
    "java.util.Arrays$ArrayList": "a",
    "java.util.EnumSet$SerializationProxy": "elements",
    "java.util.Collections$UnmodifiableCollection": "c",
    "java.util.Collections$SynchronizedCollection": "c",
    "java.util.Collections$UnmodifiableMap": "m",
    "java.util.Collections$SynchronizedMap": "m",
    "java.net.URI": "string",
    "java.util.Currency": "currencyCode",
    **dict.fromkeys(_BOXES, "value"),
}


def describe(
    node: Node, lineage: list[str], written: list[Any], names: SecretNames, budget: Budget
) -> None:
    """Completes an object, given the classes that it descends from and what they wrote."""
    fields, plain = dict(node.pairs), None
    objects = [each for each in written if not isinstance(each, Block)]
    block = b"".join(each for each in written if isinstance(each, Block))
    with suppress(
        ValueError, ArithmeticError, LookupError, TypeError, AttributeError, struct.error
    ):
        for name in lineage:
            if plain is None and name.startswith("java."):
                plain = _collection(name, fields, objects, budget)
                plain = _scalar(name, fields, block) if plain is None else plain
    if plain is not None and node.class_name.startswith("java."):
        node.stands_for = plain
    elif isinstance(plain, Node) and plain.stands_for is None:
        node.pairs += plain.pairs[: len(objects)]
    elif plain is not None:
        node.pairs.append(("value", plain))
    elif written:
        # A name among the primitives may label any of the objects that were written with them.
        key = "secret data" if names.are_in_binary(block) else Unnamed("data")
        node.pairs.append((key, written))


def _collection(name: str, fields: dict[str, Any], objects: list[Any], budget: Budget) -> Any:
    if name in _MAPS or (name == "java.util.CollSer" and fields["tag"] & 0xFF == _IMMUTABLE_MAP):
        pairs = zip(objects[::2], objects[1::2], strict=True)
        return Node("", (pair for pair in pairs if pair != (None, None)))  # which marks an end
    if name in _LISTS:
        return objects[1:] if name == "java.util.TreeSet" else objects  # after its comparator
    if name in _WRAPPERS:
        return fields[_WRAPPERS[name]]
    match name.removeprefix("java.util.").removeprefix("Collections$"):
        case "Vector":
            elements = fields["elementData"].stands_for[: fields["elementCount"]]
            budget.spend(len(elements))
            return elements
        case "EmptyList" | "EmptySet":
            return []
        case "SingletonList" | "SingletonSet":
            return [fields["element"]]
        case "EmptyMap" | "SingletonMap":
            return Node("", [(fields["k"], fields["v"])] if fields else ())
    return None


def _scalar(name: str, fields: dict[str, Any], block: bytes) -> Any:
    match name:
        case "java.math.BigInteger" if len(fields["magnitude"].stands_for) < _MAX_NUMBER_BYTES:
            size = int.from_bytes(fields["magnitude"].stands_for)
            return -size if fields["signum"] < 0 else size
        case "java.math.BigDecimal":
            return str(Decimal(f"{fields['intVal'].stands_for:d}E{-fields['scale']:d}"))
        case "java.util.UUID":
            halves = struct.pack(">qq", fields["mostSigBits"], fields["leastSigBits"])
            return str(uuid.UUID(bytes=halves))
        case "java.util.Date":
            (milliseconds,) = struct.unpack(">q", block)
            if "nanos" in fields:  # a Timestamp, which keeps the fraction of a second there
                return _instant(milliseconds // 1000, fields["nanos"])
            return _instant(milliseconds // 1000, milliseconds % 1000 * 1_000_000)
        case "java.time.Ser":
            stream = BytesIO(block[1:])
            return "".join(part(stream) for part in _TIME_PARTS[block[0]])
    return None


def _read(stream: BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _instant(seconds: int, nanoseconds: int) -> str:
    moment = _EPOCH + timedelta(seconds=seconds, microseconds=nanoseconds // 1000)
    precision = "milliseconds" if nanoseconds and not nanoseconds % 1_000_000 else "auto"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def _duration(stream: BytesIO) -> str:
    seconds, nanoseconds = _read(stream, ">qi")
    return f"PT{(seconds + Decimal(nanoseconds) / 10**9):f}S"


def _date(stream: BytesIO) -> str:
    return date(*_read(stream, ">ibb")).isoformat()


def _time(stream: BytesIO) -> str:
    """Parts that are zero are left off the end, and the last one written is then inverted."""
    parts = []
    for _ in range(3):
        (part,) = _read(stream, ">b")
        parts.append(~part if part < 0 else part)
        if part < 0:
            return time(*parts).isoformat()
    return time(*parts).replace(microsecond=_read(stream, ">i")[0] // 1000).isoformat()


def _offset(stream: BytesIO) -> str:
    (quarters,) = _read(stream, ">b")
    seconds = _read(stream, ">i")[0] if quarters == 127 else quarters * 900
    return time(tzinfo=timezone(timedelta(seconds=seconds))).isoformat().removeprefix("00:00:00")


def _region(stream: BytesIO) -> str:
    return stream.read(_read(stream, ">H")[0]).decode()


def _zone(stream: BytesIO) -> str:
    return f"[{_region(stream)}]" if stream.read(1) == b"\7" else ""


_DATE_TIME = (_date, lambda _: "T", _time)
# By the number that `java.time.Ser` gives each type.
_TIME_PARTS: dict[int, tuple[Callable[[BytesIO], str], ...]] = {
    1: (_duration,),
    2: (lambda stream: _instant(*_read(stream, ">qi")),),
    3: (_date,),
    4: (_time,),
    5: _DATE_TIME,
    6: (*_DATE_TIME, _offset, _zone),
    7: (_region,),
    8: (_offset,),
    9: (_time, _offset),
    10: (*_DATE_TIME, _offset),
}
