"""What a decoder declares, and what it returns."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct, field

from dashboard.model.message import Message
from dashboard.model.settings import ProtobufSettings

PARSE_BYTES = 4_000_000  # larger bodies are not parsed, and compressed ones are cut here
MAX_DEPTH = 100  # of lists and mappings within one value
MAX_NESTED = 10_000  # values within one message that are tried for more encodings

Path = tuple[str | int, ...]  # keys and indexes that lead into a value


class Undecodable(Exception):
    """Raised by a decoder for bytes that are of its format, but damaged or beyond a limit.

    Unless another decoder reads them, they are shown as they are, with the reason: a sentence
    such as "The gzip data breaks off." Ordinary text can begin like many formats, so text gets
    the reason only from a decoder that `is_certain`.
    """

    def __init__(self, reason: str, *, is_certain: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.is_certain = reason, is_certain


class Formats(Struct, frozen=True):
    """What the settings say of one queue's bodies."""

    encoding: str | None = None
    protobuf: ProtobufSettings | None = None
    mask: tuple[str, ...] = ()  # the names that they add to those of secrets


class Budget(Struct, gc=False):
    """What is left for one message, so that many small bombs cost no more than a large one."""

    unpacked_bytes: int = PARSE_BYTES
    nested_values: int = MAX_NESTED


class Hints(Struct, frozen=True):
    """All that is known of some bytes, other than the bytes themselves."""

    message: Message = Message()  # that they came in, or the headers of their envelope
    formats: Formats = Formats()
    named: frozenset[str] = frozenset()  # the decoders that headers or settings call for
    charset: str | None = None
    outer: tuple["Decoder", ...] = ()  # the layers that they were found within
    budget: Budget = field(default_factory=Budget)

    @property
    def is_utf_8(self) -> bool:
        """Whether they are text that has been read already, whatever its charset was."""
        return bool(self.outer) and self.outer[-1].gives_text


class Compression(Struct, frozen=True):
    """How masks look inside compressed data, which may lie anywhere in a value, or be damaged."""

    signatures: tuple[bytes, ...]
    # Has `decompress` and `eof`, as zlib's and lzma's do. It lets masks read up to any damage.
    decompressor: Callable[[], Any] | None = None
    error: type[Exception] = Undecodable
    occurs_by_chance: bool = False  # the signatures are so short that random bytes hold them
    unpack: Callable[[bytes, int], bytes] | None = None  # or else: all at once, up to a limit


class Opaque(bytes):
    """Compressed data that could not be read, and has no signature by which masks would know it."""


# What was decoded from within a string. Masks check these as text too, as they would the string.
class NestedDict(dict[str, Any]):
    pass


class NestedList(list[Any]):
    pass


class Decoder(Struct, frozen=True, eq=False):
    """All that showing, searching, masking and editing know of one encoding or envelope."""

    name: str
    # An encoding decodes bytes that came in a message. None means "not mine"; see `Undecodable`.
    decode: Callable[[bytes, Hints], "Decoded | None"] | None = None
    first_bytes: bytes = bytes(range(256))  # `decode` is tried only on bodies that begin so
    wraps: bool = False  # bytes that `decode` gives as its value are decoded in their turn
    gives_text: bool = False  # those bytes are UTF-8
    # For a wrapping that ordinary text may resemble: whether what was found inside proves it.
    is_proved_by: Callable[["Decoded", Hints], bool] | None = None
    only_if_named: bool = False  # it has no signature, so its name must be in `Hints.named`
    # An envelope opens parsed JSON, given a function that decodes the bytes within.
    # One that can be edited leaves them alone, and says where they are with `Decoded.payload`.
    open_envelope: Callable[[Any, Callable[[bytes], "Decoded"]], "Decoded | None"] | None = None
    envelope_key: str | None = None  # `open_envelope` is tried only on objects that have it
    # Writes an edited value, given the bytes that it replaces. Without it, edits are refused.
    encode: Callable[[Any, bytes, Hints], bytes] | None = None
    # The same for a wrapping, which is given the new bytes to go inside it.
    wrap: Callable[[bytes, bytes, Hints], bytes] | None = None
    own_words: str = ""  # what it may show of text in which they are not spelled
    # For a search of raw bytes: a JSON key that shows the envelope, and the key of its base64.
    # The envelope must have the word "base64" or "Base64" in it.
    base64_keys: Mapping[str, str] = {}
    # Whether text may hide other text from that search in some other way. It is asked of every
    # batch, so it must be quick, and never of a JSON object.
    may_hide_text: Callable[[Container[bytes]], bool] | None = None
    # Binary bodies are decoded in full to be searched, unless this quickly gives, for each, bytes
    # that spell every word that would be shown. Those are looked into in turn. None: it cannot.
    # It stops early once it has given more than so many bytes.
    as_searched: Callable[[Sequence[bytes], int], Sequence[bytes | None]] | None = None
    roots: Callable[[Any], Iterable[Any]] = lambda _: ()  # where else a field path may begin
    # Asked of every message, with the decoder that read it, and its masked value and headers.
    task_name: Callable[["Decoder", Any, dict[str, Any]], object] | None = None
    # Asked of every edit, with the message before and after: new values for headers that repeat
    # its body.
    renewed_headers: Callable[[Message, Message, "Decode"], dict[str, str]] | None = None
    retry_times: tuple[str, ...] = ()  # fields in which a retry writes a new time
    compression: Compression | None = None
    has_legible_names: bool = False  # binary, so masks look for secrets' names in its bytes


def one_by_one(
    read: Callable[[bytes], bytes | None], bodies: Sequence[bytes], room: int
) -> list[bytes | None]:
    """A `Decoder.as_searched`, given what does the same for one body."""
    inners = []
    for body in bodies:
        inners.append(inner := read(body))
        if inner and (room := room - len(inner)) < 0:
            break
    return inners


BINARY = Decoder("hex")
_name_of = attrgetter("name")


class Payload(Struct, frozen=True):
    """Where an envelope keeps the bytes that it carries, and what it says of them."""

    key: str
    labels: Message  # with only headers and properties
    is_base64: bool = False


class Decoded(Struct, frozen=True):
    layers: tuple[Decoder, ...]  # outermost first
    value: Any  # JSON values, with `Raw` for fractions and `bytes` for what is not text
    note: str | None = None
    parts: dict[Path, "Part"] = {}  # the values within it that were decoded in their turn
    payload: Payload | None = None
    unwrapped: bytes | None = None  # what the last layer read, if there are several

    @property
    def format(self) -> str:
        """For people to read, as in gzip+json."""
        return "+".join(map(_name_of, self.layers))

    @property
    def is_editable(self) -> bool:
        if self.payload and not self.parts[(self.payload.key,)].decoded.is_editable:
            return False
        return all(map(_is_writable, self.layers))


Decode = Callable[[Message], Decoded]


def _is_writable(layer: Decoder) -> bool:
    return bool(layer.encode or layer.wrap)


class Part(Struct, frozen=True):
    """A stream field, an envelope's payload or a nested value, with what it was decoded from."""

    source: bytes | str
    decoded: Decoded
    hints: Hints

    @property
    def raw(self) -> bytes:
        return self.source.encode() if isinstance(self.source, str) else self.source
