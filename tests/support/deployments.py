"""Redis with replicas, Sentinel or Cluster, and the faults that can undo an accepted write."""

import os
import re
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from dashboard.demo.processes import Child, free_port, is_listening
from dashboard.demo.servers import RedisServer, redis_program
from tests.support.waiting import wait_for

_DOCS = Path(__file__).parents[2] / "docs"
_SLOTS = 16384
_QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


def documented_user(client, name):
    """Creates the user, with the password `pw` and exactly the ACL that the docs give."""
    rules = re.search(rf"ACL SETUSER {name} on >\S+ (.*)", (_DOCS / "deployment.md").read_text())[1]
    unknown = (
        () if "eval_ro" in client.acl_cat("scripting") else ("+eval_ro", "+ssubscribe", "+spublish")
    )
    client.execute_command(
        "ACL", "SETUSER", name, "on", ">pw", *(r for r in rules.split() if r not in unknown)
    )


class Servers(ExitStack):
    """Starts Redis servers, each with a `client` that never retries, and ends them on exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self, *options):
        server = self.enter_context(RedisServer(self.folder / str(free_port()), *map(str, options)))
        server.client = self.connect(server.port)
        return server

    def connect(self, port, db=0):
        return self.enter_context(
            redis.Redis("127.0.0.1", port, db, protocol=2, retry=Retry(NoBackoff(), 0))
        )


def restart(server):
    """Kills it. It comes back with what its last `SAVE` wrote, or empty."""
    server.stop()
    server.start()
    wait_for(lambda: _replication(server).get("role") and not server.client.info()["loading"])


def replicated(master, count=1):
    """Waits until that many replicas have all that the master has now."""
    written = _replication(master)["master_repl_offset"]

    def have_it():
        info = _replication(master)
        replicas = [info[f"slave{n}"] for n in range(info["connected_slaves"])]
        return sum(r["state"] == "online" and r["offset"] >= written for r in replicas) >= count

    wait_for(have_it)


def cut_off(replica):
    """From now on it gets none of its master's writes."""
    replica.client.config_set("masterauth", "wrong")
    replica.client.client_kill_filter(_type="master")


@contextmanager
def frozen(server):
    """It stays connected, and neither reads nor answers."""
    pid = server.client.info("server")["process_id"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _replication(server):
    with suppress(redis.ConnectionError):
        return server.client.info("replication")
    return {}


class Sentinel:
    """A master, its replicas and one Sentinel. `master.stop()` brings an unplanned failover."""

    def __init__(self, servers, replicas=1, down_after_ms=1000):
        first = servers.start(*_QUICK_SYNC)
        follow = ("--replicaof", "127.0.0.1", first.port, *_QUICK_SYNC)
        self.nodes = [first, *(servers.start(*follow) for _ in range(replicas))]
        replicated(first, replicas)
        self.port = free_port()
        self.url = f"redis+sentinel://127.0.0.1:{self.port}/shop"
        config = servers.folder / f"sentinel-{self.port}.conf"
        config.write_text(
            f"port {self.port}\nbind 127.0.0.1\nsentinel monitor shop 127.0.0.1 {first.port} 1\n"
            f"sentinel down-after-milliseconds shop {down_after_ms}\n"
            "sentinel failover-timeout shop 3000\n"
        )
        child = Child([redis_program(), str(config), "--sentinel"], config.with_suffix(".log"))
        servers.callback(child.kill)
        child.wait_until(
            lambda: is_listening(self.port) and config.read_text().count("known-") >= replicas
        )
        self.client = servers.connect(self.port)

    @property
    def master(self):
        """The server that Sentinel names now."""
        _, port = self.client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "shop")
        return next(node for node in self.nodes if node.port == int(port))

    def fail_over(self):
        """Returns the new master. The old one goes on accepting writes for about ten seconds."""
        old = self.master

        def moved():
            if self.master is old:
                with suppress(redis.ResponseError):  # it is under way, or no replica is ready yet
                    self.client.execute_command("SENTINEL", "FAILOVER", "shop")
            return self.master is not old

        wait_for(moved)
        return self.master

    def successor(self, old):
        """Waits until Sentinel names another master, and returns that."""
        wait_for(lambda: self.master is not old)
        return self.master


class Cluster:
    """Three masters, each with a replica if asked. `owner(key).stop()` brings a failover."""

    def __init__(self, servers, *options, replicas=False, node_timeout_ms=2000):
        self._servers = servers
        self._options = (
            *("--cluster-enabled", "yes", "--cluster-node-timeout", node_timeout_ms),
            *("--cluster-replica-validity-factor", 0, *_QUICK_SYNC, *options),
        )
        self.nodes = []
        masters = [self._join() for _ in range(3)]
        self.url = masters[0].url
        share = _SLOTS // 3 + 1
        for number, node in enumerate(masters):
            _cluster(node, "ADDSLOTS", *range(_SLOTS)[number * share :][:share])
        self._agreed()
        if replicas:
            self.add_replicas(*masters)

    def add_replicas(self, *masters):
        replicas = [self._join() for _ in masters]
        self._agreed()
        for master, replica in zip(masters, replicas, strict=True):
            _cluster(replica, "REPLICATE", _cluster(master, "MYID"))
        for master in masters:
            replicated(master)
        wait_for(
            lambda: all(
                _cluster(node, "NODES").count(b"slave") == len(self.nodes) - 3
                for node in self.nodes
            )
        )
        return replicas

    def owner(self, key):
        """The master of the key's slot, by the word of the first node that is running."""
        slot = key_slot(key.encode())
        ranges = _cluster(self._running()[0], "SLOTS")
        port = next(master[1] for first, last, master, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def fail_over(self, key, *how):
        """Promotes the replica of the key's master. `how`: nothing, `FORCE` or `TAKEOVER`."""
        old = self.owner(key)
        replica = next(n for n in self._running() if _replication(n).get("master_port") == old.port)
        _cluster(replica, "FAILOVER", *how)
        return self.successor(key, old)

    def successor(self, key, old):
        """Waits until another node serves the key, and returns that."""
        wait_for(lambda: self.owner(key) is not old)
        self._agreed()
        return self.owner(key)

    def reshard(self, key):
        """Moves the key's slot, with its keys in database 0, to another master; returns that."""
        slot, old = key_slot(key.encode()), self.owner(key)
        others = [
            n for n in self._running() if n is not old and _replication(n)["role"] == "master"
        ]
        new = others[0]
        _cluster(new, "SETSLOT", slot, "IMPORTING", _cluster(old, "MYID"))
        _cluster(old, "SETSLOT", slot, "MIGRATING", _cluster(new, "MYID"))
        while keys := _cluster(old, "GETKEYSINSLOT", slot, 100):
            old.client.execute_command(
                "MIGRATE", "127.0.0.1", new.port, "", 0, 30_000, "KEYS", *keys
            )
        for node in (new, old, *others[1:]):
            _cluster(node, "SETSLOT", slot, "NODE", _cluster(new, "MYID"))
        return new

    def _join(self):
        node = self._servers.start(*self._options)
        for known in self.nodes:
            _cluster(node, "MEET", "127.0.0.1", known.port)
        self.nodes.append(node)
        return node

    def _running(self):
        return [node for node in self.nodes if node.children]

    def _agreed(self):
        def is_ready(node):
            known = _cluster(node, "NODES")
            is_met = len(known.splitlines()) == len(self.nodes) and b"handshake" not in known
            return is_met and b"cluster_state:ok" in _cluster(node, "INFO")

        wait_for(lambda: all(map(is_ready, self._running())))


def _cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)
