"""Discard: remove messages, and keep them in the trash unless told not to."""

from typing import Any, Self

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from dashboard.actions.base import P
from dashboard.actions.context import Context
from dashboard.actions.form import Form, Input, Submitted
from dashboard.actions.message_action import MessageAction, SelectionOrder, limits
from dashboard.model.jobs import Job, Plan, Risk
from dashboard.model.message import MessageState


class Discard(MessageAction, frozen=True, kw_only=True, tag="discard"):
    state: MessageState | UnsetType = UNSET  # pending in a stream with groups, otherwise waiting
    permanent: bool = False

    removes = True
    if_trash_is_full = "Select fewer, raise `trash_mb`, or delete them for good (`permanent`)."

    @property
    def asked_state(self) -> MessageState | None:
        return self.state or None

    def review(self, order: SelectionOrder[Self], preview: P, context: Context) -> P:
        if not self.permanent:
            return preview
        return replace(
            preview,
            summary=f"{preview.summary} for good",
            risks=[*preview.risks, Risk("permanent", "No copy is kept. This cannot be undone.")],
            trash_bytes=None,
            confirm=order.source.name,
        )

    @classmethod
    def form(cls, asked: dict[str, Any], submitted: Submitted, context: Context) -> Form:
        note = Input("note", "", "They go to the trash, where they can be restored for seven days.")
        label = "Delete for good, and keep no copy"
        permanent = Input("checkbox", "permanent", label, {"value": "true"})
        return Form(cls.title(asked), [note, permanent, limits(asked, context)])

    @classmethod
    def discarded(cls, job: Job) -> int:
        return job.done

    @classmethod
    def button(cls, plan: Plan) -> str:
        return super().button(plan) if plan.confirm is None else "Delete for good"
