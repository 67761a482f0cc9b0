"""One adapter for each job framework. Both brokers use these, so none imports a client library."""

from dashboard.brokers.frameworks import asynq, bullmq, celery, dramatiq, laravel, rq, sidekiq
from dashboard.brokers.frameworks.base import FrameworkQueue

# A key is offered to them in this order, so those that match almost any name come last.
FRAMEWORKS: tuple[type[FrameworkQueue], ...] = (
    rq.RqQueue,
    bullmq.BullMqQueue,
    bullmq.BullQueue,
    asynq.AsynqQueue,
    laravel.LaravelQueue,
    sidekiq.SidekiqQueue,
    dramatiq.DramatiqQueue,
    celery.CeleryQueue,
)
