"""Scenes on streams and lists. The commands of a whole fleet share a pipeline."""

from contextlib import contextmanager

import redis

from dashboard.demo.servers import RedisServer
from tests.diagnoses.scene import Scene
from tests.diagnoses.worker import GROUP, Delivery


class Redis:
    def __init__(self, server, clock):
        self.url, self.clock = server.url, clock
        self._connection = redis.Connection(host="127.0.0.1", port=server.port, protocol=2)
        self._commands = []
        self.busy = set()  # scenes that were delivered something

    @classmethod
    @contextmanager
    def started(cls, folder, clock):
        with clock.serving(RedisServer(folder)) as server:
            broker = cls(server, clock)
            try:
                yield broker
            finally:
                broker._connection.disconnect()

    def send(self, *command, then=None):
        self._commands.append((command, then))

    def exchange(self):
        """Send what is queued, and return the scenes that were delivered something."""
        commands, self._commands, connection = self._commands, [], self._connection
        connection.send_packed_command(connection.pack_commands(each for each, _ in commands))
        for _, then in commands:
            reply = connection.read_response()
            if then and reply:
                then(reply)
        busy, self.busy = self.busy, set()
        return busy


class Stream(Scene):
    kind = "stream"
    cap = None
    other_groups = ()

    @property
    def subject(self):
        return f"{self.name} › {GROUP}"

    def create(self):
        self.left_pending = []  # ids of entries that failed
        for group in (GROUP, *self.other_groups):
            self.broker.send("XGROUP", "CREATE", self.name, group, "$", "MKSTREAM")
        for group in self.other_groups:
            self.hire(group=group, prefetch=1000, pace=0)

    def publish(self, messages):
        cap = ("MAXLEN", self.cap) if self.cap else ()
        for message in messages:
            self.broker.send("XADD", self.name, *cap, "*", "body", message.body)

    def fetch(self, worker):
        if count := worker.wants:
            read = ("XREADGROUP", "GROUP", worker.group, worker.name, "COUNT", count)
            self.broker.send(
                *read, "STREAMS", self.name, ">", then=lambda r: self._deliver(worker, r[0][1])
            )

    def settle_with_broker(self, worker, delivery, has_failed):
        if has_failed:
            self.left_pending.append(delivery.receipt)
        else:
            self.broker.send("XACK", self.name, worker.group, delivery.receipt)

    def claim(self, worker, entry_ids):
        claim = ("XCLAIM", self.name, GROUP, worker.name, 0, *entry_ids)
        self.broker.send(*claim, then=lambda entries: self._deliver(worker, entries))

    def purge(self):
        self.broker.send("XTRIM", self.name, "MAXLEN", 0)

    def delete(self):
        self.kill(*self.workers)
        self.broker.send("DEL", self.name)

    def _deliver(self, worker, entries):
        self.broker.busy.add(self)
        for entry_id, fields in entries:
            worker.held.append(Delivery(self.message_in(fields[1]), entry_id, self.now))


class SharedStream(Stream):
    kind = "stream with groups"
    other_groups = ("audit", "search")


class List(Scene):
    kind = "list"
    shows_holders = False
    delay = None  # seconds that messages first spend in a sorted set
    cap = None

    @property
    def dead_letter_queue(self):
        return f"{self.name}:failed"

    def create(self):
        self.push, self._pop = self.random.choice([("LPUSH", "RPOP"), ("RPUSH", "LPOP")])

    def publish(self, messages):
        if self.delay:
            due_at = self.broker.clock.now() + self.delay
            for message in messages:
                self.broker.send("ZADD", f"{self.name}:delayed", due_at, message.body)
            return
        self.broker.send(self.push, self.name, *(each.body for each in messages))
        if self.cap:
            self.keep_newest(self.cap)

    def move_due(self):
        def push(bodies):
            self.broker.send(self.push, self.name, *bodies)

        due = (f"{self.name}:delayed", 0, self.broker.clock.now())
        self.broker.send("ZRANGEBYSCORE", *due, then=push)
        self.broker.send("ZREMRANGEBYSCORE", *due)

    def keep_newest(self, count):
        span = (0, count - 1) if self.push == "LPUSH" else (-count, -1)
        self.broker.send("LTRIM", self.name, *span)

    def fetch(self, worker):
        if count := worker.wants:
            self.broker.send(self._pop, self.name, count, then=lambda r: self._deliver(worker, r))

    def settle_with_broker(self, worker, delivery, has_failed):
        if has_failed:
            self.broker.send(self.push, self.dead_letter_queue, delivery.message.body)

    def disconnect(self, worker):
        self.settle([each.message.number for each in worker.holding], "dropped")

    def purge(self, name=None):
        self.broker.send("LTRIM", name or self.name, 1, 0)

    def delete(self, name=None):
        self.broker.send("DEL", name or self.name)

    def _deliver(self, worker, bodies):
        self.broker.busy.add(self)
        worker.held.extend(Delivery(self.message_in(each), None, self.now) for each in bodies)
