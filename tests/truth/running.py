"""Runs many scenarios at once, each with a Queuedeck of its own, and sums them up."""

import logging
import multiprocessing
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from dashboard.demo.servers import QUICK_STATISTICS, RabbitServer
from tests.truth.judge import Fault, could_tell, judge
from tests.truth.on_rabbitmq import Node
from tests.truth.play import Record, play
from tests.truth.scenario import draw

MOST_CANNOT_TELL = 0.1


class Result(NamedTuple):
    record: Record
    faults: list[Fault]
    could_tell: bool | None = None


def run(seeds, at_once):
    """Yields each result as it is ready."""
    scenarios = [draw(seed) for seed in seeds]
    with ExitStack() as stack:
        node = None
        if any(each.family == "rabbitmq" for each in scenarios):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="truth-")))
            server = stack.enter_context(RabbitServer(folder, QUICK_STATISTICS))
            node = Node(server.amqp_url, server.management_url)
        # In one process the scenarios would hold each other up on the interpreter's lock.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        pool = ProcessPoolExecutor(at_once, context)
        stack.callback(pool.shutdown, cancel_futures=True)
        for future in as_completed([pool.submit(_run_one, each, node) for each in scenarios]):
            yield future.result()


def _run_one(scenario, node):
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    record = Record(scenario)
    try:
        play(record, node)
    except AssertionError as error:
        return Result(record, [Fault("error", str(error))])
    except Exception:
        return Result(record, [Fault("error", traceback.format_exc())])
    return Result(record, judge(record), could_tell(record))


def cannot_tell(results):
    """How many could not tell, and of how many that count."""
    told = [each.could_tell for each in results if each.could_tell is not None]
    return told.count(False), len(told)


def tells_enough(results):
    untold, counted = cannot_tell(results)
    return untold <= MOST_CANNOT_TELL * counted
