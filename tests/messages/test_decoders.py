"""A decoder that is only added to the list is shown, searched, masked and edited."""

import gzip
import lzma
import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import dashboard.messages
from dashboard.messages.decode import MAX_WRAPPINGS
from dashboard.messages.decoders import DECODERS, base, text
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.show import show
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message


def decode_reversed(body, hints):
    if hints.message.headers.get("reversed") and body.endswith(b"{"):
        return base.Decoded((REVERSED,), body[::-1])
    return None


REVERSED = base.Decoder(
    "reversed",
    decode_reversed,
    wraps=True,
    encode=lambda value, original, hints: text.encode_text(value, original, hints)[::-1],
    may_hide_text=lambda raw: b'"{' in raw,
)
XZ = base.Decoder(
    "xz", compression=base.Compression((b"\xfd7zXZ",), lzma.LZMADecompressor, lzma.LZMAError)
)


@pytest.fixture(scope="module")
def extended():
    """The modules that read the list, imported afresh with two more decoders in it."""
    names = (
        "decode",
        "secret_search",
        "mask",
        "view",
        "show",
        "layers",
        "prefilter",
        "match",
        "edit",
    )
    with (
        patch("dashboard.messages.decoders.DECODERS", (REVERSED, XZ, *DECODERS)),
        patch.dict(sys.modules),
        patch.dict(vars(dashboard.messages)),
    ):
        for name in names:
            sys.modules.pop(f"dashboard.messages.{name}", None)
        modules = {name: import_module(f"dashboard.messages.{name}") for name in names}
    return SimpleNamespace(**modules)


def test_an_encoding_that_a_header_names(extended):
    masks = extended.view.ViewRules(extended.mask.Masks())
    show, search = extended.show.show, extended.match.Search
    body = b'{"order":4711,"token":"hunter2"}'[::-1]
    message = Message(body=body, headers={"reversed": True})
    shown = show(message, masks)
    assert (shown.format, show(Message(body=body), masks).format) == ("reversed+json", "text")
    assert search(None, {"order": "4711"}, masks).matches(message)
    assert not search("hunter2", {}, masks).matches(message)
    edited = extended.edit.edit(message, shown.text.replace("4711", "5"), masks)
    assert edited.body == body.replace(b"1174", b"5")


def test_masks_look_inside_a_compression_once_a_decoder_declares_it(extended):
    harmless, secret = lzma.compress(b"order=4711"), lzma.compress(b"token=hunter2" * 9)
    assert MASK in Masks().apply(harmless)
    assert MASK not in extended.mask.Masks().apply(harmless)
    assert MASK in extended.mask.Masks().apply(secret)


def test_wrappings_are_undone_to_a_stated_depth():
    body = b"{}"
    for depth in range(1, MAX_WRAPPINGS + 2):
        body = gzip.compress(body)
        expected = "gzip+" * min(depth, MAX_WRAPPINGS) + (
            "json" if depth <= MAX_WRAPPINGS else "hex"
        )
        assert show(Message(body=body), ViewRules(Masks())).format == expected
