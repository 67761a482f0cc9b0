"""The rules about job frameworks, on made-up readings. The window is 60 s."""

import pytest

from dashboard.messages.mask import Masks
from dashboard.messages.match import Search
from dashboard.messages.show import show
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message
from dashboard.model.settings import QueueRule
from dashboard.model.tasks import Error, Failure, Failures, HeldTask, Tasks, Worker
from tests.support.rules import START, Play, queue

W, C, INFO = "warning", "critical", "info"


def framework(ready=0, failed=0, in_flight=0, **tasks):
    states = {"waiting": ready, "failed": failed}
    can = frozenset({"retry", "discard", "resume"})
    return queue(
        "list",
        ready,
        role="work",
        in_flight=in_flight,
        can=can,
        tasks=Tasks(states=states, **tasks),
    )


def failed_at(*seconds, message="order 4711 timed out"):
    times = sorted((START + each for each in seconds), reverse=True)
    sample = tuple(Failure(at, "charge", Error("TimeoutError", message)) for at in times[:10])
    recent = [at for at in times if at > START - 3600]
    failures = Failures(
        last_hour=len(recent), first_at=min(recent, default=None), last_at=times[0], sample=sample
    )
    return framework(failed=len(times), failures=failures)


def held(state, ready=0, timeout=None, **fields):
    worker = Worker(
        name="w1", host="box", state=state, tasks=(HeldTask("j7", "resize", START, timeout),)
    )
    return framework(ready, in_flight=1, workers=(worker,), **fields)


@pytest.mark.parametrize(
    ("seconds", "state", "expected"),
    [
        (0, lambda t: framework(failed=None), {}),
        (0, lambda t: failed_at(-3700), {"failed-tasks": INFO}),
        (900, lambda t: failed_at(-10), {"failed-tasks": W}),
        (3700, lambda t: failed_at(-10), {"failed-tasks": INFO}),
        (0, lambda t: failed_at(*range(-500, 0)), {"failed-tasks": C}),
        (90, lambda t: failed_at(*range(-500, 0)), {"failed-tasks": W}),
        (600, lambda t: failed_at(*range(-60, t, 15)), {"failed-tasks": W}),
        (0, lambda t: held("gone", loses_held=True), {"consumer-stuck": W}),
        (58, lambda t: held("gone"), {"consumer-stuck": INFO}),
        (60, lambda t: held("gone", 5), {"consumer-stuck": W, "no-consumer": W}),
        (60, lambda t: held("busy", 5), {"consumer-stuck": W, "no-consumer": W}),
        (200, lambda t: held("busy"), {}),
        (400, lambda t: held("busy"), {"consumer-stuck": INFO}),
        (400, lambda t: held("busy", timeout=3600), {}),
        (240, lambda t: held("busy", timeout=180), {"consumer-stuck": W}),
        (200, lambda t: held("busy", 500 - t), {}),
        (60, lambda t: framework(5, in_flight=4), {"no-consumer": W}),
        (900, lambda t: framework(5 + t, paused=True), {"paused": W}),
        (900, lambda t: framework(0, paused=True), {}),
        (20, lambda t: framework(next_due_at=START, has_scheduler=False), {}),
        (60, lambda t: framework(next_due_at=START, has_scheduler=False), {"overdue": W}),
        (60, lambda t: framework(next_due_at=START, has_scheduler=True), {"overdue": INFO}),
    ],
)  # fmt: skip
def test_rule(memory, seconds, state, expected):
    assert {each.code: each.severity for each in Play(memory).until(seconds, state)} == expected


def test_failures_name_their_commonest_error_without_its_secrets(memory):
    play = Play(memory, queues=(QueueRule(match="another", mask=("Mobile",)),))
    state = failed_at(-300, -200, message="order 4711 of Mobile=ada")
    (finding,) = play.until(0, lambda t: state)
    error = "TimeoutError: order # of Mobile=#"
    assert finding.summary.startswith(
        f"2 tasks failed in the last hour, starting 5 min ago. Commonest error: {error}"
    )
    assert finding.remedy.request["where"]["@error"].startswith(error)


@pytest.mark.parametrize(
    "body", [b'{"password": "open sesame"}', b"login(7, password='open sesame')"]
)
def test_an_error_does_not_give_away_the_secret_that_it_quotes(memory, body):
    error = Error("ValueError", "refused for open sesame", "ValueError: refused for open sesame")
    failures = Failures(
        last_hour=1, last_at=START, sample=(Failure(START, "login", error, body=body),)
    )
    (finding,) = Play(memory).until(0, lambda t: framework(failed=1, failures=failures))
    assert finding.summary.endswith("ValueError: refused for #.")
    message, masks = Message(body=body, error=error, state="failed"), ViewRules(Masks())
    assert "sesame" not in repr(show(message, masks))
    assert not Search("sesame", {}, masks).matches(message)
    assert Search(None, finding.remedy.request["where"], masks).matches(message)


@pytest.mark.parametrize(
    ("state", "words"), [("gone", "died while it held"), ("busy", "has been on")]
)
def test_the_worker_and_its_task_are_named(memory, state, words):
    first, _ = Play(memory).until(60, lambda t: held(state, 5))
    assert first.summary.startswith(f"Worker w1 on box {words} resize (j7)")
