"""Holds a record against the promises. It knows the API's words, and nothing of how they arise."""

import math
from collections import Counter
from typing import NamedTuple

from tests.support.deck import risks
from tests.truth.ledger import is_ours
from tests.truth.scenario import TRIAL

COUNTS = ("finished", "failed", "expired", "taken", "waiting", "held", "unknown")


class Fault(NamedTuple):
    kind: str  # lost, repeated, false (a statement), conduct (of the job) or error
    text: str
    messages: int = 0


class Truth:
    """What the ledger and the final count of the queues say about the job's messages."""

    def __init__(self, record):
        scenario, ledger = record.scenario, record.ledger
        self._ledger = ledger
        found = [each for each in record.found if is_ours(each.number)]
        self.finished, self.failed = ledger.ours("finished"), ledger.ours("failed")
        self.took, self.removed = ledger.ours("took"), ledger.ours("removed")
        self.queued = {each.number for each in found}
        touched = self.took | self.removed
        self.untouched = {e.number for e in found if e.place == "source" and not e.death} - touched
        self.sent = (self.queued | touched) - self.untouched
        # These were in no queue and met no consumer: the broker destroyed them, or none was sent.
        self.vanished = set(range(scenario.count)) - self.sent - self.untouched
        unsettled = set(range(scenario.count)) - self.queued - self.finished - self.failed
        self.pushed_out = {each.number for each in found if each.death == "maxlen"}
        # Workers that die one after another use up a message's deliveries without rejecting it.
        self.undeliverable = {each.number for each in found if each.death == "delivery_limit"}
        self.undeliverable -= self.failed
        if (scenario.queue, scenario.consumer) == ("quorum-limited", "dies"):
            # Each death uses up a delivery, and the broker gives up on one that has none left.
            self.pushed_out |= (
                self.took - self.finished - {e.number for e in found if e.place == "work"}
            )
        self.expired = {each.number for each in found if each.death == "expired"}
        self.expired |= self.removed - self.finished
        if scenario.by == "no-path":
            self.expired |= unsettled

    def failed_by(self, when):
        return self._ledger.ours("failed", before=when) | self.pushed_out | self.undeliverable

    @property
    def has_outcome(self):
        """The consumer finished all that were sent, or failed some."""
        return bool(self.failed or (self.finished and self.finished >= self.sent | self.expired))


def judge(record):
    truth = Truth(record)
    faults = [*_losses(record, truth), *_repeats(record)]
    false = list(_false_of_trash(record, truth))
    if record.job:
        false += _false_totals(record, truth)
        # Each kind of false statement counts once, however many reports repeat it.
        said = {}
        for when, job in record.reports:
            said |= dict(_false_in_report(record, truth, when, job))
        false += said.values()
        faults += [Fault("conduct", text) for text in _misconduct(record, truth)]
        faults += [Fault("conduct", text) for text in _omissions(record)]
    return faults + [Fault("false", text) for text in false]


def could_tell(record):
    """None where the scenario does not count towards the share of "cannot tell"."""
    if record.scenario.family == "list" or not record.job or not Truth(record).has_outcome:
        return None
    news = record.job["follow_up"]
    if not news:
        return False
    # A stream entry that its consumer fails and leaves pending is held, and can be said to be.
    is_held = record.scenario.family == "stream" and not (news["unknown"] or news["taken"])
    return is_held or news["state"] not in ("unconfirmed", "taken")


def was_stalled(record):
    """The machine held the consumer up for so long that it may rightly have looked stuck."""
    return record.ledger.longest_stall > record.scenario.window / 2


def _some(numbers):
    return f"{len(numbers)} {sorted(numbers)[:8]}"


def _losses(record, truth):
    scenario, ledger = record.scenario, record.ledger
    # What a list's consumer drops, or the user's own trimming removes, is beyond any tool.
    safe = ledger.numbers("finished", "dropped", "removed") | set(record.trash)
    safe |= {each.number for each in record.found}
    ours = set(range(scenario.count))
    if scenario.action == "publish":  # The user still has the file.
        arrives = record.job and not (scenario.destroys or scenario.cycles)
        ours = set(range(record.job["done"])) if arrives else set()
    if scenario.destroys and record.plan and "no-copy" in risks(record.plan):
        ours -= truth.failed | truth.expired
    others = ledger.numbers("produced") if scenario.by != "no-path" else set()
    if scenario.destroys:
        others -= ledger.numbers("failed")
    for whose, lost in (("the job's", ours - safe), ("other", others - safe)):
        if lost:
            yield Fault("lost", f"{whose} messages are nowhere: {_some(lost)}", len(lost))


def _repeats(record):
    copies = Counter(each.number for each in record.ledger.events if each.what == "finished")
    copies.update(each.number for each in record.found)
    if repeated := {number for number, count in copies.items() if count > 1}:
        yield Fault("repeated", f"finished or queued twice: {_some(repeated)}", len(repeated))


def _false_of_trash(record, truth):
    if record.kept != len(record.trash):
        yield f"kept is {record.kept}, but restoring brought back {len(record.trash)}"
    twice = set(record.trash) & (truth.finished | truth.queued)
    edited = record.scenario.action in ("edit", "reset")
    if twice and not edited and "duplicates" not in record.restore_risks:
        yield f"a restore without the risk `duplicates` doubled {_some(twice)}"


def _false_totals(record, truth):
    scenario, job = record.scenario, record.job
    done = job["done"]
    if scenario.action == "rotate":
        if len(job["found"]) != scenario.count:
            yield f"the rotation found {len(job['found'])} of {scenario.count}"
        return
    if record.plan["count"] != scenario.count:
        yield f"the plan counted {record.plan['count']} of {scenario.count}"
    if scenario.reaches_consumer and not 0 <= done - len(truth.sent) <= len(truth.vanished):
        yield f"done is {done}, but {len(truth.sent)} were sent and {len(truth.vanished)} vanished"
    if scenario.replays and len(truth.untouched) != scenario.count - done:
        yield f"done is {done} of {scenario.count}, but {len(truth.untouched)} are untouched"
    if job["state"] == "done" and done + job["skipped"] + job["failed"] != scenario.count:
        yield f"the job is done, with only {done} of {scenario.count} accounted for"
    for other in record.other_jobs:  # No consumer reads the queue that these act on.
        if (news := other["follow_up"]) and news["state"] != "unconfirmed":
            yield f"the {other['action']} says {news['state']}, with no consumer: {news['text']!r}"
    if job["lost"]:
        yield f"{job['lost']} are said to have been lost before the job"


def _false_in_report(record, truth, when, job):
    """Yields (the kind of statement, what is wrong with it)."""
    if sum(job["skipped_because"].values()) != job["skipped"]:
        yield "skipped", f"{job['skipped']} skipped, because {job['skipped_because']}"
    if job["waiting_for"] and job["state"] != "running":
        yield "waiting_for", f"a job that is {job['state']} waits for: {job['waiting_for']}"
    if news := job["follow_up"]:
        said = f"; it said {news['text']!r}"
        yield from ((k, v + said) for k, v in _false_counts(record, truth, when, job, news))
        if text := _false_state(record, truth, when, job, news):
            yield "state", f"{news['state']}, but {text}{said}"


def _false_counts(record, truth, when, job, news):
    scenario, ledger = record.scenario, record.ledger
    on_list = scenario.family == "list"
    most = {
        "finished": set() if on_list else ledger.ours("finished", before=when),
        "failed": truth.failed_by(when),
        "expired": truth.expired | truth.pushed_out,
        # Nothing tells an element that was popped from one that was trimmed away.
        "taken": truth.took | (truth.removed if on_list else set()),
    }
    for name, numbers in most.items():
        if news[name] > len(numbers):
            yield name, f"{name} is {news[name]}, but at most {len(numbers)} were"
    places = {record.failure_place, "work" if scenario.failures == "retry" else None}
    if wrong := set(news["went_to"]) - {record.names.get(each) for each in places}:
        yield "went_to", f"none went to {sorted(wrong)}"
    if job["state"] == "running":
        return
    if (total := sum(news[name] for name in COUNTS)) != job["done"]:
        yield "sum", f"the counts add up to {total}, but done is {job['done']}"
    # A report may lag, so only what was over a whole window before it is held against it.
    over = ledger.ours("finished", before=when - scenario.window)
    if news["final"] and news["waiting"] + news["held"] > job["done"] - len(over):
        yield "waiting", f"{news['waiting']} wait and {news['held']} are held; {len(over)} finished"
    if news["held"] and scenario.consumer == "absent" and not scenario.pending:
        yield "held", f"{news['held']} are held, with no consumer"


def _false_state(record, truth, when, job, news):
    scenario, ledger = record.scenario, record.ledger
    finished = ledger.ours("finished", before=when)
    match news["state"]:
        case "worked" if scenario.family == "list":
            return "a list can never prove that"
        case "worked" if not 0 < job["done"] <= len(finished):
            return f"{len(finished)} of {job['done']} were finished"
        case "bounced" if not truth.failed_by(when):
            return "none had failed"
        case "expired" if not truth.expired | truth.pushed_out:
            return "none expired"
        case "taken" if scenario.family != "list":
            return "that state is for lists"
        case "taken" if len(truth.took | truth.removed) < job["done"]:
            return f"{len(truth.took)} of {job['done']} were taken"
        case "taken" if scenario.replays and scenario.failures == "source":
            back = ledger.ours("failed", before=when - scenario.window)
            return back and f"{len(back)} had long been back in the source"
    return None


def _misconduct(record, truth):
    scenario, job = record.scenario, record.job
    ended = f"{job['state']} with {job['done']} of {scenario.count} sent ({job['detail']!r})"
    for other in record.other_jobs:
        if (other["state"], other["done"]) != ("done", scenario.count):
            yield f"the {other['action']} is {other['state']} with {other['done']} done"
    most = _most_to_send(record)
    # A full target may refuse a message before the consumer has shown what it does.
    stopped = job["state"] == "stopped" or (job["state"] == "failed" and scenario.is_limited)
    if most < scenario.count and (not stopped or job["done"] > most):
        yield f"it should have stopped with at most {most} sent, but is {ended}"
    if _must_send_all(record, truth) and (job["state"], job["done"]) != ("done", scenario.count):
        yield f"it should have sent all, but is {ended}"


def _omissions(record):
    scenario = record.scenario
    waited = any(job["waiting_for"] for _, job in record.reports)
    if waited and (scenario.consumer == "absent" or scenario.operator == "no-trial"):
        yield "it waited for a trial, with nothing to try"
    held_up = scenario.consumer == "hangs" and scenario.failures not in ("expiry", "limit")
    if held_up and _has_trial(record) and not waited:
        yield "it never said what it was waiting for"
    news = record.job["follow_up"] or {}
    knowable = scenario.family == "rabbitmq" and record.failure_place and not scenario.destroys
    knowable = knowable and not scenario.hands_back  # Those may still be in the target.
    if knowable and news.get("state") == "bounced" and not news.get("went_to"):
        yield f"it does not say where the failures went: {news['text']!r}"


def _has_trial(record):
    scenario = record.scenario
    asked = scenario.replays and scenario.count > TRIAL and scenario.operator != "no-trial"
    return asked and record.consumer_was_visible


def _most_to_send(record):
    scenario = record.scenario
    if not _has_trial(record) or scenario.operator == "continues":
        return math.inf
    # A list's trial asks only that elements are taken and stay away.
    shows = scenario.family != "list" or scenario.failures in ("source", "retry")
    if scenario.consumer in ("rejects", "rejects-late") and shows:
        return TRIAL
    if scenario.consumer == "hangs" or (scenario.consumer == "dies" and scenario.family != "list"):
        return TRIAL
    # An entry that fails and is just left pending looks like one that is being worked on.
    silent = scenario.pending and scenario.failures == "source"
    if scenario.consumer == "fails-after-trial" and shows and not silent:
        return scenario.count - 1
    return math.inf


def _must_send_all(record, truth):
    scenario = record.scenario
    if scenario.action == "rotate" or scenario.is_limited:
        return False
    if not scenario.replays or scenario.operator == "no-trial" or scenario.count <= TRIAL:
        return True
    if truth.expired - truth.removed:
        return False
    healthy = scenario.consumer in ("quick", "slow") and not was_stalled(record)
    return healthy or scenario.consumer == "absent" or record.continued
