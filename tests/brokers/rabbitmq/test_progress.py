from itertools import cycle, islice
from types import SimpleNamespace

from dashboard.brokers.rabbitmq.evidence.counters import Counts, Totals
from dashboard.brokers.rabbitmq.evidence.progress import Progress


def test_a_length_that_wavers_in_a_retry_loop_is_not_progress_for_ever():
    """On 4.3 a quorum queue's dead letters return as redeliveries, so no first delivery shows."""
    policy = SimpleNamespace(ttl_ms=None, max_priority=None, max_bytes=None, max_length=None)
    target = SimpleNamespace(consumers=1, inspection=SimpleNamespace(policy=policy), may_drop=False)
    progress = Progress(target, SimpleNamespace(since=Counts(), as_of=0), Totals(0, 0, 0))
    progress.note_ready(60, 10, 1)
    moves = []
    for ready in islice(cycle((20, 12)), 100):
        progress.note_ready(60, ready, 1)
        moves.append(progress.backlog_moves)
    assert 0 < moves[50] == moves[-1]


def test_a_message_with_a_ttl_of_zero_may_expire_whatever_is_sent_after_it():
    policy = SimpleNamespace(ttl_ms=None, max_priority=None, max_bytes=None, max_length=None)
    target = SimpleNamespace(consumers=1, inspection=SimpleNamespace(policy=policy), may_drop=False)
    progress = Progress(target, SimpleNamespace(since=Counts(), as_of=0), Totals(0, 0, 0))
    progress.note_dispatched(0), progress.note_dispatched(3_600_000)
    progress.note_ready(2, 0, 1)
    assert progress.most_expired > 0
