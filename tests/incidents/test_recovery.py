"""When a backlog's incident is over, on made-up figures."""

from dashboard.model.details import Consumer
from dashboard.model.exits import Exits
from dashboard.triage.incidents.progress import Level, Progress
from dashboard.triage.incidents.recovery import Recovery


def verdicts(code, *levels):
    """The first level has the symptom, and the others follow at a poll a second."""
    recovery = Recovery(progress=Progress())
    recovery.observe(levels[0], 1, has_symptom=True, was_group_moved=False)
    for now, level in enumerate(levels[1:], 2):
        recovery.observe(level, now, has_symptom=False, was_group_moved=False)
        yield getattr(recovery.verdict(level, {code}, now, 60, 0, 0), "ending", None)


def holding(finished, held, acked):
    slow = Consumer(name="slow", pending=held, acked_total=acked)
    return Level(held, Exits(0, finished), None, [slow])


def test_what_healthy_peers_acknowledge_does_not_stand_for_what_a_slow_one_holds():
    levels = [holding(0, 20, 7), *[holding(500, 20, 21)] * 3, *[holding(900, 20, 27)] * 2]
    assert list(verdicts("consumer-stuck", *levels)) == [None] * 4 + ["resolved"]


def test_counts_do_not_prove_that_a_poison_message_was_finished():
    levels = [Level(1, Exits(0)), *[Level(0, Exits(0, 391))] * 2]
    assert list(verdicts("poison", *levels))[-1] == "recovered"
    assert list(verdicts("no-consumer", *levels))[-1] == "resolved"


def test_what_a_finding_shows_to_be_destroyed_has_vanished():
    recovery, empty = Recovery(progress=Progress()), Level(0, Exits(0, unproven=50))
    recovery.observe(Level(50, Exits(0)), 1, has_symptom=True, was_group_moved=False)
    recovery.note_destroyed(50)
    recovery.observe(empty, 2, has_symptom=False, was_group_moved=False)
    *_, last = (recovery.verdict(empty, {"failing"}, now, 60, 0, 50) for now in (2, 3))
    assert last == ("vanished", "At least 50 messages were removed without being consumed.")
