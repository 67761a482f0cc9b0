"""Previews, which change nothing, and the check that one may be run."""

import threading
import uuid
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from dashboard.actions.base import Action, Order
from dashboard.actions.context import Context
from dashboard.brokers.base import Operation
from dashboard.messages.mask import Masks
from dashboard.messages.show import show
from dashboard.model import requests
from dashboard.model.errors import NotFound, Refused
from dashboard.model.jobs import Job, Plan, Risk
from dashboard.model.settings import Settings
from dashboard.model.user import User
from dashboard.model.wording import byte_size, listed
from dashboard.services.jobs.copies import KEPT_OVERHEAD
from dashboard.services.jobs.registry import Jobs
from dashboard.services.jobs.runner import Work
from dashboard.services.jobs.trial import TRIAL_SIZE, trial_note
from dashboard.services.resources import Resources

_PLAN_SECONDS = 600
MAX_PLANS = 200
MAX_HELD_BYTES = 32_000_000  # of files to publish, ids and samples, in memory
MAX_SPOOLED_BYTES = 2_000_000_000  # of selections, in temporary files
_PAYLOAD_FIELDS = ("body", "fields", "lines", "headers")
_AUDITED_IDS = 100


class _Prepared(msgspec.Struct):
    plan: Plan
    job: Job  # as it will start
    work: Work
    held_bytes: int
    settings: Settings  # those that it was previewed under


class Plans:
    def __init__(self, resources: Resources, jobs: Jobs) -> None:
        self._resources, self._jobs = resources, jobs
        self._prepared: dict[str, _Prepared] = {}
        self._lock = threading.Lock()

    def make(self, user: User, request: Action) -> Plan:
        resources, context = self._resources, self._resources.context()
        user.require_change(resources.settings)
        order = request.order(context)
        user.require_change(resources.settings, order.address.broker)
        operation = resources.broker(order.address.broker).prepare(order, resources.scans)
        operation = self._with_consumer_sign(request.review(order, operation, context))
        self._require_trash_room(operation, request)
        has_trial = order.has_trial and operation.count > TRIAL_SIZE
        rules = context.view_rules(order.address)
        risks = {risk.code: risk for risk in (*operation.risks, *self._copy_risks(operation))}
        plan = Plan(
            id=uuid.uuid4().hex,
            action=request.name(),
            count=operation.count,
            summary=operation.summary,
            sample=[show(message, rules) for message in operation.sample],
            notes=[*operation.notes, *_notes(operation, has_trial, context)],
            risks=list(risks.values()),
            diff=list(operation.diff),
            paths=operation.paths,
            confirm=operation.confirm,
            expires_at=resources.clock.now() + _PLAN_SECONDS,
        )
        work = Work(
            operation=replace(operation, sample=()),
            rate=request.rate,
            restores=order.restores,
            has_trial=has_trial,
        )
        held_bytes = _held_bytes(request, operation, plan)
        with self._lock:
            self._prepared[plan.id] = _Prepared(
                plan, _job(plan, request, order, rules.masks), work, held_bytes, context.settings
            )
        self.prune()
        return plan

    def run(self, user: User, plan_id: str, request: requests.Run) -> Job:
        """A job has the id of its plan, so running a plan again finds the same job."""
        user.require_change(self._resources.settings)
        with self._lock:
            if self._resources.activity.job(plan_id):
                return self._jobs.get(user, plan_id)
            prepared = self._prepared.get(plan_id)
            if prepared is None or prepared.plan.expires_at < self._resources.clock.now():
                raise NotFound(
                    "no-such-plan",
                    "That plan has expired, or made room for newer ones. Preview it again.",
                )
            plan = prepared.plan
            self._require_still_possible(user, prepared)
            if unaccepted := [risk for risk in plan.risks if risk.code not in request.accept]:
                risks = " ".join(f"{risk.code}: {risk.text}" for risk in unaccepted)
                raise Refused("risks-not-accepted", f"Accept each risk first. {risks}")
            if plan.confirm is not None and (request.confirm or "").strip() != plan.confirm.strip():
                raise Refused("not-confirmed", "Type the queue's name to delete for good.")
            accepted: list[str] = [risk.code for risk in plan.risks]
            job = replace(
                prepared.job,
                user=user.name,
                started_at=self._resources.clock.now(),
                accepted=accepted,
            )
            self._jobs.start(job, prepared.work)
            del self._prepared[plan_id]
        return self._jobs.get(user, plan_id, patience=0.15)

    def _require_still_possible(self, user: User, prepared: _Prepared) -> None:
        now, then, broker = self._resources.settings, prepared.settings, prepared.job.address.broker
        if now is not then and not (now.shares_connection(then, broker) and now.masks_like(then)):
            raise Refused(
                "settings-changed",
                "Its broker or the masks have changed since this preview. Preview it again.",
            )
        user.require_change(now, broker)

    def prune(self) -> None:
        """Drops those that have expired, and the oldest past any limit."""
        with self._lock:
            kept: list[_Prepared] = []
            held, spooled, has_outsize = 0, 0, False
            now = self._resources.clock.now()
            for each in reversed(self._prepared.values()):
                # One that is over a limit by itself is held beside the others, until another is.
                size, on_disk = each.held_bytes, each.work.operation.spooled_bytes
                is_outsize = size > MAX_HELD_BYTES or on_disk > MAX_SPOOLED_BYTES
                fits = held + size <= MAX_HELD_BYTES and spooled + on_disk <= MAX_SPOOLED_BYTES
                if each.plan.expires_at <= now or len(kept) == MAX_PLANS:
                    continue
                if fits:
                    held, spooled = held + size, spooled + on_disk
                if fits or (is_outsize and not has_outsize):
                    kept.append(each)
                    has_outsize |= is_outsize
            self._prepared = {each.plan.id: each for each in reversed(kept)}

    def _with_consumer_sign(self, operation: Operation) -> Operation:
        """Only the monitor knows that a list has been seen to drain. Known workers outrank that."""
        monitor = self._resources.monitor
        fleet = monitor.fleet()
        queues = (fleet.snapshot(to.broker).queues.get(to.id) for to in operation.targets)
        uncounted = (
            each
            for each in queues
            if each and not (each.tasks and each.figures.consumers is not None)
        )
        drains = (monitor.poller(each.broker).has_drained(each.id) for each in uncounted)
        is_seen = operation.consumer_sign == "possible" and any(drains)
        return replace(operation, consumer_sign="seen") if is_seen else operation

    def _copy_risks(self, operation: Operation) -> list[Risk]:
        if not (shortage := self._trash_shortage("copies", operation.copy_bytes, operation.count)):
            return []
        return [
            Risk("no-copy", f"{shortage} A message with no copy is lost if it fails or expires.")
        ]

    def _require_trash_room(self, operation: Operation, request: Action) -> None:
        if shortage := self._trash_shortage("these", operation.trash_bytes, operation.count):
            raise Refused("trash-full", f"{shortage} {request.if_trash_is_full}")

    def _trash_shortage(self, what: str, size_bytes: int | None, count: int) -> str | None:
        if size_bytes is None or not count:
            return None
        needed = size_bytes + count * KEPT_OVERHEAD
        free = max(0, self._resources.settings.trash_mb * 1e6 - self._resources.trash.used_bytes)
        said = f"The trash has {byte_size(free)} free, and {what} need about {byte_size(needed)}."
        return said if needed > free else None


def _held_bytes(request: Action, operation: Operation, plan: Plan) -> int:
    """Roughly. A file to publish is held as it came and as messages."""
    fields = (getattr(request, name, None) for name in ("ids", *_PAYLOAD_FIELDS))
    asked = sum(len(str(each)) for each in fields if each)
    messages = 300 * plan.count if getattr(request, "lines", None) else 0
    sample = sum(each.size for each in operation.sample)
    return 3 * asked + messages + sample + sum(len(each.text) for each in plan.sample)


def _job(plan: Plan, request: Action, order: Order[Action], masks: Masks) -> Job:
    return Job(
        id=plan.id,
        action=plan.action,
        summary=plan.summary,
        user="",
        started_at=0,
        total=plan.count,
        queue=order.address.id,
        address=order.address,
        push=order.push,
        request=_audited(request, masks),
    )


def _notes(operation: Operation, has_trial: bool, context: Context) -> Iterator[str]:
    if not operation.count:
        yield "Nothing matches, so there is nothing to do."
    elif operation.trash_bytes is not None:
        yield "The trash keeps what is removed for seven days, to be restored."
    if has_trial:
        targets = listed(list(map(context.name_of, operation.targets))) or "their queues"
        yield trial_note(operation.consumer_sign, targets)


def _audited(request: Action, masks: Masks) -> dict[str, Any]:
    asked = msgspec.to_builtins(request)
    if "ids" in asked:
        asked["ids"] = asked["ids"][:_AUDITED_IDS]
    for name in asked.keys() & {"match", "where", "reset", "routing_key"}:
        asked[name] = masks.apply(asked[name])
    return {name: "…" if name in _PAYLOAD_FIELDS else value for name, value in asked.items()}
