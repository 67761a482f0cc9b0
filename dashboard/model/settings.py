"""Settings, after flags, environment and file are merged."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, structs

from dashboard.model.details import Side
from dashboard.model.kinds import Kind
from dashboard.model.queue import Role
from dashboard.model.urls import host_and_port

Seconds = Annotated[float, Meta(gt=0, le=30 * 86_400)]
UserRole = Literal["viewer", "reader", "operator"]
ReceiverKind = Literal["webhook", "apprise"]
_CACHED_QUEUES = 100_000


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class BrokerSettings(Section, kw_only=True, frozen=True):
    url: str
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    read_only: bool = False
    result_backend: str | None = None  # the URL of a Redis where its tasks' results are stored

    def watches(self, *names: str) -> bool:
        """`names`: all that one queue goes by."""

        def has_match(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(name, each) for name in names for each in patterns)

        return (not self.include or has_match(self.include)) and not has_match(self.exclude)


class ProtobufSettings(Section, kw_only=True, frozen=True):
    descriptors: str  # the path of a FileDescriptorSet
    message: str


class QueueRule(Section, kw_only=True, frozen=True):
    match: str
    broker: str | None = None
    scope: str | None = None
    kind: Kind | None = None  # of the queue that it declares; a list unless the key says otherwise
    role: Role | None = None
    push: Side | None = None
    failure_list: str | None = None
    mask: tuple[str, ...] = ()
    encoding: str | None = None
    protobuf: ProtobufSettings | None = None
    stale_after: Seconds | None = None
    poison_deliveries: Annotated[int, Meta(ge=2)] | None = None
    near_limit: Annotated[float, Meta(gt=0, le=1)] | None = None
    min_backlog: Annotated[int, Meta(ge=1)] | None = None
    max_age: Seconds | None = None
    max_depth: Annotated[int, Meta(ge=0)] | None = None
    min_rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    owner: Annotated[str, Meta(max_length=200)] | None = None
    runbook: Annotated[str, Meta(max_length=2000)] | None = None
    webhooks: tuple[str, ...] = ()
    apprise: tuple[str, ...] = ()

    def applies_to(self, broker: str, scope: str, name: str) -> bool:
        is_in_place = self.broker in (None, broker) and self.scope in (None, scope)
        return is_in_place and (name == self.match or fnmatchcase(name, self.match))

    @property
    def declares(self) -> bool:
        return not any(wildcard in self.match for wildcard in "*?[")


class Contact(NamedTuple):
    """Whose a queue is, and where to read what to do about it."""

    owner: str | None = None
    runbook: str | None = None


class AlertSettings(Section, kw_only=True, frozen=True):
    webhooks: tuple[str, ...] = ()
    apprise: tuple[str, ...] = ()
    severity: Literal["warning", "critical"] = "warning"
    gather: Annotated[float, Meta(ge=0, le=3600)] = 3
    heartbeat: str | None = None  # a URL
    heartbeat_every: Seconds = 30


class UserSettings(Section, kw_only=True, frozen=True):
    role: UserRole
    password_hash: str | None = None  # none for someone who only comes through the proxy


class TokenSettings(Section, kw_only=True, frozen=True):
    role: UserRole
    token: Annotated[str, Meta(min_length=16)]


class ProxySettings(Section, kw_only=True, frozen=True):
    trusted: tuple[str, ...] = ()  # addresses or networks
    user_header: str | None = None
    role: UserRole = "viewer"  # of a user whom `users` does not name


class Settings(Section, kw_only=True, frozen=True, dict=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8080
    data_dir: str = ""
    interval: Seconds = 2
    stale_after: Seconds = 120
    read_only: bool = False
    public_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    password: str | None = None  # of the user admin
    trash_mb: Annotated[float, Meta(ge=0)] = 1024
    mask: tuple[str, ...] = ()
    brokers: dict[str, BrokerSettings] = {}
    queues: tuple[QueueRule, ...] = ()
    users: dict[str, UserSettings] = {}
    tokens: dict[str, TokenSettings] = {}
    proxy: ProxySettings = ProxySettings()
    alerts: AlertSettings = AlertSettings()

    @property
    def has_login(self) -> bool:
        return bool(self.password or self.users or self.tokens or self.proxy.user_header)

    @property
    def address(self) -> str:
        """Where people open it, with no slash at the end."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return (self.public_url or f"http://{host_and_port(host, self.port)}").rstrip("/")

    @cached_property
    def receivers(self) -> dict[str, ReceiverKind]:
        """By URL: those of `alerts`, and then those of the rules."""
        named: tuple[AlertSettings | QueueRule, ...] = (self.alerts, *self.queues)
        found: dict[str, ReceiverKind] = {}
        for each in named:
            found.update(dict.fromkeys(each.webhooks, "webhook"))
            found.update(dict.fromkeys(each.apprise, "apprise"))
        return found

    @cached_property
    def _rules_for(self) -> Callable[[str, str, str], tuple[QueueRule, ...]]:
        """Cached, since a listing asks about every queue, and there may be hundreds of rules."""
        rules = self.queues

        def matching(broker: str, scope: str, name: str) -> tuple[QueueRule, ...]:
            return tuple(rule for rule in rules if rule.applies_to(broker, scope, name))

        return lru_cache(_CACHED_QUEUES if rules else 0)(matching)

    def rule_for(self, broker: str, scope: str, name: str) -> QueueRule:
        """Every rule that matches, merged: a later one wins, and masks add up."""
        merged = QueueRule(match="*", mask=self.mask, stale_after=self.stale_after)
        for rule in self._rules_for(broker, scope, name):
            given = {k: v for k, v in structs.asdict(rule).items() if v is not None}
            given["match"] = merged.match if merged.declares else rule.match
            merged = structs.replace(merged, **given | {"mask": merged.mask + rule.mask})
        return merged

    def contact_for(self, broker: str, scope: str, name: str) -> Contact:
        owner = runbook = None
        for rule in self._rules_for(broker, scope, name):
            owner = owner if rule.owner is None else rule.owner
            runbook = runbook if rule.runbook is None else rule.runbook
        return Contact(owner or None, runbook or None)

    def masked_on(self, broker: str) -> tuple[str, ...]:
        """A masked field stays masked in whichever queue its message ends up."""
        rules = (rule for rule in self.queues if rule.broker in (None, broker))
        return (*self.mask, *(name for rule in rules for name in rule.mask))

    def window_for(self, broker: str, scope: str, name: str) -> float:
        seconds = self.stale_after
        for rule in self._rules_for(broker, scope, name):
            seconds = rule.stale_after or seconds
        return seconds

    def declared_on(self, broker: str) -> list[QueueRule]:
        return [rule for rule in self.queues if rule.declares and rule.broker in (None, broker)]

    def is_read_only(self, broker: str) -> bool:
        """Also true of one that a reload has just removed."""
        return self.read_only or broker not in self.brokers or self.brokers[broker].read_only

    def shares_connection(self, other: "Settings", broker: str) -> bool:
        """Whether a broker that was opened with one of the two can go on under the other."""
        own, others = self.brokers.get(broker), other.brokers.get(broker)
        if not (own and others and self.stale_after == other.stale_after):
            return False
        return (own.url, own.result_backend) == (others.url, others.result_backend)

    def masks_like(self, other: "Settings") -> bool:
        brokers = self.brokers | other.brokers
        return all({*self.masked_on(each)} == {*other.masked_on(each)} for each in ("", *brokers))
