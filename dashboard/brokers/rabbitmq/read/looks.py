"""A look: one pass from the head that holds what it takes, and then hands it all back."""

import re

from dashboard.brokers.rabbitmq.read.selector import MAX_DEPTH, Selector
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.scans import BATCH_BYTES, Batch, Batches
from dashboard.model.clock import monotonic
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.message import Message, Selection
from dashboard.model.wording import counted

_LOOK_SECONDS = 120
_BATCH_ITEMS, _BATCH_SECONDS = 200, 0.05
_QUORUM_DEPTH = 500  # a quorum queue has no next page, so its first goes further
_CHANGED = "The queue changed between two looks, so some messages may be missing or repeated."
_REORDERED = "A quorum queue puts the messages that were looked at last."


def scan_by_look(
    source: Source, selection: Selection, cursor: str | None, max_messages: int | None
) -> Batches:
    """A cursor says how many matches an earlier look gave, to be skipped, and the last one's id."""
    if source.queue.seeks_by:  # read-only mode allowed this read only as one of a stream
        raise Refused("changed", f"{source.name} is no longer a stream. Try again in a moment.")
    if not (found := re.fullmatch(r"([0-9]{1,7})\.([0-9a-f-]*)", cursor or "0.")):
        raise BadRequest("bad-cursor", "That is not a cursor of this queue.")
    skip, is_reordered = int(found[1]), source.is_reordered_by_looks
    if skip and is_reordered:
        detail = "A quorum queue changes order when looked into, so there is no next page. Search."
        raise Refused("order-changed", detail)
    depth = MAX_DEPTH
    if max_messages is not None:
        depth = skip + (max(max_messages, _QUORUM_DEPTH) if is_reordered else max_messages)
    with source.opened() as channel:
        yield from Look(source, channel, selection, depth, skip, found[2]).batches()


class Look:
    def __init__(
        self,
        source: Source,
        channel: Channel,
        selection: Selection,
        depth: int,
        skip: int = 0,
        last_skipped: str = "",
    ) -> None:
        self._source, self._depth = source, depth
        self._skip, self._last_skipped = skip, last_skipped
        self._selector = Selector(source, selection)
        self._ready, consumers = channel.depth(source.name)
        if harm := source.harm_of_handing_back(self._ready):
            raise Refused("look-would-harm", harm)
        most, prefetch = min(self._ready, depth), source.prefetch(1000)
        self._reader = source.reader(channel, most, consumers, prefetch, may_widen=True)
        self._matched = self._counted = 0  # `_counted`: deliveries that a batch has accounted for
        self._body_bytes = 0
        self._is_in_step = not skip  # the queue still matches the earlier pages
        self._deadline = monotonic() + _LOOK_SECONDS
        self._waited = 0.0  # seconds, for the caller to ask for the next batch

    @property
    def size_of_all_bodies(self) -> int | None:
        """None unless it has taken every message in the queue."""
        return self._body_bytes if self._reader.taken == self._ready else None

    def batches(self) -> Batches:
        """The last batch comes once everything has been handed back."""
        has_more = True
        try:
            while has_more and monotonic() < self._deadline:
                messages, has_more = self._take()
                if has_more:
                    yielded_at = monotonic()
                    yield self._batch(messages)
                    self._waited, messages = self._waited + monotonic() - yielded_at, []
        except GeneratorExit:
            self._reader.finish()
            raise
        self._reader.finish()
        yield self._last_batch(messages, is_late=has_more)

    def _take(self) -> tuple[list[Message], bool]:
        """The matches among the next deliveries, and whether more may follow."""
        self._source.note_own_use()
        messages: list[Message] = []
        size, until = 0, min(self._deadline, monotonic() + _BATCH_SECONDS)
        while self._selector.remaining and (delivery := self._reader.next()):
            self._reader.hold(delivery)
            self._body_bytes += len(delivery.body)
            message = self._selector.pick(delivery, self._reader.upcoming)
            if message is None and monotonic() < until:
                continue
            self._matched += message is not None
            if message and self._matched > self._skip:
                messages.append(message)
                size += message.size
            elif message and self._matched == self._skip:
                self._is_in_step = message.id == self._last_skipped
                self._counted, self._selector.unreadable = self._reader.taken, 0
            is_full = len(messages) >= _BATCH_ITEMS or size >= BATCH_BYTES
            if (is_full or monotonic() >= until) and self._reader.taken < self._depth:
                return messages, True
        return messages, False

    def _batch(self, messages: list[Message]) -> Batch:
        taken, first = self._reader.taken, self._matched - len(messages) + 1
        is_skipping = self._matched < self._skip
        filtered_out, self._counted = (
            0 if is_skipping else taken - self._counted - len(messages),
            taken,
        )
        unreadable, self._selector.unreadable = 0 if is_skipping else self._selector.unreadable, 0
        changes_order = self._source.is_reordered_by_looks and taken < self._ready
        return Batch(
            messages,
            messages.__getitem__,
            lambda index: f"{first + index}.{messages[index].id}",
            filtered_out=filtered_out,
            unreadable=unreadable,
            total=self._ready,
            notes=(_REORDERED,) if changes_order else (),
            incomplete=None if self._is_in_step or is_skipping else _CHANGED,
        )

    def _last_batch(self, messages: list[Message], is_late: bool) -> Batch:
        batch, taken, ready = self._batch(messages), self._reader.taken, self._ready
        # Where the caller took most of the time, a second look will skip ahead and get further.
        may_go_on = self._waited > _LOOK_SECONDS / 2 and not self._source.is_reordered_by_looks
        wants_more = taken < ready and self._selector.remaining > 0
        if taken < ready and (taken == MAX_DEPTH or (is_late and not may_go_on)):
            batch.incomplete = f"Only the first {taken:,} of {ready:,} could be read."
        elif wants_more and (is_late or taken >= self._depth):
            batch.stopped_early = True
        elif wants_more:
            note = (
                f"{counted(ready - taken, 'message')} left during the look: consumed, or past "
                "their TTL and released when the head was taken."
            )
            batch.notes = (note, *batch.notes)
        if not (self._is_in_step or batch.stopped_early):
            batch.incomplete = batch.incomplete or _CHANGED
        batch.is_last = not batch.stopped_early
        return batch
