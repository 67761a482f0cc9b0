"""Listing, retrying and following up one queue's failed tasks, on either broker."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from dashboard.brokers.frameworks.celery.events import Events, HeardTask
from dashboard.brokers.frameworks.celery.failures import MAX_LISTED, Failed
from dashboard.brokers.frameworks.celery.records import (
    NO_RECORD,
    Record,
    first_records,
    moment,
    read_record,
    stamp_of,
)
from dashboard.brokers.frameworks.celery.sending import Outgoing, is_marked, outgoing
from dashboard.brokers.frameworks.changes import (
    CHANGED,
    LEFT,
    Fate,
    Footprint,
    Outcomes,
    Place,
    Script,
    Task,
)
from dashboard.brokers.frameworks.holders import Holder, Member, Page, bad_cursor
from dashboard.brokers.frameworks.recent_failures import SAMPLE
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis import bounded
from dashboard.brokers.redis.limits import fitting
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.errors import Problem
from dashboard.model.message import Message, TaskTime
from dashboard.model.tasks import Failure, Failures

if TYPE_CHECKING:
    from dashboard.brokers.redis.deployment import Keyspace

RETRY = Script(Path(__file__).with_name("retry.lua"))
_EXPIRED = "It was sent with an expiry, which has passed."
_BY_STATUS: dict[str | None, Fate] = {
    "SUCCESS": "finished",
    "FAILURE": "failed",
    "RETRY": "failed",
    "REVOKED": "taken",
}


class FailedTasks(Struct, frozen=True):
    """Those of one queue at one moment."""

    listed: Sequence[Failed] = ()  # newest first
    count: int | None = None
    db: int | None = None  # of their records
    can_retry: bool = False  # some of them

    @property
    def why_not_sent(self) -> str | None:
        if self.can_retry or not self.listed:
            return None
        return f"None of these can be sent again. Of the latest: {self.listed[0].why_not_sent}"

    def failures(self, now: float) -> Failures | None:
        if self.count is None:
            return None
        listed, latest = self.listed, self.listed[:SAMPLE]
        recent = bisect_left(listed, 3600 - now, key=lambda each: -each.at)
        return Failures(
            last_hour=self.count if listed and recent == len(listed) else recent,
            first_at=listed[recent - 1].at if recent else None,
            last_at=listed[0].at if listed else None,
            sample=tuple(
                Failure(f.at, f.task, error, body=f.arguments) for f in latest if (error := f.error)
            ),
        )


class FailedHolder(Holder):
    """A member's key is that of its record, if it has one, and its value is the task's id."""

    def __init__(self, failed: FailedTasks) -> None:
        self._listed, self._count = failed.listed, failed.count or 0

    def page(self, after: str | None, count: int) -> Pipelined[Page]:
        yield from ()
        at, _, id_ = (after or "inf:").partition(":")
        try:
            start = bisect_right(self._listed, (-float(at), id_), key=lambda each: each.order)
        except ValueError:
            raise bad_cursor() from None
        some = self._listed[start : start + count]
        is_last = start + count >= len(self._listed)
        is_cut = is_last and self._count > len(self._listed)
        return Page(
            [Member(each.key if each.origin else b"", each.id.encode()) for each in some],
            lambda index: f"{some[index].at!r}:{some[index].id}",
            is_last,
            f"Only about the latest {MAX_LISTED:,} failures can be listed." if is_cut else None,
        )


def first_values(keys: Sequence[bytes]) -> Pipelined[list[bytes]]:
    """Of the first few. Empty for a key that is empty or not there."""
    named = [n for n, key in enumerate(keys) if key]
    replies = yield from first_records([keys[n] for n in named])
    values = dict(zip(named, map(required, replies), strict=False))
    count = named[len(replies)] if len(replies) < len(named) else len(keys)
    return [values.get(n, b"") for n in range(count)]


def read_failed(
    members: Sequence[Member], events: Events, *, brief: bool
) -> Pipelined[list[Message | None]]:
    messages: list[Message | None] = []
    for member, raw in zip(
        members, (yield from first_values([m.key for m in members])), strict=False
    ):
        id_ = member.value.decode()
        heard = events.failures.tasks.get(id_)
        if not member.key:
            messages.append(heard_message(heard) if heard else None)
        elif not (record := read_record(raw)).has_failed:
            messages.append(None)
        elif brief:
            messages.append(Message(id=id_, record=record.stamp))
        else:
            messages.append(_recorded_message(id_, record, heard or HeardTask(id_)))
    return messages


def heard_message(task: HeardTask) -> Message:
    failed = task.failed
    times: dict[TaskTime, float | None] = {
        "due": task.eta,
        "started": task.started_at,
        "failed": failed.at if failed else None,
    }
    return Message(
        id=task.id,
        task_id=task.id,
        state="failed" if failed else None,
        task=task.name,
        body=task.arguments.encode(),
        error=task.error,
        at=times["failed"] or task.started_at or task.eta,
        times={name: at for name, at in times.items() if at},
        consumer=task.worker_name,
        deliveries=task.retries + bool(failed or task.started_at) if task.name else None,
    )


def _recorded_message(id_: str, record: Record, heard: HeardTask) -> Message:
    fields, at = record.fields, moment(record.text("date_done"))
    call = {name: fields[name] for name in ("args", "kwargs") if name in fields}
    try:
        body = json.dumps(call, ensure_ascii=False, default=repr) if call else heard.arguments
    except (TypeError, RecursionError):
        body = ""
    retries, worker = fields.get("retries"), record.text("worker")
    return Message(
        id=id_,
        task_id=id_,
        state="failed",
        task=record.text("name") or heard.name,
        body=body.encode(errors="replace"),
        error=record.error,
        at=at,
        times={"failed": at} if at else {},
        consumer=worker or heard.worker_name,
        deliveries=retries + 1 if worker and isinstance(retries, int) else None,
        record=record.stamp,
    )


def footprint(task: Task) -> Footprint:
    return Footprint([Place("key", task.key)]) if task.key else Footprint(why_kept=NO_RECORD)


class Retry:
    """The first few of a batch of tasks, checked against their records."""

    def __init__(self, home: "Keyspace", tasks: list[Task], events: Events) -> None:
        self._home, now = home, home.deployment.clock.now()
        self._reasons: list[str | None] = []
        self.ready: list[tuple[Task, Outgoing]] = []
        for task, raw in zip(tasks, home.run(first_values([t.key for t in tasks])), strict=False):
            record = read_record(raw)
            why = NO_RECORD if not task.key else LEFT if not raw else None
            why = why or (CHANGED if record.stamp != task.stamp else record.why_not_sent)
            heard = events.headers_of(task.id)
            why = why or (_EXPIRED if (moment(heard.get("expires")) or inf) < now else None)
            self._reasons.append(why)
            if not why:
                self.ready.append((task, outgoing(task.id, record, heard)))

    def arguments(self, message: Callable[[Outgoing], bytes]) -> list[bytes]:
        return fitting((t.key, t.stamp, each.marked, message(each)) for t, each in self.ready)

    def mark(self, sent: Sequence[tuple[Task, Outgoing]]) -> bytes | None:
        """After they were sent from elsewhere. Returns why it could not, if it could not."""
        home, left = self._home, sent
        try:
            while left:
                some = left[: 1 if home.deployment.is_sharded else None]
                each = fitting((task.key, task.stamp, out.marked, b"") for task, out in some)
                outcomes = home.run(RETRY.run([some[0][0].key], [0, 0, *each]), writing=True)
                if outcomes.error:
                    return outcomes.error
                left = left[len(outcomes.why_skipped) :]
        except Problem as error:
            return f"they were sent, but their records still say failed. {error.detail}".encode()
        return None

    def outcomes(self, of_ready: Outcomes) -> Outcomes:
        """Of all that were checked, as far as those that were ready came."""
        given, reasons = list(of_ready.why_skipped)[::-1], []
        for why in self._reasons:
            if why is None and not given:
                break
            reasons.append(why or given.pop())
        return Outcomes(reasons, of_ready.error)


def read_fates(home: "Keyspace", tasks: list[Task], events: Events, waiting: bool) -> list[Fate]:
    """By their records. `waiting`: whether their queue has any tasks that wait."""

    def fate(task: Task, raw: bytes) -> Fate:
        if not raw:  # as when its program has read the result and then forgotten it
            return "taken"
        if stamp_of(raw) == task.stamp or is_marked(record := read_record(raw)):
            is_held = (heard := events.open.tasks.get(task.id)) and heard.worker
            return "held" if is_held else "waiting" if waiting else "checking"
        return _BY_STATUS.get(record.text("status"), "held")

    return home.run(bounded.in_parts(lambda some: first_values([t.key for t in some]), tasks, fate))
