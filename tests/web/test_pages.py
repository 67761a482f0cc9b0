import re

import pytest

from dashboard.model.errors import BadRequest
from dashboard.web.pages.selection import selected
from tests.support.streams import add


def names(page):
    return re.findall(r'<td class="name"><a [^>]*>([^<]*)', page.text)


def test_filter_sort_and_page_are_in_the_address(client, redis_server, open_deck):
    for number in range(150):
        client.rpush(f"list{number:03}", *"x" * (number + 1))
    deck = open_deck(redis_server.url)
    assert len(names(deck.http.get("/"))) == 100
    assert names(deck.http.get("/?page=2"))[0] == "list100"
    assert names(deck.http.get("/?q=LIST+14&sort=waiting"))[:2] == ["list149", "list148"]
    assert names(deck.http.get("/?page=-3&sort=nonsense"))[0] == "list000"
    page = deck.ok("GET", "/queues?q=list01&limit=4")
    rest = deck.ok("GET", f"/queues?q=list01&cursor={page['next']}")
    assert (len(page["queues"]), len(rest["queues"]), rest["next"]) == (4, 6, None)


def test_a_table_that_starts_at_an_id_never_acts_on_what_it_hides(client, deck):
    ids = add(client, 10)
    path, form = f"/q/{deck.queue('orders', length=10)['id']}", {"start": ids[8]}
    assert deck.http.post(f"{path}/discard", data=form).status_code == 400
    assert deck.http.post(f"{path}/export", data=form).text.count("\n") == 2


def test_a_panel_answers_204_until_there_is_a_new_snapshot(redis_server, open_deck):
    deck = open_deck(redis_server.url, interval=3600)
    first = deck.http.get("/", headers={"HX-Request": "true"})
    again = {"HX-Request": "true", "X-Seen": first.headers["X-Version"]}
    assert "<html" not in first.text
    assert "No verdict yet" in first.text
    assert deck.http.get("/", headers=again).status_code == 204
    deck.services.monitor.poller("main").poll()
    assert deck.http.get("/", headers=again).status_code == 200


def start_read_from(deck, typed, zone):
    form = {"method": "POST", "data": {"start": typed}, "headers": {"X-Time-Zone": zone}}
    with deck.site.test_request_context(**form):
        return selected(ticked=False)["start"]


@pytest.mark.parametrize(
    ("typed", "position"),
    [
        (" 17-0 ", "17-0"),
        ("2027-01-01 01:00", "1798761600000"),
        ("2027-01-01T00:00:00Z", "1798761600000"),
    ],
)
def test_a_typed_time_is_on_the_browsers_clock(open_deck, typed, position):
    assert start_read_from(open_deck(), typed, "Europe/Berlin") == position


@pytest.mark.parametrize(
    ("typed", "zone"),
    [
        ("2027-03-28 02:30", "Europe/Berlin"),
        ("2027-10-31 02:30", "Europe/Berlin"),
        ("2027-01-01 01:00", "Nowhere/Known"),
        ("2027-01-01 01:00", ""),
    ],
)
def test_a_time_without_one_meaning_needs_its_offset(open_deck, typed, zone):
    deck = open_deck()
    with pytest.raises(BadRequest, match="offset"):
        start_read_from(deck, typed, zone)
    assert start_read_from(deck, f"{typed}+01:00", zone).isdecimal()
