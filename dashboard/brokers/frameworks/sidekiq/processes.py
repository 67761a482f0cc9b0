"""Sidekiq's processes. Each writes a heartbeat, with the tasks that it is running just then."""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.frameworks.sidekiq.jobs import Job, parse, seconds, task_id
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.model.names import to_text
from dashboard.model.tasks import HeldTask, Worker

LONGEST_PAUSE = 10  # seconds between heartbeats; 5 before Sidekiq 7
_LIFE_MS = 60_000  # of a heartbeat's hash
_WORK_KEYS = (b":work", b":workers")  # since 6.4.2, and before


class Info(Struct, frozen=True):
    hostname: str | None = None
    version: str = ""
    queues: frozenset[str] = frozenset()

    @property
    def major(self) -> int | None:
        major = self.version.partition(".")[0]
        return int(major) if major.isdecimal() else None


class _Work(Struct):
    queue: str
    payload: Raw
    run_at: Any = None


class Running(Struct, frozen=True):
    queue: str
    value: bytes
    job: Job | None
    held: HeldTask


class Process(Struct, frozen=True):
    name: str
    info: Info
    queues: frozenset[str]  # with those of its tasks, as a newer Sidekiq may not list any
    beat: float  # its latest heartbeat, by its own clock
    beat_at: float  # and by the server's
    pause: float | None  # between its heartbeats, once two have been seen
    is_quiet: bool  # it takes no more tasks
    running: tuple[Running, ...]
    is_gone: bool = False

    def missed(self, beats: float, now: float) -> bool:
        return now - self.beat_at > beats * (self.pause or LONGEST_PAUSE)

    def as_worker(self, queue: str) -> Worker:
        return Worker(
            name=self.name,
            state="gone" if self.is_gone else "busy" if self.running else "idle",
            host=self.info.hostname,
            last_seen_at=self.beat_at,
            tasks=tuple(each.held for each in self.running if each.queue == queue),
        )


def read_processes(
    prefix: bytes, before: dict[bytes, Process], now: float, keep_seconds: float
) -> Pipelined[dict[bytes, Process]]:
    """One that died is kept after its keys expire, as nothing else tells of the tasks it lost."""
    (listed,) = yield [("SMEMBERS", prefix + b"processes")]
    names = sorted(required(listed))
    read = yield from gather(_read(prefix, name, before.get(name), now) for name in names)
    lost = {
        name: each
        for name, each in before.items()
        if each.is_gone and each.running and now - each.beat_at < keep_seconds
    }
    return lost | {name: each for name, each in zip(names, read, strict=True) if each}


def _read(prefix: bytes, name: bytes, old: Process | None, now: float) -> Pipelined[Process | None]:
    """The time that its hash has left dates a heartbeat, however wrong its host's clock is."""
    key = prefix + name
    (left,) = yield [("PTTL", key)]
    if required(left) == -2:
        return None
    beat_at = now - (_LIFE_MS - left) / 1000 if 0 <= left <= _LIFE_MS else None
    if not (old and beat_at and abs(beat_at - old.beat_at) < 0.25):
        fields, *work = yield [
            ("HMGET", key, "info", "beat", "quiet"),
            *(("HVALS", key + ending) for ending in _WORK_KEYS),
        ]
        stored, stamp, quiet = required(fields)
        try:
            info = msgspec.json.decode(stored or b"", type=Info)
            beat = float(stamp or now)
        except (ValueError, msgspec.DecodeError):
            return None
        values = (value for each in work for value in required(each))
        running = sorted(filter(None, map(_running, values)), key=lambda each: each.value)
        pause, is_quiet = _pause(old, beat) if old else None, quiet == b"true"
        queues, beat_at = info.queues.union(each.queue for each in running), beat_at or beat
        old = Process(to_text(name), info, queues, beat, beat_at, pause, is_quiet, tuple(running))
    is_gone = old.missed(2.5, now - 1)
    return old if old.is_gone == is_gone else replace(old, is_gone=is_gone)


def _pause(old: Process, beat: float) -> float | None:
    """The longest that was seen, as a poll may miss a heartbeat but never invents one."""
    return min(LONGEST_PAUSE, max(beat - old.beat, old.pause or 0)) or None


def _running(stored: bytes) -> Running | None:
    try:
        work = msgspec.json.decode(stored, type=_Work)
        value = bytes(work.payload)
        value = msgspec.json.decode(value).encode() if value.startswith(b'"') else value
    except (ValueError, msgspec.DecodeError):
        return None
    job = parse(value)
    held = HeldTask(task_id(value, job), job.task if job else None, seconds(work.run_at))
    return Running(work.queue, value, job, held)
