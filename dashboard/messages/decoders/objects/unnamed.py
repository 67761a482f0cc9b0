"""Values whose names are only in the producer's code, so that masks cannot go by them.

Any might be called `password`. Those that could be a secret are put under a name that masks hide.
"""

import re
from typing import Any

_POSSIBLE_SECRET = "possible secret"
_NO_SECRET = re.compile(
    r"""(?:[A-Z]{1,5}|(?i:order|user|customer|account|invoice|item|job|task))[-_]\d{1,12}  # an id
      | [A-Za-z]{0,3}   # the code of a country or currency
      | -?\d{1,12}\.\d{1,6}
      | \d{4}-\d\d-\d\d(?:[T ][\d:.]{5,18}(?:Z|[+-][\d:]{4,5})?(?:\[[\w/+-]{1,60}\])?)?
      | \s*\{\s*".*\}\s*   # JSON, which has names of its own
      | \(the\ same\ object\ as\ above\)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Unnamed(str):
    """The key under which an object shows what it stores by position."""

    __slots__ = ()


def could_be_secret(value: Any) -> bool:
    if isinstance(value, str):
        return not _NO_SECRET.fullmatch(value)
    if isinstance(value, int):  # a card's number; times of as many digits begin with 1
        return 10**12 <= value < 10**19 and str(value)[0] in "23456"
    return isinstance(value, bytes)


def guarded(value: Any) -> Any:
    """A mapping within it has names, and is left as it is."""
    if isinstance(value, list):
        return list(map(guarded, value))
    return {_POSSIBLE_SECRET: value} if could_be_secret(value) else value
