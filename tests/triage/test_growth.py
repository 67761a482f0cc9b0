"""Growth that is an incident, and growth that only looks like one. The window is 60 s."""

import random
from itertools import accumulate

import pytest
from msgspec.structs import replace

from dashboard.model.exits import Exits
from dashboard.model.queue import Framework
from dashboard.model.settings import QueueRule
from tests.support.rules import START, Play, holder, queue, rabbit, stream


def first_warning(memory, seconds, state):
    """When it came, and the code that would be named as the cause."""
    play = Play(memory)
    for second in range(0, seconds + 1, 2):
        for finding in play.until(second, state):
            if finding.severity != "info":
                return second, finding.code
    return None


def flowing(added, read, finished=None):
    """A group with one consumer, from functions that give its counters at each second."""
    finished = finished or read

    def moved_at(counter, t):
        return next((s for s in range(t, 0, -2) if counter(s) != counter(s - 2)), 0)

    def state(t):
        held, acked_at = read(t) - finished(t), moved_at(finished, t)
        consumers = (holder(moved_at(read, t), held, acked_at=acked_at),)
        exits = Exits(START, finished(t))
        return stream(added(t) - read(t), consumers, read(t), read_total=read(t), exits=exits)

    return state


def poisson(seed, arriving, capacity, seconds):
    """A group with one consumer, at which messages arrive and are finished at random."""
    draw, added, taken = random.Random(seed), [0], [0]
    for _ in range(seconds):
        came, went = added[-1], taken[-1]
        for _ in range(100):
            came += draw.random() < arriving / 100
            went += draw.random() < capacity / 100 and went < came
        added.append(came)
        taken.append(went)
    return flowing(added.__getitem__, taken.__getitem__)


def wobble(t):
    """A few messages that come and go, and are at their fewest well before the hundredth second."""
    return max(0, min(t, 100) - 60) // 12


def test_a_consumer_that_stops_is_named_before_the_growth_that_follows(memory):
    state = flowing(lambda t: 3 * t + wobble(t), lambda t: 3 * min(t, 100))
    assert first_warning(memory, 300, state) == (160, "no-consumer")


def test_so_is_one_that_hangs_while_working_through_what_it_took(memory):
    def finished(t):
        return max(0, 3 * min(t, 120) - 70)

    state = flowing(lambda t: 3 * t, lambda t: 3 * min(t, 100), finished)
    assert first_warning(memory, 300, state) == (180, "consumer-stuck")


def test_so_is_one_whose_last_acknowledgements_are_reported_late(memory):
    def state(t):
        taken, acked_at = 3 * max(0, min(t, 108) - 8), START + min(t, 108)
        return rabbit(3 * max(0, t - 100), taken_total=taken, acked_at=acked_at)

    assert first_warning(memory, 300, state) == (168, "no-consumer")


def test_a_consumer_that_is_slowly_working_through_one_large_read_is_too_slow(memory):
    def finished(t):
        return max(0, 3 * min(t, 100) - 210) + max(0, t - 100)

    state = flowing(lambda t: 3 * t, lambda t: 3 * min(t, 100), finished)
    assert first_warning(memory, 300, state) == (162, "falling-behind")


def test_reading_in_batches_is_not_taken_for_noise(memory):
    def finished(t):
        return 3 * t // 4

    state = flowing(lambda t: t + 5, lambda t: finished(t) // 5 * 5 + 5, finished)
    second, code = first_warning(memory, 300, state)
    assert (code, second <= 80) == ("falling-behind", True)


def prefetching(held, **fields):
    """A queue whose one consumer takes all that arrives, and acknowledges two a second."""

    def state(t):
        acks = {"taken_total": 2 * t, "acked_at": START + t, "held_since": START}
        return rabbit(consumers=1, in_flight=held(t), **acks, **fields)

    return state


def test_slow_growth_is_not_worded_as_none(memory):
    def state(t):
        return queue("list", 10 + t // 22, added_total=10 + t // 22, taken_total=0)

    findings = Play(memory, queues=(QueueRule(match="*", stale_after=120),)).until(240, state)
    (finding,) = (each for each in findings if each.code == "falling-behind")
    assert finding.summary == "Growing by 2.5/min; 20 waiting."


def test_growth_that_an_unlimited_prefetch_hides_is_seen(memory):
    (finding,) = Play(memory).until(80, prefetching(lambda t: t))
    assert finding.severity == "warning"
    assert finding.summary == "Growing by 1/s; 0 waiting, and 80 held by consumers."


@pytest.mark.parametrize(
    "state",
    [
        prefetching(lambda t: t // 4),  # more traffic, and so more being worked on
        prefetching(lambda t: 2 * (t % 50)),  # batches
        prefetching(lambda t: max(0, min(9 * t, 450 - t))),  # a burst
        prefetching(lambda t: t, framework=Framework(name="Celery", holds_scheduled=True)),
    ],
)
def test_holding_more_is_not_always_falling_behind(memory, state):
    assert first_warning(memory, 400, state) is None


@pytest.mark.parametrize("gap", [30, 44, 56])
def test_a_deploy_whose_backlog_then_drains_is_no_incident(memory, gap):
    def taken(t):
        return 6 * min(t, 100) + 8 * max(0, t - 100 - gap)

    def added(t):
        return 6 * t + wobble(t)

    assert first_warning(memory, 400, flowing(added, lambda t: min(added(t), taken(t)))) is None


def test_a_burst_that_arrives_for_most_of_a_window_is_no_incident(memory):
    def state(t):
        return queue("list", wobble(t) + max(0, min(10 * (t - 100), 460 - (t - 146))))

    assert first_warning(memory, 400, state) is None


@pytest.mark.parametrize("seed", range(12))
def test_random_traffic_near_capacity_is_no_incident(memory, seed):
    assert first_warning(memory, 900, poisson(seed, 3.7, 4, 900)) is None


@pytest.mark.parametrize("seed", range(6))
def test_random_traffic_past_capacity_opens_in_about_a_window_and_stays_open(memory, seed):
    play, state = Play(memory), poisson(seed, 6, 4, 600)
    for second in range(80, 600, 2):
        assert [each.code for each in play.until(second, state) if each.severity != "info"] == [
            "falling-behind"
        ]


def test_a_slight_overload_opens_once_it_has_outgrown_the_noise(memory):
    assert first_warning(memory, 1800, poisson(1, 4.4, 4, 1800))[1] == "falling-behind"


@pytest.mark.parametrize(("period", "by"), [(10, 70), (20, 140), (40, 280)])
def test_a_batch_consumer_that_cannot_keep_up_is_too_slow(memory, period, by):
    state = flowing(lambda t: 13 * t, lambda t: 10 * period * (t // period))
    second, code = first_warning(memory, 300, state)
    assert (code, second <= by) == ("falling-behind", True)


def test_growth_below_the_peak_of_an_earlier_burst_is_seen_after_a_window(memory):
    changes = [0] * 10 + [1000] + [-20] * 30 + [2] * 200
    sizes = list(accumulate(changes))
    state = flowing(lambda t: 2000 + 30 * t + sizes[t // 2], lambda t: 2000 + 30 * t)
    second, code = first_warning(memory, 300, state)
    assert (code, 140 <= second <= 146) == ("falling-behind", True)


def test_a_feed_that_reaches_its_cap_is_no_incident(memory):
    def state(t):
        trimmed = {"taken_total": max(0, t - 100), "acked_at": START + t if t > 100 else None}
        return replace(queue("list", min(t, 100), **trimmed), name="user:feed")

    assert first_warning(memory, 300, state) is None


def test_a_list_named_like_a_log_whose_consumer_is_too_slow_is_an_incident(memory):
    def state(t):
        return replace(queue("list", t, taken_total=4 * t, acked_at=START + t), name="app:logs")

    assert first_warning(memory, 300, state) == (60, "falling-behind")


@pytest.mark.parametrize(
    ("name", "state", "first"),
    [
        ("jobs", lambda t: queue("list", 1 + t, taken_total=0), (60, "no-consumer")),
        ("jobs", lambda t: queue("list", min(1 + t, 20), taken_total=0), None),
        ("app:log", lambda t: queue("list", 1 + t, taken_total=0), None),
        (
            "identical",
            lambda t: queue("list", 1 + t, taken_total=0, hidden_take_at=START + t),
            (62, "falling-behind"),
        ),
    ],
)
def test_a_list_that_was_never_seen_to_drain(memory, name, state, first):
    assert first_warning(memory, 300, lambda t: replace(state(t), name=name)) == first


@pytest.mark.parametrize(
    ("length", "first"),
    [
        (lambda t: 50 + t % 100 - t // 100, None),  # cut back, and a poll comes a little later
        (lambda t: max(0, 40 - 4 * t) if t < 20 else 30, (80, "no-consumer")),
    ],
)
def test_a_list_named_like_a_log_is_a_queue_only_once_it_is_worked_off(memory, length, first):
    def state(t):
        return replace(queue("list", length(t)), name="app:logs")

    assert first_warning(memory, 400, state) == first


def test_a_long_task_in_a_processing_list_needs_no_consumer(memory):
    def state(t):
        return queue("list", 0 if t == 2 else 1, taken_from="jobs")

    assert first_warning(memory, 200, state) is None


@pytest.mark.parametrize(("per_minute", "opens"), [(60, True), (4, False)])
def test_growth_on_top_of_a_far_larger_burst_is_judged_by_itself(memory, per_minute, opens):
    state = flowing(lambda t: 10 * t + 50_000 * (t > 0) + per_minute * t // 60, lambda t: 10 * t)
    first = first_warning(memory, 400, state)
    assert first[0] <= 70 if opens else first is None


def test_steep_growth_after_a_long_creep_opens_after_a_window(memory):
    state = flowing(lambda t: 10 * t + t // 30 + max(0, t - 3000) // 4, lambda t: 10 * t)
    assert 3000 < first_warning(memory, 3200, state)[0] <= 3066
