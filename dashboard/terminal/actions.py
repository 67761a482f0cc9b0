"""A command for each action, made from the action's own declaration."""

from functools import partial
from typing import Any, get_args

import click
from msgspec.structs import asdict

from dashboard.actions import ACTIONS
from dashboard.model.errors import Problem
from dashboard.model.jobs import Plan, RiskCode
from dashboard.terminal.flags import Flags, flag_name
from dashboard.terminal.fleet import Fleet, Queue
from dashboard.terminal.job import WAIT_OPTION, Follower
from dashboard.terminal.names import (
    PLACE_OPTIONS,
    Place,
    candidates,
    described,
    find_queue,
    no_such_queue,
    split_subject,
    take_place,
    unlisted,
)
from dashboard.terminal.plans import Consent, obtain_consent, print_plan
from dashboard.terminal.remedies import ORIGIN
from dashboard.terminal.session import INTERRUPTED, Choices, Session, with_session
from dashboard.terminal.undo import job_to_undo
from dashboard.terminal.values import Typed

_USE_NEW = " If it is right, and only empty or not made yet, add --new."


def command_for(name: str, purpose: str) -> click.Command | None:
    if name not in ACTIONS:
        return None
    flags = Flags(ACTIONS[name], without=["queue"])
    parts = [part for part in PLACE_OPTIONS if part not in flags.fields]
    params = [
        click.Argument(["queue"], required="job" not in flags.fields),
        *flags.options,
        *(click.Option([f"--{part}"], **PLACE_OPTIONS[part]) for part in parts),
        *_consent_options(can_be_new=bool(flags.places)),
        WAIT_OPTION,
    ]
    help_ = f"{purpose}\n\nIt prints the plan and asks before anything changes."
    run = with_session(partial(_run, action=name, flags=flags, parts=parts))
    return click.command(name, params=params, help=help_)(run)


def _consent_options(*, can_be_new: bool) -> list[click.Parameter]:
    new = "The target is not listed, so take its name as typed."
    accept = "Accept a risk that the plan names."
    return [
        *([click.Option(["--new"], is_flag=True, help=new)] if can_be_new else []),
        click.Option(["--dry-run"], is_flag=True, help="Only print the plan."),
        click.Option(["--yes", "-y"], is_flag=True, help="Do not ask. It accepts no risk."),
        click.Option(["--accept"], type=Typed("risk", _risks), multiple=True, help=accept),
        click.Option(["--confirm"], metavar="NAME", help="What the plan asks to be typed."),
    ]


def _risks(typed: str) -> list[str]:
    codes = [each.strip() for each in typed.split(",")]
    if not set(codes) <= set(get_args(RiskCode)):
        raise ValueError(f"A risk is one of {', '.join(get_args(RiskCode))}.")
    return codes


def _run(session: Session, action: str, flags: Flags, parts: list[str], **options: Any) -> int:
    request = flags.read(options)
    place, is_new = take_place(options, parts), options.get("new", False)
    if "job" in flags.fields:
        job_id, broker = request.get("job"), request.get("broker")
        undone = job_to_undo(session, options["queue"], job_id, place, broker)
        request["job"], subject = undone.id, asdict(undone.address)
    else:
        name = options["queue"]
        if "group" in flags.fields and "group" not in request:
            name, group = split_subject(session.fleet, name)
            request |= group
        flags.require(request)
        request |= _places(session.fleet, name, request, flags, place, is_new)
        subject = request["queue"]
    session.warn_of_brokers(session.fleet)
    try:
        with session.err.progress() as show:
            show("Making the plan", 0, None)
            answer = session.client.post("/plans", {"action": action, **request})
    except Problem as problem:
        raise Problem(problem.code, flags.in_words_of_flags(problem.detail)) from None
    plan = session.client.decode(answer, Plan)
    will_ask = session.can_ask and not (options["yes"] or options["dry_run"])
    if will_ask or not session.as_json:
        is_seen = session.out.is_terminal and not session.as_json
        stream = session.err if will_ask and not is_seen else session.out
        print_plan(stream, plan, _whereabouts(session.fleet, subject))
    accepted = {code for codes in options["accept"] for code in codes}
    consent = Consent(options["yes"], accepted, options["confirm"])
    run, status = None, 0 if options["dry_run"] else 1
    try:
        run = None if options["dry_run"] else obtain_consent(session, plan, consent)
    except KeyboardInterrupt:
        session.err.say()
        status = INTERRUPTED
    finally:
        if run is None and session.as_json:
            session.out.json(answer)
    if run is None:
        session.err.say("Nothing was changed.")
        return status
    return Follower(session, plan.id, options["wait"]).follow(f"/plans/{plan.id}/run", run)


def _places(
    fleet: Fleet, typed: str, request: dict[str, Any], flags: Flags, place: Place, is_new: bool
) -> dict[str, Any]:
    """The fields that name queues, as ids or addresses."""
    may_be_new = "queue" in flags.places
    is_exchange = place.get("kind") == "exchange"  # which is never listed
    if may_be_new and (is_new or is_exchange) and not candidates(fleet, typed, place):
        return {"queue": unlisted(fleet, typed, place)}
    source = find_queue(fleet, typed, place, _USE_NEW if may_be_new else "")
    targets = {
        name: _target(fleet, source, name, request[name], is_new)
        for name in flags.places
        if request.get(name, ORIGIN) != ORIGIN
    }
    return {"queue": source.id, **targets}


def _target(
    fleet: Fleet, source: Queue, field: str, typed: str, is_new: bool
) -> str | dict[str, str]:
    """A name means a queue beside the source, since messages move only there."""
    if typed in fleet.by_id:
        return typed
    beside = {"broker": source.broker, "scope": source.scope}
    found = candidates(fleet, typed, beside | {"kind": source.kind})
    if is_new and not found:
        return unlisted(fleet, typed, beside | {"kind": source.kind})
    found = found or candidates(fleet, typed, beside)
    if found[1:]:
        choices = described(found, lambda queue: [flag_name(field), queue.id])
        raise Choices(f"{len(found)} queues are called {typed}. Give one of these:", choices)
    if not found:
        raise no_such_queue(fleet, typed, beside, _USE_NEW)
    return found[0].id


def _whereabouts(fleet: Fleet, place: str | dict[str, str]) -> str:
    """A plan's summary names no broker, and production's queues have the names of staging's."""
    if isinstance(place, str):
        return f"{fleet.by_id[place].name}: {fleet.by_id[place].whereabouts}"
    kind = "queue" if place["kind"] == "rabbitmq" else place["kind"]
    return f"{place['name']}: {kind} on {place['broker']}, scope {place['scope']}"
