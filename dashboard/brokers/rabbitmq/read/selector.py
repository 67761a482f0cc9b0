"""Telling messages apart. An id is a fingerprint, and which of the equal messages it is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.scans import BATCH_BYTES
from dashboard.messages.match import searched_parts
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message, Selection

MAX_DEPTH = 1_000_000
_MOST_SCREENED = 200


class WantedIds:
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

    def __contains__(self, fingerprint: str) -> bool:
        return fingerprint in self._occurrences

    def discount(self, removed: Counter[str], *, is_reordered: bool) -> int:
        """Stop wanting the messages with these fingerprints, and return how many those were.

        Once equal messages have left or changed places, the first that are met stand in for them.
        """
        before, wanted = self.count, self._occurrences
        for fingerprint in list(wanted if is_reordered else wanted.keys() & removed):
            wanted[fingerprint] = set(range(1, len(wanted[fingerprint]) - removed[fingerprint] + 1))
        return before - self.count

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
        self.ids = None if selection.ids is None else WantedIds(selection.ids)
        self.remaining = min(
            selection.limit or MAX_DEPTH, self.ids.count if self.ids else MAX_DEPTH
        )
        self.unreadable = 0  # passed over by `pick`, since the matcher could not judge them
        self._source, self._matcher = source, selection.matcher
        self._occurrences: Counter[str] = Counter()
        self._screened: dict[int, Message | None] = {}  # by delivery tag; None if ruled out

    def selects(self, delivery: Delivery) -> bool:
        """For a job, which keeps its own count. A message is decoded only for a matcher."""
        if self.ids and not self.ids.id_of(delivery):
            return False
        return not self._matcher or bool(self._matcher.matches(self._source.message(delivery)))

    def pick(self, delivery: Delivery, upcoming: Iterable[Delivery]) -> Message | None:
        """For a look: the message with its id, if it is selected and within the limit.

        `upcoming`: those that will be asked about next, as a matcher is quicker with many at once.
        """
        known_id = self.ids.id_of(delivery) if self.ids else None
        if not self.remaining or (self.ids and not known_id):
            return None
        if delivery.tag not in self._screened:
            self._screen(delivery, upcoming if self._matcher and not self.ids else ())
        if (message := self._screened.pop(delivery.tag)) is None:
            return None
        if self._matcher and not (verdict := self._matcher.matches(message)):
            self.unreadable += verdict is None
            return None
        self.remaining -= 1
        fingerprint = delivery.fingerprint()
        self._occurrences[fingerprint] += 1
        return replace(message, id=known_id or f"{fingerprint}-{self._occurrences[fingerprint]}")

    def _screen(self, first: Delivery, upcoming: Iterable[Delivery]) -> None:
        batch, size = [first], len(first.body)
        for each in islice(upcoming, _MOST_SCREENED):
            if (size := size + len(each.body)) > BATCH_BYTES:
                break
            batch.append(each)
        messages = list(map(self._source.message, batch))
        kept = self._matcher.candidates(searched_parts(messages)) if self._matcher else [0]
        self._screened = dict.fromkeys(each.tag for each in batch)
        self._screened.update((batch[index].tag, messages[index]) for index in kept)
