"""Dramatiq's messages, which need no unwrapping and name their task in the body."""

from dashboard.messages.decoders.base import Decoder

DRAMATIQ = Decoder(
    "dramatiq",
    task_name=lambda _, value, headers: isinstance(value, dict) and value.get("actor_name"),
)
