"""Streams and lists as places to send to, checked before anything moves."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain

from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.ids import ZERO, parse_id, producer_ids_refusal
from dashboard.brokers.redis.node import Command, failed
from dashboard.brokers.redis.scripts.results import Outcome, Result
from dashboard.model.address import Address
from dashboard.model.details import Side
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.names import to_bytes


class Target(ABC):
    command: str  # that adds to it

    def __init__(self, address: Address, context: Context) -> None:
        self.address, self.keyspace, self.keys = address, context.keyspace, context.keys(address)
        self._owner = context.require_changeable(address) if address.kind == "list" else None
        found = self.keyspace.read("TYPE", to_bytes(address.name)).decode()
        if found not in ("none", address.kind):
            raise Refused("wrong-type", f"{address.name} is a {found}, not a {address.kind}.")
        self.exists = found == address.kind
        self.notes: list[str] = []

    def key_for(self, part: int) -> bytes:
        """Between two queues with a list for each priority, a task keeps its priority."""
        return self.keys[part if part < len(self.keys) else 0]

    def require_fit(self, messages: Sequence[Message]) -> None:
        if self._owner:
            self._owner.require_fit(self.address.name, (each.body for each in messages))

    @abstractmethod
    def add(self, messages: Sequence[Message], part: int) -> Result: ...


class StreamTarget(Target):
    command = "XADD"

    def __init__(self, address: Address, context: Context) -> None:
        self.stream = context.stream(address)
        super().__init__(address, context)
        self.groups = list(self.stream.groups()) if self.exists else []
        if not self.exists:
            self.notes.append(f"{address.name} does not exist, and will be created.")
        last = parse_id(self.stream.last_id()) if self.exists else ZERO
        self.has_producer_ids = self.keyspace.deployment.clock.is_producers_id(last)

    def require_own_ids(self) -> None:
        if self.has_producer_ids:
            raise Refused(*producer_ids_refusal(self.address.name))

    def add(self, messages: Sequence[Message], part: int = 0, entry_id: bytes = b"*") -> Result:
        start = self.command, self.stream.key, entry_id
        commands: list[Command] = [(*start, *chain(*each.fields)) for each in messages]
        replies = self.keyspace.ask(commands, writing=True)
        outcomes = bytes(Outcome.REFUSED if failed(each) else Outcome.DONE for each in replies)
        new_ids = [each for each in replies if not failed(each)]
        return Result(outcomes, next(filter(failed, replies), None), new_ids)


class ListTarget(Target):
    def __init__(
        self, address: Address, context: Context, answer: Side | None, fallback: Side | None = None
    ) -> None:
        """`answer`: the end that the request says to push to. `fallback`: if no end is known."""
        super().__init__(address, context)
        known = context.push_side(address) or fallback
        self.push: Side = answer or known or "right"
        self.command = "LPUSH" if self.push == "left" else "RPUSH"
        self._is_guessed = not (answer or known)
        if not (self.exists or address.id in context.watcher.queues):
            self.notes.append(f"No list called {address.name} has been seen; it will be created.")
        if answer:
            context.push_answers[address] = answer
        if answer and answer != known:
            before = f", though its producers were known to push on the {known}" if known else ""
            self.notes.append(f"They go on the {answer} of {address.name}{before}.")

    def add(self, messages: Sequence[Message], part: int) -> Result:
        if messages:
            self.keyspace.write(self.command, self.key_for(part), *(m.body for m in messages))
        return Result(bytes([Outcome.DONE]) * len(messages))

    def risks(self, count: int) -> list[Risk]:
        text = (
            f"Redis does not say which end of {self.address.name} its producers push to, and no "
            "end was chosen. These go to the right; if consumers take from there, they go first."
        )
        return [Risk("reorders", text)] if self._is_guessed and (self.exists or count > 1) else []
