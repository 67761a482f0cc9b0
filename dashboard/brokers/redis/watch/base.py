"""What the watches of all kinds of Redis queue share."""

import math
import random
import re
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.frameworks import FRAMEWORKS
from dashboard.brokers.redis.deployment import Deployment
from dashboard.brokers.redis.node import Command, CommandRefused, ErrorKind, failed
from dashboard.brokers.redis.pacing import FAR_SECONDS
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.deferral import LONGEST_SECONDS, Deferral
from dashboard.brokers.redis.watch.departures import Departures
from dashboard.brokers.redis.watch.ends import Budget
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue

_REDIS_OWN = rb"^__(sentinel|keyspace@\d+|keyevent@\d+)__:"
_OUR_OWN = rb"^queuedeck:restoring:"  # a stream that is being built, to be renamed when whole
# Keys and channels that are never shown as queues.
BOOKKEEPING = re.compile(
    b"|".join([_REDIS_OWN, _OUR_OWN, *filter(None, (each.bookkeeping_keys for each in FRAMEWORKS))])
)
_ENTRIES_COUNTED_PER_POLL = 200_000
_FAR_STRETCHES = 32
_NO_TTL, _NO_KEY = -1, -2  # as PTTL answers


class Poll:
    """What every watch needs to know about the poll under way."""

    def __init__(
        self,
        deployment: Deployment,
        replica: bool = False,
        has_expiring_keys: bool = False,
        is_busy: bool = False,
    ) -> None:
        self.clock = deployment.clock
        self.now = self.clock.local.now()
        self.read_script = deployment.read_script
        self.replica = replica
        self.has_expiring_keys = has_expiring_keys
        self.is_busy = is_busy  # many queues changed in the last poll
        self.entries_left: float = _ENTRIES_COUNTED_PER_POLL  # the budget for counting lag
        # A count that takes many steps makes few round trips to a far server, each with more.
        self.counting_trips = deployment.trips_in_a_poll
        self.stretches_at_once = _FAR_STRETCHES if deployment.round_trip > FAR_SECONDS else 1
        self.list_budget = Budget()


class DetailsTurn:
    """When a queue's details are next read, unless its counts call for them sooner."""

    def __init__(self, interval: float, stale_after: float) -> None:
        # Several times in a rule's window, and within ten seconds once a poll's delay is added.
        self.period = min(9 - interval, stale_after / 4)
        # Once a poll's delay is added, this makes a finding later by a tenth of a window at most.
        self.longest_deferral = min(LONGEST_SECONDS - interval / 2, stale_after / 10 - interval)
        self.is_wished = False  # for the next poll, unless that is a busy one
        self.request()

    def request(self) -> None:
        self.is_requested, self.at, self.is_spread = True, 0.0, False

    def defer(self, now: float, seconds: float) -> None:
        """Queues that were all read in one poll wait at random, so they are not all due again."""
        self.at = now + seconds * (1 if self.is_spread else random.uniform(-0.2, 1))
        self.is_spread = True

    def postpone(self, now: float, *, is_first: bool = False) -> None:
        """The first wait is random, which spreads a fleet's reads over the polls."""
        self.is_requested = self.is_wished = False
        self.at = now + self.period * (random.random() if is_first else 1)

    def rest(self, poll: Poll) -> None:
        """On a busy server, an untouched queue waits as long as one that changes."""
        self.postpone(poll.now)
        if poll.is_busy:
            self.at = max(self.at, poll.now + self.longest_deferral)

    def hurry(self) -> None:
        """Have it come in the next poll."""
        self.at = 0.0

    def cancel(self) -> None:
        """There are no details to read until the counts change."""
        self.is_requested, self.at = False, math.inf


class Watch:
    """One queue: counts at every poll, details in turn, and sooner where the counts call for it.

    Every poll sends the `probe`. While its replies are as `expected` and the turn has not come, the
    queue costs nothing more. In a busy poll other replies may be taken as they are: see `defer`.
    """

    def __init__(self, template: Queue, probe: list[Command], turn: DetailsTurn) -> None:
        self.template = template  # the queue without its figures
        self.queue: Queue | None = None  # None once it is gone
        self.error: ErrorKind | None = None  # of the last update
        self.probe = probe
        self.expected: list[Any] | None = None  # None: read the counts whatever the replies are
        self.turn = turn
        self.departures: Departures | None = None  # a stream's are its groups'
        self.is_deferred = False  # only the counts in `queue` are those of the last poll
        self._is_read = False
        self._expiry_due = 0.0
        self._may_expire = True  # until its key has been seen without a TTL

    def change_template(self, template: Queue) -> None:
        """The next poll shows it."""
        self.template, self.expected = template, None

    def defer(self, replies: list[Any], poll: Poll, deferral: Deferral) -> bool:
        """Take in only the counts, unless all must be read now."""
        turn, queue = self.turn, self.queue
        if not (queue and self.expected) or turn.is_requested or self.template.expires_at:
            return False
        if self.may_be_losing(replies, poll, deferral):
            return False
        if not self.is_deferred:
            if (seconds := self.deferrable_seconds()) <= 0:
                return False
            turn.defer(poll.now, seconds)
        if replies != self.expected:
            queue = self.with_counts(queue, replies, poll, deferral)
        if queue is None or poll.now >= turn.at:
            self.is_deferred = True  # so that `update` reads all of it
            return False
        self.queue, self.expected, self.is_deferred = queue, replies, True
        return True

    def update(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        self._is_read, was_deferred, self.is_deferred = False, self.is_deferred, False
        try:
            if poll.has_expiring_keys or self.template.expires_at or self.queue is None:
                yield from self._read_expiry(replies, poll)
            if was_deferred or replies != self.expected:
                yield from self.read_counts(replies, poll)
            elif not self.turn.is_requested and (yield from self.is_untouched(poll)):
                return self.rest(poll)
            yield from self.read_details(poll, in_turn=was_deferred or poll.now >= self.turn.at)
        except CommandRefused as refused:
            self.queue, self.error, self.expected = self.describe_error(refused), refused.kind, None
        else:
            self.error, self._is_read = None, True

    def conclude(self, poll: Poll) -> None:
        """Called once every queue has been read, so the server's counters cover all that was."""
        if self._is_read:
            self.queue, self._is_read = self.describe(poll), False
        if self.template.expires_at and self.queue and self.queue.figures.length == 0:
            self.template = replace(self.template, expires_at=None)
            self.queue = replace(self.queue, expires_at=None)

    def _read_expiry(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        """A key that is gone keeps its last time, which may explain why."""
        known = self.template.expires_at
        is_near = known is not None and known - poll.now < 2 * self.turn.period
        if not replies[0]:
            self._expiry_due = 0
        elif is_near or poll.now >= self._expiry_due:
            (left,) = yield [("PTTL", to_bytes(self.template.key or self.template.name))]
            if failed(left) or left == _NO_KEY:
                return
            self._expiry_due, self._may_expire = poll.now + self.turn.period, left != _NO_TTL
            at = None if left == _NO_TTL else poll.now + left / 1000
            if at != known and not (at and known and abs(at - known) < 1):
                self.template = replace(
                    self.template, expires_at=at, expiry_seen_at=at and poll.now
                )
                self.expected = None

    def read_counts(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        """Take in the probe's replies, read what else the counts need, and set `expected`."""
        raise NotImplementedError

    def deferrable_seconds(self) -> float:
        """For how long its counts alone will do."""
        return 0

    def may_be_losing(self, replies: list[Any], poll: Poll, deferral: Deferral) -> bool:
        """In a way that its counts do not show, as by a TTL that has yet to be read."""
        return poll.has_expiring_keys and self._may_expire and bool(replies[0])

    def with_counts(
        self, queue: Queue, replies: list[Any], poll: Poll, deferral: Deferral
    ) -> Queue | None:
        """`queue` with the counts in the probe's replies. None where those may not tell all."""
        raise NotImplementedError

    def is_untouched(self, poll: Poll) -> Pipelined[bool]:
        """Whether a cheaper read proves that the details are as they were."""
        yield from ()
        return False

    def rest(self, poll: Poll) -> None:
        """Set the next turn of a queue that was untouched."""
        self.turn.rest(poll)

    def read_details(self, poll: Poll, in_turn: bool) -> Pipelined[None]:
        """Read all in its turn, and otherwise what the new counts call for. Set the next turn."""
        yield from ()

    def describe(self, poll: Poll) -> Queue:
        raise NotImplementedError

    def describe_error(self, refused: CommandRefused) -> Queue | None:
        is_gone = refused.kind == "wrong-type" and not self.template.declared
        return None if is_gone else replace(self.template, error=refused.detail)
