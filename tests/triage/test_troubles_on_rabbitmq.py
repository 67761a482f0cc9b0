"""Many queues in trouble at once, on a broker with its statistics at their default of 5 s.

Each test waits for its own queues, while all the others go on.
"""

from types import SimpleNamespace
from unittest.mock import patch

import pytest

from dashboard.brokers.rabbitmq.management import Management
from dashboard.demo.servers import RabbitServer
from tests.support.deck import Deck
from tests.support.rabbit import Vhost
from tests.support.rabbit_troubles import (
    KINDS,
    Troubles,
    acknowledge,
    after,
    consume,
    hold,
    reject,
    to,
)
from tests.support.traffic import repeating
from tests.support.waiting import wait_for

EXITS = {  # finished, dropped and unproven
    "rejected": (0, 0, 100),
    "auto-ack": (0, 0, 100),
    "discarded": (0, 0, 100),
    "expired": (0, 30, 0),
    "pushed-out": (0, 40, 0),
    "declared-again": (0, 100, 0),
}
CAUSES = {
    "loops-alone": "poison",
    "loops-among-good": "poison",
    "rejects-slowly": "failing",
    "two-reject-slowly": "failing",
    "rejects-at-once": "failing",
    "stuck-taking-all": "consumer-stuck",
    "expires": "expiring",
    "will-be-deleted": "expiring",
    "pushes-out": "near-limit",
    "to-parked-work": "no-consumer",
    "to-unread.dlq-work": "no-consumer",
    "delay-vanishes": "dead-end",
    "delay-cycle": "dead-end",
}


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    folder = tmp_path_factory.mktemp("troubles")
    with RabbitServer(folder / "rabbit") as server, Vhost(server) as vhost:
        troubles, exits = Troubles(vhost), Vhost(server)
        names = _fill(exits)
        with (
            exits,
            troubles,
            repeating((0.25, troubles.produce)),
            Deck(folder / "data", [vhost.url, exits.url], stale_after=6, interval=1) as deck,
        ):
            wait_for(lambda: _exits(deck).keys() >= names)
            # The counters must be known as they were before anything left, with true lengths.
            for name in names:
                deck.queue(name, ready=0 if name.endswith("expired") else 100)
            deck.polls(10)
            busy = [name for name in names if name.endswith(("drained", "purged"))]
            with repeating((0.1, lambda: [exits.publish(name, b"y") for name in busy])):
                _hold_an_election("elects")
                troubles.begin_mistakes()
                _empty(exits, deck)
                yield SimpleNamespace(deck=deck, vhost=vhost)


def _fill(vhost):
    arguments = {"expired": to("dlq"), "pushed-out": {"x-max-length": 100}}
    vhost.declare("dlq")
    vhost.declare("elects", {"x-queue-type": "quorum"})
    names = {
        f"{kind}.{way}": (kind, way) for kind in KINDS for way in (*EXITS, "drained", "purged")
    }
    for name, (kind, way) in names.items():
        vhost.declare(name, {"x-queue-type": kind, **arguments.get(way, {})})
        vhost.publish(name, *[b"x"] * (0 if way == "expired" else 100))
    return names.keys()


def _hold_an_election(name):
    """One poll finds this queue without a leader, which must cast no doubt on the others."""
    listing, found = Management.listing, []

    def without_leader(*arguments, **options):
        rows = listing(*arguments, **options)
        for row in rows if "enable_queue_totals" in options and not found else ():
            if row["name"] == name:
                row["state"] = "down"
                found.append(row)
        return rows

    with patch.object(Management, "listing", without_leader):
        wait_for(lambda: found)


def _empty(vhost, deck):
    for kind in KINDS:
        consume(vhost, f"{kind}.drained", after(0.01, acknowledge), prefetch=10)
        vhost.channel.queue_purge(f"{kind}.purged")
        consume(vhost, f"{kind}.rejected", reject, prefetch=10)
        consume(vhost, f"{kind}.auto-ack", hold, auto_ack=True)
        vhost.publish(f"{kind}.expired", *[b"x"] * 30, expiration="1")
        vhost.publish(f"{kind}.pushed-out", *[b"x"] * 40)
        vhost.channel.queue_delete(f"{kind}.declared-again")
        vhost.declare(f"{kind}.declared-again", {"x-queue-type": kind})
        deck.do("discard", deck.queue(f"{kind}.discarded"))


def _exits(deck):
    queues = deck.services.monitor.poller("other1").snapshot.queues.values()
    known = ((queue.name, queue.figures.exits) for queue in queues if queue.figures.exits)
    return {name: (exits.finished, exits.dropped, exits.unproven) for name, exits in known}


def _ever_raised(deck, name):
    """The codes of every finding above `info` that the queue has had."""
    events = deck.services.monitor.events(0)
    return {each.finding.code for each in events if each.finding.subject == name}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", EXITS)
def test_each_way_of_leaving_is_told_from_the_others(play, kind, way):
    wait_for(lambda: sum(_exits(play.deck)[f"{kind}.{way}"]) >= sum(EXITS[way]))
    assert _exits(play.deck)[f"{kind}.{way}"] == EXITS[way]


@pytest.mark.parametrize("kind", KINDS)
def test_under_traffic_a_drain_is_finished_and_a_purge_is_dropped(play, kind):
    wait_for(lambda: _exits(play.deck)[f"{kind}.purged"][1] >= 20)
    wait_for(lambda: _exits(play.deck)[f"{kind}.drained"][0] > 150)
    assert _exits(play.deck)[f"{kind}.drained"][1:] == (0, 0)
    assert _exits(play.deck)[f"{kind}.purged"][0] == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CAUSES)
def test_a_trouble_is_named(play, kind, name):
    wait_for(lambda: CAUSES[name] in _ever_raised(play.deck, f"{kind}.{name}"), 60)
    if CAUSES[name] in ("poison", "failing"):
        assert _ever_raised(play.deck, f"{kind}.{name}") == {CAUSES[name]}


@pytest.mark.parametrize("kind", KINDS)
def test_rejections_into_a_dead_letter_queue_are_one_incident(play, kind):
    play.deck.finding("failing", f"{kind}.rejects-to-dlq", ["info"])
    assert play.deck.finding("dead-letters", f"{kind}.rejects.dlq")["remedy"]
    assert _ever_raised(play.deck, f"{kind}.rejects-to-dlq") == set()


@pytest.mark.parametrize("kind", KINDS)
def test_a_stuck_consumer_is_found_beside_a_failing_one(play, kind):
    name = f"{kind}.stuck-beside-failing"
    play.deck.finding("failing", name)
    play.deck.finding("consumer-stuck", name)
    assert play.deck.warnings().count(("consumer-stuck", name)) == 1


def test_dead_letters_that_cannot_be_passed_on_are_counted(play):
    play.deck.queue("quorum.jammed", length=40, ready=0)
    assert "Holds 40 dead letters" in play.deck.finding("dead-end", "quorum.jammed")["summary"]


def test_a_misspelt_key_is_traced_to_its_exchange_and_connection(play):
    finding = play.deck.finding("unroutable", severities=["critical"])
    assert "/s, from 127.0.0.1:" in finding["summary"]
    assert "most likely sent to classic.dlx, by" in finding["evidence"][0]


def test_a_route_is_supposed_until_its_messages_are_seen_to_vanish(play):
    play.deck.finding("dead-end", "classic.delay-vanishes")
    routes = play.deck.ok("GET", "/routes")["main"]
    ends = {r["source"]["name"]: (r["target"]["name"], r["certain"]) for r in routes}
    assert ends["classic.delay-unused"] == ("classic.dlx", False)
    assert ends["classic.delay-vanishes"] == ("nowhere", True)
    assert ends["classic.ok-retry"] == ("classic.ok-retried", False)


@pytest.mark.parametrize(
    ("code", "name", "words", "has_remedy"),
    [
        ("consumer-stuck", "classic.stuck-active", "standing by then takes over", True),
        ("consumer-stuck", "quorum.stuck-active", "standing by then takes over", True),
        ("consumer-stuck", "classic.stuck-auto-delete", "Start a second consumer", False),
        ("consumer-stuck", "classic.stuck-past-ttl", "older than the queue's TTL", False),
        ("consumer-stuck", "quorum.stuck-on-last", "delivery limit", False),
        ("falling-behind", "classic.one-slow", "more would not help", False),
        ("falling-behind", "classic.exclusive-slow", "more would not help", False),
        ("near-limit", "classic.pushes-out", "is an argument", False),
        ("dead-letters", "classic.overflow.dlq", "would drop some", False),
    ],
)
def test_the_advice_fits_the_queue(play, code, name, words, has_remedy):
    wait_for(lambda: words in play.deck.finding(code, name)["next_step"])
    finding = play.deck.finding(code, name)
    assert bool(finding["remedy"]) is has_remedy
    if has_remedy:
        assert play.deck.ok("POST", "/plans", finding["remedy"]["request"])["count"] == 1


def test_a_message_that_will_exhaust_its_deliveries_is_advised_a_dead_letter_exchange(play):
    """The broker soon drops it, so the finding is read from the record."""
    wait_for(lambda: "poison" in _ever_raised(play.deck, "quorum.exhausts"), 60)
    raised = (each.finding for each in play.deck.services.monitor.events(0))
    finding = next(each for each in raised if each.subject == "quorum.exhausts")
    assert ("dead-letter exchange" in finding.next_step, finding.remedy) == (True, None)


def test_healthy_queues_never_raised_anything(play):
    play.deck.finding("failing", "quorum.rejects-at-once")  # the slowest to be proven
    names = [q["name"] for q in play.deck.listing()["queues"] if ".ok" in q["name"]]
    names += [f"{kind}.{name}" for kind in KINDS for name in ("delay-unused", "behind-other-key")]
    assert len(names) == 20
    assert {name: codes for name in names if (codes := _ever_raised(play.deck, name))} == {}
