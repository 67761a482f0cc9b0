from tests.support.clock import SkippingClock
from tests.support.polling import later
from tests.support.streams import add
from tests.support.waiting import wait_for


def test_a_ttl_on_a_queue_is_reported_until_the_advice_is_followed(client, redis_server, open_deck):
    client.rpush("jobs", *range(9)), client.rpush("far", 1), client.rpush("renewed", 1)
    add(client, 4), client.xgroup_create("orders", "billing", "0")
    client.expire("jobs", 300), client.expire("orders", 300), client.expire("far", 86_400)
    client.expire("renewed", 300)
    clock, declared = SkippingClock(), [{"match": name} for name in ("jobs", "far", "renewed")]
    deck = open_deck(redis_server.url, clock=clock, queues=declared)
    for _ in range(8):
        for name in ("jobs", "orders"):  # the server's clock does not skip
            client.pexpire(name, client.pttl(name) - 10_000)
        later(deck, clock, 10, step=10)
    wait_for(lambda: sorted(deck.warnings()) == [("expiring", "jobs"), ("expiring", "orders")])
    assert "9 messages" in deck.finding("expiring", "jobs")["summary"]
    deck.finding("expiring", "far", severities=["info"])
    client.persist("jobs"), client.persist("orders")
    later(deck, clock, 20, step=10)
    deck.cleared("expiring")
