from contextlib import contextmanager

from dashboard.demo.background import BackgroundTasks


@contextmanager
def repeating(*tasks):
    """Stands in for producers and consumers. Each task is (seconds between calls, function)."""
    background = BackgroundTasks()
    for seconds, task in tasks:
        background.every(seconds, task)
    try:
        yield
    finally:
        background.stop()
