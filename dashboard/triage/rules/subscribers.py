"""Rules about the consumers that a broker pushes messages to."""

from collections.abc import Iterator, Sequence
from typing import Self

from dashboard.model.details import Consumer
from dashboard.model.finding import Remedy, Wording
from dashboard.model.wording import listed
from dashboard.triage import advice
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.stuck import Stuck
from dashboard.triage.window import Window

_LARGE_PREFETCH = 10  # messages in flight for each consumer


class StuckSubscriber(Stuck, frozen=True):
    applies_to = "queues"

    @staticmethod
    def holders_of(backlog: Backlog) -> Sequence[Consumer]:
        figures, traffic = backlog.queue.figures, advice.traffic_of(backlog)
        if not figures.in_flight or figures.held_since is None or traffic.is_held_until_due:
            return ()
        subscribers = [e for e in backlog.queue.subscribers if e.name not in traffic.standing_by]
        # One that rejects or hands back what it gets acknowledges nothing, but is not stuck.
        is_releasing = traffic.is_releasing or traffic.rejected or traffic.looping
        if len(subscribers) > 1 and all(each.pending is not None for each in subscribers):
            lately = backlog.now - max(backlog.seconds / 2, backlog.evidence_seconds)
            return [
                each
                for each in subscribers
                if (each.received_at or 0) < lately
                or backlog.is_recent(each.acked_at)
                or not (is_releasing or each.pending == each.prefetch)
            ]
        if is_releasing:
            return ()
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
        holder, subscribers = self.holder, self.backlog.queue.subscribers
        meant = [each for each in subscribers if each.name == holder.name] or subscribers
        who = "The consumer" if holder.name else "A consumer"
        if hosts := listed(sorted({each.host for each in meant if each.host})):
            who += f" on {hosts}"
        via = f" (connection {holder.connection})" if holder.connection else ""
        next_step, remedy = self._advice()
        return Wording(
            f"{who} {self._has_held()} without acknowledging any{via}.",
            next_step,
            [*self._evidence(), *advice.doubt_of_progress(self.backlog)],
            remedy if self.proven else None,
        )

    def _advice(self) -> tuple[str, Remedy | None]:
        backlog, connection = self.backlog, self.holder.connection
        if harm := self._harm_of_closing():
            return harm, None
        if "close-connection" in backlog.tried:
            return (
                "It was stuck again after its connection was closed, so suspect a message or "
                "something that the consumer waits for. Stop it, and look at the first messages.",
                None,
            )
        if connection is None:
            return "Restart it, so that RabbitMQ requeues what it holds.", None
        step = "Restart it, or close its connection so that RabbitMQ requeues what it holds."
        if advice.traffic_of(backlog).standing_by:
            step += " A consumer that is standing by then takes over."
        return step, backlog.remedy("Close connection", "close-connection", connection=connection)

    def _harm_of_closing(self) -> str | None:
        """How restarting the consumer could destroy messages, and what to do first."""
        backlog, holder = self.backlog, self.holder
        queue, policy, traffic = backlog.queue, backlog.queue.policy, advice.traffic_of(backlog)
        if policy is None:
            return None
        if policy.exclusive:
            return (
                "Free it from whatever it waits for. The queue is exclusive, so a restart deletes "
                "it with its messages."
            )
        is_alone = all(each.connection == holder.connection for each in queue.subscribers)
        if policy.auto_delete and (is_alone or holder.connection is None):
            first = "Free it from whatever it waits for, rather than restart it."
            if not traffic.has_exclusive_consumer:
                first = "Start a second consumer before you restart this one."
            return f"{first} The queue is deleted with its messages when its last consumer goes."
        if policy.keeps_dead_letters:
            return None
        limit, returned = policy.delivery_limit, (queue.figures.ready or 0) + (holder.pending or 0)
        if limit is not None and (traffic.redeliveries or 0) >= limit:
            why = f"any message that has reached its delivery limit of {limit}"
        elif policy.ttl_ms is not None and backlog.now - self.quiet_since >= policy.ttl_ms / 1000:
            why = "what it holds, which is older than the queue's TTL"
        elif policy.overflow == "drop-head" and returned > (policy.max_length or returned):
            why = "messages for which the queue has no room"
        else:
            return None
        return f"{advice.how_to_keep_dead_letters(backlog)} Only then restart it: that drops {why}."


class PriorityDefeated(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching, must_last = "priority-defeated", "queues", True, True
    needs = "policy"
    escalates = False

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        policy, figures = backlog.queue.policy, backlog.queue.figures
        if policy and policy.max_priority and figures.consumers:
            if advice.traffic_of(backlog).is_held_until_due:
                return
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
