"""A time as someone types it: `2027-01-31 14:05+01:00`, perhaps with `[Europe/Berlin]` after it."""

import re
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from dashboard.model.errors import BadRequest

_TIME = re.compile(r"(\d{4}-\d+-[^\[]*)(?:\[([\w/+-]{1,64})\])?")
_SECONDS = re.compile(r"\d{1,11}(\.\d+)?", re.ASCII)
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?", re.ASCII)
_AGO = re.compile(r"-?(\d{1,6}) ?([smhd]|(?:sec|second|min|minute|hour|day)s?)(?: ago)?", re.ASCII)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_EXAMPLE = "as in 2027-01-31 14:05+01:00"


def with_zone(typed: str, zone: str) -> str:
    """A time without an offset is given that of the zone. Anything else stays as it is."""
    moment = _parsed(typed)
    if moment is None or moment.tzinfo:
        return typed
    moment = moment.replace(tzinfo=_zone(zone))
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        detail = f"The clocks change at that time in {zone}. Add its offset, {_EXAMPLE}."
        raise BadRequest("bad-time", detail)
    return f"{moment.isoformat()}[{zone}]"


def as_moment(typed: str, zone: str, now: float) -> float:
    """From seconds since the epoch, a time, `20 min ago`, or `14:05` as it last was."""
    typed = re.sub(r" ?UTC$", "Z", typed.strip())  # as our own sentences and reports write it
    if _SECONDS.fullmatch(typed):
        return float(typed)
    if ago := _AGO.fullmatch(typed.lower()):
        return int(now) - int(ago[1]) * _UNITS[ago[2][0]]
    if clock := _CLOCK.fullmatch(typed):
        typed = _last_time_it_was(clock, datetime.fromtimestamp(now, _zone(zone)))
    if moment := _exact(with_zone(typed, zone)):
        return moment.timestamp()
    raise BadRequest("bad-time", "Write a time as in 14:05, 2027-01-31 14:05 or 20 min ago.")


def in_utc(moment: float) -> str:
    try:
        return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return "That time"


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


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        detail = f"Your time zone is not known here. Add the time's offset, {_EXAMPLE}."
        raise BadRequest("bad-time", detail) from None


def _last_time_it_was(clock: re.Match[str], now: datetime) -> str:
    try:
        wanted = time(int(clock[1]), int(clock[2]), int(clock[3] or 0))
    except ValueError:
        raise BadRequest("bad-time", f"{clock[0]} is not a time of day.") from None
    return f"{now.date() - timedelta(days=wanted > now.time())} {wanted}"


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
