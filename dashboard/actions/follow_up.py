"""After a job: did a consumer really finish with its messages?"""

import threading
import time
from collections.abc import Iterator

from dashboard.actions.bounces import BounceGuard
from dashboard.brokers.base import Operation, Uptake
from dashboard.model.errors import Problem
from dashboard.model.jobs import FollowUp, Job
from dashboard.model.settings import Settings
from dashboard.model.snapshot import Remedy
from dashboard.model.wording import counted, duration

_MAX_SECONDS = 60
_MAX_SECONDS_WHILE_MOVING = 600
_PAST = {"claim": "claimed", "publish": "published", "restore": "restored"}


def follow_up(
    job: Job,
    operation: Operation,
    bounces: BounceGuard,
    settings: Settings,
    closing: threading.Event,
) -> Iterator[FollowUp]:
    address = job.address
    window = settings.window_for(address.broker, address.scope, address.name)
    seconds = max(min(_MAX_SECONDS, window), 3 * settings.interval)
    started, uptake, was_complete = time.monotonic(), Uptake(0, job.done), False
    deadline = started + seconds
    did = f"{job.done:,} {_PAST.get(job.action, 'requeued')}"
    while operation.uptake and not closing.wait(min(1, settings.interval)):
        finished = uptake.finished
        try:
            uptake, back = operation.uptake(), bounces.bounced(job.done)
        except Problem:
            back = 0
        if back:
            text = f"{did}, but {counted(back, 'message')} bounced back. The consumer still fails."
            yield FollowUp(state="bounced", text=text)
            return
        # A message that was taken may yet come back, so success must hold for one more look.
        complete = uptake.finished >= uptake.followed
        if complete and (was_complete or not operation.bounced):
            yield FollowUp(state="worked", text=f"{did}; {_progress(job, uptake)}.")
            return
        was_complete = complete
        if uptake.finished > finished:
            deadline = min(time.monotonic() + seconds, started + _MAX_SECONDS_WHILE_MOVING)
        if time.monotonic() >= deadline and not complete:
            break
        yield FollowUp(state="watching", text=f"{did}; {_progress(job, uptake)} so far.")
    yield _unconfirmed(job, uptake, did, duration(time.monotonic() - started))


def _progress(job: Job, uptake: Uptake) -> str:
    sample = f" of the {uptake.followed:,} that were followed" if uptake.followed < job.done else ""
    if who := job.request.get("to_consumer"):
        return f"{who} has {uptake.verb} {uptake.finished:,}{sample}"
    return f"{uptake.finished:,}{sample} {uptake.verb}"


def _unconfirmed(job: Job, uptake: Uptake, did: str, waited: str) -> FollowUp:
    who = job.request.get("to_consumer")
    if uptake.finished or not who:
        seen = _progress(job, uptake) if uptake.finished else f"none seen to be {uptake.verb}"
        return FollowUp(state="unconfirmed", text=f"{did}; {seen} after {waited}.")
    group = {"group": job.request["group"]} if "group" in job.request else {}
    idle_ms = int((time.time() - (job.ended_at or 0)) * 1000)
    request = {
        "action": "requeue",
        "queue": job.queue,
        **group,
        "consumer": who,
        "min_idle_ms": idle_ms,
    }
    return FollowUp(
        state="unconfirmed",
        text=f"{did}; none acknowledged after {waited}: {who} probably reads only new entries.",
        remedy=Remedy(label="Requeue them", request=request),
    )
