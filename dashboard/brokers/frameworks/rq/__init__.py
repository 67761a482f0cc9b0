"""RQ. Its lists and sorted sets hold ids, and each task is a hash."""

from dashboard.brokers.frameworks.rq.queue import RqQueue

__all__ = ["RqQueue"]
