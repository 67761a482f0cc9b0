"""The one place that wires the parts together."""

import gc
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from dashboard.actions.desk import Desk
from dashboard.brokers import open_broker
from dashboard.model.settings import Settings
from dashboard.monitor.monitor import Monitor
from dashboard.store.database import Database
from dashboard.store.memory import StoredMemory


def open_monitor(settings: Settings, database: Database) -> Monitor:
    brokers = [
        open_broker(name, settings, StoredMemory(database, name)) for name in settings.brokers
    ]
    return Monitor(brokers, settings, database)


@contextmanager
def open_desk(settings: Settings) -> Iterator[Desk]:
    with closing(Database(Path(settings.data_dir))) as database:
        desk = Desk(settings, open_monitor(settings, database), database)
        desk.start()
        with closing(desk):
            yield desk


@contextmanager
def serving(settings: Settings) -> Iterator[Any]:
    from dashboard.web.site import create_site

    with open_desk(settings) as desk:
        yield _tuned(create_site(desk))


@contextmanager
def demonstrating(settings: Settings) -> Iterator[Any]:
    from dashboard.demo.pages import lab_pages
    from dashboard.demo.stage import open_stage
    from dashboard.web.site import create_site

    with open_stage(settings) as stage, open_desk(stage.settings) as desk:
        yield _tuned(create_site(desk, lab_pages(stage, desk)))


def _tuned(site: Any) -> Any:
    # A page gives up the interpreter at each socket call, and with the default of 5 ms would
    # wait that long to get it back from a busy job or poll.
    sys.setswitchinterval(0.0005)
    # Polls make many short-lived lists and next to no cycles.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    return site
