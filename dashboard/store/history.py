"""A week of figures by the minute, and of findings opening and clearing.

A block holds an hour of a share of one broker's queues, compressed. A row for each sample would be
too slow to write, and one block for all queues too slow to read a week of one queue from.
"""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from dashboard.model.finding import FindingEvent
from dashboard.store.database import Database

KEPT_HOURS = 7 * 24
UNKNOWN = -1.0  # how the stored arrays of floats say None
UNKNOWN_HOUR = array("f", [UNKNOWN]) * 120  # waiting and in flight, for each minute
_SHARDS = 128
_MAX_EVENTS = 100_000
_block = msgspec.msgpack.Decoder(dict[str, bytearray])


def _shard(queue_id: str) -> int:
    return zlib.crc32(queue_id.encode()) % _SHARDS


class HistoryStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pruned_hour = 0

    def write_minute(self, broker: str, minute: int, values: dict[str, "array[float]"]) -> None:
        hour, offset = minute // 60, minute % 60 * 8  # a minute is two floats of four bytes
        shards = defaultdict(list)
        for queue_id, pair in values.items():
            if max(pair) >= 0:
                shards[_shard(queue_id)].append((queue_id, pair.tobytes()))
        query = "SELECT shard, block FROM history WHERE broker = ? AND hour = ?"
        stored = dict(self._database.rows(query, broker, hour))
        rows = []
        for shard, pairs in shards.items():
            block = _block.decode(zlib.decompress(stored[shard])) if shard in stored else {}
            for queue_id, raw in pairs:
                block.setdefault(queue_id, bytearray(UNKNOWN_HOUR))[offset : offset + 8] = raw
            rows.append((broker, hour, shard, zlib.compress(msgspec.msgpack.encode(block), 1)))
        self._database.try_write("REPLACE INTO history VALUES (?, ?, ?, ?)", rows)
        if hour != self._pruned_hour:
            self._prune(hour)

    def read(
        self, broker: str, queue_id: str, since: float, until: float
    ) -> dict[int, "array[float]"]:
        hours = range(int(since // 3600), int(until // 3600) + 1)
        query = (
            "SELECT hour, block FROM history WHERE broker = ? AND shard = ?"
            f" AND hour IN ({','.join('?' * len(hours))})"
        )
        rows = self._database.rows(query, broker, _shard(queue_id), *hours)
        found = (
            (hour, _block.decode(zlib.decompress(block)).get(queue_id)) for hour, block in rows
        )
        return {hour: array("f", raw) for hour, raw in found if raw}

    def add_events(self, events: Sequence[FindingEvent]) -> None:
        rows = [(each.at, each.finding.queue, msgspec.json.encode(each)) for each in events]
        self._database.try_write("INSERT INTO finding_events VALUES (?, ?, ?)", rows)

    def events(self, since: float, queue_id: str | None) -> list[FindingEvent]:
        """The latest 200, oldest first."""
        where = "at >= ?1 AND " + ("queue = ?2" if queue_id else "?2 IS NULL")
        query = f"SELECT event FROM finding_events WHERE {where} ORDER BY at DESC LIMIT 200"
        rows = self._database.rows(query, since, queue_id)
        return [msgspec.json.decode(event, type=FindingEvent) for (event,) in reversed(rows)]

    def _prune(self, hour: int) -> None:
        self._pruned_hour = hour
        self._database.try_write("DELETE FROM history WHERE hour < ?", [(hour - KEPT_HOURS,)])
        self._database.try_write(
            "DELETE FROM finding_events WHERE at < ?"
            " OR rowid <= (SELECT max(rowid) FROM finding_events) - ?",
            [((hour - KEPT_HOURS) * 3600, _MAX_EVENTS)],
        )
