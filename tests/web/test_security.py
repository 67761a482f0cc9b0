import pytest


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example"}, 400),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"X-Forwarded-For": "127.0.0.9"}, 403),
    ],
)
def test_only_our_own_pages_and_plain_programs_may_post(open_deck, headers, status):
    response = open_deck().http.post("/api/v1/alerts/test", headers=headers)
    assert response.status_code == status
    assert status == 200 or response.mimetype == "application/problem+json"


def test_no_get_changes_anything(client, deck):
    client.rpush("jobs", "a")
    plan = deck.plan("discard", deck.queue("jobs"))
    for path in (f"/plans/{plan['id']}/run", f"/api/v1/plans/{plan['id']}/run"):
        assert deck.http.get(path).status_code == 405
    assert client.llen("jobs") == 1


def test_pages_allow_no_inline_or_foreign_script(open_deck):
    response = open_deck().http.get("/")
    assert "queuedeck demo" in response.text
    assert "default-src 'none'; script-src 'self';" in response.headers["Content-Security-Policy"]
    assert "unsafe" not in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"[" * 100_000, 400), (b"\xff", 400), (b" " * 3_000_000, 413)],
    ids=["deep", "binary", "large"],
)
def test_input_past_a_limit_is_refused(open_deck, body, status):
    assert open_deck().http.post("/api/v1/queues/any/browse", data=body).status_code == status


@pytest.mark.parametrize("path", ["/queues/activity", "/activity"])
def test_a_prefix_works_whether_or_not_the_proxy_strips_it(open_deck, path):
    deck = open_deck(public_url="https://ops.example/queues", password="pw")
    host = {"base_url": "https://ops.example"}
    assert deck.http.get(path, **host).location == "/queues/login?next=/queues/activity"
    cookie = deck.http.post("/queues/login", data={"password": "pw"}, **host).headers["Set-Cookie"]
    assert "Secure" in cookie
    assert "Path=/queues" in cookie
