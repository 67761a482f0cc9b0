"""Each drill is found and solved by pressing what the pages offer, on the demo's default settings.

DRILL_ROUNDS plays each that many times in one demo, so that a drill also meets what others left.
"""

import os
import re

import pytest
from playwright.sync_api import expect

from dashboard.demo.incidents import INCIDENTS
from tests.support.browser import carry_out
from tests.support.program import Program

pytestmark = pytest.mark.long
ROUNDS = range(int(os.environ.get("DRILL_ROUNDS", "1")))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Program(tmp_path_factory.mktemp("demo"), "demo") as program:
        yield program
        program.terminate()


def card(page, subject, code):
    """The incident's card on the overview."""
    page.get_by_role("link", name="Overview", exact=True).click()
    named = page.locator(".where").get_by_text(re.compile(rf"^{re.escape(subject)}( ›|$)"))
    found = page.locator(".incident:not(.recovering)", has=named).filter(has_text=code)
    expect(found).to_be_visible(timeout=60_000)
    return found


def use_remedy(page, incident, label):
    incident.get_by_role("button", name=re.compile(f"^{label}")).click()
    carry_out(page)


def rescue(page):
    use_remedy(page, card(page, "payments", "consumer-stuck"), "Rescue")


def park_and_discard(page):
    use_remedy(page, card(page, "payments", "poison"), "Park")
    card(page, "payments:dead", "dead-letters").get_by_role(
        "link", name="payments:dead"
    ).first.click()
    page.get_by_role("button", name="Discard…").click()
    carry_out(page)


def discard_the_heartbeats(page):
    card(page, "notifications", "falling-behind").get_by_role("link").first.click()
    page.get_by_label("Field to group by").fill("type")
    page.get_by_role("button", name="Group", exact=True).click()
    page.get_by_role("row", name="heartbeat").get_by_role("button", name="Discard…").click()
    carry_out(page, may_be_taken=True)


def send_again_from_the_archive(page):
    card(page, "payments", "lost")
    page.locator("#queues").get_by_role("link", name="payments.archive").click()
    page.get_by_role("button", name="Requeue…").click()
    page.get_by_label("Target queue").fill("payments")
    carry_out(page)
    card(page, "payments", "lost").get_by_role("button", name="Dismiss").click()


def roll_back_and_retry(page):
    expect(card(page, "checkout", "failed-tasks")).to_contain_text("TypeError")
    page.get_by_role("link", name="Lab", exact=True).click()
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("#release")).to_contain_text("rolled back")
    use_remedy(page, card(page, "checkout", "failed-tasks"), "Retry")


def wait_and_rescue(page):
    card(page, "redis-payments", "broker-unreachable")
    rescue(page)


FIXES = {
    "dead-consumer": rescue,
    "poison": park_and_discard,
    "flood": discard_the_heartbeats,
    "trimming": send_again_from_the_archive,
    "storm": lambda page: use_remedy(
        page, card(page, "refunds.dead", "dead-letters"), "Requeue 200"
    ),
    "parked-jobs": lambda page: use_remedy(
        page, card(page, "notifications:failed", "dead-letters"), "Requeue 12"
    ),
    "outage": wait_and_rescue,
    "bad-deploy": roll_back_and_retry,
}


@pytest.mark.parametrize("name", INCIDENTS)
@pytest.mark.parametrize("round_", ROUNDS)
def test_a_drill_is_solved_from_the_pages(demo, page, round_, name):
    drill = f"{demo.url}/lab/drill"
    page.emulate_media(reduced_motion="reduce")
    page.goto(demo.url)
    assert page.request.post(drill, form={"incident": name}).ok
    try:
        FIXES[name](page)
        page.get_by_role("link", name="Lab", exact=True).click()
        expect(page.locator("#drill-title")).to_contain_text("solved", timeout=90_000)
        expect(page.locator("#drill-title")).to_contain_text("with no message lost")
    finally:
        page.request.post(drill, form={"give_up": 1})  # or one failure would fail all the rest
