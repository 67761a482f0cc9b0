"""Celery's messages. On Redis, kombu puts the headers and a base64 body in a JSON envelope.

The headers repeat the arguments in `argsrepr` and `kwargsrepr`, which are masked as any text is.
"""

import binascii
from collections.abc import Callable
from typing import Any

from dashboard.messages.decoders.base import Decoded, Decoder


def _open(value: Any, decode: Callable[[bytes], Decoded]) -> Decoded | None:
    match value:
        case {"body": str(body), "properties": {"body_encoding": "base64"}}:
            try:
                packed = binascii.a2b_base64(body)
            except ValueError:
                return None
            inner = decode(packed)
            return Decoded((CELERY,), value | {"body": inner.value}, inner.note)
    return None


def _task_name(read_by: Decoder, value: Any, headers: dict[str, Any]) -> object:
    inner = value.get("headers") if read_by is CELERY else None  # AMQP has no envelope
    task = inner.get("task") if isinstance(inner, dict) else None
    return task if isinstance(task, str) else headers.get("task")


CELERY = Decoder(
    "celery",
    open_envelope=_open,
    may_hide_text=lambda raw: b"body_encoding" in raw,
    roots=lambda envelope: (envelope.get("body"), envelope.get("headers")),
    task_name=_task_name,
    retry_times=("eta",),
)
