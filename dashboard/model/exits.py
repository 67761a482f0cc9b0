"""How messages have left a queue or a group. An incident's ending is judged from this."""

from msgspec import Struct


class Exits(Struct, frozen=True, gc=False):
    """Counters that never fall. Each message that leaves is counted in one of them.

    They may be up to the broker's `evidence_seconds` late. What a job of ours removes may be in
    any of them, as the incident knows its jobs.
    """

    since: float  # when counting began; counters with another start cannot be compared
    finished: int = 0  # proven: a consumer acknowledged it
    dropped: int = 0  # proven: it went without being consumed
    unproven: int = 0  # neither can be shown
