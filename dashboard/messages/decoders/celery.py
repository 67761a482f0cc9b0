"""Celery's messages. On Redis, kombu puts the headers and a base64 body in a JSON envelope.

The headers repeat the arguments in `argsrepr` and `kwargsrepr`, which are masked as any text is.
"""

from typing import Any

from dashboard.messages.decoders.base import Decoded, Decoder, Payload
from dashboard.messages.decoders.celery_reprs import renewed_reprs
from dashboard.messages.decoders.text import encode_text
from dashboard.model.message import Message


def _open(value: Any, _: object) -> Decoded | None:
    match value:
        case {"body": str(), "properties": {"body_encoding": "base64"}}:
            headers = value.get("headers")
            labels = Message(
                headers=headers if isinstance(headers, dict) else {},
                properties={
                    "content_type": value.get("content-type"),
                    "content_encoding": value.get("content-encoding"),
                },
            )
            return Decoded((CELERY,), value, payload=Payload("body", labels, is_base64=True))
    return None


def _task_name(read_by: Decoder, value: Any, headers: dict[str, Any]) -> object:
    is_envelope = read_by is CELERY and isinstance(value, dict)  # AMQP has none
    inner = value.get("headers") if is_envelope else None
    task = inner.get("task") if isinstance(inner, dict) else None
    return task if isinstance(task, str) else headers.get("task")


CELERY = Decoder(
    "celery",
    renewed_headers=renewed_reprs,
    open_envelope=_open,
    envelope_key="body",
    encode=encode_text,
    base64_keys={"body_encoding": "body"},
    roots=lambda envelope: (envelope.get("body"), envelope.get("headers")),
    task_name=_task_name,
    retry_times=("eta",),
)
