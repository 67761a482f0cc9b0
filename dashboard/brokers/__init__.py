"""The only code that talks to Redis or RabbitMQ on a user's behalf."""

from typing import TYPE_CHECKING

from dashboard.model.clock import Clock
from dashboard.model.settings import Settings
from dashboard.model.urls import split_url

if TYPE_CHECKING:  # gunicorn's master imports `turns`, and has no use for actions or decoders
    from dashboard.brokers.base import Broker, Memory


def open_broker(name: str, settings: Settings, memory: "Memory", clock: Clock) -> "Broker":
    """Each client library is imported only if a broker needs it, which saves time and memory."""
    if split_url(settings.brokers[name].url, f"broker {name}").scheme.startswith("amqp"):
        from dashboard.brokers.rabbitmq.broker import RabbitBroker

        return RabbitBroker(name, settings, memory, clock)
    from dashboard.brokers.redis.broker import RedisBroker

    return RedisBroker(name, settings, memory, clock)
