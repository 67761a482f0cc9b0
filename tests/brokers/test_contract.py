"""What holds for every kind of queue that keeps messages."""

import json

import pytest

from tests.support import streams
from tests.support.deck import counts
from tests.support.rabbit import quick_quorum_counts
from tests.support.waiting import wait_for

BODIES = [
    json.dumps({"n": n, "even": n % 2 == 0, "token": f"s3cret{n}"}).encode() for n in range(12)
]


class Lists:
    browse, select = {}, {"push": "right"}

    def __init__(self, request):
        self.client = request.getfixturevalue("client")
        self.deck = request.getfixturevalue("deck")

    def fill(self, name, bodies):
        self.client.rpush(name, *bodies)
        return self.deck.queue(name, length=len(bodies))

    def contents(self, name):
        return self.client.lrange(name, 0, -1)


class Streams(Lists):
    select = {}

    def fill(self, name, bodies):
        for body in bodies:
            self.client.xadd(name, {"body": body})
        return self.deck.queue(name, length=len(bodies))

    def contents(self, name):
        return [fields[b"body"] for _, fields in self.client.xrange(name)]


class PendingEntries(Streams):
    browse = {"state": "pending"}

    def fill(self, name, bodies):
        if name != "source":
            return super().fill(name, bodies)
        self.client.xgroup_create(name, "billing", "0", mkstream=True)
        super().fill(name, bodies)
        ids = streams.read(self.client, len(bodies), key=name)
        self.client.xclaim(name, "billing", "worker", 0, ids, idle=3_600_000, justid=True)
        return self.deck.queue(name, in_flight=len(bodies))

    def contents(self, name):
        if name != "source":
            return super().contents(name)
        held = {
            each["message_id"] for each in self.client.xpending_range(name, "billing", "-", "+", 99)
        }
        return [fields[b"body"] for entry, fields in self.client.xrange(name) if entry in held]


class ClassicQueues:
    browse, select, arguments = {}, {}, {}

    def __init__(self, request):
        self.vhost = request.getfixturevalue("vhost")
        self.deck = request.getfixturevalue("rabbit_deck")

    def fill(self, name, bodies):
        self.vhost.declare(name, self.arguments)
        self.vhost.publish(name, *bodies)
        return self.deck.queue(name, length=len(bodies))

    def contents(self, name):
        """Read once only: it empties the queue."""
        return [body for _, _, body in self.vhost.drain(name)]


class QuorumQueues(ClassicQueues):
    """With no delivery limit, which before 4.0 is the default and cannot be written."""

    def fill(self, name, bodies):
        before_4 = self.deck.broker()["facts"]["version"] < "4"
        self.arguments = {"x-queue-type": "quorum"} | ({} if before_4 else {"x-delivery-limit": -1})
        with quick_quorum_counts(self.vhost.server):
            super().fill(name, bodies)
        return wait_for(lambda: (queue := self.deck.queue(name))["policy"] and queue)


@pytest.fixture(params=[Lists, Streams, PendingEntries, ClassicQueues, QuorumQueues])
def kind(request):
    made = request.param(request)
    made.source = made.fill("source", BODIES)
    made.target = made.fill("target", [b"first"])
    return made


def test_searching_and_planning_change_nothing_and_show_no_secret(kind):
    deck, source = kind.deck, kind.source
    found = deck.browse(source, where={"even": "true"}, limit=4, **kind.browse)
    assert len({each["id"] for each in found}) == 6
    assert deck.browse(source, match="s3cret", **kind.browse) == []
    plan = deck.plan("requeue", source, to=kind.target["id"], **kind.select)
    assert plan["count"] == 12
    assert "s3cret" not in json.dumps([found, plan])
    assert sorted(kind.contents("source")) == sorted(BODIES)
    assert kind.contents("target") == [b"first"]


def test_paging_gives_each_message_once(kind):
    found = kind.deck.browse(kind.source, limit=5, **kind.browse)
    assert len({each["text"] for each in found}) == 12
    ids, paged, cursor = [each["id"] for each in found[:5]], [], None
    for _ in range(3):
        asked = {"ids": ids, "limit": 2, "cursor": cursor, **kind.browse}
        page = kind.deck.ok("POST", f"/queues/{kind.source['id']}/browse", asked)
        paged, cursor = paged + page["messages"], page["next"]
    assert (sorted(each["id"] for each in paged), cursor) == (sorted(ids), None)


def test_a_limit_takes_the_messages_at_the_head(kind):
    kind.deck.do("requeue", kind.source, to=kind.target["id"], limit=3, **kind.select)
    assert kind.contents("target") == [b"first", *BODIES[:3]]


def test_a_requeue_moves_what_matches_byte_for_byte(kind):
    job = kind.deck.do(
        "requeue", kind.source, to=kind.target["id"], where={"even": True}, **kind.select
    )
    assert (job["state"], counts(job)) == ("done", {"done": 6})
    assert sorted(kind.contents("target")) == sorted([b"first", *BODIES[::2]])
    assert sorted(kind.contents("source")) == sorted(BODIES[1::2])


def test_overlapping_requeues_and_a_double_click_move_each_message_once(kind):
    deck = kind.deck
    plans = [deck.plan("requeue", kind.source, to=kind.target["id"], **kind.select) for _ in "ab"]
    jobs = [deck.start(plan) for plan in (*plans, plans[0])]
    assert jobs[0]["id"] == jobs[2]["id"]
    assert sum(deck.ended(job)["done"] for job in jobs[:2]) == 12
    assert sorted(kind.contents("target")) == sorted([b"first", *BODIES])


def test_a_discard_of_ticked_rows_can_be_restored_once(kind):
    deck = kind.deck
    ids = [each["id"] for each in deck.browse(kind.source, where={"even": "false"}, **kind.browse)]
    discard = deck.do("discard", kind.source, ids=ids[:2])
    assert (discard["done"], discard["kept"]) == (2, 2)
    assert len(deck.browse(kind.source, match="even", **kind.browse)) == 10
    assert counts(deck.do("restore", job=discard["id"])) == {"done": 2}
    assert deck.refused("restore", job=discard["id"])["code"] == "nothing-kept"
    assert sorted(kind.contents("source")) == sorted(BODIES)


def test_a_stopped_job_leaves_each_message_in_one_place(kind):
    deck = kind.deck
    job = deck.start(deck.plan("requeue", kind.source, to=kind.target["id"], rate=1, **kind.select))
    wait_for(lambda: deck.job(job)["done"])
    deck.ok("POST", f"/jobs/{job['id']}/stop")
    job = deck.ended(job)
    source, target = kind.contents("source"), kind.contents("target")[1:]
    assert (job["state"], job["done"]) == ("stopped", len(target))
    assert source
    assert sorted(source + target) == sorted(BODIES)


def test_an_edit_keeps_the_masked_value_and_the_original(kind):
    deck = kind.deck
    (shown,) = deck.browse(kind.source, where={"n": 7}, **kind.browse)
    typed = shown["text"].replace('"n": 7', '"n": 70')
    plan = deck.plan(
        "requeue", kind.source, ids=[shown["id"]], body=typed, to=kind.target["id"], **kind.select
    )
    assert [line.replace(" ", "") for line in plan["diff"] if line[0] in "+-"] == [
        '-"n":7,',
        '+"n":70,',
    ]
    assert deck.run(plan)["kept"] == 1
    assert json.loads(kind.contents("target")[1]) == {"n": 70, "even": False, "token": "s3cret7"}


def test_an_unmasked_export_round_trips_and_a_masked_one_is_refused(kind):
    deck, path = kind.deck, f"/queues/{kind.source['id']}/export"
    masked = deck.ok("POST", path, kind.browse).decode()
    assert "s3cret" not in masked
    assert "Line 1" in deck.refused("publish", kind.target, 400, lines=masked)["detail"]
    lines = deck.ok("POST", path, kind.browse | {"unmasked": True}).decode()
    assert deck.do("publish", kind.target, lines=lines, **kind.select)["done"] == 12
    assert sorted(kind.contents("target")) == sorted([b"first", *BODIES])
    assert "Exported unmasked" in json.dumps(deck.ok("GET", "/activity"))


def test_messages_are_counted_by_field(kind):
    cursor = {}
    while cursor is not None:
        body = {"by": ["even"], **kind.browse, **cursor}
        shares = kind.deck.ok("POST", f"/queues/{kind.source['id']}/groups", body)
        cursor = shares["next"] and {"cursor": shares["next"]}
    assert {each["where"]["even"]: each["count"] for each in shares["groups"]} == {
        "true": 6,
        "false": 6,
    }


@pytest.mark.parametrize("kind_of", [Lists, Streams, ClassicQueues])
def test_awkward_bodies_are_shown_and_moved_whole(request, kind_of):
    kind = kind_of(request)
    bodies = [b"", b"x" * 15_000_000, b"\xff\xfe", b"[" * 5000 + b"]" * 5000, b"\x80\x04K\x01."]
    source, target = kind.fill("source", bodies), kind.fill("target", [b"first"])
    shown = kind.deck.browse(source)
    assert [bool(each["note"]) for each in shown] == [False, True, False, True, False]
    whole = kind.deck.ok("POST", f"/queues/{source['id']}/download", {"ids": [shown[1]["id"]]})
    assert bodies[1] in whole
    assert kind.deck.do("requeue", source, to=target["id"], **kind.select)["done"] == 5
    assert kind.contents("target") == [b"first", *bodies]


@pytest.mark.parametrize("kind_of", [Lists, PendingEntries, ClassicQueues])
def test_awkward_names_are_listed_opened_and_acted_on(request, kind_of):
    kind = kind_of(request)
    names = ["a/b", "a b", "50%", "..", "订单", "{x}:y", "<img src=x>"]
    for name, queue in [(name, kind.fill(name, [b"one"])) for name in names]:
        page = kind.deck.http.get(f"/q/{queue['id']}")
        assert page.status_code == 200
        assert "<img src=x>" not in page.text
        assert kind.deck.do("publish", queue, body="two", **kind.select)["done"] == 1
        assert len(kind.deck.browse(queue)) == 2
        assert kind.contents(name) == [b"one", b"two"]
    assert "<img src=x>" not in kind.deck.http.get("/").text + kind.deck.http.get("/activity").text
