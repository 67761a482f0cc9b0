"""From what a request carries to one of our structs, or a 400 that names the field."""

from typing import Any

import msgspec

from dashboard.model.errors import BadRequest


def decoded(raw: bytes | str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(raw, type=kind)
    except (ValueError, RecursionError) as error:
        raise BadRequest("bad-request", f"{error}.") from None


def converted(values: Any, kind: Any) -> Any:
    """From a form or a query, where every value is text."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest("bad-request", f"{error}.") from None
