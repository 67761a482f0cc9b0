"""`queuedeck ls`. It must answer at once with thousands of queues, so it imports little."""

import re

import click

from dashboard.model.wording import duration, listed, per_second
from dashboard.terminal.fleet import Fleet, Queue
from dashboard.terminal.output import Stream
from dashboard.terminal.session import Session, with_session
from dashboard.terminal.tables import Column, Row, cell_text, print_table
from dashboard.terminal.values import COUNT, MOMENT, clock_time

_SORTS = ("worst", "name", "kind", "waiting", "in_flight", "oldest", "rate", "consumers")
_COLUMNS = (
    Column("Kind", spare=1),
    Column("Waiting", "number"),
    Column("In flight", "number"),
    Column("Oldest", "number", spare=2),
    Column("In/s", "number", spare=4),
    Column("Out/s", "number", spare=5),
    Column("Consumers", "number", spare=3),
    Column("State"),
)
_MOST_HINTS = 24
_EXCLUSION = re.compile(r"-[A-Za-z]+:")
_UNQUOTED_TERM = re.compile(r'(-?(?:owner|scope):)([^:"“]*\s[^:"“]*)', re.IGNORECASE)


class _Listing(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`-state:empty` is a term of the filter, and not a row of short options."""
        end = args.index("--") if "--" in args else len(args)
        terms = [each for each in args[:end] if _EXCLUSION.match(each)]
        others = [each for each in args[:end] if each not in terms]
        words = [*terms, *args[end + 1 :]]
        return super().parse_args(ctx, [*others, "--", *words] if terms else args)


def _requoted(word: str) -> str:
    """The shell has taken the quotes from `owner:"data team"`."""
    if not (term := _UNQUOTED_TERM.fullmatch(word)):
        return word
    return term[1] + ",".join(f'"{value.strip()}"' for value in term[2].split(","))


@click.command("ls", cls=_Listing)
@click.argument("words", nargs=-1)
@click.option("--sort", type=click.Choice(_SORTS), default="worst", help="[worst]")
@click.option("--limit", type=COUNT, help="Only this many.")
@click.option("--at", type=MOMENT, help="As they were then: 14:05, or 20m ago.")
@with_session
def command(
    session: Session, words: tuple[str, ...], sort: str, limit: int | None, at: float | None
) -> None:
    """List the queues, with their figures. WORDS narrow them, as the overview's filter does."""
    typed = " ".join(map(_requoted, words))
    path = "/queues" if session.as_json else "/summary"
    answer = session.client.get(path, q=typed, sort=sort, limit=limit, at=at)
    fleet = session.client.decode(answer, Fleet)
    if session.as_json:
        session.out.json(answer)
    elif fleet.queues:
        _print_queues(session.out, fleet)
    else:
        said = f"No queue matches. {_hint(typed, fleet.alternatives)}".strip()
        session.err.say(said if words else "No queues have been seen.")
    if at is not None:
        session.err.say(f"As they were at {clock_time(at)}.", "muted")
    session.warn_of_brokers(fleet)


def _hint(typed: str, alternatives: list[str]) -> str:
    """`alternatives`: the terms that match some queue, of the fields that were named."""
    from difflib import get_close_matches

    terms = [each for each in typed.casefold().split() if re.match(r"[a-z]+[:=]", each)]
    unknown = [each[:200] for each in terms if each not in alternatives]
    if near := [each for term in unknown for each in get_close_matches(term, alternatives, 1, 0.8)]:
        return f"Did you mean {' '.join(near)}?"
    return f"These match some: {listed(alternatives, _MOST_HINTS)}." if alternatives else ""


def _print_queues(out: Stream, fleet: Fleet) -> None:
    """A terminal has no room for a column that says the same in every row."""
    has_several = {
        "broker": len(fleet.brokers) > 1,
        "scope": len({queue.scope for queue in fleet.queues}) > 1
        or any(len(broker.facts.scopes) > 1 for broker in fleet.brokers),
    }
    places = [part for part, is_so in has_several.items() if is_so or not out.is_terminal]
    columns = [*map(Column, ("Queue", *places)), *_COLUMNS]
    rows = [_row(out, queue, places) for queue in fleet.queues]
    print_table(out, columns, rows, is_fitted=False)


def _row(out: Stream, queue: Queue, places: list[str]) -> Row:
    trend, alarms = queue.trend, queue.alarms
    failed = (queue.states or {}).get("failed")
    marks = (
        "stale" if queue.stale else None,
        *(each.code for each in alarms),
        "paused" if queue.paused else None,
        f"{cell_text(out, failed)} failed" if failed else None,
        queue.error,
    )
    rates = (
        None if rate is None else _at_least(out, _rate(out, rate), trend.rates_exact)
        for rate in (trend.in_rate, trend.out_rate)
    )
    cells = (
        queue.name,
        *(getattr(queue, part) for part in places),
        queue.label,
        _waiting(out, queue),
        queue.in_flight,
        _oldest(out, queue),
        *rates,
        queue.consumers,
        ", ".join(dict.fromkeys(filter(None, marks))),
    )
    worst = min((each.severity for each in alarms), default="")  # critical sorts first
    return Row(cells, "muted" if queue.stale else worst)


def _waiting(out: Stream, queue: Queue) -> str | None:
    if queue.ready is not None:
        return _at_least(out, cell_text(out, queue.ready), queue.ready_exact)
    return None if queue.length is None else f"{cell_text(out, queue.length)} kept"


def _oldest(out: Stream, queue: Queue) -> str | None:
    ages = [ms for ms in (queue.oldest_waiting_ms, queue.oldest_pending_ms) if ms is not None]
    return _at_least(out, duration(max(ages) // 1000), queue.oldest_waiting_exact) if ages else None


def _rate(out: Stream, rate: float) -> str:
    return per_second(rate) if out.is_terminal else per_second(rate).replace(",", "")


def _at_least(out: Stream, figure: str, is_exact: bool) -> str:
    return figure if is_exact else f"≥ {figure}" if out.is_terminal else f">={figure}"
