"""Made-up readings, played through the rules with an injected clock. The window is 60 s."""

from itertools import chain

from dashboard.model.details import (
    AmqpDetails,
    ChannelDetails,
    Consumer,
    Group,
    ListDetails,
    Schedule,
    StreamDetails,
)
from dashboard.model.finding import Symptom
from dashboard.model.queue import Figures, Queue
from dashboard.model.reading import BrokerFacts, Reading
from dashboard.model.routing import QueuePolicy
from dashboard.model.settings import Settings
from dashboard.monitor.evaluator import Evaluator
from dashboard.monitor.findings import FindingTracker
from dashboard.triage.rules import worst_first

START = 1_800_000_000
CAN = frozenset({"requeue", "claim", "requeue-to-origin"})
DETAILS = {
    "stream": StreamDetails,
    "list": ListDetails,
    "schedule": Schedule,
    "channel": ChannelDetails,
    "rabbitmq": AmqpDetails,
}


def queue(kind, ready=0, **fields):
    fields = {"name": "jobs", "length": ready, "ready": ready, "can": CAN} | fields

    def build(struct):
        return struct(**{n: fields.pop(n) for n in struct.__struct_fields__ if n in fields})

    figures, details = build(Figures), build(DETAILS[kind])
    return Queue(
        id="q", broker="main", scope="0", kind=kind, figures=figures, details=details, **fields
    )


def stream(lag=0, consumers=(), position=0, others=0, **fields):
    pending = sum(each.pending for each in consumers)
    own = Group(
        name="g",
        lag=lag,
        lag_exact=True,
        pending=pending,
        position=f"{position}-0",
        consumers=consumers,
        **fields,
    )
    idle = Group(name="other", lag=0, lag_exact=True, pending=0, position="0-0")
    return queue("stream", lag, groups=(own, *[idle] * others), in_flight=pending)


def holder(since, pending=3, name="w", **moments):
    moments = {"seen_at": since, "received_at": since} | moments
    at = {key: START + value for key, value in moments.items()}
    return Consumer(name=name, pending=pending, held_since=START + since if pending else None, **at)


def rabbit(ready=0, role="work", consumers=0, in_flight=0, policy=None, **fields):
    settings = QueuePolicy(type="classic", **policy or {})
    return queue(
        "rabbitmq",
        ready,
        role=role,
        consumers=consumers,
        in_flight=in_flight,
        policy=settings,
        length=ready + in_flight,
        **fields,
    )


class Play:
    def __init__(self, memory, **settings):
        self.findings = FindingTracker(memory)
        self.evaluator = Evaluator(
            "main", Settings(stale_after=60, **settings), memory, self.findings
        )
        self.second = -2

    def until(self, end, state):
        while self.second < end:
            self.second += 2
            now, seen = START + self.second, state(self.second)
            if isinstance(seen, Symptom):
                self.evaluator.note_failed_poll(seen, now)
            else:
                facts, one = (
                    (seen, queue("list"))
                    if isinstance(seen, BrokerFacts)
                    else (BrokerFacts(), seen)
                )
                self.evaluator.evaluate(Reading(facts=facts, queues={"q": one}), now)
        return tuple(sorted(chain(*self.findings.by_queue.values()), key=worst_first))
