"""History that the release wrote can be gone back to."""

from tests.released.recording import FOLDER


def test_each_of_its_minutes_is_a_page_of_the_past(reopen, incidents):
    deck = reopen()
    gauge = deck.queue("gauge")["id"]
    points = FOLDER["history"][gauge]["points"]
    assert len({ready for _, ready, _ in points}) > 1
    for at, ready, _ in points:
        then = deck.ok("GET", f"/queues/{gauge}?at={at + 30}")
        assert (then["name"], then["ready"], then["trend"]["in_rate"]) == ("gauge", ready, None)
        assert ">gauge</a>" in deck.http.get(f"/?at={at + 30}").text
    status, problem = deck.call("GET", f"/queues?at={points[0][0] - 600}")
    assert (status, problem["code"]) == (404, "outside-history")
    assert "begins at" in problem["detail"]
