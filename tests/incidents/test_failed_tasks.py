"""An incident of failed tasks, as each role sees it now and in the past."""

import json

import pytest

from tests.support.incidents import incident
from tests.support.waiting import wait_for
from tests.web.test_access import TOKENS, bearer


@pytest.fixture
def fail(client, clock):
    """Writes failures as Sidekiq does."""

    def write(count):
        client.sadd("queues", "mail")
        client.set("stat:processed", count)
        for number in range(count):
            job = {
                "class": "Charge",
                "queue": "mail",
                "jid": f"{number:024x}",
                "args": [{"password": "x9y8z7w6"}],
                "error_class": "IOError",
                "error_message": "no answer for order 4711 with x9y8z7w6",
                "failed_at": clock.now(),
            }
            client.zadd("dead", {json.dumps(job): clock.now()})

    return write


def test_the_past_shows_that_a_severity_fell(fail, watch, clock):
    fail(30)
    deck = watch()
    path = f"/incidents/{incident(deck, severity='critical')['id']}/timeline"
    deck.polls()
    was_critical = deck.broker()["polled_at"]
    clock.skip(130)
    incident(deck, severity="warning")
    deck.polls()
    for at, severity in ((was_critical, "critical"), (deck.broker()["polled_at"], "warning")):
        assert f"finding incident {severity}" in deck.http.get(f"/?at={at}").text
        (queue,) = deck.ok("GET", f"/summary?at={at}")["queues"]
        assert queue["alarms"] == [{"code": "failed-tasks", "severity": severity}]
    assert [each["kind"] for each in deck.ok("GET", path)] == ["opened", "severity"]


def test_only_those_who_may_read_messages_get_an_error_with_its_ids(fail, watch, inbox):
    fail(2)
    deck = watch(tokens=TOKENS)
    (found,) = wait_for(lambda: deck.http.get("/api/v1/incidents", headers=bearer("viewer")).json)
    for path in ("/", f"/q/{found['queue']}", f"/incidents/{found['id']}"):
        read, viewed = (deck.http.get(path, headers=bearer(r)).text for r in ("reader", "viewer"))
        assert "IOError: no answer for order 4711 with ••••••." in read
        assert "x9y8z7w6" not in read
        assert ("order # with #" in viewed, "order 4711" in viewed) == (True, False)
    inbox.expect("mail", "opened")
    assert "order 4711" not in repr([found, inbox.entries()])
