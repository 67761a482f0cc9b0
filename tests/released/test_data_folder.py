"""A data folder that the release wrote opens whole."""

import copy
import socket
from unittest.mock import ANY
from urllib.parse import urlsplit

import pytest
from itsdangerous import TimestampSigner

from tests.released import brokers
from tests.released.recording import FOLDER, without_additions
from tests.released.webhook import webhook
from tests.support.waiting import wait_for


def test_the_audit_record_reads_as_it_did(reopen):
    deck, released = reopen(), copy.deepcopy(FOLDER["activity"])
    # The kill cut this follow-up short. Its text is not the folder's: a restart writes it.
    (cut_short,) = (each for each in released if each["summary"].endswith("to unwatched"))
    cut_short["follow_up"]["text"] = ANY
    assert without_additions(deck.ok("GET", "/activity"), released) == released
    for job in (each for each in released if each["type"] == "job"):
        assert without_additions(deck.job(job), job) == job
        assert deck.http.get(f"/jobs/{job['id']}").status_code == 200
    assert "the fix ships on Monday" in deck.http.get("/activity").text


def test_a_follow_up_that_was_stored_without_counts_has_them_as_unknown(reopen):
    followed = [each for each in reopen().ok("GET", "/activity") if each.get("follow_up")]
    assert followed
    assert [job["follow_up"]["unknown"] for job in followed] == [job["done"] for job in followed]


def test_queues_are_remembered_with_their_history(reopen, incidents, vhost):
    """The brokers no longer show most of these queues, nor the reasons for their roles."""
    deck = reopen(vhost)
    for released in FOLDER["queues"]:
        facts = {name: value for name, value in released.items() if name != "framework"}
        queue = deck.queue(**facts)
        assert (queue["framework"] or {}).get("name") == released["framework"]

        history = deck.ok("GET", f"/queues/{queue['id']}/history")
        lines = (history["series"][name] for name in ("at", "ready", "in_flight"))
        points = [list(point) for point in zip(*lines, strict=True) if point[1:] != (None, None)]
        killed_at, kept = FOLDER["killed_at"], FOLDER["history"][queue["id"]]
        found = {
            "points": [point for point in points if point[0] + 60 < killed_at],
            "marks": [mark for mark in history["marks"] if mark["at"] < killed_at],
        }
        assert without_additions(found, kept) == kept, queue["name"]


def test_findings_stay_open_silenced_or_dismissed(reopen, incidents, clock):
    deck = reopen()
    for released in FOLDER["findings"]:
        finding = deck.finding(released["code"], released["subject"])
        for name in ("id", "silence"):
            assert without_additions(finding[name], released[name]) == released[name]
        if released["code"] != "consumer-stuck":  # that one dates from Redis's own idle time
            assert finding["since"] == released["since"]
    # Both streams lost three entries, but the finding on `invoices` was dismissed.
    assert "3 entries" in deck.finding("lost", "shipments")["summary"]
    deck.queue("invoices", findings=[])

    clock.skip(86_400)
    wait_for(lambda: deck.finding("poison")["silence"] is None)


@pytest.fixture
def notifications(monkeypatch):
    """A receiver is known by its URL, so the recorded one is led to a free port."""
    recorded, resolve = urlsplit(FOLDER["webhook"]), socket.getaddrinfo
    with webhook() as (free_port, received):

        def redirect(host, port, *arguments, **options):
            if (host, port) == (recorded.hostname, recorded.port):
                host, port = "127.0.0.1", free_port
            return resolve(host, port, *arguments, **options)

        monkeypatch.setattr(socket, "getaddrinfo", redirect)
        yield received


ALERTS = {"webhooks": [FOLDER["webhook"]], "gather": 0}


def test_findings_are_not_announced_again(notifications, reopen, incidents, client):
    deck = reopen(alerts=ALERTS)
    for released in FOLDER["findings"]:
        deck.finding(released["code"], released["subject"])
    client.rpush("mail:failed", "one")

    def opened():
        return [each["subject"] for sent in notifications for each in sent["opened"]]

    wait_for(lambda: "mail:failed" in opened())
    assert opened() == ["mail:failed"]


def test_findings_that_the_release_announced_are_announced_as_cleared(notifications, reopen):
    released = {each["id"]: each for each in FOLDER["announced"]}
    reopen(alerts=ALERTS, stale_after=0.5)

    def cleared():
        return {each["id"]: each for sent in notifications for each in sent["cleared"]}

    wait_for(lambda: cleared().keys() >= released.keys())
    assert without_additions(cleared(), released) == released


def test_logins_and_logouts_hold(reopen, clock, monkeypatch):
    # Flask checks a cookie's age by a clock of its own.
    monkeypatch.setattr(TimestampSigner, "get_timestamp", lambda _: int(clock.now()))
    http = reopen(password=brokers.PASSWORD).site.test_client(use_cookies=False)
    statuses = {
        name: http.get("/api/v1/queues", headers={"Cookie": cookie}).status_code
        for name, cookie in FOLDER["cookies"].items()
    }
    assert statuses == {"live": 200, "logged out": 401}
