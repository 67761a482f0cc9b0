"""A queue as a description that seldom changes and a row of figures, and back again."""

import math
import struct
from array import array
from typing import Any, Literal

import msgspec
from msgspec import Struct

from dashboard.model.details import (
    AmqpDetails,
    ChannelDetails,
    Details,
    Group,
    ListDetails,
    Schedule,
    Side,
    StreamDetails,
)
from dashboard.model.kinds import Kind
from dashboard.model.queue import Figures, Framework, Queue, ReadMode, Role
from dashboard.model.routing import QueuePolicy
from dashboard.model.snapshot import Trend
from dashboard.store.blocks import (
    COLUMNS,
    COUNTS,
    FLAGS,
    UNKNOWN_MEASURE,
    WAITING_AGE,
    Block,
)

# The columns of a block, but with moments for ages, so a row is right until its queue changes.
ROW = struct.Struct(f"{COUNTS}q{COLUMNS - COUNTS}d")
_NEVER = math.inf  # a moment whose age comes out as unknown
_NO_MEASURES = (*[UNKNOWN_MEASURE] * 3, _NEVER, _NEVER)
NO_ROW = ROW.pack(*[0] * COUNTS, *_NO_MEASURES)
# Plain numbers, since an IntFlag's operators would cost more than the rest of a row.
_EXISTS, _HAS_READY, _AT_LEAST, _NOT_DRAINING, _UNREADABLE = 1, 2, 4, 8, 16
_AGE_AT_LEAST, _RATES_AT_LEAST = 32, 64
_DETAILS: dict[str, type[Details]] = {
    each.__name__: each
    for each in (StreamDetails, ListDetails, Schedule, ChannelDetails, AmqpDetails)
}

Values = tuple[Any, ...]  # one slot's, from each column of a block


class Description(Struct, frozen=True, omit_defaults=True, gc=False):
    scope: str
    name: str
    kind: Kind
    details: str  # the name of their type
    key: str | None = None
    role: Role | None = None
    can: frozenset[str] = frozenset()
    read_by: ReadMode | None = None
    seeks_by: Literal["id", "offset"] | None = None
    framework: Framework | None = None
    policy: QueuePolicy | None = None
    push: Side | None = None


_encoder = msgspec.json.Encoder(order="deterministic")
_decoder = msgspec.json.Decoder(Description)


def describe(queue: Queue) -> bytes:
    framework = queue.framework and Framework(name=queue.framework.name, tool=queue.framework.tool)
    return _encoder.encode(
        Description(
            queue.scope,
            queue.name,
            queue.kind,
            type(queue.details).__name__,
            queue.key,
            queue.role,
            queue.can,
            queue.read_by,
            queue.seeks_by,
            framework,
            queue.policy,
            queue.push,
        )
    )


def queue_row(queue: Queue, trend: Trend) -> bytes:
    figures = queue.figures
    flags, backlog, length = _EXISTS, figures.ready, figures.length
    if backlog is None:
        backlog = length
    else:
        flags |= _HAS_READY
    if not figures.ready_exact:
        flags |= _AT_LEAST
    if not figures.oldest_waiting_exact:
        flags |= _AGE_AT_LEAST
    if not trend.rates_exact:
        flags |= _RATES_AT_LEAST
    if trend.outlook == "not-draining":
        flags |= _NOT_DRAINING
    if queue.error:
        flags |= _UNREADABLE
    return ROW.pack(
        0 if backlog is None else backlog + 1,
        0 if figures.in_flight is None else figures.in_flight + 1,
        flags,
        0 if length is None else length + 1,
        0 if figures.consumers is None else figures.consumers + 1,
        UNKNOWN_MEASURE if trend.in_rate is None else trend.in_rate,
        UNKNOWN_MEASURE if trend.out_rate is None else trend.out_rate,
        UNKNOWN_MEASURE if trend.net_rate is None else trend.net_rate,
        figures.oldest_waiting_at or _NEVER,
        figures.oldest_pending_at or _NEVER,
    )


def group_row(group: Group) -> bytes:
    lag = 0 if group.lag is None else group.lag + 1
    flags = _EXISTS if group.lag_exact else _EXISTS | _AT_LEAST
    return ROW.pack(lag, group.pending + 1, flags, lag, 0, *_NO_MEASURES)


def counts_row(waiting: int | None, in_flight: int | None, has_ready: bool) -> Values:
    """For history from before the other figures were kept."""
    backlog, held = (0 if each is None else each + 1 for each in (waiting, in_flight))
    flags, length = (_EXISTS | _HAS_READY, 0) if has_ready else (_EXISTS, backlog)
    return backlog, held, flags, length, 0, *[UNKNOWN_MEASURE] * (COLUMNS - COUNTS)


def block_of(rows: bytearray, now: float, same: Block | None = None) -> Block:
    """`same` is an earlier block of these very rows, in which only the ages need renewing."""
    measures = array("d", rows)
    if same is None:
        counts = array("q", rows)
        same = (
            *(counts[column::COLUMNS] for column in range(COUNTS)),
            *(_rates(measures[column::COLUMNS]) for column in range(COUNTS, WAITING_AGE)),
        )
    ages = (_ages(measures[column::COLUMNS], now) for column in range(WAITING_AGE, COLUMNS))
    return (*same[:WAITING_AGE], *ages)


def _rates(rates: "array[float]") -> "array[float]":
    return _unknown(len(rates)) if _are_all(rates, UNKNOWN_MEASURE) else array("f", rates.tolist())


def _ages(moments: "array[float]", now: float) -> "array[float]":
    if _are_all(moments, _NEVER):
        return _unknown(len(moments))
    return array("f", [now - moment for moment in moments])


def _are_all(values: "array[float]", value: float) -> bool:
    return bytes(values) == bytes(array("d", [value])) * len(values)


def _unknown(size: int) -> "array[float]":
    return array("f", [UNKNOWN_MEASURE]) * size


def exists(values: Values) -> bool:
    return bool(values[FLAGS] & _EXISTS)


def count(value: int) -> int | None:
    return value - 1 if value > 0 else None


def group_from(name: str, values: Values) -> Group:
    lag, pending, flags = values[: FLAGS + 1]
    is_exact = not flags & _AT_LEAST
    return Group(name=name, lag=count(lag), lag_exact=is_exact, pending=pending - 1, position="")


def queue_from(
    broker: str,
    queue_id: str,
    description: bytes,
    values: Values | None = None,
    groups: tuple[Group, ...] = (),
    polled_at: float = 0,
) -> Queue:
    known = _decoder.decode(description)
    details = _DETAILS[known.details]()
    if groups:
        details = StreamDetails(groups=groups)
    elif known.policy:
        details = AmqpDetails(policy=known.policy)
    elif known.push:
        details = ListDetails(push=known.push)
    was_unreadable = values and values[FLAGS] & _UNREADABLE and not values[0]
    return Queue(
        id=queue_id,
        broker=broker,
        scope=known.scope,
        name=known.name,
        kind=known.kind,
        key=known.key,
        role=known.role,
        can=known.can,
        read_by=known.read_by,
        seeks_by=known.seeks_by,
        figures=_figures(values, polled_at) if values else Figures(),
        details=details,
        framework=known.framework,
        error="Its figures could not be read then." if was_unreadable else None,
    )


def _figures(values: Values, polled_at: float) -> Figures:
    backlog, in_flight, flags, length, consumers, *_, waiting_age, pending_age = values
    return Figures(
        length=count(length),
        ready=count(backlog) if flags & _HAS_READY else None,
        ready_exact=not flags & _AT_LEAST,
        in_flight=count(in_flight),
        consumers=count(consumers),
        oldest_waiting_at=polled_at - waiting_age if math.isfinite(waiting_age) else None,
        oldest_waiting_exact=not flags & _AGE_AT_LEAST,
        oldest_pending_at=polled_at - pending_age if math.isfinite(pending_age) else None,
    )


def trend_from(values: Values, ready: int | None) -> Trend:
    added, taken, net = (
        round(rate, 4) if math.isfinite(rate) else None for rate in values[COUNTS:WAITING_AGE]
    )
    outlook: Literal["unknown", "empty", "clearing", "not-draining"] = "unknown"
    clears_in = None
    if ready == 0:
        outlook = "empty"
    elif values[FLAGS] & _NOT_DRAINING:
        outlook = "not-draining"
    elif ready and net is not None and net < 0:
        outlook, clears_in = "clearing", ready / -net
    return Trend(
        in_rate=added,
        out_rate=taken,
        rates_exact=not values[FLAGS] & _RATES_AT_LEAST,
        net_rate=net,
        outlook=outlook,
        clears_in=clears_in,
    )
