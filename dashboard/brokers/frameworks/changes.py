"""What passes between an adapter and a job that changes its tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.lua import join
from dashboard.brokers.redis.pipelining import Pipelined

TASKS_LUA = Path(__file__).with_name("tasks.lua")
LEFT = "It has left that state since the preview."
CHANGED = "It has run again, or was changed, since the preview."
_REASONS = {"d": None, "g": LEFT, "c": CHANGED}  # by the letters in tasks.lua


class Task(Struct, array_like=True, gc=False):
    """A task as it was previewed. The first three fields are its `Member`."""

    key: bytes
    value: bytes
    score: bytes
    id: str  # the framework's own
    stamp: bytes  # its message's `record`


class Outcomes(Struct, frozen=True):
    """Of the first tasks of a batch: at least one, unless there is an error."""

    why_skipped: Sequence[str | None]  # a sentence, or None for one that was done
    error: bytes | None = None  # Redis's reason for going no further


class Place(Struct, frozen=True, array_like=True):
    """A whole key, or one member of a key. A list is named by the end that tasks are added to."""

    kind: Literal["key", "zset", "set", "hash", "left-list", "right-list"]
    key: bytes
    member: bytes = b""


class Footprint(Struct, frozen=True):
    """All that a discard removes of a task, and a restore puts back."""

    places: Sequence[Place] = ()  # the first is what holds it in its state; others may be absent
    why_kept: str | None = None  # in place of those: why it may not be discarded


class Sent(Struct, gc=False):
    task: Task
    at: float  # just before it was retried, by the server's clock


# `finished` and `failed` need evidence, and are final. So is `taken`: it has left, with no sign of
# failure and no proof of success. `checking`: it has left, and evidence may still come.
# `vanished`: it has left and has not failed, so it has finished unless its queue was purged.
Fate = Literal["waiting", "held", "checking", "unknown", "finished", "failed", "taken", "vanished"]
Follower = Callable[[list[Sent]], Pipelined[list[Fate]]]


def in_no_list(fates: list[Fate], waiting: list[int], length: int) -> list[Fate]:
    """A task's own record still says that it waits once its list has been deleted. It does
    so too for a moment after a worker has taken it.

    `waiting`: the indexes of those whose records say so. `length`: of the lists, just before.
    """
    missing = set(waiting[: max(0, len(waiting) - length)])
    return ["checking" if index in missing else fate for index, fate in enumerate(fates)]


class Script:
    """Lua that begins with tasks.lua, which says what it is given and must return."""

    def __init__(self, *paths: Path, reasons: Mapping[str, str] | None = None) -> None:
        """`reasons`: why a task is skipped, by the letter that the script gives as its outcome."""
        self.source = join(TASKS_LUA, *paths)
        self._reasons = {ord(code): why for code, why in {**_REASONS, **(reasons or {})}.items()}

    def run(self, keys: Sequence[bytes], arguments: Iterable[Any]) -> Pipelined[Outcomes]:
        (reply,) = yield [("EVAL", self.source, len(keys), *keys, *arguments)]
        return self.outcomes(*required(reply))

    def outcomes(self, codes: bytes, error: bytes | None) -> Outcomes:
        return Outcomes([self._reasons[code] for code in codes], error or None)
