"""Rules about the pending entries of a stream's group."""

from collections.abc import Iterator, Sequence
from typing import Self

from dashboard.model.details import Consumer
from dashboard.model.finding import Remedy, Wording
from dashboard.model.wording import duration
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.stuck import Stuck
from dashboard.triage.window import Window

POISON_DELIVERIES = 5


class StuckGroupConsumer(Stuck, frozen=True):
    applies_to = "groups"

    @staticmethod
    def holders_of(backlog: Backlog) -> Sequence[Consumer]:
        return backlog.group.consumers if backlog.group else ()

    def describe(self) -> Wording:
        name, seen_at = self.holder.name, self.holder.seen_at
        now, since = self.backlog.now, self.quiet_since
        if self.skips_some:
            what = f"acknowledges new messages, but left some {duration(now - since)} ago"
        elif self.backlog.is_recent(seen_at) and (seen_at or 0) > since + 1:
            what = f"is still reading but not acknowledging: it {self._has_held()}"
        else:
            what = f"{self._has_held()} and seems to be gone" if self.proven else self._has_held()
        heard = f"Redis last heard from it {duration(now - (seen_at or since))} ago."
        next_step, remedy = self._rescue()
        evidence = [*self._evidence(), heard]
        return Wording(f"{name} {what}.", next_step, evidence, remedy if self.proven else None)

    def _rescue(self) -> tuple[str, Remedy | None]:
        """A requeue reaches any consumer, but every other group too; then a claim is gentler."""
        backlog, name = self.backlog, self.holder.name
        label = "Rescue" if self.skips_some else f"Rescue {self.holder.pending:,}"
        can_requeue = "requeue" in backlog.queue.can
        idle = (each for each in self.holders if not each.pending)
        peers = self._working_peers() or [each for each in idle if backlog.is_recent(each.seen_at)]
        if peers and (len(backlog.queue.groups) > 1 or not can_requeue):
            peer = min(peers, key=lambda each: each.pending or 0).name
            step = f"Claim its messages for {peer}"
            remedy = backlog.remedy(label, "claim", consumer=name, to_consumer=peer)
        elif can_requeue:
            step = "Requeue its messages for the next consumer that reads"
            remedy = backlog.remedy(label, "requeue", consumer=name)
        else:
            return "Start another consumer, then claim the messages for it.", None
        return f"{step}, then find out why it stopped.", remedy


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
        return Wording(
            f"Entry {self.entry} has been delivered {self.deliveries:,} times, in vain.",
            "Read it. Then edit and requeue it, or discard it, which can be undone.",
            remedy=self.backlog.remedy("Discard it", "discard", ids=[self.entry]),
        )
