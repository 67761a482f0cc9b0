"""Rules about the consumers that a broker pushes messages to."""

from collections.abc import Iterator, Sequence
from typing import Self

from dashboard.model.details import Consumer
from dashboard.model.finding import Wording
from dashboard.model.wording import listed
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.stuck import Stuck
from dashboard.triage.window import Window

_LARGE_PREFETCH = 10  # messages in flight for each consumer


class StuckSubscriber(Stuck, frozen=True):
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


class PriorityDefeated(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching, must_last = "priority-defeated", "queues", True, True

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        policy, figures = backlog.queue.policy, backlog.queue.figures
        if policy and policy.max_priority and figures.consumers:
            held = figures.in_flight or 0
            if held >= _LARGE_PREFETCH * figures.consumers and held > (figures.ready or 0):
                yield cls(backlog)

    def describe(self) -> Wording:
        figures, subscribers = self.backlog.queue.figures, self.backlog.queue.subscribers
        prefetches = sorted({each.prefetch for each in subscribers if each.prefetch is not None})
        named = listed([str(each or "unlimited") for each in prefetches])
        return Wording(
            f"Consumers already hold {figures.in_flight:,} of {figures.length:,} messages, "
            "so an urgent one cannot overtake those.",
            "Lower the consumers' prefetch to 1 or 2.",
            [f"Prefetch: {named}."] if named else (),
        )
