"""Dramatiq. Its messages are the same on both brokers, and each keeps them in its own way."""

from dashboard.brokers.frameworks.dramatiq.queue import DramatiqQueue

__all__ = ["DramatiqQueue"]
