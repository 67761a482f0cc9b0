"""What a message loses when we take it over AMQP 0-9-1, if it came by another protocol.

Newer brokers store such a message as it came, and convert it on delivery. That mostly leaves no
mark on it. A queue's size can prove it, and otherwise the best sign is who has logged in.
A user who cannot see that either is asked.
"""

import time

from msgspec import Struct

from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.watch.losses import LATE_SECONDS
from dashboard.model.clock import monotonic
from dashboard.model.errors import Unavailable
from dashboard.model.jobs import Risk
from dashboard.model.message import Message

_AMQP_1_BODY = "amqp-1.0"  # the `type` of one whose body is not plain bytes
_AMQP_1_ANNOTATION = "x-opt-"  # which becomes a header


class _Protocol(Struct, frozen=True):
    name: str
    since: tuple[int, int]  # earlier brokers convert on arrival, so a move changes no more
    loss: str


_PROTOCOLS = {
    "amqp10": _Protocol(
        "AMQP 1.0",
        (4, 0),
        "loses its subject, to, group-sequence, reply-to-group-id, absolute-expiry-time and "
        "footer. A numeric id becomes text, and creation-time is cut to whole seconds.",
    ),
    "mqtt": _Protocol(
        "MQTT 5",
        (3, 13),
        "loses its payload format indicator, and the order and repeats of its user properties.",
    ),
}
_CAUSE = "Messages are taken over AMQP 0-9-1, which does not show how each was published."
_ADVICE = "Without the monitoring tag, this user cannot see which protocols are in use."


def conversion_risks(scope: MoveScope) -> list[Risk]:
    """For a plan that publishes messages anew, or keeps them in the trash."""
    management = scope.context.management
    version = management.about().version
    converted = {key: each for key, each in _PROTOCOLS.items() if version >= each.since}
    if not converted:
        return []
    if (logins := _logins(management)) is not None:
        sign, used = "This broker has {} clients.", logins
    else:
        sign, used = "This broker may have {} clients.", _served(management)
    signs = {key: sign.format(each.name) for key, each in converted.items() if key in used}
    if "amqp10" in converted:
        is_suspected = "amqp10" in (logins or ()) or any(map(_is_marked, scope.sample))
        is_held = _holds_amqp_1(scope, is_suspected, is_suspected or logins is None)
        if is_held:
            signs["amqp10"] = f"{scope.source.name} holds messages from AMQP 1.0 clients."
        elif is_held is False:
            signs.pop("amqp10", None)
        elif is_suspected:
            signs["amqp10"] = "This broker has AMQP 1.0 clients."
    said = [f"{sign} A message that came from one {converted[k].loss}" for k, sign in signs.items()]
    advice = [_ADVICE] if logins is None else []
    return [Risk("converts", " ".join((_CAUSE, *said, *advice)))] if said else []


def _is_marked(message: Message) -> bool:
    is_annotated = any(name.startswith(_AMQP_1_ANNOTATION) for name in message.headers)
    return is_annotated or message.properties.get("type") == _AMQP_1_BODY


def _holds_amqp_1(scope: MoveScope, is_suspected: bool, is_worth_a_look: bool) -> bool | None:
    """A classic queue's size counts the whole of an AMQP 1.0 message, and others' bodies alone.

    None if the size and the bodies cannot both be had for the same messages.
    """
    source = scope.source
    deadline = monotonic() + (0 if is_suspected else LATE_SECONDS)
    while True:
        seen = source.inspection
        is_still = seen.ready == scope.depth and not seen.consumers
        if source.policy.type != "classic" or seen.size_bytes is None or not is_still:
            return None
        if (bodies := scope.size_of_all_bodies(may_look=is_worth_a_look)) is None:
            return None
        if seen.size_bytes == bodies:
            return False
        # The statistics are late, so may still be of as many other messages.
        if monotonic() >= deadline:
            return True if seen.size_bytes > bodies else None
        time.sleep(0.5)
        source.inspect_again()


def _logins(management: Management) -> set[str] | None:
    """Protocols, since each node started. None if unknown, as without the monitoring tag."""
    try:
        nodes = management.listing("nodes", None, ("name", "running"))
        return {
            each["protocol"]
            for node in nodes
            if node.get("running")
            for each in management.get("auth", "attempts", node["name"]) or ()
            if each.get("auth_attempts_succeeded")
        }
    except Unavailable:
        return None


def _served(management: Management) -> set[str]:
    """The protocols that clients could use. Any user may ask, and AMQP 1.0 is always among them."""
    try:
        answer = management.get("health", "checks", "protocol-listener", "mqtt") or {}
    except Unavailable:
        answer = {}
    listening = answer.get("protocols", ["mqtt"])
    return {"amqp10", "mqtt"} if any("mqtt" in each for each in listening) else {"amqp10"}
