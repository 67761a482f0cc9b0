"""One broker's open incidents: it opens, follows, ends and stores them."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set

from msgspec.structs import replace

from dashboard.model.errors import NotFound
from dashboard.model.finding import Code, LiveFinding, Silence
from dashboard.model.incident import Incident, LiveIncident, worst_incident_first
from dashboard.model.jobs import Job
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.settings import Settings
from dashboard.monitor.findings import Findings, FindingTracker, QueueId
from dashboard.store.incidents import IncidentStore
from dashboard.triage.incidents import causes, endings
from dashboard.triage.incidents.attempts import NO_HINDSIGHT, Hindsight
from dashboard.triage.incidents.causes import BACKLOG, FAMILY
from dashboard.triage.incidents.endings import Outcome
from dashboard.triage.incidents.open_incident import Course, OpenIncident
from dashboard.triage.incidents.progress import Progress
from dashboard.triage.incidents.recovery import Recovery
from dashboard.triage.incidents.verdict import Poll, verdict

_Key = tuple[str | None, Code]  # group and family
_SAVE_SECONDS = 60  # for figures; an event is saved at once
_LOST_TRACK = Outcome("recovered", "The data folder failed, so no more can be told of it.")


class IncidentTracker:
    def __init__(
        self, broker: str, settings: Settings, findings: FindingTracker, store: IncidentStore
    ) -> None:
        self._broker, self._settings, self._findings, self._store = (
            broker,
            settings,
            findings,
            store,
        )
        self._open: dict[QueueId, dict[_Key, OpenIncident]] = {}
        self.wanted: list[str] = []  # ids of the deferred queues that the next poll should review
        self._waiting: dict[QueueId, dict[_Key, float]] = {}  # since when each could have opened
        # What was last seen of each queue that needs no review until one of the two changes.
        self._reviewed: dict[QueueId, tuple[Findings, Queue | None]] = {}
        # Until when a new incident would be the same trouble coming back.
        self._ended: dict[tuple[QueueId, _Key], float] = {}
        self._changed: set[OpenIncident] = set()
        self._delay = 0.0  # how late the broker's counters may be
        self._group_moves: int | None = None
        self._poll: Poll | None = None  # None after one that failed
        for record, course in store.still_open(Course):
            if record.broker == broker:
                incident = OpenIncident(record, course)
                self._open.setdefault(record.queue, {})[_key(record)] = incident
                self._follow_rules(incident)

    def update(self, reading: Reading | None, now: float) -> None:
        """There is no reading after a failed poll, and then nothing ends."""
        self._findings.end_silences(now)
        by_queue, queues = self._findings.by_queue, reading.queues if reading else {}
        self._poll, was_moved = None, False
        if reading:
            self._delay = reading.facts.evidence_seconds
            was_moved = self._group_moves not in (None, reading.group_moves)
            self._poll = Poll(now, reading, self._settings.brokers[self._broker], was_moved)
            self._group_moves = reading.group_moves
        self._ended = {key: until for key, until in self._ended.items() if until > now}
        reviewed, self._reviewed = {} if was_moved else self._reviewed, {}
        self.wanted, counted_only = [], reading.deferred if reading else ()
        for queue_id in by_queue.keys() | self._open.keys():
            if queue_id and queue_id in counted_only:
                if queue_id in reviewed:
                    self._reviewed[queue_id] = reviewed[queue_id]
                else:
                    self.wanted.append(queue_id)
                continue
            seen = by_queue.get(queue_id, ()), queues.get(queue_id or "")
            before = reviewed.get(queue_id)
            is_same = before and before[0] is seen[0] and before[1] is seen[1]
            if is_same or self._review(queue_id, *seen, now):
                self._reviewed[queue_id] = seen
        self._waiting = {key: each for key, each in self._waiting.items() if key in by_queue}

    def reconfigure(self, settings: Settings) -> None:
        self._settings, self._reviewed = settings, {}
        for incident in self._all():
            self._follow_rules(incident)
            self._changed.add(incident)

    def hindsight(self, queue_id: str, group: str | None) -> Hindsight:
        if not (own := self._open.get(queue_id)):
            return NO_HINDSIGHT
        backlog, failures = own.get((group, BACKLOG)), own.get((group, "failed-tasks"))
        known = backlog.hindsight() if backlog else NO_HINDSIGHT
        return replace(known, tried=known.tried | failures.hindsight().tried) if failures else known

    def has_open(self, queue_id: str) -> bool:
        return queue_id in self._open

    def note_job(self, job: Job, now: float) -> None:
        """A job belongs to the incidents that were open on its queue while it ran."""
        queue = self._poll.reading.queues.get(job.queue) if self._poll else None
        failed_states = queue.tasks.failed_states if queue and queue.tasks else ("failed",)
        state = job.request.get("state", "failed" if job.action == "retry" else None)
        is_on_failures = state in failed_states
        for (group, family), incident in self._open.get(job.queue, {}).items():
            is_its_own = group is None or job.request.get("group", group) == group
            is_its_own &= is_on_failures == (family == "failed-tasks")
            is_its_own |= job.request.get("job") in incident.record.jobs  # it undoes one of them
            if job.id in incident.record.jobs or (is_its_own and job.state == "running"):
                incident.note_job(job, now, self._delay)
                incident.saved_at = 0
                self._changed.add(incident)
        self._reviewed.pop(job.queue, None)

    def find(self, incident_id: str) -> OpenIncident:
        """For a change that people make, which the next `current` saves."""
        for incident in self._all():
            if incident.record.id == incident_id:
                self._changed.add(incident)
                return incident
        raise NotFound("no-such-incident", "That incident has ended.")

    def silence(self, incident: OpenIncident, silence: Silence | None) -> None:
        incident.set_silence(silence)
        self._findings.silence(incident.record.queue, incident.course.finding_ids, silence)

    def dismiss(self, incident: OpenIncident, outcome: Outcome, now: float, by: str) -> None:
        for finding in incident.live.standing:
            self._findings.dismiss(finding.worded, now)
        self.end(incident, outcome, now, by)

    def end(
        self, incident: OpenIncident, outcome: Outcome, now: float, by: str | None = None
    ) -> None:
        """Its silence ends with it, so that the same trouble later is heard of."""
        record = incident.record
        incident.end(outcome, now, by)
        self._findings.silence(record.queue, incident.course.finding_ids, None)
        self._changed.add(incident)
        self._ended[record.queue, _key(record)] = now + incident.course.seconds
        del self._open[record.queue][_key(record)]
        if not self._open[record.queue]:
            del self._open[record.queue]

    def current(self, now: float) -> tuple[LiveIncident, ...]:
        """The open ones, worst first. This also saves what is due."""
        self.save(now - _SAVE_SECONDS, now)
        return tuple(sorted([each.live for each in self._all()], key=worst_incident_first))

    def save(self, unless_since: float, now: float) -> None:
        due = [each for each in self._changed if each.events or each.saved_at <= unless_since]
        self._store.save((i.live.worded, None if i.record.ending else i.course) for i in due)
        self._store.add_events(event for each in due for event in each.events)
        self._changed.difference_update(due)
        for each in due:
            each.events, each.saved_at = [], now

    def reconcile(self, now: float) -> None:
        """For a new database file, which may lack some open incidents and have others."""
        self._changed.update(self._all())
        self.save(now, now)
        own = {each.record.id for each in self._all()}
        _end_stored(
            self._store, lambda r: r.broker == self._broker and r.id not in own, _LOST_TRACK, now
        )

    def _all(self) -> Iterator[OpenIncident]:
        return (incident for own in self._open.values() for incident in own.values())

    def _review(
        self, queue_id: QueueId, findings: Findings, queue: Queue | None, now: float
    ) -> bool:
        """Whether there is nothing more to do until the queue or its findings change."""
        families: dict[_Key, list[LiveFinding]] = defaultdict(list)
        for finding in sorted(findings, key=causes.likeliest_cause_first):
            families[finding.group, FAMILY[finding.code]].append(finding)
        is_at_rest, waiting = True, self._waiting.pop(queue_id, {})
        for key in families.keys() | self._open.get(queue_id, {}).keys():
            family = families[key]
            proven = [each for each in family if each.severity != "info" and not each.is_fading]
            incident = self._open.get(queue_id, {}).get(key)
            if proven and not incident:
                since = waiting.get(key, now)
                if self._must_wait(family, proven, queue, now - since):
                    self._waiting.setdefault(queue_id, {})[key], is_at_rest = since, False
                    continue
                incident = self._start(key, family, proven, queue, now)
            if incident:
                self._changed.add(incident)
                is_fading = any(each.is_fading for each in family)
                self._follow(incident, proven, is_fading, now)
                recovery = incident.course.recovery
                is_at_rest &= bool(proven) and not (recovery and recovery.polls_to_mark)
                is_at_rest &= incident.course.missing_since is None
        return is_at_rest

    def _follow_rules(self, incident: OpenIncident) -> None:
        if place := incident.record.place:
            owner, runbook = self._settings.contact_for(*place)
            incident.change(queue_owner=owner, runbook=runbook)
            incident.course.seconds = self._settings.window_for(*place)

    def _window(self, queue: Queue | None) -> float:
        settings = self._settings
        return (
            settings.window_for(self._broker, queue.scope, queue.name)
            if queue
            else settings.stale_after
        )

    def _must_wait(
        self,
        family: Sequence[LiveFinding],
        proven: Sequence[LiveFinding],
        queue: Queue | None,
        waited: float,
    ) -> bool:
        """So that the one notification names the cause, and not what follows from it."""
        if waited and not self._poll:  # what it waits on cannot be judged either
            return True
        if any(f.symptom.explains(proven[0].code) for f in self._findings.by_queue.get(None, ())):
            return True
        has_suspect = causes.has_likelier_suspect(family, proven)
        return has_suspect and waited < self._window(queue) / 2 + self._delay

    def _start(
        self,
        key: _Key,
        family: Sequence[LiveFinding],
        proven: Sequence[LiveFinding],
        queue: Queue | None,
        now: float,
    ) -> OpenIncident:
        first = proven[0]
        record = Incident(
            id=secrets.token_hex(6),
            broker=self._broker,
            scope=queue.scope if queue else None,
            framework=queue.framework.name if queue and queue.framework else None,
            queue=first.queue,
            group=first.group,
            subject=first.subject,
            cause=first.code,
            severity=first.severity,
            since=min(each.since for each in proven),
            opened_at=now,
        )
        has_backlog = (
            key[1] in causes.FOLLOWED and queue is not None and queue.traits.stores_messages
        )
        recovery = Recovery(progress=Progress()) if has_backlog else None
        incident = OpenIncident(record, Course(seconds=self._window(queue), recovery=recovery))
        incident.course.is_recurrent = self._ended.pop((first.queue, key), 0) > now
        self._follow_rules(incident)
        incident.open(family, proven)
        self._open.setdefault(first.queue, {})[key] = incident
        return incident

    def _follow(
        self, incident: OpenIncident, proven: Sequence[LiveFinding], is_fading: bool, now: float
    ) -> None:
        record, ids, poll = incident.record, incident.course.finding_ids, self._poll
        if record.silence and record.silence.until <= now:
            incident.set_silence(None)
            incident.log(now, "silence", "The silence ran out.")
        if proven and (poll or not record.queue):  # after a failed poll, a queue's are old
            silence = incident.record.silence
            incident.update(proven, now)
            if silence and any(each.silence != incident.record.silence for each in proven):
                self._findings.silence(record.queue, ids, incident.record.silence)
        is_standing = bool(proven) or self._findings.any_unconfirmed(record.queue, ids)
        found = poll and verdict(incident, poll, is_standing, is_fading)
        if isinstance(found, Outcome):
            if is_standing or is_fading:  # its queue or group has gone
                self._findings.forget(record.queue, now, ids)
            self.end(incident, found, now)
        elif found:
            incident.await_recovery(found, now)
        incident.log_severity(now)


def end_unwatched(store: IncidentStore, brokers: Set[str], now: float) -> None:
    """End the incidents of brokers that the settings no longer name."""
    _end_stored(store, lambda record: record.broker not in brokers, endings.NOT_WATCHED, now)


def _end_stored(
    store: IncidentStore, is_chosen: Callable[[Incident], bool], outcome: Outcome, now: float
) -> None:
    for record, course in store.still_open(Course):
        if is_chosen(record):
            incident = OpenIncident(record, course)
            incident.end(outcome, now)
            store.save([(incident.record, None)])
            store.add_events(incident.events)


def _key(record: Incident) -> _Key:
    return record.group, FAMILY[record.cause]
