"""The adapters that work on RabbitMQ. Unlike the rest of this package, they load its client."""

from dashboard.brokers.frameworks.celery.rabbitmq import CeleryOnRabbit
from dashboard.brokers.frameworks.dramatiq.rabbitmq import DramatiqOnRabbit
from dashboard.brokers.frameworks.rabbitmq_base import RabbitAdapter

# Where two claim a queue, the first has it.
RABBITMQ_ADAPTERS: tuple[type[RabbitAdapter], ...] = (DramatiqOnRabbit, CeleryOnRabbit)
