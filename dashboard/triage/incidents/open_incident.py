"""One incident while it is open: its cause, its severity, and when it gets worse."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dashboard.model.finding import CAUSE_RANK, Code, Finding, LiveFinding, Severity, Silence
from dashboard.model.incident import Happening, Incident, IncidentEvent, LiveIncident
from dashboard.model.jobs import Job
from dashboard.triage.backlog import LONG
from dashboard.triage.incidents.attempts import NO_HINDSIGHT, Attempt, Hindsight, tried_in_vain
from dashboard.triage.incidents.causes import count_affected, has_multiplied
from dashboard.triage.incidents.endings import Deletion, Outcome
from dashboard.triage.incidents.recovery import Recovery

_WORSE, _FAR_WORSE = 2, 4  # times its count
_SURGE_PAUSE_SECONDS = 10


class Course(Struct, kw_only=True):
    """What is stored beside an open incident's record, so that it goes on after a restart."""

    seconds: float  # the length of its window
    recovery: Recovery | None = None  # only for a backlog
    finding_ids: set[str] = set()
    codes: set[Code] = set()
    cause_seen_at: float = 0
    critical_at: float | None = None  # when it last was
    announced_count: int | None = None  # when it opened, or last got worse
    surge_until: float = 0  # growth until then is part of the last worsening
    grew_at: float = 0
    peak_count: int = 0
    worst: Finding | None = None  # as it was worded at its symptom's greatest extent
    worst_extent: int = 0
    symptom_at: float = 0  # when it last had one
    is_recurrent: bool = False  # it opened within a window of the last one's end
    missing_since: float | None = None  # its queue or group has not been listed from here on
    deletion: Deletion | None = None  # of its queue or group, by a job
    repairing_until: float = 0  # a repair's job is waited for until then
    repair: str | None = None  # what that job said, once it was done
    silenced_count: int | None = None
    was_silenced_urgent: bool = False


class OpenIncident:
    def __init__(self, record: Incident, course: Course) -> None:
        self.live, self.course = LiveIncident(record), course
        self.events: list[tuple[IncidentEvent, Incident]] = []  # unsaved, with the state after each
        self.saved_at = 0.0
        self._logged_severity = record.severity

    @property
    def record(self) -> Incident:
        return self.live.record

    def change(self, **fields: Any) -> None:
        self.live = LiveIncident(replace(self.record, **fields), self.live.standing)

    def log(
        self, now: float, kind: Happening, text: str, by: str | None = None, job: str | None = None
    ) -> None:
        event = IncidentEvent(at=now, kind=kind, text=text, by=by, job=job)
        self.events.append((event, self.live.worded))
        self._logged_severity = self.record.severity

    def log_severity(self, now: float) -> None:
        """The past shows it as it was at its last event, so every change of severity needs one."""
        if self.record.severity != self._logged_severity:
            words = "critical again" if self.record.severity == "critical" else "now a warning"
            self.log(now, "severity", f"It is {words}.")

    def open(self, findings: Sequence[LiveFinding], proven: Sequence[LiveFinding]) -> None:
        """`findings` are its family's, suspicions too, and `proven` those above `info`."""
        course, now = self.course, self.record.opened_at
        # With its suspicions, or their being proven a moment later would pass for growth.
        course.announced_count = count_affected(findings)
        course.codes, course.finding_ids = {proven[0].code}, {each.id for each in proven}
        self.live = LiveIncident(self.record, tuple(proven))
        self.change(count=count_affected(proven), severity=self._severity(proven))
        course.critical_at = now if self.record.severity == "critical" else None
        if all(each.silence for each in proven):
            self.set_silence(proven[0].silence)
        self.log(now, "opened", f"{self.record.cause}: {self.live.worded.summary}")

    def update(self, proven: Sequence[LiveFinding], now: float) -> None:
        before, course = self.live, self.course
        record, count = before.record, count_affected(proven)
        has_other_findings = [each.id for each in proven] != [each.id for each in before.standing]
        if has_other_findings:
            record = before.worded  # which keeps the last words of those that have cleared
        record = replace(record, severity=self._severity(proven), count=count, recovering=None)
        self.live = LiveIncident(record, tuple(proven))
        course.symptom_at = now
        if (extent := proven[0].symptom.extent()) > course.worst_extent:
            course.worst, course.worst_extent = proven[0].worded, extent
        if course.recovery:
            course.recovery.note_destroyed(sum(each.symptom.destroyed for each in proven))
        is_new_problem = self._is_beyond_silence(proven)
        if has_other_findings or len(course.codes) < len(proven):
            self._log_findings(proven, bool(before.record.recovering), now)
        self._review_cause(proven, now)
        self._review_worsening(before.record, is_new_problem, now)

    def await_recovery(self, awaited: str, now: float) -> None:
        if self.record.recovering != awaited:
            is_news, last = self.record.recovering is None, self._last_words()
            self.live = LiveIncident(replace(last, recovering=awaited, severity="warning"))
            recovery = self.course.recovery
            if is_news and not (recovery and recovery.passed_at):
                self.log(now, "recovering", f"The symptoms have gone. {awaited}")

    def end(self, outcome: Outcome, now: float, by: str | None = None) -> None:
        last = self._last_words()
        if worst := self.course.worst:
            findings = tuple(worst if each.id == worst.id else each for each in last.findings)
            evidence = tuple(worst.evidence)
            last = replace(last, summary=worst.summary, evidence=evidence, findings=findings)
        ended = replace(
            last,
            severity="critical" if self.course.critical_at else "warning",
            findings=tuple(replace(each, remedy=None) for each in last.findings),
            count=self.course.peak_count or last.count,
            cleared=tuple(each.id for each in last.findings),
            next_step="",
            remedy=None,
            recovering=None,
            dismissible=False,
            ended_at=now,
            ending=outcome.ending,
            outcome=outcome.text,
        )
        self.live = LiveIncident(ended)
        self.log(now, "ended", outcome.text, by)

    def note_job(self, job: Job, now: float, delay: float) -> None:
        if job.id not in self.record.jobs:
            self.change(jobs=(*self.record.jobs, job.id))
            self.log(now, "job", job.summary, job.user, job.id)
        if job.action == "delete" and job.request.get("group") in (None, self.record.group):
            self.course.deletion = Deletion.of(job)
        elif job.action == "restore" and job.done:
            self.course.deletion = None
        elif job.action == "repair-dead-end" and self.record.cause == "dead-end":
            self.course.repairing_until = now + self.course.seconds if job.state == "running" else 0
            self.course.repair = job.detail if job.done else self.course.repair
        if self.course.recovery:
            self.course.recovery.note_job(job, now, delay)

    def set_silence(self, silence: Silence | None) -> None:
        self.change(silence=silence)
        self.course.silenced_count = self.record.count
        self.course.was_silenced_urgent = any(each.symptom.urgent for each in self.live.standing)

    def hindsight(self) -> Hindsight:
        if not (recovery := self.course.recovery):
            return NO_HINDSIGHT
        attempts = recovery.attempts.values()
        claims: dict[str, Attempt] = {}
        for each in attempts:
            if each.recipient:
                claims[each.recipient] = each
            elif each.removed:  # the entries that a claim's remedy names may have gone with it
                claims = {name: replace(claim, next_remedy=None) for name, claim in claims.items()}
        tried = tried_in_vain(attempts, self.live.standing)
        was_stuck = "consumer-stuck" in self.course.codes
        position = recovery.progress.position if was_stuck else None
        return Hindsight(tried, tuple(claims.values()), position)

    def _last_words(self) -> Incident:
        """Those of its cause, although what followed from that may have lasted longer."""
        last = self.live.worded
        of_cause = next((each for each in last.findings if each.code == last.cause), None)
        if of_cause and any(each.code != last.cause for each in self.live.standing[:1]):
            return replace(last, summary=of_cause.summary, evidence=of_cause.evidence)
        return last

    def _severity(self, proven: Sequence[LiveFinding]) -> Severity:
        """What becomes critical by lasting stays so, also if its finding clears and returns."""
        was_critical = self.course.critical_at is not None
        is_critical = any(
            each.severity == "critical" or (was_critical and each.symptom.escalates)
            for each in proven
        )
        return "critical" if is_critical else "warning"

    def _is_beyond_silence(self, proven: Sequence[LiveFinding]) -> bool:
        """A silence covers the findings that it was set on, and what follows from their cause."""
        record, course = self.record, self.course
        if record.silence is None:
            return False
        rank = CAUSE_RANK[record.cause]
        return has_multiplied(course.silenced_count, record.count, _FAR_WORSE) or any(
            (each.symptom.urgent and not course.was_silenced_urgent)
            or (each.id not in course.finding_ids and CAUSE_RANK[each.code] <= rank)
            for each in proven
        )

    def _log_findings(self, proven: Sequence[LiveFinding], is_relapse: bool, now: float) -> None:
        course = self.course
        for each in proven:
            course.finding_ids.add(each.id)
            if each.code not in course.codes or (is_relapse and each is proven[0]):
                course.codes.add(each.code)
                self.log(now, "finding", f"{each.code}: {each.summary}")

    def _review_cause(self, proven: Sequence[LiveFinding], now: float) -> None:
        """What follows from a cause outlasts it, so takes its place only after a whole window."""
        course, cause, first = self.course, self.record.cause, proven[0]
        if CAUSE_RANK[first.code] < CAUSE_RANK[cause] or (
            first.code != cause and first.seen_at - course.cause_seen_at > course.seconds
        ):
            self.change(cause=first.code)
            self.log(now, "cause", f"The cause is now {first.code}, not {cause}.")
        if first.code == self.record.cause:
            course.cause_seen_at = now

    def _review_worsening(self, before: Incident, is_new_problem: bool, now: float) -> None:
        record, course = self.record, self.course
        if (record.count or 0) > (before.count or 0):
            # One surge, however many times it doubles the count, is one worsening.
            if now < course.surge_until and now - course.grew_at <= _SURGE_PAUSE_SECONDS:
                course.announced_count = max(record.count or 0, course.announced_count or 0)
            course.grew_at = now
        course.peak_count = max(course.peak_count, record.count or 0)
        is_critical = record.severity == "critical"
        # A severity that comes and goes rises once, until it has stayed down for long.
        was_critical = course.critical_at is not None and (
            before.severity == "critical"
            or before.recovering is not None
            or now - course.critical_at <= LONG * course.seconds
        )
        has_risen = is_critical and not was_critical
        has_grown = has_multiplied(course.announced_count, record.count, _WORSE)
        course.critical_at = now if is_critical else course.critical_at
        if has_risen or has_grown or is_new_problem:
            course.announced_count, course.grew_at = record.count, now
            course.surge_until = now + course.seconds
            silence = None if is_new_problem else record.silence
            self.change(worsenings=record.worsenings + 1, silence=silence)
            words = [self.live.worded.summary]
            words += ["It is now critical."] if has_risen else []
            words += ["That is more than was silenced."] if is_new_problem else []
            self.log(now, "worsened", " ".join(words))
