"""Rules about a broker as a whole."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.finding import Symptom, Wording
from dashboard.model.reading import BrokerFacts, Reading
from dashboard.model.wording import byte_size

_NEAR_MEMORY_LIMIT = 0.9


class Unreachable(Symptom, frozen=True):
    code = "broker-unreachable"
    reason: str

    def describe(self) -> Wording:
        advice = "Check the broker, the network and the URL. Its figures are the last ones read."
        return Wording(self.reason, advice)


class InternalError(Symptom, frozen=True):
    code = "internal-error"
    exception: str

    def describe(self) -> Wording:
        return Wording(
            f"Queuedeck itself failed while watching it ({self.exception}). Its log says more.",
            "The broker may be healthy. Watch it by other means, and report the log's traceback.",
        )


class BrokerSymptom(Symptom, frozen=True):
    facts: BrokerFacts

    @classmethod
    def detect(cls, reading: Reading) -> Iterator[Self]:
        raise NotImplementedError


class Alarm(BrokerSymptom, frozen=True):
    code = "broker-alarm"

    @classmethod
    def detect(cls, reading: Reading) -> Iterator[Self]:
        if reading.facts.alarms:
            yield cls(reading.facts, urgent=True)

    def describe(self) -> Wording:
        return Wording(
            f"Alarm: {'; '.join(self.facts.alarms or ())}.",
            "Free memory or disk space, or bring the node back, before anything else.",
        )


class EvictionRisk(BrokerSymptom, frozen=True):
    code = "eviction-risk"

    @classmethod
    def detect(cls, reading: Reading) -> Iterator[Self]:
        if reading.facts.evicts_queues and reading.queues:
            yield cls(reading.facts, urgent=_is_nearly_full(reading.facts))

    def describe(self) -> Wording:
        return Wording(
            f"When memory is full, {self.facts.evicts_queues} can delete a whole queue.",
            "Set maxmemory-policy to noeviction, or keep queues apart from the cache.",
            [_memory_use(self.facts)],
        )


class NearMemoryLimit(BrokerSymptom, frozen=True):
    code = "near-limit"

    @classmethod
    def detect(cls, reading: Reading) -> Iterator[Self]:
        facts = reading.facts
        if _is_nearly_full(facts) and not facts.evicts_queues and not facts.alarms:
            yield cls(facts)

    def describe(self) -> Wording:
        return Wording(
            f"Memory is nearly full, and then writes are refused. {_memory_use(self.facts)}",
            "Trim streams, drain lists, or raise maxmemory.",
        )


def _is_nearly_full(facts: BrokerFacts) -> bool:
    used, limit = facts.memory_bytes, facts.memory_limit_bytes
    return used is not None and limit is not None and used >= _NEAR_MEMORY_LIMIT * limit


def _memory_use(facts: BrokerFacts) -> str:
    used, limit = facts.memory_bytes or 0, facts.memory_limit_bytes or 0
    return f"It uses {byte_size(used)} of {byte_size(limit)}."
