"""Compressions. None is ever unpacked further than the message's budget allows."""

import bz2
import codecs
import gzip
import lzma
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import accumulate, pairwise
from typing import Any

from zlib_ng import gzip_ng, zlib_ng

from dashboard.messages.decoders.base import (
    BINARY,
    PARSE_BYTES,
    Compression,
    Decoded,
    Decoder,
    Hints,
    Opaque,
    Undecodable,
    one_by_one,
)
from dashboard.messages.decoders.text import UNREAD_TEXT, has_controls

# Gives at most `limit` bytes, and exactly that many if there may be more.
Unpack = Callable[[bytes, int], bytes]

_TOO_LARGE = f"Undecodable: The message unpacks to more than {PARSE_BYTES // 1_000_000} MB."
_LEAST_COST = 400  # of beginning to unpack, counted in bytes, so that tiny ones are limited too
_SEARCHED_BYTES = 1_000_000  # a larger body is searched by itself
_FIRST_BUFFER = 16_384
_STEP = 65_536
_XZ_MEMORY = 70_000_000  # enough for `xz -9`
_XERIAL = b"\x82SNAPPY\x00"
_XERIAL_HEADER, _XERIAL_BLOCK = 16, 32_768
_EITHER_HEADER = zlib.MAX_WBITS | 32  # gzip's or zlib's, which is checked
_inflater = partial(zlib.decompressobj, _EITHER_HEADER)


class _Damaged(Undecodable):
    def __init__(self, spent: int, problem: str = "is damaged or breaks off") -> None:
        super().__init__(problem)
        self.spent = spent  # the most that may have been unpacked before the damage


def _streamed(decompressor: Callable[[], Any], body: bytes, limit: int) -> bytes:
    """With the standard library. Several streams may follow one another, as in gzip's members."""
    unpacked, stream, rest = bytearray(), decompressor(), body
    streams_left = 1000
    while len(unpacked) < limit:
        room = min(_STEP, limit - len(unpacked))
        try:
            piece = stream.decompress(rest, room)
        except (zlib.error, lzma.LZMAError, OSError):
            raise _Damaged(len(unpacked), "is damaged") from None
        unpacked += piece
        rest = getattr(stream, "unconsumed_tail", b"")  # only zlib hands its input back
        if stream.eof:
            stream, rest, streams_left = decompressor(), stream.unused_data, streams_left - 1
            if not rest.strip(b"\0\r\n"):
                break
            if not streams_left:
                raise _Damaged(limit, "has too many members")
        elif len(piece) < room:
            raise _Damaged(len(unpacked), "breaks off")
    return bytes(unpacked)


_inflate = partial(_streamed, _inflater)


def _cramjam() -> Any:
    """It takes over a megabyte, and most queues never hold one of its formats."""
    import cramjam

    return cramjam


def _buffered(decompress_into: Callable[[Any, Any], int], body: bytes, limit: int) -> bytes:
    """With cramjam, whose only bound is the size of the buffer that it is given."""
    size = max(_FIRST_BUFFER, 4 * len(body))
    while True:
        buffer = bytearray(min(size, limit))
        try:
            return bytes(memoryview(buffer)[: decompress_into(body, buffer)])
        except _cramjam().DecompressionError as error:
            if "write whole buffer" not in str(error):
                raise _Damaged(len(buffer)) from None
        if size >= limit:
            return bytes(buffer)
        size *= 8


def _brotli(body: bytes, limit: int) -> bytes:
    # Standard brotli never begins so. cramjam would take it for a window of up to 1 GB.
    if body and body[0] & 0x7F == 0x11:
        raise _Damaged(0, "asks for too large a window")
    return _buffered(_cramjam().brotli.decompress_into, body, limit)


def _raw_snappy(body: bytes, limit: int) -> bytes:
    size = 0
    try:
        if (size := _cramjam().snappy.decompress_raw_len(body)) >= limit:
            raise _Damaged(0, "is damaged, or unpacks to too much")
        return bytes(_cramjam().snappy.decompress_raw(body))
    except _cramjam().DecompressionError:
        raise _Damaged(size) from None


def _xerial_snappy(body: bytes, limit: int) -> bytes:
    """snappy-java's framing: a header, and then raw blocks that each follow their length."""
    unpacked, place, blocks = bytearray(), _XERIAL_HEADER, 0
    if len(body) <= place:
        raise _Damaged(0, "breaks off")
    while place < len(body):
        end = place + 4 + int.from_bytes(body[place : place + 4])
        if end > len(body) or end == place + 4 or blocks * _LEAST_COST > limit:
            raise _Damaged(max(len(unpacked), blocks * _LEAST_COST))
        try:
            unpacked += _raw_snappy(body[place + 4 : end], limit - len(unpacked))
        except _Damaged as error:
            raise _Damaged(len(unpacked) + error.spent, error.reason) from None
        place, blocks = end, blocks + 1
    return bytes(unpacked)


def _to_xerial(data: bytes) -> bytes:
    def pieces() -> Iterator[bytes]:
        yield _XERIAL + (1).to_bytes(4) * 2  # its version, and the oldest that can read it
        for at in range(0, len(data) or 1, _XERIAL_BLOCK):
            block = bytes(_cramjam().snappy.compress_raw(data[at : at + _XERIAL_BLOCK]))
            yield len(block).to_bytes(4) + block

    return b"".join(pieces())


def _start_only(decoder: Decoder, start: bytes) -> Decoded:
    """What was unpacked before the limit can still be read and searched as text."""
    note = f"{_TOO_LARGE} Only its start is shown."
    try:
        if not has_controls(start):
            return Decoded((decoder, UNREAD_TEXT), codecs.utf_8_decode(start)[0], note)
    except UnicodeDecodeError:
        pass
    return Decoded((decoder, BINARY), start, note)


def _declare(
    name: str,
    unpack: Unpack,
    pack: Callable[[bytes], Any],
    *signatures: bytes,
    masks: Compression | None = None,
) -> Decoder:
    def decode(body: bytes, hints: Hints) -> Decoded | None:
        if signatures and not body.startswith(signatures):
            return None
        unread = Decoded((BINARY,), Opaque(body), _TOO_LARGE)
        budget, limit = hints.budget, hints.budget.unpacked_bytes + 1
        if limit <= _LEAST_COST:
            return None if _is_text(body) else unread
        try:
            unpacked = unpack(body, limit)
        except _Damaged as error:
            budget.unpacked_bytes -= max(error.spent, _LEAST_COST)
            reason = f"The {name} data {error.reason}."
            if signatures or _is_text(body):
                raise Undecodable(reason) from None
            return Decoded(unread.layers, unread.value, f"Undecodable: {reason}")
        budget.unpacked_bytes -= max(len(unpacked), _LEAST_COST)
        if len(unpacked) == limit:
            return _start_only(decoder, unpacked)
        # Single letters and digits are valid, empty brotli.
        return Decoded((decoder,), unpacked) if unpacked or signatures else None

    read = partial(_inflated if unpack is _inflate else partial(_as_searched, unpack), signatures)
    decoder = Decoder(
        name,
        decode,
        first_bytes=bytes(each[0] for each in signatures) or BINARY.first_bytes,
        wraps=True,
        only_if_named=not signatures,
        wrap=lambda inner, original, hints: bytes(pack(inner)),
        compression=masks,
        as_searched=partial(_gunzipped if name == "gzip" else one_by_one, read),
    )
    return decoder


def _as_searched(unpack: Unpack, signatures: tuple[bytes, ...], body: bytes) -> bytes | None:
    """What cannot be read comes out as zeros: binary, and as large as the work that it took."""
    if not body.startswith(signatures):
        return None
    try:
        unpacked = unpack(body, _SEARCHED_BYTES)
    except _Damaged as error:
        return bytes(error.spent + 1)
    return unpacked if len(unpacked) < _SEARCHED_BYTES else bytes(_SEARCHED_BYTES)


def _inflated(signatures: tuple[bytes, ...], body: bytes) -> bytes | None:
    """As `_as_searched`. Nearly every body is one small, sound stream, which needs no loop."""
    stream = zlib.decompressobj(_EITHER_HEADER)
    with suppress(zlib.error):
        unpacked = stream.decompress(body, _STEP)
        if stream.eof and not stream.unused_data:
            return unpacked
    return _as_searched(_inflate, signatures, body)


def _gunzipped(
    read: Callable[[bytes], bytes | None], bodies: Sequence[bytes], room: int
) -> list[bytes | None]:
    """Joined, they are the members of one file, each of which ends in the size that it unpacks to.

    That saves setting up a decompressor for each, which is a third of the work for small ones.
    """
    with suppress(struct.error, OSError, EOFError, OverflowError, zlib_ng.error):
        sizes = struct.unpack(f"<{len(bodies)}I", b"".join([each[-4:] for each in bodies]))
        ends = list(accumulate(sizes, initial=0))
        if ends[-1] <= min(room, _SEARCHED_BYTES):
            with gzip_ng.GzipNGFile(fileobj=BytesIO(b"".join(bodies))) as file:
                unpacked = file.read(ends[-1] + 1)
            if len(unpacked) == ends[-1]:
                return [unpacked[start:end] for start, end in pairwise(ends)]
    return one_by_one(read, bodies, room)


def _is_text(body: bytes) -> bool:
    head = body[:4096]
    return not has_controls(head) and not re.search("\ufffd.", head.decode(errors="replace"))


def _from_zlib(name: str, pack: Callable[[bytes], bytes], *signatures: bytes) -> Decoder:
    masks = Compression(signatures, _inflater, zlib.error, occurs_by_chance=name == "zlib")
    return _declare(name, _inflate, pack, *signatures, masks=masks)


def _bounded(name: str, unpack: Unpack, pack: Callable[[bytes], Any], signature: bytes) -> Decoder:
    return _declare(name, unpack, pack, signature, masks=Compression((signature,), unpack=unpack))


def _from_cramjam(name: str, signature: bytes) -> Decoder:
    def unpack(body: bytes, limit: int) -> bytes:
        return _buffered(getattr(_cramjam(), name).decompress_into, body, limit)

    return _bounded(name, unpack, lambda data: getattr(_cramjam(), name).compress(data), signature)


GZIP = _from_zlib("gzip", partial(gzip.compress, mtime=0), b"\x1f\x8b\x08")
ZLIB = _from_zlib("zlib", zlib.compress, b"x\x01", b"x^", b"x\x9c", b"x\xda")
WITH_SIGNATURES = (
    GZIP,
    ZLIB,
    _from_cramjam("zstd", b"(\xb5/\xfd"),
    _from_cramjam("lz4", b'\x04"M\x18'),
    _from_cramjam("snappy", b"\xff\x06\x00\x00sNaPpY"),
    _bounded("snappy", _xerial_snappy, _to_xerial, _XERIAL),
    _declare(
        "bzip2",
        partial(_streamed, bz2.BZ2Decompressor),
        bz2.compress,
        *(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    ),
    _declare(
        "xz",
        partial(_streamed, partial(lzma.LZMADecompressor, memlimit=_XZ_MEMORY)),
        lzma.compress,
        b"\xfd7zXZ",
    ),
)
WITHOUT_SIGNATURES = (
    _declare("brotli", _brotli, lambda data: _cramjam().brotli.compress(data, level=5)),
    _declare("snappy", _raw_snappy, lambda data: _cramjam().snappy.compress_raw(data)),
    _declare(
        "deflate",
        partial(_streamed, partial(zlib.decompressobj, -zlib.MAX_WBITS)),
        partial(zlib.compress, wbits=-zlib.MAX_WBITS),
    ),
)
