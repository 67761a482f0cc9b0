"""Rules about messages that were delivered and are not being acknowledged."""

from collections.abc import Iterator, Sequence
from typing import Self

from dashboard.model.details import Consumer
from dashboard.model.snapshot import Remedy, Wording
from dashboard.model.wording import counted, duration, listed
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window

POISON_DELIVERIES = 5


class _Stuck(BacklogSymptom, frozen=True):
    code, needs_watching = "consumer-stuck", True
    holder: Consumer
    holders: Sequence[Consumer]  # it and its peers
    quiet_since: float
    skips_some: bool  # it acknowledges newer messages than those that it holds

    @staticmethod
    def holders_of(backlog: Backlog) -> Sequence[Consumer]:
        raise NotImplementedError

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, now, holders = backlog.queue, backlog.now, cls.holders_of(backlog)
        holds_scheduled = queue.framework and queue.framework.holds_scheduled
        if queue.role in ("log", "bookkeeping") or (holds_scheduled and not queue.figures.ready):
            return
        for holder in holders:
            held_since, acked_at = holder.held_since, holder.acked_at or 0
            if not holder.pending or held_since is None:
                continue
            since, is_acking = max(held_since, acked_at), backlog.is_recent(acked_at)
            # Only a group's times come from the broker; the others are from when we began to look.
            is_old = backlog.group is not None and backlog.is_long_ago(held_since)
            # One that has gone back for more is not slowly working through the old ones.
            has_moved_on = (holder.received_at or 0) > held_since + backlog.seconds
            if skips := is_old and is_acking and has_moved_on:
                since, proven = held_since, True
            elif backlog.is_worth_noting(since) and now - acked_at >= backlog.seconds / 2:
                watched = backlog.has_lasted(since) and now - since >= backlog.evidence_seconds
                proven = watched or (is_old and not is_acking)
            else:
                continue
            facts = backlog, holder, holders, since, skips
            yield cls(*facts, proven=proven, since=since, consumer=holder.name or None)

    def _has_held(self) -> str:
        held = counted(self.holder.pending or 0, "message")
        return f"has held {held} for {duration(self.backlog.now - self.quiet_since)}"

    def _working_peers(self) -> list[Consumer]:
        peers = (each for each in self.holders if each is not self.holder)
        return [each for each in peers if self.backlog.is_recent(each.acked_at)]

    def _evidence(self) -> list[str]:
        evidence, oldest = [], self.holder.held_since
        if oldest and oldest < self.quiet_since:
            evidence.append(f"The oldest was delivered {duration(self.backlog.now - oldest)} ago.")
        if peers := self._working_peers():
            evidence.append(f"Acknowledging normally: {listed([each.name for each in peers])}.")
        return evidence


class StuckSubscriber(_Stuck, frozen=True):
    applies_to = "queues"

    @staticmethod
    def holders_of(backlog: Backlog) -> Sequence[Consumer]:
        figures = backlog.queue.figures
        if not figures.in_flight or figures.held_since is None:
            return ()
        subscribers = backlog.queue.subscribers
        if len(subscribers) > 1 and all(each.pending is not None for each in subscribers):
            return subscribers
        # What each holds is unknown where a channel serves several queues, so they count as one.
        only = subscribers[0] if len(subscribers) == 1 else None
        together = Consumer(
            name=only.name if only else "",
            pending=figures.in_flight,
            held_since=figures.held_since,
            acked_at=figures.acked_at,
            connection=only.connection if only else None,
        )
        return (together,)

    def describe(self) -> Wording:
        holder, remedy, via = self.holder, None, ""
        meant = [holder] if len(self.holders) > 1 else self.backlog.queue.subscribers
        who = "The consumer" if holder.name else "A consumer"
        if hosts := listed(sorted({each.host for each in meant if each.host})):
            who += f" on {hosts}"
        if connection := holder.connection:
            via, label = f" (connection {connection})", "Close connection"
            remedy = self.backlog.remedy(label, "close-connection", connection=connection)
        return Wording(
            f"{who} {self._has_held()} without acknowledging any{via}.",
            "Restart it, or close its connection so that RabbitMQ requeues what it holds.",
            self._evidence(),
            remedy if self.proven else None,
        )


class StuckGroupConsumer(_Stuck, frozen=True):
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
