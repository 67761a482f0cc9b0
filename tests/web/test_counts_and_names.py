"""What the pages say about a search, a job or a refusal is true, and in plain words."""

import json

import msgspec

from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.model.jobs import Job
from dashboard.terminal.outcomes import exit_status
from tests.support.streams import strand

HTMX = {"HX-Request": "true"}


def words(response):
    return " ".join(response.text.split())


def test_a_look_counts_the_matches_that_it_has_not_shown_yet(vhost, rabbit_deck, monkeypatch):
    monkeypatch.setattr("dashboard.services.paging._ANSWER_SECONDS", 60)
    vhost.declare("work")
    vhost.publish("work", *[b"odd", b"even"] * 90)
    path = f"/q/{rabbit_deck.queue('work', ready=180)['id']}/messages"
    said = words(rabbit_deck.http.post(path, data={"search": "even"}))
    assert "90 matches in 180 searched. The first 50 are shown." in said


def test_what_a_rotation_passes_over_is_no_shortfall(vhost, rabbit_deck, monkeypatch):
    monkeypatch.setattr("dashboard.services.jobs.runner._MAX_FOUND", 52)
    vhost.declare("dead", {"x-queue-type": "quorum", "x-delivery-limit": 5})
    vhost.publish("dead", *[b"common"] * 54, b"rare", b"other")
    queue = rabbit_deck.queue("dead", ready=56)

    def outcome(action, **fields):
        job = rabbit_deck.do(action, queue, **fields)
        assert exit_status(msgspec.convert(job, Job)) == (2 if job["skipped"] else 0)
        page = words(rabbit_deck.http.get(f"/jobs/{job['id']}"))
        assert "skipped" not in page
        assert "in part" not in page
        return job, page

    job, page = outcome("rotate", match="common")
    assert (job["detail"], job["done"], job["skipped"]) == ("54 matches in 56 searched.", 54, 2)
    assert page.count('class="payload"') == 52
    assert "The first 52 of 54 are shown" in page
    job, _ = outcome("discard", match="rare", limit=3)
    assert job["detail"] == "1 of 1 done."


def test_the_title_counts_only_the_worst_severity(client, deck):
    strand(client, 1)
    client.rpush("jobs:failed", "x")
    deck.finding("consumer-stuck", severities=["critical"])
    deck.finding("dead-letters", severities=["warning"])
    assert "<title>(1 critical) Queuedeck" in deck.http.get("/").text


def test_an_export_is_named_after_its_queue_and_has_due_times(client, deck):
    client.zadd("mail:delayed", {"a": 2_000_000_000})
    queue = deck.queue("mail:delayed")["id"]
    for path in (f"/q/{queue}/export", f"/api/v1/queues/{queue}/export"):
        export = deck.http.post(path)
        assert export.headers["Content-Disposition"].endswith("=mail-delayed.jsonl")
        assert json.loads(export.text)["times"] == {"due": 2_000_000_000}


def test_a_group_that_has_just_gone_is_explained(client, deck, monkeypatch):
    strand(client, 1)
    queue, find = deck.queue("orders", in_flight=1), StreamReader.group
    plan = deck.plan("remove-consumers", queue, group="billing", min_idle_ms=86_400_000)
    assert plan["summary"] == "billing has no idle consumer to remove"

    def find_and_destroy(reader, name):
        found = find(reader, name)
        client.xgroup_destroy("orders", "billing")
        return found

    monkeypatch.setattr(StreamReader, "group", find_and_destroy)
    form = {"view": "pending:billing"}
    answer = deck.http.post(f"/q/{queue['id']}/messages", data=form, headers=HTMX)
    assert answer.text == "That consumer group, or its stream, no longer exists."


def test_a_masked_group_says_why_it_has_no_buttons(client, deck):
    client.rpush("jobs", json.dumps({"password": "hunter2"}))
    page = words(deck.http.post(f"/q/{deck.queue('jobs')['id']}/groups", data={"by": "password"}))
    assert "has no buttons, since a search cannot match what is masked" in page
    assert "Discard" not in page


def test_a_partly_masked_group_selects_what_it_counted(client, deck):
    urls = ("redis://app:hunter2@db", "redis://app:other77@db", "redis://app:hunter2@cache")
    client.rpush("jobs", *(json.dumps({"url": each}) for each in urls))
    queue = deck.queue("jobs", length=3)
    assert "Discard" in words(deck.http.post(f"/q/{queue['id']}/groups", data={"by": "url"}))
    assert not deck.browse(queue, where={"url": urls[0]})  # a guess at the secret proves nothing
    assert deck.do("discard", queue, where={"url": "redis://app:••••••@db"})["done"] == 2
    assert [json.loads(each)["url"] for each in client.lrange("jobs", 0, -1)] == [urls[2]]
