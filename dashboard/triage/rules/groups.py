"""Rules about the pending entries of a stream's group."""

from collections.abc import Iterator, Sequence
from typing import Self

from dashboard.model.details import FATAL_DELIVERIES, Consumer
from dashboard.model.finding import Remedy, Symptom, Wording
from dashboard.model.wording import counted, duration, listed
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.incidents.attempts import Attempt
from dashboard.triage.rules.stuck import Stuck
from dashboard.triage.window import Window

POISON_DELIVERIES = 5


class StuckGroupConsumer(Stuck, frozen=True):
    applies_to = "groups"

    @staticmethod
    def holders_of(backlog: Backlog) -> Sequence[Consumer]:
        return backlog.group.consumers if backlog.group else ()

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        """A consumer is not blamed for entries that we gave it, and that it never received."""
        found = super().detect(backlog, window)
        given = {holder.name for holder, _ in _open_claims(backlog)}
        return (each for each in found if each.holder.name not in given) if given else found

    def describe(self) -> Wording:
        name, seen_at = self.holder.name, self.holder.seen_at
        now, since = self.backlog.now, self.quiet_since
        if self.skips_some:
            what = f"acknowledges new messages, but left some {duration(now - since)} ago"
        elif self.backlog.is_recent(seen_at) and (seen_at or 0) > since + 1:
            # Restoring a stream also counts as contact, so only one that we saw happen is a read.
            was_seen = (seen_at or 0) > self.backlog.watched_since + 1
            what = "is still reading but not acknowledging: it " if was_seen else ""
            what += self._has_held()
        else:
            what = f"{self._has_held()} and seems to be gone" if self.proven else self._has_held()
        heard = f"Redis last heard from {name} {duration(now - (seen_at or since))} ago."
        next_step, remedy = self._rescue([self])
        evidence = [*self._evidence(), heard]
        return Wording(f"{name} {what}.", next_step, evidence, remedy if self.proven else None)

    def describe_with(self, others: Sequence[Symptom]) -> Wording:
        stuck = [self, *(each for each in others if isinstance(each, StuckGroupConsumer))]
        if len(stuck) == 1:
            return super().describe_with(others)
        names = listed([each.holder.name for each in stuck])
        held = counted(sum(each.holder.pending or 0 for each in stuck), "message")
        quiet = duration(self.backlog.now - max(each.quiet_since for each in stuck))
        next_step, remedy = self._rescue(stuck)
        summary = f"{len(stuck):,} consumers have held {held} for {quiet} or more: {names}."
        return Wording(summary, next_step, self._evidence(), remedy)

    def _rescue(self, stuck: Sequence["StuckGroupConsumer"]) -> tuple[str, Remedy | None]:
        """A requeue reaches any consumer, but every other group too; then a claim is gentler."""
        backlog, is_one = self.backlog, len(stuck) == 1
        # With no consumer named, a plan selects whatever has been idle for a window.
        whose = {"consumer": self.holder.name} if is_one else {}
        its, it = ("its", "it") if is_one else ("their", "they")
        skips = any(each.skips_some for each in stuck)
        count = "" if skips else f" {sum(each.holder.pending or 0 for each in stuck):,}"
        can_requeue = "requeue" in backlog.queue.can
        if "requeue" in backlog.tried or ("claim" in backlog.tried and not can_requeue):
            step = (
                "Handing them to another consumer did not help, so the messages may be at fault. "
                "Read them, and then edit or discard them, which can be undone."
            )
            return step, backlog.remedy(f"Discard{count}", "discard", **whose)
        idle = (each for each in self.holders if not each.pending)
        peers = self._working_peers() or [each for each in idle if backlog.is_recent(each.seen_at)]
        # The peers of one that passes over its own pending entries would pass over claimed ones.
        is_claim_useful = not (skips or "claim" in backlog.tried) and len(backlog.queue.groups) > 1
        if peers and (is_claim_useful or not can_requeue):
            peer = min(peers, key=lambda each: each.pending or 0).name
            step = f"Claim {its} messages for {peer}"
            remedy = backlog.remedy(f"Rescue{count}", "claim", **whose, to_consumer=peer)
        elif can_requeue:
            step = f"Requeue {its} messages for the next consumer that reads"
            remedy = backlog.remedy(f"Rescue{count}", "requeue", **whose)
        else:
            return "Start another consumer, then claim the messages for it.", None
        return f"{step}, then find out why {it} stopped.", remedy


def _open_claims(backlog: Backlog) -> Iterator[tuple[Consumer, Attempt]]:
    """The consumers that a job gave entries to, and that have held some ever since."""
    for claim in backlog.hindsight.claims:
        for holder in backlog.group.consumers if backlog.group else ():
            is_given = holder.name == claim.recipient and holder.pending and holder.held_since
            if is_given and (holder.held_since or 0) <= (claim.ended_at or backlog.now) + 1:
                yield holder, claim


class UnreadClaim(BacklogSymptom, frozen=True):
    """Most hand-written consumers ask only for new entries, so never see those claimed for them."""

    code, applies_to, needs_watching = "consumer-stuck", "groups", True
    holder: Consumer
    claim: Attempt

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        for holder, claim in _open_claims(backlog):
            is_given_up = claim.in_vain or not backlog.is_recent(claim.ended_at)
            if claim.is_settled and is_given_up:
                held = min(holder.pending or 0, claim.done)
                yield cls(backlog, holder, claim, since=claim.ended_at, affected=held)
                return  # one finding for the group, as no consumer is at fault

    def describe(self) -> Wording:
        backlog, name = self.backlog, self.holder.name
        waited = backlog.now - (self.since or backlog.now)
        summary = (
            f"{counted(self.affected or 0, 'message')} claimed {duration(waited)} ago, and "
            f"still not acknowledged: {name} probably reads only new entries."
        )
        if "requeue" not in backlog.queue.can:
            step = f"Restart {name} so that it reads its pending entries, or discard them."
            return Wording(summary, step)
        step = "Requeue them, so that they arrive as new entries."
        if len(backlog.queue.groups) > 1:
            step += " The stream's other groups will receive the copies too."
        idle_ms = int(min(waited, backlog.seconds) * 1000)
        remedy = self.claim.next_remedy or backlog.remedy(
            "Requeue them", "requeue", consumer=name, min_idle_ms=idle_ms
        )
        return Wording(summary, step, remedy=remedy)


class Unclaimed(BacklogSymptom, frozen=True):
    """A released entry reaches only a consumer that claims, and many ask only for new entries."""

    code, applies_to, needs_watching = "consumer-stuck", "groups", True

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        since = backlog.group and backlog.group.released_since
        if backlog.group and since and backlog.has_lasted(since):
            yield cls(backlog, since=since, affected=backlog.group.released)

    def describe(self) -> Wording:
        backlog = self.backlog
        summary = (
            f"{counted(self.affected or 0, 'message')} released with XNACK, and no consumer has "
            f"taken the oldest for {duration(backlog.now - (self.since or backlog.now))}."
        )
        cause = "have the consumers read with CLAIM, or run XAUTOCLAIM"
        if "requeue" not in backlog.queue.can:
            return Wording(summary, f"Claim them for a consumer, and {cause}.")
        step = f"Requeue them, so that they arrive as new entries. Then {cause}."
        return Wording(summary, step, remedy=backlog.remedy("Requeue them", "requeue"))


class Poison(BacklogSymptom, frozen=True):
    code, applies_to = "poison", "groups"
    entry: str
    deliveries: int

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        group, limit = backlog.group, backlog.settings.poison_deliveries or POISON_DELIVERIES
        if group and group.most_delivered_id and (count := group.most_deliveries or 0) >= limit:
            yield cls(backlog, group.most_delivered_id, count)

    def describe(self) -> Wording:
        what = f"has been delivered {self.deliveries:,} times, in vain"
        if self.deliveries == FATAL_DELIVERIES:
            what = "was marked as failed for good by a consumer"
        backlog, ids = self.backlog, [self.entry]
        if {"park", "requeue"} <= backlog.queue.can:
            step = "Park it, and requeue it once its consumer is fixed. Or edit or discard it."
            remedy = backlog.remedy("Park it", "park", ids=ids, note=f"It {what}.")
        else:  # it could not be sent back from where it was parked
            step = "Read it. Then discard it, which can be undone."
            remedy = backlog.remedy("Discard it", "discard", ids=ids)
        return Wording(f"Entry {self.entry} {what}.", step, remedy=remedy)
