"""From the fields of the messages form to the fields of a request."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from flask import request

from dashboard.messages.match import parse_search
from dashboard.model.errors import BadRequest


def filled(*names: str) -> dict[str, Any]:
    """Those of the form's fields that are not blank."""
    return {name: request.form[name] for name in names if request.form.get(name, "").strip()}


def selected(*, ticked: bool) -> dict[str, Any]:
    """What the table is showing. With `ticked`, only its ticked rows if there are any."""
    state, _, group = request.form.get("view", "").partition(":")
    fields: dict[str, Any] = {"state": state or "waiting", **({"group": group} if group else {})}
    if ticked and (ids := request.form.getlist("ids")):
        return fields | {"ids": ids}
    typed = request.form.get("search", "")
    if len(typed) > 4096:
        raise BadRequest("too-long", "A search may have 4,096 characters at most.")
    match, where = parse_search(typed)
    fields |= {name: value for name, value in (("match", match), ("where", where)) if value}
    if start := stream_position(request.form.get("start", "")):
        fields["start"] = start
    return fields | (filled("consumer") if state == "pending" else {})


def stream_position(typed: str) -> str:
    """An id as it is; a date and time, on the browser's clock unless it says, as milliseconds."""
    typed = typed.strip()
    if not (len(typed) >= 10 and typed[4] == typed[7] == "-"):
        return typed
    try:
        moment = datetime.fromisoformat(typed)
        zone = ZoneInfo(request.headers.get("X-Time-Zone", "UTC"))
        return str(max(0, int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000)))
    except (ValueError, KeyError, OSError):
        raise BadRequest("bad-time", "Write a time as 2027-01-31 14:05+01:00.") from None
