"""All the rules for one backlog."""

from dashboard.model.snapshot import Code
from dashboard.triage import backlog, consumers
from dashboard.triage.case import Case, Suspicion

NEED_TIME: tuple[Code, ...] = (
    "consumer-stuck",
    "no-consumer",
    "falling-behind",
    "priority-defeated",
)

_FOR_ALL = (consumers.consumer_stuck, consumers.no_consumer, backlog.falling_behind)
_FOR_GROUPS = (*_FOR_ALL, consumers.poison, backlog.lost, backlog.near_trimming)
_FOR_QUEUES = (
    *_FOR_ALL,
    consumers.priority_defeated,
    backlog.dead_letters,
    backlog.dead_end,
    backlog.near_limit,
)


def suspect(case: Case) -> list[Suspicion]:
    return [found for rule in (_FOR_GROUPS if case.group else _FOR_QUEUES) for found in rule(case)]
