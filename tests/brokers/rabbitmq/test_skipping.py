"""Each message that a job skips has its own true reason."""

from tests.support.waiting import wait_for

GONE = "It was consumed or expired after the preview, or a consumer now holds it."
LIMITED = {"x-queue-type": "quorum", "x-delivery-limit": 5}


def filled(vhost, deck, *bodies, arguments=None):
    vhost.declare("source", arguments)
    vhost.publish("source", *bodies)
    return deck.queue("source", ready=len(bodies))


def test_another_job_is_told_from_a_consumer(vhost, rabbit_deck):
    source = filled(vhost, rabbit_deck, b"job-x", b"job-y", b"job-z", b"other")
    plan = rabbit_deck.plan("discard", source, match="job")
    rabbit_deck.do("discard", source, match="other")
    rabbit_deck.do("discard", source, match="job-y")
    assert vhost.channel.basic_get("source")[2] == b"job-x"
    job = rabbit_deck.run(plan)
    assert job["done"] == 1
    assert job["skipped_because"] == {"Another job took it after the preview.": 1, GONE: 1}


def test_a_limit_that_is_not_reached_is_not_called_a_loss(vhost, rabbit_deck):
    source = filled(vhost, rabbit_deck, b"yes", b"no", b"no", b"no", arguments=LIMITED)
    job = rabbit_deck.do("discard", source, match="yes", limit=3)
    assert job["skipped_because"] == {"Fewer messages match than the limit.": 2}


def test_a_missing_origin_is_told_from_a_deleted_one(vhost, rabbit_deck):
    source = filled(vhost, rabbit_deck, b"no origin")
    for name in ("kept", "deleted"):
        vhost.declare(name, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "source"})
        vhost.publish(name, b"x", expiration="0")
    wait_for(lambda: vhost.depth("source") == 3)
    vhost.channel.queue_delete("deleted")
    job = rabbit_deck.do("requeue", source, to="origin")
    assert job["skipped_because"] == {
        "Nothing says where it came from.": 1,
        "There is no queue called deleted in this virtual host.": 1,
    }
