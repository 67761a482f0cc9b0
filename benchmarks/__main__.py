"""python -m benchmarks [NAME ...]"""

import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    dashboards,
    distance,
    distance_jobs,
    distance_rabbitmq,
    features,
    features_changing,
    features_reading,
    lists,
    messages,
    one_queue,
    overload,
    past,
    polling,
    rabbitmq,
    search,
    tasks,
    terminal,
    trials,
    viewers,
)

BENCHMARKS = {
    "poll": polling.poll,
    "scale": polling.scale,
    "haystack": polling.haystack,
    "far-poll": distance.poll,
    "far-discovery": distance.discovery,
    "far-jobs": distance_jobs.jobs,
    "claim": messages.claim,
    "search": one_queue.search,
    "export": one_queue.export,
    "fleet-search": search.fleet_search,
    "move": rabbitmq.move,
    "dead-letters": rabbitmq.dead_letters,
    "far-rabbitmq-poll": distance_rabbitmq.poll,
    "far-rabbitmq-jobs": distance_rabbitmq.jobs,
    "trial": trials.trial,
    "weight": viewers.weight,
    "viewers": viewers.viewers,
    "memory": viewers.memory,
    "demo": viewers.demo,
    "lists": lists.lists,
    "retry": tasks.retry,
    "failures": tasks.failures,
    "dashboards": dashboards.dashboards,
    "results": dashboards.results,
    "past": past.past,
    "history": past.history,
    "features": features.features,
    "features-reading": features_reading.reading,
    "features-changing": features_changing.changing,
    "features-rabbitmq": features_changing.changing_on_rabbitmq,
    "terminal": terminal.terminal,
    "overload": overload.overload,
    "blocking": overload.blocking,
}
ONLY_BY_NAME = {"overload-tenfold": overload.tenfold}  # too long for every run

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
print("| Work | Queuedeck | Against | Ratio | Goal |\n|---|---|---|---|---|")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder:
        for row in (BENCHMARKS | ONLY_BY_NAME)[name](Path(folder)):
            print("|", " | ".join(row), "|", flush=True)
