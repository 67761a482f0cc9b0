"""Where a queue's failures go, and so whether a message that is sent there can be destroyed."""

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.change.virtual_host import VirtualHost
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.model.routing import QueuePolicy

_MAX_HOPS = 5
_MAX_KEYS = 1000


class Paths:
    def __init__(self, host: VirtualHost) -> None:
        self.host = host
        self._safe: dict[tuple[str, str | None], bool] = {}
        self._policies: dict[str, QueuePolicy | None] = {}

    def can_destroy(self, target: Target, key: object, properties: bytes | None = None) -> bool:
        """Whether a message could be lost there, going by its key and properties if known."""
        policy = target.inspection.policy
        if policy.unknown:
            return True
        expires = policy.ttl_ms is not None or (properties and wire.ttl_ms(properties) is not None)
        if policy.type == "stream" or not (self.is_read(target) or target.may_drop or expires):
            return False
        return not self._is_safe(target, key)

    def is_read(self, target: Target) -> bool:
        polled = self.host.polled.get(target.name)
        is_draining = target.ready and polled and polled.figures.out_rate
        return bool(target.consumers or target.inspection.is_polled or is_draining)

    def _is_safe(self, target: Target, key: object) -> bool:
        """Whether a dead letter with this routing key certainly comes to rest in a queue."""
        policy = target.inspection.policy
        own = self.key_in(target, key) if policy.dead_letter_key is None else None
        if (target.name, own) not in self._safe:
            if len(self._safe) > _MAX_KEYS:
                self._safe.clear()
            self._safe[target.name, own] = self._comes_to_rest(policy, own, {target.name: policy})
        return self._safe[target.name, own]

    def warning(self, target: Target, keys: set[str] | None, has_ttl: bool = False) -> str | None:
        """What a preview says if copies will be kept. `keys`: those of a sample, if any."""
        if target.inspection.policy.unknown:
            return "The trash keeps copies until a consumer is proven to have finished them."
        risky = [key for key in keys or [None] if not self._is_safe(target, key)]
        if not (risky and (has_ttl or self.can_destroy(target, risky[0]))):
            return None
        path = self.host.dead_lettering(target.inspection.policy, self.key_in(target, risky[0]))
        onward = ", where it may be dropped" if path.is_safe else ""
        return (
            f"A message that fails or expires in {target.name} is {path.phrase}{onward}. So the "
            "trash keeps copies until a consumer is proven to have finished them."
        )

    def note_inspected(self, target: Target) -> None:
        self._policies[target.name] = target.inspection.policy

    def policy_of(self, name: str) -> QueuePolicy | None:
        if name not in self._policies:
            inspection = self.host.inspect(name)
            self._policies[name] = inspection.policy if inspection else None
        return self._policies[name]

    def key_in(self, target: Target, key: object) -> str | None:
        """The routing key that a message has once we have sent it there."""
        if not target.keeps_keys:
            return amqp_name(target.name)
        return key if isinstance(key, str) else None

    def _comes_to_rest(
        self, policy: QueuePolicy, key: str | None, passed: dict[str, QueuePolicy]
    ) -> bool:
        path, key = self.host.dead_lettering(policy, key), policy.dead_letter_key_for(key)
        if not path.is_safe or len(passed) > _MAX_HOPS:
            return False
        return any(self._is_kept_in(name, key, passed) for name in path.queues)

    def _is_kept_in(self, name: str, key: str | None, passed: dict[str, QueuePolicy]) -> bool:
        if first := passed.get(name):
            # RabbitMQ drops a dead letter that comes full circle without having been rejected.
            return (first.ttl_ms, first.delivery_limit) == (None, None) and not first.is_limited
        policy = self.policy_of(name)
        if not policy or policy.unknown or policy.is_limited:
            return False
        if policy.exclusive or policy.auto_delete or policy.expires_ms:
            return False
        return policy.ttl_ms is None or self._comes_to_rest(policy, key, passed | {name: policy})
