import json

import pytest
from playwright.sync_api import expect

from dashboard.services.open_reads import LatestRows
from tests.browser.test_acting import press, visit


def test_a_typed_time_means_the_same_in_the_table_an_export_and_a_move(client, deck, browser):
    client.xgroup_create("orders", "billing", "0", mkstream=True)
    for hour in range(12):  # from 08:30 in Shanghai
        client.xadd("orders", {"n": hour}, id=f"{1_767_227_400_000 + hour * 3_600_000}-0")
    with browser.new_context(timezone_id="Asia/Shanghai") as context:
        page = context.new_page()
        visit(page, deck, "orders", length=12)
        expect(page.locator(".payload")).to_have_count(12)
        page.get_by_label("Start from").fill("2026-01-01 10:00")
        press(page, "Show")
        expect(page.locator(".payload")).to_have_count(10)
        with page.expect_download() as download:
            press(page, "Export")
        assert len(download.value.path().read_text().splitlines()) == 10
        press(page, "Move…")
        page.get_by_label("Read on from after").fill("2026-01-01 10:00")
        press(page, "Preview")
        expect(page.locator("#dialog-title")).to_have_text("Move billing past 2 entries")
        expect(page.locator("#dialog")).to_contain_text("10:00:00 Asia/Shanghai (UTC+08:00)")


@pytest.mark.parametrize(
    ("search", "by", "row", "count"),
    [("", "error", "timed out again", 3), ("tags=a", "tags", "b", 1), ('"timed out"', "n", "1", 1)],
)
def test_a_rows_buttons_select_what_it_counted(client, deck, page, search, by, row, count):
    error = "timed out\r\n\tagain"
    tagged = [["a", "b"], ["b"], ["b"], ["b"], ["a"]]
    bodies = [{"n": n % 3, "tags": t, "error": error * (n < 3)} for n, t in enumerate(tagged)]
    client.rpush("jobs", *map(json.dumps, bodies))
    visit(page, deck, "jobs", length=5)
    expect(page.locator(".payload")).to_have_count(5)
    page.get_by_label("Search", exact=True).fill(search)
    page.get_by_label("Field to group by").fill(by)
    press(page, "Group")
    group = page.locator("#results tr", has=page.locator("td.name").get_by_text(row, exact=True))
    expect(group.locator(".number")).to_have_text(str(count))
    page.get_by_label("Search", exact=True).fill("typed since")
    group.get_by_role("button", name="Discard…").click()
    press(page, "Preview")
    expect(page.get_by_role("button", name=f"Discard {count}", exact=True)).to_be_visible()
    press(page, "Cancel")
    group.get_by_role("button", name="Show").click()
    expect(page.locator("#results .payload")).to_have_count(count)


def test_a_tail_shows_everything_and_keeps_the_mark_of_an_overflow(client, deck, page, monkeypatch):
    def publish(numbers):
        with client.pipeline() as batch:
            for number in numbers:
                batch.publish("news", number)
            batch.execute()

    with client.pubsub() as listener:
        listener.subscribe("news")
        visit(page, deck, "news", kind="channel")
        press(page, "Start tail")
        expect(page.locator("#results")).to_contain_text("Listening")
        publish(range(260))
        expect(page.locator(".payload summary")).to_have_text([str(n) for n in range(260)])
        monkeypatch.setattr(LatestRows, "most", 5)
        publish(range(5000))
        expect(page.locator(".payload summary").last).to_have_text("4999")
        monkeypatch.undo()
        publish(["later"])
        expect(page.locator(".payload summary").last).to_have_text("later")
        expect(page.locator("tr.gap").first).to_contain_text("went by too fast")
        publish(range(1100))
        expect(page.locator(".payload summary").last).to_have_text("1099")
        expect(page.locator(".payload")).to_have_count(1000)
        expect(page.get_by_text("Only the newest 1,000")).to_be_visible()
        expect(page.locator("#results [role=status]")).to_contain_text("Some were missed")
