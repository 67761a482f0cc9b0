"""Whether an incident is over, judged from one reading of its broker."""

from msgspec import Struct

from dashboard.model.details import Group
from dashboard.model.finding import name_in
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.settings import BrokerSettings
from dashboard.triage.incidents import endings
from dashboard.triage.incidents.endings import Outcome
from dashboard.triage.incidents.open_incident import OpenIncident
from dashboard.triage.incidents.progress import Level


class Poll(Struct, frozen=True):
    now: float
    reading: Reading
    settings: BrokerSettings
    was_group_moved: bool  # any group on the server, since the poll before


def verdict(
    incident: OpenIncident, poll: Poll, is_standing: bool, is_fading: bool
) -> Outcome | str | None:
    """How it ended; or what is awaited, now that its symptoms have gone; or None.

    `is_standing`: it has a finding, or had one before a break in watching.
    """
    record, course = incident.record, incident.course
    queue = poll.reading.queues.get(record.queue or "")
    group = next((g for g in queue.groups if g.name == record.group), None) if queue else None
    if record.queue and not (queue and (record.group is None or group or queue.error)):
        return _when_missing(incident, queue, poll)
    course.missing_since = None
    found = _when_listed(incident, queue, group, poll, is_standing)
    may_return = course.is_recurrent and poll.now - course.symptom_at < course.seconds
    if isinstance(found, Outcome) and (is_fading or may_return):
        return "Such trouble comes and goes, so it must stay away for a while yet."
    return found


def _when_listed(
    incident: OpenIncident, queue: Queue | None, group: Group | None, poll: Poll, is_standing: bool
) -> Outcome | str | None:
    record, course = incident.record, incident.course
    recovery, now = course.recovery, poll.now
    if not (queue and recovery):
        if is_standing or (queue and queue.error):
            return None
        if now < course.repairing_until:
            return "A job is running."
        return endings.of_symptom(record.cause, course.critical_at is not None, course.repair)
    is_failures = record.cause == "failed-tasks"
    level = Level.of_failures(queue, now) if is_failures else Level.of(queue, group)
    if level:
        has_symptom = is_standing and any(each.seen_at == now for each in incident.live.standing)
        recovery.observe(level, now, has_symptom, poll.was_group_moved)
    if is_standing:
        return None
    delay = poll.reading.facts.evidence_seconds
    return recovery.verdict(level, course.codes, now, course.seconds, delay, course.peak_count)


def _when_missing(incident: OpenIncident, queue: Queue | None, poll: Poll) -> Outcome | str:
    """A broker that is starting, or has a node down, may leave out a queue that it has."""
    record, course, facts = incident.record, incident.course, poll.reading.facts
    course.missing_since = course.missing_since or poll.now
    if deletion := course.deletion:
        outcome = Outcome("discarded", deletion.account)
        return "A job is running." if deletion.is_running else outcome
    is_sure = facts.discovered == 1 and not facts.alarms
    if not (queue or (is_sure and poll.now - course.missing_since >= facts.evidence_seconds)):
        return "The broker does not list the queue now."
    if not (queue or poll.settings.watches(name_in(record.subject, record.group))):
        return endings.NOT_WATCHED
    what = "group" if queue and queue.figures.length else "queue"
    if course.recovery:
        return course.recovery.after_deletion(what, course.codes, course.peak_count)
    ending, _ = endings.of_symptom(record.cause, course.critical_at is not None)
    return Outcome(ending, f"The {what} has gone.")
