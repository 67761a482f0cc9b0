"""Gathering the evidence on one queue that a job sends to."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.evidence.counters import Counters, Totals
from dashboard.brokers.rabbitmq.evidence.listener import Heard, Listener
from dashboard.brokers.rabbitmq.evidence.outcomes import Outcomes, Witness
from dashboard.brokers.rabbitmq.evidence.passage import Passage
from dashboard.brokers.rabbitmq.evidence.paths import Paths
from dashboard.brokers.rabbitmq.session import ChannelClosed
from dashboard.brokers.rabbitmq.watch.topology import text
from dashboard.brokers.surplus import Surplus
from dashboard.model.clock import monotonic
from dashboard.model.evidence import Observation

_MAX_BINDINGS = 100
_MAX_KEYS = 1000
_ARRIVAL_SECONDS = 0.3  # for a failure to show in another queue's length

# A queue's ready count, with what our own job took from it added back. None: it cannot be asked.
Length = Callable[[str], int | None]


class TargetEvidence:
    def __init__(
        self,
        target: Target,
        paths: Paths,
        counters: Counters,
        listener: Listener | None,
        length: Length,
    ) -> None:
        self.sent = 0
        self.has_consumer = target.consumers > 0
        self._target, self._paths, self._counters, self._length = target, paths, counters, length
        self._policy = target.inspection.policy
        before = counters.totals() or Totals(0, 0, 0)
        ready = length(target.name)
        if ready is not None:
            before = Totals(ready, before.held, max(before.messages, ready + before.held))
        self.passage = Passage(target, counters, before)
        self.outcomes = Outcomes(target.name, self.passage, counters)
        self._keys: set[str | None] = set()
        self._dead_letter_queues: dict[str, None] = {}
        self._is_routed = True
        self._listener, self._advice = listener, ""
        self._hears_path = self._listen()
        self._growth: tuple[str, int, Surplus] | None = None
        self._grown_at = monotonic()

    def expect(self, key: object, properties: bytes, body: bytes) -> None:
        """Called before each message is sent."""
        policy = self._policy
        if self._listener:
            self._listener.expect(self._target.name, properties, body)
        self.passage.note_dispatched(wire.ttl_ms(properties))
        own = policy.dead_letter_key or self._paths.key_in(self._target, key)
        if own in self._keys:
            return
        self._keys.add(own if len(self._keys) < _MAX_KEYS else None)
        path = self._paths.around.dead_lettering(policy, own)
        self._is_routed &= path.is_safe
        if not (self._dead_letter_queues or self._hears_path) and path.is_safe:
            self._watch_growth(path.queues[0])
        elif self._growth and self._growth[0] not in path.queues:
            self._growth = None
        self._dead_letter_queues |= dict.fromkeys(path.queues)

    def observe(self, ready: int | None, consumers: int) -> Observation:
        """`ready`: None where the queue cannot be asked directly."""
        passage, counters = self.passage, self._counters
        if counters.exist:
            counters.update()
        if ready is not None:
            passage.note_ready(self.sent, ready, consumers)
        if ready is None or passage.gone.now < passage.past_head.now or passage.held:
            asked_at, totals = monotonic(), counters.totals()
            if totals and ready is None and self._policy.type == "classic":
                passage.note_ready(self.sent, totals.ready, consumers)
            if totals:
                passage.note_totals(totals, asked_at, consumers)
        self.has_consumer |= consumers > 0
        self._target.consumers = max(self._target.consumers, consumers)  # from now on, keep copies
        witness = self._witness()
        seen = self.outcomes.observe(witness)
        seen = replace(seen, waiting=seen.waiting + self.sent - passage.sent.now)
        return self._with_destination(seen, witness.heard)

    def _with_destination(self, seen: Observation, heard: Heard) -> Observation:
        around = self._paths.around
        reached = (around.dead_lettering(self._policy, key).queues for key in heard.keys)
        went_to = [name for each in reached for name in each]
        is_unheard = seen.failed + seen.expired > heard.failed + heard.expired
        if is_unheard and self.outcomes.is_looping:
            return replace(seen, went_to=(*went_to, self._target.name))
        went_to += self._dead_letter_queues if is_unheard else ()
        return replace(seen, went_to=tuple(went_to), destroyed=is_unheard and not self._is_routed)

    @property
    def has_ours(self) -> bool:
        """Whether one may still be in the queue, or have only just left it."""
        return self.passage.left.ago(_ARRIVAL_SECONDS) < self.sent

    def _listen(self) -> bool:
        name, exchange = self._target.name, self._policy.dead_letter_exchange
        if not exchange:
            self._advice = f"A dead-letter exchange of its own on {name} would show that."
            return False
        bindings = self._paths.around.bindings_from(text(exchange), self._policy.dead_letter_key)
        if self._listener and len(bindings) <= _MAX_BINDINGS:
            with suppress(ChannelClosed):
                self._listener.repeat(bindings)
                return bool(bindings)
        if bindings:
            self._advice = (
                f"With the right to read {text(exchange)}, and all three rights on ^queuedeck\\., "
                "Queuedeck could tell."
            )
        return False

    def _watch_growth(self, name: str) -> None:
        """A dead-letter queue that nothing takes from cannot have got more of ours than it grew."""
        inspection = self._paths.around.inspect(name)
        if not inspection or inspection.consumers or inspection.policy.ttl_ms is not None:
            return
        if not inspection.policy.is_limited and (length := self._length(name)) is not None:
            self._growth = name, length, Surplus(monotonic())

    def _witness(self) -> Witness:
        listener = self._listener
        if self._growth and (length := self._length(self._growth[0])) is not None:
            _, start, growth = self._growth
            is_shrinking = length - start < growth.during
            with_ours = self.passage.gone.at(self._grown_at - _ARRIVAL_SECONDS) < self.sent
            self._grown_at = monotonic()
            growth.note(length - start, self._grown_at, with_ours=with_ours)
            self._growth = None if is_shrinking else self._growth
        else:
            self._growth = None
        heard = listener.heard.get(self._target.name) if listener else None
        onward = map(self._paths.policy_of, self._dead_letter_queues)
        is_listening = bool(listener and listener.is_complete)
        return Witness(
            heard=heard or Heard(),
            hears_all=is_listening and self._hears_path and self._is_routed,
            growth=self._growth[2] if self._growth else None,
            may_return=any(policy and policy.ttl_ms is not None for policy in onward),
            had_consumer=self.has_consumer,
            advice=self._advice,
        )
