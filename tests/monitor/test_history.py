import random
import zlib
from array import array
from contextlib import closing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from dashboard.model.past import KEPT, MINUTE, STEP, STEPS_KEPT, SUMMARY, Gap, Peak
from dashboard.model.snapshot import Trend
from dashboard.monitor.past import series as lines
from dashboard.monitor.past.snapshots import last_snapshot, snapshot_at
from dashboard.store import blocks
from dashboard.store.database import Database
from tests.support.past import BLANK, play, queue, restless, snapshot_of

START = 1_800_000_000  # on the hour
ID = queue("q").id


def run(database, seconds, ready, **options):
    """Of the list `q`. Times are from the start."""
    times = [START + each for each in seconds]
    return play(database, times, lambda at: [queue("q", ready=ready(at - START))], **options)


def series(history, since, until, now=None, queue_id=ID, group=None):
    now = START + (until if now is None else now)
    return lines.series(history, queue_id, START + since, START + until, now, group)


def recalled(history, at, now):
    found = snapshot_at(history, BLANK, START + at, START + now)
    return found and found.snapshot


def peak(line):
    return max(each for each in line if each is not None)


def test_a_gap_and_an_unknown_figure_are_not_zero(database):
    seconds = [*range(0, 10, 2), *range(30, 50, 2)]
    history = run(database, seconds, lambda t: None if t >= 45 else 0 if t < 10 else 7)
    found = series(history, 0, 48)
    assert found.ready == [0, 0, None, None, None, None, 7, 7, 7, None]
    assert set(found.in_flight) == {None}
    assert history.recent(ID, 48, START + 48) == found.ready


def test_nothing_is_drawn_before_watching_began(database):
    history = run(database, range(30, 70, 2), lambda t: t)
    assert series(history, 0, 68).ready[:8] == [*[None] * 6, 34, 38]


def test_a_long_interval_leaves_no_false_gap(database):
    history = run(database, range(0, 91, 30), lambda t: t, interval=30)
    assert series(history, 0, 90).ready == [*[0] * 6, *[30] * 6, *[60] * 6, 90]
    assert None not in history.recent(ID, 90, START + 90)
    assert recalled(history, 47, 100).queues[ID].figures.ready == 30


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_spike_of_one_poll_outlives_a_restart_within_its_step(database, is_killed):
    run(database, range(123), lambda t: 9000 if t == 121 else 3, is_killed=is_killed)
    history = run(database, range(124, 1500, 2), lambda t: 4)
    for since, now in ((0, 900), (0, 3600), (0, 7200), (-80_000, 6400), (-KEPT + 9000, 9000)):
        assert peak(series(history, since, now).ready) == 9000
    assert recalled(history, 121, 1500).queues[ID].figures.ready == 9000


def test_steps_last_an_hour_and_minutes_a_week(database):
    history = run(database, range(0, 4400, 10), lambda t: t, interval=10)
    assert series(history, 800, 4400).ready[:4] == [800, 800, 810, 810]
    assert series(history, 0, 300, now=4400).ready == [50, 110, 170, 230, 290, 350]
    assert [recalled(history, t, 4400).queues[ID].figures.ready for t in (70, 910)] == [110, 910]

    later = KEPT + 1800
    history = run(database, range(later, later + 600, 5), lambda t: 1)
    assert history.store.starts(MINUTE, 0, START + later)[0] == START + 1500
    assert history.store.starts(STEP, 0, START + later) == []
    ((orphans,),) = database.rows(
        "SELECT count(*) FROM history_blocks WHERE start < ?", START + 1500
    )
    assert orphans == 0


def test_minutes_are_made_of_steps_that_a_kill_left_long_ago(database):
    run(database, range(0, 30, 2), lambda t: 500 if t == 10 else 1, is_killed=True)
    history = run(database, range(90_000, 90_020, 2), lambda t: 1)
    assert recalled(history, 10, 90_020).queues[ID].figures.ready == 500
    assert peak(series(history, -100_000, 90_020).ready) == 500


@pytest.mark.parametrize("seconds", [900, 3600, 7200, 86_400, KEPT])
def test_an_outage_of_88_seconds_and_the_spike_beside_it_show_at_every_zoom(database, seconds):
    def poll(at):
        return None if 7216 < at - START < 7304 else [queue("q", ready=50 if at == spike else 5)]

    spike = START + 7212
    times = [*range(START, START + 7200, 20), *range(START + 7200, START + 7320, 2)]
    play(database, times, poll, interval=20)
    history = run(database, range(7322, 7800, 20), lambda t: 5, interval=20)
    found = series(history, 7800 - seconds, 7800)
    watched = [
        value for at, value in zip(found.at, found.ready, strict=True) if 0 <= at - START < 7780
    ]
    assert None in watched
    assert peak(watched) == 50
    assert history.spans.gaps(START, START + 7800) == [
        Gap(START + 7216, START + 7304, "unreachable")
    ]


def test_an_outage_is_recalled_as_stale_and_a_pause_not_at_all(database):
    times = range(START, START + 60, 2)
    play(database, times, lambda at: [queue("q", ready=at - START)] if at < START + 20 else None)
    history = run(database, range(200, 220, 2), lambda t: 1)
    down = recalled(history, 40, 220)
    assert (down.state, down.stale, down.error) == ("unreachable", True, "Connection refused.")
    assert (down.polled_at, down.queues[ID].figures.ready) == (START + 18, 18)
    assert recalled(history, 100, 220) is None
    assert [gap.reason for gap in history.spans.gaps(0, START + 220)] == [
        "unreachable",
        "not-watching",
    ]


@pytest.mark.parametrize("now", [100, 5000])
def test_every_figure_comes_back(database, now):
    figures = {"ready": 2**33 + 1, "length": 2**34, "in_flight": 0, "consumers": 3}
    groups = {"a": (None, 0), "b": (123_456_789, 7)}
    stream = queue(
        "s", "stream", groups, ready_exact=False, oldest_pending_at=START - 900, **figures
    )
    log = queue("log", "stream", length=40)
    trend = Trend(in_rate=12.3, out_rate=0, net_rate=-0.5)
    history = play(
        database,
        [*range(START, START + 60, 2), START + now],
        lambda at: snapshot_of([stream, log], {stream.id: trend}),
    )
    found = recalled(history, 59, now)
    again = found.queues[stream.id]
    assert again.figures.oldest_pending_at == pytest.approx(START - 900, abs=958 * 0.008)
    assert replace(again.figures, oldest_pending_at=START - 900) == stream.figures
    assert [(g.name, g.lag, g.pending) for g in again.groups] == [
        (g, *v) for g, v in groups.items()
    ]
    assert found.queues[log.id] == log
    rates = found.trends[stream.id]
    assert (rates.in_rate, rates.out_rate) == (pytest.approx(12.3, rel=0.008), 0)
    assert rates.outlook == "clearing"
    assert peak(series(history, 0, now, queue_id=stream.id, group="b").ready) == 123_456_789


def test_a_queue_is_recalled_as_it_was_described_then(database):
    def poll(at):
        return [replace(queue("q", ready=1), role="work" if at < START + 20 else "dead-letter")]

    history = play(database, range(START, START + 40, 2), poll)
    assert [recalled(history, t, 40).queues[ID].role for t in (10, 30)] == ["work", "dead-letter"]
    assert set(series(history, 0, 39).ready) == {1}


def test_queues_and_groups_that_come_and_go_keep_their_own_figures(database):
    """Slots are used again, across restarts too, and nothing is inherited with one."""
    chance, truth = random.Random(3), {}

    def poll(at):
        turn = (at - START) // 300
        names = [f"q{n}" for n in range(turn, turn + 3)] + ["back"] * (turn % 9 == 0)
        queues = [queue(name, ready=chance.randrange(1000)) for name in names]
        queues.append(queue("s", "stream", {f"g{turn}": (turn, 0)}, ready=turn))
        truth[at] = {each.id: each for each in queues}
        return queues

    for first in range(START, START + 9000, 3000):
        history = play(database, range(first, first + 3000, 60), poll, interval=60)
    ((slots,),) = database.rows("SELECT count(DISTINCT slot) FROM history_slots")
    assert slots < 30
    for at in list(truth)[2::5]:
        found = recalled(history, at - START, 9000).queues
        assert {i: q.figures for i, q in found.items()} == {
            i: q.figures for i, q in truth[at].items()
        }
        assert [g.name for g in found[queue("s", "stream").id].groups] == [
            f"g{(at - START) // 300}"
        ]
    ids = {each for queues in truth.values() for each in queues}
    peaks = lines.peaks(history, ids, START - 86_400, START + 9000, START + 9000)
    for each in ids:
        most, at = max((q[each].figures.ready, -at) for at, q in truth.items() if each in q)
        assert peaks[each] == Peak(most, -at, None)


def test_a_peak_is_of_its_range_alone(database):
    history = run(database, range(0, 2000, 5), lambda t: {95: 900, 700: 80, 1910: 900}.get(t, 1))
    found = lines.peaks(history, [ID, "other"], START + 100, START + 1905, START + 2000)
    assert found == {ID: Peak(80, START + 660, None)}


def test_the_last_figures_are_the_last_and_not_the_peak(database):
    history = run(database, range(4), lambda t: 1000 if t < 3 else 2, is_killed=True)
    last = last_snapshot(history.store, BLANK)
    assert (last.polled_at, last.queues[ID].figures.ready) == (START + 3, 2)


def test_a_large_broker_that_is_killed_loses_only_its_last_step(database):
    def poll(at):
        return [queue(f"q{n}", ready=at - START) for n in range(1100)]

    history = play(database, range(START, START + 14, 2), poll, is_killed=True)
    assert {q.figures.ready for q in last_snapshot(history.store, BLANK).queues.values()} == {8}
    assert len(last_snapshot(history.store, BLANK).queues) == 1100


def test_recording_goes_on_when_the_clock_is_set_back(database):
    history = run(database, [*range(5000, 5100, 2), *range(0, 200, 2)], lambda t: t)
    assert series(history, 0, 10, now=200).ready == [4, 8, 14]
    assert recalled(history, 100, 200).queues[ID].figures.ready == 104


def test_recording_goes_on_after_the_disk_was_full(database):
    def poll(at):
        with database.transaction() as sql:
            sql.execute(f"PRAGMA query_only = {at < START + 70}")
        return [queue("q", ready=7)]

    history = play(database, range(START, START + 130, 2), poll)
    assert recalled(history, 100, 130).queues[ID].figures.ready == 7
    assert series(history, 0, 129).ready == [*[None] * 13, *[7] * 13]


def test_history_of_the_first_schema_is_read_until_it_is_a_week_old(database):
    hour = array("f", [-1] * 120)
    hour[20:24] = array("f", [40, -1, 700, 2])
    block = zlib.compress(msgspec.msgpack.encode({ID: bytes(hour)}))
    row = ("main", START // 3600, zlib.crc32(ID.encode()) % 128, block)
    database.try_write("INSERT INTO history VALUES (?, ?, ?, ?)", [row])
    history = run(database, range(720, 800, 2), lambda t: 5)
    assert series(history, 540, 799).ready == [None, 40, 700, 5, 5]
    figures = recalled(history, 670, 800).queues[ID].figures
    assert (figures.ready, figures.in_flight, figures.consumers) == (700, 2, None)
    assert recalled(history, 300, 800) is None
    run(database, [KEPT + 7200], lambda t: 5)
    assert database.rows("SELECT * FROM history") == []


_COUNTS = st.lists(st.integers(0, 2**62) | st.integers(0, 3), min_size=40, max_size=40)
_MEASURES = st.lists(
    st.floats(-1e9, 1e9, width=32) | st.just(float("-inf")), min_size=40, max_size=40
)


@settings(max_examples=20)
@given(_COUNTS, _COUNTS, _MEASURES)
def test_a_block_is_read_as_it_was_written(counts, lengths, measures):
    block = (
        *(array("q", each) for each in [counts] * 3 + [lengths] * 2),
        *[array("f", measures)] * 5,
    )
    assert blocks.decoded(blocks.encoded(block)) == block
    rounded = blocks.decoded(blocks.encoded(block, rounded=True))
    assert rounded[:5] == block[:5]
    assert list(rounded[5]) == pytest.approx(measures, rel=0.008, abs=1e-30)


def test_a_week_of_ten_thousand_restless_queues_fits_in_two_gigabytes(tmp_path):
    """A fifth of them for 15 minutes. One poll a minute leaves the figures most random."""
    chance = random.Random(1)

    def size_of(seconds):
        before = database.rows("PRAGMA freelist_count")[0][0]
        database.try_write("DELETE FROM history_frames WHERE seconds = ?", [(seconds,)])
        return (database.rows("PRAGMA freelist_count")[0][0] - before) * 4096

    with closing(Database(tmp_path)) as database:
        times = range(START, START + SUMMARY + 1, 60)
        play(database, times, lambda at: restless(chance, 2000, at))
        week = (size_of(MINUTE) + size_of(SUMMARY)) * KEPT / SUMMARY
        hour = size_of(STEP) / len(times) * STEPS_KEPT / STEP
    assert 1e9 < 5 * (week + hour) < 2e9
