"""Many Redis queues at once, written directly, for tests and benchmarks of what a poll costs."""

import json
import time
from contextlib import contextmanager
from itertools import count

import redis

from tests.support.distance import DistantProxy, Waits
from tests.support.waiting import wait_for

_ADD = "for _ = 1, ARGV[1] do redis.call('XADD', KEYS[1], '*', 'body', ARGV[2]) end"
_READ = """
local got = redis.call('XREADGROUP', 'GROUP', 'g', 'a', 'COUNT', ARGV[1], 'STREAMS', KEYS[1], '>')
local entries = got[1][2]
for n = 1, #entries - 1 do redis.call('XACK', KEYS[1], 'g', entries[n][1]) end
redis.call('XTRIM', KEYS[1], 'MAXLEN', '~', ARGV[2])"""


class LaggingStreams:
    """Streams of 1 KB entries, each with one group that stays `lag` behind."""

    def __init__(self, client, size, lag=1000):
        self.names, self._client, self._lag = [f"s:{n}" for n in range(size)], client, lag
        for name in self.names:
            client.xgroup_create(name, "g", "0", mkstream=True)
            client.eval(_ADD, 1, name, lag, "x" * 1000)
        self.flow(150)

    def flow(self, entries):
        for name in self.names:
            self._client.eval(_ADD, 1, name, entries, "x" * 1000)
            self._client.eval(_READ, 1, name, entries, 2 * self._lag)


class FrameworkQueues:
    """As many queues each of BullMQ, RQ, Sidekiq and Celery, with waiting and failed tasks."""

    def __init__(self, client, size):
        self._client, self.size, self._ids = client, size, count(1)
        self.flow()

    def flow(self):
        with self._client.pipeline(transaction=False) as batch:
            for number in range(self.size):
                for fill in (self._bullmq, self._rq, self._sidekiq, self._celery):
                    fill(batch, number, next(self._ids), next(self._ids))
            batch.execute()

    def _bullmq(self, batch, number, waiting, failed):
        key = f"bull:b{number}:".__add__
        batch.hset(key("meta"), "version", "bullmq:5.60.0").set(key("id"), failed)
        for each in (waiting, failed):
            batch.hset(key(str(each)), mapping={"name": "send", "data": "{}", "opts": "{}"})
        batch.lpush(key("wait"), waiting).zadd(key("failed"), {failed: time.time() * 1000})

    def _rq(self, batch, number, waiting, failed):
        name = f"r{number}"
        for each, status in ((waiting, "queued"), (failed, "failed")):
            batch.hset(f"rq:job:{each}", mapping={"origin": name, "status": status})
        batch.sadd("rq:queues", f"rq:queue:{name}").rpush(f"rq:queue:{name}", waiting)
        batch.zadd(f"rq:failed:{name}", {failed: time.time() + 86_400})

    def _sidekiq(self, batch, number, waiting, failed):
        name, now = f"k{number}", time.time()
        job = {"class": "Mail", "queue": name, "args": [], "retry": True, "created_at": now}
        batch.sadd("queues", name)
        batch.lpush(f"queue:{name}", json.dumps(job | {"jid": f"{waiting:024x}"}))
        batch.zadd("dead", {json.dumps(job | {"jid": f"{failed:024x}"}): now})

    def _celery(self, batch, number, waiting, _):
        name = f"c{number}"
        task = {"body": "", "headers": {"id": str(waiting)}, "properties": {"delivery_tag": "t"}}
        batch.sadd(f"_kombu.binding.{name}", f"{name}\x06\x16\x06\x16{name}")
        batch.lpush(name, json.dumps(task))


def add_other_keys(client, total):
    fill = "for n = ARGV[1], ARGV[1] + 19999 do redis.call('SET', 'cache:' .. n, 1) end"
    for first in range(0, total, 20_000):
        client.eval(fill, 0, first)


@contextmanager
def far_cluster(servers, cluster, delay):
    """Yields a URL, a client that is still near, and the `Waits` of all the nodes together."""
    waits = Waits()
    near = {}
    for node in cluster.nodes:
        proxy = servers.enter_context(DistantProxy(node.port, delay, waits))
        near[proxy.port] = node.port
        bus, announced = "cluster-announce-bus-port", "cluster-announce-port"
        node.client.config_set(bus, node.port + 10_000)
        node.client.config_set(announced, proxy.port)

    def names_proxies(node):
        """Redis 6.2 tells the others of its new port, but goes on giving the old one for itself."""
        ports = {each[2][1] for each in node.client.execute_command("CLUSTER", "SLOTS")}
        return ports - {node.port} <= near.keys()

    wait_for(lambda: all(map(names_proxies, cluster.nodes)))
    with redis.RedisCluster(
        "127.0.0.1",
        cluster.nodes[0].port,
        protocol=2,
        address_remap=lambda address: (address[0], near.get(address[1], address[1])),
    ) as client:
        yield f"redis://127.0.0.1:{proxy.port}", client, waits
