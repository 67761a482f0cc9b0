import re

from tests.support.streams import add, read, strand
from tests.support.waiting import wait_for


def workers(deck, query=""):
    return {each["name"]: each for each in deck.ok("GET", f"/workers?{query}")}


def names(deck, query):
    return re.findall(r'class="line" title="([^"]+)"', deck.http.get(f"/workers?{query}").text)


def test_a_consumer_of_two_streams_is_one_worker(client, deck):
    strand(client, 2, "ann")
    strand(client, 3, "ann", key="refunds", idle_ms=0, card="payload-text")
    ids = [deck.queue("orders", in_flight=2)["id"], deck.queue("refunds", in_flight=3)["id"]]
    ann, peer = workers(deck).values()
    assert (ann["queues"], ann["state"], ann["holds"], ann["group"]) == (ids, "busy", 5, "billing")
    assert 3599 < ann["last_seen_at"] - ann["held_since"] < 3660
    assert (peer["state"], peer["holds"], peer["held_since"]) == ("idle", 0, None)
    assert "payload-text" not in deck.http.get("/workers").text


def test_a_silent_consumer_is_gone_only_if_it_had_something_to_do(client, redis_server, open_deck):
    deck = open_deck(redis_server.url, stale_after=1)
    strand(client, 2, "dead")

    def are(**states):
        return {name: each["state"] for name, each in workers(deck).items()} == states

    wait_for(lambda: are(dead="gone", peer="idle"))
    assert list(workers(deck, "state=gone")) == names(deck, "state=gone") == ["dead"]

    def other_works():
        add(client, 1)
        client.xack("orders", "billing", *read(client, 1, "other"))
        return workers(deck)["peer"]["state"] == "gone"

    wait_for(other_works)
    assert names(deck, "") == ["dead", "other", "peer"]


def test_workers_are_filtered_sorted_and_paged(client, deck):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    for number in range(130):
        client.xgroup_createconsumer("orders", "billing", f"w{number:03}")
    add(client, 3)
    read(client, 1, "w007"), read(client, 2, "w120")
    wait_for(lambda: len(workers(deck, "state=busy")) == 2)
    assert names(deck, "page=2") == [f"w{number}" for number in range(100, 130)]
    assert names(deck, "sort=holds")[:2] == ["w120", "w007"]
    assert names(deck, "sort=-held")[:2] in (["w120", "w007"], ["w007", "w120"])
    assert names(deck, "q=BILLING+w01") == [f"w01{number}" for number in range(10)]
    assert names(deck, "queue=another&sort=nonsense&page=-1") == []
    assert list(workers(deck, "sort=-name&cursor=1&limit=2")) == ["w128", "w127"]
    assert deck.call("GET", "/workers?state=asleep")[0] == 400


def test_a_rabbitmq_consumer_is_listed_with_what_it_holds(vhost, rabbit_deck):
    vhost.declare("orders")
    vhost.publish("orders", b"a", b"b", b"c")
    channel = vhost.connect().channel()
    channel.basic_qos(prefetch_count=2)
    channel.basic_consume("orders", lambda *_: None, consumer_tag="billing-1")
    queue = rabbit_deck.queue("orders", in_flight=2)
    wait_for(lambda: workers(rabbit_deck).get("billing-1", {}).get("host"))
    (worker,) = workers(rabbit_deck).values()
    assert (worker["queues"], worker["state"], worker["holds"]) == ([queue["id"]], "busy", 2)
    assert "2 messages" in rabbit_deck.http.get("/workers").text
