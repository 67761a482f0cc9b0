"""A seed, and the situation that it stands for."""

import random
from dataclasses import dataclass, fields

TRIAL = 5
BACKLOG = 40

QUEUES = {
    "stream": "stream",
    "stream-groups": "stream",
    "list-left": "list",
    "list-right": "list",
    "classic": "rabbitmq",
    "quorum": "rabbitmq",
    "quorum-limited": "rabbitmq",
}
CONSUMERS = (
    "quick",
    "slow",
    "rejects",
    "rejects-late",
    "fails-share",
    "fails-after-trial",
    "hangs",
    "dies",
    "absent",
)
AROUND = ("nothing", "traffic", "failures", "backlog")

# Where failures go, and the ways in which each kind of queue arranges that. A stream has no
# "nowhere": an entry that is acknowledged and leaves no trace is finished, for all anyone can see.
FAILURES = {
    "stream": {
        "source": ("",),
        "another": ("",),
        "retry": ("redelivered", "added-again"),
        "limit": ("trimmed",),
    },
    "list": {
        "source": ("",),
        "another": ("",),
        "retry": ("added-again",),
        "nowhere": ("",),
        "expiry": ("deleted",),
        "limit": ("trimmed",),
    },
    "rabbitmq": {
        "source": ("direct", "fanout", "default-exchange"),
        "another": ("direct", "fanout", "default-exchange"),
        "retry": ("direct", "default-exchange"),
        "broken": ("no-binding", "no-exchange"),
        "nowhere": ("",),
        "expiry": ("direct", "no-path"),
        "limit": ("drop-head", "reject-publish", "full-path"),
    },
}

# By weight. "restore" returns messages to a queue with a consumer; "discard" takes them from where
# they lie dead, and then restores them there. "edit" changes one message, and "reset" many.
ACTIONS = {"requeue": 10, "reset": 2, "edit": 1, "publish": 2, "restore": 2, "discard": 1}
MORE_ACTIONS = {
    "stream": {"claim": 4, "reset": 0},  # A reset needs a JSON body.
    "stream-groups": {"claim": 4, "reset": 0},
    "quorum-limited": {"rotate": 3},
}


@dataclass(frozen=True, kw_only=True)
class Scenario:
    seed: int
    queue: str
    action: str
    consumer: str
    failures: str
    by: str
    around: str
    count: int
    workers: int = 1
    prefetch: int = 1
    operator: str = "waits"  # for the trial; or "continues" it, or asks for "no-trial"
    pending: bool = False  # on a stream: they are pending entries, not a stream of dead letters
    matching: bool = False  # they are selected by a search, from among other dead letters
    to_origin: bool = False
    hands_back: bool = False  # the consumer rejects with requeue, until the delivery limit
    few_rights: bool = False  # only those that the deployment guide lists
    no_trash: bool = False

    @property
    def family(self):
        return QUEUES[self.queue]

    @property
    def window(self):
        """In seconds. RabbitMQ's statistics come late, so it needs more."""
        return 8 if self.family == "rabbitmq" else 4

    @property
    def replays(self):
        return self.action in ("requeue", "reset", "edit")

    @property
    def reaches_consumer(self):
        return self.action not in ("discard", "rotate")

    @property
    def is_limited(self):
        """The broker caps the length of the target."""
        return self.by in ("drop-head", "reject-publish")

    @property
    def destroys(self):
        """A message that fails or expires is in no queue afterwards."""
        if self.family == "list":
            return self.failures == "nowhere"
        return self.failures in ("broken", "nowhere") or self.by in ("no-path", "full-path")

    @property
    def cycles(self):
        """RabbitMQ drops a dead letter that comes full circle without one plain rejection."""
        return self.hands_back and self.failures == "retry"

    def __str__(self):
        chosen = ((each, getattr(self, each.name)) for each in fields(self))
        return " ".join(
            each.name if value is True else f"{each.name}={value}"
            for each, value in chosen
            if value not in ("", each.default)
        )


def draw(seed):
    dice = random.Random(seed)
    queue = dice.choice(list(QUEUES))
    family = QUEUES[queue]
    actions = ACTIONS | MORE_ACTIONS.get(queue, {})
    (action,) = dice.choices(list(actions), list(actions.values()))
    consumer = dice.choice(CONSUMERS)
    failures = dice.choice([each for each in FAILURES[family] if _fits(family, action, each)])
    many = action in ("requeue", "reset")
    operator = dice.choice(["waits"] * 9 + ["no-trial"]) if many else "waits"
    if many and consumer in ("hangs", "slow") and dice.random() < 0.25:
        operator = "continues"
    on_rabbit, limited = family == "rabbitmq", queue == "quorum-limited"
    # Trimming would take pending entries before it reached their copies.
    pending = action in ("claim", "restore") or (failures != "limit" and dice.random() < 0.7)
    return Scenario(
        seed=seed,
        queue=queue,
        action=action,
        consumer=consumer,
        failures=failures,
        by=dice.choice(FAILURES[family][failures]),
        around=dice.choice(AROUND),
        count=_count(dice, action, consumer, many and operator != "no-trial"),
        workers=dice.choice((1, 1, 2, 3)),
        prefetch=dice.choice((1, 3, 20)) if on_rabbit else 1,
        operator=operator,
        pending=family == "stream" and action != "publish" and pending,
        matching=many and not limited and dice.random() < 0.25,
        to_origin=on_rabbit and many and dice.random() < 0.4,
        hands_back=limited and dice.random() < 0.5,
        few_rights=on_rabbit and dice.random() < 0.12,
        no_trash=on_rabbit and not limited and action == "requeue" and dice.random() < 0.06,
    )


def _fits(family, action, failures):
    """Messages cannot be discarded and restored where they expire or are trimmed first."""
    removes = {"rabbitmq": "expiry", "stream": "limit"}.get(family)
    return action not in ("restore", "discard") or failures != removes


def _count(dice, action, consumer, has_trial):
    if action == "edit":
        return 1
    if not has_trial:
        return dice.choice((3, 6) if consumer == "rejects-late" else (3, 8, 14))
    if consumer == "fails-after-trial":
        return 200
    return dice.choice(
        (4, 12, 20, 20) if consumer in ("slow", "rejects-late") else (4, 12, 40, 150)
    )
