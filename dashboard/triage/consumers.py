"""Rules about those who should be taking messages."""

from collections.abc import Iterator, Sequence

from dashboard.model.details import (
    ChannelDetails,
    Consumer,
)
from dashboard.model.snapshot import Remedy
from dashboard.model.wording import counted, duration, listed
from dashboard.triage.case import Case, Suspicion

POISON_DELIVERIES = 5
_SWALLOWED = 10  # messages in flight for each consumer


def consumer_stuck(case: Case) -> Iterator[Suspicion]:
    queue = case.queue
    holds_scheduled = queue.framework and queue.framework.holds_scheduled
    if queue.role in ("log", "bookkeeping") or (holds_scheduled and not queue.figures.ready):
        return
    consumers = case.group.consumers if case.group else _holders(case)
    for consumer in consumers:
        if not consumer.pending or consumer.held_since is None:
            continue
        acked_at = consumer.acked_at or 0
        quiet_since = max(consumer.held_since, acked_at)
        untouched = case.group is not None and case.is_long_ago(consumer.held_since)
        # It acknowledges, and has gone back for more, so it is not working through these.
        passed_over = untouched and (consumer.received_at or 0) > consumer.held_since + case.seconds
        if case.is_recent(acked_at) and passed_over:
            yield _stuck(
                case, consumer, consumers, consumer.held_since, proven=True, left_behind=True
            )
        elif case.worth_saying(quiet_since) and case.now - acked_at >= case.seconds / 2:
            seen = case.lasted(quiet_since) and case.now - quiet_since >= case.evidence_seconds
            proven = seen or (untouched and not case.is_recent(acked_at))
            yield _stuck(case, consumer, consumers, quiet_since, proven, left_behind=False)


def _holders(case: Case) -> Sequence[Consumer]:
    """Where a channel serves several queues, only the queue's own figures tell."""
    queue = case.queue
    if not queue.figures.in_flight or queue.figures.held_since is None:
        return ()
    if len(queue.subscribers) > 1 and all(each.pending is not None for each in queue.subscribers):
        return queue.subscribers
    known = queue.subscribers[0] if len(queue.subscribers) == 1 else None
    hosts = listed(sorted({each.host for each in queue.subscribers if each.host}))
    return [
        Consumer(
            name=known.name if known else "",
            pending=queue.figures.in_flight,
            held_since=queue.figures.held_since,
            acked_at=queue.figures.acked_at,
            host=hosts or None,
            connection=known.connection if known else None,
        )
    ]


def _stuck(
    case: Case,
    consumer: Consumer,
    everyone: Sequence[Consumer],
    since: float,
    proven: bool,
    left_behind: bool,
) -> Suspicion:
    held, lasted = counted(consumer.pending or 0, "message"), duration(case.now - since)
    peers = [each for each in everyone if each is not consumer and case.is_recent(each.acked_at)]
    evidence = []
    if consumer.held_since and consumer.held_since < since:
        evidence.append(f"The oldest was delivered {duration(case.now - consumer.held_since)} ago.")
    if peers:
        evidence.append(f"Acknowledging normally: {listed([each.name for each in peers])}.")
    remedy: Remedy | None = None
    if not case.group:
        via = f" (connection {consumer.connection})" if consumer.connection else ""
        who = "The consumer" if consumer.name else "A consumer"
        who += f" on {consumer.host}" if consumer.host else ""
        summary = f"{who} has held {held} for {lasted} without acknowledging any{via}."
        next_step = "Restart it, or close its connection so that RabbitMQ requeues what it holds."
        if consumer.connection:
            remedy = case.remedy(
                "Close connection", "close-connection", connection=consumer.connection
            )
    else:
        if left_behind:
            summary = f"{consumer.name} acknowledges new messages, but left some {lasted} ago."
        elif case.is_recent(consumer.seen_at) and (consumer.seen_at or 0) > since + 1:
            doing = "is still reading but not acknowledging"
            summary = f"{consumer.name} {doing}: it has held {held} for {lasted}."
        else:
            gone = " and seems to be gone" if proven else ""
            summary = f"{consumer.name} has held {held} for {lasted}{gone}."
        evidence.append(
            f"Redis last heard from it {duration(case.now - (consumer.seen_at or since))} ago."
        )
        remedy, next_step = _rescue(case, consumer, peers, left_behind)
    return Suspicion(
        code="consumer-stuck",
        summary=summary,
        next_step=next_step,
        proven=proven,
        since=since,
        consumer=consumer.name or None,
        evidence=tuple(evidence),
        remedy=remedy if proven else None,
    )


def _rescue(
    case: Case, stuck: Consumer, peers: list[Consumer], some: bool
) -> tuple[Remedy | None, str]:
    """A requeue reaches any consumer, but every other group too; then a claim is gentler."""
    label = "Rescue" if some else f"Rescue {stuck.pending:,}"
    can_requeue = "requeue" in case.queue.can
    if not peers and case.group:
        alive = (each for each in case.group.consumers if not each.pending and each is not stuck)
        peers = [each for each in alive if case.is_recent(each.seen_at)]
    if peers and (len(case.queue.groups) > 1 or not can_requeue):
        peer = min(peers, key=lambda each: each.pending or 0).name
        remedy = case.remedy(label, "claim", consumer=stuck.name, to_consumer=peer)
        return remedy, f"Claim its messages for {peer}, then find out why it stopped."
    if can_requeue:
        remedy = case.remedy(label, "requeue", consumer=stuck.name)
        return (
            remedy,
            "Requeue its messages for the next consumer that reads, then find out why it stopped.",
        )
    return None, "Start another consumer, then claim the messages for it."


def no_consumer(case: Case) -> Iterator[Suspicion]:
    queue, group, window = case.queue, case.group, case.window
    if type(queue.details) is ChannelDetails:
        if (
            queue.declared
            and queue.figures.consumers == 0
            and queue.details.pattern_subscribers == 0
        ):
            summary = "Nobody subscribes, so whatever is published here is gone."
            yield Suspicion(
                code="no-consumer", summary=summary, next_step="Start a subscriber.", proven=None
            )
        return
    if window is None or window.waiting_since is None or not case.should_drain:
        return
    consumers: int | None
    if group:
        taken_at = [case.moved_at, *(each.acked_at for each in group.consumers)]
        heard = [each.seen_at for each in group.consumers]
        oldest, consumers = group.oldest_waiting_at, len(group.consumers)
        plain = case.is_long_ago(oldest) and all(map(case.is_long_ago, heard))
    elif (
        queue.figures.ready
        and (queue.role == "work" or window.drains)
        and not queue.figures.in_flight
    ):
        taken_at = [
            queue.figures.acked_at,
            None if queue.figures.consumers == 0 else window.fell_at,
        ]
        oldest, consumers, plain = queue.figures.oldest_waiting_at, queue.figures.consumers, False
    else:
        return
    since = max(window.waiting_since, *(at or 0 for at in taken_at))
    busy = any(at and case.now - at < case.seconds / 2 for at in taken_at)
    if busy or not (case.worth_saying(since) or plain):
        return
    plain = plain and not any(taken_at)
    # One that has been read with basic.get has no consumer to count, and its reads are told late.
    late = case.evidence_seconds if consumers or window.fell_at or queue.figures.acked_at else 0
    waiting = counted(window.latest.backlog, "message")
    began = min(since, oldest) if plain and oldest else since
    evidence = [] if consumers is None else [f"It has {counted(consumers, 'consumer')}."]
    evidence += [f"The oldest has waited {duration(case.now - oldest)}."] if oldest else []
    yield Suspicion(
        code="no-consumer",
        summary=f"{waiting} waiting, and nobody has taken one for {duration(case.now - began)}.",
        next_step="Check that its consumers are running." if consumers else "Start a consumer.",
        proven=plain or (case.lasted(since) and case.now - since >= late),
        since=began,
        evidence=tuple(evidence),
    )


def poison(case: Case) -> Iterator[Suspicion]:
    group, limit = case.group, case.rule.poison_deliveries or POISON_DELIVERIES
    if group and group.most_delivered_id and (group.most_deliveries or 0) >= limit:
        entry = group.most_delivered_id
        yield Suspicion(
            code="poison",
            summary=f"Entry {entry} has been delivered {group.most_deliveries:,} times, in vain.",
            next_step="Read it. Then edit and requeue it, or discard it, which can be undone.",
            remedy=case.remedy("Discard it", "discard", ids=[entry]),
        )


def priority_defeated(case: Case) -> Iterator[Suspicion]:
    queue = case.queue
    if not (
        queue.policy
        and queue.policy.max_priority
        and queue.figures.consumers
        and queue.figures.in_flight
    ):
        return
    if (
        queue.figures.in_flight >= _SWALLOWED * queue.figures.consumers
        and queue.figures.in_flight > (queue.figures.ready or 0)
    ):
        prefetches = sorted(
            {each.prefetch for each in queue.subscribers if each.prefetch is not None}
        )
        named = listed([str(each or "unlimited") for each in prefetches])
        yield Suspicion(
            code="priority-defeated",
            summary=f"Consumers already hold {queue.figures.in_flight:,} of "
            f"{queue.figures.length:,} messages, so an urgent one cannot overtake those.",
            next_step="Lower the consumers' prefetch to 1 or 2.",
            proven=None,
            evidence=(f"Prefetch: {named}.",) if named else (),
        )
