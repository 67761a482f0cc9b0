"""The error that a Python traceback ends with."""

import re

from dashboard.model.tasks import Error

_HEADING = "Traceback (most recent call last):\n"
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)
_TYPE = re.compile(r"([A-Za-z_][\w.<>]*)(?:: ?|\n|$)")
_GROUP = re.compile(r"^  \| ([\w.]*ExceptionGroup): (.*)", re.MULTILINE)


def python_error(text: str) -> Error:
    """Text that is no traceback is the message alone."""
    if group := "Exception Group Traceback" in text and _GROUP.search(text):
        return Error(group[1], group[2], text)
    # Another traceback may be quoted in the message, but a chained one follows a blank line.
    last = text.rfind(f":\n\n{_HEADING}")
    frames = text[last + 3 :] if last >= 0 else text
    start = _UNINDENTED.search(frames, len(_HEADING)) if frames.startswith(_HEADING) else None
    ending = frames[start.start() :].strip() if start else text.strip()
    named = _TYPE.match(ending)
    if named and (start or named[1].endswith(("Error", "Exception"))):
        return Error(named[1], ending[named.end() :] or None, text if start else None)
    return Error(None, ending or None, text if start else None)
