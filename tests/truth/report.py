"""The table of figures, and the story of one scenario."""

from collections import Counter, defaultdict

from tests.truth.judge import COUNTS, was_stalled
from tests.truth.ledger import is_ours
from tests.truth.running import cannot_tell
from tests.truth.scenario import QUEUES

HEADINGS = (
    "Queue",
    "Scenarios",
    "Refused",
    "Messages",
    "Lost",
    "Repeated",
    "False statements",
    "Other faults",
    "Cannot tell",
)


def aligned(rows):
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, map(str, cells), widths[1:])])
        for name, *cells in rows
    ]


def table(results):
    kinds = {kind: [r for r in results if r.record.scenario.queue == kind] for kind in QUEUES}
    rows = [HEADINGS, *(_row(name, some) for name, some in (kinds | {"all": results}).items())]
    lines = aligned(rows)
    untold = sorted(each.record.scenario.seed for each in results if each.could_tell is False)
    stalled = sorted(each.record.scenario.seed for each in results if was_stalled(each.record))
    if untold:
        lines.append(f"Could not tell: {' '.join(map(str, untold))}")
    if stalled:
        lines.append(f"Free to stop, as the machine stalled: {' '.join(map(str, stalled))}")
    return "\n".join(lines)


def _row(name, results):
    faults, messages = Counter(), Counter()
    for fault in (fault for each in results for fault in each.faults):
        faults[fault.kind] += 1
        messages[fault.kind] += fault.messages
    records = [each.record for each in results]
    untold, counted = cannot_tell(results)
    return (
        name,
        len(results),
        sum(each.refusal is not None for each in records),
        sum(each.scenario.count + len(each.ledger.numbers("produced")) for each in records),
        messages["lost"],
        messages["repeated"],
        faults["false"],
        faults["conduct"] + faults["error"],
        f"{untold} of {counted} ({untold / counted:.0%})" if counted else "-",
    )


def faults(result):
    return "\n".join(
        [str(result.record.scenario), *(f"  {f.kind}: {f.text}" for f in result.faults)]
    )


def story(result):
    """The ledger and the reports in the order in which they happened, then where all ended up."""
    record = result.record
    lines = [
        (each.at, f"ledger    {each.number} {each.what}")
        for each in record.ledger.events
        if is_ours(each.number)
    ]
    lines += [(when, f"reported  {said(job)}") for when, job in record.reports]
    start = min(lines, default=(0,))[0]
    told = [f"{when - start:7.2f}  {text}" for when, text in sorted(lines)]
    if plan := record.plan:
        told.insert(0, f"plan: {plan['summary']} {plan['notes']} {plan['risks']}")
    if record.refusal:
        told.append(f"refused: {record.refusal['detail']}")
    places = defaultdict(list, trash=record.trash)
    for each in record.found:
        if is_ours(each.number):
            places[each.place + (f" ({each.death})" if each.death else "")].append(each.number)
    told += [f"in {place}: {sorted(numbers)}" for place, numbers in places.items()]
    others = Counter(each.what for each in record.ledger.events if not is_ours(each.number))
    return "\n".join([*told, f"other messages: {dict(others)}", faults(result)])


def said(job):
    totals = {
        name: job[name] for name in ("done", "skipped", "failed", "kept", "waiting_for", "detail")
    }
    text = f"{job['state']} {_given(totals)}"
    if news := job["follow_up"]:
        counts = {name: news[name] for name in (*COUNTS, "went_to", "final", "text")}
        text += f" | {news['state']} {_given(counts)}"
    return text


def _given(values):
    return " ".join(f"{name}={value!r}" for name, value in values.items() if value)
