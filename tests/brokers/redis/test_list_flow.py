"""Rates, ages and the pushing end of lists, against a record of what really happened."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from dashboard.brokers.redis.watch import ends
from tests.support.clock import SkippingClock
from tests.support.traffic import repeating
from tests.support.waiting import wait_for


class Traffic:
    """Pushes distinct elements and takes the oldest, and counts both."""

    def __init__(self, client, name, side="right", padding=0):
        self.client, self.name, self.side = client, name, side
        self.added = self.taken = 0
        self._padding, self._numbers = "x" * padding, count()

    def push(self, number=1, elements=None):
        elements = elements or [f"{self._padding}{next(self._numbers)}" for _ in range(number)]
        if elements:
            self.client.execute_command(f"{self.side[0]}push", self.name, *elements)
        self.added += len(elements)

    def pop(self, number=1):
        command = "lpop" if self.side == "right" else "rpop"
        taken = self.client.execute_command(command, self.name, number) if number else []
        self.taken += len(taken or ())
        return taken or []

    def read_then_remove(self, number):
        for element in self.client.lrange(self.name, 0, number)[:number][::-1]:
            self.taken += self.client.lrem(self.name, 1, element)

    def retry(self, number):
        for place, element in enumerate(self.pop(number)):
            if place % 3 == 0:
                self.push(elements=[element])

    def trim(self, _):
        self.taken += self.client.llen(self.name) - 200
        self.client.ltrim(self.name, 0, 199)


def reader_url(client, server):
    client.execute_command("ACL", "SETUSER", "reader", "on", ">pw", "~*", "+@read")
    return server.url.replace("//", "//reader:pw@")


@pytest.mark.parametrize("is_restricted", [False, True])
def test_distinct_elements_are_counted_exactly(client, redis_server, watch, is_restricted):
    chance = random.Random(1)
    few, bursts = lambda: chance.randrange(12), lambda: chance.choice([0, 0, 0, 900])
    shapes = [  # how many come, how many go, and how
        (Traffic(client, "right"), few, few, Traffic.pop),
        (Traffic(client, "left", "left"), few, few, Traffic.pop),
        (Traffic(client, "balanced", "left"), lambda: 7, lambda: 7, Traffic.pop),
        (Traffic(client, "slow"), lambda: chance.random() < 0.3, lambda: 1, Traffic.pop),
        (Traffic(client, "bursty", "left"), bursts, lambda: 20, Traffic.pop),
        (Traffic(client, "removed"), few, few, Traffic.read_then_remove),
        (Traffic(client, "retried"), few, few, Traffic.retry),
        (Traffic(client, "capped", "left"), few, few, Traffic.trim),
        (Traffic(client, "large", padding=50_000), few, few, Traffic.pop),
    ]
    for traffic, *_ in shapes:
        traffic.push(900 if traffic.name == "bursty" else 200)
        traffic.added = 0
    polled = watch(reader_url(client, redis_server) if is_restricted else redis_server.url)
    polled.poll(), polled.poll(10)
    began = polled.clock.now()
    for _ in range(30):
        for traffic, arriving, leaving, take in shapes:
            traffic.push(int(arriving()))
            take(traffic, leaving())
        polled.poll()
    queues = polled.poll(10)
    for traffic, *_ in shapes:
        queue = queues[traffic.name]
        figures = queue.figures
        seen = figures.added_total, figures.taken_total, queue.push
        assert seen == (traffic.added, traffic.taken, traffic.side), traffic.name
        assert figures.are_totals_exact(began), traffic.name
        assert figures.exits.dropped + figures.exits.unproven == traffic.taken


def test_what_cannot_be_counted_is_a_lower_bound(client, redis_server, watch):
    chance, cycle = random.Random(2), count()
    bodies = {
        "emptied": lambda: None,
        "equal": lambda: ["same"],
        "three kinds": lambda: [chance.choice("abc")],
        "in a cycle": lambda: [str(next(cycle) % 7)],
    }
    lists = {name: Traffic(client, name) for name in bodies}

    def push(name, number):
        for _ in range(number):
            lists[name].push(elements=bodies[name]())

    for name, traffic in lists.items():
        push(name, 5 if name == "emptied" else 60)
        traffic.added = 0
    polled = watch(redis_server.url)
    polled.poll()
    for _ in range(25):
        for name, traffic in lists.items():
            push(name, 10), traffic.pop(100 if name == "emptied" else 8), push(name, 3)
        for name, queue in polled.poll().items():
            figures, traffic = queue.figures, lists[name]
            assert figures.added_total <= traffic.added, name
            assert figures.taken_total <= traffic.taken, name
            assert queue.push in (None, "right"), name
    for name, queue in polled.poll().items():
        assert not queue.figures.are_totals_exact(polled.clock.now() - 30), name


def test_an_empty_list_has_no_traffic_only_while_the_server_sees_no_pushes(
    client, redis_server, watch
):
    polled = watch(redis_server.url, queues=[{"match": "jobs"}])
    for _ in range(5):
        polled.poll()
    assert polled.figures("jobs").are_totals_exact(polled.clock.now())
    client.pipeline().rpush("jobs", "a").lpop("jobs").execute()
    assert not polled.figures("jobs").are_totals_exact(polled.clock.now())


@pytest.mark.parametrize("is_restricted", [False, True])
def test_a_list_with_a_least_rate_is_seen_to_be_idle_among_busy_ones(
    client, redis_server, watch, is_restricted
):
    url = reader_url(client, redis_server) if is_restricted else redis_server.url
    polled = watch(url, queues=[{"match": "jobs", "min_rate": 1}])

    def is_exact():
        client.rpush("other", "a")
        return polled.figures("jobs").are_totals_exact(polled.clock.now())

    is_exact()
    assert is_exact() != is_restricted
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(client.blpop, "jobs")
        wait_for(lambda: client.info("clients")["blocked_clients"])
        client.rpush("jobs", "a")
        assert taken.result()
    assert not is_exact()
    assert is_exact() != is_restricted


def test_more_arrivals_than_one_search_reaches_are_counted_from_the_head(
    client, redis_server, watch, monkeypatch
):
    monkeypatch.setattr(ends, "_MAX_DEPTH", 200)
    traffic = Traffic(client, "jobs")
    traffic.push(1000)
    polled = watch(redis_server.url, queues=[{"match": "jobs", "push": "right"}])
    polled.poll()
    for arriving in (10, 700, 700, 10, 3000):
        traffic.push(arriving), traffic.pop(60)
        figures = polled.figures("jobs")
    assert (figures.added_total, figures.taken_total) == (traffic.added - 1000, traffic.taken)


def test_huge_elements_are_not_fetched_again(client, redis_server, watch):
    traffic = Traffic(client, "jobs", padding=1_000_000)
    traffic.push(4)
    polled = watch(redis_server.url)
    polled.poll()
    sent = client.info("stats")["total_net_output_bytes"]
    for _ in range(5):
        traffic.push()
        figures = polled.figures("jobs", after=10)
    assert client.info("stats")["total_net_output_bytes"] - sent < 1_000_000
    assert figures.added_total == 5


def test_an_age_is_a_bound_until_the_oldest_was_seen_to_arrive(client, redis_server, watch):
    traffic = Traffic(client, "jobs", "left")
    traffic.push(10)
    polled = watch(redis_server.url)
    polled.poll()

    def age():
        figures = polled.figures("jobs")
        return round(polled.clock.now() - figures.oldest_waiting_at), figures.oldest_waiting_exact

    for _ in range(300):
        traffic.push(10)
        oldest = age()
    assert oldest == (pytest.approx(600, abs=5), False)
    traffic.pop(10 + 1000)
    assert age() == (pytest.approx(400, rel=0.05), True)
    traffic.pop(2000)
    assert polled.figures("jobs").oldest_waiting_at is None


def test_an_element_that_stays_keeps_its_age_across_a_restart(client, redis_server, watch):
    client.lpush("jobs", "stuck", 0)
    polled = watch(redis_server.url)
    first = polled.figures("jobs").oldest_waiting_at
    for number in range(1, 30):
        client.pipeline().lpush("jobs", number).lrem("jobs", 1, number - 1).execute()
        assert polled.figures("jobs", after=10).oldest_waiting_at == first
    assert watch(redis_server.url).figures("jobs", after=400).oldest_waiting_at == first


def test_a_consumer_that_puts_elements_back_does_not_turn_a_list_round(client, redis_server, watch):
    client.rpush("held", *range(20))
    client.rpush("alone", "poison")
    client.rpush("rotated", *range(5))
    polled = watch(redis_server.url)
    polled.poll()
    for number in range(20):
        taken = client.lpop("held", 4)
        client.rpush("alone", number)
        client.lmove("alone", "alone", "LEFT", "RIGHT")
        client.lmove("rotated", "rotated", "LEFT", "RIGHT")
        polled.poll(10)
        client.lpush("held", *taken[::-1])
        client.lpop("alone")
        assert "left" not in {queue.push for queue in polled.poll(10).values()}


def test_a_seen_direction_is_remembered_and_not_asked_for(client, redis_server, open_deck):
    client.lpush("jobs", "m0", "m1")
    deck = open_deck(redis_server.url)
    queue = deck.queue("jobs", push=None)
    assert deck.plan("publish", queue, body="x")["risks"]
    deck.do("publish", queue, body="ours", count=1)
    deck.do("publish", queue, body="ours too", count=1)
    deck.polls(3)
    deck.queue("jobs", push=None, length=4)
    client.lpush("jobs", "m2")
    deck.queue("jobs", push="left")
    deck.do("publish", queue, body="urgent", push="right")
    assert client.lindex("jobs", -1) == b"urgent"
    deck.close()
    deck = open_deck(redis_server.url)
    assert not deck.plan("publish", deck.queue("jobs", push="left"), body="x")["risks"]
    for action in ("publish", "requeue"):
        assert "push" not in deck.http.post(f"/q/{queue['id']}/{action}").text


def test_what_is_seen_corrects_an_answer_but_not_a_setting(client, redis_server, open_deck):
    for name in ("answered", "set"):
        client.lpush(name, "m0", "m1")
    deck = open_deck(redis_server.url, queues=[{"match": "set", "push": "right"}])
    deck.do("publish", deck.queue("answered"), body="x", push="right")
    deck.queue("answered", push="right")
    deck.polls(3)
    client.lpush("set", "m2"), client.lpush("answered", "m2")
    deck.queue("answered", push="left")
    deck.queue("set", push="right", length=3)


def test_live_rates_reach_the_api_and_bounds_are_marked(client, redis_server, open_deck):
    clock, lists = SkippingClock(), [Traffic(client, side, side) for side in ("left", "right")]
    for traffic in lists:
        traffic.push(2000)
    client.rpush("equal", *["same"] * 50)
    deck = open_deck(redis_server.url, clock=clock, stale_after=4)
    numbers = count()
    tasks = [(0.01, lambda t=t: t.push(elements=[f"n{next(numbers)}"])) for t in lists]
    tasks += [(0.005, traffic.pop) for traffic in lists]
    tasks += [
        (0.05, lambda: client.pipeline().rpush("equal", "same", "same").lpop("equal").execute())
    ]
    record = []

    def rates_agree():
        now = clock.now()
        record.append((now, [(each.added, each.taken) for each in lists]))
        then, counts = min(record, key=lambda each: abs(each[0] - (now - 4)))
        assert now - then > 3.9
        for traffic, (added, taken) in zip(lists, counts, strict=True):
            trend = deck.queue(traffic.name, push=traffic.side)["trend"]
            assert trend["in_rate"] == pytest.approx((traffic.added - added) / (now - then), 0.05)
            assert trend["out_rate"] == pytest.approx((traffic.taken - taken) / (now - then), 0.05)
            assert (trend["rates_exact"], trend["outlook"]) == (True, "clearing")
        return True

    with repeating(*tasks):
        wait_for(rates_agree)
        trend = deck.queue("equal", oldest_waiting_ms=None)["trend"]
        assert (trend["rates_exact"], trend["out_rate"]) == (False, None)
        assert deck.queue("left", oldest_waiting_exact=False)["oldest_waiting_ms"] > 3000
        page = deck.http.get("/").text
        assert "At least: it was not seen to arrive" in page
        assert "At least: more may have passed unseen" in page
        assert "\nqueuedeck_queue_oldest_seconds" not in deck.http.get("/metrics").text


@pytest.mark.parametrize(
    ("is_consumed", "code"), [(True, "falling-behind"), (False, "no-consumer")]
)
def test_a_growing_list_of_equal_messages(client, redis_server, open_deck, is_consumed, code):
    deck = open_deck(redis_server.url, stale_after=2, queues=[{"match": "jobs"}])

    def work():
        with client.pipeline() as together:
            together.rpush("jobs", "same", "same", "same")
            (together.lpop("jobs") if is_consumed else together).execute()

    with repeating((0.05, work)):
        deck.finding(code)
        deck.polls(5)
        assert ("no-consumer" in dict(deck.warnings())) != is_consumed
