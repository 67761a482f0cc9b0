"""Remove consumers: forget those of a group that hold nothing."""

from msgspec import UNSET, UnsetType

from dashboard.actions.base import QueueAction
from dashboard.model.jobs import Plan
from dashboard.model.requests import IdleMs, Text


class RemoveConsumers(QueueAction, frozen=True, kw_only=True, tag="remove-consumers"):
    group: Text
    consumer: Text | UnsetType = UNSET  # without it, all that are idle for `min_idle_ms`
    min_idle_ms: IdleMs | None = None  # by default, the queue's window

    @classmethod
    def button(cls, plan: Plan) -> str:
        return f"Remove {plan.count}"
