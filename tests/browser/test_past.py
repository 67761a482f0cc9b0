"""Going to a past time and zooming a chart, by mouse, touch and keyboard."""

import re
import time
from contextlib import closing
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from dashboard.demo.servers import RedisServer
from dashboard.model.past import start_of
from dashboard.store.database import Database
from tests.support.browser import serious_violations
from tests.support.deck import Deck
from tests.support.past import play, queue

ZONE = "Asia/Kathmandu"


class Story:
    """Three hours of the list `jobs`, since deleted: a spike of one poll, and later an outage."""

    def __init__(self):
        self.end = start_of(time.time(), 20)
        self.spike, self.outage = self.end - 7200, self.end - 600
        self.page = f"/q/{queue('jobs').id}"

    def poll(self, at):
        if self.outage < at < self.outage + 90:
            return None
        return [
            queue("jobs", ready=9000 if at == self.spike else 10 + at % 7),
            queue("mail", ready=1),
        ]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder, told = tmp_path_factory.mktemp("past"), Story()
    with closing(Database(folder / "data")) as database:
        play(database, range(told.end - 10_800, told.end + 1, 20), told.poll, interval=20)
    with RedisServer(folder / "redis") as server, Deck(folder / "data", [server.url]) as deck:
        told.url = deck.serve()
        yield told


@pytest.fixture
def page(browser):
    with browser.new_context(timezone_id=ZONE, has_touch=True, locale="en-GB") as context:
        opened, errors = context.new_page(), []
        opened.on("pageerror", lambda error: errors.append(str(error)))
        yield opened
        assert errors == []


def asked(page):
    return {name: float(value) for name, value in parse_qsl(urlsplit(page.url).query)}


def open_chart(page, story, since, until):
    """Gives the place on the screen of any time in the chart."""
    with page.expect_response(re.compile("/history")) as loading:
        page.goto(f"{story.url}{story.page}?at={story.end - 60}&since={since}&until={until}")
    first, area = loading.value.json()["series"]["at"][0], page.locator(".u-over")
    expect(area).to_be_visible()
    box = area.bounding_box()
    return lambda at: (box["x"] + box["width"] * (at - first) / (until - first), box["y"] + 40)


def waiting(page):
    return page.locator(".tiles dd").first


def test_a_typed_time_is_shown_and_kept_until_going_back(story, page):
    page.goto(story.url)
    clock = f"{datetime.fromtimestamp(story.spike, ZoneInfo(ZONE)):%H:%M:%S}"
    page.keyboard.press("t")
    page.keyboard.type(f"{clock}\n")
    expect(page.get_by_role("region", name="The past")).to_contain_text(clock)
    assert asked(page) == {"at": story.spike}
    expect(page.get_by_role("row", name="jobs")).to_contain_text("9,000")
    expect(page.locator("#pulse")).to_be_hidden()
    expect(page.get_by_role("button", name="Publish…")).to_have_count(0)
    page.get_by_label("Filter queues").fill("jo")
    expect(page.get_by_role("row", name="mail")).to_have_count(0)

    page.get_by_role("link", name="jobs", exact=True).click()
    expect(waiting(page)).to_have_text("9,000")
    page.get_by_role("link", name="1 min ›").click()
    expect(waiting(page)).to_have_text(re.compile(r"^1\d$"))
    page.get_by_role("link", name="Overview").click()
    assert asked(page) == {"at": story.spike + 60}
    page.get_by_role("link", name="Back to now").click()
    expect(page.locator("#pulse")).to_have_text("live")

    page.get_by_label("Go to a past time").fill("9 days ago")
    page.get_by_role("button", name="Go").click()
    expect(page.get_by_role("heading")).to_contain_text("outside the history")
    page.get_by_role("link", name="Next recorded").click()
    expect(page.get_by_role("row", name="jobs")).to_be_visible()


def test_a_click_on_a_spike_in_a_weeks_chart_goes_to_its_minute(story, page):
    place = open_chart(page, story, story.end - 600_000, story.end)
    page.mouse.click(*place(start_of(story.spike, 1800)))
    expect(waiting(page)).to_have_text("9,000")
    assert asked(page)["at"] == start_of(story.spike, 60)


def test_dragging_loads_finer_history_and_can_be_undone(story, page):
    place = open_chart(page, story, story.end - 10_800, story.end)
    page.mouse.move(*place(story.outage - 300))
    page.mouse.down()
    page.mouse.move(*place(story.outage + 300), steps=3)
    with page.expect_response(re.compile("/history")) as loading:
        page.mouse.up()
    times, zoomed = loading.value.json()["series"]["at"], asked(page)
    assert times[1] - times[0] == 5
    assert zoomed["since"] == pytest.approx(story.outage - 300, abs=30)
    assert zoomed["until"] == pytest.approx(story.outage + 300, abs=30)
    page.locator(".u-over").hover()
    expect(page.locator(".mark")).to_have_text("The broker could not be read")

    page.get_by_role("button", name="Zoom out").click()
    assert asked(page)["until"] - asked(page)["since"] == pytest.approx(1800, abs=200)
    page.go_back()
    assert asked(page) == zoomed
    page.get_by_role("button", name="Reset zoom").click()
    expect(page.get_by_role("button", name="15 min")).to_have_attribute("aria-pressed", "true")
    assert list(asked(page)) == ["at"]


def test_a_finger_zooms_and_goes_to_a_time(story, page):
    page.set_viewport_size({"width": 390, "height": 800})
    place = open_chart(page, story, story.end - 10_800, story.end)
    device = page.context.new_cdp_session(page)
    touches = (("Start", -1500), ("Move", 0), ("Move", 1500))
    with page.expect_response(re.compile("/history")):
        for kind, offset in touches:
            x, y = place(story.spike + offset)
            event = {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y}]}
            device.send("Input.dispatchTouchEvent", event)
        device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    since, until = asked(page)["since"], asked(page)["until"]
    assert until - since == pytest.approx(3000, abs=150)
    page.touchscreen.tap(*open_chart(page, story, since, until)(story.spike + 30))
    expect(waiting(page)).to_have_text("9,000")


def test_keys_move_zoom_and_go_to_a_time(story, page):
    first = start_of(story.spike, 60) - 180
    open_chart(page, story, first, first + 1800)
    chart = page.get_by_role("slider")
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight"):
        chart.press(key)
    expect(chart).to_have_attribute("aria-valuetext", re.compile(": 9000$"))
    chart.press("+")
    assert (asked(page)["since"], asked(page)["until"]) == (first - 120, first + 480)
    expect(chart).to_have_attribute("aria-valuenow", "5")
    chart.press("Enter")
    expect(waiting(page)).to_have_text("9,000")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_pages_of_the_past_are_accessible_and_fit(story, page, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for path in (
        f"/?at={story.spike}",
        f"{story.page}?at={story.outage + 40}",
        "/?at=5",
        story.page,
    ):
        page.goto(story.url + path)
        assert serious_violations(page) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
