"""From each poll's symptoms to findings that keep their identity and do not flap."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from dashboard.model.finding import Code, Finding, LiveFinding, Severity, Symptom, Wording, name_in
from dashboard.model.names import stable_id
from dashboard.triage.backlog import LONG

Key = tuple[Code, str | None, str | None]  # code, group, consumer


class Subject(Struct, frozen=True):
    """A queue, or with no queue the broker itself."""

    broker: str
    queue: str | None
    name: str
    seconds: float  # the length of its window


def finding_id(subject: Subject, key: Key) -> str:
    return stable_id(subject.queue or subject.name, *map(str, key))


def next_findings(
    subject: Subject,
    symptoms: Mapping[Key, Symptom],
    before: Mapping[Key, LiveFinding],
    unconfirmed: Mapping[Key, Finding],
    now: float,
    was_acted_on: bool,
) -> dict[Key, LiveFinding]:
    """`unconfirmed` were open before a break in watching. An unproven symptom keeps them open."""
    after, seconds = {}, subject.seconds
    # An open finding outlasts its symptom for a moment, unless a job has just fixed the cause.
    for key, finding in () if was_acted_on else before.items():
        lingers = finding.severity != "info" and finding.symptom.dismissible_at is None
        if lingers and now - finding.seen_at < finding.symptom.seconds_to_clear(seconds):
            is_fading = now - finding.seen_at >= Symptom.seconds_to_clear(finding.symptom, seconds)
            after[key] = replace(finding, is_fading=True) if is_fading else finding
    for key, symptom in symptoms.items():
        earlier = before.get(key) or unconfirmed.get(key)
        since = symptom.since or now
        if earlier and (earlier.severity != "info" or symptom.since is None):
            since = min(since, earlier.since)
        severity: Severity = "info"
        if key in unconfirmed or (now - since >= seconds if symptom.must_last else symptom.proven):
            was_critical = earlier is not None and earlier.severity == "critical"
            has_escalated = symptom.escalates and (was_critical or now - since >= LONG * seconds)
            critical = symptom.urgent or has_escalated
            severity = "critical" if critical else "warning"
        elif key in after:
            continue
        code, group, consumer = key
        own_id = earlier.id if earlier else finding_id(subject, key)
        where = subject.broker, subject.queue, subject.name, group, consumer
        after[key] = LiveFinding(own_id, code, severity, since, now, symptom, *where)
    return after


class _Stored(Symptom, frozen=True):
    finding: Finding

    def describe(self) -> Wording:
        return Wording(self.finding.summary, self.finding.next_step, self.finding.evidence)


def recalled(stored: Finding) -> LiveFinding:
    """As it was when it opened, and with no remedy."""
    name = name_in(stored.subject, stored.group)
    where = stored.broker, stored.queue, name, stored.group, stored.consumer
    return LiveFinding(
        stored.id, stored.code, stored.severity, stored.since, 0, _Stored(stored), *where
    )
