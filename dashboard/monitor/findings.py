"""One broker's findings: which are open, silenced or dismissed, kept across restarts."""

from collections.abc import Iterable, Set

from msgspec.structs import replace

from dashboard.model.finding import Finding, FindingEvent, LiveFinding, Silence, Symptom
from dashboard.store.memory import StoredMemory
from dashboard.triage.findings import Key, Subject, finding_id, next_findings, recalled
from dashboard.triage.rules import worst_first

QueueId = str | None  # None for the broker's own findings
Findings = tuple[LiveFinding, ...]


class FindingTracker:
    def __init__(self, memory: StoredMemory) -> None:
        self._memory = memory
        self._live: dict[QueueId, dict[Key, LiveFinding]] = {}
        self.by_queue: dict[QueueId, Findings] = {}  # the same, worst first and with their silences
        self._open = memory.load_structs("open", Finding)  # by id, as each was when it opened
        self._silences = memory.load_structs("silences", Silence)
        self._dismissed = memory.load("dismissed")  # the count at which each was dismissed
        self._dismissed_on: dict[QueueId, set[str]] = {}  # those of them that were seen in this run
        self._unconfirmed: dict[QueueId, dict[Key, Finding]] = {}
        self._events: list[FindingEvent] = []
        self.note_break()

    def note_break(self) -> None:
        """Watching has been interrupted, so what is open stays open until it is judged anew."""
        for finding in self._open.values():
            key = (finding.code, finding.group, finding.consumer)
            self._unconfirmed.setdefault(finding.queue, {})[key] = finding

    def hold(self, queue_id: str) -> None:
        """This queue cannot be judged for now, so what is open on it stays open, and shown."""
        live, held = self._live.get(queue_id, {}), self._unconfirmed.pop(queue_id, {})
        held |= {key: self._open[each.id] for key, each in live.items() if each.id in self._open}
        if held:
            self._unconfirmed[queue_id] = held
        self._live[queue_id] = {key: live.get(key) or recalled(each) for key, each in held.items()}
        self._show(queue_id)

    def update(
        self,
        subject: Subject,
        symptoms: dict[Key, Symptom],
        now: float,
        is_new: bool,
        was_acted_on: bool = False,
    ) -> bool:
        """Whether a finding is on its way to clearing. `is_new`: watched for less than a window."""
        queue_id = subject.queue
        if queue_id in self._dismissed_on and not is_new:
            self._end_dismissals(queue_id, {finding_id(subject, key) for key in symptoms})
        if not (symptoms or queue_id in self._live or queue_id in self._unconfirmed):
            return False
        before, unconfirmed = self._live.get(queue_id, {}), self._unconfirmed.pop(queue_id, {})
        in_doubt = unconfirmed if is_new else {}
        after = next_findings(subject, symptoms, before, in_doubt, now, was_acted_on)
        if self._dismissed:
            rest = ((key, self._undismissed(each)) for key, each in after.items())
            after = {key: each for key, each in rest if each}
        if in_doubt:
            proven = {key for key, each in symptoms.items() if each.proven and not each.must_last}
            if waiting := {key: each for key, each in in_doubt.items() if key not in proven}:
                self._unconfirmed[queue_id] = waiting
        self._replace(queue_id, after, (*unconfirmed.values(), *before.values()), now)
        return any(finding.seen_at < now for finding in after.values())

    def forget_unconfirmed_except(self, queue_ids: Set[str], now: float) -> None:
        """Clear the findings of queues that were deleted during a break in watching."""
        for gone in [each for each in self._unconfirmed if each and each not in queue_ids]:
            self.forget(gone, now)

    def forget(self, queue_id: QueueId, now: float, ids: Set[str] | None = None) -> None:
        """Clear the findings of a queue that has gone or, with `ids`, those of a group that has."""
        live, unconfirmed = self._live.get(queue_id, {}), self._unconfirmed.pop(queue_id, {})
        if ids is None:
            self._end_dismissals(queue_id, set())
            ids = {each.id for each in live.values()} | {each.id for each in unconfirmed.values()}
        if in_doubt := {key: each for key, each in unconfirmed.items() if each.id not in ids}:
            self._unconfirmed[queue_id] = in_doubt
        rest = {key: each for key, each in live.items() if each.id not in ids}
        self._replace(queue_id, rest, (*live.values(), *unconfirmed.values()), now)

    def recall(self) -> None:
        """Show what was open before a restart, since the broker cannot be read to judge it anew."""
        for queue_id, found in self._unconfirmed.items():
            if queue_id:
                self._live[queue_id] = {key: recalled(each) for key, each in found.items()}
                self._show(queue_id)

    def any_unconfirmed(self, queue_id: QueueId, ids: Set[str]) -> bool:
        return any(each.id in ids for each in self._unconfirmed.get(queue_id, {}).values())

    def silence(self, queue_id: QueueId, ids: Iterable[str], silence: Silence | None) -> None:
        changed = [each for each in ids if self._silences.get(each) != silence]
        for each in changed:
            if silence:
                self._silences[each] = silence
            else:
                del self._silences[each]
        if changed:
            self._memory.save_structs("silences", dict.fromkeys(changed, silence))
            self._show(queue_id)

    def dismiss(self, finding: Finding, now: float) -> None:
        rest = dict(self._live.get(finding.queue, {}))
        if live := rest.pop((finding.code, finding.group, finding.consumer), None):
            self._dismissed[finding.id] = count = str(live.symptom.dismissible_at)
            self._memory.save("dismissed", {finding.id: count})
            self._dismissed_on.setdefault(finding.queue, set()).add(finding.id)
            self._replace(finding.queue, rest, [finding], now)

    def end_silences(self, now: float) -> None:
        if ended := [i for i, silence in self._silences.items() if silence.until <= now]:
            self._silences = {i: each for i, each in self._silences.items() if i not in ended}
            self._memory.save("silences", dict.fromkeys(ended))
            for queue_id in self._live:
                self._show(queue_id)

    def unconfirmed(self) -> frozenset[str]:
        return frozenset(each.id for found in self._unconfirmed.values() for each in found.values())

    def take_events(self) -> list[FindingEvent]:
        """What has opened or cleared since the last call. This also saves which are open."""
        events, self._events = self._events, []
        changed = {event.finding.id: self._open.get(event.finding.id) for event in events}
        self._memory.save_structs("open", changed)
        return events

    def _end_dismissals(self, queue_id: QueueId, still_seen: Set[str]) -> None:
        """The group has gone, and one that is made under its name counts from nothing."""
        own = self._dismissed_on.pop(queue_id, set())
        if lasting := own & still_seen:
            self._dismissed_on[queue_id] = lasting
        if ended := [each for each in own - still_seen if self._dismissed.pop(each, None)]:
            self._memory.save("dismissed", dict.fromkeys(ended))

    def _undismissed(self, finding: LiveFinding) -> LiveFinding | None:
        """The finding, about only what has come since it was last dismissed."""
        symptom, total = finding.symptom, finding.symptom.dismissible_at
        if total is None or finding.id not in self._dismissed:
            return finding
        self._dismissed_on.setdefault(finding.queue, set()).add(finding.id)
        if (dismissed := int(self._dismissed[finding.id])) == total:
            return None
        if dismissed > total:  # the count has begun again, as in a group that was made anew
            del self._dismissed[finding.id]
            self._memory.save("dismissed", {finding.id: None})
            return finding
        affected = min(symptom.affected or total, total - dismissed)
        return replace(finding, symptom=replace(symptom, affected=affected, dismissed=dismissed))

    def _replace(
        self,
        queue_id: QueueId,
        after: dict[Key, LiveFinding],
        earlier: Iterable[Finding | LiveFinding],
        now: float,
    ) -> None:
        """Put `after` in the place of `earlier`, with an event for each that opens or clears."""
        still_open = set()
        for finding in after.values():
            if finding.severity != "info":
                still_open.add(finding.id)
                if finding.id not in self._open:
                    self._open[finding.id] = finding.worded
                    self._events.append(FindingEvent(now, "opened", finding.worded))
        if queue_id in self._unconfirmed:
            still_open.update(each.id for each in self._unconfirmed[queue_id].values())
        for gone in earlier:
            if gone.id not in still_open and gone.id in self._open:
                del self._open[gone.id]
                last = gone.worded if isinstance(gone, LiveFinding) else gone
                self._events.append(FindingEvent(now, "cleared", last))
        self._live[queue_id] = after
        self._show(queue_id)

    def _show(self, queue_id: QueueId) -> None:
        findings = list(self._live.get(queue_id, {}).values())
        if self._silences:
            findings = [replace(each, silence=self._silences.get(each.id)) for each in findings]
        if len(findings) > 1:
            findings.sort(key=worst_first)
        self.by_queue[queue_id] = tuple(findings)
        if not findings:
            del self.by_queue[queue_id]
            self._live.pop(queue_id, None)
