"""Reading a stream's entries, and a group's pending ones."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.ids import id_from_user, parse_id
from dashboard.brokers.redis.node import as_dict, checked
from dashboard.brokers.redis.read.ranges import Ranges
from dashboard.brokers.scans import Batch, Batches
from dashboard.brokers.stacks.symfony import with_failure
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.message import Message, Selection
from dashboard.model.names import to_bytes, to_text
from dashboard.model.queue import Queue
from dashboard.model.wording import listed

_PENDING_PAGE = 1000
Entry = list[Any]  # id, then a flat list of fields and values, or None if it is gone
Pending = list[Any]  # id, owner, idle milliseconds, deliveries


class StreamReader:
    def __init__(self, keyspace: Keyspace, name: str) -> None:
        self.keyspace = keyspace
        self.name = name
        self.key = to_bytes(name)
        self.ranges = Ranges(keyspace, self.key, "stream")

    def groups(self) -> dict[str, dict[bytes, Any]]:
        replies = map(as_dict, self.keyspace.read("XINFO", "GROUPS", self.key))
        return {to_text(group[b"name"]): group for group in replies}

    def group(self, name: str | None) -> tuple[str, dict[bytes, Any]]:
        """The named group, or the only one."""
        groups = self.groups()
        if name is None and len(groups) == 1:
            return next(iter(groups.items()))
        choices = ", ".join(list(groups)[:10]) or "none"
        if name is None:
            raise BadRequest("group-needed", f"Name a `group`; {self.name} has {choices}.")
        if name not in groups:
            raise Refused("no-such-group", f"{self.name} has no group {name}; it has {choices}.")
        return name, groups[name]

    def consumers(self, group: str) -> dict[str, dict[bytes, Any]]:
        replies = map(as_dict, self.keyspace.read("XINFO", "CONSUMERS", self.key, to_bytes(group)))
        return {to_text(consumer[b"name"]): consumer for consumer in replies}

    def consumer(self, group: str, name: str) -> dict[bytes, Any]:
        if name not in (known := self.consumers(group)):
            detail = f"{group} has no consumer called {name}; it has {listed([*known]) or 'none'}."
            raise Refused("no-such-consumer", detail)
        return known[name]

    def last_id(self) -> bytes:
        info = as_dict(self.keyspace.read("XINFO", "STREAM", self.key))
        return bytes(info[b"last-generated-id"])

    def scan(self, queue: Queue, selection: Selection, cursor: str | None) -> Batches:
        start, ids = b"-", selection.ids
        if cursor:
            after = id_from_user(cursor)
            start = b"(" + after
            ids = ids and tuple(i for i in ids if parse_id(id_from_user(i)) > parse_id(after))
        elif selection.start:
            start = id_from_user(selection.start)
        if selection.state == "pending":
            group, info = self.group(selection.group)
            pages = self.pending(group, selection.consumer, ids, start)
            batches = (batch for page in pages for batch in self.with_bodies(page, group))
            total = None if selection.consumer else info[b"pending"]
        elif ids is not None:
            batches, total = self.by_id(ids), None
        elif selection.group:
            _, info = self.group(selection.group)
            batches = self.entries(b"(" + info[b"last-delivered-id"] if start == b"-" else start)
            total = next((each.lag for each in queue.groups if each.name == selection.group), None)
        else:
            batches, total = self.entries(start), queue.figures.length
        with self.ranges.reading_ahead() if selection.matcher else nullcontext():
            for batch in batches:
                batch.matcher, batch.total = selection.matcher, total
                yield batch

    def entries(self, start: bytes, end: bytes = b"+") -> Batches:
        while True:
            entries, is_last = self.ranges.entries(start, end)
            yield self.batch(entries, is_last)
            if is_last:
                return
            start = b"(" + entries[-1][0]

    def by_id(self, ids: Sequence[str]) -> Batches:
        return self.with_bodies([[each] for each in _sorted(ids)])

    def pending(
        self,
        group: str,
        consumer: str | None,
        ids: Sequence[str] | None,
        start: bytes = b"-",
        end: bytes = b"+",
    ) -> Iterator[list[Pending]]:
        """Redis's own IDLE filter walks the whole list in one call, so callers filter the pages."""
        head = ("XPENDING", self.key, to_bytes(group))
        owner = () if consumer is None else (to_bytes(consumer),)
        if ids is not None:
            replies = self.keyspace.ask([(*head, each, each, 1, *owner) for each in _sorted(ids)])
            yield [reply[0] for reply in replies if checked(reply)]
            return
        while page := self.keyspace.read(*head, start, end, _PENDING_PAGE, *owner):
            yield page
            start = b"(" + page[-1][0]

    def with_bodies(
        self, pending: list[Pending], group: str | None = None, *, keep_gone: bool = False
    ) -> Batches:
        """Without a group only ids are needed, and missing ones are left out unless `keep_gone`."""
        whole_page, done = len(pending) >= _PENDING_PAGE, 0
        keep_gone |= group is not None
        while done < len(pending):
            part = pending[done : done + _PENDING_PAGE]
            found = self.ranges.fields([each[0] for each in part])
            done += len(found)
            pairs = zip(part, found, strict=False)
            entries = [[p[0], fields or None] for p, fields in pairs if fields or keep_gone]
            last = done == len(pending) and not whole_page
            yield self.batch(entries, last, None if group is None else part, group)

    def batch(
        self,
        entries: list[Entry],
        last: bool,
        pending: list[Pending] | None = None,
        group: str | None = None,
    ) -> Batch:
        added_at = self.keyspace.deployment.clock.added_at

        def message(index: int) -> Message:
            raw_id, flat = entries[index]
            parts = iter(flat or ())
            entry = Message(
                id=raw_id.decode(),
                fields=tuple(zip(parts, parts)),  # noqa: B905 (the keyword doubles its time)
                gone=flat is None,
                at=added_at(parse_id(raw_id)),
                group=group,
            )
            if pending:
                _, owner, idle, deliveries = pending[index][:4]
                entry = replace(
                    entry, consumer=to_text(owner), idle_ms=idle_time(idle), deliveries=deliveries
                )
            return with_failure(entry)

        return Batch(
            entries,
            message,
            lambda index: entries[index][0].decode(),
            payloads=_payloads,
            ids=lambda indexes: [entries[index][0].decode() for index in indexes],
            is_last=last,
        )


def idle_time(milliseconds: int | None) -> int | None:
    """None for an entry that was released with XNACK, which nobody holds."""
    return None if milliseconds == -1 else milliseconds


def _payloads(entries: Sequence[Entry]) -> list[Sequence[bytes]]:
    return [fields or () for _, fields in entries]


def _sorted(ids: Sequence[str]) -> list[bytes]:
    return sorted(set(map(id_from_user, ids)), key=parse_id)
