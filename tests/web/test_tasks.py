from contextlib import closing

import pytest

from dashboard.web.tracebacks import traceback_parts
from tests.frameworks.rq_driver import RqDriver
from tests.support.streams import add
from tests.web.test_access import TOKENS, bearer
from tests.web.test_metrics import samples


def test_states_are_in_the_api_and_the_metrics_and_past_pages_render(tmp_path, redis_server, deck):
    with closing(RqDriver(tmp_path, redis_server.url)) as driver:
        driver.enqueue(["a", "b"])
        driver.enqueue(["c"], delay=3600)
    states = {"waiting": 2, "active": 0, "scheduled": 1, "retrying": 0, "failed": 0}
    path = f"/q/{deck.queue('mail', states=states, paused=False)['id']}"
    seen = samples(deck)
    assert {key[-1]: n for key, n in seen.items() if key[0] == "queue_tasks"} == states
    assert "No task is failed" in deck.http.post(f"{path}/groups", data={"view": "failed"}).text
    # A requeue has no state, so it would take the waiting tasks.
    assert deck.http.post(f"{path}/requeue", data={"view": "failed"}).status_code == 400
    past = deck.http.get(f"{path}?view=failed&at={deck.broker()['polled_at']:.3f}")
    assert (past.status_code, "Tasks by state" in past.text) == (200, False)


@pytest.mark.parametrize("verb", ["browse", "groups", "export"])
def test_a_stream_has_no_failed_tasks_to_read(client, deck, verb):
    add(client, 1)
    queue = deck.queue("orders", states=None, paused=None)
    asked = {"state": "failed"} | ({"by": ["@error"]} if verb == "groups" else {})
    status, problem = deck.call("POST", f"/queues/{queue['id']}/{verb}", asked)
    assert (status, problem["code"]) == (409, "not-possible")
    assert "no failed tasks" in problem["detail"]


@pytest.mark.parametrize(
    "lines",
    [
        {
            "Traceback (most recent call last):": "heading",
            '  File "/env/site-packages/runner.py", line 1, in run': "library",
            "    task()": "library",
            '  File "/app/shop.py", line 2, in charge': "own",
            "    raise Declined()": "own",
            "shop.Declined": "error",
        },
        {
            "Error: declined": "error",
            "    at charge (/app/shop.js:2:9)": "own",
            "    at run (/app/node_modules/runner.js:1:1)": "library",
        },
        {"/app/shop.rb:2:in `charge'": "own", "/var/lib/gems/runner.rb:1:in `run'": "library"},
    ],
)
def test_a_traceback_sets_the_programs_own_frames_apart(lines):
    parts = traceback_parts("\n".join(lines))
    assert {line: part.kind for part in parts for line in part.lines} == lines
    assert [part.kind for part in parts if part.folded_frames == 1] == ["library"]


def test_a_viewer_sees_the_counts_but_no_task_and_no_button(tmp_path, redis_server, open_deck):
    with closing(RqDriver(tmp_path, redis_server.url)) as driver:
        driver.enqueue(["payload-text"])
    deck = open_deck(redis_server.url, tokens=TOKENS)
    deck.headers = bearer("viewer")
    page = deck.http.get(f"/q/{deck.queue('mail', ready=1)['id']}", headers=deck.headers).text
    assert "Tasks by state" in page
    assert [each for each in ("payload-text", "Pause…", 'id="browse"') if each in page] == []
