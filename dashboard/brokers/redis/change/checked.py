"""When a running job looks at its servers again."""

from collections.abc import Callable
from typing import Any

from dashboard.brokers.base import Control
from dashboard.model.clock import monotonic

_CHECK_SECONDS = 0.2


class CheckedControl:
    """A job's `Control`, which also calls `check` before a step: at intervals, and after a wait."""

    def __init__(self, control: Control, check: Callable[[], None]) -> None:
        self._control, self._check = control, check
        self._due_at = monotonic() + _CHECK_SECONDS

    def __getattr__(self, name: str) -> Any:
        return getattr(self._control, name)

    def allowance(self, most: int) -> int:
        asked_at = monotonic()
        room, now = self._control.allowance(most), monotonic()
        if room and (now >= self._due_at or now - asked_at > _CHECK_SECONDS / 10):
            self._check()
            # However far away the server is, checks take a tenth of an unpaced job's time.
            self._due_at = now + max(_CHECK_SECONDS, 10 * (monotonic() - now))
        return room
