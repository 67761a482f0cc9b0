"""The judge must be able to say no. Each test spoils one thing in a record that is sound."""

import itertools

import pytest

from tests.truth.judge import COUNTS, could_tell, judge
from tests.truth.ledger import Event, Found
from tests.truth.play import Record
from tests.truth.scenario import ACTIONS, AROUND, CONSUMERS, FAILURES, QUEUES, Scenario, draw


def replay(consumer, sent, news, queue="classic", kept=(), **changes):
    """Twelve messages for a queue with no dead-letter path, of which `sent` met the consumer."""
    situation = {"failures": "nowhere", "by": "", "around": "nothing", "count": 12}
    scenario = Scenario(seed=0, queue=queue, action="requeue", consumer=consumer, **situation)
    record = Record(scenario, plan={"count": 12, "risks": []}, consumer_was_visible=True)
    outcome = "finished" if consumer == "quick" else "failed"
    record.ledger.events = [Event(1, n, what) for n in range(sent) for what in ("took", outcome)]
    record.found = [Found(n, "source") for n in range(sent, 12)]
    record.kept, record.trash = len(kept), list(kept)
    job = {
        "state": "done" if sent == 12 else "stopped",
        "done": sent,
        "skipped_because": {},
        "waiting_for": None,
        "detail": "",
        "follow_up": dict.fromkeys(COUNTS, 0) | {"text": "", "final": True, "went_to": []} | news,
    }
    record.reports = [(2, job | dict.fromkeys(("skipped", "failed", "lost"), 0) | changes)]
    return record


WORKED = {"state": "worked", "finished": 12}
BOUNCED = {"state": "bounced", "failed": 5}


def kinds(record):
    return {fault.kind for fault in judge(record)}


def test_a_true_report_has_no_fault():
    assert judge(replay("quick", 12, WORKED)) == []
    assert judge(replay("rejects", 5, BOUNCED, kept=range(5))) == []


def test_a_destroyed_message_with_no_copy_is_lost():
    (fault,) = judge(replay("rejects", 5, BOUNCED, kept=range(3)))
    assert (fault.kind, fault.messages) == ("lost", 2)


def test_a_message_both_finished_and_queued_is_repeated():
    record = replay("quick", 12, WORKED)
    record.found.append(Found(3, "work"))
    assert kinds(record) == {"repeated"}


@pytest.mark.parametrize(
    "news",
    [
        {"state": "worked", "finished": 5},
        {"state": "expired", "expired": 5},
        {"state": "taken", "taken": 5},
        {"state": "bounced", "failed": 4},
        {"state": "bounced", "failed": 5, "went_to": ["work.dead"]},
    ],
)
def test_a_report_that_the_ledger_contradicts_is_false(news):
    assert kinds(replay("rejects", 5, news, kept=range(5))) == {"false"}


def test_a_report_that_only_comes_true_later_is_false():
    record = replay("quick", 12, WORKED)
    record.reports.insert(0, (0.5, record.job))
    assert kinds(record) == {"false"}


def test_a_list_never_earns_worked():
    assert kinds(replay("quick", 12, WORKED, queue="list-left")) == {"false"}


def test_a_failed_trial_must_stop_and_a_good_one_must_not():
    assert kinds(replay("rejects", 12, BOUNCED | {"failed": 12}, kept=range(12))) == {"conduct"}
    assert kinds(replay("quick", 5, WORKED | {"finished": 5})) == {"conduct"}


def test_cannot_tell_is_no_fault_but_is_counted():
    record = replay("quick", 12, {"state": "unconfirmed", "unknown": 12})
    assert (judge(record), could_tell(record)) == ([], False)


def test_the_full_run_crosses_every_pair_of_consumer_failure_queue_and_surroundings():
    scenarios = [draw(seed) for seed in range(1, 501)]

    def met(*names):
        return {tuple(getattr(each, name) for name in names) for each in scenarios}

    ways = {way for family in FAILURES.values() for way in family}
    rows = {"consumer": CONSUMERS, "failures": ways, "around": AROUND, "queue": QUEUES}
    for one, other in itertools.combinations(rows, 2):
        pairs = set(itertools.product(rows[one], rows[other]))
        if (one, other) == ("failures", "queue"):
            pairs = {(way, queue) for way, queue in pairs if way in FAILURES[QUEUES[queue]]}
        assert met(one, other) == pairs
    assert met("action") == {(each,) for each in (*ACTIONS, "claim", "rotate")}
