"""Sidekiq. A task is JSON, in its queue's list or in a sorted set that all queues share."""

from dashboard.brokers.frameworks.sidekiq.queue import SidekiqQueue

__all__ = ["SidekiqQueue"]
