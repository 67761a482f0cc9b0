"""The release's exports import as the original messages, and today's have the same lines."""

import json
from base64 import b64decode

import pytest

from tests.released import brokers
from tests.released.recording import FIXTURES, without_additions
from tests.support.deck import address, counts

COUNT = len(brokers.BODIES)


def export(name):
    return (FIXTURES / f"{name}.jsonl").read_bytes()


def publish(deck, name, target, **fields):
    job = deck.do("publish", lines=export(name).decode(), queue=target, **fields)
    assert counts(job) == {"done": COUNT}


def assert_exports_the_same(deck, queue, name):
    def parse(lines):
        for line in map(json.loads, lines.splitlines()):
            if "wire" in line:
                line["wire"] = brokers.in_published_order(b64decode(line["wire"]))
            yield line | {"id": None}  # a stream gives imported entries new ids

    today = deck.ok("POST", f"/queues/{queue['id']}/export", {"unmasked": True})
    released = list(parse(export(name)))
    assert without_additions(list(parse(today)), released) == released


def test_a_list(deck, client):
    publish(deck, "list", address("copy"), push="right")
    assert client.lrange("copy", 0, -1) == brokers.BODIES
    assert_exports_the_same(deck, deck.queue("copy", length=COUNT), "list")


def test_a_stream(deck, client):
    publish(deck, "stream", address("copy", "stream"))
    assert brokers.read_entries(client, "copy") == brokers.ENTRIES
    assert_exports_the_same(deck, deck.queue("copy", length=COUNT), "stream")


def test_a_rabbitmq_queue(rabbit_deck, vhost):
    publish(rabbit_deck, "rabbitmq", rabbit_deck.queue("outbox"))
    assert_exports_the_same(rabbit_deck, rabbit_deck.queue("outbox", length=COUNT), "rabbitmq")
    assert brokers.take_messages(vhost, "outbox") == brokers.MESSAGES


@pytest.mark.parametrize("kind", ["list", "stream", "rabbitmq"])
def test_a_masked_export_is_still_refused(deck, client, kind):
    lines = export(f"{kind}-masked").decode()
    problem = deck.refused("publish", address("copy"), status=400, lines=lines, push="right")
    assert problem["code"] == "bad-line"
    assert "masked export" in problem["detail"]
