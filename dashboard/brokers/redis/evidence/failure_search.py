"""Looking out for a job's messages in other keys.

Redis has no rejection. A consumer that gives up on a message takes it or acknowledges it as it
does any other, and writes it somewhere else.
"""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

from dashboard.brokers.failure_count import FailureCount
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.evidence.arrivals import (
    Arrivals,
    ListArrivals,
    ScheduleArrivals,
    StreamArrivals,
)
from dashboard.brokers.redis.evidence.related_keys import Purpose, RelatedKeys
from dashboard.brokers.redis.node import failed
from dashboard.messages.recognition import IdenticalSent, SentMessages
from dashboard.model.clock import monotonic
from dashboard.model.evidence import Observation
from dashboard.model.message import Message
from dashboard.model.names import to_text

_READERS: dict[bytes, Callable[[Keyspace, bytes], Arrivals]] = {
    b"stream": StreamArrivals,
    b"list": ListArrivals,
    b"zset": ScheduleArrivals,
}
_IN_PROCESSING = 200  # how much of a processing list is read


class FailureSearch:
    def __init__(self, keyspace: Keyspace, related: RelatedKeys) -> None:
        self.sent = SentMessages()
        self.readers: dict[bytes, Arrivals] = {}
        self._keyspace, self._related = keyspace, related
        self._failed = Counter[IdenticalSent]()
        self._repeated = Counter[IdenticalSent]()  # added to the target again, unchanged
        self._similar = Counter[IdenticalSent]()  # something like them is among the failures
        self._elsewhere = Counter[IdenticalSent]()  # seen where that need not mean a failure
        self._unrecognised = self._named_by_id = 0
        self._unrecognised_rise = FailureCount()
        self._went_to: dict[str, None] = {}
        self._doubt: str | None = None

    @property
    def _is_retry_loop(self) -> bool:
        """A producer might happen to send one of our messages again, but hardly several."""
        return len(self._repeated) > 1

    def start(self) -> None:
        self._unrecognised_rise = FailureCount()
        for _, _, reader, replies in self._probe():
            reader.start(replies)

    def read(self) -> list[tuple[str, Purpose, Message]]:
        """What has been added to any of the keys since the last call."""
        return [
            (to_text(key), purpose, message)
            for key, purpose, reader, replies in self._probe()
            for message in reader.read(replies)
        ]

    def note(self, name: str, purpose: Purpose, message: Message, names_ours: bool = False) -> None:
        """`names_ours`: one of its values is the id of an entry that we sent."""
        if (found := self.sent.recognise(message)) is None:
            self._unrecognised += purpose == "failures"
            if names_ours and purpose == "failures":
                self._named_by_id += 1
                self._doubt = f"New messages in {name} give their ids."
            return
        known, resemblance = found
        if purpose == "unknown":
            self._elsewhere[known] += resemblance != "similar"
            doubt = f"They turned up in {name}, which may be a next step or a place for failures."
            self._doubt = self._doubt or doubt
        elif resemblance == "similar":
            if purpose == "failures":
                self._similar[known] += 1
                self._doubt = f"Messages like them have arrived in {name}."
        elif purpose == "target" and resemblance == "same":
            # Where we sent equal messages ourselves, their producer evidently sends such too.
            (self._repeated if known.count == 1 else self._elsewhere)[known] += 1
            self._doubt = f"Equal messages have been added to {name}, perhaps by their producer."
            if self._is_retry_loop:
                self._went_to[name] = None
        else:
            self._failed[known] += 1
            self._went_to[name] = None

    def observe(self, sent: int, left: int, *, is_over: bool) -> Observation:
        """Shares out the `left` that a consumer has taken. `finished` here is only "not seen".

        `is_over`: any failure of ours has had time to show.
        """
        self._unrecognised_rise.note(self._unrecognised, monotonic(), with_ours=not is_over)
        is_loop = self._is_retry_loop
        failures = _distinct(self._failed + self._repeated if is_loop else self._failed)
        suspected = _distinct(self._similar if is_loop else self._similar + self._repeated)
        suspected, doubt = suspected + self._named_by_id, self._doubt
        if unrecognisable := min(self._unrecognised, sent - self.sent.known_count):
            suspected += unrecognisable
            doubt = "Other messages failed meanwhile, and there are too many to compare."
        purposes = self._related.keys()
        if any(r.has_missed for key, r in self.readers.items() if purposes.get(key) == "failures"):
            suspected, doubt = sent, "More messages failed meanwhile than could be compared."
        left = max(0, left - failures)
        are_rewritten = self._unrecognised_rise.rose_by_about(sent - failures) if left else False
        if are_rewritten is None and is_over:
            return Observation(failed=failures, checking=left, went_to=tuple(self._went_to))
        if are_rewritten:
            suspected, doubt = left, "As many messages failed just then, and none since."
        suspected = min(left, suspected)
        elsewhere = min(left - suspected, _distinct(self._elsewhere))
        return Observation(
            failed=failures,
            suspected=suspected,
            taken=elsewhere,
            finished=left - suspected - elsewhere,
            went_to=tuple(self._went_to),
            doubt=doubt if suspected or elsewhere else None,
        )

    def in_processing(self) -> int:
        keys = [key for key, purpose in self._related.keys().items() if purpose == "processing"]
        replies = self._keyspace.ask([("LRANGE", key, 0, _IN_PROCESSING - 1) for key in keys])
        bodies = (body for reply in replies if not failed(reply) for body in reply)
        found = filter(None, (self.sent.recognise(Message(body=body)) for body in bodies))
        return _distinct(Counter(known for known, resemblance in found if resemblance == "same"))

    def _probe(self) -> list[tuple[bytes, Purpose, Arrivals, list[Any]]]:
        keyspace = self._keyspace
        purposes = {key: each for key, each in self._related.keys().items() if each != "processing"}
        absent = [key for key in purposes if key not in self.readers]
        for key, kind in zip(absent, keyspace.ask([("TYPE", key) for key in absent]), strict=True):
            # A list that we send to is searched by its own observer.
            if kind in _READERS and (kind, purposes[key]) != (b"list", "target"):
                self.readers[key] = _READERS[kind](keyspace, key)
        probes = {key: each.probe() for key, each in self.readers.items() if key in purposes}
        replies = iter(keyspace.ask([command for each in probes.values() for command in each]))
        answered = {key: list(islice(replies, len(each))) for key, each in probes.items()}
        return [
            (key, purposes[key], self.readers[key], each)
            for key, each in answered.items()
            if not any(map(failed, each))
        ]


def _distinct(seen: Counter[IdenticalSent]) -> int:
    """A message that goes round a retry loop is seen many times, and counts once."""
    return sum(min(count, known.count) for known, count in seen.items())
