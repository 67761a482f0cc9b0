import base64
import re

import pytest
from werkzeug.security import generate_password_hash

from tests.support.streams import strand

ROLES = ("viewer", "reader", "operator")
OPEN = {"static", "health", "login"}
FIGURES = {
    *("overview.page", "queue.page", "routes.page", "activity.page", "findings.manual"),
    *(
        "plans.job",
        "metrics.metrics",
        "logout",
        "api.queues",
        "api.summary",
        "api.queue",
        "api.history",
    ),
    *("api.job", "api.activity", "api.findings", "api.routes", "api.report", "api.openapi"),
    *("incidents.index", "incidents.page", "api.incidents", "api.incident", "api.timeline"),
    *("workers.page", "api.workers", "api.backlog", "jump.destinations"),
    *("lab.index", "lab.compare", "lab.scenario"),
}
MESSAGES = {
    "messages.table",
    "messages.groups",
    "messages.export",
    "api.browse",
    "api.group",
    "api.export",
    *("messages.groups_as_csv", "api.groups_as_csv", "search.page", "search.start"),
    *("search.progress", "api.start_search", "api.search", "api.stop_search", "api.search_as_csv"),
}
TOKENS = {role: {"role": role, "token": f"{role}-token-0123456789"} for role in ROLES}


def basic(name, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()}


def bearer(role):
    return {"Authorization": f"Bearer {TOKENS[role]['token']}"}


@pytest.fixture
def team(client, redis_server, open_deck):
    from dashboard.demo.pages import lab_pages

    strand(client, 1, customer="payload-text")
    users = {
        "sam": {
            "role": "reader",
            "password_hash": generate_password_hash("pässword", "pbkdf2:sha256:9"),
        }
    }
    deck = open_deck(
        redis_server.url, users=users, tokens=TOKENS, lab=lambda services: lab_pages(None, services)
    )
    deck.headers = bearer("operator")
    return deck


def test_a_viewer_can_jump_by_name_but_is_offered_no_search(team):
    team.queue("orders")
    asked = bearer("viewer") | {"HX-Request": "true"}
    assert "/q/" in team.http.get("/jump?to=ord", headers=asked).text
    assert "/search" not in team.http.get("/jump?to=ord", headers=asked).text
    assert "/search" not in team.http.get("/jump?to=payload", headers=bearer("viewer")).location
    assert "/search" in team.http.get("/jump?to=payload", headers=bearer("reader")).location


def test_every_route_with_every_role(team):
    """A route that is not listed above must need an operator."""
    queue_id = team.queue("orders")["id"]
    for rule in team.site.url_map.iter_rules():
        if not rule.endpoint.startswith("static"):
            team.site.view_functions[rule.endpoint] = _stand_in(
                team.site.view_functions[rule.endpoint]
            )
        path = re.sub(r"<any[^>]*>", "claim", rule.rule)
        path = re.sub(r"<[^>]*>", queue_id, path)
        needed = (
            0
            if rule.endpoint in OPEN
            else 1
            if rule.endpoint in FIGURES
            else 2
            if rule.endpoint in MESSAGES
            else 3
        )
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            for rank, headers in enumerate([{}, *map(bearer, ROLES)]):
                status = team.http.open(path, method=method, headers=headers).status_code
                refusals = (401, 303) if rank == 0 else (403,)
                assert (status in refusals) == (rank < needed), (
                    rule.endpoint,
                    method,
                    rank,
                    status,
                )


def _stand_in(view):
    def reached(**_):
        return "reached"

    reached.__dict__.update(vars(view))
    return reached


def test_a_route_that_names_no_role_is_closed(team):
    team.site.add_url_rule("/new", view_func=lambda: "open")
    assert team.http.get("/new", headers=bearer("operator")).status_code == 403


def test_a_viewer_sees_no_payload_and_no_button(team):
    queue = team.queue("orders")
    job = team.do("discard", queue, match="payload-text")
    paths = (
        "/",
        f"/q/{queue['id']}",
        "/activity",
        f"/jobs/{job['id']}",
        "/api/v1/activity",
        "/api/v1/report",
    )
    seen = "".join(team.http.get(path, headers=bearer("viewer")).text for path in paths)
    assert "orders" in seen
    assert "payload-text" not in seen
    assert "hx-post" not in seen


def test_a_login_lasts_until_logout_and_goes_only_to_our_own_pages(team):
    http, form = team.http, {"username": "sam", "password": "pässword"}
    assert http.get("/routes?q=a").location == "/login?next=/routes?q%3Da"
    assert http.get("/", headers={"HX-Request": "true"}).headers["HX-Redirect"].startswith("/login")
    assert http.post("/login", data=form | {"password": "wrong"}).status_code == 401
    assert http.post("/login?next=//evil.example", data=form).location == "/"
    assert http.get("/").status_code == 200
    cookie = http.get_cookie(team.site.config["SESSION_COOKIE_NAME"])
    assert (cookie.http_only, cookie.same_site) == (True, "Lax")
    http.post("/logout")
    http.set_cookie(cookie.key, cookie.value)
    assert http.get("/").status_code == 303


def test_login_attempts_are_limited(team):
    def status(password):
        return team.http.get("/api/v1/queues", headers=basic("sam", password)).status_code

    assert [status("pässword"), *(status("guess") for _ in range(6)), status("pässword")] == [
        200,
        *[401] * 5,
        429,
        429,
    ]
    assert team.call("GET", "/queues")[0] == 200


def test_a_user_header_is_believed_only_from_a_trusted_proxy(open_deck, redis_server):
    proxy = {"user_header": "X-Remote-User", "trusted": ["127.0.0.2"]}
    deck = open_deck(redis_server.url, proxy=proxy, users={"kim": {"role": "operator"}})

    def status(name, source):
        sender = {"headers": {"X-Remote-User": name}, "environ_base": {"REMOTE_ADDR": source}}
        return deck.http.post("/api/v1/alerts/test", **sender).status_code

    assert [
        status("kim", "127.0.0.2"),
        status("guest", "127.0.0.2"),
        status("kim", "127.0.0.1"),
    ] == [200, 403, 401]
    assert deck.http.get("/api/v1/queues", headers=basic("kim", "")).status_code == 401


@pytest.mark.parametrize("whole", [True, False])
def test_read_only_refuses_changes_and_looks_and_hides_buttons(
    client, redis_server, vhost, open_deck, whole
):
    strand(client, 1)
    vhost.declare("work")
    brokers = {
        name: {"url": url, "read_only": not whole}
        for name, url in (("main", redis_server.url), ("rabbit", vhost.url))
    }
    deck = open_deck(brokers=brokers, read_only=whole)
    stream, rabbit = deck.queue("orders"), deck.queue("work")
    assert deck.refused("requeue", stream, 403)["code"] == "read-only"
    assert deck.call("POST", f"/queues/{rabbit['id']}/browse")[0] == 403
    assert deck.call("POST", f"/queues/{rabbit['id']}/export")[0] == 403
    assert len(deck.browse(stream)) == 1
    pages = "".join(deck.http.get(f"/q/{each['id']}").text for each in (stream, rabbit))
    assert not re.search(r"Publish…|Rescue|Requeue…|Discard…|>Look<", pages)
