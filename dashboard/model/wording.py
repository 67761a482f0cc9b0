"""Figures as they appear in sentences and tables."""

_TIME_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 message`, `1,204 messages`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """The largest unit that there are at least two of: `90 s`, `14 min`, `3 d`."""
    for unit, length in _TIME_UNITS:
        if seconds >= 2 * length:
            return f"{int(seconds // length)} {unit}"
    return f"{seconds:.2g} s" if 0 < seconds < 1 else f"{max(0, int(seconds))} s"


def per_second(rate: float) -> str:
    """`0`, `0.03`, `0.4`, `38`, `1,200`, without the unit."""
    if abs(rate) >= 9.95:
        return f"{rate:,.0f}"
    return f"{(round(rate, 1) or round(rate, 2)) + 0.0:g}"


def pace(rate: float) -> str:
    """`38/s`, `2.5/min`, `3/h`: for a sentence, where a slow rate must not be rounded to 0."""
    if not 0 < rate < 0.1:
        return f"{per_second(rate)}/s"
    return f"{per_second(60 * rate)}/min" if 60 * rate >= 1 else f"{per_second(3600 * rate)}/h"


def byte_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 999.5:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"


def listed(names: list[str], most: int = 4) -> str:
    """`a`, `a and b`, `a, b, c and 7 more`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
