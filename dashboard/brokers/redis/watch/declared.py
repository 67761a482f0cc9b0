"""The keys that the settings name, which are watched even while they do not exist."""

from collections.abc import Iterator

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.watch.discovery import Found, identify
from dashboard.model.kinds import Kind
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue
from dashboard.model.settings import Settings


def declared_keys(broker: str, keyspace: Keyspace, settings: Settings) -> Iterator[Found]:
    default = str(keyspace.deployment.endpoint.db or 0)
    for rule in settings.declared_on(broker):
        if (rule.scope or default) == str(keyspace.db):
            key = to_bytes(rule.match)
            if rule.kind in ("stream", "schedule"):
                yield Found(key, rule.kind)
            elif rule.kind in ("list", None):
                yield _list(keyspace, key) if rule.kind else by_type(keyspace, key)
            if rule.failure_list:
                yield _list(keyspace, to_bytes(rule.failure_list))


def by_type(keyspace: Keyspace, key: bytes) -> Found:
    kinds: dict[bytes, Kind] = {b"stream": "stream", b"zset": "schedule"}
    (key_type,) = keyspace.ask([("TYPE", key)])
    return Found(key, kinds[key_type]) if key_type in kinds else _list(keyspace, key)


def may_be_identified(before: Queue, now: Queue | None) -> bool:
    """A declared list has got its first elements, which may be those of a framework."""
    is_plain = before.declared and before.kind == "list" and not before.framework
    was_unused = not (before.figures.length or before.figures.added_total)
    return bool(is_plain and was_unused and now and now.figures.length)


def _list(keyspace: Keyspace, key: bytes) -> Found:
    """Discovery passes over what is watched, so it would never see that this is a framework's."""
    return keyspace.run(identify(key, "list", 0)) or Found(key, "list")
