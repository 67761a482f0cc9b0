"""Where a dead letter came from and why, by what the broker or its consumer put on it."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.rabbitmq.watch.topology import OWN_EXCHANGES, Topology, display_name
from dashboard.brokers.stacks import failure_of
from dashboard.brokers.stacks.base import Failure, Stack, seconds_of, text_in
from dashboard.model.message import Message
from dashboard.model.queue import Role
from dashboard.model.tasks import Error
from dashboard.model.wording import listed

# Spring would name our private exchange as the origin of a second failure, so we name the queue.
SENT_TO_HEADER = "x-queuedeck-sent-to"
NO_ORIGIN = "Nothing says where it came from."
_RAISED = re.compile(
    r"^(?:Caused by: )?([\w.$]++(?:::\w++)*+)(?:(?<=Error)|(?<=Exception))(?:: (.*?))?\r?$", re.M
)


class Provenance(Struct, frozen=True, kw_only=True):
    """Where a message failed."""

    queue: str | None = None
    reason: str | None = None
    routing_key: str | None = None  # that it had there, if that is known
    candidates: tuple[str, ...] = ()  # with no `queue`: those that it may have failed in
    doubt: str = NO_ORIGIN  # why there is no `queue`
    stack: Stack | None = None
    failure: Failure | None = None


_NOWHERE = Provenance()


class Origins:
    """Works out where the messages in one queue failed."""

    def __init__(self, queue: str, topology: Topology, roles: dict[str, Role | None]) -> None:
        self._queue, self._topology, self._roles = queue, topology, roles
        self._names = set(roles)

    def describe(self, message: Message) -> Message:
        """The message with its origin, its error and the time when it failed."""
        found, headers = self.of(message), message.headers
        if found is _NOWHERE and not headers:
            return message
        failure = found.failure or Failure()
        error = failure.error or _plain_error(headers)
        at = failure.at if found.reason == failure.reason else _time_of_death(headers)
        return Failure(error=error, reason=found.reason, at=at).noted_on(message, found.queue)

    def of(self, message: Message) -> Provenance:
        death = self._death(message.headers)
        if not (recognised := failure_of(message, self._queue)):
            return death
        stack, failure = recognised
        if failure.queues or failure.route or failure.transport or not death.queue:
            found = self._locate(message, failure, death.queue)
            death = replace(found, reason=failure.reason, routing_key=failure.routing_key)
        return replace(death, stack=stack, failure=failure)

    def _locate(self, message: Message, failure: Failure, died_in: str | None) -> Provenance:
        named = [display_name(each) for each in failure.queues if each]
        clues = [display_name(each) for each in failure.clues]
        if named:
            queue = next((each for each in named if each in self._names), named[-1])
            return Provenance(queue=queue) if queue != self._queue else _NOWHERE
        if failure.route and not failure.route[0].startswith(OWN_EXCHANGES):
            return self._among_bound(*failure.route, [*clues, died_in])
        if failure.route:
            clues += filter(None, (text_in(message.headers, SENT_TO_HEADER), died_in))
        for each in clues:
            if each != self._queue and self._roles.get(each, "delay") in ("work", None):
                return Provenance(queue=each)
        if failure.transport:
            transport = display_name(failure.transport[:100])
            return Provenance(doubt=f"No queue is known for its transport, {transport}.")
        return _NOWHERE

    def _among_bound(self, exchange: str, key: str, clues: list[str | None]) -> Provenance:
        """Every queue that is bound got a copy, and only a clue can tell whose copy this is."""
        reach = self._topology.reach(display_name(exchange), key, self._names)
        bound = [each for each in reach.queues if each != self._queue]
        if len(bound) == 1:
            return Provenance(queue=bound[0])
        if queue := next((each for each in clues if each in bound), None):
            return Provenance(queue=queue)
        if not bound:
            return Provenance(doubt="No queue is bound any more by the route that it came by.")
        doubt = f"It went to {listed(sorted(bound))}, and which of them failed it cannot be told."
        return Provenance(candidates=tuple(bound), doubt=doubt)

    def _death(self, headers: dict[str, Any]) -> Provenance:
        """The latest entry of `x-death` that is not a delay queue's own expiry."""
        noted = headers.get("x-death") or headers.get("x-queuedeck-death")
        if not isinstance(noted, list):
            return _NOWHERE
        deaths = [each for each in noted if isinstance(each, dict) and "queue" in each]
        failed_elsewhere = any(each.get("reason") != "expired" for each in deaths)
        for death in deaths:
            queue, keys = display_name(str(death["queue"])), death.get("routing-keys")
            role = self._roles.get(queue)
            is_delay = (role == "delay" and len(deaths) > 1) or (
                failed_elsewhere and role != "work"
            )
            if death.get("reason") != "expired" or not is_delay:
                key = str(keys[0]) if isinstance(keys, list) and keys else None
                return Provenance(queue=queue, reason=str(death.get("reason")), routing_key=key)
        return _NOWHERE


def _time_of_death(headers: dict[str, Any]) -> float | None:
    """RabbitMQ keeps the first time for each queue and reason."""
    match headers:
        case {"x-death": [{"time": stamp}, *_]}:
            return seconds_of(stamp)
    return None


def _plain_error(headers: dict[str, Any]) -> Error | None:
    """From a consumer's own header: one line, or a traceback whose last exception is taken."""
    if not (said := str(headers.get("x-exception") or headers.get("exception") or "")):
        return None
    kind, message = (_RAISED.findall(said) or [(None, said.strip().partition("\n")[0])])[-1]
    return Error(kind, message or None, said if "\n" in said.strip() else None)
