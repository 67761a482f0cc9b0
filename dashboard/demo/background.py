"""Background threads that each repeat a task, and carry on through a broker's outage."""

import threading
from collections.abc import Callable

from dashboard.demo.clients import BROKER_ERRORS


class BackgroundTasks:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def every(self, seconds: float, task: Callable[[], object]) -> None:
        def repeat() -> None:
            while not self.stopping.is_set():
                try:
                    task()
                except BROKER_ERRORS:
                    self.stopping.wait(0.5)
                self.stopping.wait(seconds)

        self._threads.append(threading.Thread(target=repeat, name="demo", daemon=True))
        self._threads[-1].start()

    def stop(self) -> None:
        self.stopping.set()
        for thread in self._threads:
            thread.join()
