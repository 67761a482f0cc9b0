"""Recognising a message that a consumer has put back."""

import re

from dashboard.messages.decode import decode
from dashboard.messages.view import as_text

_VOLATILE = re.compile(r"retr[yi]|attempt|tries|error|exception|fail|time|_at$", re.IGNORECASE)


def likeness(body: bytes) -> int:
    value = decode(body).value
    if not isinstance(value, dict):
        return hash(body)
    lasting = {key: each for key, each in sorted(value.items()) if not _VOLATILE.search(key)}
    return hash(as_text(lasting) if lasting else body)
