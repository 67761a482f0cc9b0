import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.streams import add, owners, read, strand
from tests.support.waiting import wait_for


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def visit(page, deck, name, **figures):
    page.goto(f"{deck.serve()}/q/{deck.queue(name, **figures)['id']}")


def done(page):
    expect(page.locator("#job .state")).to_have_text("done", timeout=90_000)


def test_a_rescue_takes_two_clicks_and_says_that_it_worked(client, deck, page):
    strand(client, 512)
    page.goto(deck.serve())
    expect(page).to_have_title("(1 critical) Queuedeck")
    press(page, "Rescue 512…")
    press(page, "Requeue 512")
    done(page)
    client.xack("orders", "billing", *read(client, 512, "peer"))
    expect(page.locator("#follow-up")).to_have_text("512 requeued; 512 acknowledged.")
    press(page, "Close")
    expect(page).to_have_title("Queuedeck")
    press(page, "Copy report")
    expect(page.locator("#toast")).to_contain_text("clipboard")
    assert "Requeue 512 messages from dead" in page.evaluate("navigator.clipboard.readText()")


def test_ticked_rows_are_claimed_once_their_risk_is_accepted(client, deck, page):
    strand(client, 5, idle_ms=0)
    visit(page, deck, "orders", in_flight=5)
    for number in (1, 3):
        page.get_by_label(f"Tick message {number}").check()
    press(page, "Claim…")
    page.get_by_label("Give them to").select_option("peer")
    press(page, "Preview")
    press(page, "Claim 2")
    assert owners(client) == {"dead": 5}
    page.get_by_label("may still be working").check()
    press(page, "Claim 2")
    done(page)
    assert owners(client) == {"dead": 3, "peer": 2}
    expect(page.locator("td.owner", has_text="peer")).to_have_count(2)


def test_publishing_by_name_and_tailing(client, deck, page):
    page.goto(deck.serve())
    press(page, "Publish…")
    page.locator("[name=place]").select_option(label="channel on main · 0")
    page.get_by_label("Called", exact=True).fill("news")
    expect(page.get_by_label("Priority")).to_be_hidden()
    press(page, "Publish")
    expect(page.locator("#job-detail")).to_contain_text("nobody was listening")
    press(page, "Close")
    page.get_by_role("link", name="news").click()
    press(page, "Start tail")
    expect(page.locator("#results")).to_contain_text("Listening")
    client.publish("news", "<b>hello</b>")
    expect(page.locator(".payload summary")).to_have_text("<b>hello</b>")
    expect(page.locator(".tail time")).to_have_text(re.compile(r"\d:\d\d:\d\d\s[AP]M$"))
    press(page, "Stop")
    expect(page.locator("#results")).to_contain_text("Stopped")


def test_edit_then_group_discard_and_restore(client, deck, page):
    client.rpush(
        "jobs", *(json.dumps({"id": n, "retry": n % 2, "token": "real"}) for n in range(6))
    )
    visit(page, deck, "jobs", length=6)
    page.locator(".payload summary").first.click()
    press(page, "Edit and requeue…")
    editor = page.locator("textarea")
    editor.fill(editor.input_value().replace('"id": 0', '"id": 99'))
    page.get_by_label("To the tail of jobs").check()
    page.get_by_label("Which end").select_option("right")
    press(page, "Preview")
    expect(page.locator(".diff .added")).to_contain_text("99")
    press(page, "Requeue 1")
    done(page)
    assert json.loads(client.lindex("jobs", -1)) == {"id": 99, "retry": 0, "token": "real"}
    press(page, "Close")
    page.get_by_label("Field to group by").fill("retry")
    page.keyboard.press("Enter")
    page.locator("#results tr", has_text="1").first.get_by_role("button", name="Discard…").click()
    press(page, "Preview")
    press(page, "Discard 3")
    done(page)
    assert {json.loads(each)["retry"] for each in client.lrange("jobs", 0, -1)} == {0}
    page.locator("dialog").get_by_role("button", name="Restore 3…").click()
    press(page, "Restore 3")
    wait_for(lambda: client.llen("jobs") == 6)


def test_an_export_is_published_again_from_its_file(client, deck, page, tmp_path):
    add(client, 3, token="real")
    visit(page, deck, "orders", length=3)
    with page.expect_download() as download:
        press(page, "Export unmasked")
    press(page, "Publish…")
    page.get_by_label("JSON Lines file").set_input_files(download.value.path())
    press(page, "Publish")
    press(page, "Publish 3")
    done(page)
    assert [fields[b"token"] for _, fields in client.xrange("orders")] == [b"real"] * 6


def test_a_refusal_is_shown_in_the_dialog(client, deck, page):
    client.rpush("jobs", "a")
    client.set("text", "x")
    visit(page, deck, "jobs")
    press(page, "Requeue…")
    page.get_by_label("Target queue").fill("text")
    press(page, "Preview")
    expect(page.locator("dialog .error")).to_have_text("text is a string, not a list.")
    page.errors.clear()  # the browser logs the 409


@pytest.mark.long
def test_thirty_of_fifty_thousand_dead_letters_are_found_and_replayed(vhost, rabbit_deck, page):
    vhost.declare("dead")
    vhost.declare("work", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    orders = (4711 if n % 1666 == 1000 else 10_000 + n for n in range(50_000))
    died = {"x-death": [{"queue": "work", "reason": "rejected", "routing-keys": ["work"]}]}
    vhost.publish(
        "dead", *(b'{"order": {"id": %d}}' % n for n in orders), headers=died, delivery_mode=1
    )
    broken, handled = [True], []

    def handle(channel, method, _, body):
        if broken:
            channel.basic_reject(method.delivery_tag, requeue=False)
        else:
            handled.append(body)
            channel.basic_ack(method.delivery_tag)

    def replay():
        press(page, "Requeue…")
        press(page, "Preview")
        page.get_by_role("button", name="Requeue 30", exact=True).click(timeout=90_000)

    vhost.connect().channel().basic_consume("work", handle)
    rabbit_deck.queue("dead", ready=50_000, role="dead-letter")
    visit(page, rabbit_deck, "dead")
    page.get_by_label("Search", exact=True).fill("order.id=4711")
    page.keyboard.press("Enter")
    expect(page.locator("#results")).to_contain_text(
        "30 matches in 50,000 searched.", timeout=90_000
    )
    replay()
    expect(page.locator("#job-detail")).to_contain_text("they bounced", timeout=90_000)
    press(page, "Close")
    broken.clear()
    replay()
    done(page)
    expect(page.locator("#follow-up")).to_have_text("30 requeued; 30 acknowledged.", timeout=30_000)
    assert (handled, vhost.depth("dead")) == ([b'{"order": {"id": 4711}}'] * 30, 49_970)
