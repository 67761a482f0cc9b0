"""Each row plays readings through the rules with an injected clock. The window is 60 s."""

# ruff: noqa: E501
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dashboard.model.exits import Exits
from dashboard.model.finding import Wording
from dashboard.model.queue import Framework
from dashboard.model.reading import BrokerFacts
from dashboard.model.settings import QueueRule
from dashboard.model.traffic import QueueTraffic
from dashboard.triage.rules import RULES
from dashboard.triage.rules.broker import InternalError, Unreachable
from dashboard.triage.window import Window
from tests.support.rules import START, Play, holder, queue, rabbit, stream

HELD = {"in_flight": 10, "consumers": 1, "held_since": START}
PRIORITY = {"policy": {"max_priority": 10}, "consumers": 1}
MEMORY = {"memory_limit_bytes": 100}
W, C, INFO = "warning", "critical", "info"
TABLE = [
    # why, seconds watched, the queue at each second, the code, its severity
    ("held just under a window", 58, lambda t: stream(0, (holder(0),)), "consumer-stuck", INFO),
    ("held for a window", 60, lambda t: stream(0, (holder(0),)), "consumer-stuck", W),
    ("just under five windows", 298, lambda t: stream(0, (holder(0),)), "consumer-stuck", W),
    ("five windows", 300, lambda t: stream(0, (holder(0),)), "consumer-stuck", C),
    ("one reading cannot prove less than five", 0, lambda t: stream(0, (holder(-299),)), "consumer-stuck", INFO),
    ("one reading proves five", 0, lambda t: stream(0, (holder(-300),)), "consumer-stuck", C),
    ("slowly through a batch", 400, lambda t: stream(0, (holder(0, acked_at=t // 20 * 20),)), "consumer-stuck", None),
    ("left one behind", 300, lambda t: stream(0, (holder(0, acked_at=t, received_at=t),)), "consumer-stuck", C),
    ("idle with nothing", 400, lambda t: stream(0, (holder(-3600, 0),)), "consumer-stuck", None),
    ("ready 0, ten held", 60, lambda t: rabbit(**HELD), "consumer-stuck", W),
    ("always some held, and acking", 200, lambda t: rabbit(**HELD, acked_at=START + t), "consumer-stuck", None),
    ("a Celery countdown", 200, lambda t: rabbit(**HELD, framework=Framework(name="Celery", holds_scheduled=True)), "consumer-stuck", None),
    ("waiting just under a window", 58, lambda t: stream(5), "no-consumer", INFO),
    ("waiting for a window", 60, lambda t: stream(5), "no-consumer", W),
    ("a group that moves", 200, lambda t: stream(5, position=t), "no-consumer", None),
    ("an old entry and no consumer", 0, lambda t: stream(5, oldest_waiting_at=START - 300), "no-consumer", C),
    ("a static list", 400, lambda t: queue("list", 50), "no-consumer", None),
    ("a declared list", 60, lambda t: queue("list", 50, role="work"), "no-consumer", W),
    ("a list seen to drain", 64, lambda t: queue("list", 0 if t == 2 else 50), "no-consumer", W),
    ("a feed that lost one item", 200, lambda t: queue("list", 49 if t else 50), "no-consumer", None),
    ("a feed trimmed to one length", 200, lambda t: queue("list", 21 if t in (2, 6) else 20), "no-consumer", None),
    ("a growing log", 90, lambda t: replace(queue("list", t), name="app:log"), "falling-behind", INFO),
    ("a work queue", 60, lambda t: rabbit(5), "no-consumer", W),
    ("a delay queue", 400, lambda t: rabbit(5 + t, "delay"), "no-consumer", None),
    ("a declared channel", 60, lambda t: queue("channel", None, declared=True, consumers=0, pattern_subscribers=0), "no-consumer", W),
    ("a pattern may be listening", 200, lambda t: queue("channel", None, declared=True, consumers=0, pattern_subscribers=1), "no-consumer", None),
    ("growing for under a window", 58, lambda t: queue("list", t), "falling-behind", INFO),
    ("growing for a window", 60, lambda t: queue("list", t), "falling-behind", W),
    ("growing in steps", 90, lambda t: queue("list", 10 * t - 4 * (t % 6)), "falling-behind", W),
    ("growing by under five", 120, lambda t: queue("list", t // 20), "falling-behind", None),
    ("a burst that drains", 70, lambda t: queue("list", 1000 - t if t > 20 else 0), "falling-behind", None),
    ("a sawtooth", 400, lambda t: queue("list", 100 * (t % 7)), "falling-behind", None),
    ("a stream with no group", 200, lambda t: queue("stream", None, length=t), "falling-behind", None),
    ("four deliveries", 0, lambda t: stream(most_deliveries=4, most_delivered_id="1-0"), "poison", None),
    ("five deliveries", 0, lambda t: stream(most_deliveries=5, most_delivered_id="1-0"), "poison", W),
    ("nothing lost", 0, lambda t: stream(), "lost", None),
    ("one unread", 0, lambda t: stream(lost_unread=1), "lost", C),
    ("one pending", 0, lambda t: stream(lost_pending=1), "lost", C),
    ("empty", 0, lambda t: rabbit(0, "dead-letter"), "dead-letters", None),
    ("holds one", 0, lambda t: rabbit(1, "dead-letter"), "dead-letters", W),
    ("an old pile", 900, lambda t: rabbit(150, "dead-letter"), "dead-letters", W),
    ("a pile that has stopped growing", 90, lambda t: rabbit(min(t, 20), "dead-letter"), "dead-letters", W),
    ("one more now and then", 900, lambda t: rabbit(1 + t // 90, "dead-letter"), "dead-letters", W),
    ("one more twice a window", 150, lambda t: rabbit(1 + t // 30, "dead-letter"), "dead-letters", C),
    ("growing", 10, lambda t: rabbit(1 + t, "dead-letter"), "dead-letters", C),
    ("has its own consumer", 10, lambda t: rabbit(1, "dead-letter", 1), "dead-letters", INFO),
    ("a route", 0, lambda t: rabbit(policy={"dead_letter_exchange": "x"}), "dead-end", None),
    ("no route", 0, lambda t: rabbit(policy={"dead_end": "why"}), "dead-end", W),
    ("vanishing", 2, lambda t: rabbit(5 - t, "delay", policy={"dead_end": "why"}), "dead-end", C),
    ("nine prefetched", 60, lambda t: rabbit(in_flight=9, **PRIORITY), "priority-defeated", None),
    ("ten, under a window", 58, lambda t: rabbit(in_flight=10, **PRIORITY), "priority-defeated", INFO),
    ("ten, for a window", 60, lambda t: rabbit(in_flight=10, **PRIORITY), "priority-defeated", W),
    ("most still wait", 60, lambda t: rabbit(10, in_flight=10, **PRIORITY), "priority-defeated", None),
    ("79%", 0, lambda t: rabbit(79, policy={"max_length": 100}), "near-limit", None),
    ("80%", 0, lambda t: rabbit(80, policy={"max_length": 100}), "near-limit", W),
    ("full", 0, lambda t: rabbit(1, size_bytes=9, policy={"max_bytes": 9}), "near-limit", C),
    ("89% of memory", 0, lambda t: BrokerFacts(memory_bytes=89, **MEMORY), "near-limit", None),
    ("90% of memory", 0, lambda t: BrokerFacts(memory_bytes=90, **MEMORY), "near-limit", W),
    ("room left", 0, lambda t: BrokerFacts(memory_bytes=89, evicts_queues="allkeys-lru", **MEMORY), "eviction-risk", W),
    ("nearly full", 0, lambda t: BrokerFacts(memory_bytes=90, evicts_queues="allkeys-lru", **MEMORY), "eviction-risk", C),
    ("no alarm", 0, lambda t: BrokerFacts(alarms=()), "broker-alarm", None),
    ("an alarm", 0, lambda t: BrokerFacts(alarms=("disk",)), "broker-alarm", C),
    ("just gone", 0, lambda t: Unreachable("down"), "broker-unreachable", W),
    ("gone for five windows", 300, lambda t: Unreachable("down"), "broker-unreachable", C),
    ("a bug of ours", 0, lambda t: InternalError("KeyError"), "internal-error", W),
    ("unwatched for five windows", 300, lambda t: InternalError("KeyError"), "internal-error", C),
]  # fmt: skip


@pytest.mark.parametrize(
    ("why", "seconds", "state", "code", "severity"), TABLE, ids=[f"{r[3]}: {r[0]}" for r in TABLE]
)
def test_rule(memory, why, seconds, state, code, severity):
    found = {each.code: each.severity for each in Play(memory).until(seconds, state)}
    assert found.get(code) == severity


@pytest.mark.parametrize(
    ("limits", "seconds", "state", "code", "severity"),
    [
        ({"max_depth": 10}, 0, lambda t: rabbit(10, in_flight=5), "too-deep", None),
        ({"max_depth": 10}, 0, lambda t: rabbit(11), "too-deep", W),
        ({"max_depth": 0}, 0, lambda t: stream(1), "too-deep", W),
        ({"max_age": 30}, 30, lambda t: stream(1, oldest_waiting_at=START), "too-old", None),
        ({"max_age": 30}, 32, lambda t: stream(1, oldest_waiting_at=START), "too-old", W),
        # With no times from the broker: one leaves each second, and 20 or 40 wait.
        ({"max_age": 30}, 200, lambda t: rabbit(20, exits=Exits(0, t)), "too-old", None),
        ({"max_age": 30}, 32, lambda t: rabbit(40, exits=Exits(0, t)), "too-old", W),
        # With neither times nor counts of what leaves, the limit cannot be checked.
        ({"max_age": 30}, 60, lambda t: rabbit(40), "too-old", INFO),
        ({"max_age": 30}, 60, lambda t: rabbit(0), "too-old", None),
        ({"max_age": 30}, 400, lambda t: rabbit(40, oldest_waiting_at=START if t > 390 else None), "too-old", W),
        ({"min_rate": 2}, 58, lambda t: rabbit(exits=Exits(0)), "too-quiet", None),
        ({"min_rate": 2}, 60, lambda t: rabbit(exits=Exits(0)), "too-quiet", W),
        ({"min_rate": 2}, 200, lambda t: rabbit(exits=Exits(0, 2 * t)), "too-quiet", None),
        ({"min_rate": 2}, 200, lambda t: rabbit(t, "delay", exits=Exits(0, t)), "too-quiet", None),
        ({"min_rate": 2}, 200, lambda t: queue("stream", None, length=9, added_total=t), "too-quiet", W),
        ({"min_rate": 2}, 200, lambda t: queue("channel", None), "too-quiet", INFO),
    ],
)  # fmt: skip
def test_stated_limits(memory, limits, seconds, state, code, severity):
    play = Play(memory, queues=(QueueRule(match="j*", **limits),))
    assert {each.code: each.severity for each in play.until(seconds, state)}.get(code) == severity


def test_every_rules_code_is_tested():
    tested = "".join(each.read_text() for each in Path(__file__).parent.glob("test_*.py"))
    assert [rule.code for rule in RULES if f'"{rule.code}"' not in tested] == []


@pytest.mark.parametrize(
    ("seen", "words"), [(lambda t: 0, "seems to be gone"), (lambda t: t, "still reading")]
)
def test_a_gone_consumer_is_told_from_one_that_reads(memory, seen, words):
    (finding,) = Play(memory).until(60, lambda t: stream(0, (holder(0, seen_at=seen(t)),)))
    assert words in finding.summary


def test_contact_before_we_watched_may_have_been_our_restore(memory):
    (finding,) = Play(memory).until(2, lambda t: stream(0, (holder(-3600, seen_at=0),)))
    assert " has held " in finding.summary
    assert not any(words in finding.summary for words in ("still reading", "gone"))


@pytest.mark.parametrize(("others", "action"), [(0, "requeue"), (1, "claim")])
def test_the_rescue_spares_other_groups(memory, others, action):
    def state(t):
        return stream(0, (holder(0), holder(t, 0, "peer", acked_at=t)), others=others)

    assert Play(memory).until(60, state)[0].remedy.request["action"] == action


def test_falling_behind_says_how_many_more_consumers_would_hold_it(memory):
    (finding,) = Play(memory).until(
        60, lambda t: rabbit(20 * t, consumers=2, in_rate=40, out_rate=20, acked_at=START + t)
    )
    assert finding.summary == "Growing by 20/s; 1,200 waiting."
    assert "2 more consumers" in finding.next_step


def test_a_finding_that_comes_and_goes_opens_once(memory):
    play = Play(memory)
    play.until(100, lambda t: rabbit(79 if t % 6 else 81, "delay", policy={"max_length": 100}))
    assert play.until(120, lambda t: rabbit(0)) == ()
    assert [event.change for event in play.findings.take_events()] == ["opened", "cleared"]


def test_thresholds_can_be_set_by_pattern(memory):
    play = Play(memory, queues=(QueueRule(match="j*", stale_after=600, poison_deliveries=2),))
    found = play.until(100, lambda t: stream(5, most_deliveries=2, most_delivered_id="1-0"))
    assert {each.code: each.severity for each in found} == {"poison": W, "no-consumer": INFO}


@pytest.mark.parametrize(
    ("state", "outlook", "figures"),
    [
        (
            lambda t: queue("stream", 1000 - 2 * t, added_total=3 * t, taken_total=5 * t),
            "clearing",
            (3, 5, 400),
        ),
        (lambda t: queue("list", 7), "not-draining", (None, None, None)),
        (
            lambda t: queue("stream", 0, added_total=10**6 if t < 80 else t - 80),
            "empty",
            (1, None, None),
        ),
    ],
)
def test_trends_and_a_counter_reset(memory, state, outlook, figures):
    play = Play(memory)
    play.until(100, state)
    trend = play.evaluator.trends["q"]
    assert (trend.outlook, (trend.in_rate, trend.out_rate, trend.clears_in)) == (outlook, figures)


@pytest.mark.parametrize("seconds", [10, 30])
def test_a_rate_is_not_thinned_by_the_quiet_hour_before_it(memory, seconds):
    def state(t):
        taken = 30 * max(0, t - 3600)
        return queue("stream", 9000 - taken, added_total=9000, taken_total=taken)

    play = Play(memory)
    play.until(3600 + seconds, state)
    trend = play.evaluator.trends["q"]
    assert trend.out_rate == -trend.net_rate == 30 * seconds / 30  # over the last 30 s
    assert trend.clears_in == (9000 - 30 * seconds) / seconds


def test_dead_letters_after_a_quiet_hour_are_counted_over_the_window(memory):
    (finding,) = Play(memory).until(3610, lambda t: rabbit(50 * (t > 3600), "dead-letter"))
    assert finding.summary == "Holds 50 dead letters, and gains 50 a minute."


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 9)), min_size=1, max_size=6))
def test_a_rate_is_the_mean_of_the_last_half_minute_whatever_came_before(spells):
    """A spell: so many polls, 2 s apart, at so many messages a second."""
    totals = list(accumulate(2 * rate for polls, rate in [(20, 0), *spells] for _ in range(polls)))
    window = Window(60, START, 0, 0, None)
    for poll, total in enumerate(totals):
        now = START + 2 * poll
        window.add(now - 2, now, 0, total, None)
    # Samples are 5 s or more apart, so the mean may reach back a little further.
    means = [(totals[-1] - totals[-1 - polls]) / (2 * polls) for polls in range(15, 21)]
    assert window.rates(30, now)[0] in means


@pytest.mark.parametrize("level", [0, 500])
def test_growth_after_a_flat_spell_must_last_a_whole_window(memory, level):
    def state(t):
        return queue("list", level + 3 * max(0, t - 300))

    play = Play(memory)
    play.until(358, state)
    assert play.findings.take_events() == []
    (finding,) = play.until(368, state)
    assert (finding.severity, finding.summary) == (W, f"Growing by 3/s; {level + 204} waiting.")


def test_slow_growth_opens_one_finding_and_keeps_it(memory):
    play = Play(memory)
    play.until(900, lambda t: queue("list", 2 * (max(0, t - 300) // 15)))
    assert [event.change for event in play.findings.take_events()] == ["opened"]


@pytest.mark.parametrize("seconds", [4.2, 5, 6, 7, 10, 25, 120, 1500])
def test_steady_growth_is_seen_at_every_poll_however_few_a_window_holds(seconds):
    window, seen = Window(seconds, 0, 0, None, None), []
    for now in range(0, 3 * int(seconds) + 10, 2):
        window.add(now - 2, now, 10 * now, None, None)
        if now >= seconds:
            seen.append(window.has_grown(seconds, now))
    assert set(seen) == {True}


@pytest.mark.parametrize(
    "state", [lambda t: queue("list", 9 * t), lambda t: stream(9 * t, position=t)]
)
def test_growth_is_seen_with_a_window_shorter_than_two_polls(memory, state):
    play = Play(memory, queues=(QueueRule(match="*", stale_after=1),))
    assert play.until(4, state) == ()
    assert [each.severity for each in play.until(6, state)] == [C]


@pytest.mark.parametrize(("seconds", "state"), [row[1:3] for row in TABLE if row[4]])
def test_a_finding_worded_later_says_what_was_true_at_its_poll(memory, seconds, state):
    play = Play(memory)
    found = play.until(seconds, state)
    at_once = [each.symptom.describe() for each in found]
    play.until(seconds + 100, lambda t: state(3 * t))
    assert [each.symptom.describe() for each in found] == at_once


def test_a_poll_words_only_the_findings_that_it_stores(memory, monkeypatch):
    worded = []

    def record(symptom):
        worded.append(symptom.code)
        return Wording("", "")

    for rule in RULES:
        monkeypatch.setattr(rule, "describe", record)
    Play(memory).until(200, lambda t: stream(t, (holder(0),)))
    assert sorted(worded) == ["consumer-stuck", "falling-behind", "no-consumer"]


@pytest.mark.parametrize("consumed", [0, 2])
def test_what_we_remove_is_no_part_of_a_time_to_drain(memory, consumed):
    def state(t):
        return queue("list", 1000 - consumed * t - 400 * (t >= 100))

    play = Play(memory)
    play.until(98, state)
    play.evaluator.note_own_change("q", START + 99)
    for second in range(100, 140, 2):
        play.until(second, state)
        trend, left = play.evaluator.trends["q"], state(second).figures.ready
        if second < 104:
            assert (trend.outlook, trend.clears_in) == ("unknown", None)
        else:
            assert trend.clears_in == (left / consumed if consumed else None)
    assert trend.outlook == ("clearing" if consumed else "not-draining")


@pytest.mark.parametrize("has_fallen", [False, True])
def test_growth_with_no_sign_of_an_acknowledgement_is_not_put_down_to_slowness(memory, has_fallen):
    def state(t):
        uncounted, acked_at = QueueTraffic(are_acks_counted=False), START + t
        fields = {"traffic": uncounted, "acked_at": acked_at if has_fallen else None}
        return rabbit(5 * t, consumers=1, in_flight=10, held_since=START + t, **fields)

    (finding,) = [f for f in Play(memory).until(130, state) if f.code == "falling-behind"]
    worded = finding.worded
    assert ("may be stuck" in worded.summary) is not has_fallen
    assert worded.next_step.startswith("Add consumers") is has_fallen


@pytest.mark.parametrize("period", [8, 50])
def test_a_polled_list_is_not_said_not_to_drain_until_its_consumer_stops(memory, period):
    def state(t):
        """No poll finds it empty."""
        return queue("list", 3 * (2 + (t % period if t < 200 else t - 200)))

    play = Play(memory)
    play.until(period, state)
    for second in range(period, 200, 2):
        play.until(second, state)
        assert play.evaluator.trends["q"].outlook != "not-draining", second
    play.until(270, state)
    assert play.evaluator.trends["q"].outlook == "not-draining"


@pytest.mark.parametrize(("growth", "outlook"), [(0, "unknown"), (1, "not-draining")])
def test_a_queue_that_always_holds_a_new_message_is_draining(memory, growth, outlook):
    play = Play(memory)
    play.until(60, lambda t: queue("list", 1 + growth * t, oldest_waiting_at=START + t - 1))
    assert play.evaluator.trends["q"].outlook == outlook
