"""Every subclass of `Symptom` in this package is a rule: `detect` judges, `describe` explains."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from dashboard.model.finding import CAUSE_RANK, SEVERITY_RANK, LiveFinding, Symptom
from dashboard.model.queue import Queue
from dashboard.model.settings import QueueRule
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules import broker
from dashboard.triage.window import Window

_MODULES = [import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__)]
RULES: list[type[Symptom]] = [
    rule
    for module in _MODULES
    for rule in vars(module).values()
    if isinstance(rule, type) and issubclass(rule, Symptom)
    if rule.__module__ == module.__name__ and not rule.__subclasses__()
]
RULES.sort(key=lambda rule: CAUSE_RANK[rule.code])
NEED_WATCHING = tuple(dict.fromkeys(rule.code for rule in RULES if rule.needs_watching))
_FOR_BACKLOGS = [rule for rule in RULES if issubclass(rule, BacklogSymptom)]
BROKER_CHECKS = [rule.detect for rule in RULES if issubclass(rule, broker.BrokerSymptom)]
Checks = list[Callable[[Backlog, Window | None], Iterator[BacklogSymptom]]]


def checks_for(queue: Queue, settings: QueueRule) -> tuple[Checks, Checks]:
    """Those for the queue itself, and those for each of its groups."""
    has_limits = bool(settings.max_age or settings.min_rate) or settings.max_depth is not None
    has = bool(queue.groups), queue.policy is not None, queue.tasks is not None, has_limits
    return _checks(*has)


@cache
def _checks(groups: bool, policy: bool, tasks: bool, limits: bool) -> tuple[Checks, Checks]:
    has = {None: True, "policy": policy, "tasks": tasks, "limits": limits}

    def those(*subjects: str) -> Checks:
        chosen = (rule for rule in _FOR_BACKLOGS if rule.applies_to in subjects)
        return [rule.detect for rule in chosen if has[rule.needs]]

    return those("whole") + ([] if groups else those("queues", "both")), those("groups", "both")


def worst_first(finding: LiveFinding) -> tuple[bool, int, int]:
    return finding.silence is not None, -SEVERITY_RANK[finding.severity], CAUSE_RANK[finding.code]
