"""One Redis that comes back from a snapshot taken before the job."""

import pytest

from tests.faults import sites
from tests.faults.rounds import play, rounds


@pytest.mark.parametrize(("seed", "job", "fault"), rounds("snapshot"))
def test_nothing_is_lost_or_misreported(tmp_path, record_property, seed, job, fault):
    play(sites.Snapshotted, tmp_path, record_property, seed, job, fault)
