"""Secrets that have no name, and are known by their shape."""

import re

from dashboard.messages.decoders.base64 import from_digits
from dashboard.messages.escapes import Span

_URL_LOGIN = re.compile(r"://[^\s:/@\[]{0,256}+:(?!\d++/)")
_URL_PASSWORD = re.compile(
    _URL_LOGIN.pattern
    + r"""(?:
        ([^\s"']{1,256})@ | (?!\d++(?![^\W\d]))([^\s"'/@]{1,256}?)(?:\.\.\.|\Z)   # or cut short
    )""",
    re.X,
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z0-9 +]{1,32}PRIVATE[ +]KEY[A-Z +]{0,8}+-----((?:[^-]++|-(?!----END))++)"
)
# The dotted parts are optional so that a long run without them is passed over only once.
_JWT = re.compile(r"(e(?:yJ|yA|wo)[\w-]{7,}+)=*+((?:\.[\w-]*+=*+){1,4}+)?", re.ASCII)
_BEARER = re.compile(r"(bearer):?[ \t+]{1,8}+([^\s\"'\\%,;&<>)\]}]{3,}+)", re.I)
_WORD = re.compile(r"[A-Za-z][a-z]{0,14}[.:!?]?")
_ABOUT_TOKENS = re.compile(r"(?:tokens?|auth(?:entication|orization)?|scheme|header)[.:!?]?", re.I)
_BASIC = re.compile(r"Basic[ +]([A-Za-z0-9+/]{8,}+=*+)")
_LOGIN = re.compile(rb"[!-9;-~]*+:[ -~]++")


def from_base64(digits: str) -> bytes:
    return from_digits(digits.encode())


def may_have_secret_shape(text: str) -> bool:
    """A quick first test. It misses URLs and keys, which the caller knows by ":" and "--"."""
    return "earer" in text or "EARER" in text or "Basic" in text or _may_be_jwt(text)


def may_have_any_shape(text: str) -> bool:
    """If it holds for a text, it holds for any that the text is part of."""
    has_login = "://" in text and bool(_URL_LOGIN.search(text))
    return has_login or "-----BEGIN" in text or may_have_secret_shape(text)


def _may_be_jwt(text: str) -> bool:
    return "." in text and ("eyJ" in text or "eyA" in text or "ewo" in text)


def secrets_by_shape(text: str) -> list[Span]:
    spans: list[Span] = []
    if "://" in text:
        spans += [each.span(each.lastindex or 0) for each in _URL_PASSWORD.finditer(text)]
    if "-----BEGIN" in text:
        spans += [each.span(1) for each in _PRIVATE_KEY.finditer(text)]
    if _may_be_jwt(text):
        spans += [each.span() for each in _JWT.finditer(text) if _is_jwt(each)]
    if "earer" in text or "EARER" in text:
        spans += [each.span(2) for each in _BEARER.finditer(text) if not _is_prose(each)]
    if "Basic" in text:
        logins = (each for each in _BASIC.finditer(text) if _LOGIN.fullmatch(from_base64(each[1])))
        spans += [each.span(1) for each in logins]
    return spans


def _is_jwt(found: re.Match[str]) -> bool:
    header, rest = found.groups()
    return bool(rest) and (rest.startswith(".eyJ") or from_base64(header).rstrip().endswith(b"}"))


def _is_prose(found: re.Match[str]) -> bool:
    """As in "the bearer shall" and "Bearer authentication failed"."""
    return bool((_WORD if found[1] == "bearer" else _ABOUT_TOKENS).fullmatch(found[2]))
