"""What a broker that routes and pushes messages counts of them. `None` means "not known"."""

from msgspec import Struct


class QueueTraffic(Struct, frozen=True, kw_only=True, gc=False):
    pass


class BrokerTraffic(Struct, frozen=True, kw_only=True, gc=False):
    pass
