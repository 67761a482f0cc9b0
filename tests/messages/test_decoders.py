"""A decoder that is only added to the list is shown, searched, masked and edited."""

import gzip
import lzma

from dashboard.messages.decoders import DECODERS
from dashboard.messages.decoders.base import MAX_WRAPPINGS, Compression, Decoded, Decoder, Decoders
from dashboard.messages.edit import edit
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.match import Search
from dashboard.messages.view import show
from dashboard.model.message import Message


def decode_reversed(body, context):
    if context.message.headers.get("reversed") and body.endswith(b"{"):
        inner = context.decode_inner(body[::-1])
        return Decoded((REVERSED, *inner.layers), inner.value)
    return None


REVERSED = Decoder(
    "reversed",
    decode_reversed,
    wraps=True,
    encode=lambda value, original, context: (
        context.decode(original[::-1]).layers[0].encode(value, original[::-1], context)[::-1]
    ),
    may_hide_text=lambda raw: b'"{' in raw,
)
XZ = Decoder("xz", compression=Compression((b"\xfd7zXZ",), lzma.LZMADecompressor, lzma.LZMAError))
MASKS = Masks(decoders=Decoders(REVERSED, XZ, *DECODERS.ordered))


def test_an_encoding_that_a_header_names():
    body = b'{"order":4711,"token":"hunter2"}'[::-1]
    message = Message(body=body, headers={"reversed": True})
    shown = show(message, MASKS)
    assert (shown.format, show(Message(body=body), MASKS).format) == ("reversed+json", "text")
    assert Search(None, {"order": "4711"}, MASKS).matches(message)
    assert not Search("hunter2", {}, MASKS).matches(message)
    assert edit(message, shown.text.replace("4711", "5"), MASKS).body == body.replace(b"1174", b"5")


def test_masks_look_inside_a_compression_once_a_decoder_declares_it():
    harmless, secret = lzma.compress(b"order=4711"), lzma.compress(b"token=hunter2" * 9)
    assert MASK in Masks().apply(harmless)
    assert MASK not in MASKS.apply(harmless)
    assert MASK in MASKS.apply(secret)


def test_wrappings_are_undone_to_a_stated_depth():
    body = b"{}"
    for depth in range(1, MAX_WRAPPINGS + 2):
        body = gzip.compress(body)
        expected = "gzip+" * depth + "json" if depth <= MAX_WRAPPINGS else "gzip+gzip+gzip+hex"
        assert show(Message(body=body), MASKS).format == expected
