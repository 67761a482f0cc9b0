"""When messages arrived, for the queues whose settings state an age or a rate."""

from dashboard.model.exits import Exits

_MAX_SAMPLES = 512


class Arrivals:
    """Each poll updates it in place, so a symptom may keep figures from it, but not itself."""

    def __init__(self, seconds: float, counted_since: float) -> None:
        self.counted_since = counted_since
        self._seconds = seconds
        self._samples: list[tuple[float, int]] = []  # by when how many had arrived, as it rose
        self._gone = 0  # how many of them no longer wait

    def add(self, now: float, waiting: int, in_flight: int, exits: Exits) -> None:
        samples = self._samples
        self._gone = exits.finished + exits.dropped + exits.unproven + in_flight
        if not samples or self._gone + waiting > samples[-1][1]:
            samples.append((now, self._gone + waiting))
        while (
            len(samples) > 1
            and samples[1][0] <= now - self._seconds
            and samples[0][1] <= self._gone
        ):
            del samples[0]
        if len(samples) > _MAX_SAMPLES:
            del samples[1:-1:2]  # which can only understate an age, and overstate a rate

    @property
    def oldest_at(self) -> float | None:
        """A moment by which one of those that still wait had arrived."""
        return next((at for at, total in self._samples if total > self._gone), None)

    def rate(self, now: float) -> float | None:
        """A second, over the window. None until a whole one has been seen."""
        earlier = [total for at, total in self._samples if at <= now - self._seconds]
        return (self._samples[-1][1] - earlier[-1]) / self._seconds if earlier else None
