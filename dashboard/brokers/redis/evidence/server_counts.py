"""What Redis's own counts, which are for the whole server, suggest about a list's consumers."""

import re
from collections import Counter
from itertools import chain
from typing import NamedTuple

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import failed

_POPS = re.compile(rb"(?m)^cmdstat_b?(?:[lr]pop|lmpop|lmovem?|rpoplpush):calls=(\d+)")
_CALLS = re.compile(rb"(?m)^(?:cmdstat_(\w+):calls=|(evicted)_keys:)(\d+)")
_FAILED_LREMS = re.compile(rb"(?m)^cmdstat_lrem:.*\bfailed_calls=(\d+)")
_DELETIONS = re.compile(
    rb"^(?:cmdstat_(?:del|unlink|rename|flushdb|flushall):calls=|(?:evicted|expired)_keys:)(\d+)",
    re.MULTILINE,
)


class Totals(NamedTuple):
    pops: int
    deletions: int


class ServerCounts:
    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._before: Totals | None = None
        self._blocked_before = 0

    def start(self) -> None:
        self._before, self._blocked_before = self.totals(), self._blocked()

    def are_workers_busy(self) -> bool:
        """Whether, ever since the start, fewer clients have been blocked waiting for work."""
        if self._blocked_before and self._blocked() >= self._blocked_before:
            self._blocked_before = 0
        return bool(self._blocked_before)

    def was_deletion(self) -> bool | None:
        """Whether a list that is gone was deleted, and not read to its end.

        None if keys were both read and deleted since the start, or Redis does not say.
        """
        before, now = self._before, self.totals()
        if before is None or now is None:
            return None
        has_popped, has_deleted = now.pops > before.pops, now.deletions != before.deletions
        return None if has_popped and has_deleted else has_deleted

    def has_run(self, command: bytes) -> bool:
        """Whether any client is known to have used it."""
        return b"cmdstat_%s:" % command in self._info("commandstats")

    def totals(self) -> Totals | None:
        # A hosted service may answer with a heading alone, which does not mean that nothing ran.
        if b"cmdstat_" not in (text := self._info("commandstats", "stats")):
            return None
        return Totals(*(sum(map(int, each.findall(text))) for each in (_POPS, _DELETIONS)))

    def calls(self) -> Counter[bytes] | None:
        """How often each command has run. Keys that were evicted count as `evicted`.

        An LREM that failed is left out. It removed nothing, and our scripts run such on purpose.
        """
        if b"cmdstat_" not in (text := self._info("commandstats", "stats")):
            return None
        calls = Counter[bytes]()
        for command, evicted, count in _CALLS.findall(text):
            calls[command or evicted] += int(count)
        calls[b"lrem"] -= sum(map(int, _FAILED_LREMS.findall(text)))
        return calls

    def others_calls(self) -> Counter[bytes] | None:
        """The same, less the LREM of our retries and list jobs, which purge no tasks unseen."""
        calls, own = self._keyspace.deployment.own_lrems.as_of(self.calls)
        if calls is not None:
            calls[b"lrem"] -= own
        return calls

    def _blocked(self) -> int:
        return sum(map(int, re.findall(rb"\nblocked_clients:(\d+)", self._info("clients"))))

    def _info(self, *sections: str) -> bytes:
        deployment, asked = self._keyspace.deployment, [("INFO", name) for name in sections]
        nodes = deployment.primaries(self._keyspace.db)
        replies = [*chain(*deployment.side_by_side(lambda node: node.ask(asked), nodes))]
        return b"" if any(map(failed, replies)) else b"\n".join(replies)
