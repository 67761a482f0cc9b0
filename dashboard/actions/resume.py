"""Resume: let a job framework's workers take tasks from a paused queue again."""

from dashboard.actions.base import QueueAction
from dashboard.model.jobs import Plan


class Resume(QueueAction, frozen=True, kw_only=True, tag="resume"):
    @classmethod
    def button(cls, plan: Plan) -> str:
        return "Resume"
