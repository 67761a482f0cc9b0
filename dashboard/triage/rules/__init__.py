"""Every rule. A rule is a subclass of `Symptom`: `detect` judges, and `describe` words."""

from dashboard.model.snapshot import SEVERITY_RANK, LiveFinding, Symptom
from dashboard.triage.backlog import BacklogSymptom
from dashboard.triage.rules import broker, loss, stuck, waiting

# Where one subject has several findings, the first of these is most likely the cause of the rest.
RULES: tuple[type[Symptom], ...] = (
    broker.InternalError,
    broker.Unreachable,
    broker.Alarm,
    loss.Lost,
    loss.DeadEnd,
    stuck.Poison,
    stuck.StuckGroupConsumer,
    stuck.StuckSubscriber,
    loss.NearLimit,
    loss.NearTrimming,
    broker.NearMemoryLimit,
    waiting.NoConsumer,
    waiting.NoSubscriber,
    loss.DeadLetters,
    waiting.FallingBehind,
    waiting.PriorityDefeated,
    broker.EvictionRisk,
)
NEED_WATCHING = tuple(dict.fromkeys(rule.code for rule in RULES if rule.needs_watching))
_CAUSE_RANK = {rule.code: rank for rank, rule in enumerate(RULES)}
_FOR_BACKLOGS = [rule for rule in RULES if issubclass(rule, BacklogSymptom)]
QUEUE_CHECKS = [rule.detect for rule in _FOR_BACKLOGS if rule.applies_to != "groups"]
GROUP_CHECKS = [rule.detect for rule in _FOR_BACKLOGS if rule.applies_to != "queues"]
BROKER_CHECKS = [rule.detect for rule in RULES if issubclass(rule, broker.BrokerSymptom)]


def worst_first(finding: LiveFinding) -> tuple[bool, int, int]:
    return finding.silence is not None, -SEVERITY_RANK[finding.severity], _CAUSE_RANK[finding.code]
