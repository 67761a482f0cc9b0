"""Taking all that a queue holds to the trash, ahead of its deletion."""

from collections.abc import Generator
from itertools import islice

from msgspec.structs import replace

from dashboard.brokers.base import Control, Step
from dashboard.brokers.deleting import Tally
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.sending import WINDOW
from dashboard.brokers.rabbitmq.read.streams import scan_stream
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.selection import paced
from dashboard.model.message import Selection
from dashboard.model.trash import KeptState

Pass = Generator[Step, None, bool]  # returns whether it went through, and was not stopped


class QueueDrain:
    """Empties a classic or quorum queue. Each message is acknowledged once the trash has it."""

    def __init__(self, source: Source, control: Control, tally: Tally, uncopied: int) -> None:
        """`uncopied`: how many were previewed for a deletion for good."""
        self.copied = 0
        self._source, self._control, self._tally = source, control, tally
        self._previewed = uncopied

    def take(self, channel: Channel) -> Pass:
        """Take the messages that are ready now."""
        source, control = self._source, self._control
        ready, consumers = channel.depth(source.name)
        yield self._tally.expect(ready)
        one_at_a_time = source.harm_of_handing_back(ready) is not None
        # Counting exactly, to see whether any has arrived, takes one request for each message.
        must_count = self._previewed and not self._keeps_its_order(consumers)
        prefetch = None if one_at_a_time or must_count else source.prefetch(WINDOW)
        most = 1 if one_at_a_time else max(1, source.prefetch(WINDOW) // 2)
        is_in_order = not must_count and self._tally.handled + ready >= self._previewed
        reader, is_through = source.reader(channel, ready, consumers, prefetch), True
        while reader.taken < ready and (is_through := bool(room := control.allowance(most))):
            if one_at_a_time and not self._previewed:
                control.keep([])  # refuses a full trash before a message is in hand
            if not (batch := list(islice(iter(reader.next, None), room))):
                break
            known = max(0, self._previewed - self._tally.handled)
            if known and not is_in_order:
                is_as_previewed = channel.depth(source.name) == (known - len(batch), 0)
                known = known if is_as_previewed else 0
            keys = self._keep(batch[known:], briefly=one_at_a_time)
            reader.ack([each.tag for each in batch])
            source.note_own_use(acks=len(batch))
            channel.depth(source.name)  # its answer proves that the acknowledgements arrived
            control.mark_kept(keys, KeptState.REMOVED)
            yield self._tally.count(Step(done=len(batch)))
        reader.finish()
        return is_through

    def _keeps_its_order(self, consumers: int) -> bool:
        """Whether the previewed messages are sure to be the first, whatever has come since."""
        policy = self._source.policy
        may_lose = consumers or self._source.inspection.is_polled or policy.ttl_ms is not None
        is_ranked = policy.max_priority or policy.type == "quorum"
        return not (may_lose or policy.is_limited or is_ranked)

    def _keep(self, batch: list[Delivery], *, briefly: bool) -> list[int]:
        self.copied += len(batch)
        messages = [self._source.message(each) for each in batch]
        return self._control.keep(messages, briefly=briefly) if batch else []


class StreamCopy:
    """Copies a stream queue, which keeps all its messages until it is deleted."""

    def __init__(self, source: Source, control: Control, cursor: str | None) -> None:
        """`cursor`: the first offset to copy."""
        self.keys: list[range] = []
        self.copied = 0
        self._source, self._control, self._cursor = source, control, cursor

    def take(self) -> Pass:
        """Copy the messages that have come since the last pass."""
        for read in scan_stream(self._source, Selection(), self._cursor):
            messages = [
                replace(each, wire=wire.with_headers(each.wire, {}, ("x-stream-offset",)))
                for each in map(read.message, range(len(read.items)))
            ]
            expected = self.copied + len(messages)
            for batch in paced(self._control, messages, len(messages), 5 * WINDOW):
                keys = self._control.keep(batch)
                self.keys.append(range(keys[0], keys[-1] + 1))
                self.copied, self._cursor = self.copied + len(batch), str(int(batch[-1].id) + 1)
                yield Step(detail=f"Copied {self.copied:,} to the trash. None is removed yet.")
            if self.copied < expected:
                return False
        return True
