"""Telling what kind of file it is, and reading it as that. What is ambiguous is asked."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec.structs import replace

from dashboard.messages import json_lines
from dashboard.messages.imports import management
from dashboard.messages.imports.doubts import left_out, near_miss, require_plain_text
from dashboard.messages.imports.questions import ReadAs, bad_line
from dashboard.messages.imports.records import JsonValues, NotJson, Record, lines, within_limit
from dashboard.model.errors import BadRequest
from dashboard.model.kinds import Traits
from dashboard.model.message import Message

_Format = Literal["export", "management", "plain"]
_NOUNS: dict[_Format, str] = {
    "export": "in Queuedeck's own format",
    "management": "from RabbitMQ's management API",
    "plain": "a plain message",
}


class Imported(msgspec.Struct, frozen=True):
    messages: list[Message]
    notes: list[str]  # the first says how the file was read
    is_export: bool


def read_file(text: str, read_as: ReadAs | None, to: Traits) -> Imported:
    """All of its messages, fit for that kind of queue, or an error that names the line."""
    text, reader = text.removeprefix("\ufeff"), _Reader(to)
    if read_as == "whole":
        return reader.plain([Record(1, text)], "one message")
    if "\0" in text and not read_as:
        raise BadRequest("not-utf-8", "The file is binary or UTF-16. Save it as UTF-8.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if read_as == "lines":
        return reader.plain(within_limit(lines(text)), "one message on each line")
    try:
        if read_as is None:
            return _detected(text, reader)
        records = within_limit(JsonValues(text, opens_arrays=True))
    except NotJson as error:
        raise bad_line(str(error.line), error.cause) from None
    if read_as == "json":
        return reader.plain(records, _layout(records))
    return reader.export(records) if read_as == "export" else reader.bodies(records)


def _detected(text: str, reader: "_Reader") -> Imported:
    values = JsonValues(text, opens_arrays=True)
    try:
        records = within_limit(values)
    except NotJson as error:
        return _as_text(text, error, reader)
    first = records[0]
    format_ = _format(first.keys)
    if values.outermost > 1 and format_ == "plain" and any(each.item for each in records):
        records = within_limit(JsonValues(text, opens_arrays=False))  # each array is a message
    elif first.item and format_ == "plain" and _may_be_one_message(records, text):
        cause = "the array may be one message or several"
        raise bad_line(str(next(lines(text)).line), cause, "json", "whole")
    for record in records:
        _require_format(record, records[0])
    if format_ == "plain":
        return reader.plain(records, _layout(records))
    if format_ == "management":
        return reader.management(records)
    return reader.export(records, is_guess=True)


def _as_text(text: str, not_json: NotJson, reader: "_Reader") -> Imported:
    with suppress(NotJson):
        first = next(iter(JsonValues(text, opens_arrays=True)), None)
        if first and _format(first.keys) != "plain":
            raise bad_line(str(not_json.line), not_json.cause)
    records = within_limit(lines(text))
    require_plain_text(records, not_json)
    if "\n" not in text:
        cause = "it is not JSON and has no line end, so it may be a file's name and not its content"
        raise bad_line("1", cause, "lines")
    return reader.plain(records, "plain text, one message on each line")


@lru_cache(maxsize=256)
def _format(keys: tuple[str, ...]) -> _Format:
    if json_lines.is_own(keys):
        return "export"
    return "management" if management.is_output(keys) else "plain"


def _require_format(record: Record, first: Record) -> None:
    own, expected = _format(record.keys), _format(first.keys)
    if own == "plain" and (cause := near_miss(record.keys)):
        if "body" in record.keys:
            raise bad_line(record.place, cause, "json", "bodies")
        raise bad_line(record.place, cause, "json")
    if own != expected:
        cause = f"it is {_NOUNS[own]}, but line {first.place} is {_NOUNS[expected]}"
        if "management" in (own, expected):
            raise bad_line(record.place, f"{cause}. Publish them from separate files")
        raise bad_line(record.place, cause, "json", "bodies")


def _may_be_one_message(items: Sequence[Record], text: str) -> bool:
    """Such as `["resize", 800]`. Objects, also when quoted in strings, are messages themselves."""
    if all(each.text.startswith(("{", '"{')) for each in items):
        return False
    types = {each.text[0] if each.text[0] in '{["' else "number" for each in items}
    return len(types) > 1 or "\n" not in text.strip()


def _layout(records: Sequence[Record]) -> str:
    if any(each.item for each in records):
        has_strings = any(each.item and each.text.startswith('"') for each in records)
        return "a JSON array, one message for each item" + (
            " (a string gives its text, without the quotes)" if has_strings else ""
        )
    if len(records) == 1:
        return "one JSON message"
    is_one_a_line = all("\n" not in each.text for each in records)
    return "one JSON message on each line" if is_one_a_line else "a series of JSON messages"


class _Reader:
    """Makes messages of records whose format is settled."""

    def __init__(self, to: Traits) -> None:
        self._to = to
        self._notes: set[str] = set()

    def plain(self, records: Iterable[Record], layout: str) -> Imported:
        return self._read(records, self._from_plain, layout)

    def export(self, records: Iterable[Record], *, is_guess: bool = False) -> Imported:
        def convert(record: Record) -> Message:
            try:
                line = json_lines.decode_line(record.text)
                if is_guess and (cause := left_out(record.keys, line)):
                    raise bad_line(record.place, cause, "json", "bodies")
                return self._from_line(line, record)
            except msgspec.ValidationError as error:
                if not is_guess:
                    raise
                cause = f"it has the keys of Queuedeck's own format, but not its values. {error}"
                raise bad_line(record.place, cause, "json", "bodies") from None

        how = "Queuedeck's own format, in which `body` or `fields` is the message"
        return replace(self._read(records, convert, how), is_export=True)

    def bodies(self, records: Iterable[Record]) -> Imported:
        def convert(record: Record) -> Message:
            if "body" in record.keys or json_lines.is_own(record.keys):
                return self._from_line(json_lines.decode_known_keys(record.text), record)
            return self._from_plain(record)

        how = "JSON in which `body`, where there is one, is the message"
        return replace(self._read(records, convert, how), is_export=True)

    def management(self, records: Iterable[Record]) -> Imported:
        def convert(record: Record) -> Message:
            if self._to.has_properties:
                return management.to_message(record.text, record.place, self._notes)
            message = management.to_message(record.text, record.place, set())
            if message.headers or message.properties:
                noun = self._to.noun
                self._notes.add(f"Their headers and properties are left out: a {noun} has none.")
            return self._fitted(Message(id=message.id, body=message.body))

        return self._read(records, convert, "the output of `get` in RabbitMQ's management API")

    def _read(
        self, records: Iterable[Record], convert: Callable[[Record], Message], how: str
    ) -> Imported:
        messages = []
        for record in records:
            try:
                messages.append(convert(record))
            except (ValueError, RecursionError) as error:
                cause = str(error)
                if cause.startswith("JSON is malformed"):  # though Python's own parser took it
                    cause = "it has NaN, Infinity or half a surrogate pair, which is not JSON"
                raise bad_line(record.place, cause) from None
        notes = [f"The file was read as {how}.", *sorted(self._notes)]
        return Imported(messages, notes, is_export=False)

    def _from_plain(self, record: Record) -> Message:
        json_lines.refuse_masked(record.text)
        is_string = record.item and record.text.startswith('"')
        text = msgspec.json.decode(record.text) if is_string else record.text
        return self._fitted(Message(id=record.place, body=text.encode()))

    def _from_line(self, line: json_lines.ReadLine, record: Record) -> Message:
        message = line.to_message(record.place)
        return self._fitted(message) if line.has_json_body else message

    def _fitted(self, message: Message) -> Message:
        if not self._to.has_fields:
            return message
        if fields := json_lines.fields_of(message.body):
            self._notes.add("A JSON object gives its entry's fields.")
            return replace(message, body=b"", fields=fields)
        self._notes.add("What is not a JSON object goes in a field called body.")
        return message
