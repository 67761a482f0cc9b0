"""The LREM commands that our own jobs have run, which Redis counts together with everyone's."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class OwnLrems:
    """A lower bound: a script whose reply never came is left out, and so counts as a stranger's."""

    def __init__(self) -> None:
        self._count = self._begun = self._running = 0
        self._changed = threading.Condition()
        self._entry = threading.Lock()  # held to keep further scripts from starting

    @contextmanager
    def script(self) -> Iterator[Callable[[int], None]]:
        """Surrounds one round trip. Gives a function to call with how many its script ran."""
        with self._entry, self._changed:
            self._begun += 1
            self._running += 1
        ran: list[int] = []
        try:
            yield ran.append
        finally:
            with self._changed:
                self._count += sum(ran)
                self._running -= 1
                self._changed.notify_all()

    def as_of(self, read: Callable[[], T]) -> tuple[T, int]:
        """What `read` gets from the server, and how many of ours the server had run by then.

        Jobs wait for it only if one of their scripts overlaps a first try.
        """
        with self._changed:
            count, begun, is_running = self._count, self._begun, self._running > 0
        if not is_running:
            result = read()
            if self._begun == begun:
                return result, count
        with self._entry:
            with self._changed:
                self._changed.wait_for(lambda: not self._running)
            return read(), self._count
