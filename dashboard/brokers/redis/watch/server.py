"""What the servers say of themselves."""

from msgspec import Struct

from dashboard.brokers.redis.node import Node, failed, parse_info
from dashboard.brokers.redis.watch.counters import COUNTED_SECTIONS, Info, database_sizes
from dashboard.model.clock import Clock
from dashboard.model.reading import BrokerFacts
from dashboard.model.wording import byte_size

_SECTIONS = (*COUNTED_SECTIONS, "memory", "replication")


class ServerReading(Struct, frozen=True):
    facts: BrokerFacts
    databases: set[int]  # those that hold keys
    clock_ahead: float
    replica: bool
    infos: list[Info]  # empty unless every server gave its own


def read_servers(nodes: list[Node], local: Clock) -> ServerReading:
    infos, clock_ahead = [], None
    for node in nodes:
        clock, *sections = node.ask([("TIME",), *(("INFO", name) for name in _SECTIONS)])
        if not failed(clock):
            clock_ahead = int(clock[0]) + int(clock[1]) / 1e6 - local.now()
        if not any(map(failed, sections)):
            infos.append(parse_info(sections))
    gaps = () if clock_ahead is not None else ("Without TIME, ages rely on this machine's clock.",)
    # Fractions of a second come from the round trip, and would make quiet queues look changed.
    clock_ahead = round(clock_ahead or 0)
    if not infos:
        lack = "Without INFO, version, memory, alarms and other databases are unknown."
        return ServerReading(BrokerFacts(gaps=(lack, *gaps)), set(), clock_ahead, False, [])
    sizes = [size for info in infos for size in database_sizes(info).items()]
    first = infos[0]
    fullest = max(infos, key=lambda info: _used(info) / (_limit(info) or float("inf")))
    policy = fullest.get("maxmemory_policy", "")
    facts = BrokerFacts(
        product="Valkey" if "valkey_version" in first else "Redis",
        version=first.get("valkey_version") or first.get("redis_version"),
        memory_bytes=_used(fullest) if _limit(fullest) else sum(map(_used, infos)),
        memory_limit_bytes=_limit(fullest),
        keys=sum(keys for _, keys in sizes),
        evicts_queues=policy if policy.startswith("allkeys") and _limit(fullest) else None,
        alarms=tuple(dict.fromkeys(alarm for info in infos for alarm in _alarms(info))),
        gaps=gaps,
    )
    databases, is_replica = {db for db, _ in sizes}, first.get("role") == "slave"
    return ServerReading(
        facts, databases, clock_ahead, is_replica, infos if len(infos) == len(nodes) else []
    )


def _used(info: Info) -> int:
    return int(info.get("used_memory", 0))


def _limit(info: Info) -> int | None:
    return int(info.get("maxmemory", 0)) or None


def _alarms(info: Info) -> list[str]:
    limit = _limit(info)
    counted = _used(info) - int(info.get("mem_not_counted_for_evict", 0))
    alarms = {
        f"memory is at its limit of {byte_size(limit or 0)}, so writes are refused": (
            limit
            and counted >= limit
            and not info.get("maxmemory_policy", "").startswith("allkeys")
        ),
        "the last save to disk failed": info.get("rdb_last_bgsave_status") == "err",
        "the append-only file cannot be written": info.get("aof_last_write_status") == "err",
        "this replica has lost its master": info.get("master_link_status") == "down",
    }
    return [text for text, raised in alarms.items() if raised]
