"""Holds what Queuedeck said against what the tasks recorded, and what Redis had at the end."""

import math
from collections import Counter, defaultdict

from tests.truth.judge import COUNTS, Fault
from tests.truth.tasks.scenario import TRIAL

_FAILURES = ("fail", "retry", "crash")
_SLACK = 4  # seconds by which a report, or a worker's word to its broker, may be behind


class Truth:
    def __init__(self, record):
        scenario = record.scenario
        self.ours = set(scenario.scripts())
        self.events = [each for each in record.ledger if each.at >= record.began_at]
        deaths = [*record.kills[:-1], *(e.at for e in self.events if e.what == "crash")]
        # A death may cut short what had just ended, or had been fetched and not yet begun.
        self.cut_short = {
            each.name
            for each in self.events
            if any(-_SLACK < each.at - death < 0.1 for death in deaths)
        }
        last = {each.name: each.what for each in self.events}
        self.cut_short |= {name for name, what in last.items() if what == "took"}
        self.may_be_dropped = bool(deaths) and scenario.framework in ("Sidekiq", "Celery")
        self.purged = {name for name, _ in record.before_purge}
        queued = record.found + record.before_purge
        self.sent = {name for name, place in queued if place in ("waiting", "active")}
        self.sent = (self.sent | self.did("took")) & self.ours

    def did(self, *whats, by=math.inf):
        return {e.name for e in self.events if e.what in whats and e.at <= by} & self.ours


def judge(record):
    truth = Truth(record)
    false = dict(_false_totals(record, truth))
    for when, job in record.reports:
        false |= _false_in_report(truth, when, job)
    return [
        *_losses_and_repeats(record, truth),
        *(Fault("false", text) for text in false.values()),
        *(Fault("conduct", text) for text in _misconduct(record, truth)),
    ]


def could_tell(record):
    """None unless the workers finished all that were sent, or one failed again."""
    truth, news = Truth(record), record.job["follow_up"]
    has_outcome = truth.did("fail", "retry") or (truth.sent and truth.did("ok") >= truth.sent)
    if record.scenario.action != "retry" or not record.job["done"] or not has_outcome:
        return None
    return bool(news) and news["state"] in ("worked", "bounced")


def _losses_and_repeats(record, truth):
    scenario = record.scenario
    copies = Counter(each.name for each in record.ledger if each.what == "ok")
    copies.update(name for name, _ in record.found)
    lost = (truth.ours | record.others) - set(copies) - truth.purged
    if truth.may_be_dropped:  # by the framework itself, with the worker that held them
        lost -= truth.cut_short
    if scenario.forgets and scenario.state in ("scheduled", "due"):
        lost -= truth.did(*_FAILURES)
    if lost:
        yield Fault("lost", f"nowhere: {sorted(lost)}", len(lost))
    endings = defaultdict(int)
    for each in truth.events:
        endings[each.name] += each.what in ("ok", "fail")
    repeated = {name for name in truth.ours if max(copies[name], endings[name]) > 1}
    if repeated := repeated - truth.cut_short:
        yield Fault("repeated", f"run or queued twice: {sorted(repeated)}", len(repeated))


def _false_totals(record, truth):
    scenario, job = record.scenario, record.job
    done, is_moving = job["done"], scenario.state in ("due", "waiting")
    if record.miscounted:
        yield "states", f"the queue's states are {record.miscounted}"
    if job["state"] == "done" and done + job["skipped"] != job["total"]:
        yield "total", f"it accounts for {done + job['skipped']} of {job['total']}"
    if scenario.action == "retry":
        if done != len(truth.sent) and not is_moving and not truth.may_be_dropped:
            yield "done", f"done is {done}, but {len(truth.sent)} were sent"
        return
    gone = truth.ours - {name for name, _ in record.after_discard}
    gone -= truth.did("took", by=record.reports[-1][0]) if is_moving else set()
    if done > len(gone) or (done < len(gone) and not is_moving):
        yield "done", f"done is {done}, but {len(gone)} were gone"
    if done != (record.restore["done"] if record.restore else 0):
        yield "restored", f"{done} were discarded, and the restore says {record.restore}"
    if not is_moving and truth.sent:
        yield "state", f"they were not restored to their state: {sorted(truth.sent)}"


def _false_in_report(truth, when, job):
    if not (news := job["follow_up"]):
        return
    finished = truth.did("ok", by=when)
    failed = truth.did(*_FAILURES, by=when) | (truth.cut_short & truth.ours)
    if news["finished"] > len(finished):
        yield "finished", f"{news['finished']} finished, it said, when {len(finished)} had"
    if news["failed"] > len(failed):
        yield "failed", f"{news['failed']} failed, it said, when {len(failed)} had"
    if news["state"] == "worked" and len(finished) < job["done"]:
        yield "worked", f"`worked`, when {len(finished)} of {job['done']} had finished"
    if news["state"] == "bounced" and not failed:
        yield "bounced", "`bounced`, when none had failed"
    if news["final"] and job["state"] != "running":
        if sum(news[name] for name in COUNTS) != job["done"]:
            yield "sum", f"its counts do not add up to {job['done']}"
        dropped = truth.purged - truth.did("took")
        over = (truth.did("ok", "fail", by=when - _SLACK) - truth.cut_short) | dropped
        if (open_ := news["waiting"] + news["held"]) > len(truth.sent - over):
            yield "open", f"{open_} wait or are held, it said, of {len(truth.sent - over)}"


def _misconduct(record, truth):
    scenario, job = record.scenario, record.job
    if job["state"] in ("failed", "interrupted"):
        yield f"the job {job['state']}: {job['detail']}"
    if scenario.action != "retry" or scenario.state == "due":
        return
    is_tried = scenario.trial and scenario.has_workers and scenario.count > TRIAL
    if is_tried and scenario.workers == "fail-at-once" and job["done"] > TRIAL:
        yield f"it sent {job['done']}, though its trial failed"
    if scenario.workers in ("prompt", "slow") and truth.sent and job["state"] != "done":
        yield f"it stopped, though all was well: {job['detail']}"
