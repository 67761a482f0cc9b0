"""Rules about the messages themselves: too many, lost, or about to be."""

import math
import re
from collections.abc import Iterator

from dashboard.model.details import (
    StreamDetails,
)
from dashboard.model.reading import BrokerFacts
from dashboard.model.window import Window
from dashboard.model.wording import byte_size, counted, duration, per_second
from dashboard.triage.case import Case, Suspicion
from dashboard.triage.windows import has_grown, rates

MIN_BACKLOG = 5
NEAR_LIMIT = 0.8
_NEAR_MEMORY_LIMIT = 0.9
_SMALLEST_CAP = 20
_LOG_NAME = re.compile(
    r"(^|\W|_)(logs?|feeds?|history|audit|timeline|recent)($|\W|_)", re.IGNORECASE
)


def falling_behind(case: Case) -> Iterator[Suspicion]:
    queue, window = case.queue, case.window
    if window is None or not case.should_drain or (not case.group and queue.figures.ready is None):
        return
    needed = max(case.seconds, case.three_polls)
    seconds = min(needed, case.now - window.since)
    if not has_grown(window, seconds, case.now, case.rule.min_backlog or MIN_BACKLOG):
        return
    arriving, leaving, net = rates(window, seconds, case.now)
    if not net or net < 0:
        return
    if queue.traits.rates == "broker":
        arriving, leaving = queue.figures.in_rate, queue.figures.out_rate
    if case.group:
        workers = sum(case.is_recent(each.received_at) for each in case.group.consumers)
    else:
        workers = queue.figures.consumers or 0
    next_step, evidence = "Add consumers, or slow the producers.", []
    if arriving is not None and leaving is not None:
        evidence.append(f"{per_second(arriving)}/s arrive and {per_second(leaving)}/s leave.")
    if leaving and workers:
        more = math.ceil(net / (leaving / workers))
        next_step = f"About {counted(more, 'more consumer')} would hold it. Or slow the producers."
    yield Suspicion(
        code="falling-behind",
        summary=f"Growing by {per_second(net)}/s; {window.latest.backlog:,} waiting.",
        next_step=next_step,
        proven=seconds >= needed and not _may_be_no_queue(case, window),
        since=case.now - seconds,
        evidence=(f"It has grown all through the last {duration(seconds)}.", *evidence),
    )


def _may_be_no_queue(case: Case, window: Window) -> bool:
    """A log or an index of expiry times grows by nature."""
    queue = case.queue
    unsure = queue.kind == "schedule" or (queue.kind == "list" and _LOG_NAME.search(queue.name))
    return bool(unsure) and not (queue.role == "work" or window.drains or queue.figures.acked_at)


def lost(case: Case) -> Iterator[Suspicion]:
    group = case.group
    if group and (total := group.lost_unread + group.lost_pending):
        parts = ((group.lost_unread, "read"), (group.lost_pending, "acknowledged"))
        before = " or ".join(verb for count, verb in parts if count)
        yield Suspicion(
            code="lost",
            summary=f"At least {counted(total, 'entry was', 'entries were')} trimmed or deleted "
            f"before {group.name} {before} them.",
            next_step="Send them again from their source, let the stream keep more, and dismiss.",
            urgent=True,
            evidence=tuple(f"Never {verb}: {count:,}." for count, verb in parts if count),
            level=total,
        )


def dead_letters(case: Case) -> Iterator[Suspicion]:
    queue, window = case.queue, case.window
    if queue.role != "dead-letter" or case.group or not queue.figures.ready or window is None:
        return
    _, _, net = rates(window, case.seconds, case.now)
    growing = net is not None and net > 0
    remedy = case.remedy(f"Requeue {queue.figures.ready:,}", "requeue", to="origin")
    yield Suspicion(
        code="dead-letters",
        summary=f"Holds {counted(queue.figures.ready, 'dead letter')}"
        + (f", and gains {per_second(60 * net)} a minute." if net and growing else "."),
        next_step="Fix what made them fail. Then requeue them to their origin, or discard them.",
        # A queue with its own consumer holds each one for a moment.
        proven=not queue.figures.consumers or case.lasted(window.waiting_since or case.now),
        urgent=growing,
        remedy=remedy if "requeue-to-origin" in queue.can else None,
    )


def dead_end(case: Case) -> Iterator[Suspicion]:
    queue, policy = case.queue, case.queue.policy
    if policy and policy.dead_end and queue.role != "bookkeeping":
        vanishing = (
            not queue.figures.consumers and case.window and case.is_recent(case.window.fell_at)
        )
        yield Suspicion(
            code="dead-end",
            summary=f"Expired and rejected messages vanish: {policy.dead_end}.",
            next_step="Declare the dead-letter exchange, and bind a queue to it with that key.",
            urgent=bool(vanishing),
        )


def near_limit(case: Case) -> Iterator[Suspicion]:
    queue, policy = case.queue, case.queue.policy
    if policy is None or queue.role in ("log", "bookkeeping"):
        return
    limits = (
        (queue.figures.ready, policy.max_length, "{:,} messages".format),
        (queue.figures.size_bytes, policy.max_bytes, byte_size),
    )
    for used, most, words in limits:
        if used and most and used >= (case.rule.near_limit or NEAR_LIMIT) * most:
            fate = (
                "the oldest are dropped"
                if policy.overflow == "drop-head"
                else "new ones are refused"
            )
            yield Suspicion(
                code="near-limit",
                summary=f"At {used / most:.0%} of its limit of {words(most)}; past that, {fate}.",
                next_step="Drain it faster, or raise the limit.",
                urgent=used >= most,
            )
            return


def near_trimming(case: Case) -> Iterator[Suspicion]:
    """Also stands in for `lost` where Redis leaves no proof."""
    length, lag = case.queue.figures.length or 0, case.group.lag or 0 if case.group else 0
    details = case.queue.details
    if (
        type(details) is StreamDetails
        and details.is_capped
        and lag >= max(_SMALLEST_CAP, (case.rule.near_limit or NEAR_LIMIT) * length)
    ):
        yield Suspicion(
            code="near-limit",
            summary=f"The stream is trimmed to about {length:,} entries, and {lag:,} of them are "
            "unread. Any further behind, and entries go unread.",
            next_step="Add consumers, or let the stream keep more.",
            proven=None,
        )


def of_broker(facts: BrokerFacts, has_queues: bool) -> Iterator[Suspicion]:
    if facts.alarms:
        said = "; ".join(facts.alarms)
        yield Suspicion(
            code="broker-alarm",
            summary=f"Alarm: {said}.",
            next_step="Free memory or disk space, or bring the node back, before anything else.",
            urgent=True,
        )
    used, most = facts.memory_bytes, facts.memory_limit_bytes
    share = f"It uses {byte_size(used or 0)} of {byte_size(most or 0)}."
    full = used is not None and most is not None and used >= _NEAR_MEMORY_LIMIT * most
    if facts.evicts_queues and has_queues:
        yield Suspicion(
            code="eviction-risk",
            summary=f"When memory is full, {facts.evicts_queues} can delete a whole queue.",
            next_step="Set maxmemory-policy to noeviction, or keep queues apart from the cache.",
            urgent=full,
            evidence=(share,),
        )
    elif full and not facts.evicts_queues and not facts.alarms:
        yield Suspicion(
            code="near-limit",
            summary=f"Memory is nearly full, and then writes are refused. {share}",
            next_step="Trim streams, drain lists, or raise maxmemory.",
        )


def unreachable(error: str) -> Suspicion:
    return Suspicion(
        code="broker-unreachable",
        summary=error,
        next_step="Check the broker, the network and the URL. Its figures are the last ones read.",
    )
