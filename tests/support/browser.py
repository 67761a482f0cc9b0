import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

_PLACES = ("chromium", "chromium-browser", "/Applications/Chromium.app/Contents/MacOS/Chromium")
_OFFLINE = ("--disable-background-networking", "--disable-component-update", "--disable-quic")
AXE = Path(__file__).parents[1] / "browser/vendor/axe.min.js"


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _PLACES)), None)
    assert program, "Chromium is not installed; `make test` installs it"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        yield browser
        browser.close()


def serious_violations(page):
    page.evaluate(AXE.read_text())
    found = page.evaluate("axe.run()")["violations"]
    serious = (each for each in found if each["impact"] in ("serious", "critical"))
    return [
        (each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"])
        for each in serious
    ]


def carry_out(page, may_be_taken=False):
    """Takes the dialog from wherever it is to the end of its job.

    `may_be_taken`: a consumer may get to some of a list's messages after the preview.
    """
    dialog = page.locator("#dialog")
    expect(dialog.locator("#dialog-title")).to_be_visible()
    if (preview := dialog.get_by_role("button", name="Preview", exact=True)).count():
        preview.click()
    expect(dialog).to_contain_text("Nothing has changed yet")
    for risk in dialog.locator(".risk input").all():
        risk.check()
    dialog.locator("button.primary").click()
    dialog.locator("#job:not([data-state=running])").wait_for(timeout=120_000)
    if may_be_taken and dialog.locator("#skipped").count():
        expect(dialog.locator("#skipped dd")).to_have_text(
            ["It has left the list since the preview."]
        )
    else:
        expect(dialog.locator("#job .state.warning")).to_have_count(0)
    expect(dialog.locator("#job .state.critical")).to_have_count(0)
    dialog.get_by_role("button", name="Close").click()
