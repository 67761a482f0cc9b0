"""A master and its replica, under Sentinel."""

import pytest

from tests.faults import sites
from tests.faults.rounds import play, rounds


@pytest.mark.parametrize(("seed", "job", "fault"), rounds("sentinel"))
def test_nothing_is_lost_or_misreported(tmp_path, record_property, seed, job, fault):
    play(sites.Sentinel, tmp_path, record_property, seed, job, fault)
