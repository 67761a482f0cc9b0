"""An action's form as data, which one template draws, and what comes back from it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from dashboard.model.details import Side
from dashboard.model.parsing import converted
from dashboard.model.requests import Scalar, Seconds

MAX_OPTIONS = 500


class Option(Struct, frozen=True):
    value: str
    label: str
    kind: str | None = None  # choosing it shows only the fieldsets for this kind of queue


class Input(Struct, frozen=True):
    type: Literal["text", "number", "file", "textarea", "select", "checkbox", "radio", "note"]
    name: str
    label: str
    attributes: Mapping[str, object] = {}  # of its HTML element; one that is false is left out
    help: str | None = None
    options: Sequence[Option] = ()  # of a select, or suggestions for text
    text: str = ""  # in a textarea


class Fieldset(Struct, frozen=True):
    """`None` stands for an input that does not apply."""

    inputs: Sequence["Input | Fieldset | None"]
    side_by_side: bool = False
    legend: str | None = None
    kinds: Sequence[str] = ()  # shown only while an option of one of these kinds is chosen


class Form(Struct, frozen=True):
    title: str
    inputs: Sequence[Input | Fieldset | None]
    button: str = "Preview"
    takes_file: bool = False


class Submitted(Struct, frozen=True):
    values: Mapping[str, str]
    time_zone: str = ""  # the browser's
    file: bytes | None = None

    def filled(self, *names: str) -> dict[str, Any]:
        """Those of these inputs that are not blank."""
        return {name: self.values[name] for name in names if self.values.get(name, "").strip()}

    def milliseconds(self, name: str, field: str) -> dict[str, int]:
        """An input in seconds, if it is filled, as a field in milliseconds."""
        typed = self.filled(name)
        return {field: int(converted(typed[name], Seconds) * 1000)} if typed else {}


def push_side(name: str, label: str, known: Side | None = None) -> Input:
    options = (
        Option("", f"The {known}, as before" if known else "As before, or not known"),
        Option("left", "Left: LPUSH, and consumers RPOP"),
        Option("right", "Right: RPUSH, and consumers LPOP"),
    )
    help_ = "It has not been seen yet. Your answer is kept until it is; a setting outranks both."
    return Input("select", name, label, help=help_, options=options)


def scalar(typed: str) -> Any:
    """What reads as a JSON number, string or constant is that. Anything else is text."""
    try:
        return msgspec.json.decode(typed, type=Scalar)
    except msgspec.DecodeError:
        return typed
