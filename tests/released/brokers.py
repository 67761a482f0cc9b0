"""What the brokers held when the fixtures were recorded. The recorder and the tests share it.

The fixtures hold these very bytes, so a change here needs a new recording.
"""

import json
import struct

import pika
import redis

from tests.support.streams import read
from tests.support.waiting import wait_for

VHOST = "released"  # a queue's id is made from its virtual host's name
PASSWORD = "not-a-secret"

BODIES = [
    b'{"order": 4711,  "total": 1.10, "password": "hunter2"}',
    b"\x00\xff\xfe\x80 not UTF-8",
    "na\u00efve \U0001f4e6\r\nsecond line\u2028third".encode(),
    b"",
    b"twin",
    b"twin",
    b"x\x9c\xabV\xcaS\xb2R0\xac\x05\x00\n3\x026",  # zlib
    "\u2022\u2022\u2022\u2022\u2022\u2022 looks like a mask".encode(),
    b"\x81\xa1n\x01",  # MessagePack
]
# Flat, as Redis takes them: a field's name may be repeated, and need not be text.
ENTRIES = [[b"body", body, b"\xff name", b"1", b"body", b"again"] for body in BODIES]
DRAFT = b'{"retry": 3,  "token": "abc"}'
CELERY_LIST = b"celery\x06\x163"  # where Celery keeps priority 3
CELERY_TASK = json.dumps(
    {
        "body": "W1tdLCB7fSwge31d",
        "content-type": "application/json",
        "headers": {"task": "shop.bill", "id": "1"},
        "properties": {"body_encoding": "base64", "priority": 3, "delivery_tag": "1"},
    }
).encode()
NUMBERED = [b"%d" % number for number in range(20)]

# The least that makes each framework's queue recognisable.
FRAMEWORK_KEYS = [
    ("SADD", "_kombu.binding.celery", "celery\x06\x16\x06\x16celery"),
    ("LPUSH", "celery", CELERY_TASK.replace(b'"priority": 3', b'"priority": 0')),
    ("SADD", "rq:queues", "rq:queue:reports"),
    ("RPUSH", "rq:queue:reports", "1"),
    ("HSET", "bull:video:meta", "version", "5"),
    ("LPUSH", "bull:video:wait", "1"),
    ("SADD", "asynq:queues", "images"),
    ("LPUSH", "asynq:{images}:pending", "1"),
    ("RPUSH", "app:queues:letters", "{}"),
    ("RPUSH", "app:queues:letters:notify", "1"),
    ("SADD", "queues", "ruby"),
    ("LPUSH", "queue:ruby", "{}"),
    ("HSET", "dramatiq:actors.msgs", "1", "{}"),
    ("RPUSH", "dramatiq:actors", "1"),
]


def _short(text):
    return bytes([len(text)]) + text


def _long(raw):
    return len(raw).to_bytes(4) + raw


_HEADERS = {
    b"text": b"S" + _long(b"caf\xc3\xa9"),
    b"api-key": b"S" + _long(b"hunter2"),
    b"bytes": b"x" + _long(b"\x00\xff"),
    b"flag": b"t\x01",
    b"int8": b"b\xfe",
    b"int16": b"s" + struct.pack(">h", -300),
    b"int32": b"I" + struct.pack(">i", 7),
    b"int64": b"l" + struct.pack(">q", 7),
    b"float": b"f" + struct.pack(">f", 1.5),
    b"double": b"d" + struct.pack(">d", 0.1),
    b"decimal": b"D\x02" + struct.pack(">i", 110),
    b"time": b"T" + struct.pack(">Q", 1_700_000_000),
    b"nothing": b"V",
    b"array": b"A" + _long(b"b\x01S" + _long(b"two")),
    b"table": b"F" + _long(_short(b"inner") + b"s\x00\x01"),
}
_TABLE = b"".join(_short(name) + value for name, value in _HEADERS.items())
_SORTED_TABLE = b"".join(_short(name) + value for name, value in sorted(_HEADERS.items()))
# AMQP properties as they go on the wire, since pika would change the headers' types.
PROPERTIES = b"".join(
    (
        b"\xfe\xe8",  # which of the properties follow
        _short(b"application/octet-stream"),
        _short(b"identity"),
        _long(_TABLE),
        b"\x02\x04",  # persistent, priority 4
        *map(_short, (b"correlation-1", b"replies", b"message-1")),
        struct.pack(">Q", 1_700_000_000),
        *map(_short, (b"order.placed", b"shop")),
    )
)
ROUTING_KEY = "order.eu"
MESSAGES = [(ROUTING_KEY, PROPERTIES, body) for body in BODIES]


class _WireProperties(pika.BasicProperties):
    def encode(self):
        return [PROPERTIES]


def publish(vhost, queue, bodies):
    """Through an exchange, so that the routing key is not the queue's name."""
    vhost.channel.exchange_declare(queue, "fanout")
    vhost.channel.queue_bind(queue, queue)
    for body in bodies:
        vhost.channel.basic_publish(queue, ROUTING_KEY, body, _WireProperties())
    wait_for(lambda: vhost.depth(queue) == len(bodies))


def in_published_order(properties):
    """RabbitMQ 4 sorts the headers of every message by name."""
    return properties.replace(_SORTED_TABLE, _TABLE)


def take_messages(vhost, queue):
    """Queuedeck, once imported, makes pika keep the properties' bytes."""
    taken = vhost.drain(queue)
    return [
        (got.routing_key, in_published_order(b"".join(props.encode())), body)
        for got, props, body in taken
    ]


def add_entries(client, key):
    for entry in ENTRIES:
        client.execute_command("XADD", key, "*", *entry)


def read_entries(client, key):
    """Through Lua, because redis-py would fold a repeated field's name into a dict."""
    return [
        entry for _, entry in client.eval("return redis.call('XRANGE', KEYS[1], '-', '+')", 1, key)
    ]


def numbered_stream(client, key, count):
    """Entries 1-0, 2-0 and so on, unread by the group `billing`."""
    client.xgroup_create(key, "billing", "0", mkstream=True)
    for number in range(1, count + 1):
        client.xadd(key, {"n": number}, id=f"{number}-0")


def hold(client, key, count, deliveries):
    """The consumer `dead` read the stream's next entries an hour ago."""
    ids = read(client, count, "dead", key)
    client.xclaim(
        key, "billing", "dead", 0, ids, idle=3_600_000, retrycount=deliveries, justid=True
    )


def fill_with_incidents(client):
    """The causes of the findings that were left open or dismissed."""
    numbered_stream(client, "orders", 6)
    hold(client, "orders", 4, deliveries=7)
    client.xgroup_create("recent", "billing", "0", mkstream=True)
    client.xadd("recent", {"n": 1})  # its id, unlike those above, tells its age
    client.rpush("mail", *NUMBERED[:5])
    client.rpush("jobs", "one")
    client.rpush("jobs:failed", "two", "three")
    # Entries of these two were lost during the recording. Redis no longer shows that.
    numbered_stream(client, "invoices", 0)
    numbered_stream(client, "shipments", 0)


def declare_queues(vhost):
    for name in ("parked", "drafts", "outbox", "audit.dlq"):
        vhost.declare(name)


def connect(server, db=0):
    return redis.Redis(port=server.port, host="127.0.0.1", protocol=2, db=db)
