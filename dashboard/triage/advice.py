"""What to do about a backlog, which depends on the queue's type, settings and consumers."""

import math

from dashboard.model.wording import counted
from dashboard.triage.backlog import Backlog


def when_nobody_takes(backlog: Backlog, consumers: int | None) -> str:
    return "Check that its consumers are running." if consumers else "Start a consumer."


def when_too_slow(backlog: Backlog, leaving: float | None = None, growth: float = 0) -> str:
    """`leaving` and `growth` are messages a second."""
    workers = backlog.queue.figures.consumers
    if backlog.group:
        workers = sum(backlog.is_recent(each.received_at) for each in backlog.group.consumers)
    if leaving and workers and growth:
        more = counted(math.ceil(growth / (leaving / workers)), "more consumer")
        return f"About {more} would hold it. Or slow the producers."
    return "Add consumers, or slow the producers."
