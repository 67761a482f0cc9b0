"""From the fields of the messages form to the fields of a request."""

import re
from typing import Any

import msgspec
from flask import request

from dashboard.messages.terms import parse_search
from dashboard.model.errors import BadRequest
from dashboard.model.requests import Scalar
from dashboard.model.times import as_position, with_zone

_MAX_TYPED = 4096
_NAME = r"""[^\s=,;"']++"""
_ASSIGNMENT = re.compile(
    rf"""([^=,;"'\r\n]*?[^\s=,;"'])\s*+=(?:\s++(?!{_NAME}\s*+=))?+
    (?: ("(?:[^"\\]|\\.)*+" | '[^']*+' | “[^”]*+”) | (?![="'“\[{{])(.*?) )
    (?: [\s,;]++(?={_NAME}\s*+=) | [\s,;]*+\Z )""",
    re.X,
)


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
    if len(typed) > _MAX_TYPED:
        raise BadRequest("too-long", f"A search may have {_MAX_TYPED:,} characters at most.")
    match, where = parse_search(typed)
    fields |= {name: value for name, value in (("match", match), ("where", where)) if value}
    if start := stream_position(request.form.get("start", "")):
        fields["start"] = start
    return fields | (filled("consumer") if state == "pending" else {})


def stream_position(typed: str) -> str:
    """An id as it is; a time as milliseconds."""
    return as_position(on_browsers_clock(typed))


def on_browsers_clock(typed: str) -> str:
    """A download is asked for by a plain form, which can send a field but no header."""
    zone = request.headers.get("X-Time-Zone") or request.form.get("zone", "")
    return with_zone(typed.strip(), zone)


def reset_values(typed: str) -> dict[str, Any]:
    """`retry=0 status=new`. A value ends where the next name begins, unless it is quoted."""
    if len(typed) > _MAX_TYPED:
        raise BadRequest("too-long", f"A reset may have {_MAX_TYPED:,} characters at most.")
    values: dict[str, Any] = {}
    rest = typed.strip()
    while rest:
        found = _ASSIGNMENT.match(rest)
        if not found:
            hint = 'Write the fields to reset as retry=0 status=new, and quote text: note="a=b".'
            raise BadRequest("bad-pair", hint)
        name, quoted, bare = found.groups()
        if name in values:
            raise BadRequest("bad-pair", f"The field {name} is given twice.")
        values[name] = scalar(bare) if quoted is None else _unquoted(quoted)
        rest = rest[found.end() :]
    return values


def scalar(typed: str) -> Any:
    """What reads as a JSON number, string or constant is that. Anything else is text."""
    try:
        return msgspec.json.decode(typed, type=Scalar)
    except msgspec.DecodeError:
        return typed


def _unquoted(quoted: str) -> Any:
    value = scalar(quoted)
    return quoted[1:-1] if value == quoted else value
