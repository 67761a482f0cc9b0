"""One round for each kind of job: numbered messages, live clients, the job, and the count.

A round's `jobs` yields each plan that may be interrupted. `finish` plans whatever is left.
"""

import json
import re
from collections import Counter
from contextlib import closing, suppress

from dashboard.demo.clients import Amqp
from dashboard.model.errors import Problem
from tests.support.deck import address
from tests.support.streams import strand
from tests.support.waiting import wait_for

COUNT = 1500
RATE = 3000


def number(body):
    return int(re.search(rb"\d+", body)[0])


class RedisRound:
    """Its live clients are scripts, so that a killed broker leaves no doubt about what they did."""

    allowed_repeats = 0

    def __init__(self, deck, client, kind):
        self.deck, self.client, self.kind = deck, client, kind
        self.discards = []
        client.set("produced", COUNT)

    def jobs(self):
        yield self.plan(RATE)
        if self.kind == "restore":
            yield self.deck.plan("restore", job=self.discards[0], rate=RATE)

    def finish(self):
        if self.kind not in ("discard", "restore"):
            assert self.deck.run(self.plan(None))["state"] == "done"
        for job in self.discards:
            if self.deck.job({"id": job})["kept"]:
                assert self.deck.do("restore", job=job)["state"] == "done"

    def expected(self):
        return set(range(int(self.client.get("produced"))))

    def _discard(self, rate):
        plan = self.deck.plan("discard", self.source, rate=rate, **self.selector)
        self.discards.append(plan["id"])
        return plan


class ListRound(RedisRound):
    kinds = ("requeue", "reset", "discard", "restore")
    selector = {}

    def __init__(self, deck, client, kind):
        super().__init__(deck, client, kind)
        client.rpush("source", *(json.dumps({"n": n, "retry": 3}) for n in range(COUNT)))
        self.source = deck.queue("source", length=COUNT, stale=False)

    def chores(self):
        produce = (
            "redis.call('RPUSH', 'source', '{\"n\": ' .. redis.call('INCR', 'produced') - 1 .. '}')"
        )
        yield 0.01, lambda: self.client.eval(produce, 0)
        for key in ("source", "target"):
            yield 0.01, lambda key=key: self.client.lmove(key, "consumed")

    def plan(self, rate):
        if self.kind in ("discard", "restore"):
            return self._discard(rate)
        reset = {"reset": {"retry": 0}} if self.kind == "reset" else {}
        return self.deck.plan(
            "requeue", self.source, to=address("target"), push="right", rate=rate, **reset
        )

    def found(self):
        lists = (self.client.lrange(key, 0, -1) for key in ("source", "target", "consumed"))
        return Counter(number(body) for each in lists for body in each)


class StreamRound(RedisRound):
    kinds = ("claim", "requeue", "discard", "restore")
    selector = {"consumer": "dead"}
    CONSUME = """
        local read = redis.call('XREADGROUP', 'GROUP', 'billing', ARGV[1],
            'COUNT', ARGV[2], 'STREAMS', 'orders', ARGV[3])
        for _, entry in ipairs(read and read[1][2] or {}) do
            redis.call('RPUSH', 'consumed', entry[2][2])
            redis.call('XACK', 'orders', 'billing', entry[1])
        end"""

    def __init__(self, deck, client, kind):
        super().__init__(deck, client, kind)
        strand(client, COUNT)
        self.source = deck.queue("orders", in_flight=COUNT, stale=False)

    def chores(self):
        produce = "redis.call('XADD', 'orders', '*', 'n', redis.call('INCR', 'produced') - 1)"
        yield 0.01, lambda: self.client.eval(produce, 0)
        for name, start in (("peer", ">"), ("peer", "0"), ("dead", "0")):
            yield (
                0.02,
                lambda name=name, start=start: self.client.eval(self.CONSUME, 0, name, 2, start),
            )

    def plan(self, rate):
        if self.kind in ("discard", "restore"):
            return self._discard(rate)
        claim = {"to_consumer": "peer"} if self.kind == "claim" else {}
        return self.deck.plan(self.kind, self.source, rate=rate, **self.selector, **claim)

    def found(self):
        for name, start in (("peer", ">"), ("peer", "0"), ("dead", "0")):
            self.client.eval(self.CONSUME, 0, name, 10 * COUNT, start)
        return Counter(map(int, self.client.lrange("consumed", 0, -1)))


class PublishRound(RedisRound):
    kinds = ("publish",)

    def chores(self):
        yield 0.01, lambda: self.client.lmove("target", "consumed")

    def jobs(self):
        yield (plan := self.plan(RATE))
        self.reported = plan["id"]

    def plan(self, rate):
        missing = sorted(self.expected() - set(self.found()))
        lines = "\n".join(json.dumps({"body": str(n)}) for n in missing)
        return self.deck.plan("publish", address("target"), lines=lines, push="right", rate=rate)

    def finish(self):
        assert self.deck.job({"id": self.reported})["done"] <= self.found().total()
        if len(self.found()) < COUNT:
            super().finish()

    def found(self):
        return Counter(
            int(n) for key in ("target", "consumed") for n in self.client.lrange(key, 0, -1)
        )


class RabbitRound:
    kinds = ("requeue", "search", "limited", "rotate", "discard", "restore")
    allowed_repeats = 200

    def __init__(self, deck, server, kind, name):
        self.deck, self.server, self.kind = deck, server, kind
        self.names = {"source": f"source-{name}", "target": f"target-{name}"}
        self.careful = kind in ("limited", "rotate")
        self.confirmed = set(range(COUNT // 10 if self.careful else COUNT))
        self.consumed, self.discards = Counter(), []
        self._next = COUNT
        limited = {"queue_type": "quorum", "delivery_limit": 1} if self.careful else {}
        with closing(Amqp(server)) as amqp:
            amqp.declare(self.names["source"], **limited)
            amqp.declare(self.names["target"])
            self._send(amqp, self.confirmed, "source")
        self.source = deck.queue(self.names["source"], ready=len(self.confirmed), stale=False)

    def chores(self):
        yield 0.1, self._produce
        yield 0.1, self._consume

    def jobs(self):
        yield self.plan(RATE)
        if self.kind == "restore":
            yield self.deck.plan("restore", job=self.discards[0], rate=RATE)

    def plan(self, rate):
        selector = {"match": "even"} if self.kind in ("search", "rotate") else {}
        if self.kind in ("discard", "restore", "rotate"):
            plan = self.deck.plan(
                self.kind.replace("restore", "discard"), self.source, rate=rate, **selector
            )
        else:
            target = address(self.names["target"], "rabbitmq", "/")
            plan = self.deck.plan("requeue", self.source, to=target, rate=rate, **selector)
        self.discards.append(plan["id"])
        return plan

    def finish(self):
        for job in list(self.discards):
            if self.deck.job({"id": job})["kept"]:
                assert self.deck.do("restore", job=job)["state"] == "done"
        if self.kind not in ("discard", "restore"):
            assert self.deck.run(self.plan(None))["state"] == "done"

    def expected(self):
        return self.confirmed

    def found(self):
        found = self.consumed
        with closing(Amqp(self.server)) as amqp:
            for queue in self.names.values():
                with amqp.inbox(queue, prefetch=0) as inbox:
                    while (delivery := inbox.take(0.3)) or amqp.depth(queue):
                        found.update([number(delivery.body)] if delivery else [])
                    amqp.call("queue_delete", queue=queue)
        return found

    def _send(self, amqp, numbers, side):
        confirms = []
        amqp.call(
            "confirm_delivery",
            ack_nack_callback=lambda frame: confirms.append(frame.method.delivery_tag),
        )
        for n in numbers:
            amqp.publish(self.names[side], f"{n} {'odd' if n % 2 else 'even'}", delivery_mode=2)
        wait_for(lambda: amqp.depth(self.names[side]) >= 0 and len(numbers) in confirms)

    def _produce(self):
        self._next += 1
        with closing(Amqp(self.server)) as amqp:
            self._send(
                amqp,
                [self._next],
                "target" if self.kind in ("requeue", "search", "limited") else "source",
            )
            self.confirmed.add(self._next)

    def _consume(self):
        with (
            suppress(Problem),
            closing(Amqp(self.server)) as amqp,
            amqp.inbox(self.names["target"], 1) as inbox,
        ):
            for _ in range(5):
                if delivery := inbox.take(0.1):
                    self.consumed[number(delivery.body)] += 1
                    inbox.ack(delivery)
