"""Streams and lists, as the user's own programs would use them."""

import json
import time
from collections import Counter

from tests.support.deck import address
from tests.truth.ledger import GOOD, Found, body, content, number_in

GROUP = "billing"
OLD = GOOD  # parked long ago, so that the queue for failures exists
RETRY_SECONDS = 0.7


class RedisQueues:
    def __init__(self, scenario, ledger, client):
        self.scenario, self.ledger, self.client = scenario, ledger, client
        self._counted = Counter()

    def take_stock(self):
        """What has reached the queues since the last call."""
        new = Counter(self._contents()) - self._counted
        self._counted += new
        return list(new.elements())

    def failure_place(self):
        return {"source": "source", "retry": "work"}.get(self.scenario.failures, "parked")


class Lists(RedisQueues):
    names = {"source": "work:failed", "work": "work", "parked": "work:errors"}
    selector = {}

    @property
    def rules(self):
        side = self.scenario.queue.removeprefix("list-")
        return [{"match": name, "push": side} for name in self.names.values()]

    def address(self, place):
        return address(self.names[place])

    def arrange(self, place, numbers):
        self.put("parked", [OLD])
        self.put(place, numbers)

    def put(self, place, numbers):
        push = self.client.lpush if self.scenario.queue == "list-left" else self.client.rpush
        if numbers:
            push(self.names[place], *map(body, numbers))
        return numbers

    def line(self, number):
        return json.dumps({"body": body(number)})

    def inbox(self, _):
        return ListInbox(self)

    def remove(self):
        """As an eviction would, or a producer that caps the list."""
        with self.client.pipeline() as atomic:
            atomic.lrange("work", 0, -1)
            atomic.delete("work") if self.scenario.by == "deleted" else atomic.ltrim("work", 0, 1)
            before, _, after = atomic.lrange("work", 0, -1).execute()
        for text in set(before) - set(after):
            self.ledger.write(number_in(text), "removed")

    def _contents(self):
        for place, name in self.names.items():
            yield from (Found(number_in(each), place) for each in self.client.lrange(name, 0, -1))


class ListInbox:
    wait = staticmethod(time.sleep)

    def __init__(self, lists):
        self.lists = lists
        self._in_hand = None

    def take(self):
        client = self.lists.client
        pop = client.brpop if self.lists.scenario.queue == "list-left" else client.blpop
        if not (popped := pop("work", 0.2)):
            return None
        self._in_hand = number_in(popped[1])
        self.lists.ledger.write(self._in_hand, "took")
        return self._in_hand, None

    def finish(self, *_):
        self._in_hand = None

    def fail(self, number, _):
        if not self.lists.scenario.destroys:
            self.lists.put(self.lists.failure_place(), [number])
            self._in_hand = None
        self.close()

    def close(self):
        if self._in_hand is not None:
            self.lists.ledger.write(self._in_hand, "dropped")
            self._in_hand = None


class Streams(RedisQueues):
    rules = []

    def __init__(self, scenario, ledger, client):
        super().__init__(scenario, ledger, client)
        self.names = {"source": "work:dead", "work": "work", "parked": "work:errors"}
        self.selector = {}
        # Restored entries go back to their owner, so there it has to be one that returns.
        self._owner = "worker-0" if scenario.action == "restore" else "gone"
        if scenario.pending:
            self.names = {"source": "work", "work": "work", "parked": "work:dead"}
            self.selector = {"group": GROUP, "consumer": self._owner}

    def address(self, place):
        return address(self.names[place], "stream")

    def arrange(self, place, numbers):
        self.client.xgroup_create("work", GROUP, "0", mkstream=True)
        if self.scenario.action == "claim":
            self.client.xgroup_createconsumer("work", GROUP, "worker-0")
        self.put("parked", [OLD])
        self.put(place, numbers)
        if self.scenario.pending:
            ((_, entries),) = self.client.xreadgroup(GROUP, self._owner, {"work": ">"})
            ids = [entry_id for entry_id, _ in entries]
            self.client.xclaim("work", GROUP, self._owner, 0, ids, idle=3_600_000, justid=True)
        if self.scenario.queue == "stream-groups":
            self.client.xgroup_create("work", "audit", "$")

    def put(self, place, numbers):
        with self.client.pipeline() as batch:
            for number in numbers:
                batch.xadd(self.names[place], content(number))
            batch.execute()
        return numbers

    def line(self, number):
        return json.dumps({"fields": {name: str(each) for name, each in content(number).items()}})

    def inbox(self, name):
        return StreamInbox(self, name)

    def audit(self, stopping):
        """Another group, whose prompt acknowledgements prove nothing about ours."""
        while not stopping.is_set():
            for _, entries in self.client.xreadgroup("audit", "auditor", {"work": ">"}, block=200):
                self.client.xack("work", "audit", *(entry_id for entry_id, _ in entries))

    def is_unread_for(self, seconds):
        readers = self.client.xinfo_consumers("work", GROUP)
        return all(each["idle"] > 1000 * seconds for each in readers)

    def remove(self):
        for found in self._unfinished(trim=True):
            self.ledger.write(found.number, "removed")

    def _unfinished(self, trim=False):
        with self.client.pipeline() as atomic:
            atomic.xrange("work").xinfo_groups("work")
            atomic.xpending_range("work", GROUP, "-", "+", 100_000)
            if trim:
                atomic.xtrim("work", 0, approximate=False)
            entries, groups, pending, *_ = atomic.execute()
        position = next(each["last-delivered-id"] for each in groups if each["name"] == GROUP)
        owners = {each["message_id"]: each["consumer"] for each in pending}
        return [
            Found(int(fields["n"]), "source" if owners.get(entry_id) == "gone" else "work")
            for entry_id, fields in entries
            if entry_id in owners or _order(entry_id) > _order(position)
        ]

    def _contents(self):
        yield from self._unfinished()
        for place, name in self.names.items():
            if name != "work":
                yield from (Found(int(each["n"]), place) for _, each in self.client.xrange(name))


def _order(entry_id):
    return tuple(map(int, entry_id.split("-")))


class StreamInbox:
    """Reads what was claimed for it before anything new."""

    wait = staticmethod(time.sleep)

    def __init__(self, streams, name):
        self.streams, self.client, self.name = streams, streams.client, name
        self._failed_at = {}

    def take(self):
        for entry_id, fields in self._own() or self._new():
            if fields:  # Before Redis 7 a trimmed entry is delivered empty.
                self.streams.ledger.write(int(fields["n"]), "took")
                return int(fields["n"]), entry_id
        return None

    def _own(self):
        retries = self.streams.scenario.by == "redelivered"
        for each in self.client.xpending_range("work", GROUP, "-", "+", 1000, self.name):
            failed_at = self._failed_at.get(each["message_id"])
            if failed_at is None or (retries and time.monotonic() > failed_at + RETRY_SECONDS):
                return self.client.xclaim("work", GROUP, self.name, 0, [each["message_id"]])
        return []

    def _new(self):
        reply = self.client.xreadgroup(GROUP, self.name, {"work": ">"}, count=1, block=200)
        return reply[0][1] if reply else []

    def finish(self, _, entry_id):
        self.client.xack("work", GROUP, entry_id)

    def fail(self, number, entry_id):
        scenario = self.streams.scenario
        stays = scenario.failures == "source" and (scenario.pending or not scenario.replays)
        if stays or scenario.by == "redelivered":
            self._failed_at[entry_id] = time.monotonic()
        else:
            self.streams.put(self.streams.failure_place(), [number])
            self.finish(number, entry_id)

    def close(self):
        pass
