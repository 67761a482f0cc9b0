"""Celery. Its broker holds whole tasks; failures are in its result backend and its events."""

from dashboard.brokers.frameworks.celery.queue import CeleryQueue

__all__ = ["CeleryQueue"]
