"""Minutes of RabbitMQ's counts, as Dramatiq's own backoff and healthy programs would leave them."""

import random
from bisect import bisect

import pytest
from dramatiq.common import compute_backoff
from dramatiq.middleware.retries import DEFAULT_MIN_BACKOFF

from dashboard.brokers.frameworks.dramatiq.retry_signs import RetrySigns, Sample
from dashboard.model.tasks import Failures

END, DAY = 600, 86_400
BURST, FEW = [20 + n / 100 for n in range(500)], [20 + n / 10 for n in range(30)]
STEADY = [20 + n / 2 for n in range(1200)]


def failing(run):
    return compute_backoff(run, factor=DEFAULT_MIN_BACKOFF, max_backoff=10**9)[1] / 1000


def verdicts(arrivals, delay_after, others=0):
    """`delay_after` a task's nth run: None if it sends nothing. `others` finish each second."""
    random.seed(1)
    delayed, came_due, finished = [], [], []
    for arrival in arrivals:
        at, run = arrival, 0
        while at < END:
            finished.append(at)
            if (delay := delay_after(run)) is None:
                break
            delayed.append(at)
            at, run = at + delay, run + 1
            came_due.append(at)
    counters, signs, found = [*map(sorted, (delayed, came_due, finished))], RetrySigns(), []
    for now in range(0, END, 2):
        length = bisect(counters[0], now) - bisect(counters[1], now)
        sent, due, done = (bisect(each, (now - 2) // 5 * 5) for each in counters)
        signs.note(Sample(now, length, sent, due, done + others * now))
        found.append(getattr(signs.added_to(Failures(), length), "is_likely", None))
    return found


@pytest.mark.parametrize(
    ("arrivals", "others", "by"),
    [(BURST, 0, 200), (FEW, 0, 200), (BURST, 20, 200), (STEADY, 0, 500)],
)
def test_tasks_that_keep_failing_are_likely_retries(arrivals, others, by):
    assert all(verdicts(arrivals, failing, others)[by // 2 :])


def test_retries_that_succeed_end_it():
    found = verdicts(BURST, lambda run: failing(run) if run < 3 else None)
    assert (True in found, found[-1]) == (True, None)


HEALTHY = {
    "reminder": lambda run: None if run else DAY,
    "follow-up": lambda run: None if run else random.uniform(15, 30),
    "two steps": lambda run: (20, DAY)[run],
    "mixed": lambda run: None if run else random.choice([20, 20, DAY]),
    **{f"every {s} s": lambda run, s=s: s for s in (5, 20, 30, 40, 45, 60, 90)},
    **{f"about {s} s": lambda run, s=s: random.uniform(s / 2, s * 1.5) for s in (20, 30, 45, 60)},
}


@pytest.mark.parametrize("program", HEALTHY)
def test_actors_that_send_delayed_messages_are_never_likely_retries(program):
    for arrivals in (BURST, FEW, STEADY):
        for others in (0, 20):
            assert True not in verdicts(arrivals, HEALTHY[program], others)
