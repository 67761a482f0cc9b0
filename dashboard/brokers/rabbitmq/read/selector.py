"""Telling messages apart. An id is a fingerprint, and which of the equal messages it is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.source import Source
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message, Selection

MAX_DEPTH = 1_000_000


class Wanted:
    """Some ids, to be recognised in one pass from the head."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._occurrences: dict[str, set[int]] = defaultdict(set)
        self._seen: Counter[str] = Counter()
        for each in ids:
            if not (found := re.fullmatch(r"([0-9a-f]{20})-([0-9]{1,9})", each)):
                raise BadRequest("bad-id", f"{each[:40]!r} is not the id of a RabbitMQ message.")
            self._occurrences[found[1]].add(int(found[2]))

    @property
    def count(self) -> int:
        return sum(map(len, self._occurrences.values()))

    def forget_places(self, gone: Counter[str], *, of_all: bool) -> None:
        """Once equal messages have left or changed places, only how many are wanted still holds."""
        for fingerprint in list(self._occurrences if of_all else self._occurrences.keys() & gone):
            left = len(self._occurrences[fingerprint]) - gone[fingerprint]
            self._occurrences[fingerprint] = set(range(1, left + 1))

    def id_of(self, delivery: Delivery) -> str | None:
        fingerprint = delivery.fingerprint()
        if fingerprint not in self._occurrences:
            return None
        self._seen[fingerprint] += 1
        number = self._seen[fingerprint]
        return f"{fingerprint}-{number}" if number in self._occurrences[fingerprint] else None


class Selector:
    """Picks deliveries by id, by a matcher, by both, or takes all."""

    def __init__(self, source: Source, selection: Selection) -> None:
        self.wanted = None if selection.ids is None else Wanted(selection.ids)
        self.left = min(
            selection.limit or MAX_DEPTH, self.wanted.count if self.wanted else MAX_DEPTH
        )
        self._source, self._matcher = source, selection.matcher
        self._occurrences: Counter[str] = Counter()

    def pick(self, delivery: Delivery) -> Message | None:
        known_id = self.wanted.id_of(delivery) if self.wanted else None
        if not self.left or (self.wanted and not known_id):
            return None
        message = delivery.message(self._source.origins)
        if self._matcher and not self._matcher.matches(message):
            return None
        self.left -= 1
        fingerprint = delivery.fingerprint()
        self._occurrences[fingerprint] += 1
        return replace(message, id=known_id or f"{fingerprint}-{self._occurrences[fingerprint]}")
