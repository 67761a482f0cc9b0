"""Messages that an exchange dropped, because no binding matched them."""

from collections.abc import Mapping

from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.brokers.rabbitmq.watch.consumers import QueueKey
from dashboard.brokers.rabbitmq.watch.spells import SpellCounter
from dashboard.brokers.rabbitmq.watch.topology import Topology, display_name
from dashboard.model.clock import monotonic
from dashboard.model.traffic import BrokerTraffic, Unrouted

_DROPPED = "message_stats.drop_unroutable"
_EXCHANGE_COLUMNS = (
    *("name", "vhost", "message_stats.publish_in", "message_stats.publish_out"),
    *("message_stats.publish_in_details.rate", "message_stats.publish_out_details.rate"),
)
_CHANNEL_COLUMNS = ("name", "vhost", "connection_details.name", _DROPPED)
_NAMED = 5
_ASK_SECONDS = 4  # between listings of exchanges and channels, which may be long


class _Host:
    """One virtual host."""

    def __init__(self, dropped: int) -> None:
        self.dropped, self.spells = dropped, SpellCounter()
        self.asked_at = float("-inf")
        self.entered: dict[str, int] = {}  # by exchange
        self.by_channel: dict[str, int] = {}
        self.excused = 0  # unheard broadcasts that were counted before the drops were
        self.subscribed: set[str] = set()  # exchanges that have had a lasting queue
        self.exchanges: dict[str, None] = {}
        self.connections: dict[str, None] = {}


class UnroutableWatch:
    def __init__(self, management: Management, vhost: str | None, window: float) -> None:
        self.traffic = BrokerTraffic()
        self._management, self._vhost, self._window = management, vhost, window
        self._hosts: dict[str, _Host] = {}

    def update(
        self, queues: Mapping[QueueKey, Row], topologies: Mapping[str, Topology], now: float
    ) -> None:
        if not self._management.about().counts_messages:
            return
        at, found, hosts = monotonic(), [], {}
        for row in self._management.optional("vhosts", None, ("name", _DROPPED)) or ():
            scope, dropped = display_name(row["name"]), _stats(row).get("drop_unroutable", 0)
            if (topology := topologies.get(scope)) is None:
                continue
            is_new = scope not in self._hosts
            host = hosts[scope] = self._hosts.get(scope) or _Host(dropped)
            host.subscribed &= topology.exchanges
            host.subscribed |= {
                each
                for each in topology.exchanges - host.subscribed
                if _has_lasting_binding(topology, each, scope, queues)
            }
            if (dropped > host.dropped and at - host.asked_at > _ASK_SECONDS) or (
                is_new and dropped
            ):
                if not host.spells.current(at):
                    host.exchanges, host.connections = {}, {}
                rise = self._unexcused(host, scope, topology, dropped - host.dropped)
                if rise or is_new:
                    self._note_connections(host, scope)
                host.spells.note(rise, at, now, self._window)
                host.dropped, host.asked_at = dropped, at
            host.dropped = min(host.dropped, dropped)
            if spell := host.spells.current(at):
                exchanges = tuple(host.exchanges)[:_NAMED]
                found.append(
                    Unrouted(
                        scope=scope,
                        spell=spell,
                        exchanges=exchanges,
                        connections=tuple(host.connections)[:_NAMED],
                        is_broadcast=bool(exchanges) and all(map(topology.is_broadcast, exchanges)),
                    )
                )
        self._hosts, self.traffic = hosts, BrokerTraffic(unrouted=tuple(found))

    def _unexcused(self, host: _Host, scope: str, topology: Topology, dropped: int) -> int:
        """Less the broadcasts to whoever may be listening, such as workers' events."""
        unheard, shortfalls, entered = 0, {}, {}
        for row in self._management.optional("exchanges", scope, _EXCHANGE_COLUMNS) or ():
            name, stats = display_name(row["name"]), _stats(row)
            entered[name] = stats.get("publish_in", 0)
            if (rise := entered[name] - host.entered.get(name, 0)) <= 0:
                continue
            if name not in host.subscribed and _is_optional(topology, name):
                unheard += rise if entered[name] > stats.get("publish_out", 0) else 0
                continue
            rate_in, rate_out = (_rate(stats, each) for each in ("publish_in", "publish_out"))
            if entered[name] > stats.get("publish_out", 0) and rate_in >= rate_out:
                shortfalls[name] = 1 - rate_out / rate_in if rate_in else 1
        excused = host.excused + unheard
        host.entered, host.excused = entered, min(unheard, max(0, excused - dropped), dropped)
        if dropped > excused and shortfalls:
            most = max(shortfalls.values())
            host.exchanges = {name: None for name in shortfalls if shortfalls[name] >= most / 2 > 0}
        return max(0, dropped - excused)

    def _note_connections(self, host: _Host, scope: str) -> None:
        """Needs the monitoring tag, and a channel that is still open."""
        rows = self._management.optional("channels", None, _CHANNEL_COLUMNS) or ()
        own = [row for row in rows if display_name(row.get("vhost", "")) == scope]
        counts = {row["name"]: _stats(row).get("drop_unroutable", 0) for row in own}
        rises = {name: count - host.by_channel.get(name, 0) for name, count in counts.items()}
        for row in sorted(own, key=lambda row: -rises[row["name"]]):
            name = (row.get("connection_details") or {}).get("name")
            if name and rises[row["name"]] > 0:
                host.connections[name] = None
        host.by_channel = counts


def _is_optional(topology: Topology, exchange: str) -> bool:
    return topology.is_broadcast(exchange) or exchange.endswith(".pidbox")


def _has_lasting_binding(
    topology: Topology, exchange: str, scope: str, queues: Mapping[QueueKey, Row]
) -> bool:
    for destination, is_queue in topology.bound_to(exchange):
        row = queues.get((scope, destination))
        if not is_queue or (row and not (row.get("exclusive") or row.get("auto_delete"))):
            return True
    return False


def _stats(row: Row) -> Row:
    return row.get("message_stats") or {}


def _rate(stats: Row, name: str) -> float:
    rate: float = (stats.get(f"{name}_details") or {}).get("rate") or 0
    return rate
