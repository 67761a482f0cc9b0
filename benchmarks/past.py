"""What the history costs, and how fast it is read. Every figure is random at every poll."""

import random
import statistics
import time
from contextlib import closing

from benchmarks.measuring import Fleet, median_seconds, ms, redis_at, serving
from dashboard.model.past import KEPT, MINUTE, STEP, STEPS_KEPT, SUMMARY, start_of
from dashboard.monitor.history import History
from dashboard.store.database import FILE_NAME, Database
from dashboard.store.history import HistoryStore
from tests.support.past import play, restless


def write_a_week(folder, size):
    """A quarter of an hour is recorded, and its frames are copied back through the week."""
    chance, end = random.Random(1), start_of(time.time(), SUMMARY)
    first = end - SUMMARY
    with closing(Database(folder / "data")) as database:
        play(database, range(first, end + 1, MINUTE), lambda at: restless(chance, size, at))
        for start in range(end - KEPT, end, STEP):
            for seconds in (STEP, MINUTE, SUMMARY):
                if start % seconds == 0 and (seconds != STEP or start >= end - STEPS_KEPT):
                    _copy(database, seconds, first + start_of(start % SUMMARY, MINUTE), start)
        with database.transaction() as sql:
            sql.execute("UPDATE history_slots SET since = ?", (end - KEPT,))
            sql.execute("DELETE FROM history_spans")
            sql.execute(
                "INSERT INTO history_spans VALUES ('main', ?, ?, 'ok', NULL)", (end - KEPT, end)
            )
    return end


def _copy(database, seconds, source, start):
    with database.transaction() as sql:
        for table, rest in (("history_frames", "poll"), ("history_blocks", "number, block")):
            sql.execute(
                f"INSERT OR IGNORE INTO {table} SELECT broker, seconds, ?, {rest} FROM {table}"
                " WHERE broker = 'main' AND seconds = ? AND start = ?",
                (start, seconds, source),
            )


def past(folder):
    end = write_a_week(folder, 2000)
    with redis_at(folder) as (server, client):
        Fleet(client, 1000)
        with serving(folder, server.url, 2000) as program:
            queue, days_ago = program.queue("s:1")["id"], end - 3 * 86_400
            paths = {
                "Overview of ten minutes ago": f"/?at={end - 600}",
                "Overview of three days ago": f"/?at={days_ago}",
                "Queue page of three days ago": f"/q/{queue}?at={days_ago}",
                "`/api/v1/queues` of three days ago": f"/api/v1/queues?at={days_ago}",
                "Chart of a day": f"/api/v1/queues/{queue}/history?seconds=86400",
                "Chart of a week": f"/api/v1/queues/{queue}/history?seconds={KEPT}",
            }
            for name, path in paths.items():
                seconds = median_seconds(lambda path=path: _get(program, path), 7)
                yield f"{name}, 2,000 queues", ms(seconds), "", "", "300 ms"


def _get(program, path):
    assert program.http.request("GET", program.url + path).status == 200


def history(folder):
    chance, now = random.Random(1), time.time()
    snapshots, costs = [restless(chance, 2000, now) for _ in range(5)], []
    with closing(Database(folder / "recording")) as database:
        recorder = History(HistoryStore(database, "main"), 2)
        for poll in range(SUMMARY // 2):
            started = time.process_time()
            recorder.record(snapshots[poll % 5], now + 2 * poll)
            recorder.save()
            costs.append(time.process_time() - started)
    yield (
        "CPU to record and save a poll of 2,000 busy queues",
        ms(statistics.mean(costs)),
        "",
        "",
        "",
    )
    write_a_week(folder, 10_000)
    size = (folder / "data" / FILE_NAME).stat().st_size
    yield "A week of 10,000 queues on disk", f"{size / 1e9:.2f} GB", "", "", "2 GB"
