"""A small fleet. `python -m tests.diagnoses --seed 1 --only N` tells one scenario's story."""

import pytest

from tests.diagnoses import report
from tests.diagnoses.incidents import INCIDENTS
from tests.diagnoses.judge import judge
from tests.diagnoses.look_alikes import LOOK_ALIKES
from tests.diagnoses.play import play, scenario

SEED = 1
INCIDENT_NUMBERS = (1, 5, 7, 13, 17, 21, 25, 29, 41, 47, 51, 55, 59, 61, 65, 69, 73, 79)
LOOK_ALIKE_NUMBERS = (4, 10, 16, 20, 28, 30, 44, 54, 62, 66, 74, 76, 80, 86, 88, 90)
NUMBERS = (*INCIDENT_NUMBERS, *LOOK_ALIKE_NUMBERS)


@pytest.fixture(scope="module")
def verdicts():
    return {record.number: judge(record) for record in play(SEED, NUMBERS)}


@pytest.mark.parametrize("number", INCIDENT_NUMBERS)
def test_an_incident_is_told_once_and_truly_from_its_cause_to_its_ending(verdicts, number):
    verdict = verdicts[number]
    assert verdict.is_clean, report.story(verdict)
    assert verdict.incident.ending, report.story(verdict)


@pytest.mark.parametrize("number", LOOK_ALIKE_NUMBERS)
def test_a_look_alike_opens_nothing(verdicts, number):
    assert verdicts[number].is_clean, report.story(verdicts[number])


def test_the_sample_has_every_script_and_every_kind_of_queue():
    for column in (0, 1):
        every = {each[column] for each in (*INCIDENTS, *LOOK_ALIKES)}
        assert {scenario(number)[column] for number in NUMBERS} == every
