"""Each drill raises its finding, and is solved through the public API of the real demo."""

import re
import signal
from collections import Counter
from urllib.parse import urlencode

import pytest

from dashboard.demo.incidents import INCIDENTS
from tests.support.program import Program, descendants
from tests.support.waiting import wait_for


def use_remedy(demo, finding):
    demo.run(demo.ok("POST", "/plans", finding["remedy"]["request"]))


def park_and_discard(demo, finding):
    use_remedy(demo, finding)
    demo.do("discard", demo.queue("payments:dead", ready=1))


def send_again_from_the_archive(demo, finding):
    job = demo.do("requeue", demo.queue("payments.archive"), to=finding["queue"])
    assert demo.followed_up(job)["state"] != "bounced"  # as the poison of the drill before would
    assert job["done"] >= int(re.search(r"\d+", finding["summary"])[0])  # all that were trimmed
    demo.ok("POST", f"/findings/{finding['id']}/dismiss")


def roll_back(demo):
    press(demo, roll_back=1)
    demo.polls()
    wait_for(lambda: not demo.queue("checkout")["states"]["waiting"])


def roll_back_and_retry(demo, finding):
    assert "TypeError" in finding["summary"]
    roll_back(demo)
    use_remedy(demo, finding)


FIXES = {
    "dead-consumer": ("payments", use_remedy),
    "poison": ("payments", park_and_discard),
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
    "bad-deploy": ("checkout", roll_back_and_retry),
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Program(tmp_path_factory.mktemp("demo"), "demo", "--interval", "0.5") as program:
        yield program
        program.terminate()


def press(demo, **fields):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = demo.http.request(
        "POST", f"{demo.url}/lab/drill", body=urlencode(fields), headers=form
    )
    assert response.status == 204


def break_something(demo, name):
    press(demo, incident=name)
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


def test_giving_up_leaves_no_finding_for_later_drills(demo):
    break_something(demo, "trimming")
    demo.finding("lost", "payments")
    press(demo, give_up=1)
    assert verdict(demo).endswith("given up.")
    assert "lost" not in [code for code, subject in demo.warnings() if "payments" in subject]


def test_a_bad_deploy_counts_the_tasks_that_ran_and_those_discarded(demo):
    break_something(demo, "bad-deploy")
    checkout = demo.queue("checkout")
    wait_for(lambda: demo.queue("checkout")["states"]["failed"] >= 60)
    assert demo.do("retry", checkout)["state"] != "done"  # the release is still broken
    ids = [each["id"] for each in demo.browse(checkout, state="failed")]
    demo.do("discard", checkout, state="failed", ids=ids[20:27])
    roll_back(demo)
    demo.do("retry", checkout)
    wait_for(lambda: verdict(demo).endswith("7 messages lost."))
    page = demo.http.request("GET", f"{demo.url}/lab").data.decode()
    ran, sent = map(int, re.search(r"finished (\d+) of the (\d+)", page).groups())
    assert ran == sent - 7 >= 53


def test_the_shop_has_failed_tasks_that_a_retry_cures(demo):
    remedy = demo.finding("failed-tasks", "fulfilment")["remedy"]
    queue = demo.queue("fulfilment")
    errors = [each["error"] for each in demo.browse(queue, state="failed")]
    kinds = Counter(each["type"].rpartition(".")[2] for each in errors)
    assert kinds == {"TimeoutError": 30, "SMTPServerDisconnected": 12, "KeyError": 6}
    assert all("shop_tasks.py" in each["traceback"] for each in errors)
    assert {"shop-worker-1", "shop-worker-2"} <= {w["name"] for w in demo.ok("GET", "/workers")}
    job = demo.run(demo.ok("POST", "/plans", remedy["request"]))
    wait_for(lambda: demo.ok("GET", f"/jobs/{job['id']}")["follow_up"]["state"] == "worked")
    assert len(demo.browse(queue, state="failed")) == 18


@pytest.mark.parametrize(("number", "rabbitmq"), [(signal.SIGINT, True), (signal.SIGKILL, False)])
def test_the_demo_leaves_no_process_behind(tmp_path, number, rabbitmq):
    env = {"TMPDIR": str(tmp_path)} | (
        {} if rabbitmq else {"QUEUEDECK_RABBITMQ_SERVER": "not-installed"}
    )
    with Program(tmp_path / "data", "demo", env=env) as program:
        wait_for(lambda: "shop-worker-2" in [w["name"] for w in program.ok("GET", "/workers")])
        assert ("rabbitmq" in [each["name"] for each in program.listing()["brokers"]]) is rabbitmq
        assert ("apt install rabbitmq-server" in program.log.read_text()) is not rabbitmq
        started, _ = descendants(program.child.process.pid)
        program.terminate(number)
        wait_for(lambda: not started & descendants(0)[1])
    assert len(started) > 4
    assert "Traceback" not in program.log.read_text()


def test_the_demo_runs_without_its_extra_and_says_what_it_lacks(tmp_path):
    (tmp_path / "rq.py").write_text("raise ModuleNotFoundError('rq')")
    env = {"PYTHONPATH": str(tmp_path), "QUEUEDECK_RABBITMQ_SERVER": "not-installed"}
    with Program(tmp_path / "data", "demo", env=env) as program:
        program.queue("invoices")
        press(program, incident="parked-jobs")
        assert "Something is broken" in verdict(program)
        assert program.log.read_text().count("RQ is not installed") == 1
        program.terminate()


def test_the_lab_exists_only_under_demo(open_deck):
    assert open_deck().http.get("/lab").status_code == 404
