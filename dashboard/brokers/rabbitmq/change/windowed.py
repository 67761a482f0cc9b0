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
from dashboard.brokers.rabbitmq.change.sending import WINDOW
from dashboard.brokers.rabbitmq.read.looks import Look
from dashboard.brokers.rabbitmq.read.selector import MAX_DEPTH, Selector
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.model.errors import Refused
from dashboard.model.message import Selection

_ORIGIN_DEPTH = 1000  # how far to look for a message that says where it came from
_MOST_READ_IN_A_STEP = 1000  # so that a job that meets few matches can still be stopped


class WindowedScope(MoveScope):
    """The preview looks into the queue, and the job takes the messages that the look found."""

    rotates = False

    def preview(self, channel: Channel, *, to_origin: bool) -> None:
        if self.source.is_reordered_by_looks and not self.is_selective:
            self.notes.append("There is no sample, since a look would change this queue's order.")
            return
        self._look(channel, SAMPLE_SIZE)
        if to_origin and not any(self.origins) and self.count > self.origins.total():
            self._look(channel, _ORIGIN_DEPTH)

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
    def _prefetch(self) -> int:
        return self._source.prefetch(WINDOW)

    def _step(self, room: int, on_trial: bool) -> bool:
        batch, at_end = self._take(room, on_trial)
        self._ledger.copy_to_trash(batch, copy_all=False)
        self._require_room(batch)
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
