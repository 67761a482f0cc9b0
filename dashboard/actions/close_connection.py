"""Close connection: cut off a stuck consumer, so that its broker takes back what it holds."""

from dashboard.actions.base import QueueAction
from dashboard.model.jobs import Plan
from dashboard.model.requests import Text


class CloseConnection(QueueAction, frozen=True, kw_only=True, tag="close-connection"):
    connection: Text

    @classmethod
    def button(cls, plan: Plan) -> str:
        return "Close connection"
