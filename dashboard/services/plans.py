"""Previews, which change nothing, and the check that one may be run."""

import threading
import uuid
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from dashboard.brokers.base import Operation
from dashboard.messages.edit import difference
from dashboard.messages.mask import Masks
from dashboard.messages.view import show
from dashboard.model import orders, requests
from dashboard.model.errors import NotFound, Refused
from dashboard.model.jobs import Job, Plan
from dashboard.model.message import Matcher, Message
from dashboard.model.orders import Risk
from dashboard.model.user import User
from dashboard.model.wording import byte_size, listed
from dashboard.services.access import Access
from dashboard.services.jobs.copies import KEPT_OVERHEAD
from dashboard.services.jobs.registry import Jobs
from dashboard.services.jobs.runner import Work
from dashboard.services.jobs.trial import TRIAL_SIZE, trial_note
from dashboard.services.ordering import Ordered, Ordering
from dashboard.store.trash import Trash

_PLAN_SECONDS = 600
_MAX_PLANS = 200
_PAYLOAD_FIELDS = ("body", "fields", "lines", "headers")
_AUDITED_IDS = 100


class _Prepared(msgspec.Struct):
    plan: Plan
    job: Job  # as it will start
    work: Work


class _Rewritable(msgspec.Struct):
    """Matches those of the selected messages that a reset would change."""

    rewrite: Callable[[Message], Message | None]
    among: Matcher | None

    def might_match(self, raw: bytes) -> bool:
        return self.among is None or self.among.might_match(raw)

    def matches(self, message: Message) -> bool:
        is_selected = self.among is None or self.among.matches(message)
        return is_selected and self.rewrite(message) is not None


class Plans:
    def __init__(self, access: Access, jobs: Jobs, trash: Trash) -> None:
        self._access, self._jobs, self._trash = access, jobs, trash
        self._ordering = Ordering(access, trash)
        self._prepared: dict[str, _Prepared] = {}
        self._lock = threading.Lock()

    def make(self, user: User, request: requests.PlanRequest) -> Plan:
        self._access.require_change(user)
        ordered = self._ordering.order(request)
        order, address = ordered.order, ordered.address
        self._access.require_change(user, address.broker)
        operation = self._access.broker(address.broker).prepare(order)
        self._require_field(order, operation)
        risks = {risk.code: risk for risk in (*ordered.risks, *operation.risks)}
        operation = replace(operation, risks=list(risks.values()))
        operation = self._with_copy_risks(self._with_consumer_sign(operation), order)
        has_trial = isinstance(request, requests.Requeue) and request.trial
        has_trial &= operation.count > TRIAL_SIZE
        permanent = isinstance(order, orders.Discard) and order.permanent
        if permanent:
            risk = Risk("permanent", "No copy is kept. This cannot be undone.")
            operation = replace(operation, trash_bytes=0, risks=[*operation.risks, risk])
        self._require_trash_room(operation, isinstance(order, orders.Discard))
        masks = self._access.masks(address)
        plan = Plan(
            id=uuid.uuid4().hex,
            action=str(request.__struct_config__.tag),
            count=operation.count,
            summary=operation.summary + " for good" * permanent,
            sample=[show(message, masks) for message in operation.sample],
            notes=[*operation.notes, *_notes(operation, order, has_trial)],
            risks=list(operation.risks),
            diff=_diff(order, operation, masks),
            confirm=order.source.name if isinstance(order, orders.Discard) and permanent else None,
            expires_at=self._access.clock.now() + _PLAN_SECONDS,
        )
        job = _job(plan, ordered, _audited(request, masks))
        work = Work(
            operation=replace(operation, sample=()),
            rate=request.rate,
            restores=ordered.restores,
            has_trial=has_trial,
        )
        self.prune()
        with self._lock:
            self._prepared[plan.id] = _Prepared(plan, job, work)
        return plan

    def run(self, user: User, plan_id: str, request: requests.Run) -> Job:
        """A job has the id of its plan, so running a plan again finds the same job."""
        self._access.require_change(user)
        with self._lock:
            if self._access.activity.job(plan_id):
                return self._jobs.get(user, plan_id)
            prepared = self._prepared.get(plan_id)
            if prepared is None or prepared.plan.expires_at < self._access.clock.now():
                raise NotFound("no-such-plan", "That plan has expired. Preview it again.")
            plan = prepared.plan
            if unaccepted := [risk for risk in plan.risks if risk.code not in request.accept]:
                risks = " ".join(f"{risk.code}: {risk.text}" for risk in unaccepted)
                raise Refused("risks-not-accepted", f"Accept each risk first. {risks}")
            if plan.confirm is not None and (request.confirm or "").strip() != plan.confirm.strip():
                raise Refused("not-confirmed", "Type the queue's name to delete for good.")
            accepted: list[str] = [risk.code for risk in plan.risks]
            job = replace(
                prepared.job, user=user.name, started_at=self._access.clock.now(), accepted=accepted
            )
            self._jobs.start(job, prepared.work)
            del self._prepared[plan_id]
        return self._jobs.get(user, plan_id, patience=0.15)

    def prune(self) -> None:
        with self._lock:
            live = [
                (i, p)
                for i, p in self._prepared.items()
                if p.plan.expires_at > self._access.clock.now()
            ]
            self._prepared = dict(live[-_MAX_PLANS:])

    def _require_field(self, order: orders.Order, operation: Operation) -> None:
        """Refuse a reset that would change no message, as when its field is misspelt."""
        if not (isinstance(order, orders.Requeue) and order.rewrite and operation.sample):
            return
        if any(map(order.rewrite, operation.sample)):
            return
        if operation.count > len(operation.sample):
            matcher = _Rewritable(order.rewrite, order.selection.matcher)
            first = replace(order, selection=replace(order.selection, matcher=matcher, limit=1))
            if self._access.broker(order.source.broker).prepare(first).count:
                return
        detail = "None of these is a JSON object with every field to reset. Check the spelling."
        raise Refused("no-such-field", detail)

    def _with_consumer_sign(self, operation: Operation) -> Operation:
        """Only the monitor knows that a list has been seen to drain."""
        monitor = self._access.monitor
        drains = (monitor.poller(to.broker).has_drained(to.id) for to in operation.targets)
        is_seen = operation.consumer_sign == "possible" and any(drains)
        return replace(operation, consumer_sign="seen") if is_seen else operation

    def _with_copy_risks(self, operation: Operation, order: orders.Order) -> Operation:
        risks = list(operation.risks)
        if isinstance(order, orders.Restore) and order.repeats:
            risks = [risk for risk in risks if risk.code != "duplicates"]
            risks.append(Risk("duplicates", order.repeats))
        needed, free = self._trash_needed(operation.copy_bytes, operation), self._trash_free()
        if operation.copy_bytes and needed > free:
            text = (
                f"The trash has {byte_size(max(0, free))} free, and copies need about "
                f"{byte_size(needed)}. A message with no copy is lost if it fails or expires."
            )
            risks.append(Risk("no-copy", text))
        return replace(operation, risks=risks)

    def _trash_free(self) -> float:
        return self._access.settings.trash_mb * 1e6 - self._trash.used_bytes

    def _trash_needed(self, size_bytes: int, operation: Operation) -> int:
        return size_bytes + operation.count * KEPT_OVERHEAD

    def _require_trash_room(self, operation: Operation, is_discard: bool) -> None:
        needed, free = self._trash_needed(operation.trash_bytes, operation), self._trash_free()
        if operation.trash_bytes and needed > free:
            other_way = ", or delete them for good (`permanent`)" if is_discard else ""
            raise Refused(
                "trash-full",
                f"The trash has {byte_size(max(0, free))} free, and these need about "
                f"{byte_size(needed)}. Select fewer, raise `trash_mb`{other_way}.",
            )


def _job(plan: Plan, ordered: Ordered, request: dict[str, Any]) -> Job:
    return Job(
        id=plan.id,
        action=plan.action,
        summary=plan.summary,
        user="",
        started_at=0,
        total=plan.count,
        queue=ordered.address.id,
        address=ordered.address,
        push=ordered.push,
        request=request,
    )


def _notes(operation: Operation, order: orders.Order, has_trial: bool) -> list[str]:
    targets = listed([target.name for target in operation.targets]) or "their queues"
    notes = {
        "Nothing matches, so there is nothing to do.": not operation.count,
        "The trash keeps the originals for seven days, to be restored.": operation.trash_bytes,
        trial_note(operation.consumer_sign, targets): has_trial,
        "One that is not a JSON object with that field stays where it is.": (
            isinstance(order, orders.Requeue) and order.rewrite and operation.count > 1
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _diff(order: orders.Order, operation: Operation, masks: Masks) -> list[str]:
    if not (isinstance(order, orders.Requeue) and order.rewrite):
        return []
    for message in operation.sample:
        if rewritten := order.rewrite(message):
            return difference(message, rewritten, masks)
    return []


def _audited(request: requests.PlanRequest, masks: Masks) -> dict[str, Any]:
    asked = msgspec.to_builtins(request)
    if "ids" in asked:
        asked["ids"] = asked["ids"][:_AUDITED_IDS]
    for name in asked.keys() & {"match", "where", "reset", "routing_key"}:
        asked[name] = masks.apply(asked[name])
    return {name: "…" if name in _PAYLOAD_FIELDS else value for name, value in asked.items()}
