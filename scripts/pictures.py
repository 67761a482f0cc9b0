"""Takes the README's pictures from a running demo."""

import tempfile
from pathlib import Path

from tests.support.browser import chromium
from tests.support.program import Program
from tests.support.waiting import wait_for

FOLDER = Path(__file__).parents[1] / "docs/pictures"


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Program(Path(folder), "demo") as demo,
        chromium() as browser,
    ):
        started = demo.finding("consumer-stuck")["since"]
        wait_for(
            lambda: demo.broker("redis")["polled_at"] > started + 55, 90
        )  # fills the sparklines
        page = browser.new_page(
            viewport={"width": 1240, "height": 760},
            device_scale_factor=1.5,
            reduced_motion="reduce",
        )
        page.goto(demo.url)
        page.screenshot(path=FOLDER / "overview.png")
        page.emulate_media(color_scheme="dark")
        page.goto(f"{demo.url}/lab/priority-queue")
        page.get_by_role("button", name="Send 20, then an urgent one").click()
        page.locator(".token.finished.urgent").wait_for()
        page.get_by_role("button", name="Send 20, then an urgent one").click()
        page.locator(".token.urgent:not(.finished)").wait_for()
        page.screenshot(path=FOLDER / "lab.png")
        demo.terminate()


if __name__ == "__main__":
    main()
