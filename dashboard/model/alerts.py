"""Where notifications go."""

from msgspec import Struct


class AlertSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    webhooks: tuple[str, ...] = ()
    apprise: tuple[str, ...] = ()
