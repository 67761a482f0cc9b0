"""Rules about the limits of a queue's policy: on its length, and on how long messages stay."""

from collections.abc import Iterator
from typing import Literal, Self

from dashboard.model.finding import Wording
from dashboard.model.routing import QueuePolicy
from dashboard.model.traffic import Spell
from dashboard.model.wording import byte_size, counted, duration, pace
from dashboard.triage import advice
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.loss import NEAR_LIMIT
from dashboard.triage.rules.waiting import MIN_BACKLOG
from dashboard.triage.window import Window


class NearLimit(BacklogSymptom, frozen=True):
    code, applies_to, escalates = "near-limit", "queues", False
    needs = "policy"
    policy: QueuePolicy
    used: int
    limit: int
    unit: Literal["messages", "bytes"]

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, policy = backlog.queue, backlog.queue.policy
        if policy is None or not policy.is_limited or queue.role in ("log", "bookkeeping"):
            return
        if policy.max_length in (0, 1):  # it is meant to hold only the latest value, or none
            return
        figures, share = queue.figures, backlog.settings.near_limit or NEAR_LIMIT
        # What is delayed, or waits to be dead-lettered, counts toward the limit too.
        count = max(figures.ready or 0, (figures.length or 0) - (figures.in_flight or 0))
        size, is_dropping = figures.size_bytes or 0, _pushed_out(backlog, policy) is not None
        if count and (limit := policy.max_length) and count >= share * limit:
            yield cls(backlog, policy, count, limit, "messages", urgent=count >= limit)
        elif size and (limit := policy.max_bytes) and (size >= share * limit or is_dropping):
            yield cls(backlog, policy, size, limit, "bytes", urgent=size >= limit or is_dropping)
        elif is_dropping and (limit := policy.max_length):  # in bursts, between two polls
            yield cls(backlog, policy, count, limit, "messages", urgent=True)

    def describe(self) -> Wording:
        backlog, policy, is_bytes = self.backlog, self.policy, self.unit == "bytes"
        limit = byte_size(self.limit) if is_bytes else f"{self.limit:,} messages"
        fate = "dead-lettered" if policy.keeps_dead_letters else "dropped"
        overflow = f"the oldest are {fate}"
        if policy.overflow != "drop-head":
            is_dead_letters = backlog.queue.role == "dead-letter"
            overflow = "new dead letters are refused" if is_dead_letters else "new ones are refused"
        spell = _pushed_out(backlog, policy)
        setting = "max-length-bytes" if is_bytes else "max-length"
        raising = advice.how_to_raise(backlog, setting, "limit")
        return Wording(
            f"At {self.used / self.limit:.0%} of its limit of {limit}; past that, {overflow}.",
            f"{advice.when_too_slow(backlog)} {raising}",
            [f"At least {spell.count:,} have been pushed out."] if spell else (),
        )


def _pushed_out(backlog: Backlog, policy: QueuePolicy) -> Spell | None:
    traffic = advice.traffic_of(backlog)
    spell, drops = traffic.undelivered, policy.is_limited and policy.overflow == "drop-head"
    is_explained = traffic.fits_ttl or backlog.queue.role == "delay"
    return spell if spell and drops and spell.is_ongoing and not is_explained else None


class Expiring(BacklogSymptom, frozen=True):
    code, applies_to, escalates = "expiring", "queues", False
    needs = "policy"
    policy: QueuePolicy
    spell: Spell

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        traffic, policy, role = advice.traffic_of(backlog), backlog.queue.policy, backlog.queue.role
        if (spell := traffic.undelivered) is None or policy is None or policy.dead_end:
            return
        is_last_copy = role == "dead-letter" and policy.dead_letter_exchange is None
        if not (backlog.should_drain or is_last_copy) or policy.max_length in (0, 1):
            return
        # With no TTL on the queue, only repetition tells the messages' own from a purge.
        is_expiry = traffic.fits_ttl or (spell.is_ongoing and not policy.is_limited)
        if not is_expiry or policy.ttl_ms == 0:  # 0 asks for a consumer at once or not at all
            return
        is_lost = not policy.keeps_dead_letters
        proven = is_lost or (not policy.dead_letters_parked and backlog.has_lasted(spell.since))
        urgent = is_lost and spell.times > 1 and not is_last_copy
        yield cls(backlog, policy, spell, proven=proven, urgent=urgent, affected=spell.count)

    def describe(self) -> Wording:
        backlog, policy, spell = self.backlog, self.policy, self.spell
        fate = "dead-lettered" if policy.keeps_dead_letters else "dropped"
        evidence = [f"About {pace(spell.rate)}."] if spell.rate else []
        steps = [advice.when_too_slow(backlog), advice.how_to_keep_dead_letters(backlog)]
        if advice.traffic_of(backlog).fits_ttl:
            evidence.append(f"Its TTL is {duration((policy.ttl_ms or 0) / 1000)}.")
            steps.append(advice.how_to_raise(backlog, "message-ttl", "TTL"))
        else:
            evidence.append("They seem to carry their own expiration; repeated purges look alike.")
        return Wording(
            f"At least {counted(spell.count, 'message')} expired unread, and "
            f"{'was' if spell.count == 1 else 'were'} {fate}.",
            " ".join(filter(None, steps)),
            evidence,
        )

    def seconds_to_clear(self, window_seconds: float) -> float:
        return window_seconds / 2


class ExpiringQueue(BacklogSymptom, frozen=True):
    """A queue that will be deleted for lack of use. Publishing to it does not count as use."""

    code, applies_to, escalates = "expiring", "queues", False
    needs = "policy"
    waiting: int
    unused_seconds: float

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, policy, now = backlog.queue, backlog.queue.policy, backlog.now
        if not (policy and policy.expires_ms and window and queue.role == "work"):
            return
        figures, waiting = queue.figures, queue.figures.ready or 0
        if figures.consumers != 0 or waiting < (backlog.settings.min_backlog or MIN_BACKLOG):
            return
        # One that has stopped filling is most likely a reply queue that its reader has left.
        if policy.auto_delete or not policy.expires_soon or not backlog.is_recent(window.rose_at):
            return
        unused = policy.expires_ms / 1000
        since = max(window.waiting_since or now, figures.acked_at or 0, window.fell_at or 0)
        proven = now - since >= min(backlog.seconds, unused / 2)
        proven &= (window.rose_at or 0) - since >= min(backlog.seconds, unused / 2) / 2
        yield cls(backlog, waiting, unused, proven=proven, since=since, affected=waiting)

    def describe(self) -> Wording:
        return Wording(
            f"{counted(self.waiting, 'message')} waiting with no consumer. Once unused for "
            f"{duration(self.unused_seconds)} the queue is deleted, and they with it.",
            "Start a consumer, or move the messages to a queue that lasts.",
        )
