"""What each kind of queue has. Pages and rules read this table instead of testing the kind."""

from typing import Literal

from msgspec import Struct

Kind = Literal["stream", "list", "schedule", "channel", "rabbitmq"]
PlaceKind = Literal["stream", "list", "schedule", "channel", "rabbitmq", "exchange"]


class Traits(Struct, frozen=True, kw_only=True):
    noun: str
    stores_messages: bool = True
    keeps_read_messages: bool = False  # so its length is no backlog
    has_groups: bool = False
    shows_consumers: bool = False  # the broker counts them, and what they hold
    # Where in and out rates come from. With None only the net change is known.
    rates: Literal["counters", "broker"] | None = None
    has_lasting_ids: bool = True  # a message can be found again by its id
    has_times: bool = False  # a message is known by when it passed or falls due
    has_origins: bool = False  # a dead letter says where it failed
    is_popped: bool = False  # the only sign of a consumer is that messages leave
    may_be_log: bool = False  # programs also keep logs and feeds in it, which grow by nature
    may_be_index: bool = False  # or indexes of expiry times, under any name

    # What publishing to it takes.
    has_fields: bool = False  # in place of a body
    has_properties: bool = False  # headers, priority and TTL
    has_push_side: bool = False  # either end may be the tail
    is_exchange: bool = False  # takes a routing key, and may be nameless
    is_created_by_publishing: bool = False


TRAITS: dict[PlaceKind, Traits] = {
    "stream": Traits(
        noun="stream",
        keeps_read_messages=True,
        has_groups=True,
        shows_consumers=True,
        rates="counters",
        has_fields=True,
        is_created_by_publishing=True,
    ),
    "list": Traits(
        noun="list",
        rates="counters",
        is_popped=True,
        may_be_log=True,
        has_push_side=True,
        is_created_by_publishing=True,
    ),
    "schedule": Traits(noun="schedule", has_lasting_ids=False, has_times=True, may_be_index=True),
    "channel": Traits(noun="channel", stores_messages=False, has_lasting_ids=False, has_times=True),
    "rabbitmq": Traits(
        noun="queue", shows_consumers=True, rates="broker", has_origins=True, has_properties=True
    ),
    "exchange": Traits(
        noun="exchange", stores_messages=False, has_properties=True, is_exchange=True
    ),
}
