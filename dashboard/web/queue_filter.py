"""The overview's filter: words of a name, and terms such as `kind:stream` or `-owner:none`."""

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches

from dashboard.web.formatting import label
from dashboard.web.rows import Row

Values = Iterable[str | None]


def _kind(row: Row) -> Values:
    queue = row.queue
    return (
        queue.kind,
        queue.role,
        row.snapshot.kind,
        label(queue),
        queue.policy.type if queue.policy else None,
    )


def _problems(row: Row) -> Values:
    tasks = row.queue.tasks
    yield from (each.code for each in (*row.findings, row.alarm) if each)
    if tasks:
        yield "paused" if tasks.paused else None
        yield "failed" if tasks.states.get("failed") else None


def _state(row: Row) -> Values:
    queue, snapshot, figures = row.queue, row.snapshot, row.queue.figures
    yield from _problems(row)
    if row.alarm:
        yield from ("incident", row.alarm.severity)
    elif queue.id in snapshot.queues_with_incidents:
        yield "silenced"
    else:
        yield "ok" if snapshot.judged and not queue.error else "unknown"
    if snapshot.stale:
        yield "stale"
    elif figures.ready:
        yield "waiting"
    elif figures.ready == 0 and figures.ready_exact and not figures.in_flight:
        yield "empty"


FIELDS: dict[str, Callable[[Row], Values]] = {
    "kind": _kind,
    "framework": lambda row: [row.queue.framework.name if row.queue.framework else "none"],
    "broker": lambda row: (row.queue.broker, row.snapshot.kind),
    "scope": lambda row: [row.queue.scope],
    "owner": lambda row: (row.owner, *row.owner.split()) if row.owner else ["none"],
    "state": _state,
}
_TERM = re.compile(rf"""(-?)({"|".join(FIELDS)}):\s*((?:["“][^"”]*["”]?|\S)*)|\S+""")
_FIELD_NAME = re.compile(r"(?<!\S)-?([a-z]{3,12})[:=]")
_VALUE = re.compile(r"""["“]([^"”]*)["”]?|([^,]+)""")


def filtered(rows: list[Row], typed: str) -> list[Row]:
    """Every word and term must hold. Names have colons too, so a term may also be in a name."""
    for term in _TERM.finditer(typed.casefold()):
        text, is_excluded, field = term[0], bool(term[1]), term[2]
        if not field:
            rows = [r for r in rows if text in r.queue.name.casefold() or _has({text}, _labels(r))]
        elif wanted := {"".join(each) for each in _VALUE.findall(term[3])} - {""}:
            rows = [
                row
                for row in rows
                if text in row.queue.name.casefold()
                or _has(wanted, FIELDS[field](row)) != is_excluded
            ]
    return rows


def alternatives(rows: list[Row], typed: str) -> Iterator[str]:
    """The terms that would match, of each field that was named, even if it was misspelt."""
    named = _FIELD_NAME.findall(typed.casefold())
    for field in dict.fromkeys(f for each in named for f in get_close_matches(each, FIELDS, 1)):
        values = {value.casefold() for row in rows for value in FIELDS[field](row) if value}
        for value in sorted(values):
            yield f'{field}:"{value}"' if re.search(r"[\s,]", value) else f"{field}:{value}"


def _labels(row: Row) -> Values:
    """What a plain word finds. A digit is meant as part of a name, and not as a database."""
    queue = row.queue
    scope = None if queue.scope.isdigit() else queue.scope
    framework = queue.framework.name if queue.framework else None
    return *_kind(row), *_problems(row), queue.broker, scope, framework, row.owner


def _has(wanted: set[str], values: Values) -> bool:
    return any(value and value.casefold() in wanted for value in values)
