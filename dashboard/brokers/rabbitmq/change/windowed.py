"""The usual move, with a window of messages in flight. Those that stay are handed back.

    taken ─┬─ to send ───► [copied] ─► published ─┬─ confirmed ─► acknowledged
           │                                      └─ refused ───► held, and the move ends
           ├─ to discard ► [copied] ────────────────────────────► acknowledged
           └─ to stay ───► held ─► handed back with all the others at the end

[copied]: to the trash, if the original is to be kept or the target could destroy the message.
"""

from collections import Counter

from dashboard.brokers.base import SAMPLE_SIZE
from dashboard.brokers.rabbitmq.change.ledger import Taken
from dashboard.brokers.rabbitmq.change.move import Move
from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.read.looks import Look
from dashboard.brokers.rabbitmq.read.selector import MAX_DEPTH, Selector
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused
from dashboard.model.message import Selection

_ORIGIN_DEPTH = 1000  # how far to look for a message that says where it came from
_MOST_MEASURED, _MOST_MEASURED_BYTES = 5000, 20_000_000
_MOST_READ_IN_A_STEP = 1000  # so that a job that meets few matches can still be stopped
# A window takes two round trips, so the usual one would hold a distant move to 1,000 a second.
_FAR_SECONDS, _FAR_WINDOW, _MANY = 0.025, 500, 5000


def _is_far(channel: Channel) -> bool:
    """Judged by the quickest of a few round trips, as one may be slow for other reasons."""
    for _ in range(4):
        sent_at = monotonic()
        channel.call("basic_qos", prefetch_count=0)
        if monotonic() - sent_at < _FAR_SECONDS:
            return False
    return True


class WindowedScope(MoveScope):
    """The preview looks into the queue, and the job takes the messages that the look found."""

    rotates = False

    def preview(self, channel: Channel, *, to_origin: bool, publishes: bool) -> None:
        self.publishes, self._channel = publishes, channel
        self._all_bodies: int | None = None
        if self.source.is_reordered_by_looks and not self.is_selective:
            self.notes.append("There is no sample, since a look would change this queue's order.")
        else:
            self._look(channel, SAMPLE_SIZE)
            if to_origin and not any(self.origins) and self.count > self.origins.total():
                self._look(channel, _ORIGIN_DEPTH)
        if self.count > _MANY and _is_far(channel):
            self.window = _FAR_WINDOW
            self.notes.append(
                f"RabbitMQ is some way off, so up to {self.window} messages are in flight at once. "
                "A crash could repeat that many."
            )

    def size_of_all_bodies(self, *, may_look: bool) -> int | None:
        # Only messages that are all to go are looked at for this, as a look marks them.
        is_small = self.depth <= _MOST_MEASURED and self.size_bytes <= _MOST_MEASURED_BYTES
        is_all = self.count == self.depth and not self.is_selective
        if self._all_bodies is None and may_look and is_small and is_all:
            self._look(self._channel, self.depth)
        return self._all_bodies

    def harm_now(self, ready: int) -> str | None:
        return self.source.harm_of_handing_back(ready)

    def begin(self) -> None:
        super().begin()
        if found := self._selector.ids:
            self.remaining = found.count

    def _look(self, channel: Channel, most: int) -> None:
        depth = MAX_DEPTH if self.is_selective else min(self.count, most)
        self.sample, self.origins, ids, size = [], Counter(), [], 0
        look = Look(self.source, channel, self.selection, depth)
        with self.context.scans.run(look.batches()) as scan:
            for message in scan.messages():
                if len(self.sample) < SAMPLE_SIZE:
                    self.sample.append(message)
                self.origins[message.origin.queue if message.origin else None] += 1
                ids.append(message.id)
                size += message.size
        self._all_bodies = look.size_of_all_bodies
        if not self.is_selective:
            self.size_bytes = max(self.size_bytes, size * self.count // max(1, len(ids)))
            return
        if scan.incomplete or not scan.is_ended:
            detail = f"Only {scan.scanned:,} of {self.depth:,} could be searched. Give a `limit`."
            raise Refused("too-deep", detail)
        self._selector = Selector(self.source, Selection(ids=tuple(ids)))
        self.count, self.size_bytes = len(ids), size
        if self.source.is_reordered_by_looks:
            self.notes.append("A quorum queue may change the order of the messages that stay.")


class WindowedMove(Move):
    _scope: WindowedScope
    _unproven = 0  # how many were sent since the last proof that acknowledgements had arrived

    def _prefetch(self) -> int:
        window = self._scope.window
        return self._source.prefetch(4 * window if self._reads_far_ahead else window)

    @property
    def _reads_far_ahead(self) -> bool:
        """Held messages use up a prefetch, and each new one costs three round trips.

        The prefetch then no longer bounds the repeats. A reply from a classic queue does, as it
        proves that the acknowledgements before it were applied. A quorum queue's does not.
        """
        scope = self._scope
        return scope.is_selective and (
            self._source.policy.type == "classic" or scope.count <= scope.window
        )

    def _step_size_for(self, prefetch: int) -> int:
        """A discard's step ends with a round trip, during which the next prefetch arrives."""
        takes_all = not (self._scope.publishes or self._scope.is_selective)
        return prefetch if takes_all else super()._step_size_for(prefetch)

    def _step(self, room: int, on_trial: bool) -> bool:
        batch, at_end = self._take(room, on_trial)
        self._ledger.copy_to_trash(batch, copy_all=False)
        self._require_room(batch)
        is_past_window = self._unproven + len(batch) > self._scope.window
        if is_past_window and self._reads_far_ahead and self._scope.publishes:
            self._sender.drain()
            self._channel.depth(self._source.name)
            self._unproven = 0
        for message in batch:
            if message.decision.leaves:
                self._send_or_discard(message)
            else:
                self._reader.hold(message.delivery)
                self._ledger.note_settled([message])
        # Confirms are left outstanding only if the next step follows at once.
        may_wait = on_trial or room < self._step_size or self._step_size == 1
        if may_wait or at_end or not self._has_work():
            self._sender.drain()
        self._unproven += len(batch)
        return at_end

    def _take(self, room: int, on_trial: bool) -> tuple[list[Taken], bool]:
        scope, batch = self._scope, list[Taken]()
        # A trial that fails must leave the rest untouched, so nothing is taken ahead.
        singly = on_trial and not (scope.is_selective or self._source.policy.single_active_consumer)
        for _ in range(_MOST_READ_IN_A_STEP):
            if (delivery := self._reader.next(singly=singly)) is None:
                return batch, True
            if scope.wants(delivery):
                batch.append(self._decided(delivery))
            else:
                self._reader.hold(delivery)
            if len(batch) >= room or not scope.remaining:
                break
        return batch, False

    def _put_back(self, message: Taken) -> None:
        """It is unacknowledged, so it is handed back with the rest."""
