"""Our count of LREM commands must be of the same moment as the server's."""

from concurrent.futures import ThreadPoolExecutor

from dashboard.brokers.redis.own_lrems import OwnLrems
from tests.support.waiting import wait_for


def test_a_script_that_runs_during_a_reading_is_in_both_counts():
    own, readings = OwnLrems(), iter((0, 3))

    def read():
        if (count := next(readings)) == 0:
            with own.script() as note_lrems:
                note_lrems(3)
        return count

    assert own.as_of(read) == (3, 3)


def test_a_reading_waits_for_the_reply_to_a_script_that_has_run():
    own = OwnLrems()
    with ThreadPoolExecutor(1) as pool, own.script() as note_lrems:
        reading = pool.submit(own.as_of, lambda: 2)
        wait_for(own._entry.locked)
        note_lrems(2)
    assert reading.result() == (2, 2)
