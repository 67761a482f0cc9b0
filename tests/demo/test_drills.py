"""Each drill raises its finding, and is solved through the public API of the real demo."""

import re
import signal
from urllib.parse import urlencode

import pytest

from dashboard.demo.incidents import INCIDENTS
from tests.support.program import Program, descendants
from tests.support.waiting import wait_for


def use_remedy(demo, finding):
    demo.run(demo.ok("POST", "/plans", finding["remedy"]["request"]))


def send_again_from_the_archive(demo, finding):
    demo.do("requeue", demo.queue("payments.archive"), to=finding["queue"])
    demo.ok("POST", f"/findings/{finding['id']}/dismiss")


FIXES = {
    "dead-consumer": ("payments", use_remedy),
    "poison": ("payments", use_remedy),
    "flood": (
        "notifications",
        lambda demo, f: demo.do("discard", {"id": f["queue"]}, where={"type": "heartbeat"}),
    ),
    "trimming": ("payments", send_again_from_the_archive),
    "storm": (
        "refunds.dead",
        lambda demo, f: demo.do("requeue", demo.queue("refunds.dead", ready=200), to="origin"),
    ),
    "parked-jobs": ("notifications:failed", use_remedy),
    "outage": (
        "redis-payments",
        lambda demo, _: use_remedy(demo, demo.finding("consumer-stuck", "payments")),
    ),
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Program(tmp_path_factory.mktemp("demo"), "demo", "--interval", "0.5") as program:
        yield program
        program.terminate()


def break_something(demo, name):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = demo.http.request(
        "POST", f"{demo.url}/lab/drill", body=urlencode({"incident": name}), headers=form
    )
    assert response.status == 204
    assert INCIDENTS[name].title not in verdict(demo)


def verdict(demo):
    page = demo.http.request("GET", f"{demo.url}/lab").data.decode()
    return " ".join(re.search(r'id="drill-title">(.*?)</h2>', page, re.S)[1].split())


@pytest.mark.parametrize("name", INCIDENTS)
def test_a_drill_is_found_and_solved(demo, name):
    subject, fix = FIXES[name]
    wait_for(lambda: not [each for each in demo.warnings() if subject in each[1]])
    break_something(demo, name)
    fix(demo, demo.finding(INCIDENTS[name].finding, subject))
    wait_for(lambda: "solved" in verdict(demo), 90)
    assert verdict(demo).endswith("with no message lost.")


def test_a_drill_counts_what_was_thrown_away(demo):
    break_something(demo, "parked-jobs")
    demo.do("discard", demo.queue("notifications:failed", length=12))
    wait_for(lambda: verdict(demo).endswith("12 messages lost."))


@pytest.mark.parametrize(("number", "rabbitmq"), [(signal.SIGINT, True), (signal.SIGKILL, False)])
def test_the_demo_leaves_no_process_behind(tmp_path, number, rabbitmq):
    env = {"TMPDIR": str(tmp_path)} | (
        {} if rabbitmq else {"QUEUEDECK_RABBITMQ_SERVER": "not-installed"}
    )
    with Program(tmp_path / "data", "demo", env=env) as program:
        assert ("rabbitmq" in [each["name"] for each in program.listing()["brokers"]]) is rabbitmq
        assert ("apt install rabbitmq-server" in program.log.read_text()) is not rabbitmq
        started, _ = descendants(program.child.process.pid)
        program.terminate(number)
        wait_for(lambda: not started & descendants(0)[1])
    assert len(started) > 4
    assert "Traceback" not in program.log.read_text()


def test_the_lab_exists_only_under_demo(open_deck):
    assert open_deck().http.get("/lab").status_code == 404
