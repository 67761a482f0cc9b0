import json
import time

import pytest

from dashboard.messages.mask import MASK
from dashboard.store.database import FILE_NAME
from tests.support.deck import address, risks
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    "selector",
    [
        {"ids": []},
        {"ids": None},
        {"match": ""},
        {"match": " "},
        {"where": {}},
        {"mtach": "a"},
        {"limit": 0},
        {"consumer": "w"},
        {"rate": 0},
    ],
)
def test_an_empty_or_misspelt_selector_is_never_all(client, deck, selector):
    client.rpush("jobs", "a")
    assert deck.refused("discard", deck.queue("jobs"), 400, **selector)["detail"]
    assert client.llen("jobs") == 1


def test_a_plan_expires(client, deck, monkeypatch):
    client.rpush("jobs", "a")
    monkeypatch.setattr("dashboard.services.plans._PLAN_SECONDS", -1)
    plan = deck.plan("discard", deck.queue("jobs"))
    assert deck.call("POST", f"/plans/{plan['id']}/run")[0] == 404


def test_a_move_stays_within_one_broker(client, redis_server, open_deck):
    client.rpush("jobs", "a")
    deck = open_deck(redis_server.url, redis_server.url)
    elsewhere = address("jobs") | {"broker": "other1"}
    assert (
        deck.refused("requeue", deck.queue("jobs", broker="main"), to=elsewhere)["code"]
        == "other-broker"
    )


def test_a_full_trash_refuses_and_deleting_for_good_needs_the_name(client, redis_server, open_deck):
    client.rpush("jobs", *["x" * 1000] * 20)
    deck = open_deck(redis_server.url, trash_mb=0.01)
    queue = deck.queue("jobs")
    assert "`permanent`" in deck.refused("discard", queue)["detail"]
    plan = deck.plan("discard", queue, permanent=True)
    assert (risks(plan), plan["confirm"]) == (["permanent"], "jobs")
    status, problem = deck.call(
        "POST", f"/plans/{plan['id']}/run", {"accept": ["permanent"], "confirm": "job"}
    )
    assert (status, problem["code"], client.llen("jobs")) == (409, "not-confirmed", 20)
    assert (deck.run(plan)["kept"], client.llen("jobs")) == (0, 0)


def test_the_trash_outlives_a_restart_for_seven_days(client, deck, open_deck, redis_server):
    client.rpush("jobs", "a", "b")
    old, recent = (deck.do("discard", deck.queue("jobs"), match=each) for each in "ab")
    with deck.services.resources.database.transaction() as sql:
        sql.execute(
            "UPDATE trash SET at = ? WHERE job = ?", (time.time() - 7 * 86_400 - 1, old["id"])
        )
    deck.close()
    deck = open_deck(redis_server.url)
    assert deck.refused("restore", job=old["id"])["code"] == "nothing-kept"
    deck.do("restore", job=recent["id"])
    assert (client.lrange("jobs", 0, -1), client.keys("queuedeck*")) == ([b"b"], [])


def test_the_audit_record_says_who_did_what_and_holds_no_payload(
    client, redis_server, open_deck, tmp_path
):
    deck = open_deck(
        redis_server.url, password="pw", queues=[{"match": "other*", "mask": ["Mobile"]}]
    )
    deck.headers = {"Authorization": "Bearer pw"}
    deck.do("publish", address("jobs"), body='{"Mobile": "13800138000"}')
    queue = deck.queue("jobs", length=1)
    assert MASK in deck.browse(queue)[0]["text"]
    deck.do("discard", queue, where={"Mobile": "13800138000"})
    records = deck.ok("GET", "/activity")
    assert [(each["user"], each["action"]) for each in records] == [
        ("admin", "discard"),
        ("admin", "publish"),
    ]
    deck.close()
    assert (
        b"13800138000"
        not in json.dumps(records).encode() + (tmp_path / "data" / FILE_NAME).read_bytes()
    )


def test_the_mask_is_never_published(deck):
    assert (
        deck.refused("publish", address("jobs"), 400, body=f'{{"token": "{MASK}"}}')["code"]
        == "masked-value"
    )


def test_a_bad_line_publishes_nothing(client, deck):
    assert (
        "Line 2"
        in deck.refused("publish", address("jobs"), 400, lines='{"body": "a"}\nnonsense')["detail"]
    )
    assert client.dbsize() == 0


def test_a_job_that_is_running_at_shutdown_is_stopped_cleanly(
    client, deck, open_deck, redis_server
):
    job = deck.start(
        deck.plan("publish", address("jobs"), body="x", count=1000, rate=20, push="left")
    )
    wait_for(lambda: client.llen("jobs"))
    deck.close()
    job = open_deck(redis_server.url).job(job)
    assert (job["state"], job["done"]) == ("stopped", client.llen("jobs"))


def test_with_a_data_folder_that_cannot_be_written_it_watches_but_does_not_act(client, deck):
    with deck.services.resources.database.transaction() as sql:
        sql.execute("PRAGMA query_only = ON")
    client.pipeline().rpush("jobs", "a").rpush("jobs:failed", "b").execute()
    deck.finding("dead-letters")
    plan = deck.plan("discard", deck.queue("jobs", stale=False))
    assert deck.call("POST", f"/plans/{plan['id']}/run")[1]["code"] == "no-audit"
    assert client.llen("jobs") == 1


def test_a_chart_has_a_mark_for_each_job(deck):
    deck.do("publish", address("jobs"), body="x")
    history = deck.ok("GET", f"/queues/{deck.queue('jobs', length=1)['id']}/history?seconds=900")
    assert [mark["text"] for mark in history["marks"]] == ["local: Publish 1 message to jobs"]
    assert 1 in history["series"]["ready"]
