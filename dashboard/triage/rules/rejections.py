"""Rules about consumers that hand messages back, or reject them."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.finding import Wording
from dashboard.model.routing import QueuePolicy
from dashboard.model.traffic import Spell
from dashboard.model.wording import counted, duration, pace
from dashboard.triage import advice
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.groups import POISON_DELIVERIES
from dashboard.triage.window import Window

_LEAST_REJECTED = 5


def _goes_on(backlog: Backlog, spell: Spell) -> bool:
    return spell.is_ongoing and backlog.has_lasted(spell.since)


class Looping(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching = "poison", "queues", True
    needs = "policy"
    policy: QueuePolicy
    spell: Spell

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, spell = backlog.queue, advice.traffic_of(backlog).looping
        if spell and queue.policy and queue.role != "bookkeeping" and queue.figures.length:
            deliveries = backlog.settings.poison_deliveries or POISON_DELIVERIES
            if spell.times > 1 and spell.count >= deliveries - 1:
                proven = _goes_on(backlog, spell)
                yield cls(backlog, queue.policy, spell, proven=proven, since=spell.since)

    def describe(self) -> Wording:
        backlog, policy, spell = self.backlog, self.policy, self.spell
        cure = "have the consumer reject it without requeue"
        if policy.type == "quorum" and policy.delivery_limit is None:
            cure = "set a delivery-limit by policy"
        evidence = [f"Redelivered at about {pace(spell.rate)}."] if spell.rate else []
        if backlog.is_recent(backlog.queue.figures.acked_at):
            evidence.append("Other messages are being acknowledged.")
        if policy.delivery_limit is not None:
            evidence.append(
                f"Its delivery limit is {policy.delivery_limit}. From RabbitMQ 4.3, basic.nack "
                "does not count toward that."
            )
        first = advice.how_to_keep_dead_letters(backlog)
        return Wording(
            f"A message keeps coming back, or several do: {spell.count:,} redeliveries in "
            f"{duration(spell.seconds)}.",
            f"Find it in the consumer's log. {first}{' Then' if first else 'To end the loop,'} "
            f"{cure}. Restarting the consumer will not help.",
            evidence,
        )

    def seconds_to_clear(self, window_seconds: float) -> float:
        """Behind a large prefetch it may take a while to come round again."""
        return window_seconds / 4


class Exhausted(BacklogSymptom, frozen=True):
    code, applies_to, escalates = "poison", "queues", False
    needs = "policy"
    limit: int

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        traffic, policy = advice.traffic_of(backlog), backlog.queue.policy
        if (spell := traffic.exhausted) and policy and policy.dead_letter_exchange is None:
            limit, urgent = policy.delivery_limit or 0, spell.is_ongoing
            yield cls(backlog, limit, urgent=urgent, since=spell.since, affected=spell.count)

    def describe(self) -> Wording:
        return Wording(
            f"{counted(self.affected or 0, 'message')} kept coming back and then left, most likely "
            f"dropped at its delivery limit of {self.limit}.",
            f"{advice.how_to_keep_dead_letters(self.backlog)} Find them in the consumer's log, and "
            "send them again from their source.",
        )

    def seconds_to_clear(self, window_seconds: float) -> float:
        return window_seconds


class Failing(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching = "failing", "queues", True
    needs = "policy"
    policy: QueuePolicy
    spell: Spell
    share: float

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        traffic, queue, policy = advice.traffic_of(backlog), backlog.queue, backlog.queue.policy
        if (spell := traffic.rejected) and policy and queue.role != "bookkeeping":
            is_lost = not policy.keeps_dead_letters
            # Parked or vanishing dead letters have a finding of their own, which is the incident.
            is_reported = policy.dead_letters_parked or policy.dead_end is not None
            # What is being destroyed is not watched for a whole window first.
            has_lasted = spell.is_ongoing if is_lost else _goes_on(backlog, spell)
            yield cls(
                backlog,
                policy,
                spell,
                traffic.rejected_share,
                proven=has_lasted and spell.count >= _LEAST_REJECTED and not is_reported,
                urgent=is_lost and backlog.has_lasted(spell.since),
                since=spell.since,
                affected=spell.count,
                destroyed=spell.count if is_lost else 0,
            )

    def describe(self) -> Wording:
        backlog, spell, is_kept = self.backlog, self.spell, self.policy.keeps_dead_letters
        how_many = (
            "what they get" if self.share > 0.95 else f"about {self.share:.0%} of what they get"
        )
        step = "Read the consumers' log, and fix what makes them fail."
        if not is_kept:
            is_temporary = self.policy.auto_delete or self.policy.exclusive
            stop = "" if is_temporary else " Stopping them keeps the rest in the queue."
            step = f"{step}{stop} {advice.how_to_keep_dead_letters(backlog)}"
        return Wording(
            f"Its consumers are failing {how_many}: at least {spell.count:,} rejected, and "
            f"{'dead-lettered' if is_kept else 'dropped'}.",
            step,
            [f"About {pace(spell.rate)}."] if spell.rate else (),
        )
