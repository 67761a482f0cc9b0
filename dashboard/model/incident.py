"""One problem from its start to its end."""

from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dashboard.model.finding import (
    CAUSE_RANK,
    SEVERITY_RANK,
    Code,
    Finding,
    LiveFinding,
    Remedy,
    Severity,
    Silence,
    name_in,
)

Ending = Literal["resolved", "discarded", "recovered", "vanished", "dismissed"]
Happening = Literal[
    "opened",
    "finding",
    "cause",
    "worsened",
    "severity",
    "recovering",
    "job",
    "owner",
    "note",
    "silence",
    "ended",
]
MAX_FINDINGS = 100  # that an incident lists; `GET /findings` has them all


class Note(Struct, frozen=True, kw_only=True):
    at: float
    by: str
    text: str


class Incident(Struct, frozen=True, kw_only=True):
    id: str
    broker: str
    scope: str | None = None
    framework: str | None = None
    queue: str | None = None  # id; None for a problem of the broker itself
    group: str | None = None
    subject: str
    cause: Code
    severity: Severity
    summary: str = ""
    evidence: tuple[str, ...] = ()
    next_step: str = ""
    remedy: Remedy | None = None
    count: int | None = None  # of the messages that it affects; once it has ended, the most
    findings: tuple[Finding, ...] = ()  # likeliest cause first, with those that have cleared
    cleared: tuple[str, ...] = ()  # ids of the findings that no longer stand
    jobs: tuple[str, ...] = ()  # ids
    since: float  # when the trouble began, which is before it could be proven
    opened_at: float
    as_of: float | None = None  # in the past: the earlier moment that its words are from
    worsenings: int = 0
    # While its symptoms are gone but its messages are not yet dealt with: what is awaited.
    recovering: str | None = None
    ended_at: float | None = None
    ending: Ending | None = None
    outcome: str | None = None  # the evidence for the ending, as sentences
    dismissible: bool = False
    silence: Silence | None = None
    owner: str | None = None  # the user who is on it
    queue_owner: str | None = None  # these two are from the queue's rules
    runbook: str | None = None
    notes: tuple[Note, ...] = ()

    @property
    def place(self) -> tuple[str, str, str] | None:
        """Its queue's broker, scope and name, by which rules know it."""
        name = name_in(self.subject, self.group)
        return (self.broker, self.scope or "", name) if self.queue else None


class IncidentEvent(Struct, frozen=True, kw_only=True):
    """A line of an incident's timeline."""

    at: float
    kind: Happening
    text: str
    by: str | None = None
    job: str | None = None  # id

    def heading(self, incident: Incident) -> str:
        """What goes before its text, where that does not say what happened."""
        ended = f"Ended as {incident.ending}:"
        return {
            "opened": "Opened as",
            "finding": "Found",
            "worsened": "Worse:",
            "note": "Note:",
            "ended": ended,
        }.get(self.kind, "")


class LiveIncident(Struct, frozen=True, dict=True):
    """An open incident as a poll leaves it. Its sentences are made when they are asked for."""

    record: Incident  # up to date, except for its findings and the words that come from them
    standing: tuple[LiveFinding, ...] = ()  # likeliest cause first

    @property
    def code(self) -> Code:
        return self.record.cause

    @property
    def severity(self) -> Severity:
        return self.record.severity

    @property
    def needs_attention(self) -> bool:
        return self.record.silence is None

    @cached_property
    def reader_summary(self) -> str | None:
        """For those who may read messages. It is never stored or sent."""
        return self.standing[0].symptom.reader_summary() if len(self.standing) == 1 else None

    @cached_property
    def worded(self) -> Incident:
        record, standing = self.record, self.standing[:MAX_FINDINGS]
        if not (standing or record.recovering):
            return record
        ids = {each.id for each in self.standing}
        cleared = [replace(each, remedy=None) for each in record.findings if each.id not in ids]
        del cleared[MAX_FINDINGS - len(standing) :]
        findings = [*(each.worded for each in standing), *cleared]
        findings.sort(key=lambda each: CAUSE_RANK[each.code])
        record = replace(record, findings=tuple(findings), cleared=tuple(f.id for f in cleared))
        if record.recovering:
            return replace(record, remedy=None, next_step="", dismissible=True)
        first, *rest = self.standing
        alike = [each.symptom for each in rest if each.code == first.code]
        words = first.symptom.describe_with(alike) if alike else first.worded
        return replace(
            record,
            summary=words.summary,
            evidence=tuple(words.evidence),
            next_step=words.next_step,
            remedy=words.remedy,
            dismissible=all(each.dismissible for each in standing),
        )


def worst_incident_first(incident: LiveIncident) -> tuple[bool, bool, int, int, float]:
    record = incident.record
    is_calm = record.silence is not None, record.recovering is not None
    return *is_calm, -SEVERITY_RANK[record.severity], CAUSE_RANK[record.cause], record.opened_at
