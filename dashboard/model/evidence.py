"""What has been seen to become of the messages that a job sent."""

from msgspec import Struct
from msgspec.structs import replace

# Each message is counted once, under the first of these that applies to it.
_COUNTS = ("failed", "expired", "finished", "taken", "waiting", "held", "checking", "suspected")


class Observation(Struct, frozen=True, kw_only=True):
    """A message that is in none of the counts is one of which nothing can be told."""

    finished: int = 0  # proven: a consumer acknowledged it
    failed: int = 0  # proven: it failed again
    expired: int = 0  # proven: its TTL or a length limit removed it
    taken: int = 0  # a consumer took it, with no sign of failure and no proof of success
    waiting: int = 0  # may not have been delivered yet
    held: int = 0  # may still be with a consumer
    checking: int = 0  # has left the queue, and the evidence is still to come
    suspected: int = 0  # something failed, and it may have been this one
    unattended: int = 0  # of those that wait: in a queue with no consumer, beside others with one
    went_to: tuple[str, ...] = ()  # the queues that failed and expired ones went to
    destroyed: bool = False  # some failed or expired ones went to no queue
    doubt: str | None = None  # why no more can be told, as a sentence
    aside: str | None = None  # what the counts leave out, as a sentence
    backlog_moves: int = 0  # rises while consumers work through what is ahead of them
    held_ids: tuple[str, ...] = ()  # where messages have ids

    @property
    def settled(self) -> int:
        return self.finished + self.failed + self.expired + self.taken

    @property
    def pending(self) -> int:
        return self.waiting + self.held + self.checking

    def within(self, sent: int) -> "Observation":
        """Bounds from separate sources may overlap. This makes them add up to `sent` at most."""
        counts, left = {}, sent
        for name in _COUNTS:
            counts[name] = max(0, min(left, getattr(self, name)))
            left -= counts[name]
        return replace(self, **counts)

    def __add__(self, other: "Observation") -> "Observation":
        return Observation(
            **{name: getattr(self, name) + getattr(other, name) for name in _COUNTS},
            unattended=self.unattended + other.unattended,
            went_to=tuple(dict.fromkeys(self.went_to + other.went_to)),
            destroyed=self.destroyed or other.destroyed,
            doubt=self.doubt or other.doubt,
            aside=self.aside or other.aside,
            backlog_moves=self.backlog_moves + other.backlog_moves,
            held_ids=self.held_ids + other.held_ids,
        )
