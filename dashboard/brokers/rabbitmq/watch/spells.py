"""Telling when something that is counted in rises has begun, and when it is over."""

from dashboard.model.traffic import Spell

_LEAST_PAUSE = 15  # seconds; three gatherings of the statistics


class SpellCounter:
    __slots__ = ("_first_at", "_last_at", "_longest_pause", "_spell")

    def __init__(self) -> None:
        self._spell: Spell | None = None
        self._first_at = self._last_at = self._longest_pause = 0.0

    def note(self, rise: int, at: float, now: float, window: float) -> None:
        """`at` is monotonic, and `now` the time of day. A pause of a window begins a new spell."""
        if rise <= 0:
            return
        spell, pause = self._spell, at - self._last_at
        if spell is None or pause > max(window, _LEAST_PAUSE):
            self._spell = Spell(now, rise, first_count=rise)
            self._first_at, self._longest_pause = at, 0
        else:
            count, seconds = spell.count + rise, at - self._first_at
            self._spell = Spell(spell.since, count, spell.times + 1, seconds, spell.first_count)
            self._longest_pause = max(self._longest_pause, pause)
        self._last_at = at

    def end(self) -> None:
        self._spell = None

    def current(self, at: float) -> Spell | None:
        is_over = at - self._last_at > max(_LEAST_PAUSE, 2 * self._longest_pause)
        return None if is_over else self._spell
