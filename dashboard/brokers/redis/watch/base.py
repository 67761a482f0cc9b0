"""What the watches of all kinds of Redis queue share."""

import re
from typing import Any

from dashboard.brokers.frameworks import FRAMEWORKS
from dashboard.brokers.redis.deployment import Deployment
from dashboard.brokers.redis.node import Command
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.queue import Queue

_REDIS_OWN = rb"^__(sentinel|keyspace@\d+|keyevent@\d+)__:"
# Keys and channels that are never shown as queues.
BOOKKEEPING = re.compile(
    b"|".join([_REDIS_OWN, *filter(None, (each.bookkeeping_keys for each in FRAMEWORKS))])
)
_ENTRIES_COUNTED_PER_POLL = 200_000


class Poll:
    """What every watch needs to know about the poll under way."""

    def __init__(self, deployment: Deployment, replica: bool = False):
        self.clock = deployment.clock
        self.now = self.clock.local.now()
        self.read_script = deployment.read_script
        self.replica = replica
        self.entries_left: float = _ENTRIES_COUNTED_PER_POLL


class Watch:
    """One queue. While the replies to its probe stay the same, it costs nothing more."""

    def __init__(self, template: Queue) -> None:
        self.template = template  # who it is, without figures
        self.queue: Queue | None = None  # None once it is gone
        self.probe: list[Command] = []
        self.seen: list[Any] | None = None
        self.due = 0.0  # when to update it even if nothing seems to have changed

    def update(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        raise NotImplementedError
