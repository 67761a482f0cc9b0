"""What the servers' counters have shown from poll to poll."""

from contextlib import suppress

from msgspec import Struct

from dashboard.brokers.redis.deployment import Deployment
from dashboard.brokers.redis.node import failed, parse_info
from dashboard.brokers.redis.watch.counters import (
    COUNTED_SECTIONS,
    Change,
    Info,
    Popped,
    Servers,
    change_between,
    parse_servers,
)
from dashboard.model.errors import Unavailable
from dashboard.model.reading import LossCause

_QUIET_POLLS = 3  # without a push, before empty lists are taken to have no traffic
_SLOW_POLL_SECONDS = 10
_MANY_KEYS = 10  # fewer can go at once just because consumers have emptied them


class Moment(Struct, frozen=True):
    """The start of a poll."""

    at: float
    servers: Servers | None = None


class Activity:
    def __init__(self, deployment: Deployment, db: int, interval: float) -> None:
        self.current = self.previous = Moment(deployment.clock.local.now())
        self.failed_at: float | None = None  # the first failed poll between those two
        self.has_replaced_server = False  # between those two
        self.has_turned = False  # `is_pushed_to` changed in this poll
        # When each may last have happened to any list. Without counters, always just now.
        self.pushed_at = self.current.at
        self.popped_at = 0.0
        self.read_at: dict[Popped, float] = {"list": 0, "schedule": 0}  # in place, by others
        self.popped_before = 0.0  # as it was at the previous poll
        self.polls = 0
        self.deferred_polls = 0.0  # for how many a queue that changes may go without being read
        self.is_pushed_to = True
        self._deployment, self._db, self._interval = deployment, db, interval
        self._failing_since: float | None = None
        self._latest: tuple[Servers | None, Change | None] | None = None  # after the keys were read
        self._others_reads: dict[Popped, int] = {}
        self._polls_since_push = 0

    def begin_poll(self, infos: list[Info], now: float) -> None:
        self.polls, self.popped_before = self.polls + 1, self.popped_at
        self.previous, self.current = self.current, Moment(now, parse_servers(infos))
        self.failed_at, self._failing_since = self._failing_since, None
        change = change_between(self.previous.servers, self.current.servers)
        self._polls_since_push += 1
        if change is None or change.calls["pushes"] or change.is_replaced:
            self.pushed_at, self._polls_since_push = now, 0
        servers = self.current.servers
        calls = [change.calls] if change else [each.calls for each in (servers or {}).values()]
        if not calls or any(each["list pops"] or each["list trims"] for each in calls):
            self.popped_at = now
        was_pushed_to, self.is_pushed_to = self.is_pushed_to, self._polls_since_push < _QUIET_POLLS
        self.has_turned = was_pushed_to != self.is_pushed_to
        self.has_replaced_server = bool(change and change.is_replaced)
        self._note_reads(servers, has_restarted=self.has_replaced_server)

    def note_failed_poll(self) -> None:
        self._failing_since = self._failing_since or self._deployment.clock.local.now()

    def note_keys_read(self) -> None:
        self._latest = None

    @property
    def is_on_time(self) -> bool:
        """Whether this poll followed the last without a gap."""
        return self.current.at - self.previous.at <= self._interval + _SLOW_POLL_SECONDS

    @property
    def group_moves(self) -> int | None:
        servers = self.current.servers
        return sum(each.calls["group moves"] for each in servers.values()) if servers else None

    @property
    def polls_unseen(self) -> float:
        """For how many polls' time the server can have gone on working after the last one."""
        return max(1, ((self.failed_at or self.current.at) - self.previous.at) / self._interval)

    @property
    def has_expiring_keys(self) -> bool:
        servers = self.current.servers
        return not servers or any(each.expiring for each in servers.values())

    def change(self) -> Change | None:
        """From before the last poll's reads to after this one's. It is asked for only if needed."""
        if self._latest is None:
            servers = self._read() if self.current.servers else None
            self._latest = servers, change_between(self.previous.servers, servers)
            self._note_reads(servers, has_restarted=False)
        return self._latest[1]

    def change_so_far(self) -> Change | None:
        """From before the last poll's reads until now, in the midst of this one's."""
        servers = self._read() if self.current.servers else None
        return change_between(self.previous.servers, servers)

    def polls_since(self, moment: Moment) -> float:
        return max(1, (self.current.at - moment.at) / self._interval)

    def polls_before_last(self, at: float) -> float:
        """How many polls' time lay between `at` and the previous poll."""
        return (self.previous.at - at) / self._interval

    def cause_of_loss(self, expires_at: float | None) -> LossCause | None:
        """What has removed a key, if no consumer has. None if a command may have named it."""
        if (change := self.change()) is None:
            return None
        if change.is_replaced or change.calls["flushes"]:
            return "restart" if change.is_replaced else "flush"
        if change.expired and expires_at and expires_at <= self._deployment.clock.local.now():
            return "expiry"
        return "eviction" if change.evicted > change.calls["deletions"] else None

    def is_emptied(self, db: int) -> bool:
        """Whether a server came up without data, or a flush is likely to have been of `db`."""
        before, after = self.previous.servers or {}, (self._latest and self._latest[0]) or {}
        if new := after.keys() - before.keys():
            return all(after[run].started_empty for run in new)
        then, now = (sum(each.keys.get(db, 0) for each in s.values()) for s in (before, after))
        return then - now > max(_MANY_KEYS, then / 2)

    def _read(self) -> Servers | None:
        with suppress(Unavailable):
            commands = [("INFO", name) for name in COUNTED_SECTIONS]
            nodes = self._deployment.primaries(self._db)
            replies = self._deployment.side_by_side(lambda node: node.ask(commands), nodes)
            if not any(failed(section) for each in replies for section in each):
                return parse_servers(list(map(parse_info, replies)))
        return None

    def _note_reads(self, servers: Servers | None, *, has_restarted: bool) -> None:
        """Polls and searches read elements too, so ours are taken off the servers' count."""
        for kind in self.read_at:
            total = sum(each.calls[f"{kind} reads"] for each in (servers or {}).values())
            others = total - self._deployment.own_element_reads(kind)
            has_risen = total if has_restarted else self._others_reads.get(kind, others) != others
            if has_risen or not servers:
                self.read_at[kind] = self.current.at
            self._others_reads[kind] = others
