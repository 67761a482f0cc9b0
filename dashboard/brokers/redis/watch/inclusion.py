"""Which keys a broker's `include` and `exclude` choose. A framework's queue goes by two names."""

from dashboard.brokers.frameworks import FRAMEWORKS
from dashboard.brokers.redis.watch.discovery import Found
from dashboard.model.names import to_text
from dashboard.model.settings import BrokerSettings


def is_included(found: Found, settings: BrokerSettings) -> bool:
    """Either the name that is shown or the key may include it, and either may exclude it."""
    shown = [to_text(found.owner.name)] if found.owner else []
    return settings.watches(to_text(found.key), *shown)


def may_be_included(key: bytes, settings: BrokerSettings) -> bool:
    """Whether it is worth asking Redis what the key is part of."""
    if not settings.include or settings.watches(to_text(key)):
        return settings.watches(to_text(key))
    owners = (
        each.from_key(key, is_list=is_list) for each in FRAMEWORKS for is_list in (True, False)
    )
    return any(is_included(Found(o.lists[0], "list", o), settings) for o in owners if o)
