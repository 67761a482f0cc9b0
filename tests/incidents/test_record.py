"""What people add to an incident, and what is kept of it."""

import pytest

from tests.support.incidents import ended, incident, incidents, run_remedy
from tests.support.streams import add, read, strand
from tests.support.waiting import wait_for

NOTE = "<b>Rolling</b> back | @everyone"


def test_an_incident_survives_a_restart_with_its_owner_notes_and_jobs(client, watch, inbox):
    strand(client, 7)
    deck = watch(stale_after=1)
    path = f"/incidents/{incident(deck)['id']}"
    assert deck.ok("POST", f"{path}/take")["owner"] == "local"
    deck.ok("POST", f"{path}/notes", {"text": NOTE})
    run_remedy(deck, incident(deck))
    inbox.expect("orders", "opened")
    deck.close()

    deck = watch(stale_after=1)
    for page in ("/", path):
        text = deck.http.get(page).text
        assert "local is on it" in text
        assert "&lt;b&gt;Rolling&lt;/b&gt; back" in text
    client.xack("orders", "billing", *read(client, 7))
    over = ended(deck)
    assert (f"/incidents/{over['id']}", over["ending"]) == (path, "resolved")
    inbox.expect("orders", "opened", "cleared")
    assert deck.call("POST", f"{path}/take")[0] == 409
    assert len(deck.ok("POST", f"{path}/notes", {"text": "Post-mortem on Monday"})["notes"]) == 2
    kinds = [each["kind"] for each in deck.ok("GET", f"{path}/timeline")]
    assert (kinds[:4], kinds[-2:]) == (["opened", "owner", "note", "job"], ["ended", "note"])
    report = deck.ok("GET", f"/report?incident={over['id']}").decode()
    for words in (r"\<b\>Rolling\</b\> back \| \@everyone", "Requeue 7", "Ended as resolved"):
        assert words in report


def test_what_left_while_queuedeck_was_not_running_is_not_called_resolved(client, watch):
    ids = strand(client, 7)
    deck = watch(stale_after=0.5)
    incident(deck)
    deck.close()
    client.xack("orders", "billing", *ids)
    assert ended(watch(stale_after=0.5))["ending"] == "recovered"


def test_a_restart_during_an_outage_keeps_incidents_and_findings(client, redis_server, watch):
    strand(client, 7)
    deck = watch()
    before = incident(deck)
    deck.close()
    redis_server.stop()
    deck = watch()
    assert incident(deck, "orders")["id"] == before["id"]
    assert deck.finding("consumer-stuck")["summary"] == before["summary"]
    card = deck.http.get("/").text.partition(f'id="incident-{before["id"]}"')[2]
    assert ">stale<" in card.partition("</article>")[0]


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_wipe_is_found_although_queuedeck_restarted_meanwhile(
    client, redis_server, watch, is_saved
):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    add(client, 500)
    deck = watch()
    deck.queue("orders", ready=500)
    if is_saved:
        client.save()
    redis_server.stop()
    deck.finding("broker-unreachable")
    deck.close()
    deck = watch()
    redis_server.start()
    wait_for(lambda: deck.broker()["state"] == "ok")
    lost = [each["summary"] for each in incidents(deck) if each["cause"] == "lost"]
    assert [each.partition(" when")[0] for each in lost] == (
        [] if is_saved else ["At least 500 messages were lost from orders"]
    )


def test_an_incident_that_is_no_longer_watched_ends(client, redis_server, open_deck):
    strand(client, 1)
    deck = open_deck(redis_server.url)
    incident(deck)
    deck.close()
    deck = open_deck(brokers={"renamed": {"url": redis_server.url, "exclude": ["*"]}})
    assert "no longer watched" in ended(deck)["outcome"]
    assert deck.http.get(f"/incidents/{ended(deck)['id']}").status_code == 200


def test_only_a_loss_or_what_has_no_symptom_can_be_dismissed(client, watch):
    strand(client, 2)
    deck = watch(stale_after=1)
    stuck = incident(deck)
    assert deck.call("POST", f"/incidents/{stuck['id']}/dismiss")[1]["code"] == "not-dismissible"
    client.xtrim("orders", maxlen=0, approximate=False)
    (lost,) = wait_for(lambda: [each for each in incidents(deck) if each["cause"] == "lost"])
    assert deck.ok("POST", f"/incidents/{lost['id']}/dismiss")["ending"] == "dismissed"
    deck.polls()
    assert [each["ending"] for each in incidents(deck)] == [None, "dismissed"]


def test_the_list_and_the_report_are_complete_for_their_range(client, watch, clock):
    names = [f"shop{number}" for number in range(60)]
    for count, name in enumerate(names, 1):
        client.rpush(f"{name}:failed", *range(count))
    deck = watch(stale_after=1, queues=[{"match": name} for name in names])
    started = clock.now() - 60
    wait_for(lambda: len(incidents(deck)) == 60)
    deck.ok(
        "POST", f"/incidents/{incidents(deck)[0]['id']}/silence", {"seconds": 60, "note": "why"}
    )
    deck.do("discard", deck.queue("shop0:failed"))
    client.delete(*(f"{name}:failed" for name in names))
    wait_for(lambda: all(each["ending"] for each in incidents(deck)))
    until = clock.now()
    clock.skip(7200)
    strand(client, 1)
    assert incident(deck, "orders") == incidents(deck)[0]

    assert len(deck.ok("GET", f"/incidents?since={started}&until={until}")) == 60
    assert len(deck.ok("GET", f"/incidents?since={until + 60}")) == 1
    assert deck.call("GET", "/incidents?since=9&until=1")[0] == 400
    report = deck.ok("GET", f"/report?since={started}&until={until}").decode()
    for count, name in enumerate(names, 1):
        assert f"| {name}:failed (main) | dead-letters | warning" in report
        assert f"| {name}:failed | main | {count} |" in report
        assert f"| {name}:failed |  | Opened as dead-letters: Holds {count} dead" in report
    assert "| local | silenced it for 60 s. why |" in report
    assert "| local | Discard 1 message from shop0:failed | done |" in report
    assert "orders" not in report
    assert "shop" not in deck.ok("GET", "/report").decode()
