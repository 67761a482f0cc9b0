"""Every path, field, flag, variable, setting, metric and code of the release is still there."""

import json
import os
import subprocess
from pathlib import Path

import msgspec
import pytest
import urllib3

from dashboard.demo.processes import free_port
from dashboard.model.settings import Settings
from tests.released import brokers, surface
from tests.released.recording import FOLDER, OPENAPI, SURFACE, without_additions
from tests.released.schemas import Comparison, api_breaks
from tests.support.deck import Api, address
from tests.support.program import COMMAND, queuedeck


def test_the_api_keeps_its_promises(open_deck):
    today = open_deck().ok("GET", "/openapi.json")
    # A remedy's request is any plan, and the release promised only that it can be posted.
    assert [each for each in api_breaks(OPENAPI, today) if "remedy.request[]" not in each] == []
    schemes = OPENAPI["components"]["securitySchemes"]
    assert without_additions(today["components"]["securitySchemes"], schemes) == schemes


def test_settings_take_the_same_values_and_have_the_same_defaults():
    released, today = SURFACE["settings"], json.loads(json.dumps(msgspec.json.schema(Settings)))
    assert Comparison(released, today, is_input=True).breaks(released, today, "settings") == []


@pytest.mark.parametrize(("command", "released"), SURFACE["commands"].items())
def test_commands_have_their_flags(command, released):
    today = surface.flags(queuedeck(*command.split(), "--help").stdout)
    assert without_additions(today, released) == released


def test_check_reports_in_the_same_form(redis_server, incidents):
    def shape(value):
        if isinstance(value, dict):
            return {name: shape(each) for name, each in value.items()}
        return [shape(value[0])] if value and isinstance(value, list) else type(value)

    ran = queuedeck("check", f"main={redis_server.url}", "--json")
    today, released = json.loads(ran.stdout), SURFACE["check"]
    assert (ran.returncode, today["status"]) == (2, released["status"])
    assert without_additions(shape(today), shape(released)) == shape(released)


def test_environment_variables_take_effect(redis_server, client, tmp_path):
    client.rpush("mail", '{"mobile": "555-0100"}')
    (tmp_path / "q.toml").write_text('[[queues]]\nmatch = "declared"\n')
    port = free_port()
    obeyed = {
        "QUEUEDECK_ALLOWED_HOSTS": "other.example",
        "QUEUEDECK_BROKERS": f"named={redis_server.url}",
        "QUEUEDECK_CONFIG": str(tmp_path / "q.toml"),
        "QUEUEDECK_DATA_DIR": str(tmp_path / "chosen"),
        "QUEUEDECK_MASK": "mobile",
        "QUEUEDECK_PASSWORD": brokers.PASSWORD,
        "QUEUEDECK_PORT": str(port),
        "QUEUEDECK_PUBLIC_URL": "http://queuedeck.example/queues",
        "QUEUEDECK_READ_ONLY": "true",
    }
    assert {*obeyed, *REFUSED} == set(SURFACE["variables"])

    class Served(Api):
        def call(self, method, path, body=None):
            headers = {"Host": "other.example", "Authorization": f"Bearer {brokers.PASSWORD}"}
            url = f"http://127.0.0.1:{port}/queues/api/v1{path}"
            with urllib3.PoolManager(retries=False) as http:
                response = http.request(method, url, json=body, headers=headers)
            return response.status, response.json()

    command, env = [*COMMAND, "serve"], os.environ | obeyed
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as program:
        try:
            assert "http://queuedeck.example/queues/" in program.stdout.readline()
            deck = Served()
            deck.queue("declared", broker="named")
            (message,) = deck.browse(deck.queue("mail"))
            assert "555-0100" not in message["text"]
            refusal = deck.refused("publish", address("mail"), status=403, body="x")
            assert refusal["code"] == "read-only"
            assert any((tmp_path / "chosen").iterdir())
        finally:
            program.terminate()


# These show that they are read by refusing a value: the command, the value and the complaint.
REFUSED = {
    "QUEUEDECK_HOST": ("serve", "0.0.0.0", "needs a login"),
    "QUEUEDECK_INTERVAL": ("serve", "-1", "interval"),
    "QUEUEDECK_JSON": ("check", "perhaps", "--json"),
    "QUEUEDECK_STALE_AFTER": ("check", "-1", "stale_after"),
    "QUEUEDECK_TRASH_MB": ("check", "-1", "trash_mb"),
    "QUEUEDECK_WATCH": ("check", "-1", "--watch"),
}


@pytest.mark.parametrize("variable", REFUSED)
def test_environment_variables_are_checked(variable):
    command, value, complaint = REFUSED[variable]
    # A data folder that cannot exist ends a server that would otherwise have started.
    env = {variable: value, "QUEUEDECK_DATA_DIR": f"{os.devnull}/data"}
    assert complaint in queuedeck(command, env=env).stderr


def test_pages_and_metrics(reopen, incidents):
    deck = reopen()
    finding = deck.finding("poison")
    ids = {
        "<queue_id>": finding["queue"],
        "<job_id>": FOLDER["trash"]["list"],
    }
    # A dialog is part of a page, and its address was never one to keep.
    for page in (each for each in SURFACE["pages"] if each != "/findings/<finding_id>/silence"):
        path = "/".join(ids.get(part, part) for part in page.split("/"))
        assert deck.http.get(path, follow_redirects=True).status_code == 200, page

    manual = deck.http.get("/findings").text
    assert [code for code in SURFACE["finding_codes"] if f'id="{code}"' not in manual] == []

    deck.queue("recent", ready=1)
    today, released = surface.metrics(deck.http.get("/metrics").text), SURFACE["metrics"]
    assert without_additions(today, released) == released


def test_requests_are_refused_with_the_same_status_and_code(reopen, incidents, vhost):
    deck = reopen(vhost)
    deck.queue("outbox")
    deck.finding("consumer-stuck", "orders")
    released = SURFACE["refusals"]
    today = [{"request": each["request"]} | deck.call(*each["request"])[1] for each in released]
    assert without_additions(today, released) == released


def test_no_error_code_has_left_the_source():
    """Most need a broker in a rare state, which the tests of each adapter set up."""
    source = surface.source_of(Path(__file__).parents[2] / "dashboard")
    assert [code for code in SURFACE["error_codes"] if f'"{code}"' not in source] == []
