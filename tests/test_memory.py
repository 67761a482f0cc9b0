"""What a process that runs for months must not hold."""

import gc
import json
import subprocess
import sys

from dashboard.model.fleet import Fleet

# In place of gunicorn: what is loaded when it would fork, and after a worker's first page.
_SERVE = """
import json, sys
from dashboard import cli, server

def run(settings, build):
    print(json.dumps(list(sys.modules)))
    with build(settings) as site:
        assert site.test_client().get("/").status_code == 200
        print(json.dumps(list(sys.modules)))
    return 0

server.run = run
cli.main()
"""


def test_the_master_loads_no_application_and_the_worker_no_unused_library(redis_server, tmp_path):
    command = [sys.executable, "-c", _SERVE, "serve", redis_server.url, "--data-dir", tmp_path]
    printed = subprocess.check_output(command, text=True, timeout=120).splitlines()
    master, worker = (set(json.loads(line)) for line in printed)
    application = {"flask", "redis", "sqlite3", "dashboard.actions", "dashboard.messages"}
    assert ("gunicorn" in master, master & application) == (True, set())
    unused = {"pika", "urllib3", "rich", "apprise", "markdown_it", "google.protobuf", "limits"}
    unused |= {"cramjam", "dashboard.demo", "dashboard.brokers.redis.change.requeue"}
    assert (application <= worker, worker & unused) == (True, set())


def test_a_page_that_has_been_sent_keeps_no_snapshot_alive(deck):
    def waiting_for_the_collector():
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect(1)
        gc.set_debug(0)
        found, gc.garbage[:] = list(gc.garbage), []
        return found

    gc.collect(1)
    gc.disable()
    try:
        assert deck.http.get("/").status_code == 200
        assert not any(isinstance(each, Fleet) for each in waiting_for_the_collector())
    finally:
        gc.enable()
