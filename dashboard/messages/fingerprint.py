"""An id for a message that has none."""

import secrets
from hashlib import blake2b

# With no key, anyone could find a short masked value by trying each until the id came out.
_KEY = secrets.token_bytes(16)


def fingerprint(raw: bytes) -> str:
    """The same for the same bytes, until Queuedeck restarts."""
    return blake2b(raw, digest_size=10, key=_KEY).hexdigest()
