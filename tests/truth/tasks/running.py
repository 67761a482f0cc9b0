"""Runs several scenarios at once, and sums them up."""

import multiprocessing
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed

from tests.frameworks.scripted import FRAMEWORKS
from tests.truth.judge import Fault
from tests.truth.report import aligned, faults, said
from tests.truth.running import Result, cannot_tell
from tests.truth.tasks.judge import could_tell, judge
from tests.truth.tasks.play import Record, play

_HEADINGS = "Framework", "Scenarios", "Tasks", "Lost", "Repeated", "False statements"


def run(scenarios, at_once):
    """Yields each result as it is ready."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(at_once, context) as pool:
        for future in as_completed([pool.submit(_run_one, each) for each in scenarios]):
            yield future.result()


def _run_one(scenario):
    record = Record(scenario)
    try:
        play(record)
    except Exception:
        return Result(record, [Fault("error", traceback.format_exc(limit=-3))])
    return Result(record, judge(record), could_tell(record))


def table(results):
    parts = {n: [r for r in results if r.record.scenario.framework == n] for n in FRAMEWORKS}
    rows = [_row(name, some) for name, some in (parts | {"all": results}).items()]
    untold = sorted(each.record.scenario.seed for each in results if each.could_tell is False)
    lines = aligned([(*_HEADINGS, "Other faults", "Cannot tell"), *rows])
    return "\n".join([*lines, f"Could not tell: {' '.join(map(str, untold)) or 'none'}"])


def _row(name, results):
    found = [fault for each in results for fault in each.faults]
    return (
        name,
        len(results),
        sum(each.record.scenario.count + len(each.record.others) for each in results),
        *(sum(f.messages for f in found if f.kind == kind) for kind in ("lost", "repeated")),
        sum(each.kind == "false" for each in found),
        sum(each.kind in ("conduct", "error") for each in found),
        "{} of {}".format(*cannot_tell(results)),
    )


def story(result):
    """The ledger and the reports in the order in which they happened, then where all ended up."""
    record, start = result.record, result.record.began_at
    lines = [(e.at, f"ledger    {e.name} {e.what}") for e in record.ledger if "ours" in e.name]
    lines += [(when, f"reported  {said(job)}") for when, job in record.reports]
    lines += [(when, "workers killed") for when in record.kills]
    told = [f"{when - start:7.2f}  {text}" for when, text in sorted(lines) if when >= start]
    found = sorted(each for each in record.found if "ours" in each[0])
    return "\n".join([*told, f"in Redis: {found}", faults(result)])
