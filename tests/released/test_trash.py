"""What the release put in the trash goes back to a real broker, byte for byte."""

from tests.released import brokers
from tests.released.recording import FOLDER
from tests.support.deck import counts
from tests.support.streams import read


def restore(deck, label):
    discard = {"id": FOLDER["trash"][label]}
    job = deck.do("restore", job=discard["id"])
    assert job["state"] == "done", job
    assert deck.job(discard)["kept"] == 0
    return counts(job)


def test_list_elements(reopen, client):
    deck = reopen()
    client.rpush("parked", "newer")
    restore(deck, "list")
    assert client.lrange("parked", 0, -1) == [b"newer", *brokers.BODIES]
    restore(deck, "list edit")
    assert client.lrange("drafts", 0, -1) == [brokers.DRAFT]


def test_celery_tasks_return_to_the_list_of_their_priority(reopen, client):
    assert restore(reopen(), "celery") == {"done": 2}
    assert client.lrange(brokers.CELERY_LIST, 0, -1) == [brokers.CELERY_TASK]
    assert client.llen("celery") == 1


def test_stream_entries_that_are_gone_are_added_anew(reopen, client):
    client.xgroup_create("trimmed", "billing", "0", mkstream=True)
    deck = reopen()
    for label, key in (("groupless", "events"), ("trimmed", "trimmed")):
        restore(deck, label)
        assert brokers.read_entries(client, key) == brokers.ENTRIES


def test_acknowledged_entries_become_pending_again(reopen, client):
    brokers.numbered_stream(client, "held", 3)
    client.xack("held", "billing", *read(client, 3, key="held"))
    restore(reopen(), "pending")
    pending = client.xpending_range("held", "billing", "-", "+", 10)
    assert [(e["message_id"], e["consumer"], e["times_delivered"]) for e in pending] == [
        (entry_id, b"dead", 2) for entry_id in (b"1-0", b"2-0", b"3-0")
    ]
    assert client.xlen("held") == 3


def test_a_receipt_keeps_the_batch_of_a_killed_discard_from_being_doubled(reopen, client):
    at_the_kill = FOLDER["interrupted"]
    client.rpush("bulk", *at_the_kill["left"])
    client.sadd(at_the_kill["receipts"], *at_the_kill["ids"])
    assert restore(reopen(), "interrupted") == {"done": 3, "skipped": 1}
    assert sorted(client.lrange("bulk", 0, -1), key=int) == brokers.NUMBERED


def test_rabbitmq_messages(reopen, vhost):
    deck = reopen(vhost)
    deck.queue("parked", kind="rabbitmq")
    restore(deck, "rabbitmq")
    assert brokers.take_messages(vhost, "parked") == brokers.MESSAGES
    restore(deck, "rabbitmq edit")
    original = (brokers.ROUTING_KEY, brokers.PROPERTIES, brokers.DRAFT)
    assert brokers.take_messages(vhost, "drafts") == [original]
