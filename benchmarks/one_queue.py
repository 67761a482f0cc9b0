"""Searching and exporting one queue through the API.

Each peer is a redis-py loop that decodes only what the term makes it, at the better of two page
sizes. It is case-sensitive, and knows the bodies' format, which Queuedeck must work out.
"""

import base64
import gzip
import json
import random
import statistics
import uuid
import zlib
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import msgpack

from benchmarks.measuring import ms, redis_at, serving, timed
from dashboard.messages.mask import MASK
from dashboard.model.element_ids import ElementId

_MATCHES = 30
_NAMES = ("Ann Lee", "Bob Stone", "Carla Diaz", "Dev Patel", "Emma McBride")
_NOTES = ("leave it at the door", "ring twice, please", "Gift wrap", "")


def _order(chance, number, is_wanted=False):
    """About 200 bytes of JSON."""
    return {
        "orderId": f"ORD-{number:08}",
        "customerId": str(uuid.UUID(int=chance.getrandbits(128))),
        "name": "Zoe Quimby" if is_wanted else chance.choice(_NAMES),
        "total": chance.randrange(100, 99999) / 100,
        "retry": 7 if is_wanted else chance.randrange(3),
        "createdAt": f"2027-01-02T11:{chance.randrange(60):02}:00Z",
        "note": chance.choice(_NOTES),
    }


def _in_celery(order):
    task_id = str(uuid.uuid4())
    call = [[order], {}, {"callbacks": None, "errbacks": None, "chain": None, "chord": None}]
    unset = ("shadow", "eta", "expires", "group", "group_index", "parent_id", "stamped_headers")
    headers = {"lang": "py", "task": "shop.tasks.charge", "id": task_id, **dict.fromkeys(unset)}
    headers |= {"retries": 0, "timelimit": [None, None], "root_id": task_id, "kwargsrepr": "{}"}
    headers |= {"argsrepr": repr((order,)), "origin": "gen12@web-1", "ignore_result": False}
    properties = {"correlation_id": task_id, "reply_to": str(uuid.uuid4()), "delivery_mode": 2}
    properties |= {"delivery_info": {"exchange": "", "routing_key": "celery"}, "priority": 0}
    properties |= {"body_encoding": "base64", "delivery_tag": str(uuid.uuid4())}
    envelope = {"body": base64.b64encode(json.dumps(call).encode()).decode()}
    envelope |= {"content-encoding": "utf-8", "content-type": "application/json"}
    return json.dumps(envelope | {"headers": headers, "properties": properties})


def _celery_body(raw):
    return base64.b64decode(json.loads(raw)["body"])


def _escaped(order):
    city = "乌鲁木齐" if order["retry"] == 7 else "北京"
    review = '抱枕很软, "as described".\nWould order again from this seller in München. ' * 8
    return json.dumps(order | {"city": city, "review": review})


def _as_fields(order):
    return order | {f"line{n}": "抱枕 and a lamp" for n in range(5)}


class Shape(NamedTuple):
    name: str
    kind: str
    write: Callable  # an order as a body, or as the fields of an entry
    has_text: Callable  # the peer's test of a body or of fields, given the text
    has_field: Callable  # whether its `retry` is 7
    count: int = 100_000
    text: str = "Quimby"
    is_decoded: bool = False  # the peer tests text, and not bytes
    goal: str = "1× (2×)"


_JSON = (json.dumps, lambda raw, text: text in raw, lambda raw: json.loads(raw)["retry"] == 7)
_MSGPACK = (
    msgpack.packb,
    lambda raw, text: text in msgpack.unpackb(raw)["name"],
    lambda raw: msgpack.unpackb(raw)["retry"] == 7,
)
_GZIP = (
    lambda order: gzip.compress(json.dumps(order).encode()),
    lambda raw, text: text in zlib.decompress(raw, 31),
    lambda raw: json.loads(zlib.decompress(raw, 31))["retry"] == 7,
)
_SHAPES = (
    Shape("200 B of JSON", "stream", *_JSON, count=300_000, goal="2× (3×)"),
    Shape(
        "Celery envelopes",
        "list",
        _in_celery,
        lambda raw, text: text in raw or text in _celery_body(raw),
        lambda raw: json.loads(_celery_body(raw))[0][0]["retry"] == 7,
    ),
    Shape("1 KB with escaped text", "stream", _escaped, *_JSON[1:]),
    Shape(
        "1 KB with escaped text, by a Chinese word",
        "stream",
        _escaped,
        lambda raw, text: text in json.loads(raw)["city"],
        None,
        text="乌鲁木齐",
        is_decoded=True,
    ),
    Shape(
        "12 fields",
        "fields",
        _as_fields,
        lambda fields, text: text in b"\n".join(fields.values()),
        lambda fields: fields[b"retry"] == b"7",
    ),
    Shape("MessagePack", "stream", *_MSGPACK, is_decoded=True),
    Shape("MessagePack", "list", *_MSGPACK, is_decoded=True),
    Shape("gzip", "stream", *_GZIP),
    Shape("gzip", "list", *_GZIP),
)


def _fill(client, key, kind, write, count):
    """The others repeat, as writing them takes longer than all the searches."""
    chance = random.Random(1)
    usual = [write(_order(chance, number)) for number in range(10_000)]
    bodies = [usual[number % len(usual)] for number in range(count)]
    for number in chance.sample(range(count), _MATCHES):
        bodies[number] = write(_order(chance, number, is_wanted=True))
    for first in range(0, count, 5000):
        with client.pipeline(transaction=False) as batch:
            if kind == "list":
                batch.rpush(key, *bodies[first : first + 5000])
            for body in () if kind == "list" else bodies[first : first + 5000]:
                batch.xadd(key, body if kind == "fields" else {"data": body})
            batch.execute()


def _loop(client, key, kind, size, test, *term):
    """The ids of the matches in a stream, or their places in a list."""
    found, start = [], 0 if kind == "list" else b"-"
    while kind == "list" and (page := client.lrange(key, start, start + size - 1)):
        found += [str(place) for place, raw in enumerate(page, start) if test(raw, *term)]
        start += size
    while kind != "list" and (page := client.xrange(key, start, count=size)):
        if kind == "fields":
            found += [id_.decode() for id_, fields in page if test(fields, *term)]
        else:
            found += [id_.decode() for id_, fields in page if test(fields[b"data"], *term)]
        start = b"(" + page[-1][0]
    return found


def _compare(client, program, queue, shape, query, *test):
    """The median seconds of our search, and of the loop."""
    ours, theirs = [], {300: [], 1000: []}
    for _ in range(3):
        seconds, messages = timed(lambda: program.browse(queue, **query))
        ours.append(seconds)
        for size, runs in theirs.items():
            seconds, found = timed(
                lambda n=size: _loop(client, queue["name"], shape.kind, n, *test)
            )
            runs.append(seconds)
        ids = [each["id"] for each in messages]
        if shape.kind == "list":
            ids = [str(ElementId.parse(each).place) for each in ids]
        assert ids == found
        assert len(found) == (0 if query.get("match") == "Nobody" else _MATCHES)
    return statistics.median(ours), min(map(statistics.median, theirs.values()))


def _longest_command(client, work):
    client.config_set("slowlog-log-slower-than", 100)
    client.config_set("slowlog-max-len", 10_000)
    client.slowlog_reset()
    work()
    return max((each["duration"] for each in client.slowlog_get(10_000)), default=100) / 1e6


def search(folder, shapes=_SHAPES):
    with redis_at(folder) as (server, client), serving(folder, server.url) as program:
        for number, shape in enumerate(shapes):
            _fill(client, key := f"queue{number}", shape.kind, shape.write, shape.count)
            queue = program.queue(key, length=shape.count)
            path = "0.retry" if shape.write is _in_celery else "retry"
            spell = str if shape.is_decoded else str.encode
            terms = {
                "none": ({"match": "Nobody"}, shape.has_text, spell("Nobody")),
                "a few": ({"match": shape.text}, shape.has_text, spell(shape.text)),
                "a field": ({"where": {path: 7}}, shape.has_field),
            }
            if not shape.has_field:
                terms = {"a few": terms["a few"]}
            times = {t: _compare(client, program, queue, shape, *terms[t]) for t in terms}
            longest = _longest_command(client, partial(program.browse, queue, match=shape.text))
            client.unlink(key)
            ours, theirs = times["a few"]
            yield (
                f"Search {shape.count:,} in a {'list' if shape.kind == 'list' else 'stream'}: "
                + shape.name,
                f"{shape.count / ours:,.0f}/s; longest command {ms(longest)}",
                f"Plain loop {shape.count / theirs:,.0f}/s",
                ", ".join(f"{loop / own:.1f}× for {term}" for term, (own, loop) in times.items()),
                f"{shape.goal}; 10 ms",
            )


def _with_secret(order):
    return order | {"password": f"hunter2-{order['orderId']}"}


def _with_secret_in_text(order):
    return order | {"callback": f"https://shop.example/paid?token=hunter2-{order['orderId']}"}


def export(folder):
    count = 100_000
    bodies = {
        "200 B of JSON": lambda order: order,
        "each with a secret": _with_secret,
        "each with a secret within a URL": _with_secret_in_text,
    }
    with redis_at(folder) as (server, client), serving(folder, server.url) as program:
        for number, (kind, name) in enumerate(product(("list", "stream"), bodies)):
            key, extend = f"queue{number}", bodies[name]
            _fill(client, key, kind, lambda order, extend=extend: json.dumps(extend(order)), count)
            path = f"{program.url}/api/v1/queues/{program.queue(key, length=count)['id']}/export"
            runs = [timed(partial(program.http.request, "POST", path, json={})) for _ in range(3)]
            text = runs[-1][1].data.decode()
            assert text.count("\n") == text.count("customerId") == count
            assert "hunter2" not in text
            assert text.count(MASK) == (count if "secret" in name else 0)
            client.unlink(key)
            seconds = statistics.median(seconds for seconds, _ in runs)
            yield (
                f"Masked export of {count:,} in a {kind}: {name}",
                ms(seconds),
                "",
                "",
                "1 s (0.5 s)",
            )
