"""Diagrams of made-up topologies: what they show, and that nothing in them collides."""

import random
import re
from itertools import combinations, pairwise

import pytest
from flask import current_app
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dashboard.model.details import AmqpDetails
from dashboard.model.queue import Figures, Queue
from dashboard.model.routing import Route, Stop
from dashboard.model.snapshot import Snapshot
from dashboard.web.diagrams.diagram import FULL, clusters, neighbourhood
from dashboard.web.diagrams.wrapping import cells, shared_ends, wrap
from dashboard.web.panels import SnapshotCache


@pytest.fixture
def drawn(open_deck):
    """Gives the topologies of some routes, each call as a broker of its own."""
    names = map(str, range(10_000))
    with open_deck().site.test_request_context():
        yield lambda routes, *words: list(clusters(snapshot_of(routes, next(names)), words))


def snapshot_of(routes, name):
    stops = {stop for route in routes for stop in (route.source, route.target)}
    own = {"broker": name, "scope": "/", "kind": "rabbitmq", "details": AmqpDetails()}
    queues = {s.id: Queue(id=s.id, name=s.name, **own) for s in stops if s.kind == "queue"}
    return Snapshot(name=name, kind="rabbitmq", state="ok", queues=queues, routes=tuple(routes))


def route(source, target, key="", **more):
    """A name that starts with x is an exchange's."""
    start, end = (Stop(n, n, "exchange" if n[0] == "x" else "queue") for n in (source, target))
    via = "binding" if start.kind == "exchange" else "dead-letter"
    return Route(scope="/", source=start, target=end, key=key, **{"via": via, **more})


def random_routes(seed):
    pick = random.Random(seed)
    exchanges = [f"x{n}" + ".long" * pick.randrange(8) for n in range(pick.randint(1, 6))]
    queues = [f"q{n}" + ".longer" * pick.randrange(8) for n in range(pick.randint(1, 30))]
    routes = [
        route(pick.choice(exchanges), queue, "key." * pick.randrange(6) + str(n))
        for queue in queues
        for n in range(pick.choice((1, 1, 1, 2, 5)))
    ]
    for queue in pick.sample(queues, len(queues) // 2):
        target = pick.choice(pick.choice((exchanges, queues)))
        routes.append(route(queue, target, pick.choice(("", "dead")), certain=pick.random() < 0.7))
    for exchange in exchanges[::2]:
        routes.append(
            route(exchange, pick.choice(exchanges), via=pick.choice(("binding", "alternate")))
        )
    return routes


def names(drawing):
    return [tile.member.stop.name for shape in drawing.picture.boxes for tile in shape.tiles]


def bounds(shape):
    return shape.x, shape.y, shape.x + shape.width, shape.y + shape.height


def meet(one, other):
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def pieces(path):
    for stroke in path.split("M")[1:]:
        points = [(int(x), int(y)) for x, y in re.findall(r"(-?\d+) (-?\d+)", stroke)]
        for (x1, y1), (x2, y2) in pairwise(points):
            yield min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def test_nothing_collides_and_the_parts_show_every_route(drawn):
    for seed in range(60):
        routes, shown = random_routes(seed), set()
        for cluster in drawn(routes):
            for drawing in map(cluster.draw, cluster.parts(FULL)):
                picture = drawing.picture
                labels = [each.label for each in picture.arrows if each.label.lines]
                areas = [bounds(each) for each in (*picture.boxes, *labels)]
                lines = [piece for each in picture.arrows for piece in pieces(each.path)]
                assert not any(meet(*pair) for pair in combinations(areas, 2)), seed
                assert not any(meet(line, area) for line in lines for area in areas), seed
                for left, top, right, bottom in (*areas, *lines):
                    assert 0 <= left <= right <= picture.width, seed
                    assert 0 <= top <= bottom <= picture.height, seed
                assert steps_in(drawing.outline) == len(picture.arrows), seed
                shown |= {
                    (start.stop.id, end.stop.id)
                    for each in picture.arrows
                    for start in each.arrow.source.members
                    for end in each.arrow.target.members
                }
        real = {(r.source.id, r.target.id) for r in routes if r.source != r.target}
        assert shown <= real, seed
        assert {pair for pair in real - shown if "q" in (pair[0][0], pair[1][0])} == set(), seed


def steps_in(outline):
    return sum((step.arrow is not None) + steps_in(step.steps) for step in outline)


def test_a_thousand_queues_on_one_exchange_share_a_box(drawn):
    routes = [route("xevents", f"q{n:03}") for n in range(1000)]
    (everything,) = drawn(routes)
    assert [each.box.heading for each in everything.draw().picture.boxes][1] == "24 of 1,000 queues"
    listed = [name for part in everything.parts(FULL) for name in names(everything.draw(part))[1:]]
    assert listed == [each.target.name for each in routes]
    assert names(drawn(routes, "q777")[0].draw()) == ["xevents", "q777"]


def test_the_filter_keeps_the_paths_of_every_match(drawn):
    routes = [route("q.retry", "q.work"), route("q.work", "q.retry"), route("xin", "q.work")]
    assert sorted(names(drawn(routes, "q.")[0].draw())) == ["q.retry", "q.work", "xin"]
    routes = [route(f"x{n}", "q.audit", f"key{n}") for n in range(15)]
    assert len(names(drawn(routes, "audit")[0].draw())) == 16


def test_a_queue_s_own_diagram_counts_the_neighbours_that_it_leaves_out(drawn):
    snapshot = snapshot_of([route(f"x{n}", "q.audit", f"key{n}") for n in range(50)], "own")
    drawing = neighbourhood(snapshot, snapshot.queues["q.audit"])
    assert 0 < drawing.left_out == 51 - len(names(drawing))


def test_a_loop_is_marked_whichever_of_many_queues_is_asked_for(drawn):
    routes = [route("xretry", "q.wait"), route("q.wait", "xwork", ttl_ms=5000, certain=False)]
    for n in range(100):
        routes += (
            route("xwork", f"q{n:02}", str(n)),
            route(f"x{n}", f"q{n:02}"),
            route(f"q{n:02}", "q.wait"),
        )
    arrows = [each.arrow for each in drawn(routes, "q77")[0].draw().picture.arrows]
    assert {
        (each.source.title, each.target.title): str(each.caption) for each in arrows if each.in_loop
    } == {
        ("xwork", "q77"): "key 77",
        ("q77", "q.wait"): "dead letters",
        ("q.wait", "xwork"): "↺ loops back, after 5 s, uncertain",
    }


def test_the_ways_back_from_a_shared_delay_queue_are_one_arrow(drawn):
    routes = [route("xretry", "q.wait")]
    for name in (f"q{n:02}" for n in range(20)):
        routes += route(name, "q.wait"), route("q.wait", name, ttl_ms=5000, certain=False)
    arrows = [each.arrow for each in drawn(routes)[0].draw().picture.arrows]
    (back,) = (each for each in arrows if each.is_back)
    assert (back.source.title, len(back.target.members)) == ("q.wait", 20)
    assert str(back.caption) == "↺ loops back, after 5 s, uncertain"


def test_a_diagram_follows_its_broker_s_figures_and_routes(drawn):
    def shown(routes, ready):
        snapshot = snapshot_of(routes, "changing")
        queues = {
            key: replace(q, figures=Figures(ready=ready)) for key, q in snapshot.queues.items()
        }
        current_app.extensions["snapshot cache"] = SnapshotCache()
        tiles = neighbourhood(replace(snapshot, queues=queues), queues["q"]).picture.boxes[-1].tiles
        return tiles[0].member.stop.name, tiles[0].member.row.queue.figures.ready

    assert shown([route("x", "q")], 1) == ("q", 1)
    assert shown([route("x", "q")], 2) == ("q", 2)
    assert shown([route("x", "q"), route("q", "q.dead")], 3) == ("q.dead", 3)


@given(st.text("ab.-_: 订单é", min_size=1, max_size=120), st.integers(8, 48))
def test_wrapping_keeps_every_character(name, width):
    lines = wrap(name, width)
    assert "".join(lines) == name
    assert max(cells(line.rstrip(" ")) for line in lines) <= width + 2


def test_what_tells_related_names_apart_stands_out():
    given = ["com.acme.eu.mail.v2", "com.acme.us.mail.v2", "other", "job-1", "job-1-retry"]
    ends = zip(given, shared_ends(given), strict=True)
    own = [name[start : len(name) - end] for name, (start, end) in ends]
    assert own == ["eu", "us", "other", "1", "1-retry"]
