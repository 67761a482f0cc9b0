"""Restore: put back what a job left in the trash."""

from msgspec.structs import replace

from dashboard.actions.base import Action, Order, P
from dashboard.actions.context import Context, Trashed
from dashboard.actions.requeue import Requeue
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.jobs import Risk
from dashboard.model.requests import Text
from dashboard.model.wording import counted


class RestoreOrder(Order["Restore"], frozen=True, kw_only=True):
    """The messages themselves come from `Control.take_kept`."""

    trashed: Trashed


class Restore(Action, frozen=True, kw_only=True, tag="restore"):
    job: Text
    queue: Text | None = None

    past_tense = "restored"

    def order(self, context: Context) -> RestoreOrder:
        trashed = context.trashed_by(self.job)
        job = trashed.job
        if job.state == "running":
            raise Refused("still-running", "That job is still running. Stop it first.")
        if self.queue not in (None, job.queue):
            detail = "Messages are restored to the queue that they came from."
            raise BadRequest("bad-target", detail)
        if not trashed.count:
            raise Refused("nothing-kept", "The trash holds nothing from that job.")
        return RestoreOrder(
            request=self, address=job.address, push=job.push, restores=job.id, trashed=trashed
        )

    def review(self, order: RestoreOrder, preview: P, context: Context) -> P:
        if Requeue.has_edited(order.trashed.job):
            text = (
                "These are the originals. The edited copies stay where they were sent, so each "
                "message may be handled twice."
            )
        elif order.trashed.duplicates:
            text = (
                f"{counted(order.trashed.duplicates, 'message')} may also be in a queue, or have "
                "been finished by a consumer, and would then be handled twice."
            )
        else:
            return preview
        return replace(preview, risks=[*preview.risks, Risk("duplicates", text)])
