"""Where a round is played: a broker, and the ways in which it can be made to fail."""

import re
from contextlib import ExitStack, suppress

import redis
import urllib3
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from dashboard.model.errors import Problem
from tests.support import deployments
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

HIT = "{hit}"  # the tag of the keys whose server a fault strikes
_PATIENT_MS = 60_000  # so that a busy machine brings no failover of its own


class Site(ExitStack):
    def before_job(self):
        """Called between the plan and the job."""

    def settle(self):
        """Called after the job. Returns once the fault is over."""

    def left_behind(self):
        """What Queuedeck has put on the broker that will not go by itself."""
        clients = [self.client(HIT), self.client("{far}")]
        keys = [(client, key) for client in clients for key in client.scan_iter(count=1000)]
        ours = [(client, key) for client, key in keys if not key.startswith(b"{")]
        return [key.decode() for client, key in ours if client.ttl(key) == -1]


class Proxied(Site):
    def reach_through_proxy(self, server):
        self.server, self._proxy = server, self.enter_context(Proxy(server.port))
        self.url = server.url.replace(f":{server.port}", f":{self._proxy.port}", 1)

    def lose(self, moment, what):
        self._proxy.lose(moment.work.write_marker, what)

    def has_lost(self):
        return self._proxy.has_lost.is_set()

    def cut(self):
        self._proxy.cut()

    def kill(self, work):
        self.server.stop()


class Rabbit(Proxied):
    def __init__(self, server):
        super().__init__()
        self.reach_through_proxy(server)
        self._from_earlier_rounds = self._private()

    def kill(self, work):
        # With the job cut off, the depth stands still until the kill.
        self._proxy.silent = True
        self._ready = work.ready()
        super().kill(work)

    def restart(self, work):
        self._proxy.silent = False
        self.server.start()
        work.was_broker_killed = True
        work.brought_back = max(0, wait_for(lambda: _once_up(work.ready))[0] - self._ready)

    def left_behind(self):
        with suppress(AssertionError):
            wait_for(lambda: not self.declared())
        return self.declared()

    def declared(self):
        """The queues and exchanges that Queuedeck has made in this round."""
        return sorted(self._private() - self._from_earlier_rounds)

    def _private(self):
        """Every queue and exchange that is neither a round's nor RabbitMQ's own."""
        auth = urllib3.make_headers(basic_auth="guest:guest")
        with urllib3.PoolManager(headers=auth, timeout=60) as http:
            api = f"{self.server.management_url}/api"
            names = {
                each["name"]
                for kind in ("queues", "exchanges")
                for each in http.request("GET", f"{api}/{kind}?disable_stats=true").json()
            }
        return {name for name in names if not re.fullmatch(r"|round\..*|amq\.(?!gen).*", name)}


def _once_up(read):
    with suppress(Problem):
        return [read()]


class OneRedis(Proxied):
    options = ("--appendonly", "yes", "--appendfsync", "always")

    def __init__(self, folder):
        super().__init__()
        servers = self.enter_context(deployments.Servers(folder))
        self.reach_through_proxy(servers.start(*self.options))

    def client(self, key):
        return self.server.client

    def restart(self, work):
        deployments.restart(self.server)


class Snapshotted(OneRedis):
    options = ()

    def before_job(self):
        self.server.client.save()

    def go_back(self, moment):
        self.server.stop()
        moment.struck()
        deployments.restart(self.server)


class Replicated(Site):
    """`master` and `replica` hold the keys that are tagged `HIT`."""

    def before_job(self):
        deployments.replicated(self.master)

    def _fall_behind(self, moment):
        """The master accepts writes that its replica never applies. The link stays up meanwhile,
        or a job would see the replica go, and make no write that the failover could undo."""
        replica = self.replica.client
        replica.config_set("masterauth", "wrong")
        replica.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
        for _ in range(2):  # the first step to be counted may have been written before the pause
            moment.let_job_run(seconds=0.5)
        replica.client_kill_filter(_type="master")
        replica.execute_command("CLIENT", "UNPAUSE")

    def _await_promotion(self, moment):
        def is_promoted():
            with suppress(redis.ConnectionError):  # Sentinel drops the clients of a new master
                return self.replica.client.info("replication")["role"] == "master"

        wait_for(is_promoted)
        moment.struck()


class Sentinel(Replicated):
    def __init__(self, folder):
        super().__init__()
        servers = self.enter_context(deployments.Servers(folder))
        self._sentinel = deployments.Sentinel(servers, down_after_ms=_PATIENT_MS)
        self.master, self.replica = self._sentinel.nodes
        self.url, self._serving = self._sentinel.url, self.master
        wait_for(lambda: self._ask("REPLICAS", "shop")[0].count(b"ok"))

    def client(self, key):
        return self._serving.client

    def fail_over(self, moment):
        self._ask("FAILOVER", "shop")
        self._await_promotion(moment)

    def kill_master(self, moment):
        self._fall_behind(moment)
        self.master.stop()
        moment.struck()
        self._ask("SET", "shop", "down-after-milliseconds", 500)

    def settle(self):
        self._serving = self._sentinel.successor(self.master)
        wait_for(lambda: b"failover_in_progress" not in b" ".join(self._ask("MASTER", "shop")))
        self._ask("SET", "shop", "down-after-milliseconds", _PATIENT_MS)

    def _ask(self, *command):
        return self._sentinel.client.execute_command("SENTINEL", *command)


class Cluster(Replicated):
    def __init__(self, folder):
        super().__init__()
        servers = self.enter_context(deployments.Servers(folder))
        self._cluster = cluster = deployments.Cluster(servers, node_timeout_ms=15_000)
        self.master, self._far = cluster.owner(HIT), cluster.owner("{far}")
        assert self.master is not self._far
        (self.replica,) = cluster.add_replicas(self.master)
        self.url, self._serving = self._far.url, self.master
        self._own = {}
        for node in cluster.nodes:
            options = {"protocol": 2, "client_name": "test", "retry": Retry(NoBackoff(), 0)}
            self._own[node] = self.enter_context(redis.Redis("127.0.0.1", node.port, **options))

    def client(self, key):
        return self._own[self._serving if key.startswith(HIT) else self._far]

    def lose(self, moment, what):
        """A write that waits on a paused node is never run if its connection ends."""
        if moment.work.source.startswith(HIT):
            # Hold the job at its add first, so that the write that is lost is the removal.
            self._pause(self._far)
            wait_for(lambda: self._is_waited_on(self._far) or moment.has_ended())
        self._pause(self.master)
        self._own[self._far].execute_command("CLIENT", "UNPAUSE")

    def has_lost(self):
        return self._is_waited_on(self.master)

    def cut(self):
        for node in (self._far, self.master):
            for each in self._queuedecks(node):
                self._own[node].client_kill_filter(_id=each["id"])
        self._own[self.master].execute_command("CLIENT", "UNPAUSE")

    def fail_over(self, moment):
        self._promote(moment)

    def take_over(self, moment):
        self._fall_behind(moment)
        self._promote(moment, "TAKEOVER")

    def kill_primary(self, moment):
        self._fall_behind(moment)
        self.master.stop()
        self._promote(moment, "FORCE")

    def reshard(self, moment):
        """Key by key, so that the job also meets a slot that is on two nodes."""
        slot, old, new = key_slot(HIT.encode()), self.master, self._far
        _ask(new, "SETSLOT", slot, "IMPORTING", _ask(old, "MYID"))
        _ask(old, "SETSLOT", slot, "MIGRATING", _ask(new, "MYID"))
        while keys := _ask(old, "GETKEYSINSLOT", slot, 100):
            key = moment.chance.choice(sorted(keys))
            self._own[old].execute_command("MIGRATE", "127.0.0.1", new.port, key, 0, 30_000)
            if moment.had_work_left is None:
                moment.struck()
            moment.let_job_run()
        for node in (new, old):
            _ask(node, "SETSLOT", slot, "NODE", _ask(new, "MYID"))
        self._serving = new

    def _promote(self, moment, *how):
        _ask(self.replica, "FAILOVER", *how)
        self._await_promotion(moment)
        self._serving = self._cluster.successor(HIT, self.master)

    def _pause(self, node):
        self._own[node].execute_command("CLIENT", "PAUSE", 60_000, "WRITE")

    def _is_waited_on(self, node):
        return any("b" in each["flags"] for each in self._queuedecks(node))

    def _queuedecks(self, node):
        return [each for each in self._own[node].client_list("normal") if each["name"] != "test"]


def _ask(node, *command):
    return node.client.execute_command("CLUSTER", *command)
