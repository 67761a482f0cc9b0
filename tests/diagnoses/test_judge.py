"""The judge, on records that are made up to be right or wrong."""

from dataclasses import replace

import pytest

from tests.diagnoses import report
from tests.diagnoses.judge import failed_gates, judge
from tests.diagnoses.ledger import Problem, Record, Settled, Told

PROBLEM = Problem("jobs", "no-consumer", 100, 400, frozenset({1, 2}), ("resolved",))
TOLD = Told("jobs", "no-consumer", "", 220, 450, "resolved", notices=["opened", "cleared"])
FINISHED, DROPPED, DISCARDED = (Settled(f, 420) for f in ("finished", "dropped", "discarded"))


def verdict(*others, problem=PROBLEM, second=FINISHED, **told):
    """`second` is the fate of the second of the problem's two messages."""
    fates = {1: FINISHED, 2: second} if second else {1: FINISHED}
    return judge(Record(1, "stop", "list", problem, fates, [replace(TOLD, **told), *others]))


def look_alike(*told):
    return judge(Record(2, "burst", "list", told=list(told)))


def test_a_true_story_is_clean():
    assert verdict().is_clean
    assert verdict().has_exact_ending


@pytest.mark.parametrize(
    ("told", "miss"),
    [
        ({"opened_at": 340}, None),
        ({"opened_at": 342}, "it opened after 242 s"),
        ({"opened_at": 90}, "it never opened"),
        ({"subject": "other"}, "it never opened"),
        ({"cause": "falling-behind"}, "it opened as falling-behind"),
    ],
)
def test_it_must_open_in_time_with_the_right_cause(told, miss):
    assert verdict(**told).miss == miss


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ({"ending": "recovered", "ended_at": 398}, "recovered while the problem stood"),
        ({"problem": replace(PROBLEM, over_at=None)}, "resolved while the problem stood"),
        ({"second": None}, "resolved, with 1 of 2 unfinished"),
        ({"second": Settled("finished", 452)}, "resolved, with 1 of 2 unfinished"),
        ({"second": DROPPED}, "resolved, with 1 of 2 dropped"),
        ({"second": DISCARDED}, "resolved, with 1 of 2 discarded"),
        ({"ending": "vanished"}, "vanished, though nothing was dropped"),
        ({"ending": "vanished", "second": DISCARDED}, "vanished, though nothing was dropped"),
        ({"ending": "discarded", "second": DROPPED}, "discarded, though no job discarded anything"),
        ({"ending": "dismissed"}, "dismissed, though nobody dismissed it"),
        ({"ending": "vanished", "second": DROPPED}, None),
        ({"ending": "discarded", "second": DISCARDED}, None),
        ({"ending": "recovered", "second": DROPPED}, None),
        ({"ending": None, "ended_at": None, "second": None}, None),
    ],
)
def test_an_ending_must_be_true(case, why):
    assert verdict(**case).false_endings == ([why] if why else [])


def test_a_second_incident_is_judged_too():
    both = verdict(replace(TOLD, opened_at=300, ending="vanished"))
    assert both.false_endings == ["vanished, though nothing was dropped"]
    assert not both.was_announced_once


@pytest.mark.parametrize(
    ("notices", "is_once"),
    [
        (["opened", "worsened", "cleared"], True),
        (["opened"], False),
        (["opened", "opened", "cleared"], False),
        ([], False),
    ],
)
def test_it_is_announced_once(notices, is_once):
    assert verdict(notices=notices).was_announced_once == is_once


@pytest.mark.parametrize(("second", "is_extra"), [(DROPPED, False), (FINISHED, True)])
def test_a_true_loss_may_be_a_second_incident(second, is_extra):
    lost = replace(TOLD, cause="lost", opened_at=420, ended_at=None, ending=None)
    assert bool(verdict(lost, second=second, ending="recovered").extra) == is_extra


def test_an_incident_that_the_webhook_never_heard_of_is_missed():
    assert verdict(notices=[]).miss == "it was never announced"


@pytest.mark.parametrize(
    ("misses", "false_endings", "alarms", "failed"),
    [(10, 0, 2, ""), (11, 0, 2, "Under 95%"), (0, 1, 0, "An incident"), (0, 0, 3, "Over 1%")],
)
def test_the_gates(misses, false_endings, alarms, failed):
    wrong = [verdict(cause="poison")] * misses + [verdict(second=DROPPED)] * false_endings
    verdicts = [*wrong, *[verdict()] * (200 - len(wrong))]
    verdicts += [look_alike(TOLD)] * alarms + [look_alike()] * (200 - alarms)
    assert [each.startswith(failed) for each in failed_gates(verdicts)] == [True] * bool(failed)


def test_a_script_that_broke_fails_the_run():
    assert failed_gates([judge(Record(2, "burst", "list", error="KeyError"))])


def test_the_tables_count_what_was_judged():
    verdicts = [verdict(), verdict(ending="recovered", cause="poison"), look_alike(TOLD)]
    lines = report.tables(verdicts).splitlines()
    assert "| Stop | 2 | 1 | 120 s | 0 | 1 | 1 | 0 | 2 |" in lines
    assert "| Burst | 1 | 1 |" in lines
