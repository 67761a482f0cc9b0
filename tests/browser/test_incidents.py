from playwright.sync_api import expect

from tests.support.browser import serious_violations
from tests.support.streams import read, strand


def test_an_incident_from_its_card_to_its_report(client, redis_server, open_deck, page):
    strand(client, 7)
    page.goto(open_deck(redis_server.url, stale_after=30).serve())
    card = page.locator(".incident")
    card.get_by_role("button", name="I am on it").press("Enter")
    expect(card).to_contain_text("local is on it")
    expect(card.get_by_role("link").first).to_be_focused()  # as the button has gone
    card.get_by_role("button", name="Note…").click()
    page.locator("dialog textarea").fill("<i>Out of memory</i>\nRolling back")
    page.get_by_role("button", name="Add note").click()
    expect(card).to_contain_text("<i>Out of memory</i>")

    card.get_by_role("link", name="Timeline").click()
    card.get_by_role("button", name="Rescue 7…").click()
    page.get_by_role("button", name="Requeue 7").click()
    page.get_by_role("button", name="Close", exact=True).click()
    expect(card).to_contain_text("it is not over")
    client.xack("orders", "billing", *read(client, 7))
    expect(card).to_contain_text("7 messages were acknowledged")
    expect(page.locator(".timeline li").last).to_contain_text("Ended as resolved")
    expect(page.locator(".plot canvas")).to_be_visible()
    assert serious_violations(page) == []

    page.get_by_role("button", name="Copy report").click()
    expect(page.get_by_role("status")).to_contain_text("clipboard")
    assert "Rolling back" in page.evaluate("navigator.clipboard.readText()")
    page.get_by_role("link", name="Incidents").click()
    expect(page.locator("tbody tr")).to_contain_text(["resolved"])
    page.get_by_label("From").fill("2 h ago")
    page.get_by_label("To", exact=True).fill("1 h ago")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_text("No incident was open in this range")).to_be_visible()
