"""A server's own counters, and what they rule out between two readings.

They are for the whole server, so they never show what happened to one key. They can show that no
consumer could have done it.
"""

import math
from collections import Counter
from typing import Literal

from msgspec import Struct

from dashboard.brokers.redis.node import ELEMENT_READS

Info = dict[str, str]
Popped = Literal["list", "schedule"]
COUNTED_SECTIONS = ("server", "persistence", "stats", "commandstats", "keyspace", "replication")

_LIST_MOVES = "lmove blmove lmovem blmovem rpoplpush brpoplpush"
_COMMANDS = {
    "list pops": "lpop rpop blpop brpop lmpop blmpop lrem " + _LIST_MOVES,
    "list trims": "ltrim",
    "schedule pops": "zrem zpopmin zpopmax bzpopmin bzpopmax zmpop bzmpop",
    "schedule trims": "zremrangebyscore zremrangebyrank zremrangebylex",
    "pushes": "lpush rpush lpushx rpushx linsert " + _LIST_MOVES,
    "deletions": "del unlink",
    "flushes": "flushdb flushall sflush cluster|flushslot",
    "handovers": "rename renamenx move migrate swapdb dump copy sort zrangestore zunionstore",
    "sure writes": "lpush rpush xadd hset hmset mset setex psetex incr incrby decr decrby hincrby",
    "entry deletions": "xdel xdelex xackdel",
    "replacements": "xgroup|create xsetid restore rename renamenx swapdb",  # of a stream or group
    "group moves": "xgroup xgroup|setid",  # Redis 6.2 does not count subcommands apart
}
_FIELDS = [(name, f"cmdstat_{each}") for name, words in _COMMANDS.items() for each in words.split()]
_FIELDS += [(f"{kind} reads", f"cmdstat_{name}".lower()) for name, kind in ELEMENT_READS.items()]


class Counters(Struct, frozen=True):
    """Of one run of one server."""

    calls: Counter[str]  # by the names in `_COMMANDS`
    changes: int = 0  # since the last save: one for each element added or removed, and each key
    last_save: tuple[str, str] | None = None  # None: there has been none in this run
    expired: int = 0
    evicted: int = 0
    commands: int = 0
    keys: dict[int, int] = {}  # by database
    expiring: int = 0  # keys with a TTL
    started_empty: bool = False  # and has not been a replica since
    started_at: float = 0  # by its own clock, like the next
    read_at: float = 0
    aof_bytes: int = 0

    def has_all_of(self, earlier: "Counters") -> bool:
        """Whether it was restarted with all that another run had logged by that reading."""
        is_restarted = self.started_at > earlier.read_at - 1
        return is_restarted and self.aof_bytes >= earlier.aof_bytes > 0

    @classmethod
    def parse(cls, info: Info) -> "Counters":
        calls: Counter[str] = Counter()
        for name, field in _FIELDS:
            if line := info.get(field):
                stats = _numbers(line)
                calls[name] += int(stats.get("calls", 0)) - int(stats.get("failed_calls", 0))
        saved_at, saves = info.get("rdb_last_save_time", "0"), info.get("rdb_saves", "0")
        read_at = int(info.get("server_time_usec", 0)) / 1e6
        started_at = read_at - int(info["uptime_in_seconds"])
        has_saved = saves != "0" or int(saved_at) > started_at + 1 or "cmdstat_save" in info
        is_unloaded = info.get("rdb_last_load_keys_loaded") == "0" == info.get("aof_enabled")
        is_original = info.get("role") == "master" and info.get("second_repl_offset") == "-1"
        return cls(
            calls,
            changes=int(info.get("rdb_changes_since_last_save", 0)),
            last_save=(saved_at, saves) if has_saved else None,
            expired=int(info.get("expired_keys", 0)),
            evicted=int(info.get("evicted_keys", 0)),
            commands=int(info.get("total_commands_processed", 0)),
            keys=database_sizes(info),
            expiring=sum(database_sizes(info, "expires").values()),
            started_empty=is_unloaded and is_original,
            started_at=started_at,
            read_at=read_at,
            aof_bytes=int(info.get("aof_current_size", 0)),
        )


Servers = dict[str, Counters]  # by run id


class Change(Struct, frozen=True):
    """What all the servers did between two readings."""

    calls: Counter[str]
    other_changes: float  # the most elements that can have been removed one by one
    expired: int
    evicted: int
    is_replaced: bool  # a server was restarted, or another took its place
    has_kept_all: bool = False  # it was, and with all that the first reading saw

    def most_consumed(self, kind: Popped, was_read: bool) -> float:
        """An upper bound on what consumers took, from all such queues together.

        `was_read`: some client has read elements in place, so that trimming or deleting them may be
        how it consumes.
        """
        calls = self.calls
        if calls["handovers"] or (was_read and calls["deletions"]):
            return math.inf
        may_pop = calls[f"{kind} pops"] or (was_read and calls[f"{kind} trims"])
        return self.other_changes if may_pop else 0


def change_between(before: Servers | None, after: Servers | None) -> Change | None:
    """None if that cannot be told. A new server counts with all that it has ever done."""
    if not (before and after):
        return None
    calls: Counter[str] = Counter()
    changes, expired, evicted = 0.0, 0, 0
    for run, now in after.items():
        then = before.get(run) or Counters(Counter())
        if now.commands < then.commands or then.calls - now.calls:  # CONFIG RESETSTAT
            return None
        own = now.calls - then.calls
        calls += own
        others = now.changes - then.changes - own["sure writes"]
        changes += others if now.last_save == then.last_save and others >= 0 else math.inf
        expired += now.expired - then.expired
        evicted += now.evicted - then.evicted
    gone = [each for run, each in before.items() if run not in after]
    new = [each for run, each in after.items() if run not in before]
    # With several at once, one server's append-only file could be taken for another's.
    has_kept_all = len(gone) == len(new) == 1 and new[0].has_all_of(gone[0])
    return Change(calls, changes, expired, evicted, bool(gone), has_kept_all)


def parse_servers(infos: list[Info]) -> Servers | None:
    """None where a proxy or a hosted service leaves the counters out."""
    needed = {"run_id", "uptime_in_seconds", "rdb_changes_since_last_save", "cmdstat_info"}
    if not (infos and all(needed <= info.keys() for info in infos)):
        return None
    return {info["run_id"]: Counters.parse(info) for info in infos}


def database_sizes(info: Info, of: Literal["keys", "expires"] = "keys") -> dict[int, int]:
    """From lines such as `db0:keys=7,expires=0`."""
    lines = ((name[2:], line) for name, line in info.items() if name.startswith("db"))
    return {int(db): int(_numbers(line).get(of, 0)) for db, line in lines if db.isdecimal()}


def _numbers(line: str) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in line.split(","))
