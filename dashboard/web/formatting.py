"""Template filters. An unknown figure is a dash with its reason, never a zero."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import msgspec
from flask import Flask, request
from markupsafe import Markup

from dashboard.model import wording
from dashboard.model.names import stable_id
from dashboard.model.queue import Queue
from dashboard.model.times import in_utc
from dashboard.web.context import fleet
from dashboard.web.job_status import job_status
from dashboard.web.tracebacks import traceback_parts

_SPARK_WIDTH, _SPARK_HEIGHT, _SPARK_POINTS = 96, 20, 48
_SCOPE_NOUNS = {"redis": "db", "rabbitmq": "vhost"}
_ROLE_LINES = {
    "delay": "Messages wait here until they expire, then go to another queue. Waiting is normal.",
    "dead-letter": "Messages land here when they fail or expire elsewhere, and wait for a person.",
    "log": "It keeps what has been read, so its length is no backlog.",
    "bookkeeping": "A job framework's own queue.",
    "priority": "Urgent messages overtake others, but only those that no consumer has prefetched.",
    "schedule": "A sorted set of due times. Waiting counts the entries that are due.",
    "channel": "A channel stores nothing: a message reaches whoever subscribes at that moment.",
}


def figure(value: float | None, reason: str | None = None, exact: bool = True) -> str:
    if value is None:
        return Markup('<span class="unknown" title="{}">–</span>').format(reason or "Not known")
    return f"{value:,.0f}" if exact else f"≥ {value:,.0f}"


def rate(value: float | None) -> str:
    return (
        figure(None, "The broker gives no such rate")
        if value is None
        else wording.per_second(value)
    )


def age(moment: float | None, suffix: str = "") -> str:
    if moment is None:
        return figure(None)
    since = fleet().at - moment
    text = f"in {wording.duration(-since)}" if since < -1 else wording.duration(int(since)) + suffix
    return Markup(f'<time data-at="{moment:.0f}">{text}</time>')


def clock_time(moment: float, short: bool = False) -> Markup:
    """In UTC, until a script puts it in the browser's zone."""
    tag = Markup('<time data-clock="{}"{}>{}</time>')
    return tag.format(int(moment), " data-short" if short else "", in_utc(moment))


def label(queue: Queue) -> str:
    """What it is, in a word."""
    if queue.role in ("delay", "dead-letter", "bookkeeping"):
        return queue.role
    if queue.framework:
        return queue.framework.name
    if queue.policy:
        return "priority" if queue.policy.max_priority else queue.policy.type
    return queue.traits.noun


def place(broker: str, scope: str) -> str:
    """A bare `0` or `/` would mean nothing to a newcomer, so the scope gets its noun."""
    kind = next((each.kind for each in fleet().snapshots if each.name == broker), "")
    return f"{broker} · {_SCOPE_NOUNS.get(kind, '')} {scope}"


def explanation(queue: Queue) -> str:
    return _ROLE_LINES.get(label(queue)) or _ROLE_LINES.get(queue.role or "", "")


def sparkline(points: Sequence[float | None]) -> Markup:
    step = -(-len(points) // _SPARK_POINTS)
    peaks = [
        max([each for each in points[at : at + step] if each is not None], default=None)
        for at in range(0, len(points), step)
    ]
    scale = (_SPARK_HEIGHT - 3) / max([5, *filter(None, peaks)])
    stride, path, pen = _SPARK_WIDTH / max(1, len(peaks) - 1), [], "M"
    for index, peak in enumerate(peaks):
        if peak is None:
            pen = "M"
        else:
            point = f"{index * stride:.0f} {_SPARK_HEIGHT - 1.5 - peak * scale:.1f}"
            path.append(f"M{point}h0" if pen == "M" else f"L{point}")
            pen = "L"
    box = f"-1 0 {_SPARK_WIDTH + 2} {_SPARK_HEIGHT}"
    style = "spark" if any(peaks) else "spark flat"
    return Markup(
        f'<svg class="{style}" viewBox="{box}" aria-hidden="true"><path d="{"".join(path)}"/></svg>'
    )


def one_line(text: str) -> str:
    tight = re.sub(r"(?<=[{\[])\n\s*|\n\s*(?=[}\]])", "", text[:1000])
    return " ".join(tight.split())[:240]


def with_code(text: str) -> Markup:
    """What is between backticks is set as code."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in parts)


def laid_out(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()[:16_000]


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def here(**changes: object) -> str:
    """This page's address with some of its query changed."""
    query = {
        name: v for name, v in (request.args.to_dict() | changes).items() if v not in (None, "")
    }
    return f"{request.script_root}{request.path}" + (f"?{urlencode(query)}" if query else "")


def add_filters(site: Flask) -> None:
    own = (
        figure,
        rate,
        age,
        clock_time,
        label,
        explanation,
        sparkline,
        one_line,
        with_code,
        laid_out,
        as_json,
    )
    shared = (wording.counted, wording.duration, wording.byte_size, job_status, traceback_parts)
    site.jinja_env.filters.update({each.__name__: each for each in (*own, *shared)})
    site.jinja_env.globals.update(here=here, place=place, stable_id=stable_id)
