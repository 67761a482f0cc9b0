"""Holds what users were told against what really happened."""

from dataclasses import dataclass, field

from dashboard.model.settings import Settings
from tests.diagnoses.ledger import Record, Told
from tests.diagnoses.worker import STEP

OPENS_WITHIN = 2 * Settings().stale_after
LEAST_RIGHT, MOST_FALSE_ALARMS = 0.95, 0.01


@dataclass
class Verdict:
    record: Record
    incident: Told | None = None  # the one that tells of the scripted problem
    miss: str | None = None  # why it does not count as opened in time with the right cause
    false_endings: list[str] = field(default_factory=list)
    extra: list[Told] = field(default_factory=list)  # incidents that should not have opened

    @property
    def is_look_alike(self):
        return self.record.problem is None

    @property
    def has_exact_ending(self):
        return bool(self.incident) and self.incident.ending in self.record.problem.exact_endings

    @property
    def was_announced_once(self):
        """One opening, one ending if it ended, and no other incident."""
        told = self.incident
        changes = told and [each for each in told.notices if each != "worsened"]
        return (
            bool(told)
            and not self.extra
            and changes == ["opened", "cleared"][: 1 + bool(told.ending)]
        )

    @property
    def is_clean(self):
        is_told_well = self.is_look_alike or self.was_announced_once
        return is_told_well and not (
            self.record.error or self.miss or self.false_endings or self.extra
        )


def judge(record):
    problem = record.problem
    if problem is None:
        return Verdict(record, extra=record.told)
    own = [t for t in record.told if t.subject == problem.subject]
    own = [t for t in own if t.opened_at >= problem.began_at - 2 * STEP]
    first = own[0] if own else None
    others = [each for each in record.told if each is not first]
    verdict = Verdict(record, first, extra=[each for each in others if not _is_loss(each, record)])
    if first is None:
        verdict.miss = "it never opened"
    elif first.opened_at - problem.began_at > OPENS_WITHIN:
        verdict.miss = f"it opened after {first.opened_at - problem.began_at:.0f} s"
    elif first.cause != problem.cause:
        verdict.miss = f"it opened as {first.cause}"
    elif "opened" not in first.notices:
        verdict.miss = "it was never announced"
    verdict.false_endings = [why for each in own if (why := _why_false(each, record))]
    return verdict


def _is_loss(told, record):
    """Messages that are destroyed to end one problem are a problem of their own."""
    dropped = (each for each in record.fates.values() if each.fate == "dropped")
    return told.cause == "lost" and any(each.at <= told.opened_at for each in dropped)


def _why_false(told, record):
    problem, ending = record.problem, told.ending
    if ending is None:
        return None
    if problem.over_at is None or told.ended_at < problem.over_at:
        return f"{ending} while the problem stood"
    settled = [record.fates.get(number) for number in problem.messages]
    fates = [each.fate if each and each.at <= told.ended_at else "unfinished" for each in settled]
    if ending == "resolved" and (others := [each for each in fates if each != "finished"]):
        return f"resolved, with {len(others)} of {len(fates)} {others[0]}"
    if ending == "vanished" and "dropped" not in fates:
        return "vanished, though nothing was dropped"
    if ending == "discarded" and "discarded" not in fates:
        return "discarded, though no job discarded anything"
    if ending == "dismissed" and not problem.was_dismissed:
        return "dismissed, though nobody dismissed it"
    return None


def failed_gates(verdicts):
    incidents = [each for each in verdicts if not each.is_look_alike]
    look_alikes = [each for each in verdicts if each.is_look_alike]
    right = sum(not each.miss for each in incidents)
    alarms = sum(bool(each.extra) for each in look_alikes)
    gates = {
        "A script could not be played.": any(each.record.error for each in verdicts),
        f"Under {LEAST_RIGHT:.0%} of the incidents opened in time with the right cause.": (
            right < LEAST_RIGHT * len(incidents)
        ),
        "An incident ended falsely.": any(each.false_endings for each in incidents),
        f"Over {MOST_FALSE_ALARMS:.0%} of the look-alikes notified.": (
            alarms > MOST_FALSE_ALARMS * len(look_alikes)
        ),
    }
    return [text for text, has_failed in gates.items() if has_failed]
