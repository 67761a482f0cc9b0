import json

import pytest

from dashboard.messages.recognition import SentMessages
from dashboard.model.message import Message

JOB = {"order": 4711, "kind": "invoice", "retry": 0}


def body(value):
    return Message(body=(value if isinstance(value, str) else json.dumps(value)).encode())


def fields(**values):
    return Message(fields=tuple((k.encode(), str(v).encode()) for k, v in values.items()))


@pytest.mark.parametrize(
    ("sent", "seen", "resemblance"),
    [
        (body(JOB), body(JOB), "same"),
        (body(JOB), body(JOB | {"retry": 3, "error": "x", "host": "w1"}), "marked"),
        (body(JOB), body({"payload": json.dumps(JOB), "reason": "x"}), "marked"),
        (body(JOB), fields(job=json.dumps(JOB), reason="x"), "marked"),
        (fields(order=4711), body({"fields": {"order": 4711}}), "marked"),
        (body("resize 4711"), body({"job": "resize 4711", "error": "x"}), "marked"),
        (body({"id": 1, "queued_at": 5}), body({"id": 1, "queued_at": 9}), "similar"),
        (body({"id": 1, "queued_at": 5}), body({"id": 1, "queued_at": 9, "tries": 1}), "marked"),
        (fields(id=1, reason="timeout"), fields(id=1, reason="refused"), "marked"),
        (fields(id=1, status="new"), fields(id=1, status="broken"), "similar"),
        (body({"kind": "tick", "time": 5}), body({"kind": "tick", "time": 9}), "similar"),
        (body(JOB), body(JOB | {"order": 4712}), None),
        (fields(n=1), fields(n=77, quantity=1), None),
    ],
)
def test_a_message_is_recognised_as_a_consumer_passes_it_on(sent, seen, resemblance):
    known = SentMessages()
    known.add([*(body(JOB | {"order": n}) for n in range(50)), sent])
    found = known.recognise(seen)
    assert (found and found[1]) == resemblance
