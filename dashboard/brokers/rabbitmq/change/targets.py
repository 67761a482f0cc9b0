"""Queues as places to send to. One that would discard messages is refused."""

from bisect import bisect_left
from functools import cache

from msgspec import Struct

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.private_exchanges import may_use_private_exchange
from dashboard.brokers.rabbitmq.change.virtual_host import VirtualHost
from dashboard.brokers.rabbitmq.policy import QUORUM_REPORT_SECONDS, Inspection
from dashboard.brokers.rabbitmq.session import Channel, ChannelClosed, Session
from dashboard.brokers.rabbitmq.watch.topology import Topology, display_name
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.routing import QueuePolicy
from dashboard.model.wording import counted, duration, listed

_STATISTICS_SECONDS = 10  # for a queue's size in bytes to catch up with its count


def is_over_limit(policy: QueuePolicy, count: int, size: int) -> bool:
    limits = ((count, policy.max_length), (size, policy.max_bytes))
    return any(most is not None and needed > most for needed, most in limits)


class Target(Struct):
    name: str
    inspection: Inspection
    ready: int
    consumers: int
    keeps_keys: bool  # this user may send to it through a private exchange
    sent: int = 0
    sent_bytes: int = 0

    def note_sent(self, size: int) -> None:
        self.sent, self.sent_bytes = self.sent + 1, self.sent_bytes + size

    def recount(self, channel: Channel) -> None:
        self.ready, self.consumers = channel.depth(self.name)

    @property
    def is_capped(self) -> bool:
        return self.inspection.policy.is_limited

    @property
    def may_drop(self) -> bool:
        """A queue that merely rejects a publish is safe: the message stays where it was."""
        return self.is_capped and self.inspection.policy.overflow != "reject-publish"

    def require_room(self, count: int, size: int) -> None:
        if lack := self.lack_of_room(count, size):
            raise Refused("target-would-drop", lack)

    def room_for(self, count: int, size: int) -> int:
        """How many of these it can take without dropping any, if they are of one size."""

        def is_too_many(part: int) -> bool:
            return self.lack_of_room(part, size * part // count) is not None

        return bisect_left(range(1, count + 1), True, key=is_too_many)

    def lack_of_room(self, count: int, size: int) -> str | None:
        if not self.may_drop:
            return None
        seen, policy = self.inspection, self.inspection.policy
        waiting = self.ready + seen.withheld
        if policy.delayed_retry:  # any that have left the ready count may be waiting for a retry
            waiting = max(waiting, seen.ready + seen.in_flight + seen.withheld + self.sent)
        if policy.max_bytes is not None and seen.size_bytes is None and waiting > self.sent:
            return (
                f"{self.name} drops messages past a limit in bytes, and this broker's statistics "
                "are off, so its size cannot be read. Wait until it is empty, or turn them on."
            )
        # Only the statistics know bytes, so what others have added since is an estimate.
        unseen = max(0, self.ready - seen.ready - self.sent)
        each = max(seen.typical_bytes or 0, size // max(1, count))
        if waiting or self.sent:
            size += (seen.size_bytes or 0) + self.sent_bytes + unseen * each
        if not is_over_limit(policy, waiting + count, size):
            return None
        delayed = f" It holds {seen.withheld:,} for a retry." if seen.withheld else ""
        return (
            f"{self.name} has no room for {counted(count, 'more message')}, and would drop "
            f"some.{delayed} Send fewer, or wait until it has drained."
        )

    def notes(self) -> list[str]:
        policy, notes = self.inspection.policy, []
        is_read = self.consumers or self.inspection.is_polled
        if not is_read and policy.ttl_ms is None and policy.type != "stream":
            notes.append(f"{self.name} has no consumer at the moment.")
        if policy.ttl_ms:
            notes.append(f"In {self.name} messages expire after {duration(policy.ttl_ms / 1000)}.")
        if self.is_capped:
            notes.append(f"{self.name} has a length limit; the job stops if it fills up.")
        return notes

    def risks(self, keys: set[str] | None) -> list[Risk]:
        """`keys`: those that the messages are known to have."""
        risks = []
        if unknown := self.inspection.policy.unknown:
            detail = (
                f"{self.name} has {listed([*unknown])}, whose effect is not known. "
                "It might drop or delay what is sent to it."
            )
            risks.append(Risk("unknown-settings", detail))
        if not (self.keeps_keys or keys == {self.name}):
            detail = (
                f"This user may not declare an exchange, so the routing key becomes {self.name}. "
                "A consumer that dispatches on it may not recognise these messages."
            )
            risks.append(Risk("routing-key", detail))
        return risks


class Targets:
    """The queues of one virtual host, each checked when it is first needed."""

    def __init__(self, host: VirtualHost, polled_topology: Topology, user: str) -> None:
        self._inspect, self._names, self._topology = host.inspect, set(host.polled), polled_topology
        self._user, self._whoami = user, cache(lambda: host.management.get("whoami"))
        self._checked: dict[str, Target | None] = {}

    def forbidden_user_id(self, properties: bytes) -> str | None:
        """Why the broker would refuse the `user_id` among these, and close the channel."""
        user = wire.user_id(properties)
        if not user or user == self._user or "impersonator" in self._whoami()["tags"]:
            return None
        return f"Only {user}, or an impersonator, may publish with its user_id."

    def forget(self) -> None:
        """Have each checked again, as a plan may be ten minutes old when its job starts."""
        self._checked.clear()

    def find(self, session: Session, name: str) -> Target | None:
        if name not in self._checked:
            inspection = self._inspect(name)
            self._checked[name] = self._check(session, name, inspection) if inspection else None
        return self._checked[name]

    def require(self, session: Session, name: str) -> Target:
        if target := self.find(session, name):
            return target
        raise Refused("no-such-target", f"There is no queue called {name} in this virtual host.")

    def _check(self, session: Session, name: str, inspection: Inspection) -> Target:
        policy = inspection.policy
        if policy.ttl_ms == 0:
            detail = f"{name} has a TTL of 0, so drops what no consumer takes at once."
            raise Refused("target-would-drop", detail)
        try:
            ready, consumers = session.spare_channel().depth(name)
        except ChannelClosed as refusal:
            if not policy.exclusive or policy.max_length is not None:
                raise refusal from None
            ready, consumers = 0, 1
        keeps_keys = not policy.exclusive and may_use_private_exchange(session, name)
        if (exchange := policy.dead_letter_exchange) is not None:
            key = policy.dead_letter_key_for(None if keeps_keys else name)
            dead_end = self._topology.reach(display_name(exchange), key, self._names).dead_end
            if dead_end and not keeps_keys and policy.dead_letter_key is None:
                detail = f"With the routing key {name}, its dead letters would be lost: {dead_end}."
                raise Refused("target-would-drop", detail)
        target = Target(name, inspection, ready, consumers, keeps_keys)
        self._await_statistics(session, target)
        return target

    def _await_statistics(self, session: Session, target: Target) -> None:
        """Only they know a queue's bytes and its delayed messages, and they are seconds late."""
        policy = target.inspection.policy
        if not target.may_drop:
            return
        if policy.delayed_retry:
            session.pause(QUORUM_REPORT_SECONDS)
            target.inspection = self._inspect(target.name) or target.inspection
        by_bytes = policy.max_bytes is not None and target.inspection.size_bytes is not None
        deadline = monotonic() + (_STATISTICS_SECONDS if by_bytes else 0)
        while target.inspection.ready < target.ready and monotonic() < deadline:
            session.pause(0.25)
            target.inspection = self._inspect(target.name) or target.inspection
