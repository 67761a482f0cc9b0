"""Runs the rules over one broker's readings.

An unchanged queue is judged less often, and a deferred one once all of it has been read again.
"""

import math
import random
from collections.abc import Callable

from msgspec.structs import replace

from dashboard.brokers.base import Memory
from dashboard.model.finding import Code, Symptom
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.settings import Settings
from dashboard.model.snapshot import Trend
from dashboard.monitor.findings import FindingTracker
from dashboard.monitor.queue_state import QueueState
from dashboard.triage.backlog import Backlog
from dashboard.triage.findings import Key, Subject
from dashboard.triage.incidents.attempts import NO_HINDSIGHT, Hindsight
from dashboard.triage.rules import BROKER_CHECKS, checks_for
from dashboard.triage.window import Window

_SMALL_BROKER = 200  # queues; with no more than this, every one is judged at every poll
_REST_SECONDS, _RATES_REST_SECONDS = 60, 12  # of an unchanged queue, and of its rates
_OWN_CHANGE_SECONDS = 10
_LATE_COUNT_SECONDS = 7


class Evaluator:
    def __init__(
        self,
        broker: str,
        settings: Settings,
        memory: Memory,
        findings: FindingTracker,
        hindsight: Callable[[str, str | None], Hindsight] = lambda queue_id, group: NO_HINDSIGHT,
    ) -> None:
        self._hindsight = hindsight
        self.trends: dict[str, Trend] = {}  # a new dict at each poll, since snapshots keep it
        self.wanted: list[str] = []  # ids of the deferred queues that the next poll should judge
        self.watched_since: float | None = None
        self._subject = Subject(broker, None, broker, settings.stale_after)
        self._settings, self._memory, self._findings = settings, memory, findings
        self._states: dict[str, QueueState] = {}
        self._drains = memory.load("drains")
        self._own_changes: dict[str, float] = {}
        self._previous_poll = 0.0
        self._last_failure: Code | None = None

    def reconfigure(self, settings: Settings, now: float) -> None:
        """A queue's window begins again only if its length has changed."""
        before, self._settings = self._settings, settings
        if (before.queues, before.mask) == (settings.queues, settings.mask):
            return
        for queue_id, state in self._states.items():
            fresh = QueueState(state.queue, settings, now)
            if fresh.subject == state.subject:
                state.settings, state.due, state.needed_at = fresh.settings, 0, 0
                if not (state.settings.max_age or state.settings.min_rate):
                    state.arrivals = {}
            else:
                self._states[queue_id] = fresh
                self._findings.hold(queue_id)

    def note_own_change(self, queue_id: str, now: float) -> None:
        """A list that we shorten ourselves has not been seen to drain."""
        self._own_changes[queue_id] = now

    def judge_soon(self, queue_id: str) -> None:
        if state := self._states.get(queue_id):
            state.due = state.needed_at = 0

    def has_drained(self, queue_id: str) -> bool:
        """Whether something other than Queuedeck has been seen to shorten this list."""
        return queue_id in self._drains

    def evaluate(self, reading: Reading, now: float) -> None:
        self.watched_since = self.watched_since or now
        trends, states, queues = dict(self.trends), self._states, reading.queues
        may_skip, deferred = len(queues) > _SMALL_BROKER, reading.deferred
        self.wanted, delay = [], reading.facts.evidence_seconds
        for queue_id, queue in queues.items():
            state = states.get(queue_id)
            if state is None:
                state = states[queue_id] = QueueState(queue, self._settings, now)
            is_resting = may_skip and state.queue is queue and not state.deferred_after
            if queue_id in deferred:
                trends[queue_id] = self._follow(state, queue, trends.get(queue_id), now)
            elif is_resting and now < state.due:
                if now >= state.trend_due:
                    trends[queue_id] = self._trend(state, delay, now)
            elif queue.is_down:
                state.queue, state.windows, state.since, state.due = queue, {}, now, 0
                self._findings.hold(queue_id)
                trends[queue_id] = Trend()
            else:
                self._judge(state, queue, delay, now)
                trends[queue_id] = self._trend(state, delay, now)
        if len(states) > len(queues) or len(trends) > len(queues):
            for gone in (states.keys() | trends.keys()) - queues.keys():
                states.pop(gone, None)
                trends.pop(gone, None)
                self._own_changes.pop(gone, None)
                self._findings.forget(gone, now)
                if self._drains.pop(gone, None):
                    self._memory.save("drains", {gone: None})
        symptoms: dict[Key, Symptom] = {
            (each.code, None, None): each for detect in BROKER_CHECKS for each in detect(reading)
        }
        self._findings.update(self._subject, symptoms, now, is_new=False)
        if reading.facts.discovered == 1 and now - self.watched_since > self._settings.stale_after:
            self._findings.forget_unconfirmed_except(queues.keys(), now)
        self.trends, self._previous_poll, self._last_failure = trends, now, None

    def note_failed_poll(self, failure: Symptom, now: float) -> None:
        """Every window starts again, since nothing is known about the time that was missed."""
        # Nor does a failure of one kind show that the failure before it has ended.
        if self._states or self._last_failure not in (None, failure.code):
            self._findings.note_break()
        if self.watched_since is None and self._last_failure is None:
            self._findings.recall()
        self._states, self.watched_since, self._last_failure = {}, None, failure.code
        symptoms: dict[Key, Symptom] = {(failure.code, None, None): failure}
        self._findings.update(self._subject, symptoms, now, is_new=True)

    def _follow(self, state: QueueState, queue: Queue, trend: Trend | None, now: float) -> Trend:
        """A deferred queue keeps its findings and its rates until all of it is read."""
        if queue is not state.counted:
            state.note_counts(queue, self._previous_poll, now)
        if state.needed_at <= now + 1.5 * self._settings.interval:
            self.wanted.append(queue.id)
        trend, is_empty = trend or Trend(), queue.figures.ready == 0
        if is_empty == (trend.outlook == "empty"):
            return trend
        return replace(trend, outlook="empty" if is_empty else "unknown", clears_in=None)

    def _judge(self, state: QueueState, queue: Queue, delay: float, now: float) -> None:
        """`delay` is how late the broker may report an acknowledgement."""
        seconds, groups, figures = state.subject.seconds, queue.groups, queue.figures
        if len(groups) != len(state.queue.groups):
            state.windows = {g.name: w for g in groups if (w := state.windows.get(g.name))}
        if queue.error:
            state.windows, state.since = {}, now
        # What expires, or is flushed or trimmed, has not been seen to drain.
        before, after = state.queue.figures.exits, figures.exits
        was_dropped = bool(before and after and after.dropped > before.dropped)
        previous = state.deferred_after or self._previous_poll
        state.queue, state.deferred_after, state.counted = queue, None, None
        since_change = now - self._own_changes.get(queue.id, 0)
        was_acted_on = since_change < _OWN_CHANGE_SECONDS + self._settings.interval
        size = figures.backlog if figures.ready_exact else None
        window = state.update_window(None, size, figures.taken_total, previous, now)

        symptoms: dict[Key, Symptom] = {}
        own_checks, group_checks = checks_for(queue, state.settings)
        watched = queue, state.settings, now, seconds, state.since
        for group in groups:
            lag, moved_at = group.lag if group.lag_exact else None, state.moved_at(group, now)
            group_window = state.update_window(group.name, lag, group.read_total, previous, now)
            if group_window:
                group_window.follow_rise(previous, now, queue, group)
            known = self._hindsight(queue.id, group.name), state.note_arrivals(group, now)
            backlog = Backlog(*watched, 0, group, moved_at, *known)
            for detect in group_checks:
                for symptom in detect(backlog, group_window):
                    symptoms[symptom.code, group.name, symptom.consumer] = symptom
        if window and not groups:
            window.follow_rise(previous, now, queue, None)
            # What a job puts back has not newly arrived.
            window.rose_from = window.latest.backlog if was_acted_on else window.rose_from
            self._remember_draining(queue, window, was_acted_on or was_dropped)
        known = self._hindsight(queue.id, None), state.note_arrivals(None, now)
        backlog = Backlog(*watched, delay, None, None, *known)
        for detect in own_checks:
            for symptom in detect(backlog, window):
                symptoms[symptom.code, None, symptom.consumer] = symptom

        is_new = now - state.since < max(seconds, delay)
        is_clearing = self._findings.update(state.subject, symptoms, now, is_new, was_acted_on)
        is_busy = previous != self._previous_poll
        self._schedule(state, now, is_busy=is_busy, is_changing=is_clearing or was_acted_on)

    def _schedule(self, state: QueueState, now: float, *, is_busy: bool, is_changing: bool) -> None:
        seconds, has_alarm = state.subject.seconds, False
        state.needed_at = 0 if is_changing or state.arrivals or state.settings.max_age else math.inf
        for each in self._findings.by_queue.get(state.queue.id, ()):
            has_alarm |= each.severity != "info"
            proven_at = max(each.symptom.since or each.since, state.since) + seconds
            if now < proven_at < state.needed_at:
                state.needed_at = proven_at
        if is_busy and now < state.needed_at <= now + 1.5 * self._settings.interval:
            self.wanted.append(state.queue.id)
        # An alarm may clear as its rates die away.
        most = _RATES_REST_SECONDS if has_alarm and state.has_rates(now) else _REST_SECONDS
        state.due = min(now + _rest(seconds, most), state.needed_at)

    def _trend(self, state: QueueState, delay: float, now: float) -> Trend:
        state.trend_due = math.inf
        if not (window := state.windows.get(None)):
            return Trend()
        if state.has_rates(now):
            state.trend_due = now + _rest(state.subject.seconds, _RATES_REST_SECONDS)
        if changed_at := self._own_changes.get(state.queue.id):
            # A poll that was under way may have missed the change, and some brokers count late.
            lateness = self._settings.interval + min(delay, _LATE_COUNT_SECONDS)
            window.note_own_change(changed_at + lateness, now)
        return window.trend(state.queue, state.subject.seconds, now)

    def _remember_draining(self, queue: Queue, window: Window, was_acted_on: bool) -> None:
        """Having been seen to drain may be all that marks a queue, so it outlives a restart."""
        traits = queue.traits
        if traits.keeps_read_messages:
            return
        if queue.role is None or (queue.role == "work" and traits.is_popped):
            if queue.id in self._drains:
                window.drains = True
            elif was_acted_on:
                window.drains, window.fell_to = False, 0
            elif window.drains:
                self._drains[queue.id] = "yes"
                self._memory.save("drains", {queue.id: "yes"})


def _rest(window_seconds: float, most: float) -> float:
    """The random share spreads the work over polls."""
    return min(window_seconds / 4, most) * random.uniform(0.7, 1)
