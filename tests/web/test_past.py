"""The past through the API and the pages, of real brokers."""

import re
import signal
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from dashboard.model.errors import BadRequest
from dashboard.model.times import as_moment
from tests.support.clock import SkippingClock
from tests.support.program import Program
from tests.support.streams import strand
from tests.support.waiting import wait_for


@pytest.fixture
def clock():
    return SkippingClock()


def pass_steps(deck, clock, count=1):
    """Without a gap."""
    for _ in range(count):
        clock.skip(5)
        deck.polls(1)


def settled(deck, clock):
    """A time whose whole step saw things as they are now."""
    pass_steps(deck, clock)
    moment = clock.now()
    pass_steps(deck, clock)
    return moment


def at(deck, moment):
    listing = deck.ok("GET", f"/queues?at={moment}")
    return listing["brokers"][0], {each["name"]: each for each in listing["queues"]}


def test_the_fleet_is_shown_as_it_was_also_after_a_restart(client, redis_server, open_deck, clock):
    strand(client, 40)
    client.xadd("orders", {"n": 1})
    client.rpush("jobs", *range(700))
    deck = open_deck(redis_server.url, clock=clock)
    deck.finding("consumer-stuck")
    then = deck.queue("orders", ready=1, in_flight=40)
    deck.do("publish", then, fields={"n": 2})
    then = deck.queue("orders", ready=2)
    moment = settled(deck, clock)
    client.delete("orders")
    client.ltrim("jobs", 0, 4)
    client.rpush("newer", "a")
    deck.queue("newer")
    wait_for(lambda: "orders" not in [each["name"] for each in deck.listing()["queues"]])

    for pause in (0, 600, 3 * 86_400):
        broker, queues = at(deck, moment)
        orders = queues["orders"]
        assert (broker["state"], sorted(queues)) == ("ok", ["jobs", "orders"]), pause
        assert queues["jobs"]["ready"] == 700
        for name in ("id", "kind", "ready", "length", "in_flight", "consumers", "stale"):
            assert orders[name] == then[name]
        assert orders["oldest_pending_ms"] >= then["oldest_pending_ms"]
        assert [(g["name"], g["lag"], g["pending"]) for g in orders["groups"]] == [
            ("billing", 2, 40)
        ]
        assert deck.ok("GET", f"/queues/{then['id']}?at={moment}") == orders
        assert not {"publish", "requeue", "discard", "browse"} & set(orders["can"])
        lines = deck.ok("GET", f"/queues/{then['id']}/history?seconds=604800&group=billing")
        assert 40 in lines["series"]["in_flight"]

        for path in ("/", f"/q/{then['id']}"):
            page = deck.http.get(f"{path}?at={moment:.0f}").text
            assert "The past" in page
            assert "consumer-stuck" in page
            assert not re.search(r"hx-post|#dialog-body\"[^>]*>\w|id=\"browse\"", page)
            assert re.findall(r'href="/q/\w+(?:#\w+)?"', page) == [f'href="{path}"'] * 2 * (
                path != "/"
            )
        deck.close()
        clock.skip(pause or 60)
        deck = open_deck(redis_server.url, clock=clock)
    assert "The past" not in deck.http.get("/").text
    gone = deck.http.get(f"/q/{then['id']}")
    (last_seen,) = re.findall(r'href="([^"]+)">‹ Last recorded', gone.text)
    assert (gone.status_code, deck.http.get(last_seen).status_code) == (404, 200)


def test_a_time_without_history_is_explained(client, redis_server, open_deck, clock):
    client.rpush("jobs", "a")
    deck, began = open_deck(redis_server.url, clock=clock), clock.now()
    queue = deck.queue("jobs")
    deck.close()
    clock.skip(300)
    deck = open_deck(redis_server.url, clock=clock)
    expected = {
        began - 600: ("outside-history", "begins at"),
        0: ("outside-history", "Seven days are kept"),
        began + 150: ("gap-in-history", "Queuedeck was not watching from"),
        began + 9000: ("in-the-future", "is in the future"),
    }
    for moment, (code, words) in expected.items():
        for path in ("/queues", f"/queues/{queue['id']}"):
            status, problem = deck.call("GET", f"{path}?at={moment}")
            assert (status, problem["code"]) == (404, code)
            assert words in problem["detail"]
        for path in ("/", f"/q/{queue['id']}"):
            page = deck.http.get(f"{path}?at={moment}")
            assert (page.status_code, words in page.text) == (404, True)
            nearest = re.findall(r'href="([^"]+)">[‹ ]*\w+ recorded', page.text)
            statuses = [deck.http.get(each).status_code for each in nearest]
            assert statuses == [200] * {"gap": 2, "out": 1, "in-": 0}[code[:3]]
    for bad in ("soon", "nan", "inf", "-1", "1e300"):
        assert deck.call("GET", f"/queues?at={bad}")[0] == 400
        assert deck.http.get(f"/?at={bad}").status_code == 400
    history = f"/queues/{queue['id']}/history"
    assert deck.call("GET", f"{history}?since={began}&until={began - 9}")[0] == 400
    assert deck.call("GET", f"{history}?since=5&until=9")[1]["code"] == "outside-history"
    assert deck.call("GET", f"{history}?since={began + 9000}")[1]["code"] == "in-the-future"


def test_an_outage_and_a_short_spike_outlive_a_restart(client, redis_server, open_deck, clock):
    client.rpush("jobs", "a")
    deck = open_deck(redis_server.url, clock=clock)
    queue, began = deck.queue("jobs", ready=1), clock.now()
    client.rpush("jobs", *range(4999))
    deck.queue("jobs", ready=5000)
    client.ltrim("jobs", 0, 1)
    deck.queue("jobs", ready=2)
    pass_steps(deck, clock, 30)
    redis_server.stop()
    deck.queue("jobs", stale=True)
    down = clock.now()
    for _ in range(2):
        clock.skip(44)
        version = deck.services.monitor.fleet().version
        wait_for(lambda version=version: deck.services.monitor.fleet().version != version)
    redis_server.start()
    client.rpush("jobs", "a")
    deck.queue("jobs", stale=False, ready=1)
    pass_steps(deck, clock, 30)
    deck.close()

    deck = open_deck(redis_server.url, clock=clock)
    for seconds in (900, 3600, 7200):
        found = deck.ok("GET", f"/queues/{queue['id']}/history?seconds={seconds}")
        points = zip(found["series"]["at"], found["series"]["ready"], strict=True)
        watched = [ready for start, ready in points if began - 60 < start < down + 200]
        assert 5000 in watched
        assert None in watched[watched.index(5000) :]
        assert found["gaps"][0]["reason"] == "unreachable"
        assert 88 < found["gaps"][0]["until"] - found["gaps"][0]["since"] < 120
    zoomed = deck.ok("GET", f"/queues/{queue['id']}/history?since={down + 10}&until={down + 70}")
    assert zoomed["series"]["ready"] == [None] * 13
    broker, queues = at(deck, down + 40)
    assert (broker["state"], queues["jobs"]["stale"], queues["jobs"]["ready"]) == (
        "unreachable",
        True,
        2,
    )
    assert "cannot be read" in deck.http.get(f"/q/{queue['id']}?at={down + 40}").text


def test_queues_are_stale_after_a_kill_while_their_broker_is_down(client, redis_server, tmp_path):
    strand(client, 12)
    client.rpush("jobs", *range(9))
    with Program(
        tmp_path / "data", "serve", f"main={redis_server.url}", "--interval", "0.2"
    ) as program:
        program.queue("jobs", ready=9)
        client.lpop("jobs", 2)
        program.queue("jobs", ready=7)
        redis_server.stop()
        before = [program.queue(name, stale=True) for name in ("jobs", "orders")]
        polled_at = program.broker()["polled_at"]
        wait_for(lambda: program.call("GET", "/queues")[0] == 200 and program.warnings())
        program.child.signal(signal.SIGKILL)
        program.child.kill()
        program.launch()
        for was in before:
            same = {name: was[name] for name in ("id", "ready", "length", "in_flight", "consumers")}
            program.queue(was["name"], stale=True, **same)
            page = program.http.request("GET", f"{program.url}/q/{was['id']}")
            assert (page.status, b"Its figures are stale" in page.data) == (200, True)
        assert (program.broker()["state"], program.broker()["polled_at"]) == (
            "unreachable",
            polled_at,
        )
        assert (
            "queuedeck_queue_ready{"
            not in program.http.request("GET", f"{program.url}/metrics").data.decode()
        )
        redis_server.start()
        client.rpush("jobs", "a")
        program.queue("jobs", stale=False, ready=1)


def test_a_rabbitmq_queue_keeps_its_settings_in_the_past_and_while_stale(vhost, open_deck, clock):
    vhost.declare("work", {"x-max-length": 500})
    vhost.publish("work", b"a", b"b", b"c")
    deck = open_deck(vhost.url, clock=clock)
    then = wait_for(lambda: (found := deck.queue("work", ready=3))["policy"] and found)
    moment = settled(deck, clock)
    assert at(deck, moment)[1]["work"]["policy"] == then["policy"]
    assert "500 messages" in deck.http.get(f"/q/{then['id']}?at={moment}").text
    deck.close()

    deck = open_deck(re.sub(r"//([^:]+):[^@]+@", r"//\1:wrong@", vhost.url), clock=clock)
    deck.queue("work", stale=True, ready=3, policy=then["policy"])
    assert deck.broker()["state"] == "denied"
    assert deck.http.get(f"/q/{then['id']}").status_code == 200


NOW = datetime(2027, 1, 31, 13, 30, tzinfo=UTC).timestamp()  # 14:30 in Berlin


@pytest.mark.parametrize(
    ("typed", "minutes_ago"),
    [
        ("14:05", 25),
        ("9:30:00", 300),
        ("14:31", 1439),
        ("2027-01-31 14:05", 25),
        ("2027-01-31T14:05+02:00", 85),
        ("2027-01-31 13:05:00 UTC", 25),
        ("20 min ago", 20),
        ("2 Hours ago", 120),
        ("-1d", 1440),
        (f"{NOW - 60}", 1),
    ],
)
def test_a_typed_time_is_read_in_the_browsers_zone(typed, minutes_ago):
    assert as_moment(typed, "Europe/Berlin", NOW) == NOW - 60 * minutes_ago


@pytest.mark.parametrize(
    "typed", ["25:00", "yesterday", "500 ms ago", "2027-13-01 10:00", "2026-10-25 02:30"]
)
def test_an_impossible_or_ambiguous_time_is_refused(typed):
    with pytest.raises(BadRequest):
        as_moment(typed, "Europe/Berlin", NOW)


def test_a_chart_of_the_past_marks_its_job_however_much_was_done_since(client, deck):
    client.rpush("jobs", "a", "b")
    job = deck.do("discard", deck.queue("jobs"), limit=1)
    activity = deck.services.activity
    stored, until = activity.job(job["id"]), job["started_at"] + 1
    for number in range(200):
        activity.save(replace(stored, id=str(number), started_at=until + 1))
    marks = deck.ok("GET", f"/queues/{job['queue']}/history?until={until}")["marks"]
    assert [each["at"] for each in marks if each["kind"] == "job"] == [job["started_at"]]
