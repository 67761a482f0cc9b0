"""Gathering the evidence on one queue that a job sends to."""

from msgspec.structs import replace

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.evidence.counters import Counters, Totals
from dashboard.brokers.rabbitmq.evidence.lengths import Growth, Lengths
from dashboard.brokers.rabbitmq.evidence.listener import Listener, Recognised
from dashboard.brokers.rabbitmq.evidence.outcomes import Outcomes
from dashboard.brokers.rabbitmq.evidence.paths import Paths
from dashboard.brokers.rabbitmq.evidence.progress import Progress
from dashboard.brokers.rabbitmq.evidence.proofs import DeadLetters
from dashboard.model.clock import monotonic
from dashboard.model.evidence import Observation

_MAX_KEYS = 1000
RETENTION_MS = 86_400_000  # under such a TTL, an expiry is unlikely to hide an arrival
_ARRIVAL_SECONDS = 0.3  # for a failure to show in another queue's length


class TargetEvidence:
    def __init__(
        self,
        target: Target,
        paths: Paths,
        counters: Counters,
        lengths: Lengths,
        listener: Listener | None = None,
        advice: str = "",
    ) -> None:
        """`advice`: what would let the listener get this queue's dead letters, if it does not."""
        self.sent = 0
        self.has_stack = False  # its consumer publishes a copy of what it rejects
        self._target, self._paths, self._counters, self._lengths = target, paths, counters, lengths
        self._listener, self._advice = listener, advice
        self._policy, self.had_consumer = target.inspection.policy, target.consumers > 0
        before, (ready, _) = counters.totals() or Totals(0, 0, 0), lengths.depth(target.name)
        if ready is not None:
            before = Totals(ready, before.held, max(before.messages, ready + before.held))
        self._progress = Progress(target, counters, before)
        self.outcomes = Outcomes(target.name, self._progress, counters)
        self._dead_letter_keys: set[str | None] = set()
        self._dead_letter_queues: dict[str, None] = {}
        self._is_routed = True  # the dead letters of all that were sent certainly reach a queue
        self._growth: Growth | None = None
        self._growth_read_at = monotonic()

    @property
    def may_hold_ours(self) -> bool:
        """Whether one may still be in the queue, or have only just left it."""
        return self._progress.likely_gone.ago(_ARRIVAL_SECONDS) < self.sent

    def expect(self, key: object, properties: bytes, body: bytes) -> None:
        """Called before each message is sent."""
        if self._listener:
            self._listener.expect(self._target.name, properties, body)
        self._progress.note_dispatched(wire.ttl_ms(properties))
        leaves_with = self._policy.dead_letter_key_for(self._paths.key_in(self._target, key))
        if leaves_with in self._dead_letter_keys:
            return
        self._dead_letter_keys.add(leaves_with if len(self._dead_letter_keys) < _MAX_KEYS else None)
        path = self._paths.host.dead_lettering(self._policy, leaves_with)
        self._is_routed &= path.is_safe
        if not (self._dead_letter_queues or self._is_listened_to) and path.is_safe:
            self._watch_growth(path.queues[0])
        elif self._growth and self._growth.name not in path.queues:
            self._growth = None
        self._dead_letter_queues |= dict.fromkeys(path.queues)

    def observe(self) -> Observation:
        ready, consumers = self._lengths.depth(self._target.name)
        if self._counters.exist:
            self._counters.update()
        self._update_progress(ready, consumers)
        self.had_consumer |= consumers > 0
        # The job reads this, and keeps copies from the moment that a consumer has subscribed.
        self._target.consumers = max(self._target.consumers, consumers)
        dead_letters = self._dead_letters()
        seen = self.outcomes.observe(dead_letters, self.had_consumer)
        waiting = seen.waiting + self.sent - self._progress.sent.now
        is_attended = self.had_consumer or self._target.inspection.is_polled
        seen = replace(seen, waiting=waiting, unattended=0 if is_attended else waiting)
        return self._with_destination(seen, dead_letters.recognised)

    @property
    def _is_listened_to(self) -> bool:
        return self._listener is not None and self._target.name in self._listener.covered

    def _update_progress(self, ready: int | None, consumers: int) -> None:
        progress = self._progress
        if ready is not None:
            progress.note_ready(self.sent, ready, consumers)
        if ready is None or progress.gone.now < progress.dequeued.now or progress.held:
            asked_at = monotonic()
            if totals := self._counters.totals():
                if ready is None and self._policy.type == "classic":  # others' totals are stale
                    progress.note_ready(self.sent, totals.ready, consumers)
                progress.note_totals(totals, asked_at, consumers)

    def _with_destination(self, seen: Observation, recognised: Recognised) -> Observation:
        host = self._paths.host
        reached = (host.dead_lettering(self._policy, key).queues for key in recognised.keys)
        went_to = tuple(name for each in reached for name in each)
        went_to += tuple(name for each in recognised.routes for name in host.reach(*each).queues)
        if seen.failed + seen.expired <= recognised.total:
            return replace(seen, went_to=went_to)
        if self.outcomes.proofs.is_looping:
            return replace(seen, went_to=(*went_to, self._target.name))
        went_to += tuple(self._dead_letter_queues)
        return replace(seen, went_to=went_to, destroyed=not (self._is_routed or self.has_stack))

    def _watch_growth(self, name: str) -> None:
        """Only a dead-letter queue that loses nothing shows how many came by its length."""
        found = self._paths.host.inspect(name)
        if found and not (found.consumers or found.policy.is_limited):
            ttl_ms = found.policy.ttl_ms
            is_lasting = ttl_ms is None or ttl_ms >= RETENTION_MS
            self._growth = self._lengths.watch(name) if is_lasting else None

    def _update_growth(self, growth: Growth) -> None:
        grown = growth.read()
        if grown is None or grown < growth.failures.with_ours:  # something takes from it after all
            self._growth = None
            return
        with_ours = self._progress.gone.at(self._growth_read_at - _ARRIVAL_SECONDS) < self.sent
        self._growth_read_at = monotonic()
        growth.failures.note(grown, self._growth_read_at, with_ours=with_ours)

    def _dead_letters(self) -> DeadLetters:
        if self._growth:
            self._update_growth(self._growth)
        listener, onward = self._listener, map(self._paths.policy_of, self._dead_letter_queues)
        is_listening = listener is not None and listener.is_complete and self._is_listened_to
        return DeadLetters(
            recognised=(listener and listener.recognised.get(self._target.name)) or Recognised(),
            are_all_seen=is_listening and self._is_routed,
            growth=self._growth.failures if self._growth else None,
            may_return=any(policy and policy.ttl_ms is not None for policy in onward),
            advice=self._advice,
        )
