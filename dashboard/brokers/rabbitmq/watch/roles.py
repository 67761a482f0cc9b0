"""What each queue is for: work, a delay, dead letters, or a framework's own business."""

import re

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.frameworks import FRAMEWORKS
from dashboard.brokers.rabbitmq.watch.topology import Reach, Topology, display_name
from dashboard.model.names import queue_id
from dashboard.model.queue import Role
from dashboard.model.routing import QueuePolicy

_BOOKKEEPING = re.compile(
    "|".join(["^aliveness-test$", *filter(None, (each.bookkeeping_queues for each in FRAMEWORKS))])
)
DEAD_LETTER_NAME = re.compile(
    r"(^|[._:-])(dlq|dead|dead.?letters?|errors?|failed|parking.?lot)$", re.I
)


class QueueProfile(Struct):
    """What is known of one queue when roles are given out."""

    policy: QueuePolicy
    consumed: bool | None  # ever seen with a consumer or an acknowledgement; None: too new to tell
    configured: Role | None
    role: Role | None = None


def assign_roles(
    broker: str, vhost: str, queues: dict[str, QueueProfile], topology: Topology
) -> None:
    """Sets each role, and fills in where each policy's dead letters go."""
    names = set(queues)
    reaches: dict[tuple[str, str | None], Reach] = {}
    gets_failures: dict[str, bool] = {}  # True if certainly, False if possibly
    for name, queue in queues.items():
        exchange, key = queue.policy.dead_letter_exchange, queue.policy.dead_letter_key
        reach = None
        if exchange is not None:
            if (exchange, key) not in reaches:
                reaches[exchange, key] = topology.reach(display_name(exchange), key, names)
            reach = reaches[exchange, key]
            ids = tuple(queue_id(broker, vhost, "rabbitmq", each) for each in reach.queues[:20])
            queue.policy = replace(
                queue.policy,
                dead_letter_queues=ids,
                dead_letters_certain=reach.certain and bool(ids or reach.dead_end),
                dead_end=reach.dead_end,
            )
        queue.role = queue.configured or _own_role(name, queue, reach, queues)
        if reach and queue.role != "delay" and queue.consumed is not None:
            gets_failures |= {
                each: reach.certain or gets_failures.get(each, False)
                for each in reach.queues
                if each != name
            }
    for name, queue in queues.items():
        if queue.role is None and queue.consumed is not None:
            likely = not queue.consumed and (name in gets_failures or DEAD_LETTER_NAME.search(name))
            queue.role = "dead-letter" if gets_failures.get(name) or likely else "work"


def _own_role(
    name: str, queue: QueueProfile, reach: Reach | None, queues: dict[str, QueueProfile]
) -> Role | None:
    policy = queue.policy
    if policy.type == "stream":
        return "log"
    if _BOOKKEEPING.search(name):
        return "bookkeeping"
    if reach and queue.consumed is False:
        feeds_work = any(queues[each].consumed for each in reach.queues if each in queues)
        if policy.ttl_ms is not None or (feeds_work and not DEAD_LETTER_NAME.search(name)):
            return "delay"
    return None
