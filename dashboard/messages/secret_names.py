"""Secrets that are known by the name that stands before them."""

import re
from collections.abc import Iterable

import stringzilla

from dashboard.messages.escapes import Span

# Matched anywhere in a name, in any case, with or without a separator between the words.
SECRET_NAMES = (
    *("password", "passwd", "pwd", "pass phrase", "secret", "token", "authorization"),
    *("api key", "access key", "private key", "credential", "cookie"),
    *("card number", "card no", "card num", "credit card", "cc number", "cvv", "cvc"),
)

_PIECE = 1_000_000
_LONG = 1000  # characters, past which stringzilla is the quicker
_TO_ASCII = bytes(range(128)) + b"?" * 128
_GAP = r"[\s+]{0,64}+"  # a form writes a space as a plus
_REST = r"[\w-]{0,64}+"
# A quoted value, perhaps cut short. A quote that no delimiter follows is part of the value.
_QUOTED = "|".join(
    rf"[bu]?{quote}(?:[^{quote}\\]++|\\.?|{quote}(?=[^\s,;:)\]}}/>&<+{other}]))*+{quote}?+"
    for quote, other in ("\"'", "'\"")
)
_NESTED = r"[\[{(<|].*+"  # its end cannot be known, so all that follows is masked
_LINE = r"(?:[^\r\n<]++|<(?!/))++"
_PHP_STRING = r'"(?:[^"]++|"(?!;(?:[a-zA-Z]:|N;|\}|\Z)))*+"?+'
_VALUE_KEY = r"""["']val(?:ues?)?["']"""
# The ways to write a value after its name. Each has one group, which is the value.
_AFTER_NAME = re.compile(
    rf"""{_REST}(?:
    ";(?:s:5:"value";|i:\d;(?=s:))?+s:\d++:({_PHP_STRING}|{_LINE})   # PHP
  | ";[id]:([^;]++) | ";([aOC]:.*+)
  | ["']?\np\d++\n({_LINE})   # a text pickle
  | ["']{_GAP},{_GAP}{_VALUE_KEY}{_GAP}:{_GAP}({_QUOTED}|{_NESTED}|{_LINE})   # a name as data
  | ["']{_GAP},{_GAP}({_QUOTED}|\d++)(?!{_GAP}:)
  | ["'](?:[\s+]++value=|\r?\n\r?\n)({_QUOTED}|{_LINE})
  | (?:</[\w:]{{1,32}}+>{_GAP}<(?:value|string)   # XML
      | ["']?+\]?+(?:[\s+]++[\w:]++=["'][^"'<>]{{0,200}}+["']){{0,8}}+
    )>{_GAP}(<(?!/).*+|[^<]++)
  | ["']{{1,4}}+{_GAP}:{_GAP}([\w.-]++)(?=[,}}])   # a number or constant in JSON
  | \((?:\d++,{_GAP}){{0,4}}+((?:{_QUOTED})(?:,{_GAP}(?:{_QUOTED}))*+)   # a call's text
  | [ ](?:is[ ]|was[ ])?+(?!["'][\s,:;)\]}}]|["']\Z)({_QUOTED})   # quoted in a sentence
  | (?!":\d++:\{{|::(?-i:[A-Z]))["']{{0,4}}+\]?+{_GAP}(?:=>|:){_GAP}({_QUOTED}|{_NESTED}|{_LINE})
  | ["']{{0,4}}+\]?+{_GAP}=++{_GAP}(
        {_QUOTED} | {_NESTED} | (?:[^\r\n<&]++|<(?!/)|&(?![\w.%;\[\]-]{{1,64}}+=))++
    )
) | ":\d++:(\{{.*+)   # a PHP object whose class is named for a secret
""",
    re.I | re.S | re.X,
)
_AFTER_OPTION = re.compile(rf"{_REST}[ +]({_QUOTED}|{_LINE})", re.S)
_OPTION = re.compile(r"--[\w-]*+\Z")
_CLOSING_TAG = re.compile(r"(?:<|&lt;|%3[cC])\\*+(?:/|%2[fF])[\w:.-]*+\Z")
_VALUE_FIRST = re.compile(
    rf"""(?:{_VALUE_KEY}{_GAP}:|\bvalue=){_GAP}("(?:[^"\\]|\\.){{0,4096}}+"|'[^']{{0,4096}}+')
    ,?{_GAP}["']?(?:name|key)["']?{_GAP}[:=]{_GAP}["']([\w.-]{{1,40}}+)""",
    re.I | re.X,
)
# What comes before a name of three or four letters: its length, a quote, or more of a name.
_BEFORE_SHORT = re.compile(rb"""(?:[\x02-\x04\xa3\xa4_"'-]|[a-z]{2})\Z""")


class SecretNames:
    def __init__(self, extra: Iterable[str]) -> None:
        names = (*SECRET_NAMES, *(name.rpartition(".")[2] for name in extra))
        words = [re.findall(r"[^\W_]+", _lowered(name)) or [name] for name in names if name]
        patterns = {r"[\W_]?".join(map(re.escape, each)): each[0] for each in words}
        patterns["pass(?<![a-z]pass)(?![a-z])"] = "pass"
        firsts = set(patterns.values())
        # A pattern that begins with fixed text is many times faster than one list of all names.
        self._by_start = [
            (start, re.compile("|".join(p for p, w in patterns.items() if w.startswith(start))))
            for start in firsts
            if not start.startswith(tuple(firsts - {start}))
        ]
        self._are_ascii = "".join(patterns).isascii()

    def are_in(self, text: str) -> bool:
        lowered = _lowered(text)
        searched = stringzilla.Str(lowered) if len(text) > _LONG and text.isascii() else lowered
        for start, pattern in self._by_start:
            if start in searched and pattern.search(lowered):
                return True
        return False

    def are_in_binary(self, raw: bytes) -> bool:
        """Random bytes spell three or four letters too often for those alone to count."""
        for start, end in self._find(raw.translate(_TO_ASCII).decode()):
            is_led = _BEFORE_SHORT.search(raw, max(0, start - 2), start)
            if end - start > 4 or is_led or raw.startswith((b":", b"="), end):
                return True
        return not self._are_ascii and self.are_in(raw.decode(errors="ignore"))

    def value_spans(self, text: str) -> list[Span]:
        """Where the values that belong to these names lie."""
        names, spans, place = self._find(text), [], 0
        has_tags = names and ("<" in text or "&" in text or "%" in text)
        for start, end in names:
            before = text, max(0, start - 64), start
            if start < place or (has_tags and _CLOSING_TAG.search(*before)):
                continue
            found = _AFTER_NAME.match(text, end)
            if not found and _OPTION.search(*before):
                found = _AFTER_OPTION.match(text, end)
            if found:
                spans.append(found.span(found.lastindex or 0))
                # A short value may itself be a name, as in a list of them, with a value to follow.
                place = end if found.end() - end < 64 else found.end()
        if names and ("val" in text or "Val" in text):
            spans += (each.span(1) for each in _VALUE_FIRST.finditer(text) if self.are_in(each[2]))
        return spans

    def _find(self, text: str) -> list[Span]:
        lowered, spans = _lowered(text), []
        for start, pattern in self._by_start:
            if start in lowered:
                spans += [each.span() for each in pattern.finditer(lowered)]
        spans.sort()
        return spans


def _lowered(text: str) -> str:
    """Lower case of the same length, so that spans still fit. `lower` turns İ into two."""
    if len(text) > _PIECE:  # `lower` takes twelve bytes for each character while it works
        return "".join(_lowered(text[at : at + _PIECE]) for at in range(0, len(text), _PIECE))
    return text.replace("İ", "i").lower()
