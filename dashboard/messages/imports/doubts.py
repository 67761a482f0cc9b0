"""Signs that a file is not simply plain messages, so that its reading must be asked for."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from dashboard.messages.imports.questions import bad_line
from dashboard.messages.imports.records import NotJson, Record
from dashboard.messages.json_lines import CONTENT_KEYS, DELIVERY_KEYS, KEYS, ReadLine

_STARTS_AS_JSON = re.compile(r'\s*+(\{|\[\s*+([\[{"]|$)|\[[-\d.,\s]*+\]?\s*+$)')
_PRINTED_BY_TOOLS = {
    r"\+-[-+]+\+$|[┌╭]─": "it begins a table. From rabbitmqadmin, use `-f raw_json`",
    r' *1\) ["1]': "it is numbered as redis-cli prints a reply. Use `redis-cli --raw`",
}
_SAMPLED_LINES = 50
_NOT_PUBLISHED = "id", "task", "task_id", "times", "error"
# Of an element or RabbitMQ message, or of a stream entry.
_EXPORTED_ID = re.compile(r"[0-9a-f]{20}-\d[\w-]*|\d{13}-\d+")


def require_plain_text(lines: Sequence[Record], not_json: NotJson) -> None:
    """Raises unless these lines, which are not all JSON, can only be one message each."""
    first = lines[0]
    if first.text.strip() in ("[", "{"):
        raise bad_line(str(not_json.line), not_json.cause)
    if any(_STARTS_AS_JSON.match(each.text) for each in lines):
        raise bad_line(str(not_json.line), not_json.cause, "lines", "whole")
    for pattern, cause in _PRINTED_BY_TOOLS.items():
        if re.match(pattern, first.text):
            raise bad_line(first.place, cause, "lines")
    if _has_columns(lines[:_SAMPLED_LINES]):
        cause = "the file looks like CSV, whose columns are not read. A heading would be sent too"
        raise bad_line(first.place, cause, "lines", "whole")
    for each in lines[1:]:
        if each.text.startswith((" ", "\t", "</")):
            cause = "it seems to continue the line before, as in XML or YAML"
            raise bad_line(each.place, cause, "lines", "whole")


def _has_columns(lines: Sequence[Record]) -> bool:
    for delimiter in ",;\t":
        rows = csv.reader((each.text[:1000] for each in lines), delimiter=delimiter)
        [(columns, alike)] = Counter(map(len, rows)).most_common(1)
        if columns > 1 and alike > max(1, len(lines) / 2):
            return True
    return False


def left_out(keys: tuple[str, ...], line: ReadLine) -> str | None:
    """What publishing would drop of a line in our own format that no export can have written."""
    if line.masked or not (key := next((each for each in _NOT_PUBLISHED if each in keys), None)):
        return None
    has_own_id = _EXPORTED_ID.fullmatch(line.id) or (
        line.task_id and (line.task_id == line.id or line.times)
    )
    is_exported = has_own_id or line.wire or isinstance(line.fields, list)
    if is_exported and not line.has_json_body:
        return None
    return f"it has the keys of Queuedeck's own format, in which its `{key}` would not be published"


@lru_cache(maxsize=256)
def near_miss(keys: tuple[str, ...]) -> str | None:
    """Why an object with these keys, which is not in our own format, may be meant to be."""
    unknown = [key for key in keys if key not in KEYS]
    if content := next((key for key in keys if key in CONTENT_KEYS), None):
        meant = _meant(unknown[0])
        hint = f" (is it `{meant}`?)" if meant else ""
        return (
            f"it has `{content}`, as Queuedeck's own format does, "
            f"but also the unknown key `{unknown[0][:40]}`{hint}"
        )
    if not all(map(_meant, unknown)):
        return None
    for key in unknown:
        if (meant := _meant(key)) in CONTENT_KEYS:
            return f"`{key}` may be a misspelling of `{meant}`"
    if DELIVERY_KEYS.intersection(keys):
        return "it has only keys of Queuedeck's own format, but neither `body` nor `fields`"
    return None


def _shortened(word: str) -> list[str]:
    """Two words that differ by one slip of typing have one of these in common."""
    return [word, *(word[:at] + word[at + 1 :] for at in range(len(word)))]


_SPELLINGS = {short: key for key in CONTENT_KEYS | DELIVERY_KEYS for short in _shortened(key)}


def _meant(key: str) -> str | None:
    return next(filter(None, map(_SPELLINGS.get, _shortened(key[:20].lower()))), None)
