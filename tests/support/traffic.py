from contextlib import contextmanager

from dashboard.demo.crew import Crew


@contextmanager
def repeating(*chores):
    """Stands in for producers and consumers. Each chore is (seconds between calls, function)."""
    crew = Crew()
    for seconds, chore in chores:
        crew.every(seconds, chore)
    try:
        yield
    finally:
        crew.stop()
