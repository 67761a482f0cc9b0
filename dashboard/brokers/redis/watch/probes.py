"""Counting a queue's keys in few commands. Most of them are empty, and so do not exist."""

from typing import Any

from dashboard.brokers.redis.node import Command, failed
from dashboard.brokers.redis.pipelining import Pipelined

_ZERO_IF_ABSENT = frozenset(("LLEN", "ZCARD", "SCARD", "HLEN", "XLEN", "EXISTS"))


class FoldedProbe:
    """One EXISTS stands for all the commands whose keys were absent at the last poll."""

    def __init__(self, commands: list[Command]) -> None:
        self.commands = self._all = commands
        self._folded: list[int] = []
        self._is_refused = False  # as by an ACL, or for keys in different cluster slots

    def fold(self, replies: list[Any]) -> list[Any]:
        """Given a reply to each command, returns those to expect to `commands` from now on."""
        pairs = list(enumerate(zip(self._all, replies, strict=True)))
        folded = [n for n, (each, reply) in pairs if reply == 0 and each[0] in _ZERO_IF_ABSENT]
        folded = [] if len(folded) < 2 or self._is_refused else folded
        if folded != self._folded:
            self._folded, absent = folded, (key for n in folded for key in self._all[n][1:])
            self.commands = [each for n, (each, _) in pairs if n not in folded]
            self.commands += [("EXISTS", *absent)] if folded else []
        return [reply for n, (_, reply) in pairs if n not in folded] + [0] * bool(folded)

    def unfold(self, replies: list[Any]) -> Pipelined[list[Any]]:
        """A reply to each command, given those to `commands`."""
        if not self._folded:
            return replies
        if replies[-1] != 0:
            self._is_refused = failed(replies[-1])
            return (yield self._all)
        rest = iter(replies)
        return [0 if n in self._folded else next(rest) for n in range(len(self._all))]
