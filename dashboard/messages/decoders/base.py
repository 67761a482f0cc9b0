"""What a decoder declares, and how a list of decoders is applied to a body."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from msgspec import Struct

from dashboard.model.message import Message

PARSE_BYTES = 4_000_000  # larger bodies are not parsed, and compressed ones are cut here
MAX_DEPTH = 100  # of lists and mappings within one value
MAX_WRAPPINGS = 3  # of compressions and envelopes around one body


class Compression(Struct, frozen=True):
    """How masks look inside compressed data, which may lie anywhere in a value, or be damaged."""

    signatures: tuple[bytes, ...]
    decompressor: Callable[[], Any]  # has `decompress` and `eof`, as zlib's and lzma's do
    error: type[Exception]
    occurs_by_chance: bool = False  # the signatures are so short that random bytes hold them


class Decoder(Struct, frozen=True, eq=False):
    """All that showing, searching, masking and editing know of one encoding or envelope."""

    name: str
    # An encoding decodes bytes, and an envelope parsed JSON. None means "not mine".
    decode: Callable[[bytes, "Context"], "Decoded | None"] | None = None
    open_envelope: Callable[[Any, "Context"], "Decoded | None"] | None = None
    first_bytes: bytes = bytes(range(256))  # `decode` is tried only on bodies that begin so
    wraps: bool = False  # it calls `Context.decode_inner`
    # Writes an edited value, given the bytes that it replaces. Without it, edits are refused.
    encode: Callable[[Any, bytes, "Context"], bytes] | None = None
    # Whether UTF-8 data may hold text that a search of its raw bytes would miss.
    # Data that is not UTF-8 is always decoded to be searched.
    may_hide_text: Callable[[bytes], bool] | None = None
    roots: Callable[[Any], Iterable[Any]] = lambda _: ()  # where else a field path may begin
    # Asked of every message, with the decoder that read it, and its masked value and headers.
    task_name: Callable[["Decoder", Any, dict[str, Any]], object] | None = None
    retry_times: tuple[str, ...] = ()  # fields in which a retry writes a new time
    compression: Compression | None = None
    has_legible_names: bool = False  # binary, so masks look for secrets' names in its bytes


BINARY = Decoder("hex")
_name_of, _encoder_of = attrgetter("name"), attrgetter("encode")


class Decoded(Struct, frozen=True):
    layers: tuple[Decoder, ...]  # outermost first
    value: Any  # JSON values, with `Raw` for fractions and `bytes` for what is not text
    note: str | None = None

    @property
    def format(self) -> str:
        """For people to read, as in gzip+json."""
        return "+".join(map(_name_of, self.layers))

    @property
    def is_editable(self) -> bool:
        return all(map(_encoder_of, self.layers))


class Decoders:
    """An ordered list of decoders, indexed so that a body meets only those that may want it."""

    def __init__(self, *ordered: Decoder) -> None:
        self.ordered = ordered
        self.envelopes = [(each, each.open_envelope) for each in ordered if each.open_envelope]
        self.task_names = [each.task_name for each in ordered if each.task_name]
        self.by_first_byte = [
            [(each, each.decode) for each in ordered if each.decode and byte in each.first_bytes]
            for byte in range(256)
        ]


class Context(Struct, frozen=True):
    """Where a body was found: in which message, and within how many wrappings."""

    decoders: Decoders
    message: Message
    wrappings: int = 0

    def decode(self, body: bytes) -> Decoded:
        candidates = self.decoders.by_first_byte[body[0] if body else 0]
        return self._first_to_decode(candidates, body) or Decoded((BINARY,), body)

    def decode_inner(self, body: bytes) -> Decoded:
        return Context(self.decoders, self.message, self.wrappings + 1).decode(body)

    def open_envelope(self, value: Any) -> Decoded | None:
        return self._first_to_decode(self.decoders.envelopes, value)

    def _first_to_decode(self, candidates: list[tuple[Decoder, Any]], data: Any) -> Decoded | None:
        for decoder, decode in candidates:
            if self.wrappings < MAX_WRAPPINGS or not decoder.wraps:
                decoded: Decoded | None = decode(data, self)
                if decoded:
                    return decoded
        return None
