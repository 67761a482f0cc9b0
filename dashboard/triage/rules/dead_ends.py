"""Rules about messages that have nowhere to go."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.finding import Remedy, Wording
from dashboard.model.reading import Reading
from dashboard.model.routing import QueuePolicy
from dashboard.model.traffic import Unrouted
from dashboard.model.wording import counted, listed, pace
from dashboard.triage import advice
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.broker import BrokerSymptom
from dashboard.triage.window import Window

_LEAST_UNROUTED = 5  # fewer are as likely replies to a client that has gone


class DeadEnd(BacklogSymptom, frozen=True):
    code, applies_to, escalates = "dead-end", "queues", False
    needs = "policy"
    policy: QueuePolicy

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, policy, traffic = backlog.queue, backlog.queue.policy, advice.traffic_of(backlog)
        if policy is None or queue.role == "bookkeeping" or traffic.jammed:
            return
        if policy.dead_end or traffic.vanished:
            spell = traffic.vanished or traffic.undelivered or traffic.rejected or traffic.exhausted
            shrinks = window is not None and backlog.is_recent(window.fell_at)
            is_read = queue.figures.consumers or backlog.is_recent(queue.figures.acked_at)
            urgent = (spell is not None or (shrinks and not is_read)) and not policy.at_least_once
            yield cls(backlog, policy, urgent=urgent, affected=spell.count if spell else None)

    def describe(self) -> Wording:
        policy = self.policy
        which = "Expired" if self.backlog.queue.role == "delay" else "Expired and rejected"
        if policy.dead_end is None:
            summary = "Some of its dead letters vanish: they leave it, and arrive in no queue."
        elif policy.at_least_once:
            summary = f"{which} messages would be held here for ever: {policy.dead_end}."
        else:
            summary = f"{which} messages vanish: {policy.dead_end}."
        evidence = [f"At least {self.affected:,} have gone that way."] if self.affected else []
        return Wording(summary, _how_to_route(policy), evidence, _repair(self.backlog))


class Jammed(BacklogSymptom, frozen=True):
    code, applies_to, escalates = "dead-end", "queues", False
    needs = "policy"
    policy: QueuePolicy

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        policy, traffic = backlog.queue.policy, advice.traffic_of(backlog)
        if policy and (since := traffic.jammed_since) is not None:
            has_lasted = (
                backlog.has_lasted(since) and backlog.now - since >= backlog.evidence_seconds
            )
            proven = policy.dead_end is not None or has_lasted
            yield cls(backlog, policy, proven=proven, since=since, affected=traffic.jammed)

    def describe(self) -> Wording:
        policy, step = self.policy, _how_to_route(self.policy)
        remedy = _repair(self.backlog)
        why = policy.dead_end or "no queue has accepted them"
        if not policy.dead_end and policy.dead_letters_certain:
            step = "Make room in its dead-letter queue, or bring that queue's node back."
            remedy = None
        return Wording(
            f"Holds {counted(self.affected or 0, 'dead letter')} that it cannot pass on: {why}.",
            f"{step} RabbitMQ tries again every 3 min. Leave its dead-letter strategy and overflow "
            "as they are, since a change drops them.",
            ["They count toward its limits, and cannot be read or moved."],
            remedy,
        )


def _repair(backlog: Backlog) -> Remedy | None:
    """Where no declaration can mend it, its preview gives the command that will."""
    action = "repair-dead-end"
    return backlog.remedy("Repair", action) if action in backlog.queue.can else None


def _how_to_route(policy: QueuePolicy) -> str:
    exchange, key = policy.dead_letter_exchange, policy.dead_letter_key
    if policy.dead_letters_loop or (not exchange and key is None):
        return "Give it a dead-letter routing key that leads to a queue with a consumer."
    if not exchange:
        return f"Declare the queue {key}."
    keys = "the keys that its messages have" if key is None else f"the key {key}"
    return f"See that the exchange {exchange} exists, and bind a queue to it with {keys}."


class Unroutable(BrokerSymptom, frozen=True):
    code, escalates = "unroutable", False
    unrouted: tuple[Unrouted, ...]  # the scope that dropped most comes first

    @classmethod
    def detect(cls, reading: Reading) -> Iterator[Self]:
        if reading.traffic and (unrouted := reading.traffic.unrouted):
            many = [each for each in unrouted if each.spell.count >= _LEAST_UNROUTED]
            yield cls(
                reading.facts,
                tuple(sorted(unrouted, key=lambda each: -each.spell.count)),
                proven=bool(many),
                urgent=any(each.spell.is_ongoing and not each.is_broadcast for each in many),
                since=min(each.spell.since for each in unrouted),
                affected=sum(each.spell.count for each in unrouted),
            )

    def describe(self) -> Wording:
        rate = sum(each.spell.rate or 0 for each in self.unrouted)
        how_fast = f": {pace(rate)}" if rate else ""
        dropped = counted(self.affected or 0, "message was", "messages were")
        worst = self.unrouted[0]
        step = "Compare the producer's routing key with the bindings on the Routes page."
        if worst.exchanges == ("",):
            step = "Compare the producer's routing key with the name of the queue that it means."
        else:
            step += " An alternate exchange would keep such messages."
        source = f", from {listed([*worst.connections], 2)}" if worst.connections else ""
        return Wording(
            f"{dropped} dropped because no binding matched{how_fast}{source}.",
            f"{step} Those that were dropped must be sent again.",
            [_whereabouts(each) for each in self.unrouted],
        )

    def seconds_to_clear(self, window_seconds: float) -> float:
        return window_seconds / 2


def _whereabouts(unrouted: Unrouted) -> str:
    said = f"{unrouted.spell.count:,} in virtual host {unrouted.scope}"
    if names := [name or "the default exchange" for name in unrouted.exchanges]:
        said += f", most likely sent to {listed(names)}"
    if unrouted.connections:
        said += f", by connection {listed([*unrouted.connections])}"
    return f"{said}."
