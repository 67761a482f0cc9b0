"""How long the quick commands take, from starting the program to its end."""

import os
import resource
import statistics
import subprocess

from benchmarks.measuring import Fleet, ms, redis_at, serving, timed
from tests.support.program import COMMAND
from tests.support.terminal import Terminal

QUEUES, RUNS = 2000, 15


def terminal(folder):
    with redis_at(folder) as (server, client):
        Fleet(client, QUEUES // 2)
        with serving(folder, server.url, QUEUES) as program:
            uncompiled = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": ""}
            caches = {"": {}, ", writing no bytecode": uncompiled}
            for cache, env in caches.items():
                for work, run, arguments, lines in (
                    ("`--help`", _in_a_pipe, ["--help"], 20),
                    (f"`ls` of {QUEUES:,} queues in a pipe", _in_a_pipe, ["ls"], QUEUES),
                    (f"`ls` of {QUEUES:,} queues on a terminal", _on_a_terminal, ["ls"], QUEUES),
                    (f"`ls --json` of {QUEUES:,} queues", _in_a_pipe, ["ls", "--json"], 1),
                ):
                    times = [_times(run, program.url, arguments, env, lines) for _ in range(RUNS)]
                    wall, cpu = map(statistics.median, zip(*times, strict=True))
                    yield work + cache, f"{ms(wall)} ({ms(cpu)} of CPU)", "", "", "300 ms"


def _times(run, url, arguments, env, lines):
    """By the clock, and of the command's own CPU, which a busy machine changes less."""
    before = _children_cpu()
    wall, printed = timed(lambda: run(url, arguments, env))
    assert printed.count("\n") >= lines
    return wall, _children_cpu() - before


def _children_cpu():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _in_a_pipe(url, arguments, env):
    env = os.environ | env | {"QUEUEDECK_SERVER": url}
    command = [*COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=env, check=True).stdout


def _on_a_terminal(url, arguments, env):
    with Terminal(url, *arguments, env=env) as shown:
        assert shown.process.wait() == 0  # with a timeout it would poll, and so end late
    return shown.raw
