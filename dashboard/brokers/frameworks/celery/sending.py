"""A failed task as a message again, in the form that Celery's `send_task` gives it."""

import json
import os
import socket
from base64 import b64encode
from typing import Any
from uuid import uuid4

from msgspec import Struct

from dashboard.brokers.frameworks.celery.records import Record
from dashboard.messages.decoders.celery_reprs import reprs
from dashboard.messages.mask import masks_for


class Outgoing(Struct, frozen=True):
    id: str
    body: bytes
    headers: dict[str, Any]
    marked: bytes  # its record, with the status of a task that is being retried

    @property
    def properties(self) -> dict[str, Any]:
        return {"correlation_id": self.id, "reply_to": "", "delivery_mode": 2, "priority": 0}

    def envelope(self, queue: str) -> bytes:
        """How kombu carries a message on Redis."""
        delivery = {
            "delivery_info": {"exchange": "", "routing_key": queue},
            "body_encoding": "base64",
            "delivery_tag": str(uuid4()),
        }
        whole = {
            "body": b64encode(self.body).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": self.headers,
            "properties": self.properties | delivery,
        }
        return json.dumps(whole).encode()


def outgoing(id_: str, record: Record, heard: dict[str, str]) -> Outgoing:
    """`heard`: the headers of its last message, as far as events told them."""
    fields = record.fields
    args, kwargs = fields["args"] or [], fields.get("kwargs") or {}
    stamped = fields.get("stamped_headers")
    stamped = (
        [each for each in stamped if isinstance(each, str)] if isinstance(stamped, list) else None
    )
    headers = {
        "lang": "py",
        "task": fields["name"],
        "id": id_,
        **dict.fromkeys(("shadow", "eta", "expires", "group_index")),
        "group": record.text("group_id"),
        "retries": 0,
        "timelimit": [None, None],
        "root_id": id_,
        "parent_id": record.text("parent_id"),
        # Workers log these, and the producer may have kept its secrets out of them.
        **masks_for(()).apply(reprs(args, kwargs)),
        "origin": f"gen{os.getpid()}@{socket.gethostname()}",
        "ignore_result": False,
        "replaced_task_nesting": 0,
        "stamped_headers": stamped,
        "stamps": {each: fields.get(each) for each in stamped or ()},
    }
    workflow = dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))
    marked = fields | {"status": "RETRY"}
    body = json.dumps([args, kwargs, workflow])
    return Outgoing(id_, body.encode(), headers | heard, json.dumps(marked).encode())


def is_marked(record: Record) -> bool:
    """When a task retries by itself, Celery stores no time."""
    return record.text("status") == "RETRY" and record.text("date_done") is not None
