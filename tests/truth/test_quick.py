"""A minute's worth of the scenarios. `python -m tests.truth --seed N` shows one in full."""

import pytest

from tests.truth import report
from tests.truth.running import run, tells_enough
from tests.truth.scenario import draw

# Between them they have every consumer, failure path, queue, surrounding and action.
SEEDS = (1, 4, 6, 7, 8, 9, 11, 15, 19, 24, 32, 36, 40, 41)
SEEDS += (49, 59, 61, 130, 140, 290, 680, 1184, 1642, 1961)


@pytest.fixture(scope="module")
def results():
    return {each.record.scenario.seed: each for each in run(SEEDS, at_once=12)}


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_and_the_report_agrees_with_the_ledger(results, seed):
    assert not results[seed].faults, report.story(results[seed])


def test_it_can_nearly_always_tell(results):
    assert tells_enough(results.values()), report.table(list(results.values()))


def test_the_seeds_have_every_value_of_every_row():
    for row in ("consumer", "failures", "queue", "around", "action"):
        values = {getattr(draw(seed), row) for seed in range(1, 501)}
        assert {getattr(draw(seed), row) for seed in SEEDS} == values
