"""The keys that jobs of ours change, so that a poll does not credit that to consumers."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

JobVersion = Callable[[], int | None]  # `OwnChanges.version`, for one key


class OwnChanges:
    """Jobs run on other threads than polls."""

    def __init__(self) -> None:
        self._running: Counter[bytes] = Counter()
        self._ended: Counter[bytes] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def during(self, keys: list[bytes]) -> Iterator[None]:
        with self._lock:
            self._running.update(keys)
        try:
            yield
        finally:
            with self._lock:
                self._ended.update(keys)
                self._running.subtract(keys)

    def version(self, key: bytes) -> int | None:
        """The same number twice if no job ran in between. None while one runs."""
        return None if self._running.get(key) else self._ended.get(key, 0)
