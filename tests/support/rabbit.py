import subprocess
import uuid
from contextlib import contextmanager
from urllib.parse import quote

import pika
import urllib3

from tests.support.rabbit_cluster import api
from tests.support.waiting import wait_for


def hang_up(connection):
    connection.abort()
    connection._connection.ioloop.close()  # pika leaves its wake-up sockets to the collector


def _call(server, function):
    cookie = (server.folder / ".erlang.cookie").read_text()
    address = f"127.0.0.1:{server.env['RABBITMQ_DIST_PORT']}"
    command = ["erl_call", "-address", address, "-c", cookie, "-R", "-a", function]
    subprocess.run(command, check=True, capture_output=True, timeout=60)


@contextmanager
def quick_quorum_counts(server):
    """Quorum queues that are declared meanwhile report their counts twice a second, not every five.

    Queuedeck may then list those before the queue's policy, so wait for that too.
    """
    _call(server, "application set_env [rabbit, quorum_tick_interval, 500]")
    try:
        yield
    finally:
        _call(server, "application set_env [rabbit, quorum_tick_interval, 5000]")


@contextmanager
def alarm(server, resource):
    """Moves the node's limit on "memory" or "disk" past what it has, as `rabbitmqctl` would."""
    function, tight, usual = {
        "memory": ("vm_memory_monitor set_vm_memory_high_watermark", "0.00001", "0.4"),
        "disk": ("rabbit_disk_monitor set_disk_free_limit", '"900000GB"', '"50MB"'),
    }[resource]
    _call(server, f"{function} [{tight}]")
    try:
        yield
    finally:
        _call(server, f"{function} [{usual}]")
        # The management API goes on showing it for a moment, and plans would be refused.
        flags = ("mem_alarm", "disk_free_alarm")  # which a node without statistics may lack
        wait_for(lambda: not any(n.get(flag) for n in api(server, "nodes") for flag in flags))


class Vhost:
    """A virtual host of one test's own, with a channel to it."""

    def __init__(self, server, name=None):
        self.server = server
        self.name = name or f"test-{uuid.uuid4().hex[:8]}"
        self.path = quote(self.name, safe="")
        self.amqp_url = f"{server.amqp_url}/{self.path}"
        self.url = f"{self.amqp_url}?management={server.management_url}"
        self._connections = []
        self.api("PUT", f"vhosts/{self.path}")
        self.allow("guest")
        self.channel = self.connect().channel()

    def api(self, method, path, body=None):
        headers = urllib3.make_headers(basic_auth="guest:guest")
        with urllib3.PoolManager(headers=headers, timeout=60) as http:
            url = f"{self.server.management_url}/api/{path}"
            response = http.request(method, url, json=body or ({} if method == "PUT" else None))
        assert response.status < 300, response.data
        return response.json() if response.data else None

    @property
    def version(self):
        """The broker's major and minor version."""
        overview = wait_for(lambda: self.api("GET", "overview"))  # 4.3 fails it just after starting
        return tuple(map(int, overview["rabbitmq_version"].split(".")[:2]))

    def allow(self, user, configure=".*", write=".*", read=".*"):
        rights = {"configure": configure, "write": write, "read": read}
        self.api("PUT", f"permissions/{self.path}/{user}", rights)

    def connect(self):
        self._connections.append(pika.Connection(pika.URLParameters(self.amqp_url)))
        return self._connections[-1]

    def declare(self, queue, arguments=None, **options):
        self.channel.queue_declare(queue, **{"durable": True, **options}, arguments=arguments)

    def publish(self, queue, *bodies, exchange="", **properties):
        """Not confirmed: wait for `depth` before relying on the messages being there."""
        sent = pika.BasicProperties(**{"delivery_mode": 2, **properties})
        for body in bodies:
            self.channel.basic_publish(exchange, queue, body, sent)

    def depth(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def drain(self, queue):
        """Take every message, as (method, properties, body)."""
        taken = []
        while (got := self.channel.basic_get(queue, auto_ack=True))[0]:
            taken.append(got)
        return taken

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for connection in self._connections:
            hang_up(connection)
        self.api("DELETE", f"vhosts/{self.path}")


class Tenant:
    """A user of one virtual host, without the monitoring tag."""

    def __init__(self, vhost):
        self.vhost, self.name = vhost, uuid.uuid4().hex[:8]
        vhost.api("PUT", f"users/{self.name}", {"password": "pw", "tags": "policymaker"})
        vhost.allow(self.name)
        self.url = vhost.url.replace("guest:guest", f"{self.name}:pw")

    def limit(self, what, value):
        self.vhost.api("PUT", f"user-limits/{self.name}/max-{what}", {"value": value})
