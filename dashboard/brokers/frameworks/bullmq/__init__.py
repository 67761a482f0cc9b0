"""BullMQ, and Bull before it. Their lists and sorted sets hold ids, and each task is a hash."""

from dashboard.brokers.frameworks.bullmq.bull import BullQueue
from dashboard.brokers.frameworks.bullmq.queue import BullMqQueue

__all__ = ["BullMqQueue", "BullQueue"]
