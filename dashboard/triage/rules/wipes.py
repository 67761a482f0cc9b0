"""The rule about messages that a broker has dropped by itself."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.finding import Wording
from dashboard.model.reading import Loss, LossCause, Reading
from dashboard.model.wording import counted, listed
from dashboard.triage.rules.broker import BrokerSymptom

_LISTED = 10
# What happened, and what keeps it from happening again.
_CAUSES: dict[LossCause, tuple[str, str]] = {
    "restart": (
        "when the server was restarted or replaced without its latest data",
        "Turn on appendonly, on a disk that lasts; with replicas, set min-replicas-to-write.",
    ),
    "transient": (
        "when the broker restarted, as they were not kept on disk",
        "Declare the queues durable, and publish with delivery_mode 2.",
    ),
    "flush": ("when their database was flushed", "Take FLUSHDB and FLUSHALL out of users' ACLs."),
    "eviction": (
        "when their queue was evicted to free memory",
        "Set maxmemory-policy to noeviction, or keep queues apart from the cache.",
    ),
    "expiry": ("when their queue's key expired", "Stop setting a TTL on the key."),
}


class Wiped(BrokerSymptom, frozen=True):
    code = "lost"
    loss: Loss

    @classmethod
    def detect(cls, reading: Reading) -> Iterator[Self]:
        if loss := reading.hazards.loss:
            count = sum(loss.counts.values())
            total = loss.earlier + count
            yield cls(reading.facts, loss, urgent=True, affected=count, dismissible_at=total)

    def describe(self) -> Wording:
        loss, count = self.loss, self.affected or 0
        names = sorted(loss.counts, key=lambda name: (-loss.counts[name], name))
        evidence = [f"{name}: at least {loss.counts[name]:,}." for name in names[:_LISTED]]
        if rest := names[_LISTED:]:
            others = sum(loss.counts[name] for name in rest)
            evidence.append(f"{counted(len(rest), 'other queue')}: at least {others:,}.")
        if (earlier := loss.earlier - self.dismissed) > 0:
            evidence.append(f"Earlier losses on this broker took at least {earlier:,} more.")
        elif earlier < 0:
            evidence.append(f"That includes {-earlier:,} from a loss that was dismissed.")
        if loss.cause in ("restart", "transient"):
            evidence.append(
                "Consumers that began or sped up after the last poll may have taken some."
            )
        when, prevention = _CAUSES[loss.cause]
        return Wording(
            f"At least {counted(count, 'message was', 'messages were')} lost from "
            f"{listed(names)} {when}.",
            f"Send them again from their source, and dismiss. {prevention}",
            evidence,
        )
