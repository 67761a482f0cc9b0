"""A round: numbered messages, live clients, a job, a fault, and then the count.

The default run has a third of the pairs of job and fault. FAULT_ROUNDS asks for that many rounds,
which go through all the pairs again and again. Round n draws its moment from seed n.
"""

import os
import random
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass

import pytest

from tests.faults import statements
from tests.faults.pairs import PAIRS
from tests.faults.statements import handled
from tests.support.deck import Deck
from tests.support.program import Program
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

# On a busy machine a job can end before its fault arrives. The round is then played more slowly.
PACES = (1, 1 / 3, 1 / 9)


@dataclass
class Outcome:
    mode: str
    fault: str
    landed: bool
    messages: int
    lost: int
    repeats: int
    allowed_repeats: int
    false_statements: list[str]
    left_behind: list[str]
    job: str


def rounds(part):
    """The parameters of the rounds that one test file plays."""
    pairs = [(name, *pair) for name, each in PAIRS.items() for pair in each]
    # Shuffled, so that the last, partial pass is spread over every kind of broker.
    random.Random(0).shuffle(pairs)
    return [
        pytest.param(seed, job, fault, id=f"{seed} {job.name}, {fault.name}")
        for seed in range(int(os.environ.get("FAULT_ROUNDS", len(pairs) // 3)))
        for name, job, fault in [pairs[seed % len(pairs)]]
        if name == part
    ]


class Moment:
    """What a fault may use and know while it strikes."""

    def __init__(self, deck, work, job, chance):
        self.deck, self.work, self.chance = deck, work, chance
        self.had_work_left = None
        self._job = job

    def struck(self):
        """Called once the fault has surely taken effect."""
        job = self.deck.job(self._job)
        # A job's count lags its writes, so one that is nearly through may have none left to make.
        self.had_work_left = handled(job) < 0.8 * job["total"]

    def has_ended(self):
        return self.deck.job(self._job)["state"] != "running"

    def let_job_run(self, seconds=0.25):
        """Until it has handled more, has ended, or seems to be stuck."""
        before, deadline = handled(self.deck.job(self._job)), time.monotonic() + seconds
        wait_for(
            lambda: (
                handled(self.deck.job(self._job)) > before
                or self.has_ended()
                or time.monotonic() > deadline
            )
        )


def play(open_site, folder, record, seed, job, fault):
    for attempt, pace in enumerate(PACES):
        with ExitStack() as stack:
            site = stack.enter_context(open_site(folder / f"site{attempt}"))
            work = job.set_up(site, stack)
            deck = stack.enter_context(_open_deck(folder / f"data{attempt}", site.url, fault))
            outcome = _play(deck, site, work, fault, random.Random(seed), pace)
        if fault.undoes_work and not outcome.landed:
            continue  # nothing is promised of a snapshot that is loaded after the job
        record("round", asdict(outcome))
        assert not outcome.lost, outcome
        assert not outcome.false_statements, outcome
        assert outcome.repeats <= outcome.allowed_repeats, outcome
        assert not outcome.left_behind, outcome
        if outcome.landed:
            return
    pytest.fail(f"The fault never struck a running job: {outcome}")


def _open_deck(folder, url, fault):
    if fault.kills_queuedeck:
        return Program(folder, "serve", f"main={url}", "--interval", "0.2")
    # A trial that is cut off from its evidence may wait out a whole window before it stops.
    return Deck(folder, [url], interval=0.2, stale_after=10)


def _play(deck, site, work, fault, chance, pace):
    work.attach(deck)
    with repeating(*work.chores()):
        plan = work.struck_plan(work.rate * pace)
        site.before_job()
        job = deck.start(plan)
        at = 1 + chance.randrange(plan["count"] // 3)
        job = wait_for(
            lambda: ((now := deck.job(job))["state"] != "running" or work.is_due(now, at)) and now
        )
        was_running, moment = job["state"] == "running", Moment(deck, work, job, chance)
        fault.strike(site, moment)
        work.after_fault()
        job = deck.ended(job)
    landed = was_running and moment.had_work_left
    site.settle()
    deck.polls()
    wait_for(lambda: deck.broker()["state"] != "unreachable")
    false_statements = [
        *statements.about_follow_up(deck.job(job), work.really_finished()),
        *statements.about_counts(job, work.really_done(job), work.brought_back),
        *statements.about_fault(job, fault, landed),
    ]
    left_behind = [name for name in site.left_behind() if not work.owns(name)]
    work.finish(job)
    expected, found = work.expected(), work.found()
    repeats = found.total() - len(found)
    false_statements += statements.about_repeats(job, repeats, work.brought_back)
    return Outcome(
        mode=work.mode,
        fault=fault.kind,
        landed=landed,
        messages=len(expected),
        lost=len(expected - set(found)),
        repeats=repeats,
        allowed_repeats=work.allowed_repeats(fault),
        false_statements=false_statements,
        left_behind=left_behind,
        job=f"{job['state']}: {job['detail']}",
    )
