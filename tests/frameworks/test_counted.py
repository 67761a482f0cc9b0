"""The frameworks that are only counted. Their keys are written as their source writes them."""

import time

import pytest

from tests.support.deck import address
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    ("name", "key", "proof"),
    [
        ("Sidekiq", "queue:mail", ("SADD", "queues", "mail")),
        ("Laravel", "app_queues:mail", ("RPUSH", "app_queues:mail:notify", 1)),
        ("asynq", "asynq:{mail}:pending", ("SADD", "asynq:queues", "mail")),
    ],
)
def test_other_frameworks_are_known_well_enough_to_refuse(
    client, redis_server, open_deck, name, key, proof
):
    client.pipeline().rpush(key, "job").execute_command(*proof).rpush("queue:own", "a").execute()
    deck = open_deck(redis_server.url)
    assert (
        name in deck.refused("requeue", deck.queue("mail", ready=1), to=address("other"))["detail"]
    )
    assert (
        deck.refused("requeue", deck.queue("queue:own"), to=address(key))["code"]
        == "framework-owned"
    )
    assert deck.do("discard", deck.queue("queue:own"))["done"] == 1


def counted(deck, **states):
    return wait_for(lambda: (queue := deck.queue("mail"))["states"] == states and queue)


def assert_refuses_changes(deck, queue, command):
    for action in ("retry", "discard", "pause"):
        refusal = deck.refused(action, queue)
        assert (refusal["code"], command in refusal["detail"]) == ("framework-owned", True)


def test_laravel_is_counted_by_state_and_its_failures_are_unknown(client, redis_server, open_deck):
    key, later = "shop_database_queues:mail", time.time() + 60
    client.pipeline().rpush(key, "{}", "{}").rpush(f"{key}:notify", 1, 1).execute()
    client.zadd(f"{key}:reserved", {"a": later})
    client.zadd(f"{key}:delayed", dict.fromkeys("bcd", later))
    deck = open_deck(redis_server.url)
    queue = counted(deck, waiting=2, active=1, scheduled=3, failed=None)
    assert [each["name"] for each in deck.listing()["queues"]] == ["mail"]
    assert_refuses_changes(deck, queue, "php artisan")


def test_asynq_is_counted_by_state_and_seen_to_be_paused(client, redis_server, open_deck):
    key, now = "asynq:{mail}:", time.time()
    with client.pipeline() as batch:
        batch.sadd("asynq:queues", "mail", "idle").set(key + "paused", int(now))
        batch.lpush(key + "pending", *"ab").lpush(key + "active", "c")
        sizes = {"scheduled": 3, "retry": 4, "archived": 5, "lease": 1, "g:digest": 1}
        for part, size in sizes.items():
            batch.zadd(key + part, {f"{part}{n}": now + 60 for n in range(size)})
        batch.zadd("asynq:scheduler_history:1", {"a": now}).execute()
    deck = open_deck(redis_server.url)
    queue = counted(deck, waiting=2, active=1, scheduled=3, retrying=4, failed=5)
    paused = {each["name"]: each["paused"] for each in deck.listing()["queues"]}
    assert paused == {"mail": True, "idle": False}
    assert_refuses_changes(deck, queue, "`asynq`")
