"""Move group: set where a stream's group reads on from."""

from typing import Any

from dashboard.actions.base import QueueAction
from dashboard.actions.context import Context
from dashboard.actions.form import Form, Input, Submitted
from dashboard.model.jobs import Job, Plan
from dashboard.model.requests import Text
from dashboard.model.times import with_zone


class MoveGroup(QueueAction, frozen=True, kw_only=True, tag="move-group"):
    group: Text
    position: Text  # an id, a time with its offset, or $

    removes = True

    @classmethod
    def form(cls, asked: dict[str, Any], submitted: Submitted, context: Context) -> Form:
        groups = {each.name: each for each in context.fleet.queue(asked["queue"]).groups}
        name = asked.get("group", "")
        help_ = (
            f"It is at {groups[name].position if name in groups else ''}. 0 replays everything, "
            "$ skips everything, and a time is written 2027-01-31 14:05."
        )
        attributes = {"required": True, "autofocus": True, "placeholder": "An id, a time, 0 or $"}
        position = Input("text", "position", "Read on from after", attributes, help_)
        return Form(f"Move {name}", [position])

    @classmethod
    def read_form(
        cls, asked: dict[str, Any], submitted: Submitted, context: Context
    ) -> dict[str, Any]:
        typed = submitted.filled("position").items()
        return asked | {name: with_zone(each.strip(), submitted.time_zone) for name, each in typed}

    @classmethod
    def discarded(cls, job: Job) -> int:
        """Only a move forward carries that risk."""
        return job.done if "permanent" in job.accepted else 0

    @classmethod
    def button(cls, plan: Plan) -> str:
        return "Move group"
