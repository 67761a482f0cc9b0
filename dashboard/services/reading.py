"""Browsing, searching, grouping and exporting messages."""

import threading
import uuid
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from dashboard.messages.lines import incomplete_line, to_line
from dashboard.messages.mask import MASK
from dashboard.messages.match import Tally
from dashboard.messages.view import show
from dashboard.model import requests
from dashboard.model.errors import BadRequest, NotFound, Problem, Refused
from dashboard.model.message import Message, Page, Query, Shown
from dashboard.model.queue import Queue
from dashboard.model.times import as_position
from dashboard.model.user import User
from dashboard.services.access import Access

_KEPT_TALLIES = 16


class Messages(Struct, frozen=True):
    messages: list[Shown]
    scanned: int
    next: str | None
    total: int | None
    notes: tuple[str, ...]
    incomplete: str | None  # the note that says why some were passed over or not reached


class Share(Struct, frozen=True):
    where: dict[str, str]
    count: int
    selectable: bool  # false if a value is masked, or the count is incomplete


class Shares(Struct, frozen=True):
    groups: list[Share]  # so far, largest first
    ungrouped: int  # past the most groups that are kept
    scanned: int
    next: str | None
    total: int | None
    notes: tuple[str, ...]


class Reader:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._tallies: dict[str, Tally] = {}
        self._lock = threading.Lock()

    def browse(self, user: User, queue_id: str, request: requests.Browse) -> Messages:
        queue, query = self._query(user, queue_id, request)
        page, masks = self._page(queue, query), self._access.masks(queue)
        shown = [show(message, masks) for message in page.messages]
        return Messages(shown, page.scanned, page.next, page.total, _notes(page), page.incomplete)

    def group(self, user: User, queue_id: str, request: requests.Grouping) -> Shares:
        queue, query = self._query(user, queue_id, request)
        if queue.read_by == "tail":
            raise Refused("not-possible", "A channel keeps no messages to count.")
        token, _, cursor = (request.cursor or "").partition(":")
        with self._lock:
            # Taken out while in use, so that a repeated request cannot count a stretch twice.
            tally = self._tallies.pop(token, None)
        if token and tally is None:
            raise BadRequest("bad-cursor", "That count has been forgotten. Start it again.")
        tally = tally or Tally(request.by, query.matcher, self._access.masks(queue))
        page = self._page(queue, replace(query, matcher=tally, cursor=cursor or None))
        token = uuid.uuid4().hex
        if page.next:
            with self._lock:
                self._tallies = dict([*self._tallies.items(), (token, tally)][-_KEPT_TALLIES:])
        shares = [
            Share(
                dict(zip(tally.paths, values, strict=True)),
                count,
                selectable=not page.incomplete and MASK not in "".join(values),
            )
            for values, count in tally.counts.copy().most_common()
        ]
        more = page.next and f"{token}:{page.next}"
        return Shares(shares, tally.ungrouped, page.scanned, more, page.total, _notes(page))

    def export(self, user: User, queue_id: str, request: requests.Export) -> Iterator[bytes]:
        queue, query = self._query(user, queue_id, request)
        if queue.read_by == "tail":
            raise Refused("not-possible", "A channel keeps no messages to export.")
        if request.unmasked:
            user.require("operator")
        # With a matcher RabbitMQ reads on in one pass; without, each page would start again.
        matcher = query.matcher or self._access.search(queue, None, {})
        query = replace(query, limit=1000, matcher=matcher)
        first = self._page(queue, query)
        kind = "unmasked" if request.unmasked else "masked"
        self._access.record(user, "export", f"Exported {kind} messages of {queue.name}", queue.id)
        masks = None if request.unmasked else self._access.masks(queue)

        def lines(page: Page) -> Iterator[bytes]:
            incomplete = None
            try:
                while True:
                    yield b"".join(to_line(each, masks) for each in page.messages if not each.gone)
                    incomplete = page.incomplete or incomplete
                    if page.next is None:
                        break
                    page = self._page(queue, replace(query, cursor=page.next))
            except Problem as problem:  # too late for a status
                incomplete = problem.detail
            if incomplete:
                yield incomplete_line(incomplete)
                summary = f"The export of {queue.name} is incomplete. {incomplete}"
                self._access.record(user, "export", summary, queue.id)

        return lines(first)

    def download(self, user: User, queue_id: str, request: requests.Browse) -> bytes:
        """One whole, unmasked body."""
        user.require("operator")
        if len(request.ids or ()) != 1:
            raise BadRequest("one-id", "Name exactly one message in `ids`.")
        queue, query = self._query(user, queue_id, request)
        message = self._one(queue, query)
        self._access.record(user, "download", f"Downloaded {message.id} of {queue.name}", queue.id)
        return to_line(message, None) if message.fields else message.body

    def _one(self, queue: Queue, query: Query) -> Message:
        page = self._page(queue, query)
        if not page.messages or page.messages[0].gone:
            raise NotFound("no-such-message", "That message is no longer there.")
        return page.messages[0]

    def _query(self, user: User, queue_id: str, request: requests.Browse) -> tuple[Queue, Query]:
        user.require("reader")
        queue = self._access.monitor.fleet().queue(queue_id)
        self._access.require_read(user, queue)
        state = request.state or ("pending" if request.consumer else "waiting")
        if state == "pending" and not queue.traits.has_groups:
            raise Refused("not-possible", f"{queue.name} cannot list messages that are in flight.")
        if request.consumer and state != "pending":
            raise BadRequest("bad-selector", "Only pending messages have a `consumer`.")
        if (request.start and not queue.seeks_by) or (
            request.group and not queue.traits.has_groups
        ):
            raise BadRequest("bad-selector", "Only a stream has a `group` or a `start`.")
        return queue, Query(
            state=state,
            group=request.group,
            consumer=request.consumer,
            matcher=self._access.search(queue, request.match, request.where),
            ids=tuple(request.ids) if request.ids else None,
            start=request.start and as_position(request.start),
            limit=request.limit,
            cursor=request.cursor,
        )

    def _page(self, queue: Queue, query: Query) -> Page:
        return self._access.broker(queue.broker).browse(queue, query)


def _notes(page: Page) -> tuple[str, ...]:
    return (page.incomplete, *page.notes) if page.incomplete else page.notes
