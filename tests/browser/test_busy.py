import pytest
from playwright.sync_api import expect

from dashboard.model.errors import Busy
from dashboard.services import paging
from dashboard.web import errors, workload
from dashboard.web.site import create_site
from tests.browser.test_acting import press, visit


def test_a_search_that_is_turned_away_says_so_and_goes_on_by_itself(
    client, deck, page, monkeypatch
):
    client.rpush("jobs", *["hay"] * 2999, "needle")  # more than the first batch
    reader, is_busy = deck.services.reader, True
    browse = reader.browse

    def busy_after_the_first_page(user, queue_id, request):
        if request.cursor and is_busy:
            raise Busy("24 searches are running.")
        return browse(user, queue_id, request)

    visit(page, deck, "jobs", length=3000)
    expect(page.locator(".payload")).to_have_count(50)
    monkeypatch.setattr(reader, "browse", busy_after_the_first_page)
    monkeypatch.setattr(paging, "_ANSWER_SECONDS", 0)
    monkeypatch.setattr(errors, "RETRY_SECONDS", 1)
    page.get_by_label("Search", exact=True).fill("needle")
    press(page, "Show")
    said = page.locator("#browse [data-errors]")
    expect(said).to_have_text("24 searches are running. This page keeps trying.")
    is_busy = False
    expect(page.locator("#results [role=status]")).to_contain_text("1 match in 3,000 searched")
    expect(said).to_be_hidden()
    assert all("429" in each for each in page.errors)
    page.errors.clear()


@pytest.mark.parametrize(
    ("button", "method"), [("Export", "export"), ("Download CSV", "export_groups")]
)
def test_a_download_that_is_turned_away_says_so_in_the_page(
    client, deck, page, monkeypatch, button, method
):
    def refuse(*_):
        raise Busy("24 queues are being read.")

    client.rpush("jobs", "hay")
    visit(page, deck, "jobs", length=1)
    expect(page.locator(".payload")).to_have_count(1)
    press(page, "Group")
    expect(page.get_by_role("button", name="Download CSV")).to_be_visible()
    address, said = page.url, page.locator("#browse [data-errors]")
    with monkeypatch.context() as busy:
        busy.setattr(deck.services.reader, method, refuse)
        press(page, button)
        expect(said).to_have_text("24 queues are being read. Try again shortly.")
    assert page.url == address
    with page.expect_download():
        press(page, button)
    expect(said).to_be_hidden()
    assert all("429" in each for each in page.errors)
    page.errors.clear()


def test_a_download_that_a_proxy_refuses_says_so_too(client, deck, page):
    client.rpush("jobs", "hay")
    visit(page, deck, "jobs", length=1)
    expect(page.locator(".payload")).to_have_count(1)
    page.route("**/export", lambda route: route.fulfill(status=503, content_type="text/html"))
    press(page, "Export")
    expect(page.locator("#browse [data-errors]")).to_contain_text("The download did not start.")
    page.errors.clear()


def test_a_charts_refusal_is_shown_whole_on_a_phone(client, deck, page, monkeypatch):
    client.rpush("jobs", "hay")
    monkeypatch.setattr(workload, "_MAX_PAST", 0)
    monkeypatch.setattr(workload, "_WAIT_SECONDS", 0)
    deck.site = create_site(deck.services)
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, deck, "jobs", length=1)
    said = page.locator("#chart").get_by_text("Too many are reading the history at once.")
    expect(said).to_be_visible()
    assert said.evaluate("each => each.scrollWidth <= each.clientWidth")
    page.errors.clear()
