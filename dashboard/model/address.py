"""A place to send to, whether or not a poll has listed it."""

from msgspec import Struct

from dashboard.model.kinds import TRAITS, PlaceKind, Traits
from dashboard.model.names import queue_id
from dashboard.model.queue import Queue


class Address(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    broker: str
    scope: str
    kind: PlaceKind
    name: str
    routing_key: str = ""

    @classmethod
    def of(cls, queue: Queue) -> "Address":
        name = queue.key or queue.name
        return cls(broker=queue.broker, scope=queue.scope, kind=queue.kind, name=name)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @property
    def id(self) -> str:
        return queue_id(self.broker, self.scope, self.kind, self.name)
