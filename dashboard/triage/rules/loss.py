"""Rules about a stream's entries that have been dropped, or are about to be."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.details import Group, StreamDetails
from dashboard.model.finding import Wording
from dashboard.model.wording import counted
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window

NEAR_LIMIT = 0.8
_SMALLEST_CAP = 20


class Lost(BacklogSymptom, frozen=True):
    code, applies_to = "lost", "groups"
    group: Group

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        group = backlog.group
        if group and (total := group.lost_unread + group.lost_pending):
            yield cls(backlog, group, urgent=True, affected=total, dismissible_at=total)

    def describe(self) -> Wording:
        counts = {"read": self.group.lost_unread, "acknowledged": self.group.lost_pending}
        verbs = [verb for verb, count in counts.items() if count]
        evidence = [f"Never {verb}: {counts[verb]:,}." for verb in verbs]
        if self.dismissed:
            evidence.append(f"That includes {self.dismissed:,} from a loss that was dismissed.")
        return Wording(
            f"At least {counted(self.affected or 0, 'entry was', 'entries were')} trimmed or "
            f"deleted before {self.group.name} {' or '.join(verbs)} them.",
            "Send them again from their source, let the stream keep more, and dismiss.",
            evidence,
        )


class NearTrimming(BacklogSymptom, frozen=True):
    """Also covers a group that is overtaken all the time, where Redis leaves no proof of loss."""

    code, applies_to, must_last = "near-limit", "groups", True
    length: int
    lag: int

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        details, group = backlog.queue.details, backlog.group
        if group and type(details) is StreamDetails and details.is_capped:
            length, lag = backlog.queue.figures.length or 0, group.lag or 0
            if lag >= max(_SMALLEST_CAP, (backlog.settings.near_limit or NEAR_LIMIT) * length):
                yield cls(backlog, length, lag)

    def describe(self) -> Wording:
        return Wording(
            f"The stream is trimmed to about {self.length:,} entries, and {self.lag:,} of them are "
            "unread. Any further behind, and entries go unread.",
            "Add consumers, or let the stream keep more.",
        )
