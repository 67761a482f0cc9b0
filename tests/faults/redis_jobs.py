"""Jobs on Redis.

The live clients are scripts that keep their ledger in the slot of their queue. Whatever a failover
takes from them it takes from the ledger too, so only what a job loses counts as lost.
"""

import json
import re
from collections import Counter

from tests.faults.work import Work, jobs
from tests.support.deck import address
from tests.support.streams import strand


def numbers(bodies):
    return Counter(int(re.search(rb"\d+", body)[0]) for body in bodies)


class RedisWork(Work):
    count, rate, mode = 3000, 2000, "Redis, one slot"

    def __init__(self, site, stack, kind):
        super().__init__(site, stack, kind)
        # A site's fault strikes the server of the tag {hit}.
        here, there = {"from": ("hit", "far"), "to": ("far", "hit")}.get(
            kind.split()[0], ("hit", "hit")
        )
        self.across = here != there
        if self.across:
            self.kind, self.count, self.rate = "requeue", 750, 500
            self.mode = "Redis, across slots"
        self.source, self.produced, self.consumed, self.claimed = (
            f"{{{here}}}{name}" for name in ("source", "produced", "consumed", "claimed")
        )
        self.target, self.delivered = f"{{{there}}}target", f"{{{there}}}delivered"
        site.client(self.source).set(self.produced, self.count)
        self.fill(site.client(self.source))

    def script(self, text, keys, *arguments):
        return lambda: self.site.client(keys[0]).eval(text, len(keys), *keys, *arguments)

    def consumer(self, queue, ledger):
        return lambda: self.site.client(queue).lmove(queue, ledger)

    def listed(self, *keys):
        return numbers(body for key in keys for body in self.site.client(key).lrange(key, 0, -1))

    def expected(self):
        return set(range(int(self.site.client(self.produced).get(self.produced))))

    def absent(self):
        return self.expected() - set(self.found())

    def really_done(self, job):
        if self.kind == "discard":
            return len(self.absent())
        return job["total"] - len(self.absent()) if self.kind == "restore" else self.moved()

    def really_finished(self):
        return self.listed(self.consumed, self.delivered, self.claimed).total()

    def finish(self, job):
        if self.kind in ("discard", "restore"):
            self.restore(job)
        else:
            self.complete(self.plan(None))

    def allowed_repeats(self, fault):
        if fault.undoes_work and self.kind == "discard" and self.warned_of_duplicates:
            # The receipts were undone too, so a restore cannot know what was consumed since.
            found = self.found()
            return sum(found[n] > 1 for n in self.listed(self.consumed))
        batch = self.rate // 10
        return batch if self.across else 0


class ListWork(RedisWork):
    PRODUCE = """redis.call('RPUSH', KEYS[1],
        '{"n": ' .. redis.call('INCR', KEYS[2]) - 1 .. ', "retry": 3}')"""

    @property
    def write_marker(self):
        return b"RPUSH" if self.kind == "restore" else b"LSET"

    def allowed_repeats(self, fault):
        # An element that a consumer took after such a restart cannot be told from one that the
        # snapshot never had, so a restore puts it back.
        if fault.undoes_work and self.kind == "discard":
            return self.listed(self.consumed).total()
        return super().allowed_repeats(fault)

    def fill(self, client):
        client.rpush(self.source, *(json.dumps({"n": n, "retry": 3}) for n in range(self.count)))

    def attach(self, deck):
        self.deck, self.queue = deck, deck.queue(self.source, length=self.count, stale=False)

    def chores(self):
        yield 0.02, self.script(self.PRODUCE, [self.source, self.produced])
        yield 0.02, self.consumer(self.target, self.delivered)
        # Across slots, a consumer that takes one between the add and the removal repeats it.
        if not self.across:
            yield 0.02, self.consumer(self.source, self.consumed)

    def plan(self, rate):
        if self.kind in ("discard", "restore"):
            return self.deck.plan("discard", self.queue, rate=rate)
        fields = {"to": address(self.target), "push": "right", "trial": False}
        reset = {"reset": {"retry": 0}} if self.kind == "reset" else {}
        return self.deck.plan("requeue", self.queue, rate=rate, **fields, **reset)

    def moved(self):
        return len(self.listed(self.target, self.delivered))

    def found(self):
        return self.listed(self.source, self.consumed, self.target, self.delivered)


class StreamWork(RedisWork):
    write_marker = b"XCLAIM"
    PRODUCE = "redis.call('XADD', KEYS[1], '*', 'n', redis.call('INCR', KEYS[2]) - 1)"
    CONSUME = """
        local read = redis.call('XREADGROUP', 'GROUP', 'billing', ARGV[1],
            'COUNT', 2, 'STREAMS', KEYS[1], ARGV[2])
        for _, entry in ipairs(read and read[1][2] or {}) do
            redis.call('RPUSH', KEYS[2], entry[2][2])
            redis.call('XACK', KEYS[1], 'billing', entry[1])
        end"""

    def fill(self, client):
        strand(client, self.count, key=self.source)

    def attach(self, deck):
        self.deck, self.queue = deck, deck.queue(self.source, in_flight=self.count, stale=False)

    def chores(self):
        yield 0.02, self.script(self.PRODUCE, [self.source, self.produced])
        yield 0.04, self.script(self.CONSUME, [self.source, self.consumed], "peer", ">")
        yield 0.04, self.script(self.CONSUME, [self.source, self.claimed], "peer", "0")
        if not self.across:
            yield 0.04, self.script(self.CONSUME, [self.source, self.consumed], "dead", "0")

    def plan(self, rate):
        to = {"to": address(self.target, "stream")} if self.across else {}
        action, fields = {
            "claim": ("claim", {"to_consumer": "peer"}),
            "requeue": ("requeue", {"trial": False, **to}),
        }.get(self.kind, ("discard", {}))
        return self.deck.plan(action, self.queue, rate=rate, consumer="dead", **fields)

    def moved(self):
        if self.kind == "claim":
            return len(self.listed(self.claimed)) + len(self._pending("peer"))
        if self.across:
            return len(set(self._entries(self.target).values()))
        return self.site.client(self.source).xlen(self.source) - len(self.expected())

    def found(self):
        client, entries = self.site.client(self.source), self._entries(self.source)
        (group,) = client.xinfo_groups(self.source)
        unread = self._entries(self.source, b"(" + group["last-delivered-id"])
        pending = [entries[each["message_id"]] for each in self._pending()]
        waiting = [*pending, *unread.values(), *self._entries(self.target).values()]
        return numbers(waiting) + self.listed(self.consumed, self.claimed)

    def _entries(self, key, start="-"):
        return {id_: fields[b"n"] for id_, fields in self.site.client(key).xrange(key, start)}

    def _pending(self, consumer=None):
        client = self.site.client(self.source)
        return client.xpending_range(self.source, "billing", "-", "+", 10**6, consumer)


class StreamTrialWork(StreamWork):
    """The group's live consumer reads the trial's entries, and never acknowledges them."""

    count, mode = 200, "Redis, in the trial"

    def chores(self):
        client = self.site.client(self.source)
        yield 0.04, lambda: client.xreadgroup("billing", "peer", {self.source: ">"})

    def struck_plan(self, rate):
        return self.deck.plan("requeue", self.queue, consumer="dead")

    def is_due(self, job, at):
        return job["waiting_for"] and self._pending("peer")


class PublishWork(RedisWork):
    write_marker = b"RPUSH"

    def fill(self, client):
        """The messages are in the plan."""

    def attach(self, deck):
        self.deck = deck
        deck.polls(1)

    def chores(self):
        yield 0.02, self.consumer(self.target, self.delivered)

    def plan(self, rate):
        lines = "\n".join(json.dumps({"body": str(n)}) for n in sorted(self.absent()))
        return self.deck.plan("publish", address(self.target), lines=lines, push="right", rate=rate)

    def moved(self):
        return len(self.found())

    def finish(self, job):
        if self.absent():
            super().finish(job)

    def found(self):
        return self.listed(self.target, self.delivered)


IN_ONE_SLOT = [
    *jobs("list", ListWork, "requeue", "reset", "discard", "restore"),
    *jobs("stream", StreamWork, "claim", "requeue", "discard", "restore"),
    *jobs("list", PublishWork, "publish"),
]
TRIALS = jobs("stream", StreamTrialWork, "requeue")
ACROSS_SLOTS = [
    *jobs("list requeue", ListWork, "from the struck node", "to the struck node"),
    *jobs("stream requeue", StreamWork, "from the struck node", "to the struck node"),
]
