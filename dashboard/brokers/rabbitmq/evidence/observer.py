"""The observer of a job that sends to RabbitMQ queues."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from dashboard.brokers.base import ConsumerSign
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.change.virtual_host import VirtualHost
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters
from dashboard.brokers.rabbitmq.evidence.lengths import Lengths
from dashboard.brokers.rabbitmq.evidence.listener import Listener
from dashboard.brokers.rabbitmq.evidence.paths import Paths
from dashboard.brokers.rabbitmq.evidence.returns import Returns
from dashboard.brokers.rabbitmq.evidence.source_growth import SourceGrowth
from dashboard.brokers.rabbitmq.evidence.target import TargetEvidence
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.session import ChannelClosed, Session
from dashboard.brokers.rabbitmq.watch.topology import Binding, display_name
from dashboard.model.clock import monotonic
from dashboard.model.errors import Problem
from dashboard.model.evidence import Observation
from dashboard.model.queue import Queue

_MAX_TARGETS, _MAX_KEYS = 50, 100
_MAX_SOURCE_BINDINGS, _MAX_DEAD_LETTER_BINDINGS = 20, 100


class QueueObserver:
    sees_acknowledgements = True
    interval, lag = 0.25, LAG_SECONDS

    def __init__(
        self,
        endpoint: Endpoint,
        management: Management,
        vhost: str,
        read_host: Callable[[], VirtualHost],
        seconds_since_own_use: Callable[[str], float],
    ) -> None:
        """`seconds_since_own_use`: since Queuedeck itself last took messages from a queue."""
        self.paths = Paths(read_host())
        self.returns = Returns(self._origins)
        # By target: whether the listener covers its error queues, and its retry queues.
        self._heard: dict[str, tuple[bool, bool]] = {}
        self._endpoint, self._management, self._vhost = endpoint, management, vhost
        self._read_host, self._seconds_since_own_use = read_host, seconds_since_own_use
        self._lengths: Lengths | None = None  # stays so in a job that is not followed
        self._listener: Listener | None = None
        self._targets: dict[str, TargetEvidence | None] = {}  # None: it cannot be followed
        self._doubt: str | None = None
        self._source: Queue | None = None
        self._taken_from_source: Callable[[], int] = lambda: 0
        self._source_growth: SourceGrowth | None = None
        self._keys: set[object] = set()  # the routing keys of the messages that were sent
        self._last_sent_at = 0.0
        self._clean_ups: list[Callable[[], None]] = []

    def consumer_sign(self, targets: list[Target]) -> ConsumerSign:
        polled = (self.paths.host.polled.get(target.name) for target in targets)
        if any(target.consumers for target in targets):
            return "seen"
        is_active = any(queue and queue.figures.out_rate for queue in polled)
        return "possible" if is_active or any(map(self.paths.is_read, targets)) else "none"

    def watch_source(self, source: Queue, taken: Callable[[], int]) -> None:
        """`taken`: how many the job has out of the source."""
        self._source, self._taken_from_source = source, taken

    def start(self) -> None:
        self.paths = Paths(self._read_host())  # the plan's may be ten minutes old
        session, source = Session(self._endpoint, self._vhost), self._source
        name = source.name if source else None
        self._lengths = Lengths(session, self.paths, name, self._taken_from_source)

    def expect(self, target: Target, key: object, properties: bytes, body: bytes) -> None:
        """Called before each message is sent. A job goes on without what cannot be observed."""
        try:
            if self._lengths and target.name not in self._targets:
                self._targets[target.name] = None  # so that `follows` is true while we wait
                self._targets[target.name] = self._follow(target, self._lengths)
            if evidence := self._targets.get(target.name):
                self._listen_for_key(key)
                evidence.expect(key, properties, body)
                self._last_sent_at = monotonic()
        except Problem as problem:
            self._targets[target.name], self._doubt = None, problem.detail

    def note_sent(self, name: str, count: int) -> None:
        """RabbitMQ has confirmed these."""
        if evidence := self._targets.get(name):
            evidence.sent += count

    def once_counted(self, clean_up: Callable[[], None]) -> None:
        """Put off closing what the job published through, until the statistics have its counts.

        RabbitMQ may discard those of a closed channel or a deleted exchange, and with our messages
        uncounted a purge of them would pass for their delivery.
        """
        if any(each and each.had_consumer for each in self._targets.values()):
            self._clean_ups.append(clean_up)
        else:
            clean_up()

    def observe(self) -> Observation:
        listener = self._listener
        if self._lengths:
            self._lengths.recount_taken()
        if monotonic() > self._last_sent_at + LAG_SECONDS:
            self._clean_up()
        if listener:
            listener.read()
        seen = Observation()
        for name, evidence in self._targets.items():
            if evidence:
                seen += self._unless_unheard(name, evidence.observe())
        seen += Observation(doubt=self._doubt)
        return self._suspect_returns(seen, self._source_growth) if self._source_growth else seen

    def follows(self, queue_id: str) -> bool:
        polled = self.paths.host.polled
        return any(name in polled and polled[name].id == queue_id for name in list(self._targets))

    def close(self) -> None:
        self._clean_up()
        if self._lengths:
            self._lengths.session.close()

    def _clean_up(self) -> None:
        while self._clean_ups:
            self._clean_ups.pop(0)()

    def _follow(self, target: Target, lengths: Lengths) -> TargetEvidence | None:
        source, session = self._source, lengths.session
        if source and source.name == target.name:
            self._doubt = "Those that went back to the same queue cannot be told from the rest."
            return None
        if len(self._targets) > _MAX_TARGETS or target.inspection.policy.type == "stream":
            self._doubt = f"Those sent to {target.name} were not followed."
            return None
        self.paths.note_inspected(target)
        if self.paths.is_read(target):
            # Our own looks and acknowledgements, counted late, would pass for the consumer's.
            session.pause(max(0, LAG_SECONDS - self._seconds_since_own_use(target.name)))
        advice = self._listen(target, session)
        if source and self.paths.is_read(target) and not self._source_growth:
            growth, usual_rate = lengths.watch(source.name), source.figures.in_rate or 0
            self._source_growth = SourceGrowth(growth, usual_rate) if growth else None
        counters = Counters(self._management, self._vhost, target.name)
        evidence = TargetEvidence(target, self.paths, counters, lengths, self._listener, advice)
        evidence.has_stack = target.name in self.returns.stacks
        return evidence

    def _origins(self) -> Origins:
        return self.paths.host.origins(self._source.name if self._source else "")

    def _listen(self, target: Target, session: Session) -> str:
        """Listens where the target's failures may go. Returns advice on how to see more, if any."""
        host, policy, source = self.paths.host, target.inspection.policy, self._source
        exchange = display_name(policy.dead_letter_exchange or "")
        is_read = self.paths.is_read(target)
        to_source = host.topology.bindings_to(source.name) if source and is_read else []
        others = [name for name in host.polled if not source or name != source.name]
        errors = [*map(host.topology.bindings_to, self.returns.error_queues(target.name, others))]
        retries = [*map(host.topology.bindings_to, self.returns.retry_queues(target.name, others))]
        dead_letters = (
            host.topology.bindings_from(exchange, policy.dead_letter_key) if exchange else []
        )
        # Keeping routing keys takes the same rights as the listener does.
        if (
            target.keeps_keys
            and not self._listener
            and (exchange or to_source or errors or retries)
        ):
            with suppress(ChannelClosed):
                self._listener = Listener(session, self._management, self._vhost, self.returns)
        self._heard[target.name] = self._hears(errors), bool(retries) and self._hears(retries)
        if listener := self._listener:
            listener.bind(to_source[:_MAX_SOURCE_BINDINGS])
            if 0 < len(dead_letters) <= _MAX_DEAD_LETTER_BINDINGS and listener.bind(dead_letters):
                listener.covered.add(target.name)
                return ""
        if not exchange:
            return f"A dead-letter exchange of its own on {target.name} would show that."
        rights = f"the right to read {exchange}, and all three rights on ^queuedeck\\."
        return f"With {rights}, Queuedeck could tell." if dead_letters else ""

    def _listen_for_key(self, key: object) -> None:
        """EasyNetQ binds its error queue once for each routing key, too often to repeat all."""
        if (
            self._listener
            and self._source
            and key not in self._keys
            and len(self._keys) < _MAX_KEYS
        ):
            self._keys.add(key)
            bindings = self.paths.host.topology.bindings_to(self._source.name)
            self._listener.bind(
                [each for each in bindings[_MAX_SOURCE_BINDINGS:] if each[1] == key]
            )

    def _hears(self, queues: list[list[Binding]]) -> bool:
        """Repeats each queue's bindings. Returns whether all that reaches them will be heard."""
        listener = self._listener
        return all(
            listener and 0 < len(each) <= _MAX_DEAD_LETTER_BINDINGS and listener.bind(each)
            for each in queues
        )

    def _unless_unheard(self, name: str, seen: Observation) -> Observation:
        """A stack's consumer also acknowledges what it has put where we cannot listen."""
        stack = self.returns.stacks.get(name)
        if not stack or stack.rejects:
            return seen
        hears_errors, hears_retries = self._heard[name]
        if hears_retries and self._listener and self._listener.is_complete:
            count = 0 if hears_errors else seen.finished
        else:
            count = self.returns.retried_later[name] if hears_errors else seen.finished
        if not (count := min(count, seen.finished)):
            return seen
        where = "is to try again later" if hears_errors else "has moved to another error queue"
        doubt = f"{stack.name} also acknowledges a message that it {where}, which cannot be seen."
        return replace(seen, finished=seen.finished - count, taken=seen.taken + count, doubt=doubt)

    def _suspect_returns(self, seen: Observation, growth: SourceGrowth) -> Observation:
        followed, listener = [each for each in self._targets.values() if each], self._listener
        heard = listener.explained.items() if listener else ()
        reach = self.paths.host.reach
        explained = sum(count for route, count in heard if growth.name in reach(*route).queues)
        growth.update(explained, with_ours=any(each.may_hold_ours for each in followed))
        known_failures = 0 if listener else seen.failed + seen.expired + seen.suspected
        acked = sum(each.outcomes.acked for each in followed)
        return growth.applied_to(seen, acked, known_failures)
