"""Streams and lists as places to send to, checked before anything moves."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.ids import producer_ids_refusal
from dashboard.brokers.redis.node import Command
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.brokers.redis.watch.lag import StreamInfo
from dashboard.model.address import Address
from dashboard.model.details import Side
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.names import to_bytes

ACROSS_SLOTS = (
    "The two keys are in different cluster slots, so each batch is added, and removed once the "
    "target's replicas have it. An interruption can repeat some, and cannot lose any."
)


def _exists(keyspace: Keyspace, address: Address) -> bool:
    found = keyspace.read("TYPE", to_bytes(address.name)).decode()
    if found not in ("none", address.kind):
        raise Refused("wrong-type", f"{address.name} is a {found}, not a {address.kind}.")
    return bool(found != "none")


def refuse_if_owned(owner: FrameworkQueue | None) -> None:
    if owner and owner.refusal:
        raise Refused(*owner.refusal)


class StreamTarget:
    def __init__(self, address: Address, stream: StreamReader) -> None:
        self.address, self.stream, self.key = address, stream, stream.key
        self._exists = _exists(stream.keyspace, address)
        self.groups = list(stream.groups()) if self._exists else []
        self.notes = (
            [] if self._exists else [f"{address.name} does not exist, and will be created."]
        )

    def has_producer_ids(self) -> bool:
        keyspace = self.stream.keyspace
        return self._exists and keyspace.deployment.clock.is_producers_id(
            StreamInfo.parse(keyspace.read("XINFO", "STREAM", self.key)).last
        )

    def require_own_ids(self) -> None:
        if self.has_producer_ids():
            raise Refused(*producer_ids_refusal(self.address.name))

    def add(self, messages: Sequence[Message]) -> list[Any]:
        """The new id of each, or an error."""
        commands: list[Command] = [("XADD", self.key, "*", *chain(*m.fields)) for m in messages]
        return self.stream.keyspace.ask(commands, writing=True)


class ListTarget:
    def __init__(
        self,
        address: Address,
        keyspace: Keyspace,
        owner: FrameworkQueue | None,
        answer: Side | None,
        known: Side | None,
        listed: bool,
    ) -> None:
        refuse_if_owned(owner)
        self.address = address
        self.lists = owner.lists if owner else (to_bytes(address.name),)
        self.push: Side = answer or known or "right"
        self.verb = "LPUSH" if self.push == "left" else "RPUSH"
        self.is_guessed = not (answer or known)
        self._owner = owner
        self._exists = _exists(keyspace, address)
        new = not (self._exists or listed)
        self.notes = [f"No list called {address.name} has been seen; it will be created."] * new
        if answer and answer != known:
            before = f", though its producers were known to push on the {known}" if known else ""
            self.notes.append(f"They go on the {answer} of {address.name}{before}.")

    def key_for(self, part: int) -> bytes:
        """Between two queues with priorities, a job keeps its own."""
        return self.lists[part if part < len(self.lists) else 0]

    def require_fit(self, elements: Iterable[bytes]) -> None:
        if self._owner:
            self._owner.require_fit(self.address.name, elements)

    def risks(self, count: int) -> list[Risk]:
        text = (
            f"Redis does not say which end of {self.address.name} its producers push to, and no "
            "end was chosen. These go to the right; if consumers take from there, they go first."
        )
        return [Risk("reorders", text)] if self.is_guessed and (self._exists or count > 1) else []
