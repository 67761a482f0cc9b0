"""What became of retried tasks: by their hashes, or by the queue's events once those are gone."""

from typing import Any

from dashboard.brokers.frameworks.bullmq.jobs import moment, number, read_fields
from dashboard.brokers.frameworks.changes import Fate, Sent, in_no_list
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.pipelining import Pipelined

_FIELDS = "timestamp", "returnvalue", "failedReason", "processedOn", "atm", "ats"
_BY_EVENT: dict[bytes, Fate] = {b"completed": "finished", b"failed": "failed", b"removed": "taken"}
_WAITING = ("LLEN", b"wait"), ("LLEN", b"paused"), ("ZCARD", b"prioritized")
_EVENTS_AT_ONCE, _MAX_READS = 500, 40
_MAX_ENDINGS = 100_000


class Fates:
    def __init__(self, root: bytes, last_event: bytes) -> None:
        self._root, self._last_event = root, last_event
        self._endings: dict[bytes, Fate] = {}  # by id, of any task since the retry began

    def read(self, sent: list[Sent]) -> Pipelined[list[Fate]]:
        lengths = yield [(command, self._root + part) for command, part in _WAITING]
        rows = yield from read_fields(self._root, [each.task.value for each in sent], _FIELDS)
        fates = list(map(_by_hash, sent, rows))
        # `removeOnComplete` and `removeOnFail` delete a task, and a new one may then take its id.
        vanished = [
            index
            for index, (each, (created, *_)) in enumerate(zip(sent, rows, strict=True))
            if not created or (moment(created) or 0) > each.at
        ]
        is_whole = True
        if any(sent[index].task.value not in self._endings for index in vanished):
            is_whole = yield from self._read_events()
        for index in vanished:
            unexplained: Fate = "taken" if is_whole else "checking"
            otherwise = fates[index] if rows[index][0] else unexplained
            fates[index] = self._endings.get(sent[index].task.value, otherwise)
        waiting = [index for index, fate in enumerate(fates) if fate == "waiting"]
        return in_no_list(fates, waiting, sum(or_else(each, len(sent)) for each in lengths))

    def _read_events(self) -> Pipelined[bool]:
        """Returns whether it came to their end."""
        for _ in range(_MAX_READS):
            start = b"(" + self._last_event
            (reply,) = yield [
                ("XRANGE", self._root + b"events", start, "+", "COUNT", _EVENTS_AT_ONCE)
            ]
            events = or_else(reply, ())
            for self._last_event, flat in events:
                event = dict(zip(flat[::2], flat[1::2], strict=True))
                if fate := _BY_EVENT.get(event.get(b"event", b"")):
                    self._endings.setdefault(event.get(b"jobId", b""), fate)
            if len(self._endings) > _MAX_ENDINGS:
                self._endings = dict(list(self._endings.items())[-_MAX_ENDINGS // 2 :])
            if len(events) < _EVENTS_AT_ONCE:
                return True
        return False


def _by_hash(sent: Sent, row: list[Any]) -> Fate:
    _, result, reason, started_at, ended, started = row
    if result is not None:
        return "finished"
    if not sent.task.stamp:  # it was failed, and the retry cleared these two
        return "failed" if reason is not None else "held" if started_at else "waiting"
    _, ended_before, started_before = map(number, sent.task.stamp.split(b" "))
    if number(ended) > ended_before:
        return "failed"
    return "held" if number(started) > started_before else "waiting"
