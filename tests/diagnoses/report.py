"""The verdicts as text."""

from collections import Counter, defaultdict
from statistics import median


def story(verdict):
    record = verdict.record
    events = list(record.story)
    for told in record.told:
        events.append((told.opened_at, f"OPENED {told.cause} on {told.subject}: {told.summary}"))
        if told.ending:
            events.append((told.ended_at, f"ENDED {told.ending}: {told.outcome} {told.notices}"))
    faults = [record.error, verdict.miss, *verdict.false_endings]
    faults += [f"{each.cause} should not have opened" for each in verdict.extra]
    title = f"{record.number}: {record.script} ({record.kind}). {'; '.join(filter(None, faults))}"
    events.sort(key=lambda event: event[0])
    return "\n".join([title, *(f"  {at:4.0f} s  {text}" for at, text in events)])


def tables(verdicts):
    incidents = [each for each in verdicts if not each.is_look_alike]
    look_alikes = [each for each in verdicts if each.is_look_alike]
    columns = "Played", "Right and in time", "Opens after (median)", "False endings"
    columns += "Exact ending", "`recovered` instead", "Still open", "Told once"
    return "\n\n".join(
        [
            _table(("Incident", *columns), incidents, _incident_row),
            _table(("Look-alike", "Played", "Notified"), look_alikes, _look_alike_row),
        ]
    )


def _incident_row(verdicts):
    opened = [each for each in verdicts if each.incident]
    delays = [each.incident.opened_at - each.record.problem.began_at for each in opened]
    inexact = Counter(each.incident.ending for each in opened if not each.has_exact_ending)
    return (
        len(verdicts),
        sum(not each.miss for each in verdicts),
        f"{max(0, median(delays)):.0f} s" if delays else "",
        sum(bool(each.false_endings) for each in verdicts),
        sum(each.has_exact_ending for each in verdicts),
        inexact["recovered"],
        inexact[None],
        sum(each.was_announced_once for each in verdicts),
    )


def _look_alike_row(verdicts):
    return len(verdicts), sum(bool(each.extra) for each in verdicts)


def _table(header, verdicts, row):
    by_script = defaultdict(list)
    for verdict in verdicts:
        by_script[verdict.record.script.capitalize()].append(verdict)
    rows = [(name, *row(each)) for name, each in (*sorted(by_script.items()), ("All", verdicts))]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
