"""Broker URLs hold passwords, so no error about one repeats any part of it."""

from urllib.parse import SplitResult, parse_qsl, urlsplit

from dashboard.model.errors import StartupError

ENCODING_HINT = "In a password, write @ / ? # and % as %40 %2F %3F %23 and %25."
DEFAULT_PORTS = {
    "redis": 6379,
    "rediss": 6379,
    "unix": 0,
    "redis+sentinel": 26379,
    "rediss+sentinel": 26379,
    "amqp": 5672,
    "amqps": 5671,
}


def split_url(url: str, owner: str) -> SplitResult:
    """`owner` says which URL it is, as in "broker main"."""
    if url.partition("://")[0].lower() not in DEFAULT_PORTS:
        schemes = ", ".join(f"{scheme}://" for scheme in DEFAULT_PORTS)
        raise StartupError(f"The URL of {owner} must start with one of {schemes}.")
    try:
        parts = urlsplit(url)
        addresses(parts)
    except ValueError:
        raise StartupError(f"The URL of {owner} has a bad host or port. {ENCODING_HINT}") from None
    options = parse_qsl(parts.query, keep_blank_values=True)
    may_hold_at = ("management", "queue", "password", "username", "sentinel_password")
    spilled = [parts.path, *(name if name in may_hold_at else name + v for name, v in options)]
    if parts.fragment or (parts.scheme != "unix" and "@" in "".join(spilled)):
        raise StartupError(f"The URL of {owner} has an @ or # after its host. {ENCODING_HINT}")
    return parts


def addresses(parts: SplitResult) -> list[tuple[str, int]]:
    """One, or a Sentinel URL's several."""
    hosts = [urlsplit(f"//{each}") for each in parts.netloc.rpartition("@")[2].split(",")]
    return [(h.hostname or "localhost", h.port or DEFAULT_PORTS[parts.scheme]) for h in hosts]


def default_name(parts: SplitResult) -> str:
    return parts.path if parts.scheme == "unix" else "{}:{}".format(*addresses(parts)[0])
