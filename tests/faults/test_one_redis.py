"""One Redis that writes every change to disk."""

import pytest

from tests.faults import sites
from tests.faults.rounds import play, rounds


@pytest.mark.parametrize(("seed", "job", "fault"), rounds("redis"))
def test_nothing_is_lost_or_misreported(tmp_path, record_property, seed, job, fault):
    play(sites.OneRedis, tmp_path, record_property, seed, job, fault)
