"""Turn a body, or the fields of a stream entry, into a value, within bounds of size and depth."""

from typing import Any

from dashboard.messages.decoders import DECODERS
from dashboard.messages.decoders.base import Context, Decoded, Decoder, Decoders
from dashboard.model.message import Message
from dashboard.model.names import to_text

_STREAM_FIELDS = Decoder("fields", roots=dict.values)
decode = Context(DECODERS, Message()).decode  # for bytes that belong to no message


def decode_message(message: Message, decoders: Decoders = DECODERS) -> Decoded:
    context = Context(decoders, message)
    if not message.fields:
        return context.decode(message.body)
    fields: dict[str, Any] = {}
    note = None
    for raw_name, raw in message.fields:
        name = to_text(raw_name)
        while name in fields:  # Redis lets an entry repeat a name
            name += " (again)" if len(name) < 200 else f" ({len(fields)})"
        decoded = context.decode(raw)
        fields[name] = decoded.value
        note = note or decoded.note
    return Decoded((_STREAM_FIELDS,), fields, note)
