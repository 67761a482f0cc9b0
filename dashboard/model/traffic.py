"""What a broker that routes and pushes messages counts of them. `None` means "not known"."""

from msgspec import Struct


class Spell(Struct, frozen=True, gc=False):
    """Something that is happening to messages now. It is over once it has paused unusually long."""

    since: float
    count: int  # at least
    times: int = 1  # in how many readings the count rose
    seconds: float = 0  # from the first of those to the last
    first_count: int = 0

    @property
    def is_ongoing(self) -> bool:
        """Whether it has recurred too often to be one event, such as someone's purge."""
        return self.times >= 3

    @property
    def rate(self) -> float | None:
        """Messages a second. It takes two readings to tell."""
        return (self.count - self.first_count) / self.seconds if self.seconds else None


class QueueTraffic(Struct, frozen=True, kw_only=True, gc=False):
    rejected: Spell | None = None  # a large share of deliveries, which did not come back
    rejected_share: float = 0
    looping: Spell | None = None  # redeliveries of messages that keep coming back
    exhausted: Spell | None = None  # given up, it seems, at the delivery limit
    undelivered: Spell | None = None  # expired, pushed out by a limit, or purged
    fits_ttl: bool = False  # those had waited long enough for the queue's TTL to explain it
    vanished: Spell | None = None  # dead letters that arrived in no queue
    jammed: int = 0  # dead letters that it keeps, as no queue has accepted them
    jammed_since: float | None = None
    is_releasing: bool = False  # what consumers hold is not what they held a moment ago
    redeliveries: int | None = None  # all that the broker has counted

    are_acks_counted: bool = True  # otherwise only changes in its counts show consumers at work
    standing_by: frozenset[str] = frozenset()  # consumers that get nothing while another is active
    has_exclusive_consumer: bool = False
    is_held_until_due: bool = False  # its consumers keep each message until its time comes
    requeue_obstacle: str | None = None  # why sending all to their origin would be refused


class Unrouted(Struct, frozen=True, kw_only=True, gc=False):
    """Messages that were published in one scope, and dropped as no binding matched."""

    scope: str
    spell: Spell
    exchanges: tuple[str, ...] = ()  # the likely ones; the default exchange's name is empty
    connections: tuple[str, ...] = ()
    is_broadcast: bool = False  # those exchanges may have messages that nobody asks for


class BrokerTraffic(Struct, frozen=True, kw_only=True, gc=False):
    unrouted: tuple[Unrouted, ...] = ()
