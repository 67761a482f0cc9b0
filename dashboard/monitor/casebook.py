"""One broker's findings: which are open, silenced or dismissed, kept across restarts."""

from collections import defaultdict
from collections.abc import Set
from itertools import chain

from msgspec.structs import replace

from dashboard.model.snapshot import Finding, FindingEvent, Silence
from dashboard.store.memory import StoredMemory
from dashboard.triage.case import Suspicion
from dashboard.triage.verdicts import Key, Standing, Subject, weigh, worst_first


class Casebook:
    """Subjects are keyed by queue id; the broker itself by the empty string."""

    def __init__(self, memory: StoredMemory) -> None:
        self._memory = memory
        self._standings: dict[str, dict[Key, Standing]] = {}
        self._shown: dict[str, tuple[Finding, ...]] = {}
        self._open = memory.load_structs("open", Finding)
        self._silences = memory.load_structs("silences", Silence)
        self._dismissed = memory.load("dismissed")
        self._undecided: dict[str, dict[Key, Finding]] = defaultdict(dict)
        self._events: list[FindingEvent] = []
        self.reopen_questions()

    def reopen_questions(self) -> None:
        for finding in self._open.values():
            key = (finding.code, finding.group, finding.consumer)
            self._undecided[finding.queue or ""][key] = finding

    def update(
        self,
        subject: Subject,
        suspicions: dict[Key, Suspicion],
        seconds: float,
        now: float,
        is_new: bool,
        was_acted_on: bool = False,
    ) -> bool:
        """Whether a finding is on its way to clearing. `is_new`: watched for less than a window."""
        name = subject.queue or ""
        before, undecided = self._standings.get(name, {}), self._undecided.get(name, {})
        if not (suspicions or before or undecided):
            return False
        after = weigh(
            subject, suspicions, before, undecided if is_new else {}, seconds, now, was_acted_on
        )
        if self._dismissed:
            after = {
                k: s for k, s in after.items() if self._dismissed.get(s.finding.id) != str(s.level)
            }
        if undecided:
            proven = {key for key, each in suspicions.items() if each.proven}
            waiting = {k: f for k, f in undecided.items() if is_new and k not in proven}
            self._undecided[name] = waiting
            if not waiting:
                del self._undecided[name]
        self._settle(
            name, after, [*undecided.items(), *((k, s.finding) for k, s in before.items())], now
        )
        return any(standing.seen_at < now for standing in after.values())

    def close(self, queue_id: str, now: float) -> None:
        earlier = [(key, each.finding) for key, each in self._standings.get(queue_id, {}).items()]
        self._settle(queue_id, {}, [*earlier, *self._undecided.pop(queue_id, {}).items()], now)

    def close_unseen(self, queue_ids: Set[str], now: float) -> None:
        for gone in [each for each in self._undecided if each and each not in queue_ids]:
            self.close(gone, now)

    def silence(self, finding: Finding, silence: Silence | None) -> None:
        self._silences.pop(finding.id, None)
        if silence:
            self._silences[finding.id] = silence
        self._memory.save_structs("silences", {finding.id: silence})
        self._show(finding.queue or "")

    def dismiss(self, finding: Finding, now: float) -> None:
        name, key = finding.queue or "", (finding.code, finding.group, finding.consumer)
        standings = dict(self._standings.get(name, {}))
        if standing := standings.pop(key, None):
            self._dismissed[finding.id] = str(standing.level)
            self._memory.save("dismissed", {finding.id: str(standing.level)})
            self._settle(name, standings, [(key, finding)], now)

    def findings(self, now: float) -> tuple[tuple[Finding, ...], dict[str, tuple[Finding, ...]]]:
        """All of them, worst first, and those of each queue."""
        if ended := [i for i, silence in self._silences.items() if silence.until <= now]:
            self._silences = {i: each for i, each in self._silences.items() if i not in ended}
            self._memory.save("silences", dict.fromkeys(ended))
            for name in self._standings:
                self._show(name)
        return tuple(sorted(chain.from_iterable(self._shown.values()), key=worst_first)), dict(
            self._shown
        )

    def undecided(self) -> frozenset[str]:
        return frozenset(each.id for found in self._undecided.values() for each in found.values())

    def take_events(self) -> list[FindingEvent]:
        events, self._events = self._events, []
        if events:
            changed = {event.finding.id: self._open.get(event.finding.id) for event in events}
            self._memory.save_structs("open", changed)
        return events

    def _settle(
        self, name: str, after: dict[Key, Standing], earlier: list[tuple[Key, Finding]], now: float
    ) -> None:
        for standing in after.values():
            if standing.is_open and standing.finding.id not in self._open:
                self._open[standing.finding.id] = standing.finding
                self._events.append(FindingEvent(at=now, change="opened", finding=standing.finding))
        undecided = self._undecided.get(name, ())
        for key, finding in earlier:
            stays = (key in after and after[key].is_open) or key in undecided
            if not stays and finding.id in self._open:
                del self._open[finding.id]
                self._events.append(FindingEvent(at=now, change="cleared", finding=finding))
        self._standings[name] = after
        self._show(name)
        if not after:
            del self._standings[name]

    def _show(self, name: str) -> None:
        findings = [standing.finding for standing in self._standings.get(name, {}).values()]
        if self._silences:
            findings = [replace(each, silence=self._silences.get(each.id)) for each in findings]
        self._shown[name] = tuple(sorted(findings, key=worst_first))
        if not findings:
            del self._shown[name]
