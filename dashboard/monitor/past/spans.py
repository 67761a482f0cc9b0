"""When a broker was read, when it could not be, and when nothing was watching."""

from typing import Any, cast

from msgspec.structs import replace

from dashboard.model.past import KEPT, STEP, Gap
from dashboard.model.reading import BrokerState
from dashboard.store.history import HistoryStore, Span

_LONGEST_FAILING_POLL = 60  # seconds


class Spans:
    """Only the poller changes it. Any thread may read it, since the tuple is replaced whole."""

    def __init__(self, store: HistoryStore, interval: float) -> None:
        self._store = store
        self.longest_pause = max(2.5 * interval, 2 * STEP)  # any longer between polls is a gap
        self.all = tuple(sorted(store.spans(), key=_order))
        self.latest: Span | None = None  # of this run
        self._unsaved: list[Span] = []

    def note(self, now: float, state: BrokerState, error: str | None = None) -> bool:
        """Says whether the poll before this one was in the same span."""
        last, new = self.latest, Span(now, now, state, error)
        slack = 0 if last and last.state == state == "ok" else _LONGEST_FAILING_POLL
        if not (last and 0 <= now - last.until <= self.longest_pause + slack):
            last, changed = None, [new]
        elif last.state == state:
            changed = [replace(last, until=now, error=error)]
        elif state == "ok":
            changed = [replace(last, until=now), new]
        else:
            changed = [last, replace(new, since=last.until)]
        kept = [each for each in self.all if each is not last and each.until > now - KEPT]
        self.all, self.latest = tuple(sorted(kept + changed, key=_order)), changed[-1]
        self._unsaved = [each for each in self._unsaved if each is not last] + changed
        return last is not None and last.state == state

    def save(self) -> None:
        if self._store.write_spans(self._unsaved):
            self._unsaved = []

    def at(self, moment: float) -> Span | None:
        """The span that has this moment, or else one that is less than a step from it."""
        latest = self.latest
        if latest and latest.until <= moment <= latest.until + self.longest_pause:
            return latest

        def distance(span: Span) -> tuple[float, bool]:
            return max(span.since - moment, moment - span.until, 0), span.state != "ok"

        nearest = min(self.all, key=distance, default=None)
        return nearest if nearest and distance(nearest)[0] < STEP else None

    def last_read_before(self, moment: float) -> float | None:
        ends = (each.until for each in self.all if each.state == "ok" and each.until <= moment)
        return max(ends, default=None)

    def read_between(self, since: float, until: float) -> float | None:
        """The first moment in the range at which the broker was being read."""
        read = (each for each in self.all if each.state == "ok")
        return next(
            (max(since, s.since) for s in read if s.since < until and s.until >= since), None
        )

    def gaps(self, since: float, until: float) -> list[Gap]:
        """Those of a step or more that touch the range."""
        found, watched_until = [], None
        for span in self.all:
            if watched_until is not None:
                found.append(Gap(watched_until, span.since, "not-watching"))
            if span.state != "ok":
                found.append(Gap(span.since, span.until, cast(Any, span.state)))
            watched_until = max(span.until, watched_until or 0)
        return [
            gap
            for gap in found
            if gap.until - gap.since >= STEP and gap.until > since and gap.since < until
        ]


def _order(span: Span) -> tuple[float, float]:
    return span.since, span.until
