"""Resuming a job framework's queue."""

from dashboard.actions.base import QueueOrder
from dashboard.actions.resume import Resume
from dashboard.brokers.base import Operation
from dashboard.brokers.redis.change import pause
from dashboard.brokers.redis.change.context import Context


def prepare(order: QueueOrder[Resume], context: Context) -> Operation:
    return pause.prepare(order, context, paused=False)
