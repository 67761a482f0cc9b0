"""From suspicions to findings that keep their identity and do not flap."""

from msgspec import Struct

from dashboard.model.names import stable_id
from dashboard.model.snapshot import SEVERITY_RANK, Code, Finding, Severity
from dashboard.triage.case import LONG, Suspicion

# Where one subject has several findings, the first of these is most likely the cause of the rest.
CAUSES: tuple[Code, ...] = (
    *("broker-unreachable", "broker-alarm", "lost", "dead-end", "poison", "consumer-stuck"),
    *("near-limit", "no-consumer", "dead-letters", "falling-behind"),
    *("priority-defeated", "eviction-risk"),
)
_CAUSE_RANK = {code: rank for rank, code in enumerate(CAUSES)}
Key = tuple[Code, str | None, str | None]  # code, group, consumer


class Subject(Struct, frozen=True):
    broker: str
    queue: str | None
    name: str


class Standing(Struct, frozen=True, gc=False):
    finding: Finding
    seen_at: float  # when the rule last found it so
    level: int | None = None

    @property
    def is_open(self) -> bool:
        return self.finding.severity != "info"


def weigh(
    subject: Subject,
    suspicions: dict[Key, Suspicion],
    before: dict[Key, Standing],
    undecided: dict[Key, Finding],
    seconds: float,
    now: float,
    was_acted_on: bool,
) -> dict[Key, Standing]:
    """`undecided`: findings that were open before a break in watching, which any hint reopens."""
    after = {}
    # What a job has just fixed is not about to come back, and its remedy must not linger.
    for key, standing in () if was_acted_on else before.items():
        # Growth comes and goes by nature, so it has to stay away for longer.
        hold = seconds / 2 if key[0] == "falling-behind" else min(seconds / 3, 10)
        if standing.is_open and standing.level is None and now - standing.seen_at < hold:
            after[key] = standing
    for key, suspicion in suspicions.items():
        earlier = before[key].finding if key in before else undecided.get(key)
        was_open = earlier is not None and earlier.severity != "info"
        since = suspicion.since or now
        if earlier and (was_open or suspicion.since is None):
            since = min(since, earlier.since)
        proven = now - since >= seconds if suspicion.proven is None else suspicion.proven
        severity: Severity = "info"
        if proven or key in undecided:
            was_critical = earlier is not None and earlier.severity == "critical"
            critical = suspicion.urgent or was_critical or now - since >= LONG * seconds
            severity = "critical" if critical else "warning"
        elif key in after:
            continue
        finding = Finding(
            id=earlier.id
            if earlier
            else stable_id(subject.queue or subject.broker, *map(str, key)),
            code=suspicion.code,
            severity=severity,
            summary=suspicion.summary,
            next_step=suspicion.next_step,
            since=since,
            broker=subject.broker,
            queue=subject.queue,
            subject=subject.name if key[1] is None else f"{subject.name} › {key[1]}",
            group=key[1],
            consumer=key[2],
            evidence=suspicion.evidence,
            remedy=suspicion.remedy,
            dismissible=suspicion.level is not None,
        )
        after[key] = Standing(finding, now, suspicion.level)
    return after


def worst_first(finding: Finding) -> int:
    silenced = 100 if finding.silence else 0
    return silenced - 20 * SEVERITY_RANK[finding.severity] + _CAUSE_RANK[finding.code]
