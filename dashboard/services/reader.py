"""Browsing, searching, grouping and exporting messages."""

from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import asdict, replace

from dashboard.messages.json_lines import to_line
from dashboard.messages.mask import MASK
from dashboard.messages.show import show
from dashboard.messages.tally import Tally
from dashboard.messages.view import ViewRules
from dashboard.model import requests
from dashboard.model.errors import BadRequest, NotFound, Refused
from dashboard.model.message import Message, MessageState, Selection, Shown
from dashboard.model.queue import Queue
from dashboard.model.search import not_read
from dashboard.model.times import as_position
from dashboard.model.user import User
from dashboard.services.exports import export_lines, patiently
from dashboard.services.open_reads import Progress
from dashboard.services.paging import Page, Paging
from dashboard.services.resources import Resources

_SHOWN_CHARACTERS = 4_000_000  # on one page


class Messages(Progress, frozen=True, kw_only=True):
    messages: list[Shown]


class Share(Struct, frozen=True):
    where: dict[str, str]
    count: int
    selectable: bool  # false if a value is masked whole, or the count is incomplete
    first_at: float | None = None  # when they failed, or else were added or are due
    last_at: float | None = None


class Shares(Progress, frozen=True, kw_only=True):
    groups: list[Share]  # so far, largest first
    ungrouped: int  # past the most groups that are kept


class Reader:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._paging = Paging(resources.broker, resources.scans)

    def browse(self, user: User, queue_id: str, request: requests.Browse) -> Messages:
        queue, selection, rules = self._select(user, queue_id, request)
        is_search = selection.matcher is not None
        page = Page(request.limit, partial(show, rules=rules), _characters, _SHOWN_CHARACTERS)
        progress = self._paging.fill(
            page, queue, selection, request.cursor, scans_past_page=is_search
        )
        progress = replace(
            progress, incomplete=progress.incomplete or not_read(progress.unreadable)
        )
        return Messages(messages=page.items, **asdict(progress))

    def group(self, user: User, queue_id: str, request: requests.Grouping) -> Shares:
        queue, selection, rules = self._select(user, queue_id, request)
        if not queue.traits.stores_messages:
            raise Refused("not-possible", "A channel keeps no messages to count.")
        tally, progress = self._paging.count(
            queue, selection, request.cursor, Tally(request.by, rules)
        )
        shares = [
            Share(
                dict(zip(tally.paths, values, strict=True)),
                count,
                not progress.incomplete and MASK not in values,
                *tally.spans.get(values, (None, None)),
            )
            for values, count in tally.counts.copy().most_common()
        ]
        return Shares(groups=shares, ungrouped=tally.ungrouped, **asdict(progress))

    def export_groups(self, user: User, queue_id: str, request: requests.Grouping) -> Shares:
        """Counted to the end."""
        shares = self.group(user, queue_id, request)
        while shares.next:
            shares = patiently(
                partial(self.group, user, queue_id, replace(request, cursor=shares.next))
            )
        name = self._resources.context().fleet.queue(queue_id).name
        self._resources.record(user, "export", f"Exported the groups of {name}", queue_id)
        return shares

    def export(self, user: User, queue_id: str, request: requests.Export) -> Iterator[bytes]:
        queue, selection, rules = self._select(user, queue_id, request)
        if not queue.traits.stores_messages:
            raise Refused("not-possible", "A channel keeps no messages to export.")
        if request.unmasked:
            user.require("operator")
        kind, applied = ("unmasked", None) if request.unmasked else ("masked", rules)

        def record(summary: str) -> None:
            self._resources.record(user, "export", summary, queue.id)

        def if_incomplete(why: str) -> None:
            record(f"The export of {queue.name} is incomplete. {why}")

        lines = export_lines(self._paging, queue, selection, request.cursor, applied, if_incomplete)
        record(f"Exported {kind} messages of {queue.name}")
        return lines

    def download(self, user: User, queue_id: str, request: requests.Browse) -> bytes:
        """One whole, unmasked body."""
        user.require("operator")
        if len(request.ids or ()) != 1:
            raise BadRequest("one-id", "Name exactly one message in `ids`.")
        queue, selection, _ = self._select(user, queue_id, request)
        page = Page[Message](1, lambda each: each, lambda _: 0, 1)
        self._paging.fill(page, queue, selection, None, scans_past_page=False)
        message = page.items[0] if page.items else None
        if message is None or message.gone:
            raise NotFound("no-such-message", "That message is no longer there.")
        self._resources.record(
            user, "download", f"Downloaded {message.id} of {queue.name}", queue.id
        )
        return to_line(message, None) if message.fields else message.body

    def _select(
        self, user: User, queue_id: str, request: requests.Browse
    ) -> tuple[Queue, Selection, ViewRules]:
        user.require("reader")
        context = self._resources.context()
        queue = context.fleet.queue(queue_id)
        state = request.state or ("pending" if request.consumer else "waiting")
        if queue.tasks and state in queue.tasks.browsable:
            queue = replace(queue, read_by="browse")
        user.require_read(self._resources.settings, queue)
        _require_listable(queue, state)
        if request.consumer and state != "pending":
            raise BadRequest("bad-selector", "Only pending messages have a `consumer`.")
        if (request.start and not queue.seeks_by) or (
            request.group and not queue.traits.has_groups
        ):
            raise BadRequest("bad-selector", "Only a stream has a `group` or a `start`.")
        selection = Selection(
            state=state,
            group=request.group,
            consumer=request.consumer,
            matcher=context.search(queue, request.match, request.where),
            ids=tuple(request.ids) if request.ids else None,
            start=request.start and as_position(request.start),
        )
        return queue, selection, context.view_rules(queue)


def _characters(shown: Shown) -> int:
    traceback = shown.error and shown.error.traceback
    return len(shown.text) + len(shown.raw or "") + len(traceback or "")


def _require_listable(queue: Queue, state: MessageState) -> None:
    tasks = queue.tasks
    if state == "waiting" or (tasks and state in tasks.readable):
        return
    if state == "pending":
        if queue.traits.has_groups:
            return
        detail = f"{queue.name} cannot list messages that are in flight."
    elif tasks is None:
        detail = f"{queue.name} has no {state} tasks: it is not a job framework's queue."
    elif state in tasks.states:
        detail = " ".join((f"The {state} tasks of {queue.name} cannot be listed.", *tasks.notes))
    else:
        detail = f"The framework of {queue.name} has no state called {state}."
    raise Refused("not-possible", detail)
