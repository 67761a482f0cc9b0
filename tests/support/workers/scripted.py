"""A task that follows a script, and records what became of it. RQ runs `work` as it is.

A script has a step for each run, as in "0:fail 1.5:ok", and its last step repeats. A step is the
seconds that the run takes, and how it ends:

    ok         it returns
    fail       it fails for good
    retry:N    it fails, and its framework is to retry it in N seconds
    crash      its own process is killed

Each run appends "TIME NAME took" to the file `ledger`, and its ending before its framework hears.
"""

import os
import signal
import time
from pathlib import Path


class FailedForGoodError(Exception):
    pass


class TryAgainError(Exception):
    """Its argument is the seconds to wait."""


def _append(path, text):
    with Path(path).open("a") as file:
        file.write(text)
        file.flush()
        return file.tell()


def perform(name, script):
    steps, run = script.split(), _append(f"runs-of-{name}", ".")
    seconds, ending, *wait = steps[min(run, len(steps)) - 1].split(":")
    _append("ledger", f"{time.time()} {name} took\n")
    time.sleep(float(seconds))
    _append("ledger", f"{time.time()} {name} {ending}\n")
    if ending == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "retry":
        raise TryAgainError(float(wait[0]))
    if ending == "fail":
        raise FailedForGoodError(f"gateway timed out for {name}")


def work(name, script):
    from rq import get_current_job

    job = get_current_job()
    job.retries_left = 0
    try:
        perform(name, script)
    except TryAgainError as error:
        job.retries_left, job.retry_intervals = 1, [int(error.args[0])]
        raise
