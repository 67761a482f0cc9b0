"""The only code that talks to Redis or RabbitMQ on a user's behalf."""

from dashboard.brokers.base import Broker, Memory
from dashboard.model.errors import StartupError
from dashboard.model.settings import Settings


def open_broker(name: str, settings: Settings, memory: Memory) -> Broker:
    """Each client library is imported only if a broker needs it, which saves time and memory."""
    scheme = settings.brokers[name].url.partition("://")[0].lower()
    if scheme in ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel"):
        from dashboard.brokers.redis.broker import RedisBroker

        return RedisBroker(name, settings, memory)
    if scheme in ("amqp", "amqps"):
        from dashboard.brokers.rabbitmq.broker import RabbitBroker

        return RabbitBroker(name, settings, memory)
    raise StartupError(
        f"The URL of broker {name} must start with redis://, rediss://, unix://, "
        "redis+sentinel://, amqp:// or amqps://."
    )
