"""What one server says of its writes and its replicas, and whether it is still the same server."""

from msgspec import Struct

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Command, HostPort, failed, parse_info

_INFO: list[Command] = [("INFO", "server"), ("INFO", "replication")]


class Replication(Struct, frozen=True):
    run_id: str
    history: str  # the replication id
    was_promoted: bool
    is_master: bool
    offset: int  # of its latest write
    replicas: list[int]  # the offset that each connected one has acknowledged

    def is_failover_of(self, earlier: "Replication") -> bool:
        """The replication id alone does not tell: it also changes when a first replica connects."""
        is_back = self.history != earlier.history and self.was_promoted
        return earlier.is_master and (is_back or not self.is_master)


def read_replication(keyspace: Keyspace, place: HostPort | None) -> Replication | None:
    """None if this user may not run INFO."""
    replies = keyspace.deployment.node(place, keyspace.db).ask(_INFO)
    if any(map(failed, replies)):
        return None
    info = parse_info(replies)
    lines = (value for name, value in info.items() if name.removeprefix("slave").isdecimal())
    replicas = [dict(pair.partition("=")[::2] for pair in line.split(",")) for line in lines]
    return Replication(
        run_id=info.get("run_id", ""),
        history=info.get("master_replid", ""),
        was_promoted=bool(info.get("master_replid2", "").strip("0")),
        is_master=info.get("role") != "slave",
        offset=int(info.get("master_repl_offset", 0)),
        replicas=[int(each.get("offset", 0)) for each in replicas if each.get("state") == "online"],
    )


def ask_replicas(keyspace: Keyspace, places: list[HostPort], history: str) -> list[int]:
    """Their offsets by their own word. They tell their master only once a second."""
    answers = (keyspace.deployment.node(place, 0).ask_if_up(_INFO[1:]) for place in places)
    infos = (parse_info(each) for each in answers if each and not failed(each[0]))
    return [
        int(info["slave_repl_offset"])
        for info in infos
        if info.get("master_replid") == history and info.get("master_link_status") == "up"
    ]
