"""How job frameworks lay out their keys. In a template <p> is a prefix and <q> the queue's name."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec import Struct

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Command, failed
from dashboard.model.details import (
    Side,
)
from dashboard.model.errors import Refused
from dashboard.model.names import to_text
from dashboard.model.queue import Refusal


class Layout(Struct, frozen=True, kw_only=True):
    """Commands are templates too. A figure is the sum of its commands; `-` subtracts one."""

    name: str
    push: Side
    lists: tuple[str, ...]  # of waiting jobs, highest priority first
    proofs: tuple[str, ...]  # one of these answers 1 only if the framework owns the keys
    tool: str | None = None  # what to use where a generic change would corrupt its state
    marker: bytes = b""  # what every element must hold for a worker to survive it
    also_waiting: tuple[str, ...] = ()
    in_flight: tuple[str, ...] = ()
    scheduled: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    consumers: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    reserved: str | None = None  # one hash of reserved jobs for all queues
    job: str | None = None  # where elements are ids: reads the task's name and the job's body


CELERY = Layout(
    name="Celery",
    push="left",
    lists=("<p><q>", "<p><q>\x06\x163", "<p><q>\x06\x166", "<p><q>\x06\x169"),
    proofs=("EXISTS <p>_kombu.binding.<q>",),
    marker=b'"delivery_tag"',
    reserved="<p>unacked",
)
RQ = Layout(
    name="RQ",
    push="right",
    lists=("<p>rq:queue:<q>",),
    proofs=("SISMEMBER <p>rq:queues <p>rq:queue:<q>",),
    tool="`rq requeue` or `rq enqueue`",
    in_flight=("ZCARD <p>rq:wip:<q>",),
    scheduled=("ZCARD <p>rq:scheduled:<q>", "ZCARD <p>rq:deferred:<q>"),
    failed=("ZCARD <p>rq:failed:<q>",),
    consumers=("SCARD <p>rq:workers:<q>",),
    hidden=("<p>rq:queue:<q>:intermediate", "<p>rq:finished:<q>", "<p>rq:canceled:<q>"),
    job="HMGET <p>rq:job:<id> description description",
)
LAYOUTS = (
    RQ,
    Layout(
        name="BullMQ",
        push="left",
        lists=("<p>:<q>:wait", "<p>:<q>:paused"),
        proofs=("EXISTS <p>:<q>:meta",),
        tool="BullMQ's `Queue` API or bull-board",
        also_waiting=("ZCARD <p>:<q>:prioritized",),
        in_flight=("LLEN <p>:<q>:active",),
        scheduled=("ZCARD <p>:<q>:delayed",),
        failed=("ZCARD <p>:<q>:failed",),
        hidden=("<p>:<q>:events", "<p>:<q>:marker", "<p>:<q>:completed", "<p>:<q>:repeat"),
        job="HMGET <p>:<q>:<id> name data",
    ),
    Layout(
        name="asynq",
        push="left",
        lists=("asynq:{<q>}:pending",),
        proofs=("SISMEMBER asynq:queues <q>",),
        tool="the `asynq` command",
        in_flight=("LLEN asynq:{<q>}:active",),
        scheduled=("ZCARD asynq:{<q>}:scheduled", "ZCARD asynq:{<q>}:retry"),
        failed=("ZCARD asynq:{<q>}:archived",),
        hidden=("asynq:{<q>}:lease", "asynq:{<q>}:completed"),
    ),
    Layout(
        name="Laravel",
        push="right",
        lists=("<p>queues:<q>",),
        proofs=tuple(f"EXISTS <p>queues:<q>:{part}" for part in ("notify", "delayed", "reserved")),
        tool="`php artisan queue:retry` or Horizon",
        in_flight=("ZCARD <p>queues:<q>:reserved",),
        scheduled=("ZCARD <p>queues:<q>:delayed",),
        hidden=("<p>queues:<q>:notify",),
    ),
    Layout(
        name="Sidekiq",
        push="left",
        lists=("<p>queue:<q>",),
        proofs=("SISMEMBER <p>queues <q>",),
        tool="Sidekiq's Web UI",
    ),
    Layout(
        name="Dramatiq",
        push="right",
        lists=("<p>:<q>",),
        proofs=tuple(f"EXISTS <p>:<q>{part}.msgs" for part in ("", ".DQ", ".XQ")),
        tool="Dramatiq's broker API",
        in_flight=("HLEN <p>:<q>.msgs", "-LLEN <p>:<q>"),
        scheduled=("HLEN <p>:<q>.DQ.msgs",),
        failed=("ZCARD <p>:<q>.XQ",),
        hidden=("<p>:<q>.DQ",),
        job="HMGET <p>:<q>.msgs - <id>",
    ),
    CELERY,
)
BY_NAME = {layout.name: layout for layout in LAYOUTS}

# Keys and channels that belong to no one queue.
BOOKKEEPING = re.compile(
    rb"rq:(results|pubsub|executions):|\.celery\.pidbox|celery-task-meta-|^/\d+\.celery"
    rb"|^celeryev\.|_kombu\.|unacked_index$|:__heartbeats__$|^asynq:(servers|workers|schedulers|cancel)"
    rb"|^__(sentinel|keyspace@\d+|keyevent@\d+)__:"
)
CELERY_BINDINGS = b"_kombu.binding."


class JobQueue(Struct, frozen=True):
    layout: Layout
    prefix: bytes
    name: bytes

    def fill(self, template: str, job: bytes = b"") -> bytes:
        values = {b"<p>": self.prefix, b"<q>": self.name, b"<id>": job}
        return re.sub(rb"<\w+>", lambda found: values[found[0]], template.encode())

    def command(self, template: str, job: bytes = b"") -> Command:
        name, *arguments = template.lstrip("-").split(" ")
        return name, *(self.fill(each, job) for each in arguments)

    @property
    def lists(self) -> tuple[bytes, ...]:
        return tuple(map(self.fill, self.layout.lists))

    @property
    def refusal(self) -> Refusal | None:
        """Why its messages may not be moved or added as those of a plain list are."""
        detail = (
            f"{self.layout.name} keeps a job's state in several keys, which a plain change would "
            f"corrupt. Use {self.layout.tool}."
        )
        return Refusal("framework-owned", detail) if self.layout.tool else None

    @property
    def push(self) -> Side:
        return self.layout.push

    def require_fit(self, name: str, elements: Iterable[bytes]) -> None:
        layout = self.layout
        if not all(layout.marker in element for element in elements):
            raise Refused(
                "framework-owned",
                f"{name} takes only {layout.name}'s own envelopes; anything else "
                f"would crash its workers. Send a task with `{layout.name.lower()} call`.",
            )

    def read_tasks(
        self, keyspace: Keyspace, elements: list[bytes]
    ) -> list[tuple[str | None, bytes]] | None:
        """The name and body of each, or None where a list's elements are the tasks themselves."""
        if not self.layout.job:
            return None
        replies = keyspace.ask([self.command(self.layout.job, each) for each in elements])
        stored = [(None, None) if failed(reply) else reply for reply in replies]
        return [
            (task and to_text(task.partition(b"(")[0]), body or element)
            for (task, body), element in zip(stored, elements, strict=True)
        ]

    @property
    def keys(self) -> set[bytes]:
        return set(map(self.fill, _key_templates(self.layout)))


def candidates(key: bytes, *, is_list: bool) -> Iterator[JobQueue]:
    """The job queues that this key might be part of, likeliest first."""
    for layout in LAYOUTS:
        for pattern, is_waiting_list in _patterns(layout):
            if (is_list or not is_waiting_list) and (found := pattern.fullmatch(key)):
                yield JobQueue(layout, found.groupdict().get("p", b""), found["q"])
                break


def _key_templates(layout: Layout) -> list[str]:
    figures = (layout.also_waiting, layout.in_flight, layout.scheduled, layout.failed)
    return [*layout.lists, *layout.hidden, *(each.split(" ")[1] for f in figures for each in f)]


@cache
def _patterns(layout: Layout) -> list[tuple[re.Pattern[bytes], bool]]:
    return [
        (re.compile(_as_regex(template).encode(), re.DOTALL), template in layout.lists)
        for template in sorted(_key_templates(layout), key=len, reverse=True)
    ]


def _as_regex(template: str) -> str:
    return re.escape(template).replace("<p>", "(?P<p>.*?)").replace("<q>", "(?P<q>.+)")
