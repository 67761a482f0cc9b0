"""What the servers say of themselves."""

from msgspec import Struct

from dashboard.brokers.redis.node import Node, failed, parse_info
from dashboard.model.clock import Clock
from dashboard.model.reading import BrokerFacts
from dashboard.model.wording import byte_size

_SECTIONS = ("server", "memory", "persistence", "replication", "keyspace")


class ServerReading(Struct, frozen=True):
    facts: BrokerFacts
    databases: set[int]  # those that hold keys
    clock_ahead: float
    replica: bool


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
        return ServerReading(BrokerFacts(gaps=(lack, *gaps)), set(), clock_ahead, False)
    sizes = [size for info in infos for size in _database_sizes(info)]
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
    return ServerReading(facts, {db for db, _ in sizes}, clock_ahead, first.get("role") == "slave")


def _database_sizes(info: dict[str, str]) -> list[tuple[int, int]]:
    """Each one's number and count of keys, from lines such as `db0:keys=7,expires=0`."""
    lines = (
        (name, value.partition(",")[0]) for name, value in info.items() if name.startswith("db")
    )
    return [(int(db.removeprefix("db")), int(keys.removeprefix("keys="))) for db, keys in lines]


def _used(info: dict[str, str]) -> int:
    return int(info.get("used_memory", 0))


def _limit(info: dict[str, str]) -> int | None:
    return int(info.get("maxmemory", 0)) or None


def _alarms(info: dict[str, str]) -> list[str]:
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
