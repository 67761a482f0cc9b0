"""From what was asked for to an order for a broker."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from dashboard.brokers.base import SAMPLE_SIZE
from dashboard.brokers.selection import is_in_list_order
from dashboard.messages import edit
from dashboard.messages.lines import from_lines
from dashboard.messages.view import as_text
from dashboard.model import orders, requests
from dashboard.model.details import Side
from dashboard.model.errors import BadRequest, NotFound, Refused
from dashboard.model.jobs import Job
from dashboard.model.message import Message
from dashboard.model.orders import Address, KeptState, Risk, Selection
from dashboard.model.queue import Queue
from dashboard.model.wording import counted
from dashboard.services.access import Access
from dashboard.store.trash import Trash

T = TypeVar("T")
_MAX_PUBLISH_BYTES = 1_000_000_000
_NEEDS: dict[type, str] = {
    requests.Claim: "claim",
    requests.RemoveConsumers: "remove-consumers",
    requests.MoveGroup: "move-group",
    requests.CloseConnection: "close-connection",
}


class Ordered(Struct, frozen=True):
    order: orders.Order
    address: Address  # of the source, or of the target where there is no source
    push: Side | None = None  # of the same
    restores: str | None = None  # a job
    risks: tuple[Risk, ...] = ()


class Ordering:
    def __init__(self, access: Access, trash: Trash) -> None:
        self._access, self._trash = access, trash

    def order(self, request: requests.PlanRequest) -> Ordered:
        if isinstance(request, requests.Publish):
            return self._publish(request)
        if isinstance(request, requests.Restore):
            return self._restore(request)
        source = self._access.monitor.fleet().queue(request.queue)
        needed = _NEEDS.get(type(request))
        if needed and needed not in source.can:
            raise Refused("not-possible", f"{source.name} does not allow {needed}.")
        return Ordered(self._from(source, request), Address.of(source), source.push)

    def _from(self, source: Queue, request: requests.PlanRequest) -> orders.Order:
        match request:
            case requests.Claim():
                selection = self._selection(source, request)
                return orders.Claim(
                    source=source, selection=selection, to_consumer=request.to_consumer
                )
            case requests.Requeue():
                return self._requeue(source, request)
            case requests.Discard():
                selection = self._selection(source, request)
                return orders.Discard(
                    source=source, selection=selection, permanent=request.permanent
                )
            case requests.Rotate():
                return orders.Rotate(source=source, selection=self._selection(source, request))
            case requests.RemoveConsumers():
                return orders.RemoveConsumers(
                    source=source,
                    group=request.group,
                    consumer=_given(request.consumer),
                    min_idle_ms=self._idle_ms(source, request.min_idle_ms),
                )
            case requests.MoveGroup():
                return orders.MoveGroup(
                    source=source, group=request.group, position=request.position
                )
        assert isinstance(request, requests.CloseConnection)
        return orders.CloseConnection(source=source, connection=request.connection)

    def _selection(self, source: Queue, request: requests.Selecting) -> Selection:
        ids, consumer = _given(request.ids), _given(request.consumer)
        pending = bool(source.groups) or (request.group is not None and source.traits.has_groups)
        if not pending and (request.group or consumer or request.min_idle_ms is not None):
            detail = f"{source.name} has no `group`, `consumer` or `min_idle_ms` to select by."
            raise BadRequest("bad-selector", detail)
        named = ids is not None and request.min_idle_ms is None
        return Selection(
            state="pending" if pending else "waiting",
            group=request.group,
            ids=None if ids is None else tuple(ids),
            consumer=consumer,
            min_idle_ms=self._idle_ms(source, request.min_idle_ms) if pending and not named else 0,
            matcher=self._access.search(source, _given(request.match), _given(request.where)),
            limit=_given(request.limit),
        )

    def _idle_ms(self, source: Queue, given: int | None) -> int:
        window = self._access.settings.window_for(source.broker, source.scope, source.name)
        return int(window * 1000) if given is None else given

    def _requeue(self, source: Queue, request: requests.Requeue) -> orders.Requeue:
        to = None if request.to in (None, "origin") else self._address(request.to or "")
        if to and to.broker != source.broker:
            raise Refused("other-broker", "A move stays within one broker.")
        return orders.Requeue(
            source=source,
            selection=self._selection(source, request),
            to="origin" if request.to == "origin" else to,
            push=request.push,
            source_push=request.source_push,
            rewrite=self._rewrite(source, request),
        )

    def _rewrite(
        self, source: Queue, request: requests.Requeue
    ) -> Callable[[Message], Message | None] | None:
        typed, reset = request.body, request.reset
        if typed is not None:
            if reset or len(_given(request.ids) or ()) != 1:
                raise BadRequest("one-id", "An edit needs exactly one of `ids`, and no `reset`.")
            if source.read_by == "rotate":
                detail = f"An edit in {source.name} cannot be previewed. Move the message first."
                raise Refused("look-would-harm", detail)
            return lambda message: edit.edit(message, typed, self._access.masks(source))
        if reset:
            if source.traits.has_fields:
                raise BadRequest("not-possible", "`reset` works on JSON bodies, not stream fields.")
            edit.refuse_mask(as_text(reset))
            return lambda message: edit.reset_fields(message, reset)
        return None

    def _publish(self, request: requests.Publish) -> Ordered:
        to = self._address(request.queue)
        to = replace(to, routing_key=request.routing_key or to.routing_key)
        if sum(each is not None for each in (request.body, request.fields, request.lines)) != 1:
            raise BadRequest("no-body", "Give exactly one of `body`, `fields` and `lines`.")
        if request.lines is not None:
            if request.count > 1 or request.headers or request.priority or request.delay_ms:
                raise BadRequest("bad-field", "Each of `lines` has its own headers and properties.")
            messages = from_lines(request.lines)
        else:
            messages = [_typed_message(request)] * request.count
            if messages[0].size * request.count > _MAX_PUBLISH_BYTES:
                raise BadRequest("too-large", "One publish may send 1 GB at most.")
        order = orders.Publish(
            to=to, messages=messages, push=request.push, entry_id=request.entry_id
        )
        if to.kind == "list" and len(messages) > 1 and is_in_list_order(request.lines or ""):
            return self._import_like_target(order)
        return Ordered(order, to)

    def _import_like_target(self, order: orders.Publish) -> Ordered:
        """The file's list is taken to have had the same direction as the target."""
        listed = self._access.monitor.poller(order.to.broker).snapshot.queues.get(order.to.id)
        push = order.push or (listed and listed.push) or "right"
        if push == "left":
            order = replace(order, messages=order.messages[::-1])
        text = (
            "The file is from a list whose direction was not known. Its producers are taken to "
            f"push on the {push}, as for {order.to.name}; if they do not, the newest go first."
        )
        return Ordered(order, order.to, risks=(Risk("reorders", text),))

    def _restore(self, request: requests.Restore) -> Ordered:
        job = self._access.activity.job(request.job)
        if job is None:
            raise NotFound("no-such-job", "There is no such job.")
        if job.state == "running":
            raise Refused("still-running", "That job is still running. Stop it first.")
        if request.queue not in (None, job.queue):
            raise BadRequest(
                "bad-target", "Messages are restored to the queue that they came from."
            )
        count, size = self._trash.amount(job.id)
        if not count:
            raise Refused("nothing-kept", "The trash holds nothing from that job.")
        sample = [kept.message for kept in self._trash.read(job.id, 0, SAMPLE_SIZE)]
        order = orders.Restore(
            to=job.address,
            count=count,
            size_bytes=size,
            sample=sample,
            push=job.push,
            repeats=self._repeats(job),
            unsure=self._trash.count_in(job.id, KeptState.UNSURE),
        )
        return Ordered(order, job.address, job.push, job.id)

    def _repeats(self, job: Job) -> str | None:
        if job.action == "requeue" and job.request.keys() & {"body", "reset"}:
            return (
                "These are the originals. The edited copies stay where they were sent, so each "
                "message may be handled twice."
            )
        if sent := self._trash.count_in(job.id, KeptState.DUPLICATE):
            return (
                f"{counted(sent, 'message')} may also be in a queue, or have been finished by a "
                "consumer, and would then be handled twice."
            )
        return None

    def _address(self, place: str | Address) -> Address:
        if isinstance(place, str):
            return Address.of(self._access.monitor.fleet().queue(place))
        if place.broker not in self._access.monitor.pollers:
            raise BadRequest("no-such-broker", "There is no broker of that name.")
        if not place.name and place.kind != "exchange":
            raise BadRequest("no-name", "The target needs a name.")
        return place


def _typed_message(request: requests.Publish) -> Message:
    edit.refuse_mask(as_text([request.body, request.fields, request.headers]))
    delay = None if request.delay_ms is None else str(request.delay_ms)
    properties = {"priority": request.priority, "expiration": delay}
    return Message(
        body=(request.body or "").encode(),
        fields=tuple((k.encode(), as_text(v).encode()) for k, v in (request.fields or {}).items()),
        headers=request.headers or {},
        properties={name: value for name, value in properties.items() if value is not None},
    )


def _given(value: T | UnsetType) -> T | None:
    return None if value is UNSET else value
