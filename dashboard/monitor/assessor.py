"""Runs the rules over one broker's readings. An unchanged queue is looked at less often."""

import random

from msgspec.structs import replace

from dashboard.brokers.base import Memory
from dashboard.model.details import Group
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.settings import QueueRule, Settings
from dashboard.model.snapshot import Trend
from dashboard.model.window import Window
from dashboard.monitor.casebook import Casebook
from dashboard.triage import backlog, rules, windows
from dashboard.triage.case import Case, Suspicion
from dashboard.triage.verdicts import Key, Subject

_ALWAYS_ASSESSED = 200  # queues
_OWN_CHANGE_SECONDS = 10


class _Track:
    __slots__ = ("due", "positions", "queue", "rule", "since", "subject", "windows")

    def __init__(self, queue: Queue, rule: QueueRule, now: float) -> None:
        self.queue, self.rule = queue, rule
        self.subject = Subject(queue.broker, queue.id, queue.name)
        self.since, self.due = now, 0.0
        self.windows: dict[str | None, Window] = {}  # by group
        self.positions: dict[str, tuple[str, float | None]] = {}  # and when each last moved


class Assessor:
    def __init__(self, broker: str, settings: Settings, memory: Memory, casebook: Casebook) -> None:
        self.trends: dict[str, Trend] = {}
        self.watched_since: float | None = None
        self._subject = Subject(broker, None, broker)
        self._settings, self._memory, self._casebook = settings, memory, casebook
        self._tracks: dict[str, _Track] = {}
        self._drains = memory.load("drains")
        self._own_changes: dict[str, float] = {}
        self._previous_poll = 0.0
        self._three_polls = 2.5 * settings.interval

    def note_own_change(self, queue_id: str, now: float) -> None:
        """A list that we shorten ourselves has not been seen to drain."""
        self._own_changes[queue_id] = now

    def has_drained(self, queue_id: str) -> bool:
        """Whether something other than Queuedeck has been seen to shorten this list."""
        return queue_id in self._drains

    def assess(self, reading: Reading, now: float) -> None:
        self.watched_since = self.watched_since or now
        trends, tracks, queues = dict(self.trends), self._tracks, reading.queues
        always = len(queues) <= _ALWAYS_ASSESSED
        for queue_id, queue in queues.items():
            track = tracks.get(queue_id)
            if track is None:
                rule = self._settings.rule_for(queue.broker, queue.scope, queue.name)
                track = tracks[queue_id] = _Track(queue, rule, now)
            elif track.queue is queue and now < track.due and not always:
                continue
            trends[queue_id] = self._assess(track, queue, reading.facts.evidence_seconds, now)
        if len(tracks) > len(queues) or len(trends) > len(queues):
            for gone in (tracks.keys() | trends.keys()) - queues.keys():
                tracks.pop(gone, None)
                trends.pop(gone, None)
                self._own_changes.pop(gone, None)
                self._casebook.close(gone, now)
                if self._drains.pop(gone, None):
                    self._memory.save("drains", {gone: None})
        self._judge_broker(list(backlog.of_broker(reading.facts, bool(queues))), now)
        if reading.facts.discovered == 1 and now - self.watched_since > self._settings.stale_after:
            self._casebook.close_unseen(queues.keys(), now)
        self.trends, self._previous_poll = trends, now

    def lose_sight(self, error: str, now: float) -> None:
        """What we did not see, we cannot vouch for: every window starts again."""
        if self._tracks:
            self._casebook.reopen_questions()
        self._tracks, self.watched_since = {}, None
        self._judge_broker([backlog.unreachable(error)], now)

    def _judge_broker(self, found: list[Suspicion], now: float) -> None:
        suspicions: dict[Key, Suspicion] = {(each.code, None, None): each for each in found}
        blind = self.watched_since is None
        self._casebook.update(
            self._subject, suspicions, self._settings.stale_after, now, is_new=blind
        )

    def _assess(self, track: _Track, queue: Queue, least_seconds: float, now: float) -> Trend:
        seconds = track.rule.stale_after or self._settings.stale_after
        if len(queue.groups) != len(track.queue.groups):
            track.windows = {
                each.name: w for each in queue.groups if (w := track.windows.get(each.name))
            }
        if queue.error:
            track.windows, track.since = {}, now
        track.queue = queue
        size = queue.figures.backlog
        figures = (queue.figures.added_total, queue.figures.taken_total)
        window = self._observe(
            track, None, size if queue.figures.ready_exact else None, figures, seconds, now
        )
        cases = [self._group_case(track, group, seconds, now) for group in queue.groups] or [
            Case(
                now=now,
                seconds=seconds,
                watched_since=track.since,
                queue=queue,
                window=window and self._remembering_drains(track, window, now),
                rule=track.rule,
                evidence_seconds=least_seconds,
                three_polls=self._three_polls,
            )
        ]
        suspicions = {
            (found.code, case.group.name if case.group else None, found.consumer): found
            for case in cases
            for found in rules.suspect(case)
        }
        is_new = now - track.since < max(seconds, least_seconds)
        acted = self._was_acted_on(queue, now)
        unsettled = self._casebook.update(track.subject, suspicions, seconds, now, is_new, acted)
        moving = window is not None and now - window.latest.at < windows.RATE_SECONDS + 2
        calm = now + min(seconds / 4, 12 if moving else 60) * random.uniform(0.7, 1)
        ripe = [max(each.since or now, track.since) + seconds for each in suspicions.values()]
        track.due = 0 if unsettled else min([calm, *(at for at in ripe if at > now)])
        return windows.trend(queue, window, seconds, now) if window else Trend()

    def _group_case(self, track: _Track, group: Group, seconds: float, now: float) -> Case:
        position, moved_at = track.positions.get(group.name, (group.position, None))
        moved_at = now if position != group.position else moved_at
        track.positions[group.name] = (group.position, moved_at)
        figures = (track.queue.figures.added_total, group.read_total)
        lag = group.lag if group.lag_exact else None
        return Case(
            now=now,
            seconds=seconds,
            watched_since=track.since,
            queue=track.queue,
            group=group,
            window=self._observe(track, group.name, lag, figures, seconds, now),
            moved_at=moved_at,
            three_polls=self._three_polls,
            rule=track.rule,
        )

    def _observe(
        self,
        track: _Track,
        group: str | None,
        size: int | None,
        counters: tuple[int | None, int | None],
        seconds: float,
        now: float,
    ) -> Window | None:
        before = track.windows.pop(group, None)
        if size is None:
            return None
        kept = max(seconds, self._three_polls)
        window = windows.observe(before, kept, self._previous_poll, now, (size, *counters))
        track.windows[group] = window
        return window

    def _was_acted_on(self, queue: Queue, now: float) -> bool:
        since = now - self._own_changes.get(queue.id, 0)
        return since < _OWN_CHANGE_SECONDS + self._settings.interval

    def _remembering_drains(self, track: _Track, window: Window, now: float) -> Window:
        queue = track.queue
        is_work_list = queue.role == "work" and queue.kind == "list"
        if (queue.role is not None and not is_work_list) or queue.kind == "stream":
            return window
        if queue.id in self._drains:
            return window if window.drains else replace(window, drains=True)
        if self._was_acted_on(queue, now):
            window = track.windows[None] = replace(window, drains=False, fell_to=0)
        elif window.drains:
            self._drains[queue.id] = "yes"
            self._memory.save("drains", {queue.id: "yes"})
        return window
