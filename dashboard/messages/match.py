"""Search by text or by exact field. A masked value matches nothing."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Self, get_args

from msgspec import json
from msgspec.structs import astuple

from dashboard.messages.decoders.base import Formats
from dashboard.messages.labels import hints_for
from dashboard.messages.prefilter import Prefilter
from dashboard.messages.terms import Terms, each_of
from dashboard.messages.view import View, ViewRules, as_text
from dashboard.model.message import Message, Payloads, TaskTime
from dashboard.model.requests import Match, Where

# Their values may be spelled nowhere in what a broker holds.
_DERIVED = {"@error", "@id", "@worker", *(f"@{event}" for event in get_args(TaskTime))}
_NO_FORMATS = Formats()


class Search:
    def __init__(self, text: Terms | None, where: Mapping[str, Terms], rules: ViewRules) -> None:
        self._texts = [each.casefold() for each in each_of(text) if each]
        self._where = [(path, each) for path, values in where.items() for each in each_of(values)]
        self._rules = rules
        spelled = [(path, value) for path, value in self._where if path not in _DERIVED]
        self._prefilter = Prefilter(
            self._texts + [value for path, value in spelled if path.startswith("@")],
            [value for path, value in spelled if not path.startswith("@")],
        )
        formats = rules.formats
        self._must_decode = bool(formats.encoding or formats.protobuf) or not self._prefilter.words

    @classmethod
    def of(cls, match: Match | None, where: Where | None, rules: ViewRules) -> Self:
        """As a request gives it, in which a field's value may be a number."""
        fields = {
            path: list(map(as_text, value)) if isinstance(value, list) else as_text(value)
            for path, value in (where or {}).items()
        }
        return cls(match, fields, rules)

    def candidates(self, messages: Payloads) -> Sequence[int]:
        return range(len(messages)) if self._must_decode else self._prefilter.candidates(messages)

    def matches(self, message: Message) -> bool | None:
        if not self.candidates([_parts_of(message)]):
            return False
        view = View(message, self._rules)
        has_texts = all(
            any(each in text.casefold() for text in view.texts()) for each in self._texts
        )
        if has_texts and all(view.holds(path, each) for path, each in self._where):
            return True
        return False if view.is_read_whole else None


def searched_parts(messages: Sequence[Message]) -> Payloads:
    """Of each, all that a search looks in, neither decoded nor masked."""
    return list(map(_parts_of, messages))


def _parts_of(message: Message) -> tuple[bytes, ...]:
    labels = (message.headers, message.properties, message.routing_key, message.origin)
    texts = (message.task, message.task_id, *(astuple(message.error) if message.error else ()))
    said = "\n".join(filter(None, texts)).encode(errors="replace")
    if hints_for(message, _NO_FORMATS).named:  # its bytes may look like text, and not be
        said += b"\0"
    return message.body, *chain(*message.fields), json.encode(labels), said
