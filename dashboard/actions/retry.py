"""Retry: make a job framework's failed, retrying or scheduled tasks wait again."""

from typing import Any, Literal, Self

from msgspec.structs import replace

from dashboard.actions.context import Context
from dashboard.actions.form import Form, Input, Submitted
from dashboard.actions.message_action import MessageAction, SelectionOrder, limits
from dashboard.model.tasks import TaskState


class Retry(MessageAction, frozen=True, kw_only=True, tag="retry"):
    state: Literal["failed", "retrying", "scheduled"] = "failed"
    trial: bool = True  # false: send all at once, whatever becomes of them

    past_tense = "retried"
    sends = changes_state = True

    @property
    def asked_state(self) -> TaskState:
        return self.state

    def order(self, context: Context) -> SelectionOrder[Self]:
        return replace(MessageAction.order(self, context), has_trial=self.trial)

    @classmethod
    def form(cls, asked: dict[str, Any], submitted: Submitted, context: Context) -> Form:
        label = "Send all at once, without trying five first"
        trial = Input("checkbox", "trial", label, {"value": "false"})
        title = cls.title({"state": "failed"} | asked)
        if asked.get("state") == "scheduled":  # these have not been tried yet
            title = f"Run{title.removeprefix('Retry')} now"
        return Form(title, [limits(asked, context), trial])
