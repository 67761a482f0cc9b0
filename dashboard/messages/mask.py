"""Hide secrets in parsed values, in loose text and in binary data."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from dashboard.messages.decoders.base import PARSE_BYTES, Budget, NestedDict, NestedList, Opaque
from dashboard.messages.secret_names import SecretNames
from dashboard.messages.secret_search import SecretSearch, suspects
from dashboard.messages.secret_shapes import may_have_secret_shape

MASK = "••••••"
WITHHELD = f"{MASK} (binary data that may hold a secret)"

_UNPACKED_BYTES = 16_000_000  # in looking through one value, however many parts it has
_FEW = 16  # values, which are quicker masked one at a time
_QUOTED = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*+)\1(?!\s*:)""")  # but not a key
_VALUES = frozenset(("value", "Value", "values", "val"))
_SCALARS = frozenset((int, bool, type(None), msgspec.Raw))
_UNICODE_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+u([0-9a-fA-F]{4})")
# Words, numbers, times and UUIDs: most values are these, and none can hold or wrap a secret.
_HARMLESS = re.compile(
    r"[\w.@/-]{0,11}+|[\d:.+TZ -]{0,19}+(?:[.:+Z-][\d:.+Z-]{0,15}+)?"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8}"
)


class Masks:
    def __init__(self, extra_names: Iterable[str] = ()) -> None:
        self._names = SecretNames(extra_names)
        # Queue names, task names and the like repeat from one message to the next.
        self._mask_short = lru_cache(maxsize=2048)(self._mask_if_cheap)
        self._key = lru_cache(maxsize=2048)(self._read_key)
        self._names_a_secret = lru_cache(maxsize=2048)(self._names.are_in)

    def apply(self, value: Any) -> Any:
        """A masked copy, in which binary data has become text. A mapping keeps its order."""
        return self._apply(value, Budget(_UNPACKED_BYTES))

    def _apply(self, value: Any, budget: Budget) -> Any:
        if isinstance(value, str):
            if _HARMLESS.fullmatch(value):
                return value
            return (len(value) < 100 and self._mask_short(value)) or self._mask_text(value, budget)
        if isinstance(value, dict):
            is_pair = _may_be_pair(value) and any(map(self._is_label, value.values()))
            masked: dict[str, Any] = {}
            for key, each in value.items():
                shown, hides = self._key(key)
                while shown in masked:
                    shown += f" ({len(masked)})"
                if hides or (is_pair and key in _VALUES):
                    masked[shown] = MASK
                else:
                    masked[shown] = each if type(each) in _SCALARS else self._apply(each, budget)
            return self._checked_as_text(masked, budget) if type(value) is NestedDict else masked
        if isinstance(value, list):
            items, is_labelled = [], False
            for each in value:
                items.append(MASK if is_labelled else self._apply(each, budget))
                is_labelled = isinstance(each, str) and self._is_label(each)
            return self._checked_as_text(items, budget) if type(value) is NestedList else items
        if isinstance(value, bytes):
            if isinstance(value, Opaque):
                return WITHHELD
            named = self._names.are_in(value.replace(b"\0", b"").decode(errors="ignore"))
            secret = named or SecretSearch(self._names, len(value), budget).holds_secret(value)
            return WITHHELD if secret else value[:16_384].hex(" ")
        return value

    def apply_to_each(self, values: list[Any]) -> list[Any]:
        """What `apply` gives for each, several times as fast where they are alike."""
        budget = Budget(_UNPACKED_BYTES)
        masked = self._column(values, budget)
        return masked if budget.unpacked_bytes > 0 else list(map(self.apply, values))

    def _column(self, values: list[Any], budget: Budget) -> list[Any]:
        """Masks what many values have in one place. If nothing changes, it gives the same list."""
        types = set(map(type, values))
        if types <= _SCALARS:
            return values
        if len(values) > _FEW:
            masked = None
            if len(types) > 1:
                masked = self._by_kind(values, map(type, values), budget)
            elif str in types:
                masked = self._texts(values, budget)
            elif dict in types:
                masked = self._mappings(values, budget)
            elif list in types:
                masked = self._lists(values, budget)
            if masked:
                return masked
        return [self._apply(each, budget) for each in values]

    def _by_kind(self, values: list[Any], kinds: Iterable[Any], budget: Budget) -> list[Any]:
        places = defaultdict(list)
        for place, kind in enumerate(kinds):
            places[kind].append(place)
        masked = values
        for alike in places.values():
            column = [values[place] for place in alike]
            if (changed := self._column(column, budget)) is not column:
                masked = list(values) if masked is values else masked
                for place, each in zip(alike, changed, strict=True):
                    masked[place] = each
        return masked

    def _mappings(self, values: list[dict[str, Any]], budget: Budget) -> list[Any] | None:
        """None where only `_apply` will do: for pairs of a name and a value, or a secret key."""
        kinds = list(map(tuple, values))
        if kinds.count(keys := kinds[0]) < len(kinds):
            return self._by_kind(values, kinds, budget)
        read = list(map(self._key, keys))
        if tuple(shown for shown, _ in read) != keys:
            return None
        columns = list(map(list, zip(*map(dict.values, values), strict=True)))
        if _may_be_pair(keys) and self._may_have_label(chain(*columns)):
            return None
        masked = [
            [MASK] * len(values) if hides else self._column(column, budget)
            for column, (_, hides) in zip(columns, read, strict=True)
        ]
        both = zip(keys, masked, columns, strict=True)
        changed = {key: new for key, new, old in both if new is not old}
        copies = list(map(dict.copy, values)) if changed else values
        for key, column in changed.items():
            for copy, each in zip(copies, column, strict=True):
                copy[key] = each
        return copies

    def _lists(self, values: list[list[Any]], budget: Budget) -> list[Any] | None:
        items = list(chain.from_iterable(values))
        if self._may_have_label(items):
            return None
        if (masked := self._column(items, budget)) is items:
            return values
        left = iter(masked)
        return [list(islice(left, len(each))) for each in values]

    def _may_have_label(self, items: Iterable[Any]) -> bool:
        return self._names.are_in(",".join({each for each in items if isinstance(each, str)}))

    def _texts(self, values: list[str], budget: Budget) -> list[str]:
        masked = (
            (each, self._mask_text(each, budget))
            for each in suspects(list(set(values)), self._names)
            if not _HARMLESS.fullmatch(each)
        )
        changes = {text: shown for text, shown in masked if shown != text}
        return list(map(changes.get, values, values)) if changes else values

    def hidden_in(self, raw: bytes) -> list[str]:
        """The values that are masked in it, longest first, so that they can be hidden elsewhere."""
        text = raw[:PARSE_BYTES].decode(errors="ignore")
        if not ("@" in text or may_have_secret_shape(text) or self._names.are_in(text)):
            return []
        found = set()
        search = SecretSearch(self._names, len(text), Budget(_UNPACKED_BYTES))
        for start, end in search.secrets(text):
            quoted = [each[2] for each in _QUOTED.finditer(text, start, end)]
            for each in quoted or [text[start:end]]:
                found |= {each, re.sub(r"\\(.)", r"\1", each)}
        found -= {"None", "null", "true", "True", "false", "False"}
        return sorted((each for each in found if len(each) >= 4), key=len, reverse=True)

    def _read_key(self, key: str) -> tuple[str, bool]:
        """The key as it is shown, since it may be a secret itself, and whether it names one."""
        shown = self._apply(key, Budget(0))  # one that must be unpacked is masked unseen
        return shown if MASK in shown else key, self._names.are_in(key)

    def _is_label(self, value: Any) -> bool:
        """A name given as data, as in ["Authorization", "…"] or {"name": …, "value": …}."""
        is_short = isinstance(value, str) and len(value) < 40 and " " not in value
        return is_short and self._names_a_secret(value)

    def _checked_as_text(self, masked: Any, budget: Budget) -> Any:
        """Loose text is masked more eagerly than a structure, so decoding a string could reveal.

        If anything more would be masked in the text, the value is shown as that text.
        """
        text = msgspec.json.encode(masked).decode()
        for start, end in self._names.value_spans(text):
            if not text[start:end].lstrip("\\\"'").startswith(MASK):
                return self._mask_text(text, budget)
        return masked

    def _mask_if_cheap(self, text: str) -> str | None:
        """None if something must be unpacked, which has to come out of a whole value's budget."""
        budget = Budget(0)
        masked = self._mask_text(text, budget)
        return None if budget.unpacked_bytes else masked

    def _mask_text(self, text: str, budget: Budget) -> str:
        if "\\u" in text:
            text = _UNICODE_ESCAPE.sub(_unescape, text)
        spans = SecretSearch(self._names, len(text), budget).secrets(text)
        if not spans:
            return text
        if len(spans) == 1:
            return f"{text[: spans[0][0]]}{MASK}{text[spans[0][1] :]}"
        edges = [0, *chain(*spans), len(text)]
        return MASK.join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))


def _may_be_pair(keys: Collection[str]) -> bool:
    """As in {"name": …, "value": …}."""
    return len(keys) < 5 and not _VALUES.isdisjoint(keys)


def _unescape(found: re.Match[str]) -> str:
    """Letters only: an escaped quote must not come to end a value early."""
    character = chr(int(found[1], 16))
    return character if character.isalnum() else found[0]


masks_for = lru_cache(maxsize=64)(Masks)  # queues with the same names share the caches
