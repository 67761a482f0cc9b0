"""What a form or a program may ask for. An unknown field or an empty selector is refused."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from dashboard.model.details import Side
from dashboard.model.message import MessageState
from dashboard.model.orders import Address, RiskCode

Text = Annotated[str, Meta(min_length=1, max_length=4096)]
Words = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"\S")]
Ids = Annotated[list[Text], Meta(min_length=1, max_length=10_000)]
Scalar = str | int | float | bool | None
Fields = Annotated[dict[Text, Scalar], Meta(min_length=1, max_length=20)]
# In a selector, every element of a list must be found.
_FEW = Meta(min_length=1, max_length=20)
Match = Words | Annotated[list[Words], _FEW]
Where = Annotated[dict[Text, Scalar | Annotated[list[Scalar], _FEW]], _FEW]
Count = Annotated[int, Meta(ge=1, le=2**31)]
Seconds = Annotated[float, Meta(ge=0, le=4e6)]
Milliseconds = Annotated[int, Meta(ge=0, le=2**32 - 1)]


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Browse(Request, frozen=True, kw_only=True):
    state: MessageState | None = None  # pending if a consumer is named, otherwise waiting
    group: Text | None = None
    consumer: Text | None = None
    match: Match | None = None
    where: Where | None = None
    ids: Ids | None = None
    start: Text | None = None  # an id, or a time with its offset
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    cursor: Text | None = None


class Grouping(Browse, frozen=True, kw_only=True):
    by: Annotated[list[Text], Meta(min_length=1, max_length=5)]


class Export(Browse, frozen=True, kw_only=True):
    unmasked: bool = False


class _Paced(Request, frozen=True, kw_only=True, tag_field="action"):
    rate: Annotated[float, Meta(ge=0.1, le=1e9)] | None = None


class Selecting(_Paced, frozen=True, kw_only=True):
    """A selector may be left out but not be null, which a script's bug would turn into "all"."""

    queue: Text
    group: Text | None = None
    ids: Ids | UnsetType = UNSET
    consumer: Text | UnsetType = UNSET
    min_idle_ms: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    match: Match | UnsetType = UNSET
    where: Where | UnsetType = UNSET
    limit: Count | UnsetType = UNSET


class Claim(Selecting, frozen=True, kw_only=True, tag="claim"):
    to_consumer: Text


class Requeue(Selecting, frozen=True, kw_only=True, tag="requeue"):
    to: Text | Address | None = None
    push: Side | None = None
    source_push: Side | None = None  # the same for the list that they are taken from
    body: str | None = None  # the shown text of the one selected message, edited
    reset: Fields | None = None
    trial: bool = True  # false: send all at once, whatever becomes of them


class Discard(Selecting, frozen=True, kw_only=True, tag="discard"):
    permanent: bool = False


class Rotate(Selecting, frozen=True, kw_only=True, tag="rotate"):
    pass


class Publish(_Paced, frozen=True, kw_only=True, tag="publish"):
    queue: Text | Address
    body: str | None = None
    fields: Annotated[dict[str, Scalar], Meta(min_length=1, max_length=3000)] | None = None
    lines: str | None = None
    count: Annotated[int, Meta(ge=1, le=100_000)] = 1
    headers: dict[str, Any] | None = None
    priority: Annotated[int, Meta(ge=0, le=255)] | None = None
    delay_ms: Milliseconds | None = None
    routing_key: str | None = None
    push: Side | None = None
    entry_id: Text | None = None


class Restore(_Paced, frozen=True, kw_only=True, tag="restore"):
    job: Text
    queue: Text | None = None


class RemoveConsumers(_Paced, frozen=True, kw_only=True, tag="remove-consumers"):
    queue: Text
    group: Text
    consumer: Text | UnsetType = UNSET
    min_idle_ms: Annotated[int, Meta(ge=0, le=2**53)] | None = None


class MoveGroup(_Paced, frozen=True, kw_only=True, tag="move-group"):
    queue: Text
    group: Text
    position: Text  # an id, a time with its offset, or $


class CloseConnection(_Paced, frozen=True, kw_only=True, tag="close-connection"):
    queue: Text
    connection: Text


PlanRequest = (
    Claim
    | Requeue
    | Discard
    | Rotate
    | Publish
    | Restore
    | RemoveConsumers
    | MoveGroup
    | CloseConnection
)


class Run(Request, frozen=True, kw_only=True):
    accept: list[RiskCode] = []
    confirm: str | None = None


class Silencing(Request, frozen=True, kw_only=True):
    seconds: Annotated[float, Meta(ge=0, le=90 * 86_400)]  # 0 ends a silence
    note: Annotated[str, Meta(max_length=500)] = ""
