"""Whether a job's writes have survived.

A write that a master accepted is gone if a replica without it is promoted, or if the server comes
back from an older snapshot. So it counts only once as many replicas as there were at planning have
it, and after that the server is still the same process and still the master. Sentinel or another
cluster node must say the last, because a deposed master goes on calling itself one.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import cast

from msgspec import Struct

from dashboard.brokers.base import Control, Step
from dashboard.brokers.redis.change.checked import CheckedControl
from dashboard.brokers.redis.change.replication import Replication, ask_replicas, read_replication
from dashboard.brokers.redis.deployment import Keyspace, Masters
from dashboard.brokers.redis.node import HostPort
from dashboard.model.clock import monotonic
from dashboard.model.errors import OutcomeUnknown, Problem, Refused, Unavailable
from dashboard.model.wording import counted

PATIENCE_SECONDS = 10.0
_RECONNECT_SECONDS = 2
_GOSSIP_SECONDS = 3  # for news of a failover to reach every Sentinel
_NO_MASTER = (
    "Neither Sentinel nor another node confirms which server is the master. "
    "A failover may be under way; try again."
)
_NO_INFO = (
    "This user may not run INFO. With `+info` Queuedeck could prove that the change reached the "
    "replicas, and that no restart or failover undid it; without, copies stay in the trash."
)
_NO_INFO_ACROSS_SLOTS = (
    "This user may not run INFO. A move between cluster slots needs `+info`, to see that each "
    "copy has survived before its original is removed."
)


class _Doubt(OutcomeUnknown):
    """Why the latest writes cannot be counted on."""


class _Server(Struct):
    label: str
    first: Replication
    replicas: int  # how many must have a write
    was_named: bool = False  # as a master, by Sentinel or the cluster


class _Mark(Struct, frozen=True):
    """The first `done` messages were written before these offsets."""

    done: int
    offsets: dict[HostPort | None, int]
    at: float


class Survival:
    def __init__(self, keyspace: Keyspace) -> None:
        self.can_tell = True
        self.is_required = False  # the job may not run where it cannot tell
        self.survived = 0  # how many of the job's first messages need no copy any longer
        # Each is called when the job ends, with whether all that it wrote has survived.
        self.at_end: list[Callable[[bool], None]] = []
        self.keyspace, self._deployment = keyspace, keyspace.deployment
        self._keys: list[bytes] = []
        self._servers: dict[HostPort | None, _Server] = {}
        self._marks: deque[_Mark] = deque()
        self._done = self._certain = self._failovers = 0
        self._checked_at = 0.0
        self._lack = ""  # what the oldest mark still waits for

    def plan(self, keys: Iterable[bytes]) -> list[str]:
        """Count the replicas of the servers that hold `keys`. Returns notes for the preview."""
        self._keys = list(keys)
        self._meet()
        if self.is_required and not self.can_tell:
            raise Refused("broker-refused", _NO_INFO_ACROSS_SLOTS)
        return [] if self.can_tell else [_NO_INFO]

    def follow(self, run: Callable[[Control], Iterator[Step]], control: Control) -> Iterator[Step]:
        """Pass on a job's steps, and at its end take back from its count what is not certain."""
        self._start()
        problem: Problem | None = None
        try:
            try:
                for step in run(cast(Control, CheckedControl(control, self.check))):
                    self._done += step.done
                    yield step
            except _Doubt:
                raise
            except Problem as error:
                problem = error
            self.confirm()
        except _Doubt as doubt:
            yield Step(done=self._certain - self._done)
            self._end(False)
            unknown = f"{problem.detail} " if isinstance(problem, OutcomeUnknown) else ""
            raise OutcomeUnknown(f"{unknown}{doubt.detail} {self._what_is_certain()}") from None
        self._end(self.can_tell)
        if problem:
            raise problem

    def check(self) -> None:
        """Look once. Waits only if the server has lost a replica, or the oldest write is late."""
        try:
            if not self.can_tell or self._look():
                return
        except Unavailable:
            pass
        self.confirm()

    def confirm(self) -> None:
        """Wait until all that has been written has survived, or end the job."""
        began = monotonic()
        is_marked = False
        while self.can_tell:
            waited = monotonic() - began
            try:
                self._look(urgent=True, mark=not is_marked)
            except Unavailable as error:
                if waited > _RECONNECT_SECONDS:
                    self.survived = 0
                    if not all(_replicas(self._servers)):
                        self._certain = 0
                    raise _Doubt(
                        f"{error.detail} A failover, or a restart from an older snapshot, would "
                        "undo its latest writes."
                    ) from None
            else:
                if self.can_tell and not self._marks:
                    return
                is_marked = True
                if waited > PATIENCE_SECONDS:
                    raise _Doubt(f"{self._lack}, so a failover could undo the latest writes.")
            time.sleep(min(0.1, 0.002 + waited / 10))
        if self.is_required:
            raise _Doubt(_NO_INFO_ACROSS_SLOTS)

    def _meet(self) -> None:
        """Wait out a failover that is under way, as the old master would show no replicas."""
        deadline = monotonic() + PATIENCE_SECONDS
        while True:
            self._deployment.masters([])  # which follows Sentinel to a new master
            self._servers, self._failovers = {}, self._deployment.failovers
            self._read()
            masters = self._deployment.masters(self._servers)
            for place, server in self._servers.items():
                server.was_named = masters.includes(place)
            if all(server.was_named for server in self._servers.values()):
                return
            if not masters.answered or monotonic() > deadline:
                raise Refused("no-master", _NO_MASTER)
            time.sleep(0.1)

    def _start(self) -> None:
        planned = self._servers
        self._meet()
        for place, server in self._servers.items():
            server_then = planned.get(place)
            then = server_then.replicas if server_then else min(_replicas(planned), default=0)
            if server.replicas < then:
                raise Refused(
                    "replicas-missing",
                    f"There were {then:,} connected at the preview, and {server.label} now has "
                    f"{counted(server.replicas, 'replica')}, as after a failover. Nothing was "
                    "changed. Preview it again.",
                )

    def _read(self) -> dict[HostPort | None, Replication]:
        """The servers that hold the keys, and those that did before a resharding."""
        now = {}
        for place in dict.fromkeys([*self._servers, *self.keyspace.servers_for(self._keys)]):
            if not (replication := read_replication(self.keyspace, place)):
                self.can_tell = False
                continue
            now[place] = replication
            if place not in self._servers:
                label = self._deployment.node(place, self.keyspace.db).label
                self._servers[place] = _Server(label, replication, len(replication.replicas))
        return now

    def _look(self, *, urgent: bool = False, mark: bool = True) -> bool:
        """Confirm the marks that can be. Returns whether it is safe to go on writing."""
        self._checked_at, known = monotonic(), len(self._servers)
        try:
            now = self._read()
        except Unavailable:
            self._require_named(self._deployment.masters(self._servers))
            raise
        self._require_same(now)
        if mark or len(self._servers) > known:
            offsets = {place: each.offset for place, each in now.items()}
            self._marks.append(_Mark(self._done, offsets, self._checked_at))
        if len(self._servers) > known:  # what migrated there must reach its replicas too
            self._marks, self.survived = deque([self._marks[-1]]), 0
        held = {place: self._held(place, each, urgent) for place, each in now.items()}
        masters = self._deployment.masters(self._servers)
        self._require_named(masters)
        while self._marks and not (lack := self._lacking(self._marks[0], held, masters)):
            self._certain = self.survived = self._marks.popleft().done
        if self._marks:
            self._lack = lack
        is_late = self._marks and monotonic() - self._marks[0].at > PATIENCE_SECONDS
        return not is_late and all(len(now[p].replicas) >= self._servers[p].replicas for p in now)

    def _held(self, place: HostPort | None, now: Replication, urgent: bool) -> int:
        """The offset that enough replicas have reached. One that came later is waited for too."""
        wanted = max(self._servers[place].replicas, len(now.replicas))

        def reached(offsets: list[int]) -> int:
            return sorted(offsets)[-wanted] if len(offsets) >= wanted else -1

        held = reached(now.replicas) if wanted else now.offset
        if urgent and held < now.offset:
            places = self._deployment.replicas_of(place)
            return max(held, reached(ask_replicas(self.keyspace, places, now.history)))
        return held

    def _lacking(self, mark: _Mark, held: dict[HostPort | None, int], masters: Masters) -> str:
        for place, offset in mark.offsets.items():
            server = self._servers[place]
            if held.get(place, -1) < offset:
                replicas = counted(max(1, server.replicas), "replica")
                return f"{server.label} could not show that its {replicas} kept up"
            is_early = self._checked_at - mark.at < _GOSSIP_SECONDS
            if not masters.includes(place) or (
                is_early and server.replicas < masters.unheard_below
            ):
                return f"Nothing confirms that {server.label} is still the master"
        return ""

    def _require_same(self, now: dict[HostPort | None, Replication]) -> None:
        for place, replication in now.items():
            server = self._servers[place]
            if replication.run_id != server.first.run_id:
                self._certain = self.survived = 0
                raise _Doubt(
                    f"The server changed: {server.label} was restarted or replaced during this "
                    "job, and may have gone back to an older snapshot."
                )
            if replication.is_failover_of(server.first):
                raise self._failover(server)

    def _require_named(self, masters: Masters) -> None:
        has_moved = self._deployment.failovers != self._failovers
        for place, server in self._servers.items():
            if has_moved or (server.was_named and masters.answered and not masters.includes(place)):
                raise self._failover(server)
            server.was_named |= masters.includes(place)

    def _failover(self, server: _Server) -> _Doubt:
        if not server.replicas:
            self._certain = self.survived = 0
        return _Doubt(f"The server changed: a failover from {server.label} came during this job.")

    def _what_is_certain(self) -> str:
        if not (doubtful := self._done - self._certain):
            return "Those counted as done are certain."
        more = " more" if self._certain else ""
        return (
            f"Only those counted as done are certain; {doubtful:,}{more} had been done, and may "
            "be undone. Any copies of those are still in the trash."
        )

    def _end(self, has_survived: bool) -> None:
        for settle in self.at_end:
            settle(has_survived)


def _replicas(servers: dict[HostPort | None, _Server]) -> list[int]:
    return [server.replicas for server in servers.values()]
