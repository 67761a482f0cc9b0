"""Which server the Sentinels name as master."""

from typing import Any

from msgspec import Struct

from dashboard.brokers.redis.node import Command, HostPort, Node, as_dict, failed
from dashboard.model.errors import Unavailable


class MasterReport(Struct, frozen=True, order=True):
    """One Sentinel's answer. Of several, the greatest is the most recent."""

    epoch: int
    is_being_replaced: bool
    master: HostPort
    sentinels: int = 1
    replicas: int = 0


class Sentinels:
    def __init__(self, service: str, options: list[dict[str, Any]]) -> None:
        self.nodes = [Node(each) for each in options]
        self._service = service
        self._latest = self.nodes[0]  # the one whose answer was used last

    def ask_one(self) -> MasterReport:
        last_error = Unavailable(
            "unreachable", f"No Sentinel knows a master called {self._service}."
        )
        for node in dict.fromkeys([self._latest, *self.nodes]):
            try:
                report = _parse(*node.ask(self._questions()))
            except Unavailable as error:
                last_error = error
                continue
            if report:
                self._latest = node
                return report
        raise last_error

    def ask_all(self) -> list[MasterReport]:
        """The most recent first. Only the Sentinel that leads a failover knows of it at once."""
        replies = {node: node.ask_if_up(self._questions()) for node in self.nodes}
        answers = {
            n: report for n, reply in replies.items() if reply and (report := _parse(*reply))
        }
        self._latest = max(answers, key=answers.__getitem__, default=self._latest)
        return sorted(answers.values(), reverse=True)

    def _questions(self) -> list[Command]:
        return [("SENTINEL", name, self._service) for name in ("GET-MASTER-ADDR-BY-NAME", "MASTER")]


def _parse(address: Any, details: Any) -> MasterReport | None:
    if not isinstance(address, list):
        return None
    master = address[0].decode(), int(address[1])
    if failed(details):
        return MasterReport(0, False, master)
    fields = as_dict(details)
    # Late in a failover the address is the new master's, while the details are still the old one's.
    is_old = [fields[b"ip"], fields[b"port"]] == address
    return MasterReport(
        epoch=int(fields[b"config-epoch"]),
        is_being_replaced=is_old and b"failover_in_progress" in fields[b"flags"],
        master=master,
        sentinels=int(fields[b"num-other-sentinels"]) + 1,
        replicas=int(fields[b"num-slaves"]),
    )
