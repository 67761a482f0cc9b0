"""The first round trip of a poll, which shows which queues need any more."""

from collections.abc import Mapping
from typing import Any

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.pacing import Repeated
from dashboard.brokers.redis.watch.activity import Activity
from dashboard.brokers.redis.watch.base import Poll, Watch
from dashboard.brokers.redis.watch.deferral import Deferral


class Prober:
    """For one database."""

    def __init__(self, keyspace: Keyspace, activity: Activity) -> None:
        self.changing = 0  # how many queues had changed in the last poll
        self.deferred: list[str] = []  # the ids of those of which it took only the counts
        self._keyspace, self._activity = keyspace, activity
        self._commands = Repeated()

    def due(
        self, watches: Mapping[bytes, Watch], poll: Poll
    ) -> list[tuple[bytes, Watch, list[Any]]]:
        """The watches that must read more than their probes, each with the replies to that."""
        commands = Repeated([command for watch in watches.values() for command in watch.probe])
        if commands != self._commands:
            self._commands = commands
        replies = self._keyspace.ask(self._commands)
        deferral = Deferral.after_probes(self._activity) if poll.is_busy and watches else None
        is_calm = deferral and not deferral.has_trimmed_lists  # so an equal count hides no loss
        due, deferred, end, changing, now = [], [], 0, 0, poll.now
        for key, watch in watches.items():
            start, end = end, end + len(watch.probe)
            own, turn = replies[start:end], watch.turn
            has_changed = turn.is_wished or own != watch.expected
            if watch.is_deferred and is_calm and not has_changed and now < turn.at:
                deferred.append(watch.template.id)
            elif has_changed or watch.is_deferred:
                changing += has_changed
                if deferral and watch.defer(own, poll, deferral):
                    deferred.append(watch.template.id)
                else:
                    turn.is_spread &= deferral is not None
                    due.append((key, watch, own))
            elif now >= turn.at:
                due.append((key, watch, own))
        self.changing, self.deferred = changing, deferred
        return due
