"""How a broker treats a queue's messages, and where it sends them."""

from typing import Literal

from msgspec import Struct

_WEEK_MS = 7 * 86_400_000


class QueuePolicy(Struct, frozen=True, kw_only=True, gc=False):
    """A queue's arguments merged with its policy. Here `None` is "not set"."""

    type: str  # classic, quorum, stream
    ttl_ms: int | None = None
    expires_ms: int | None = None
    auto_delete: bool = False
    exclusive: bool = False
    single_active_consumer: bool = False
    max_priority: int | None = None
    max_length: int | None = None
    max_bytes: int | None = None
    overflow: str = "drop-head"
    delivery_limit: int | None = None
    delayed_retry: str | None = None  # which returned messages wait: all, failed or returned
    consumer_timeout_ms: int | None = None
    dead_letter_exchange: str | None = None
    dead_letter_key: str | None = None
    dead_letter_queues: tuple[str, ...] = ()  # ids of the queues that its dead letters can reach
    dead_letters_certain: bool = True  # otherwise they only may, as it depends on each one's key
    dead_end: str | None = None  # why they certainly reach none, as a clause
    dead_letters_loop: bool = False  # that dead end is a cycle of delays
    dead_letters_parked: bool = False  # they come to a dead-letter queue that nobody consumes
    at_least_once: bool = False  # it keeps a dead letter until a queue has accepted it
    arguments: tuple[str, ...] = ()  # settings that it was declared with, which no policy can lift
    unknown: tuple[str, ...] = ()  # its settings, or its type, whose effects we do not know

    @property
    def is_limited(self) -> bool:
        return (self.max_length, self.max_bytes) != (None, None) and self.type != "stream"

    @property
    def expires_soon(self) -> bool:
        """A longer expiry does not mark a temporary queue: hosted brokers put one on them all."""
        return 0 < (self.expires_ms or 0) < _WEEK_MS

    def dead_letter_key_for(self, own_key: str | None) -> str | None:
        """The routing key that a message is dead-lettered with. An empty key is a key too."""
        return own_key if self.dead_letter_key is None else self.dead_letter_key

    @property
    def keeps_dead_letters(self) -> bool:
        """Whether a message that it gives up has, as far as can be told, somewhere to go."""
        if self.dead_letter_exchange is None:
            return False
        return self.at_least_once or not self.dead_end

    @property
    def delays_what_is_handed_back(self) -> bool:
        return self.delayed_retry in ("all", "returned")


class Stop(Struct, frozen=True, gc=False):
    id: str  # for a queue, its id
    name: str
    kind: Literal["queue", "exchange", "nowhere"] = "queue"
    detail: str = ""  # an exchange's type; why a path leads nowhere; that a queue is yet to be made


class Route(Struct, frozen=True, kw_only=True, gc=False):
    scope: str
    source: Stop
    target: Stop
    via: Literal["binding", "alternate", "dead-letter", "failure"]
    key: str = ""
    ttl_ms: int | None = None
    certain: bool = True  # otherwise we only suppose that messages take it


class PathChange(Struct, frozen=True):
    """Where a queue's dead letters go before a repair, and after it."""

    broker: str
    before: tuple[Route, ...]
    after: tuple[Route, ...]
