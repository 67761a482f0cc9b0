"""Job frameworks' tasks. With FAULT_ROUNDS set, every pair of job and fault is played once."""

import os

import pytest

from tests.faults import faults, sites
from tests.faults.rounds import play
from tests.faults.task_jobs import JOBS

FAULTS = [
    *((sites.OneRedis, fault) for fault in faults.DIRECT),
    (sites.Snapshotted, faults.OLDER_SNAPSHOT),
    *((sites.Sentinel, fault) for fault in faults.SENTINEL),
]
ROUNDS = [
    pytest.param(site, seed, job, fault, id=f"{seed} {job.name}, {fault.name}")
    for seed, (job, (site, fault)) in enumerate((job, each) for job in JOBS for each in FAULTS)
]
QUICK = (21, 47, 87, 109, 142)  # each framework, kind of job and kind of site


@pytest.mark.parametrize(
    ("site", "seed", "job", "fault"),
    ROUNDS if "FAULT_ROUNDS" in os.environ else [ROUNDS[seed] for seed in QUICK],
)
def test_nothing_is_lost_or_misreported(tmp_path, record_property, site, seed, job, fault):
    play(site, tmp_path, record_property, seed, job, fault)
