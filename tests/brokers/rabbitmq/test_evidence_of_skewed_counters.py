"""RabbitMQ gathers publishes and deliveries on separate timers, which drift apart.

A real broker cannot be made to drift on demand, so these tests script its counters and the time.
"""

import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.change.virtual_host import VirtualHost
from dashboard.brokers.rabbitmq.evidence.counters import Counters
from dashboard.brokers.rabbitmq.evidence.paths import Paths
from dashboard.brokers.rabbitmq.evidence.target import TargetEvidence
from dashboard.brokers.rabbitmq.policy import Inspection
from dashboard.model.routing import QueuePolicy

JOB_STARTS = 100.0
PERIOD = 5
# When in each period the publishes and the deliveries are gathered.
TIMERS = [(3, 3), (1.24, 1.26), (1.26, 1.24), (1.19, 1.2), (0.1, 3), (3, 0.1), (1.2, 1.1), (3, 4.9)]


class ScriptedQueue:
    """Stands in for a queue's lengths and the management API. An event raises one counter."""

    def __init__(self, timers):
        self.now = JOB_STARTS
        self.events = defaultdict(list)
        self._timers = timers
        self._forgotten = []

    def add(self, count=1, *, is_counted=True, **moments):
        for name, moment in moments.items():
            self.events[name] += [moment] * count
        if not is_counted:
            self._forgotten += [moments["publish"]] * count

    def add_traffic(self, start, every, end=JOB_STARTS + 40, outcome="ack"):
        while start < end:
            self.add(publish=start, deliver=start, **{outcome: start})
            start += every

    def follow(self, sent):
        """What is observed of a job that sends this many at once, by seconds since it did."""
        inspection = Inspection(QueuePolicy(type="classic"), 0, 0, None)
        target = Target("work", inspection, ready=0, consumers=1, keeps_keys=True)
        paths, counters = Paths(VirtualHost(self, "/", {})), Counters(self, "/", "work")
        evidence = TargetEvidence(target, paths, counters, lengths=self)
        for _ in range(sent):
            evidence.expect("work", wire.encode({}, {}), b"")
        evidence.sent, seen = sent, {}
        while self.now < JOB_STARTS + 30:
            self.now += 0.25
            seen[self.now - JOB_STARTS] = evidence.observe()
        return seen

    def depth(self, _):
        return self._ready(self.now), 1

    def about(self):
        return SimpleNamespace(has_statistics=True)

    def get(self, *_, page=None, **__):
        if page:
            return {"items": [self._totals(self.now)]}
        stats = {}
        for name in ("publish", "deliver", "get", "redeliver", "ack"):
            samples = [{"sample": self._counter(name, self.now - ago)} for ago in (0, 5, 10)]
            stats |= {name: samples[0]["sample"], f"{name}_details": {"samples": samples}}
        return self._totals(self.now - PERIOD) | {"message_stats": stats}

    def _counter(self, name, moment):
        gathered_at = moment - (moment - self._timers[name != "publish"]) % PERIOD
        forgotten = self._forgotten if name == "publish" else []
        return self._count(name, gathered_at) - sum(each <= gathered_at for each in forgotten)

    def _count(self, name, moment):
        return sum(each <= moment for each in self.events[name])

    def _ready(self, moment):
        entered = self._count("publish", moment) + self._count("redeliver", moment)
        return entered - self._count("deliver", moment) - self._count("purge", moment)

    def _totals(self, moment):
        ended = sum(self._count(name, moment) for name in ("ack", "reject", "redeliver"))
        ready, held = self._ready(moment), self._count("deliver", moment) - ended
        totals = {"messages_ready": ready, "messages_unacknowledged": held}
        return totals | {"name": "work", "messages": ready + held}


@pytest.fixture(params=TIMERS, ids=str)
def queue(request, monkeypatch):
    scripted = ScriptedQueue(request.param)
    for name, module in list(sys.modules.items()):
        if name.startswith("dashboard.brokers.") and hasattr(module, "monotonic"):
            monkeypatch.setattr(module, "monotonic", lambda: scripted.now)
    return scripted


def most(seen, count):
    return max(getattr(each, count) for each in seen.values())


@pytest.mark.parametrize("traffic_starts", [80, 100.7, 103.5])
@pytest.mark.parametrize("every", [0.3, 1.1])
def test_other_traffic_never_passes_for_purged_messages(queue, traffic_starts, every):
    queue.add(2, publish=100.01, purge=100.6)
    queue.add_traffic(traffic_starts, every)
    assert most(queue.follow(2), "finished") == 0


def test_a_backlog_that_left_just_before_the_job_does_not_hide_a_purge(queue):
    queue.add(3, publish=97, deliver=99.95, ack=99.95)
    queue.add(2, publish=100.01, purge=100.6)
    assert most(queue.follow(2), "finished") == 0


def test_publishes_that_were_never_counted_do_not_hide_a_purge(queue):
    queue.add(20, publish=100.01, purge=100.6, is_counted=False)
    queue.add_traffic(101, 1.1)
    assert most(queue.follow(20), "finished") == 0


@pytest.mark.parametrize("is_counted", [True, False])
def test_messages_that_pass_alone_are_proven_finished(queue, is_counted):
    queue.add(5, publish=100.01, deliver=100.1, ack=100.1, is_counted=is_counted)
    assert queue.follow(5)[12].finished == 5


@pytest.mark.parametrize("traffic_starts", [96, 100.2])
def test_messages_are_proven_finished_once_other_traffic_pauses(queue, traffic_starts):
    queue.add(5, publish=100.01, deliver=100.1, ack=100.1)
    queue.add_traffic(traffic_starts, 0.3, end=110)
    assert queue.follow(5)[22].finished == 5


def test_a_quick_consumer_passes_a_trial_within_seven_seconds(queue):
    queue.add(5, publish=100.01, deliver=100.1, ack=100.1)
    queue.add_traffic(80, 0.3)
    trial = [each for seconds, each in queue.follow(5).items() if seconds <= 7]
    assert any(each.finished + each.taken > 2 and not each.pending for each in trial)


def test_among_rejections_the_doubt_is_about_those_and_not_a_purge(queue):
    queue.add(3, publish=100.01, deliver=100.1, ack=100.1)
    queue.add_traffic(100.2, 0.05, outcome="reject")
    assert "Not all that work delivered was acknowledged" in queue.follow(3)[20].doubt


def test_an_earlier_look_into_the_queue_is_not_taken_for_failures(queue):
    queue.add(3, publish=80, deliver=92)
    queue.add(3, redeliver=93, deliver=93, ack=93)
    queue.add(publish=94, deliver=94, ack=101)
    queue.add(3, publish=100.01, deliver=101, ack=101.1)
    assert most(queue.follow(3), "failed") == 0
