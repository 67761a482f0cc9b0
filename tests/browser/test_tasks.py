"""A job framework's queue with a real worker, and dead letters with errors."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browser.test_acting import done, press, visit
from tests.frameworks.celery_driver import CeleryDriver
from tests.frameworks.contract import Stage
from tests.frameworks.rq_driver import RqDriver
from tests.support.browser import serious_violations
from tests.support.waiting import wait_for


@pytest.fixture
def stage(tmp_path, redis_server, deck):
    with closing(RqDriver(tmp_path, redis_server.url)) as driver:
        yield Stage(driver, deck)


def tab(page, name):
    return page.get_by_role("navigation", name="Tasks by state").get_by_role("link", name=name)


def carry_out(page, button):
    press(page, "Preview")
    press(page, button)
    done(page)
    press(page, "Close")


def accept_risks(page):
    for risk in page.locator(".risk input").all():
        risk.check()


def fits(page):
    assert serious_violations(page) == []
    wait_for(lambda: page.evaluate("document.documentElement.scrollWidth <= innerWidth"))


def test_failures_are_grouped_read_and_retried_and_other_states_acted_on(stage, deck, page):
    stage.driver.start_worker()
    timeouts = stage.add(4, "timeout", password="hunter2")
    invalid = stage.add(3, "invalid")
    later = stage.add(2, delay=3600)
    stage.queue(failed=7, scheduled=2, waiting=0, active=0)
    page.goto(deck.serve())
    page.get_by_role("link", name="7 failed").click()
    groups = page.locator(".groups [data-row]")
    expect(groups.locator(".number")).to_have_text(["4", "3"])
    expect(groups.first).to_contain_text("TimeoutError: gateway timed out for order-#")
    expect(groups.first.locator("time")).to_have_count(2)
    fits(page)

    groups.first.get_by_role("button", name="Show").click()
    expect(page.locator(".payload")).to_have_count(4)
    page.locator(".payload > summary").first.click()
    expect(page.locator("[open] .traceback .is-error")).to_contain_text("gateway timed out")
    assert "hunter2" not in page.content()
    page.set_viewport_size({"width": 390, "height": 800})
    fits(page)
    press(page, "‹ All groups")
    expect(groups).to_have_count(2)
    fits(page)

    stage.fix()
    groups.first.get_by_role("button", name="Retry…").click()
    carry_out(page, "Retry 4")
    expect(groups.locator(".number")).to_have_text(["3"])
    expect(tab(page, "Failed")).to_have_text("Failed 3")
    wait_for(lambda: stage.driver.runs() == dict.fromkeys(timeouts, 2) | dict.fromkeys(invalid, 1))

    tab(page, "Scheduled").click()
    expect(page.locator(".payload")).to_have_count(2)
    page.reload()
    expect(tab(page, "Scheduled")).to_have_attribute("aria-current", "page")
    page.locator("[data-row]", has_text=later[1]).get_by_role("checkbox").check()
    press(page, "Run now…")
    carry_out(page, "Retry 1")
    wait_for(lambda: stage.driver.runs()[later[1]] == 1)
    expect(page.locator(".payload")).to_have_count(1)
    page.locator(".payload > summary").click()
    press(page, "Discard this one…")
    carry_out(page, "Discard 1")
    stage.queue(failed=3, scheduled=0)

    (stage.driver.folder / "fixed").unlink()
    stage.add(1, "hang")
    expect(page.locator(".workers .held").last).to_contain_text("rq_jobs.work")
    page.get_by_role("link", name="Workers", exact=True).click()
    expect(page.locator(".workers .state")).to_have_text("busy")
    fits(page)
    page.get_by_role("link", name="rq_jobs.work").click()
    expect(tab(page, "Active")).to_have_attribute("aria-current", "page")
    expect(page.locator(".payload")).to_contain_text("hang")
    expect(page.get_by_role("button", name="Discard…")).to_have_count(0)


def test_a_queue_is_paused_and_resumed(stage, deck, page):
    stage.add(1)
    visit(page, deck, "mail", ready=1)
    for verb, is_paused in (("Pause", True), ("Resume", False)):
        page.locator("#tasks-head, #paused").get_by_role("button", name=f"{verb}…").click()
        expect(page.locator("#dialog-title")).to_be_visible()
        accept_risks(page)
        press(page, verb)
        done(page)
        press(page, "Close")
        expect(page.locator("#paused")).to_be_visible(visible=is_paused)
        deck.queue("mail", paused=is_paused)
        assert ("paused</" in deck.http.get("/").text) == is_paused


def test_failures_that_are_not_told_are_unknown_and_not_none(tmp_path, redis_server, deck, page):
    with closing(CeleryDriver(tmp_path, redis_server.url, result_backend=None)) as driver:
        driver.enqueue(["order-1"])
    visit(page, deck, "mail", ready=1)
    expect(page.locator(".payload")).to_contain_text('"order-1", "ok"')
    expect(tab(page, "Failed")).to_have_text("Failed –")
    expect(page.locator("#task-notes")).to_contain_text("worker_send_task_events")
    tab(page, "Failed").click()
    expect(page.locator("#results")).to_contain_text("is not known")
    assert 'state="failed"' not in deck.http.get("/metrics").text


def test_dead_letters_are_grouped_by_error_and_counted_again_after_a_job(vhost, rabbit_deck, page):
    vhost.declare("orders_error")
    for number, kind in enumerate(["Timeout", "Declined", "Timeout"]):
        fault = {"MT-Fault-ExceptionType": kind, "MT-Fault-Message": f"order {number} failed"}
        vhost.publish("orders_error", b"{}", headers=fault)
    visit(page, rabbit_deck, "orders_error", ready=3)
    press(page, "Group")
    groups = page.locator(".groups [data-row]")
    expect(groups).to_contain_text(["Timeout: order # failed", "Declined: order # failed"])
    groups.first.get_by_role("button", name="Discard…").click()
    press(page, "Preview")
    expect(page.locator("#dialog .sample")).to_be_visible()
    accept_risks(page)
    press(page, "Discard 2")
    done(page)
    expect(groups).to_have_count(1)
    expect(groups).to_contain_text("Declined")
