"""A time as someone types it: `2027-01-31 14:05+01:00`, perhaps with `[Europe/Berlin]` after it."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from dashboard.model.errors import BadRequest

_TIME = re.compile(r"(\d{4}-\d+-[^\[]*)(?:\[([\w/+-]{1,64})\])?")
_EXAMPLE = "as in 2027-01-31 14:05+01:00"


def with_zone(typed: str, zone: str) -> str:
    """A time without an offset is given that of the zone. Anything else stays as it is."""
    moment = _parsed(typed)
    if moment is None or moment.tzinfo:
        return typed
    try:
        moment = moment.replace(tzinfo=ZoneInfo(zone))
    except (ValueError, KeyError, OSError):
        detail = f"Your time zone is not known here. Add the time's offset, {_EXAMPLE}."
        raise BadRequest("bad-time", detail) from None
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        detail = f"The clocks change at that time in {zone}. Add its offset, {_EXAMPLE}."
        raise BadRequest("bad-time", detail)
    return f"{moment.isoformat()}[{zone}]"


def as_position(typed: str) -> str:
    """A time as milliseconds since the epoch. Anything else stays as it is."""
    moment = _exact(typed)
    return str(max(0, round(moment.timestamp() * 1000))) if moment else typed


def spelled_out(typed: str) -> str | None:
    """`2027-01-31 14:05:00 Europe/Berlin (UTC+01:00)`, or None if it is not a time."""
    if not ((moment := _exact(typed)) and (found := _TIME.fullmatch(typed))):
        return None
    clock, offset = moment.replace(tzinfo=None), moment.tzinfo or UTC
    return f"{clock} {found[2]} ({offset})" if found[2] else f"{clock} {offset}"


def _exact(typed: str) -> datetime | None:
    moment = _parsed(typed)
    if moment and not moment.tzinfo:
        raise BadRequest("bad-time", f"A time needs its offset, {_EXAMPLE}.")
    return moment


def _parsed(typed: str) -> datetime | None:
    found = _TIME.fullmatch(typed)
    try:
        return datetime.fromisoformat(" ".join(found[1].split())) if found else None
    except ValueError:
        raise BadRequest("bad-time", f"Write a time {_EXAMPLE}.") from None
