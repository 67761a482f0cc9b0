"""Every pair of job and fault that applies, by the test file that plays it."""

from dataclasses import replace
from itertools import product

from tests.faults import faults, rabbit_jobs, redis_jobs

_BETWEEN_WRITES = [
    faults.losing(each, "requests") for each in (faults.QUEUEDECK_KILLED, faults.CUT)
]
_IN_TRIAL = [
    replace(each, circumstance="in the trial") for each in (faults.QUEUEDECK_KILLED, faults.CUT)
]

PAIRS = {
    "redis": [
        *product(redis_jobs.IN_ONE_SLOT, faults.DIRECT),
        *product(redis_jobs.TRIALS, _IN_TRIAL[:1]),
    ],
    "snapshot": [*product(redis_jobs.IN_ONE_SLOT, [faults.OLDER_SNAPSHOT])],
    "sentinel": [*product(redis_jobs.IN_ONE_SLOT, faults.SENTINEL)],
    "cluster": [*product(redis_jobs.IN_ONE_SLOT, faults.CLUSTER)],
    "across slots": [*product(redis_jobs.ACROSS_SLOTS, [*faults.CLUSTER, *_BETWEEN_WRITES])],
    "rabbitmq": [*product(rabbit_jobs.WINDOWED, faults.DIRECT)],
    "rabbitmq, one at a time": [
        *product(rabbit_jobs.ONE_AT_A_TIME, faults.DIRECT),
        *product(rabbit_jobs.TRIALS, _IN_TRIAL),
    ],
}
