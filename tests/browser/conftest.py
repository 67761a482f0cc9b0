import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Any error in the browser's console fails the test, unless the test clears `page.errors`."""
    with browser.new_context(
        ignore_https_errors=True, permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        opened = context.new_page()
        opened.errors = []
        opened.on("console", lambda line: line.type == "error" and opened.errors.append(line.text))
        opened.on("pageerror", lambda error: opened.errors.append(str(error)))
        yield opened
        assert opened.errors == []
