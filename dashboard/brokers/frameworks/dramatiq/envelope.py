"""What a message says of its task. Only JSON is read: any other encoding stays as it is."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from dashboard.brokers.frameworks.tracebacks import python_error
from dashboard.model.message import Message, TaskTime
from dashboard.model.tasks import Error, TaskState

NO_ERROR = (
    "Dramatiq stores a task's error only when it retries it, so a failed task shows the error of "
    "its last attempt but one. One that had no retry shows none: give its actor `max_retries`."
)
ONE_ATTEMPT = "Each keeps its count of retries, so one that has used them up gets one more attempt."
# An actor raises these to be run later.
_NO_FAILURES = ("dramatiq.errors.Retry", "dramatiq.errors.RateLimitExceeded")
_parse_once = lru_cache(maxsize=64)(python_error)


class Options(Struct, frozen=True, gc=False):
    """A producer may put anything under these names."""

    eta: Any = None
    retries: Any = None
    traceback: Any = None
    requeue_timestamp: Any = None
    time_limit: Any = None


class Envelope(Struct, frozen=True, gc=False):
    message_id: str | None = None
    actor_name: str | None = None
    message_timestamp: Any = None
    options: Options = Options()
    args: Raw = Raw()
    kwargs: Raw = Raw()

    @property
    def failed_attempts(self) -> int:
        return retries if type(retries := self.options.retries) is int else 0

    @property
    def delayed_state(self) -> TaskState:
        error = self.error if self.failed_attempts else None
        is_put_off = error is not None and error.type in _NO_FAILURES
        return "retrying" if self.failed_attempts and not is_put_off else "scheduled"

    @property
    def due_at(self) -> float | None:
        return seconds(self.options.eta)

    @property
    def error(self) -> Error | None:
        """After a bad deploy thousands have the same short traceback, which is then parsed once."""
        if not (isinstance(text := self.options.traceback, str) and text):
            return None
        return (_parse_once if len(text) < 4000 else python_error)(text)


_decode = msgspec.json.Decoder(Envelope).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)


def read_envelope(body: bytes | None) -> Envelope:
    try:
        return _decode(body or b"")
    except _UNREADABLE:
        return Envelope()


def seconds(milliseconds: object) -> float | None:
    if isinstance(milliseconds, int | float) and 0 < milliseconds < 1e14:
        return milliseconds / 1000
    return None


def as_task(
    message: Message, envelope: Envelope, state: TaskState, failed_at: float | None = None
) -> Message:
    """`failed_at`: when it became a dead letter."""
    created_at = seconds(envelope.message_timestamp)
    times: dict[TaskTime, float | None] = {
        "created": created_at,
        "due": envelope.due_at,
        "failed": failed_at or seconds(envelope.options.requeue_timestamp),
    }
    # The attempt that is running, or that made it a dead letter, is not in its count.
    attempts = envelope.failed_attempts + (state in ("active", "failed"))
    return replace(
        message,
        state=state,
        task=envelope.actor_name,
        task_id=envelope.message_id,
        deliveries=(attempts or None) if envelope.message_id else None,
        at=failed_at or envelope.due_at or created_at,
        times={name: at for name, at in times.items() if at},
        error=envelope.error or message.error,
    )


def without_delay(body: bytes, queue: str) -> bytes | None:
    """As a worker passes on a message that is due. Its arguments keep their very bytes."""
    try:
        fields = _decode_fields(body)
        options = _decode_fields(fields["options"])
    except (KeyError, *_UNREADABLE):
        return None
    options.pop("eta", None)
    return msgspec.json.encode({**fields, "queue_name": queue, "options": options})
