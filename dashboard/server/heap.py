"""Keeping glibc's heap no larger than what is in use. With another C library, this does nothing."""

import ctypes
import gc
import threading
import time
from itertools import count

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_SECONDS = 10
_TRIMS_FOR_A_COLLECTION = 30  # which takes as long as several polls


def keep_heap_small() -> None:
    """Call it before any other thread starts."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt") and hasattr(libc, "malloc_trim"):
        # By default each thread has a heap of its own. Python's threads take turns anyway.
        libc.mallopt(_M_ARENA_MAX, 1)
        # Otherwise a search hands each batch's memory back and faults it in again, at a fifth of
        # its time.
        libc.mallopt(_M_MMAP_THRESHOLD, 2_000_000)
        libc.mallopt(_M_TRIM_THRESHOLD, 8_000_000)
        threading.Thread(target=_trim, args=[libc], name="heap", daemon=True).start()


def _trim(libc: ctypes.CDLL) -> None:
    """What a large answer or a job has freed is otherwise never given back to the system."""
    for number in count(1):
        time.sleep(_TRIM_SECONDS)
        if number % _TRIMS_FOR_A_COLLECTION == 0:  # Python may put a full one off for hours
            gc.collect()
        libc.malloc_trim(0)
