"""Moves between two nodes of a Redis Cluster."""

import pytest

from tests.faults.rounds import play, rounds


@pytest.mark.parametrize(("seed", "job", "fault"), rounds("across slots"))
def test_nothing_is_lost_or_misreported(new_cluster, tmp_path, record_property, seed, job, fault):
    play(new_cluster, tmp_path, record_property, seed, job, fault)
