"""Every pair of job and fault that applies, by the test file that plays it."""

from itertools import product

from tests.faults import faults, rabbit_jobs, redis_jobs

_BETWEEN_WRITES = [
    faults.losing(each, "requests") for each in (faults.QUEUEDECK_KILLED, faults.CUT)
]

PAIRS = {
    "redis": [*product(redis_jobs.IN_ONE_SLOT, faults.DIRECT)],
    "cluster": [*product(redis_jobs.IN_ONE_SLOT, faults.CLUSTER[-1:])],
    "across slots": [*product(redis_jobs.ACROSS_SLOTS, [*faults.CLUSTER[-1:], *_BETWEEN_WRITES])],
    "rabbitmq": [*product(rabbit_jobs.WINDOWED[:-1], faults.DIRECT)],
    "rabbitmq, one at a time": [*product(rabbit_jobs.ONE_AT_A_TIME, faults.DIRECT)],
}
