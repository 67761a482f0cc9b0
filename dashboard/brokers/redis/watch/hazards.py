"""States of a server in which it refuses messages, or may soon drop them."""

from collections import deque
from typing import NamedTuple

from dashboard.brokers.redis.node import Node, failed
from dashboard.brokers.redis.watch.counters import Info, database_sizes
from dashboard.brokers.redis.watch.server import memory_limit, used_memory
from dashboard.model.reading import Hazards, Loss
from dashboard.model.settings import Settings
from dashboard.model.wording import byte_size

_SLOW_BYTES = 4_000_000  # by default Redis cuts a subscriber off at 8 MB for a minute, or 32 MB
_MAX_CLIENTS_LISTED = 5000  # CLIENT LIST takes too long with more


class Alarm(NamedTuple):
    text: str
    advice: str


_MEMORY = (
    "Raise maxmemory, or drain or trim the largest queues. Pops and deletes are still allowed."
)
_DISK = "Free disk space or mend the folder's rights; Redis's log says which."
_MASTER = "Point producers, consumers and Queuedeck at the master, or promote this server."
_REPLICAS = "Bring a replica back, or lower min-replicas-to-write."
_BY_ERROR = {
    "OOM": Alarm("writes are being refused for lack of memory", _MEMORY),
    "READONLY": Alarm("clients are writing to this replica, which refuses them", _MASTER),
}


class HazardWatch:
    def __init__(self, settings: Settings) -> None:
        self.alarms: list[Alarm] = []
        self._seconds = max(5 * settings.interval, min(30, settings.stale_after / 4))
        self._errors: dict[str, int] = {}
        self._rose_at = {error: deque[float](maxlen=2) for error in _BY_ERROR}
        self._slow: dict[tuple[Node, str], str] = {}  # addresses, by client id

    def read(self, infos: dict[Node, Info], loss: Loss | None, now: float) -> Hazards:
        alarms = [alarm for info in infos.values() for alarm in _alarms(info)]
        refusals = self._refusals(list(infos.values()), now)
        alarms += [each for each in refusals if all(each.advice != a.advice for a in alarms)]
        self.alarms = list(dict.fromkeys(alarms))
        slow_before, self._slow = self._slow, {}
        for node, info in infos.items():
            self._slow |= {(node, id_): at for id_, at in _slow_subscribers(node, info).items()}
        keys = sum(sum(database_sizes(info).values()) for info in infos.values())
        return Hazards(
            loss=loss,
            evicts_expiring=next(filter(None, map(_volatile_policy, infos.values())), None),
            expiring_share=sum(map(_expiring_keys, infos.values())) / (keys or 1),
            slow_subscribers=tuple(at for each, at in self._slow.items() if each in slow_before),
            alarm_advice=tuple(dict.fromkeys(alarm.advice for alarm in alarms)),
        )

    def _refusals(self, infos: list[Info], now: float) -> list[Alarm]:
        """Errors that were given in two recent polls. One may be somebody's slip."""
        for error, rose_at in self._rose_at.items():
            lines = (info.get(f"errorstat_{error}", "count=0") for info in infos)
            count = sum(int(line.partition(",")[0].removeprefix("count=")) for line in lines)
            if count > self._errors.get(error, count):
                rose_at.append(now)
            self._errors[error] = count
        recent = (
            e for e, at in self._rose_at.items() if len(at) > 1 and now - at[0] < self._seconds
        )
        return [_BY_ERROR[error] for error in recent]


def _volatile_policy(info: Info) -> str | None:
    policy = info.get("maxmemory_policy", "")
    return policy if policy.startswith("volatile") and memory_limit(info) else None


def _expiring_keys(info: Info) -> int:
    return sum(database_sizes(info, "expires").values())


def _alarms(info: Info) -> list[Alarm]:
    limit = memory_limit(info)
    counted = used_memory(info) - int(info.get("mem_not_counted_for_evict", 0))
    can_evict = info.get("maxmemory_policy", "").startswith("allkeys") or (
        _volatile_policy(info) and _expiring_keys(info)
    )
    is_master = info.get("role") == "master"
    states = (
        (
            limit and counted >= limit and not can_evict,
            f"memory is at its limit of {byte_size(limit or 0)}, so writes are refused",
            _MEMORY,
        ),
        (info.get("rdb_last_bgsave_status") == "err", "the last save to disk failed", _DISK),
        (
            info.get("aof_last_write_status") == "err",
            "the append-only file cannot be written",
            _DISK,
        ),
        (info.get("master_link_status") == "down", "this replica has lost its master", _MASTER),
        (
            is_master and info.get("min_slaves_good_slaves") == "0",
            "no replica is in step, so writes and pops are refused",
            _REPLICAS,
        ),
    )
    return [Alarm(text, advice) for raised, text, advice in states if raised]


def _slow_subscribers(node: Node, info: Info) -> dict[str, str]:
    """Addresses by id. Clients are listed only while some client's buffer is that large."""
    is_any_slow = int(info.get("client_recent_max_output_buffer", 0)) >= _SLOW_BYTES
    if not is_any_slow or int(info.get("connected_clients", 0)) > _MAX_CLIENTS_LISTED:
        return {}
    (listed,) = node.ask([("CLIENT", "LIST", "TYPE", "pubsub")])
    lines = () if failed(listed) else listed.decode(errors="replace").splitlines()
    clients = (dict(field.partition("=")[::2] for field in line.split()) for line in lines)
    return {each["id"]: each["addr"] for each in clients if int(each["omem"]) >= _SLOW_BYTES}
