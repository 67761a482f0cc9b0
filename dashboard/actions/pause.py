"""Pause: have a job framework's workers take no more tasks from a queue."""

from dashboard.actions.base import QueueAction
from dashboard.model.jobs import Plan


class Pause(QueueAction, frozen=True, kw_only=True, tag="pause"):
    @classmethod
    def button(cls, plan: Plan) -> str:
        return "Pause"
