"""Takes the pictures of the README and of docs/first-incident.md from a running demo."""

import tempfile
from pathlib import Path

from playwright.sync_api import Browser, Page

from tests.support.browser import chromium
from tests.support.program import Program
from tests.support.waiting import wait_for

FOLDER = Path(__file__).parents[1] / "docs/pictures"
_LONGEST_WAIT_MS = 120_000


def _open(browser: Browser, url: str, width: int, height: int, scale: float) -> Page:
    page = browser.new_page(
        viewport={"width": width, "height": height},
        device_scale_factor=scale,
        reduced_motion="reduce",
    )
    page.set_default_timeout(_LONGEST_WAIT_MS)
    page.goto(url)
    return page


def _overview(browser: Browser, url: str) -> None:
    with _open(browser, url, width=1240, height=960, scale=1.25) as page:
        page.screenshot(path=FOLDER / "overview.png")


def _first_incident(browser: Browser, url: str) -> None:
    """Rescues the stuck consumer's messages, so the overview must be taken before this."""
    with _open(browser, url, width=960, height=760, scale=1) as page:
        card = page.locator(".incident", has_text="invoices")
        card.screenshot(path=FOLDER / "incident-card.png")
        card.get_by_role("link", name="Timeline").click()
        page.wait_for_url("**/incidents/*")
        card.get_by_role("button", name="Rescue 512…").click()
        dialog = page.locator("#dialog")
        confirm = dialog.get_by_role("button", name="Requeue 512")
        confirm.wait_for()
        dialog.screenshot(path=FOLDER / "incident-preview.png")
        confirm.click()
        dialog.get_by_text("512 requeued; 512 acknowledged.").wait_for()
        dialog.screenshot(path=FOLDER / "incident-job.png")
        dialog.get_by_role("button", name="Close", exact=True).click()
        page.get_by_text("Ended as").wait_for()
        page.reload()  # draws the chart up to the end
        page.locator(".plot canvas").wait_for()
        page.locator("main").screenshot(path=FOLDER / "incident-resolved.png")


def _lab(browser: Browser, url: str) -> None:
    with _open(browser, f"{url}/lab/priority-queue", width=1240, height=760, scale=1.25) as page:
        page.emulate_media(color_scheme="dark")
        page.get_by_role("button", name="Send 20, then an urgent one").click()
        page.locator(".token.finished.urgent").wait_for()
        page.get_by_label("Work time").select_option("5")  # so that the next one stays in view
        page.get_by_role("button", name="Send 20, then an urgent one").click()
        page.locator(".token.urgent:not(.finished)").wait_for()
        page.screenshot(path=FOLDER / "lab.png")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Program(Path(folder), "demo") as demo,
        chromium() as browser,
    ):
        started = demo.finding("consumer-stuck")["since"]
        # A minute of traffic fills the sparklines.
        wait_for(lambda: demo.broker("redis")["polled_at"] > started + 55, 90)
        _overview(browser, demo.url)
        _first_incident(browser, demo.url)
        _lab(browser, demo.url)
        demo.terminate()


if __name__ == "__main__":
    main()
