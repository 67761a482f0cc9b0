"""The failures that are known of a result backend, within bounded memory."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import count, islice
from typing import NamedTuple

from msgspec import Struct

from dashboard.brokers.frameworks.celery.records import KEY, NO_RECORD, Record, moment
from dashboard.brokers.frameworks.recent_failures import SAMPLE
from dashboard.model.tasks import Error

MAX_LISTED = 150_000
_MAX_REMOVED = 100_000


class Origin(NamedTuple):
    db: int
    routing_key: str | None


class Failed(Struct, gc=False):
    id: str
    at: float
    task: str | None
    error: Error | None  # kept only of the latest
    worker: str | None
    origin: Origin | None = None  # None: it was heard of, and has no record
    prefix: bytes = b""  # of its record's key
    why_not_sent: str | None = NO_RECORD
    is_plain: bool = False  # its record was stored without `result_extended`
    arguments: bytes = b""  # kept for as long as its error is
    is_in_group: bool = False

    @property
    def key(self) -> bytes:
        return self.prefix + KEY + self.id.encode()

    @property
    def db(self) -> int:
        return self.origin.db if self.origin else -1

    @property
    def order(self) -> tuple[float, str]:
        return -self.at, self.id


class Listing(Struct, frozen=True):
    """Never changed once it is published."""

    groups: dict[Origin, list[Failed]] = {}  # newest first
    ids: dict[str, Failed] = {}
    unlisted: dict[Origin, int] = {}  # how many older ones there are
    number: int = 0


class FailureIndex:
    def __init__(self) -> None:
        self.failed: dict[str, Failed] = {}
        self.removed: dict[str, Failed | None] = {}  # lately; None for one that was overwritten
        self.has_changed = False
        self._shared: dict[object, Origin | bytes] = {}  # one copy of each, to save memory
        self._numbers = count(1)
        self._floor = 0.0  # older ones are only counted, by each pass anew
        self._unlisted, self._unlisted_so_far = Counter[Origin](), Counter[Origin]()

    def add(self, db: int, key: bytes, record: Record, now: float, *, in_pass: bool) -> None:
        prefix, _, id_ = key.rpartition(KEY)
        origin = Origin(db, record.text("queue"))
        name, worker = record.text("name"), record.text("worker")
        known = self.failed.get(text := id_.decode(errors="replace"))
        at = moment(record.text("date_done")) or (known.at if known else now)
        if at < self._floor:
            self._unlisted_so_far[origin] += in_pass
            return
        self.failed[text] = Failed(
            text,
            at,
            name and sys.intern(name),
            record.error.brief(),
            worker and sys.intern(worker),
            self._shared.setdefault(origin, origin),  # type: ignore[arg-type]
            self._shared.setdefault(prefix, prefix),  # type: ignore[arg-type]
            record.why_not_sent,
            record.is_plain,
            repr([record.fields.get("args"), record.fields.get("kwargs")]).encode()[:4000],
            bool(record.text("group_id")),
        )
        self.removed.pop(text, None)
        self.has_changed = True
        if len(self.failed) > MAX_LISTED:
            self._unlist_oldest()

    def remove(self, db: int, id_: str, *, is_deleted: bool) -> None:
        if (known := self.failed.get(id_)) and known.db == db:
            known.error, self.has_changed = None, True
            self.removed[id_] = known if is_deleted else None
            del self.failed[id_]
        elif not is_deleted and id_ in self.removed:
            self.removed[id_] = None
        if len(self.removed) > _MAX_REMOVED:
            self.removed = dict(islice(self.removed.items(), _MAX_REMOVED // 10, None))

    def end_pass(self, db: int) -> None:
        for origin in [o for o in (*self._unlisted, *self._unlisted_so_far) if o.db == db]:
            self.has_changed = True
            del self._unlisted[origin]
        for origin in [o for o in self._unlisted_so_far if o.db == db]:
            self._unlisted[origin] = self._unlisted_so_far.pop(origin)
        self._floor = self._floor if len(self.failed) > MAX_LISTED // 2 else 0

    def listing(self) -> Listing:
        self.has_changed = False
        groups: dict[Origin, list[Failed]] = defaultdict(list)
        for each in newest_first(self.failed.values()):
            assert each.origin
            groups[each.origin].append(each)
            if len(groups[each.origin]) > 5 * SAMPLE:
                each.error, each.arguments = None, b""
        return Listing(dict(groups), self.failed.copy(), dict(+self._unlisted), next(self._numbers))

    def _unlist_oldest(self) -> None:
        oldest = newest_first(self.failed.values())[MAX_LISTED * 9 // 10 :]
        self._floor = oldest[0].at
        for each in oldest:
            assert each.origin
            del self.failed[each.id]
            self._unlisted[each.origin] += 1
            self._unlisted_so_far[each.origin] += 1


def newest_first(failed: Iterable[Failed]) -> list[Failed]:
    return sorted(failed, key=lambda each: (-each.at, each.id))
