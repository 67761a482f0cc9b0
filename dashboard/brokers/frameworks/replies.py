"""Redis's error replies, which reach an adapter as values."""

from typing import Any


def required(reply: Any) -> Any:
    """Raises if Redis refused. In a poll that becomes the queue's error."""
    if isinstance(reply, Exception):
        # Imported here, as the RabbitMQ broker loads the adapters and needs no Redis client.
        from dashboard.brokers.redis.node import refusal

        raise refusal(reply)
    return reply


def or_else(reply: Any, default: Any = None) -> Any:
    """For what may stay unknown, as when this user may not run the command."""
    return default if isinstance(reply, Exception) else reply


def is_wrong_type(reply: Any) -> bool:
    if not isinstance(reply, Exception):
        return False
    from dashboard.brokers.redis.node import classify

    return classify(reply) == "wrong-type"
