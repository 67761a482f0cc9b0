"""The observer of a job that sends to RabbitMQ queues."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from dashboard.brokers.base import ConsumerSign
from dashboard.brokers.rabbitmq.change.surroundings import Surroundings
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters
from dashboard.brokers.rabbitmq.evidence.listener import Listener
from dashboard.brokers.rabbitmq.evidence.paths import Paths
from dashboard.brokers.rabbitmq.evidence.target import TargetEvidence
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.session import Channel, ChannelClosed, Session
from dashboard.brokers.surplus import Surplus
from dashboard.model.clock import monotonic
from dashboard.model.errors import Problem
from dashboard.model.evidence import Observation
from dashboard.model.queue import Queue

_MAX_TARGETS = 50
_MAX_BINDINGS = 20


class QueueObserver:
    sees_acknowledgements = True
    interval, lag = 0.25, LAG_SECONDS

    def __init__(
        self,
        endpoint: Endpoint,
        management: Management,
        vhost: str,
        surroundings: Callable[[], Surroundings],
        untouched_for: Callable[[str], float],
    ) -> None:
        """`untouched_for`: seconds since Queuedeck itself last took messages from a queue."""
        self.paths = Paths(surroundings())
        self._endpoint, self._management, self._vhost = endpoint, management, vhost
        self._surroundings, self._untouched_for = surroundings, untouched_for
        self._session: Session | None = None
        self._channel: Channel | None = None
        self._listener: Listener | None = None
        self._targets: dict[str, TargetEvidence | None] = {}
        self._doubt: str | None = None
        self._is_started = False
        self._source: Queue | None = None
        self._taken_from_source: Callable[[], int] = lambda: 0
        self._returns: tuple[int, Surplus] | None = None

    def consumer_sign(self, targets: list[Target]) -> ConsumerSign:
        polled = (self.paths.around.polled.get(target.name) for target in targets)
        if any(target.consumers for target in targets):
            return "seen"
        is_active = any(queue and queue.figures.out_rate for queue in polled)
        return "possible" if is_active or any(map(self.paths.is_read, targets)) else "none"

    def watch_source(self, source: Queue, taken: Callable[[], int]) -> None:
        """`taken`: how many the job has out of the source."""
        self._source, self._taken_from_source = source, taken

    def start(self) -> None:
        self._is_started = True
        self.paths = Paths(self._surroundings())  # the plan's may be ten minutes old

    def expect(self, target: Target, key: object, properties: bytes, body: bytes) -> None:
        """Called before each message is sent. A job goes on without what cannot be observed."""
        name = target.name
        if not self._is_started:
            return
        try:
            if name not in self._targets:
                self._targets[name] = None
                self._targets[name] = self._begin(target)
            if evidence := self._targets[name]:
                evidence.expect(key, properties, body)
        except Problem as problem:
            self._targets[name], self._doubt = None, problem.detail

    def note_sent(self, name: str, count: int) -> None:
        """RabbitMQ has confirmed these."""
        if evidence := self._targets.get(name):
            evidence.sent += count

    def observe(self) -> Observation:
        self._taken_from_source()
        if self._listener:
            self._listener.listen()
        seen, source = Observation(), self._source
        for name, evidence in self._targets.items():
            if evidence:
                one = evidence.observe(*self._depth(name))
                seen += replace(one, unattended=0 if evidence.has_consumer else one.waiting)
        if source and self._listener and any(h.republished for h in self._listener.heard.values()):
            seen += Observation(went_to=(source.name,))
        return self._less_returns(seen + Observation(doubt=self._doubt))

    def follows(self, queue_id: str) -> bool:
        polled = self.paths.around.polled
        return any(name in polled and polled[name].id == queue_id for name in list(self._targets))

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _begin(self, target: Target) -> TargetEvidence | None:
        source, policy = self._source, target.inspection.policy
        if source and source.name == target.name:
            self._doubt = "Those that went back to the same queue cannot be told from the rest."
            return None
        if len(self._targets) > _MAX_TARGETS or policy.type == "stream":
            self._doubt = f"Those sent to {target.name} were not followed."
            return None
        self._session = self._session or Session(self._endpoint, self._vhost)
        if self.paths.is_read(target):
            # Our own looks and acknowledgements, counted late, would pass for the consumer's.
            self._session.wait(
                lambda: False, max(0, LAG_SECONDS - self._untouched_for(target.name))
            )
        inbound = self.paths.around.bindings_to(source.name) if source and target.consumers else []
        if target.keeps_keys and not self._listener and (policy.dead_letter_exchange or inbound):
            with suppress(ChannelClosed):
                self._listener = Listener(self._session, self._management, self._vhost)
        if self._listener:
            with suppress(ChannelClosed):
                self._listener.repeat(inbound[:_MAX_BINDINGS])
        if source and target.consumers and not self._returns:
            length = self._length(source.name)
            self._returns = None if length is None else (length, Surplus(monotonic()))
        counters = Counters(self._management, self._vhost, target.name)
        return TargetEvidence(target, self.paths, counters, self._listener, self._length)

    def _less_returns(self, seen: Observation) -> Observation:
        """A consumer may publish a failure to the source itself, and then acknowledge it."""
        source, listener = self._source, self._listener
        if not (source and self._returns):
            return seen
        start, returns = self._returns
        has_ours = any(each and each.has_ours for each in self._targets.values())
        if (length := self._length(source.name)) is not None:
            around = self.paths.around
            arrivals = listener.arrivals.items() if listener else ()
            heard = sum(n for way, n in arrivals if source.name in around.reach(*way).queues)
            returns.note(length - start - heard, monotonic(), with_ours=has_ours)
        explained = 0 if listener else seen.failed + seen.expired + seen.suspected
        followed = filter(None, self._targets.values())
        acked = seen.finished + sum(each.outcomes.acknowledged_unless_purged for each in followed)
        count = min(acked, returns.beyond(source.figures.in_rate or 0) - explained)
        if count <= 0:
            return seen
        finished = min(seen.finished, count)
        seen = replace(seen, finished=seen.finished - finished, taken=seen.taken - count + finished)
        if not returns.is_judged and (seen.pending or not has_ours):
            return seen + Observation(checking=count)
        doubt = f"{source.name} grew meanwhile, so a consumer may have put them back there."
        return Observation(suspected=count, doubt=doubt) + seen

    def _length(self, name: str) -> int | None:
        is_source = self._source and name == self._source.name
        taken = self._taken_from_source() if is_source else 0
        ready, _ = self._depth(name)
        return None if ready is None else ready + taken

    def _depth(self, name: str) -> tuple[int | None, int]:
        """Ready messages and consumers. Asking would keep a queue with `x-expires` alive."""
        policy = self.paths.policy_of(name)
        if not (self._session and policy) or policy.expires_ms or policy.exclusive:
            return None, 0
        if not self._channel or self._channel.refusal:
            self._channel = self._session.channel()
        try:
            return self._channel.depth(name)
        except ChannelClosed:
            return None, 0
