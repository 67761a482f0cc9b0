import random
from array import array
from contextlib import closing

from dashboard.model.details import ListDetails
from dashboard.model.names import stable_id
from dashboard.model.queue import Figures, Queue
from dashboard.monitor.history import History
from dashboard.store.database import FILE_NAME, Database
from dashboard.store.history import KEPT_HOURS, HistoryStore

START = 1_800_000_000  # on the hour


def play(history, seconds, ready, name="q"):
    for second in seconds:
        queue = Queue(
            id=name,
            broker="main",
            scope="0",
            name=name,
            kind="list",
            figures=Figures(ready=ready(second)),
            details=ListDetails(),
        )
        history.record({name: queue}, START + second)
        history.save(START + second)


def test_a_gap_and_an_unknown_figure_are_not_zero(database):
    history = History("main", HistoryStore(database), 2)
    play(
        history,
        [*range(0, 10, 2), *range(30, 50, 2)],
        lambda t: None if t >= 45 else 0 if t < 10 else 7,
    )
    series = history.series("q", 48, START + 48)
    assert series.ready == [0, 0, None, None, None, None, 7, 7, 7, None]
    assert set(series.in_flight) == {None}


def test_nothing_is_drawn_before_watching_began(database):
    history = History("main", HistoryStore(database), 2)
    play(history, range(30, 70, 2), lambda t: t)
    assert history.series("q", 68, START + 68).ready[:8] == [*[None] * 6, 34, 38]


def test_a_long_interval_leaves_no_false_gap(database):
    history = History("main", HistoryStore(database), 30)
    play(history, range(0, 91, 30), lambda t: 1)
    assert set(history.recent("q", 90, START + 90)) == {1}


def test_each_minutes_peak_outlives_a_restart(database):
    play(History("main", HistoryStore(database), 2), range(0, 182, 2), lambda t: t)
    later = History("main", HistoryStore(database), 2)
    assert later.series("q", 3600, START + 3600).ready[:5] == [58, 118, 178, None, None]
    assert max(filter(None, later.series("q", 7 * 86_400, START + 3600).ready)) == 178
    assert later.series("q", 900, START + 900).ready[11:13] == [58, 118]


def test_a_new_queue_does_not_inherit_a_deleted_ones_figures(database):
    history = History("main", HistoryStore(database), 2)
    play(history, range(0, 20, 2), lambda t: 99, "old")
    play(history, range(20, 1000, 2), lambda t: 1, "other")
    play(history, [1000], lambda t: 2, "new")
    assert set(history.recent("new", 900, START + 1000)) == {None, 2}


def test_a_week_is_kept_and_no_more(database):
    store, hour = HistoryStore(database), START // 3600
    for each in (hour, hour + 1, hour + KEPT_HOURS + 1):
        store.write_minute("main", each * 60, {"q": array("f", [1, 1])})
    assert sorted(store.read("main", "q", START, START + 8 * 86_400)) == [
        hour + 1,
        hour + KEPT_HOURS + 1,
    ]


def test_a_week_of_ten_thousand_restless_queues_fits_in_a_gigabyte(tmp_path):
    chance, ids = random.Random(1), [stable_id(str(n)) for n in range(2000)]
    with closing(Database(tmp_path)) as database:
        store = HistoryStore(database)
        for minute in range(60):
            figures = {
                each: array("f", [chance.randrange(10**6), chance.randrange(10**4)]) for each in ids
            }
            store.write_minute("main", START // 60 + minute, figures)
        with database.transaction() as sql:
            sql.execute("VACUUM")
    assert (tmp_path / FILE_NAME).stat().st_size * 5 * KEPT_HOURS < 1e9
