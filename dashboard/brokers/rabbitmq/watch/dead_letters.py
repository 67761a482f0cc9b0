"""Where each queue's dead letters go, in one virtual host."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from dashboard.brokers.rabbitmq.watch.roles import QueueProfile
from dashboard.brokers.rabbitmq.watch.topology import Reach, Topology, display_name
from dashboard.model.names import queue_id
from dashboard.model.wording import listed

_LISTED = 20
_MAX_HOPS = 10
_Route = tuple[str, str | None]  # an exchange, and the key that replaces the message's own


class DeadLetterMap:
    def __init__(self, queues: dict[str, QueueProfile], topology: Topology) -> None:
        """Sets each queue's `reach`, on which roles depend."""
        self.ways_back: dict[str, dict[str, bool]] = {}  # see `Topology.routes`
        self._queues, self._topology = queues, topology
        self._senders: dict[_Route, list[str]] = defaultdict(list)
        for name, queue in queues.items():
            if (exchange := queue.policy.dead_letter_exchange) is not None:
                self._senders[display_name(exchange), queue.policy.dead_letter_key].append(name)
        names = set(queues)
        self._reaches = {route: topology.reach(*route, names) for route in self._senders}
        self._routes_to: dict[str, list[_Route]] = defaultdict(list)
        for route, reach in self._reaches.items():
            for name in self._senders[route]:
                queues[name].reach = reach
            for name in reach.queues:
                self._routes_to[name].append(route)
        for name in self._senders.get(("", None), ()):
            keys = self._keys_in(name)
            back = {each: keys[each] for each in keys if each in queues and each != name}
            self.ways_back[name], queues[name].reach = back, Reach(tuple(back), False)

    def fill_in(self, broker: str, vhost: str, losing: Mapping[str, bool]) -> None:
        """Completes each policy, once the roles are known.

        `losing`: the queues that were seen to give messages up, and whether those were also seen
        to arrive nowhere.
        """
        queues, shared = self._queues, dict[int, tuple[tuple[str, ...], bool]]()
        for name, queue in queues.items():
            if (reach := queue.reach) is None:
                continue
            if id(reach) not in shared:
                ids = (queue_id(broker, vhost, "rabbitmq", n) for n in reach.queues[:_LISTED])
                onward = (queues[each] for each in reach.queues if each in queues)
                is_parked = any(q.role == "dead-letter" and not q.consumers for q in onward)
                shared[id(reach)] = tuple(ids), is_parked
            (reached, is_parked), dead_end = shared[id(reach)], reach.dead_end
            loop = self._loop_from(name) if queue.role == "delay" else None
            # Of several, one may be a work queue whose consumer the statistics do not show yet.
            loop = loop if loop and (len(loop) == 1 or name in losing) else None
            if loop:
                dead_end = f"they go round {listed(loop)}, and RabbitMQ drops such a cycle"
            elif name in losing and not dead_end and self._has_no_way(name, losing[name]):
                through = queue.policy.dead_letter_exchange or "the default exchange"
                dead_end = f"they keep their own keys, which {display_name(through)} does not route"
            queue.policy = replace(
                queue.policy,
                dead_letter_queues=() if dead_end else reached,
                dead_letters_certain=bool(dead_end) or (reach.certain and bool(reached)),
                dead_end=dead_end,
                dead_letters_loop=bool(loop),
                dead_letters_parked=is_parked and not dead_end,
            )

    def possible_targets(self, name: str) -> tuple[str, ...] | None:
        """All the queues that its dead letters can reach, or None if they could reach any."""
        reach = self._queues[name].reach
        if name in self.ways_back and not self._topology.exact_keys_to(name)[1]:
            return None
        return reach.queues if reach and (reach.queues or name in self.ways_back) else None

    def requeue_obstacle(self, name: str) -> str | None:
        """Why no queue that fails into this one would take all its messages back."""
        count, full = self._queues[name].ready, []
        for origin in (n for route in self._routes_to.get(name, ()) for n in self._senders[route]):
            queue = self._queues[origin]
            policy = queue.policy
            is_full = policy.max_length is not None and queue.ready + count > policy.max_length
            if not (policy.ttl_ms == 0 or (is_full and policy.overflow != "reject-publish")):
                return None
            full.append(origin)
        if not full:
            return None
        return (
            f"{listed(full)} would drop some if all were requeued. Requeue a few at a time once "
            "there is room, or move them to another queue."
        )

    def _keys_in(self, name: str) -> dict[str, bool]:
        """Routing keys that its messages may have, and whether some certainly do."""
        topology = self._topology
        keys = dict.fromkeys(map(display_name, topology.exact_keys_to(name)[0]), True)
        for exchange, key in self._routes_to.get(name, ()):
            if key is not None:
                keys[display_name(key)] = True
                continue
            for feeder in self._senders[exchange, key]:
                for own in (feeder, *topology.exact_keys_to(feeder)[0]):
                    if topology.admits(name, exchange, own):
                        keys.setdefault(display_name(own), False)
        return keys

    def _has_no_way(self, name: str, were_missed: bool) -> bool:
        """Whether no key that its messages are known to have leads anywhere."""
        queue = self._queues[name]
        if queue.policy.dead_letter_key is not None or (queue.reach and queue.reach.certain):
            return False
        if not (were_missed or self._topology.exact_keys_to(name)[1]):
            return False
        if name in self.ways_back:
            return queue.role == "delay" and not self.ways_back[name]
        exchange = display_name(queue.policy.dead_letter_exchange or "")
        keys = (name, *self._keys_in(name))
        return all(self._topology.reach(exchange, key, set()).dead_end for key in keys)

    def _loop_from(self, name: str) -> list[str] | None:
        """The delay queues that lead only to each other, and back to this one."""
        if name in self.ways_back:
            is_by_name_only = self._topology.exact_keys_to(name) == ([], True)
            return [name] if is_by_name_only else None
        path = [name]
        while len(path) <= _MAX_HOPS:
            queue = self._queues.get(path[-1])
            if queue is None or queue.role != "delay" or not (queue.reach and queue.reach.certain):
                return None
            if len(queue.reach.queues) != 1:
                return None
            if queue.reach.queues[0] == name:
                return path
            path.append(queue.reach.queues[0])
        return None
