"""Reading `retry=0 status=new`, as someone types the fields to reset."""

import re
from typing import Any

from dashboard.actions.form import scalar
from dashboard.model.errors import BadRequest

_MAX_TYPED = 4096
_NAME = r"""[^\s=,;"']++"""
_ASSIGNMENT = re.compile(
    rf"""([^=,;"'\r\n]*?[^\s=,;"'])\s*+=(?:\s++(?!{_NAME}\s*+=))?+
    (?: ("(?:[^"\\]|\\.)*+" | '[^']*+' | “[^”]*+”) | (?![="'“\[{{])(.*?) )
    (?: [\s,;]++(?={_NAME}\s*+=) | [\s,;]*+\Z )""",
    re.X,
)


def parse_assignments(typed: str) -> dict[str, Any]:
    """A value ends where the next name begins, unless it is quoted."""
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


def _unquoted(quoted: str) -> Any:
    value = scalar(quoted)
    return quoted[1:-1] if value == quoted else value
