"""A few purges that could pass for success. `make truth` plays many more."""

import pytest

from tests.truth.tasks.running import run, story
from tests.truth.tasks.scenario import Scenario


def _retry(framework, workers, around):
    fixed = {"action": "retry", "state": "failed", "count": 6, "at_once": 1, "trial": False}
    fixed |= {"count": 2} if workers == "purged-held" else {}
    return Scenario(0, framework, workers=workers, around=around, forgets=True, **fixed)


SCENARIOS = {
    "a purge is no success to RQ with no results": _retry("RQ", "purged-unread", "quiet"),
    "nor to Dramatiq on a busy server": _retry("Dramatiq", "purged", "busy-server"),
    "nor with no worker": _retry("Dramatiq", "purged-unread", "quiet"),
    "nor of tasks that a worker has just taken": _retry("Dramatiq", "purged-held", "quiet"),
    "nor to Sidekiq beside a busy queue": _retry("Sidekiq", "purged", "urgent-queue"),
}


@pytest.fixture(scope="module")
def results():
    return {each.record.scenario: each for each in run(SCENARIOS.values(), len(SCENARIOS))}


@pytest.mark.parametrize("name", SCENARIOS)
def test_nothing_is_lost_and_the_report_agrees_with_the_ledger(results, name):
    result = results[SCENARIOS[name]]
    assert not result.faults, story(result)
