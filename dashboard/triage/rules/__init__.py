"""Every subclass of `Symptom` in this package is a rule: `detect` judges, and `describe` words."""

from importlib import import_module
from pkgutil import iter_modules

from dashboard.model.finding import CAUSE_RANK, SEVERITY_RANK, LiveFinding, Symptom
from dashboard.triage.backlog import BacklogSymptom
from dashboard.triage.rules import broker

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
QUEUE_CHECKS = [rule.detect for rule in _FOR_BACKLOGS if rule.applies_to in ("queues", "both")]
GROUP_CHECKS = [rule.detect for rule in _FOR_BACKLOGS if rule.applies_to in ("groups", "both")]
WHOLE_CHECKS = [rule.detect for rule in _FOR_BACKLOGS if rule.applies_to == "whole"]
BROKER_CHECKS = [rule.detect for rule in RULES if issubclass(rule, broker.BrokerSymptom)]


def worst_first(finding: LiveFinding) -> tuple[bool, int, int]:
    return finding.silence is not None, -SEVERITY_RANK[finding.severity], CAUSE_RANK[finding.code]
