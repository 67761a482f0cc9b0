"""Errors as a person may see them, and the signature by which like ones are counted together."""

import re
from functools import lru_cache

from msgspec.structs import astuple

from dashboard.messages.mask import MASK, Masks
from dashboard.model.tasks import Error

TAKEN_OUT = "#"  # stands for an id or a number
_READ_CHARACTERS, _READ_LINES, _SIGNATURE_CHARACTERS = 2000, 3, 300

_FRAME_START = re.compile(
    r'(?=\n[ \t]*+(?:File "[^"\n]++", line \d|at [^\n]{1,300}:(?:line )?\d|[^\s:]++:\d++:in ))'
)
# Later lines that give the data or the stack, and not the reason.
_DETAIL = re.compile(r"[\[(^]|DETAIL|at |File |Traceback")
_DAY = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    "|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
# The commonest ids. With these levelled first, most messages repeat, and need no more work.
_PLAIN_ID = re.compile(
    r"\b(?:[0-9a-f]{8,}+(?:(?:-[0-9a-f]{4}){4}[0-9a-f]{8})?|\d{3,}+|0x[0-9a-f]++)\b"
)
# Values of several parts, some of which may have no digit.
_COMPOUND = re.compile(
    rf"""(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++   # an e-mail address
  | (?<![^\W_])(?:
        [0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{4}}[0-9a-fA-F]{{8}}   # a UUID
      | (?=[a-fA-F:]{{0,40}}+\d)(?:[0-9a-fA-F]{{1,4}}+::?){{2,7}}+[0-9a-fA-F]{{1,4}}+\b  # IPv6
      | (?:{_DAY},?\ (?:\d\d?\ )?)?{_MONTH},?\ ++(?=\d)
      | (?<=\d\ )[AP]M\b
    )
  | (?<=[\w/])\?[\w.%\[\]-]++=[^\s"')]*+   # a URL's query
""",
    re.X,
)
_RUBY_OBJECT = re.compile(r"#<([A-Z]\w*+(?:::\w++)*+)[: ](?:[^<>]++|(?<==)>|<[^<>]*+>)*+>?")
# A word is left alone unless it has a digit, has a capital inside it, or could be hex.
_SUSPECT = re.compile(r"(?<![\w-])(?=[\w-]*?(?:\d|[\w-][A-Z]|[a-f]{6}))[\w-]++")
_PART = re.compile(r"[^\W_]++")
_HEX = re.compile(r"[0-9a-f]{6,}|[0-9A-F]{6,}")
_NUMBERED_WORD = re.compile(r"((?![a-fA-F]++\d)[A-Za-z][a-z]{3,}+)\d++")
_PREFIXED_ID = re.compile(r"([a-z]{2,8}_)(?=[a-z0-9]*+[A-Z])[A-Za-z0-9]{10,}+")
_TERM = re.compile(
    r"s3|ec2|md5|sha(?:1|256|512)|base64|utf-?(?:8|16)|ipv[46]|oauth2|x509|boto3|k8s"
    r"|u?int(?:32|64)|float(?:32|64)|psycopg2|mysql2|sqlite3|urllib3",
    re.I,
)
_OWNER = "id|user|username|login|customer|account|tenant|order|invoice|product|sku|slug"
_NAMED_ID = re.compile(
    rf"""(?<![a-z])((?:{_OWNER})['"]?(?:\ ?[=:]\ ?|\ ))(['"])[^'"]{{1,80}}+\2
      | (?<![a-z])(id=)[\w#-]++""",
    re.I | re.X,
)
_QUOTED_ID = re.compile(r"""(['"`])(?=[\w.:-]*?(?<![^\W_])#)[\w.:#-]++(['"`])""")
_RUN = re.compile(r"(?:(?<![\w#])[-+])?#(?:[-_.:/,+ ]{0,2}+#)*+")


def encodable_error(error: Error) -> Error:
    return Error(*(part and _encodable(part) for part in astuple(error)))


def without_secrets_of(body: bytes, error: Error, masks: Masks) -> Error:
    return without(quoted_secrets(body, error, masks), error)


def quoted_secrets(body: bytes, error: Error, masks: Masks) -> re.Pattern[str] | None:
    """An error often quotes an argument, with no name beside it to show that it is a secret."""
    said = "\n".join(filter(None, (error.message, error.traceback)))
    secrets = [each for each in masks.hidden_in(body) if each in said]
    return re.compile("|".join(map(re.escape, secrets))) if secrets else None


def without(secrets: re.Pattern[str] | None, error: Error) -> Error:
    if not secrets:
        return error
    return Error(error.type, *(part and secrets.sub(MASK, part) for part in astuple(error)[1:]))


def masked_error(error: Error, masks: Masks) -> Error:
    """Frame by frame, or source such as `token = {` would hide the rest of a traceback."""
    kind, message, traceback = astuple(encodable_error(error))
    traceback = traceback and "".join(map(masks.apply, _FRAME_START.split(traceback)))
    return Error(masks.apply(kind), masks.apply(message), traceback)


def error_signature(error: Error | None, masks: Masks) -> str:
    """The type and the message with its ids, numbers and secrets taken out: `@error`.

    It takes an unmasked error, and what it returns is safe to show and to select by.
    """
    if error is None:
        return ""
    kind, reason = _kind_and_reason(error, masks)
    return _joined(kind.replace(MASK, TAKEN_OUT), _without_ids(_PLAIN_ID.sub("0", reason)))


def error_line(error: Error, masks: Masks) -> str:
    """What its signature is made from: masked, but with its ids and numbers."""
    return _joined(*_kind_and_reason(error, masks))


def _kind_and_reason(error: Error, masks: Masks) -> tuple[str, str]:
    kind = masks.apply(_encodable(error.type or ""))[:_SIGNATURE_CHARACTERS]
    return kind, _reason(masks.apply(_encodable((error.message or "")[:_READ_CHARACTERS])))


def _joined(kind: str, reason: str) -> str:
    parts = kind, reason[:_SIGNATURE_CHARACTERS]
    return ": ".join(filter(None, map(str.strip, parts)))


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _reason(message: str) -> str:
    first, *rest = [line.strip() for line in message.strip().splitlines()] or [""]
    lines = [first, *(line for line in rest if line and not _DETAIL.match(line))]
    return " ".join(" ".join(lines[:_READ_LINES]).split())


@lru_cache(maxsize=1024)
def _without_ids(text: str) -> str:
    text = text.replace(MASK, TAKEN_OUT)
    if "#<" in text:
        text = _RUBY_OBJECT.sub(r"<\1>", text)
    text = _SUSPECT.sub(_word, _COMPOUND.sub(TAKEN_OUT, text))
    if "'" in text or '"' in text or "=" in text or "`" in text:
        text = _QUOTED_ID.sub(r"\1#\2", _NAMED_ID.sub(r"\1\2\3#\2", text))
    return _RUN.sub(TAKEN_OUT, text)


def _word(found: re.Match[str]) -> str:
    word = found[0]
    if word.isdigit():
        return TAKEN_OUT
    if _TERM.fullmatch(word):
        return word
    if prefixed := _PREFIXED_ID.fullmatch(word):
        return prefixed[1] + TAKEN_OUT
    return TAKEN_OUT if _is_random(word) else _PART.sub(_part, word)


def _is_random(word: str) -> bool:
    """Base 62 or 64: its case changes far more often than that of a name in camel case."""
    return len(word) >= 16 and 5 * len(re.findall(r"[a-z\d][A-Z]|[a-z]\d", word)) > len(word) - 3


def _part(found: re.Match[str]) -> str:
    part = found[0]
    if _HEX.fullmatch(part):
        return TAKEN_OUT
    if part.isalpha() or _TERM.fullmatch(part):
        return part
    if not part.isascii():  # some scripts put no space between a word and a number
        return re.sub(r"[A-Za-z]*+\d[A-Za-z\d]*+", TAKEN_OUT, part)
    numbered = _NUMBERED_WORD.fullmatch(part)
    return numbered[1] + TAKEN_OUT if numbered else TAKEN_OUT
