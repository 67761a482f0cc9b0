"""The figures of up to 1,024 queues or groups over one period: an array for each figure.

On disk a column is split into planes: the first byte of every value, then the second, and so on.
Most planes hold one byte repeated, and the others compress far better apart than interleaved.
"""

import sys
import zlib
from array import array
from collections.abc import Sequence
from functools import reduce
from operator import or_, xor
from typing import Any

import msgspec

BLOCK_SIZE = 1024
# Counts are kept plus one, so that 0 is unknown. An unknown measure is minus infinity.
BACKLOG, IN_FLIGHT, FLAGS, LENGTH, CONSUMERS = range(COUNTS := 5)
IN_RATE, OUT_RATE, NET_RATE, WAITING_AGE, PENDING_AGE = range(COUNTS, COLUMNS := 10)
CHART_COLUMNS = 2  # the first ones
UNKNOWN_MEASURE = float("-inf")
_WORTH_COMPRESSING = 32  # bytes
_RAW_DEFLATE = -15

Block = tuple["array[Any]", ...]
# The number of slots, and each column's planes. An int is a plane of that byte alone.
_stored = msgspec.msgpack.Decoder(tuple[int, list[list[int | bytes]]])


def merged(blocks: Sequence[Block]) -> Block:
    """Each figure's peak, and every flag that was ever set."""
    return tuple(
        _merged_column(column, values) for column, values in enumerate(zip(*blocks, strict=True))
    )


def _merged_column(column: int, values: Sequence["array[Any]"]) -> "array[Any]":
    if all(each is values[0] for each in values):
        return values[0]
    size = max(map(len, values))
    unknown = array(values[0].typecode, [0 if column < COUNTS else UNKNOWN_MEASURE])
    distinct = [
        each + unknown * (size - len(each)) for each in {bytes(v): v for v in values}.values()
    ]
    if len(distinct) == 1:
        return distinct[0]
    if column == FLAGS:
        return reduce(lambda a, b: array("q", map(or_, a, b)), distinct)
    if len(distinct) == 2:  # as at every poll, where this takes half the time of `max`
        return array(unknown.typecode, [a if a > b else b for a, b in zip(*distinct, strict=True)])
    return array(unknown.typecode, map(max, *distinct))


def encoded(block: Block, *, rounded: bool = False) -> bytes:
    """`rounded` keeps rates and ages to within 1%, in a third of the space. Counts stay exact."""
    columns = _length_toggled(block)
    if rounded:
        columns = (*columns[:COUNTS], *map(_rounded, columns[COUNTS:]))
    return msgspec.msgpack.encode((len(block[0]), list(map(_planes, columns))))


def decoded(data: bytes, columns: int = COLUMNS) -> Block:
    """Only the first `columns`."""
    size, stored = _stored.decode(data)
    return _length_toggled(
        tuple(_column("q" if n < COUNTS else "f", size, p) for n, p in enumerate(stored[:columns]))
    )


def _length_toggled(block: Block) -> Block:
    """A length is mostly the backlog or near it, so only the bits that differ are stored."""
    if len(block) <= LENGTH:
        return block
    length = array("q", map(xor, block[LENGTH], block[BACKLOG]))
    return (*block[:LENGTH], length, *block[LENGTH + 1 :])


def _rounded(column: "array[float]") -> "array[int]":
    """The bits of each float, to seven significant ones."""
    return array("I", [(bits + 0x1_0000) & 0xFFFE_0000 for bits in array("I", bytes(column))])


def _planes(column: "array[Any]") -> list[int | bytes]:
    raw, width = bytes(column), column.itemsize
    return [_packed(raw[offset::width]) for offset in _lowest_first(width)]


def _packed(plane: bytes) -> int | bytes:
    if plane.count(plane[0]) == len(plane):
        return plane[0]
    if len(plane) < _WORTH_COMPRESSING:
        return plane
    deflate = zlib.compressobj(1, wbits=_RAW_DEFLATE, strategy=zlib.Z_RLE)
    return min(plane, deflate.compress(plane) + deflate.flush(), key=len)


def _column(typecode: str, size: int, planes: list[int | bytes]) -> "array[Any]":
    width = len(planes)
    raw = bytearray(size * width)
    for offset, plane in zip(_lowest_first(width), planes, strict=True):
        if isinstance(plane, bytes):
            is_plain = len(plane) == size
            raw[offset::width] = plane if is_plain else zlib.decompress(plane, _RAW_DEFLATE, size)
        elif plane:
            raw[offset::width] = bytes([plane]) * size
    return array(typecode, raw)


def _lowest_first(width: int) -> range:
    return range(width) if sys.byteorder == "little" else range(width - 1, -1, -1)
