"""What a seed stands for."""

import random
from dataclasses import dataclass

from tests.frameworks.scripted import FRAMEWORKS

TRIAL = 5
WORKERS = (
    "prompt",
    "slow",
    "flaky",
    "fail-at-once",
    "fail-late",
    "fail-after-trial",
    "own-retry",
    "crash",  # a task kills its process
    "killed",  # in mid-task, and others start
    "restarted",  # as in a deploy
    "absent",
    "late",  # they start after the job
    "purged",  # while the workers are busy with other tasks
    "purged-unread",  # with no workers
    "purged-held",  # while the workers are running these, which then fail
    "list-deleted",
)
_PURGED = WORKERS[-4:]
AROUND = ("quiet", "traffic", "failures", "backlog", "busy-server")
# `due` tasks are scheduled for about the moment of the job, which then races with the scheduler.
_RETRIED = {"Celery": ("failed",), "Dramatiq": ("failed", "failed", "scheduled", "retrying")}
_DISCARDED = {"Celery": ("failed", "waiting"), "Dramatiq": ("failed", "waiting", "scheduled")}
_STATES = ("failed", "failed", "scheduled", "retrying", "due")


@dataclass(frozen=True)
class Scenario:
    seed: int
    framework: str
    action: str  # retry, or discard, which is followed by its restore
    state: str
    workers: str
    around: str
    count: int
    at_once: int
    trial: bool
    forgets: bool
    purge_after: float = 0  # seconds from the end of the job

    @property
    def is_purged(self):
        return self.workers in _PURGED

    @property
    def has_workers(self):
        """When the job begins."""
        return self.workers not in ("absent", "late", "purged-unread")

    @property
    def first_steps(self):
        """What brings a task into its state."""
        return {"failed": ["0:fail"], "retrying": ["0:retry:3600"]}.get(self.state, [])

    def scripts(self):
        chance = random.Random(self.seed)
        brief = 0.15 if self.state == "waiting" else 0.01

        def steps(number):
            ok, pause = f"{brief}:ok", round(chance.uniform(0.2, 1.2), 2)
            is_odd_one = number == 0 or chance.random() < 0.25
            return {
                "slow": f"{pause}:ok",
                "flaky": f"{pause}:fail" if is_odd_one else f"{pause / 4}:ok",
                "fail-at-once": "0:fail",
                "fail-late": f"{pause + 2.5}:fail" if is_odd_one and number < 8 else ok,
                "fail-after-trial": "0.1:fail" if TRIAL <= number < self.count - TRIAL else ok,
                "own-retry": f"0:retry:{chance.choice((0, 0, 1, 3600))} {pause}:"
                + chance.choice(("ok", "fail")),
                "crash": f"{pause}:crash {ok}" if number == self.count // 2 else ok,
                "killed": f"{pause + 0.5}:ok",
                "restarted": f"{pause}:fail" if number == 1 else f"{pause}:ok",
                "purged-held": "2.5:fail",
            }.get(self.workers, ok)

        return {f"ours-{n}": " ".join([*self.first_steps, steps(n)]) for n in range(self.count)}


def draw(seed):
    """Any 80 seeds in a row have each framework with each kind of worker."""
    chance = random.Random(seed)
    framework, workers = list(FRAMEWORKS)[seed % len(FRAMEWORKS)], WORKERS[seed % len(WORKERS)]
    is_purged = workers in _PURGED
    is_quick = workers in ("prompt", "flaky", "fail-at-once", "absent", "late")
    action = "discard" if is_quick and chance.random() < 0.45 else "retry"
    if action == "discard":
        state = chance.choice(_DISCARDED.get(framework, (*_STATES, "waiting", "waiting")))
    else:
        state = chance.choice(_RETRIED.get(framework, _STATES[: 4 if is_purged else 5]))
    count = chance.choice((3, 14, 40 if is_quick else 14))
    return Scenario(
        seed=seed,
        framework=framework,
        action=action,
        state=state,
        workers=workers,
        around=chance.choice(AROUND),
        count={"waiting": 40}.get(state, 3 if workers == "purged-held" else count),
        at_once=chance.choice((1, 2, 4)),
        trial=not is_purged and chance.random() < 0.7,
        forgets=chance.random() < 0.5,
        purge_after=chance.choice((0, 0.5, 1.5)) if is_purged else 0,
    )
