"""Each scenario of the Lab shows what its text promises, to one who follows it from the defaults.

DRILL_ROUNDS plays each that many times.
"""

import os
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import carry_out
from tests.support.program import Program
from tests.support.waiting import wait_for

ROUNDS = range(int(os.environ.get("DRILL_ROUNDS", "1")))
pytestmark = [pytest.mark.long, pytest.mark.parametrize("round_", ROUNDS)]
SOME = re.compile(r"^[1-9]")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Program(tmp_path_factory.mktemp("demo"), "demo") as program:
        yield program
        program.terminate()


class Lab:
    def __init__(self, page, url):
        self.page, self._url = page, url
        self.log = page.locator("#log")

    def open(self, name):
        self.page.goto(f"{self._url}/lab/{name}")
        self.press("Reset")
        self.page.reload()

    def press(self, label, within="#live"):
        with self._answered():
            self.page.locator(within).get_by_role("button", name=label, exact=True).first.click()

    def choose(self, label, value):
        with self._answered():
            self.page.get_by_label(label).select_option(value)

    def count(self, name):
        return self.page.locator(f"#count-{name}")

    def after(self, name, more):
        """Waits until a count has risen by this many."""
        wanted = int(self.count(name).inner_text()) + more
        wait_for(lambda: int(self.count(name).inner_text()) >= wanted)

    def _answered(self):
        return self.page.expect_response(lambda answer: answer.request.method == "POST")


@pytest.fixture
def lab(demo, page, round_):
    page.emulate_media(reduced_motion="reduce")
    return Lab(page, demo.url)


def test_what_is_published_to_paused_subscribers_is_gone(lab):
    lab.open("pub-sub")
    for worker in ("#worker-1", "#worker-2"):
        expect(lab.page.locator(f"{worker} .finished")).not_to_have_count(0)
        lab.press("Pause", worker)
    gone = lab.log.locator("li", has_text="gone: nobody was listening").first.locator("b")
    missed = gone.inner_text()
    lab.press("Resume", "#worker-1")
    lab.after("done", 2)
    assert missed not in lab.page.locator("#worker-1 .finished").all_inner_texts()


def test_a_polled_list_saws_in_good_health_and_a_crash_loses_a_job(lab):
    lab.open("polled-list")
    waiting = lab.page.locator("#lane1 .store .token")
    for _ in range(3):  # longer than the demo's window
        wait_for(lambda: waiting.count() >= 3)
        wait_for(lambda: waiting.count() <= 1)
    expect(lab.page.locator("#lab-findings .finding")).to_have_count(0)
    lab.press("Kill")
    expect(lab.count("lost")).to_have_text("1")


def test_a_third_failure_is_parked_and_can_have_another_go(lab):
    lab.open("retry-list")
    lab.choose("Failure rate", "100")
    expect(lab.log).to_contain_text("retry=3: parked for a person")
    lab.choose("Failure rate", "0")
    expect(lab.log.locator("li").first).to_contain_text("done")
    lab.page.locator("#lane2").get_by_role("link").click()
    lab.page.get_by_role("button", name="Requeue…", exact=True).click()
    lab.page.get_by_label("Reset a JSON field").fill("retry=0")
    carry_out(lab.page)
    lab.page.goto(lab.page.url.partition("/q/")[0] + "/lab/retry-list")
    expect(lab.page.locator("#lane2 .token")).to_have_count(0)
    expect(lab.count("lost")).to_have_text("0")


def test_two_consumers_handle_one_order_until_one_is_paused(lab):
    lab.open("read-then-remove")
    expect(lab.count("repeated")).to_have_text(SOME)
    lab.press("Pause", "#worker-2")
    lab.after("done", 2)
    repeated = lab.count("repeated").inner_text()
    lab.after("done", 2)
    lab.press("Kill", "#worker-1")
    expect(lab.log).to_contain_text("crashed: still in the list")
    assert (lab.count("repeated").inner_text(), lab.count("lost").inner_text()) == (repeated, "0")


def test_a_killed_consumers_entry_stays_pending_until_it_is_rescued(lab):
    lab.open("stream-groups")
    lab.press("Kill", "#worker-1")
    expect(lab.page.locator("#worker-1.crashed .held")).to_have_count(1)
    lab.page.locator("#lab-findings").get_by_role("button", name="Rescue 1…").click()
    carry_out(lab.page)
    expect(lab.page.locator("#worker-1 .held")).to_have_count(0)


def test_a_short_delay_waits_behind_a_long_one_and_the_unbound_vanish(lab):
    lab.open("delay-queue")
    lab.press("Send a long delay, then a short one")
    expect(lab.page.locator("#lane1")).to_contain_text("overdue")
    lab.press("Unbind or bind the exchange")
    expect(lab.log).to_contain_text("gone: no binding matches")
    expect(lab.count("lost")).to_have_text(SOME)


@pytest.mark.parametrize(("prefetch", "overtakes"), [("2", True), ("250", False)])
def test_an_urgent_message_overtakes_only_a_small_prefetch(lab, prefetch, overtakes):
    lab.open("priority-queue")
    lab.choose("Prefetch", prefetch)
    lab.after("done", 2)  # so the consumer has connected again
    lab.press("Send 20, then an urgent one")
    lab.page.locator(".token.finished.urgent").wait_for()
    assert (lab.page.locator("#picture .store .token").count() >= 5) is overtakes
