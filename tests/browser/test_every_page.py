"""The demo's pages, with live traffic: accessible, within the screen, and quiet in the console."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import serious_violations
from tests.support.program import Program


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Program(tmp_path_factory.mktemp("demo"), "demo") as program:
        program.finding("consumer-stuck")
        program.do("discard", program.queue("shop.dead"), limit=2)
        yield program
        program.terminate()


@pytest.mark.parametrize(
    ("scheme", "width"),
    [pytest.param("light", 1280, marks=pytest.mark.long), ("dark", 1280), ("light", 390)],
)
def test_every_page(demo, page, scheme, width):
    page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
    page.set_viewport_size({"width": width, "height": 800})
    queues = (
        "invoices",
        "shop.dead",
        "delay-queue",
        "shipping",
        "order.channel",
        "reminders:scheduled",
    )
    paths = ["/", "/routes", "/activity", "/findings", "/lab", "/lab/stream-groups", "/lab/compare"]
    paths += ["/workers", "/incidents", f"/incidents/{demo.ok('GET', '/incidents')[0]['id']}"]
    paths += ["/search", "/search?search=order.id=4711"]
    for path in paths + [f"/q/{demo.queue(name)['id']}" for name in queues]:
        page.goto(demo.url + path)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        if "search=" in path:
            page.get_by_text("Download CSV").wait_for()
        assert serious_violations(page) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    page.goto(demo.url)
    for button in ("Rescue 512…", "Publish…"):
        page.get_by_role("button", name=button).click()
        expect(page.locator("#dialog-title")).to_be_visible()
        assert serious_violations(page) == [], button
        page.keyboard.press("Escape")


def test_an_urgent_message_is_seen_among_all_that_a_consumer_has_prefetched(demo, page):
    page.set_viewport_size({"width": 390, "height": 900})
    page.goto(f"{demo.url}/lab/priority-queue")
    for label, value in (("Producer rate", "0"), ("Work time", "5"), ("Prefetch", "250")):
        with page.expect_response(lambda answer: answer.request.method == "POST"):
            page.get_by_label(label).select_option(value)
    worker = page.locator("#worker-1")
    page.get_by_role("button", name="Send a burst").click()
    expect(worker.locator(".hands")).to_contain_text("+")  # so the new prefetch is in force
    page.get_by_role("button", name="Send 20, then an urgent one").click()
    expect(worker.locator(".held.urgent")).to_be_visible()
    assert worker.evaluate(
        """box => [...box.querySelectorAll('.token')].every(
            token => token.getBoundingClientRect().right <= box.getBoundingClientRect().right)"""
    )
    page.get_by_role("button", name="Reset").click()


def test_the_lab_answers_its_controls_and_respects_reduced_motion(demo, page):
    page.emulate_media(reduced_motion="reduce")
    page.goto(f"{demo.url}/lab/polled-list")
    page.get_by_label("Producer rate").select_option("0")
    page.get_by_role("button", name="Send a burst").click()
    page.get_by_role("button", name="Kill").click()
    expect(page.locator("#count-lost")).to_have_text("1")
    expect(page.locator("#worker-1")).to_contain_text("crashed")
    expect(page.get_by_label("Producer rate")).to_have_value("0")
    assert page.evaluate("document.getAnimations().length") == 0
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#count-lost")).to_have_text("0")


def test_the_header_fits_at_every_width_when_logged_in(open_deck, page):
    site = open_deck(password="a long password", read_only=True).serve()
    page.goto(site)
    page.get_by_label("Password").fill("a long password")
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("button", name="Log out")).to_be_visible()
    for width in (320, 390, 481, 721, 760, 921, 1001):
        page.set_viewport_size({"width": width, "height": 600})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.get_by_label("Find anywhere").bounding_box()["width"] >= 40, width
