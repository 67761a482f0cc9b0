import gc
import gzip
import json
import threading
import time

import pytest

from dashboard.brokers.searching import MAX_QUEUE_HITS
from dashboard.demo.processes import free_port
from dashboard.model.message import Message, Selection
from dashboard.services import fleet_search, searches
from tests.support.proxy import Proxy
from tests.support.streams import add, read
from tests.support.waiting import wait_for


def order(number, **more):
    return json.dumps({"order": {"id": number}, **more})


def places(report):
    return [(hit["name"], hit["state"]) for hit in report["hits"]]


def skipped(report):
    return {each["name"]: each["why"] for each in report["skipped"]}


def test_one_order_is_followed_through_every_kind_of_place_in_order_of_time(client, deck):
    now = int(time.time() * 1000)
    for age, stream in enumerate(("shipping", "billing", "placed"), 1):
        client.xadd(stream, {"data": order(1)}, id=f"{now - age * 60_000}-0")
        client.xadd(stream, {"data": order(4711)}, id=f"{now - age * 60_000}-1")
        client.xgroup_create(stream, "first", "0")
    client.xack("placed", "first", *read(client, 2, key="placed", group="first"))
    client.xgroup_create("billing", "audit", "0")
    read(client, 2, "worker-7", "billing", "first")
    client.rpush("mail", order(1), gzip.compress(order(4711).encode()), order(47110))
    client.rpush("mistakes", order(4711), order(2))
    client.zadd("retry-later", {order(4711): now / 1000 + 600, order(3): now / 1000 + 700})
    job = deck.do("discard", deck.queue("mistakes", length=2), match="4711")
    for name in ("placed", "billing", "shipping", "mail", "retry-later"):
        deck.queue(name)

    report = deck.search(where={"order.id": 4711})
    assert places(report) == [
        ("placed", "history"),
        ("billing", "pending"),
        ("shipping", "waiting"),
        ("mistakes", "trash"),
        ("retry-later", "scheduled"),
        ("mail", "waiting"),
    ]
    assert (report["scanned"], report["skipped"], report["truncated"]) == (13, [], False)
    _, held, _, trashed, _, listed = report["hits"]
    assert held["message"]["consumer"] == "worker-7"
    assert {g["group"]: g["state"] for g in held["groups"]} == {
        "audit": "waiting",
        "first": "pending",
    }
    assert trashed["job"] == job["id"]
    assert deck.do("discard", {"id": listed["queue"]}, ids=[listed["message"]["id"]])["done"] == 1
    assert client.lrange("mail", 0, -1) == [order(1).encode(), order(47110).encode()]
    assert places(deck.search(match="4711", q="bill")) == [("billing", "pending")]
    assert places(deck.search(match="4711", q="mistakes")) == [("mistakes", "trash")]


def test_a_masked_value_is_not_found_in_a_queue_or_the_trash(client, open_deck, redis_server):
    client.rpush("signups", *[order(1, password="hunter2x", phone="5550100")] * 2)
    deck = open_deck(redis_server.url, queues=[{"match": "signups", "mask": ["phone"]}])
    deck.do("discard", deck.queue("signups", length=2), limit=1)
    for secret in ({"match": "hunter2x"}, {"match": "5550100"}, {"where": {"phone": "5550100"}}):
        assert deck.search(**secret)["hits"] == []
    found = deck.search(where={"order.id": 1})
    assert len(found["hits"]) == 2
    assert "hunter2x" not in repr(found)
    assert "5550100" not in repr(found)


@pytest.mark.parametrize("length", [300, 30_000], ids=["read whole", "scanned"])
def test_what_stays_is_found_while_others_come_and_go(client, deck, length):
    """Each needle is at least 100 from the head, and consumers take fewer than that."""
    needles = set(range(100, length, length // 100))
    bodies = [order(n, note="needle" if n in needles else "hay") for n in range(length)]
    client.rpush("jobs", *bodies)
    client.zadd("due", {body: time.time() + 600 + n // 3 for n, body in enumerate(bodies)})
    deck.queue("jobs", length=length), deck.queue("due", length=length)

    def churn():
        for n in range(90):
            client.lpop("jobs"), client.zpopmin("due"), client.rpush("jobs", order(-n))
            time.sleep(0.001)

    (consumers := threading.Thread(target=churn)).start()
    report = deck.search(match="needle")
    consumers.join()
    for name in ("jobs", "due"):
        hits = [json.loads(h["message"]["text"]) for h in report["hits"] if h["name"] == name]
        assert sorted(each["order"]["id"] for each in hits) == sorted(needles), name


def test_a_long_schedule_is_read_whole_although_its_head_is_taken_meanwhile(client, deck):
    client.zadd("due", {f"m{n:04}": time.time() // 1 + 600 + n // 7 for n in range(3000)})
    queue_id, read = deck.queue("due", length=3000)["id"], []
    queue = deck.services.monitor.fleet().queue(queue_id)
    for batch in deck.services.resources.broker("main").scan(queue, Selection(), None, None):
        read += [batch.message(index).body for index in batch.matching()]
        client.zpopmin("due", 2)
    assert read == [b"m%04d" % n for n in range(3000)]


def test_what_was_not_searched_is_named_with_the_reason(client, redis_server, open_deck):
    client.rpush("jobs", "a")
    client.rpush("private", "4711")
    with client.pubsub() as listener:
        listener.subscribe("news")
        brokers = {
            "main": {"url": redis_server.url, "exclude": ["private"]},
            "down": {"url": f"redis://:hunter2x@127.0.0.1:{free_port()}"},
        }
        deck = open_deck(brokers=brokers)
        deck.queue("news"), deck.queue("jobs")
        report = deck.search(match="4711")
    assert report["hits"] == []
    assert skipped(report).keys() == {"main", "down", "news"}
    assert "`exclude`" in skipped(report)["main"]
    assert "Cannot reach Redis" in skipped(report)["down"]
    assert skipped(report)["down"].count("127.0.0.1") == 1
    assert "Connection refused" in skipped(report)["down"]
    assert "hunter2x" not in repr(report)


def test_a_body_that_cannot_be_read_is_not_passed_over_in_silence(client, deck):
    wanted = order("ORD-4711").encode()
    unreadable = {
        "cut": gzip.compress(wanted)[:-10],
        "huge": gzip.compress(b'["%b", %b]' % (b" " * 4_100_000, wanted)),
        "wide": wanted.decode().encode("utf-16"),
        "withheld": b"\0\0\0\0\x07" + order("ORD-4711", token="a").encode(),
    }
    for name, body in unreadable.items():
        client.rpush(name, body, gzip.compress(b"{}"), body)
    client.xadd("field", {"n": 1, "data": unreadable["cut"]})
    client.rpush("readable", gzip.compress(order(1).encode()), order(2))
    wait_for(lambda: len(deck.listing()["queues"]) == 6)
    deck.do("discard", deck.queue("cut"), limit=1)
    report = deck.search(where={"order.id": "ORD-4711"})
    assert report["hits"] == []
    assert skipped(report).keys() == {*unreadable, "field", "cut, in the trash"}
    assert skipped(report)["huge"].startswith("2 messages could not be read")


def unreadable_in(deck, queue, route, **query):
    pages = [deck.ok("POST", f"/queues/{queue['id']}/{route}", query)]
    while cursor := pages[-1]["next"]:
        pages.append(deck.ok("POST", f"/queues/{queue['id']}/{route}", query | {"cursor": cursor}))
    return sum(each["unreadable"] for each in pages), pages[-1]["incomplete"]


@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
def test_a_queues_own_search_counts_the_bodies_that_it_could_not_read(request, broker):
    cut = gzip.compress(order("ORD-4711").encode())[:-10]
    bodies = [cut, order(1), cut, order(2)]
    if broker == "redis":
        client, deck = map(request.getfixturevalue, ("client", "deck"))
        client.rpush("jobs", *bodies)
    else:
        vhost, deck = map(request.getfixturevalue, ("vhost", "rabbit_deck"))
        vhost.declare("jobs")
        vhost.publish("jobs", *bodies)
    queue = deck.queue("jobs", length=4)
    assert unreadable_in(deck, queue, "browse") == (0, None)
    count, incomplete = unreadable_in(deck, queue, "browse", match="ORD-4711")
    assert (count, "could not be read in full" in incomplete) == (2, True)
    assert unreadable_in(deck, queue, "groups", match="ORD-4711", by=["n"])[0] == 2


def test_a_queues_page_adds_up_the_bodies_that_its_search_could_not_read(client, deck):
    client.rpush("jobs", gzip.compress(order("ORD-4711").encode())[:-10])
    path = f"/q/{deck.queue('jobs', length=1)['id']}"
    for route in ("messages", "groups"):
        page = deck.http.post(f"{path}/{route}", data={"search": "ORD-4711", "unreadable": 2})
        assert "3 messages could not be read in full" in page.text


def test_an_entry_whose_groups_cannot_be_read_has_no_known_state(client, deck):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    add(client, 1, note="4711")
    read(client, 1)
    deck.queue("orders", in_flight=1)
    client.execute_command("ACL SETUSER default -xpending")
    report = deck.search(match="4711")
    assert places(report) == [("orders", "unknown")]
    assert "could not be read" in skipped(report)["orders"]
    assert "could not be read</span>" in deck.http.get(f"/search/{report['id']}").text


def test_copies_in_the_trash_that_cannot_be_searched_are_counted(client, deck):
    client.rpush("jobs", "4711 a", "4711 b")
    deck.do("discard", deck.queue("jobs", length=2))
    resources = deck.services.resources
    with resources.database.transaction() as sql:
        sql.execute("UPDATE trash SET message = x'00' WHERE key = (SELECT min(key) FROM trash)")
    resources.trash.keep("a job whose record is lost", [Message(body=b"4711")] * 3)
    report = deck.search(match="4711")
    assert places(report) == [("jobs", "trash")]
    assert skipped(report)["The trash"].startswith("3 messages")
    assert skipped(report)["jobs, in the trash"].startswith("1 message could not be read")


def test_a_queue_that_cannot_be_read_stops_no_other(client, redis_server, open_deck):
    add(client, 3, "kept", note="4711")
    client.rpush("changed", "4711")
    client.execute_command("ACL SETUSER u on >pw ~* &* +@all -memory -lrange")
    deck = open_deck(f"redis://u:pw@127.0.0.1:{redis_server.port}")
    deck.queue("kept"), deck.queue("changed")
    report = deck.search(match="4711")
    assert places(report) == [("kept", "history")] * 3
    assert "Redis refused" in skipped(report)["changed"]


def test_many_matches_in_one_queue_do_not_crowd_out_another(client, deck, monkeypatch):
    client.rpush("a-flood", *map(order, [4711] * 5000))
    client.rpush("b-few", *map(order, [4711, *range(20_000, 35_000)]))
    deck.queue("a-flood"), deck.queue("b-few")
    report = deck.search(match="4711}")
    assert places(report).count(("a-flood", "waiting")) == MAX_QUEUE_HITS
    assert ("b-few", "waiting") in places(report)
    assert (report["truncated"], skipped(report).keys()) == (True, {"a-flood"})
    monkeypatch.setattr(fleet_search, "MAX_HITS", 50)
    report = deck.search(match="4711}")
    assert (len(report["hits"]), report["truncated"]) == (50, True)
    assert skipped(report).keys() >= {"a-flood", "b-few"}


def test_hits_arrive_while_a_silent_broker_is_awaited_and_stop_says_what_is_left(
    client, redis_server, open_deck, monkeypatch
):
    client.rpush("jobs", "4711")
    with Proxy(redis_server.port) as proxy:
        deck = open_deck(f"redis://127.0.0.1:{proxy.port}", redis_server.url)
        wait_for(lambda: len(deck.listing()["queues"]) == 2)
        proxy.lose(b"MEMORY", "replies")
        path = f"/searches/{deck.ok('POST', '/searches', {'match': '4711'})['id']}"
        report = wait_for(lambda: (now := deck.ok("GET", path))["queues_done"] and now)
        assert (report["state"], report["hits"][0]["broker"]) == ("running", "other1")
        monkeypatch.setattr(searches, "MAX_UNENDED", 1)
        refused = deck.http.post("/api/v1/searches", json={"match": "x"})
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
        report = deck.ok("POST", f"{path}/stop")
    assert (report["state"], len(report["hits"])) == ("stopped", 1)
    assert "stopped" in skipped(report)["jobs"]


def test_stopped_searches_give_up_their_turn_although_a_broker_is_silent(
    client, redis_server, open_deck
):
    client.rpush("jobs", "4711")
    with Proxy(redis_server.port) as proxy:
        deck, stuck = open_deck(f"redis://127.0.0.1:{proxy.port}?socket_timeout=200"), []
        deck.queue("jobs")
        for _ in range(searches.MAX_RUNNING):
            proxy.lose(b"MEMORY", "replies")
            stuck.append(deck.ok("POST", "/searches", {"match": "4711"}))
            assert proxy.has_lost.wait(30)
        path = f"/searches/{deck.ok('POST', '/searches', {'match': '4711'})['id']}"
        assert deck.ok("GET", path)["waits_its_turn"]
        deck.ok("POST", f"/searches/{stuck[0]['id']}/stop")
        wait_for(lambda: deck.ok("GET", path)["hits"])


def test_an_ended_search_keeps_its_report_and_nothing_more(client, deck, monkeypatch):
    monkeypatch.setattr(searches, "_KEPT", 2)
    client.rpush("jobs", "4711")
    deck.queue("jobs")
    first, _, last = (deck.search(match="4711") for _ in range(3))
    wait_for(lambda: deck.call("GET", f"/searches/{first['id']}")[0] == 404)
    assert deck.ok("POST", f"/searches/{last['id']}/stop") == last

    def is_alive():
        gc.collect()
        return last["id"] in {e.id for e in gc.get_objects() if type(e) is fleet_search.FleetSearch}

    wait_for(lambda: not is_alive())


def test_a_search_needs_something_to_look_for(deck):
    assert deck.call("POST", "/searches", {"q": "jobs"})[0] == 400
    assert deck.call("GET", "/searches/none")[0] == 404


def test_rabbitmq_is_searched_only_when_asked_and_where_it_does_no_harm(vhost, open_deck):
    quorum = {"x-queue-type": "quorum"}
    unlimited = quorum | ({"x-delivery-limit": -1} if vhost.version >= (4, 0) else {})
    queues = {
        "classic": {},
        "quorum": unlimited,
        "stream": {"x-queue-type": "stream"},
        "limited": quorum | {"x-delivery-limit": 1},
        "full": {"x-max-length": 300},
        "held": {},
    }
    bodies = [order(4711, n=n) for n in range(300)]
    for name, arguments in queues.items():
        vhost.declare(name, arguments)
        vhost.publish(name, *(bodies if name in ("quorum", "full") else bodies[:2]))
    vhost.declare("empty", quorum | {"x-delivery-limit": 1})
    consumer = vhost.connect().channel()
    consumer.basic_qos(prefetch_count=1)
    consumer.basic_consume("held", lambda *_: None)
    deck = open_deck(vhost.url)
    deck.queue("held", in_flight=1), deck.queue("quorum", ready=300)
    wait_for(lambda: not deck.queue("quorum")["trend"]["in_rate"])

    report = deck.search(match="4711")
    assert (report["hits"], skipped(report).keys()) == ([], {*queues, "empty"})
    (method, *_) = vhost.channel.basic_get("classic")
    assert not method.redelivered
    vhost.channel.basic_ack(method.delivery_tag)

    report = deck.search(match="4711", look=True)
    assert set(places(report)) == {
        *((name, "waiting") for name in ("classic", "quorum", "held")),
        ("stream", "history"),
    }
    assert skipped(report).keys() == {"limited", "full", "held", "quorum"}
    assert "consumers hold" in skipped(report)["held"]
    for name in ("quorum", "full"):
        wait_for(lambda name=name: vhost.depth(name) == 300)
        assert [body.decode() for *_, body in vhost.drain(name)] == bodies
    assert [method.redelivered for method, *_ in vhost.drain("limited")] == [False, False]


def test_a_read_only_rabbitmq_is_not_looked_into(vhost, open_deck):
    vhost.declare("work")
    vhost.publish("work", "4711")
    deck = open_deck(vhost.url, read_only=True)
    deck.queue("work", ready=1)
    assert "read-only" in skipped(deck.search(match="4711", look=True))["work"]
    assert not vhost.drain("work")[0][0].redelivered
