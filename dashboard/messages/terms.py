"""A search as it is typed, on one line. Any search can be written out and read back unchanged."""

import re
from collections.abc import Mapping, Sequence

Terms = str | list[str]  # one, or several that must all hold

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_PATH, _VALUE = r"[@$]?\w[\w.:$@-]*+", r'[^\s"=]\S*+'
_TERM = re.compile(rf"(?<!\S)(?:({_PATH}|{_QUOTED})=({_QUOTED}|{_VALUE})|({_QUOTED}))(?!\S)")
_ESCAPE = re.compile(
    r'\\(?:["\\nrt]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|U00(?:0[1-9a-f]|10)[0-9a-f]{4})'
)


def each_of(terms: str | Sequence[str] | None) -> list[str]:
    return [terms] if isinstance(terms, str) else list(terms or ())


def parse_search(typed: str) -> tuple[Terms | None, dict[str, Terms]]:
    """Split `order.id=4711 "timed out"` into text and fields."""
    texts: list[str] = []
    where: dict[str, list[str]] = {}
    is_pasted = '"' in _TERM.sub("", typed)  # as in "status": "failed", whose quotes are text
    place = 0
    for term in _TERM.finditer(typed):
        path, value, phrase = term.groups()
        if phrase and (is_pasted or not _unquote(phrase).strip()):
            continue
        texts.append(typed[place : term.start()].strip())
        place = term.end()
        if phrase:
            texts.append(_unquote(phrase))
        else:
            where.setdefault(_unquote(path), []).append(_unquote(value))
    texts = [text for text in (*texts, typed[place:].strip()) if text]
    return _terms(texts) or None, {path: _terms(values) for path, values in where.items()}


def format_search(where: Mapping[str, Terms], text: Terms | None = None) -> str:
    fields = (
        f"{_quote(path, _PATH)}={_quote(value, _VALUE)}"
        for path, values in where.items()
        for value in each_of(values)
    )
    return " ".join((*map(_quoted, each_of(text)), *fields))


def narrowed(where: Mapping[str, Terms], fields: Mapping[str, str]) -> dict[str, Terms]:
    """The conditions for those of a search's matches that also have these values."""
    both = {path: _terms([*each_of(where.get(path)), value]) for path, value in fields.items()}
    return {**where, **both}


def _terms(values: list[str]) -> Terms:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else distinct


def _quote(value: str, bare: str) -> str:
    return value if value.isprintable() and re.fullmatch(bare, value) else _quoted(value)


def _quoted(value: str) -> str:
    """A browser's field drops line breaks, so all that is not printable is escaped."""
    return '"' + "".join(map(_escaped, value)) + '"'


def _escaped(character: str) -> str:
    if character.isprintable():
        return "\\" + character if character in '"\\' else character
    return character.encode("unicode_escape").decode().replace("\\x", "\\u00")


def _unquote(value: str) -> str:
    if not re.fullmatch(_QUOTED, value):
        return value
    return _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), value[1:-1])
