"""Where published messages will go, and what their delay and priority mean there."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.change.virtual_host import VirtualHost
from dashboard.brokers.rabbitmq.policy import Inspection
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.brokers.rabbitmq.watch.roles import DEAD_LETTER_NAME
from dashboard.brokers.rabbitmq.watch.topology import Reach
from dashboard.model.address import Address
from dashboard.model.details import AmqpDetails
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.wording import duration, listed

_MOST_KEYS = 200
_MOST_ROUTES = 5
_MOST_QUEUES = 10
_HIGHEST_QUORUM_PRIORITY = 31  # from 4.3


class _Load(Struct):
    """Some of the messages: those with one routing key, or those that reach one queue."""

    count: int = 0
    size: int = 0
    keys: set[str] = set()
    delays: set[int] = set()  # in milliseconds
    priorities: set[int] = set()

    def add(self, other: "_Load") -> None:
        self.count, self.size = self.count + other.count, self.size + other.size
        self.keys |= other.keys
        self.delays |= other.delays
        self.priorities |= other.priorities


def forecast(
    host: VirtualHost, to: Address, messages: Sequence[Message], target: Target | None
) -> tuple[list[str], list[Risk]]:
    """Notes and risks. `target`: the queue that is published to, or None for an exchange."""
    by_key = _loads_by_key(to, messages)
    if target:
        total = _Load()
        for load in by_key.values():
            total.add(load)
        return _delay_and_priority(host, target, total), []
    routes: dict[Reach, _Load] = defaultdict(_Load)
    unfollowed = _Load()  # following a key takes time, except through the default exchange
    for number, (key, load) in enumerate(by_key.items()):
        is_followed = number < _MOST_KEYS or not to.name
        (routes[host.reach(to.name, amqp_name(key))] if is_followed else unfollowed).add(load)
    by_queue: dict[str, _Load] = defaultdict(_Load)
    anywhere = [(host.reach(to.name, None), unfollowed)] if unfollowed.count else []
    for reach, load in (*routes.items(), *anywhere):
        for name in reach.queues:
            by_queue[name].add(load)
    described = islice(routes.items(), _MOST_ROUTES)
    notes = [_route(to.name or "The default exchange", load, reach) for reach, load in described]
    on_queues, risks = _in_queues(host, by_queue)
    notes += on_queues
    if unfollowed.count or len(routes) > _MOST_ROUTES or len(by_queue) > _MOST_QUEUES:
        notes.append("There are more routes or queues than these, and they are not described.")
    return notes, risks


def _in_queues(host: VirtualHost, loads: dict[str, _Load]) -> tuple[list[str], list[Risk]]:
    notes, losses = list[str](), list[str]()
    riskiest_first = sorted(loads, key=lambda name: not _may_drop(host, name))
    for name in riskiest_first[:_MOST_QUEUES]:
        if reached := _reached(host, name):
            load = loads[name]
            notes += _delay_and_priority(host, reached, load)
            if (ttl := reached.inspection.policy.ttl_ms) is not None and not load.delays:
                notes.append(f"In {name} messages expire after {_span({ttl})}.")
            if lack := reached.lack_of_room(load.count, load.size):
                losses.append(lack)
    risks = [Risk("permanent", " ".join(losses))] if losses else []
    if unchecked := [name for name in riskiest_first[_MOST_QUEUES:] if _may_drop(host, name)]:
        text = f"Whether there is room in {listed(unchecked)} was not checked."
        risks.append(Risk("unknown-settings", f"{text} A full queue drops its oldest messages."))
    return notes, risks


def _loads_by_key(to: Address, messages: Sequence[Message]) -> dict[str, _Load]:
    loads: dict[str, _Load] = defaultdict(_Load)
    alike = Counter((to.routing_key or m.routing_key, m.wire, m.size) for m in messages)
    for (key, encoded, size), count in alike.items():
        properties = wire.decode(encoded)[1]
        delay, priority = str(properties.get("expiration", "")), properties.get("priority")
        delays = {int(delay)} if delay.isdecimal() else set()
        loads[key].add(_Load(count, count * size, {key}, delays, {priority} if priority else set()))
    return loads


def _may_drop(host: VirtualHost, name: str) -> bool:
    policy = queue.policy if (queue := host.polled.get(name)) else None
    return policy is None or (policy.is_limited and policy.overflow != "reject-publish")


def _reached(host: VirtualHost, name: str) -> Target | None:
    """From the management API alone, as publishing to an exchange needs no right on its queues."""
    with suppress(Refused):
        if seen := host.inspect(name):
            polled = host.polled.get(name)
            ready = polled.figures.ready if polled else None
            ready = seen.ready if ready is None else ready
            return Target(name, seen, ready, seen.consumers or 0, keeps_keys=True)
    return None


def _route(exchange: str, load: _Load, reach: Reach) -> str:
    keys = listed([repr(key) for key in sorted(load.keys)])
    if reach.dead_end:
        return f"{exchange} routes {keys} nowhere: {reach.dead_end}."
    if not reach.queues:
        return f"Where {exchange} routes {keys} cannot be read."
    queues, alternates = listed([*reach.queues]), listed([*reach.alternates])
    if not reach.certain:
        otherwise = f" What matches no binding goes through {alternates}." if alternates else ""
        return f"{exchange} routes by more than the key, and may reach {queues}.{otherwise}"
    if alternates:
        return (
            f"For want of a binding that matches {keys}, the alternate exchange {alternates} "
            f"takes over: {exchange} routes it to {queues}."
        )
    return f"{exchange} routes {keys} to {queues}."


def _delay_and_priority(host: VirtualHost, target: Target, load: _Load) -> list[str]:
    notes = _delay(host, target, load) if load.delays else []
    if load.priorities and (note := _priority(target.name, target.inspection, load.priorities)):
        notes.append(note)
    return notes


def _delay(host: VirtualHost, target: Target, load: _Load) -> list[str]:
    """RabbitMQ has only an expiry. It is a delay where messages wait unread, and then move on."""
    name, policy = target.name, target.inspection.policy
    if policy.type == "stream":
        return [f"{name} is a stream, so the delay of {_span(load.delays)} is ignored."]
    said, ttl = [], policy.ttl_ms
    if ttl is not None and (longer := {each for each in load.delays if each > ttl}):
        said.append(f"The TTL of {name} caps {_span(longer)} at {_span({ttl})}.")
    time = _span({each if ttl is None else min(each, ttl) for each in load.delays})
    key = None
    if len(load.keys) == 1:
        key = amqp_name(min(load.keys))
        key = key if target.keeps_keys and key else name
    onward = host.dead_lettering(policy, key)
    if not _is_delay_queue(host, target, onward.queues):
        return [
            *said,
            f"In {name}, {time} is an expiry, not a delay: a consumer can take the message at "
            f"once, and if none has by then it is {onward.phrase}.",
        ]
    said.append(f"In {name}, {time} is a delay: the message waits, and is then {onward.phrase}.")
    if (target.ready or len(load.delays) > 1) and (ttl is None or min(load.delays) < ttl):
        ahead = f"the {target.ready:,} already there" if target.ready else "those sent before it"
        most = "" if ttl is None else f", up to {_span({ttl})}"
        said.append(
            f"Only the head of {name} can expire, so it waits behind {ahead}, and takes longer "
            f"if they do{most}."
        )
    return said


def _is_delay_queue(host: VirtualHost, target: Target, onward: tuple[str, ...]) -> bool:
    polled = host.polled.get(target.name)
    if target.consumers or not onward:
        return False
    if polled and polled.role == "delay":
        return True
    if polled and type(polled.details) is AmqpDetails and polled.details.was_consumed:
        return False
    return not all(map(DEAD_LETTER_NAME.search, onward))


def _priority(name: str, seen: Inspection, priorities: set[int]) -> str | None:
    policy, highest = seen.policy, max(priorities)
    most = policy.max_priority if policy.type == "classic" else None
    if policy.type == "quorum" and seen.version >= (4, 3):
        most = _HIGHEST_QUORUM_PRIORITY
        if min(priorities) <= 4 and highest <= most:
            return f"In {name} a message with no priority has 4, so only a higher one overtakes it."
    elif policy.type == "quorum" and seen.version >= (4, 0):
        level = "high" if highest > 4 else "normal"
        return f"{name} has two priorities, normal up to 4 and high: {highest} counts as {level}."
    if most is None:
        return f"{name} has no priorities, so priority {highest} is ignored."
    return f"{name} caps priority {highest} at {most}." if highest > most else None


def _span(milliseconds: set[int]) -> str:
    ends = (duration(each / 1000) for each in (min(milliseconds), max(milliseconds)))
    return " to ".join(dict.fromkeys(ends))
