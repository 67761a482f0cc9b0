"""The one place that wires the parts together."""

import gc
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any

from msgspec.structs import replace

from dashboard.brokers import open_broker
from dashboard.config import for_reload, require_safe_access
from dashboard.messages.fingerprint import adopt_key
from dashboard.model.clock import Clock
from dashboard.model.errors import StartupError
from dashboard.model.reloads import Reloaded
from dashboard.model.settings import Settings
from dashboard.monitor.monitor import Monitor
from dashboard.monitor.senders import open_senders
from dashboard.services.resources import Resources
from dashboard.services.services import Services
from dashboard.services.upkeep import OURSELVES
from dashboard.store.database import Database
from dashboard.store.memory import StoredMemory
from dashboard.store.repairs import Repairs

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # whoever sent the signal looks here for the answer
_MOST_SAID = 300  # characters, since they go in a header of every panel
_URL_LOGIN = re.compile(r"://\S*@")


def faults_in(settings: Settings) -> list[str]:
    """Why a start or a reload would refuse these settings. It reaches no broker and no receiver."""
    faults = []
    with closing(Database()) as database:

        def check_broker(name: str) -> None:
            open_broker(name, settings, StoredMemory(database, name), Clock()).close()

        checks: list[Callable[[], object]] = [
            partial(require_safe_access, settings),
            partial(_require_folder, Path(settings.data_dir)),
            *(partial(check_broker, name) for name in settings.brokers),
            partial(open_senders, settings),
        ]
        for check in checks:
            try:
                check()
            except StartupError as error:
                faults.append(str(error))
    return faults


def _require_folder(folder: Path) -> None:
    """One that is missing is made at the start, unless a file is in its way."""
    nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), None)
    if nearest and not os.path.isdir(nearest):  # noqa: PTH112
        raise StartupError(f"Cannot use the data folder {folder}: {nearest} is not a folder.")


def reload(
    services: Services,
    load: Callable[[], Settings],
    before_logging: Callable[[], None] = lambda: None,
) -> None:
    """Puts what `load` gives into effect, wholly or not at all, and says which."""
    refused = None
    try:
        loaded = load()
        if faults := faults_in(loaded):
            raise StartupError(" ".join(faults))
        settings, needs_restart = for_reload(services.settings, loaded)
        services.reconfigure(settings)
        _read_descriptors(settings)
        services.reloaded = Reloaded(at=services.clock.now(), needs_restart=needs_restart)
    except StartupError as error:
        refused = _fit_to_show(str(error))
    except Exception as error:
        log.exception("Queuedeck itself failed while reloading the settings")
        refused = f"Queuedeck itself failed ({type(error).__name__})."
    if refused:
        services.reloaded = replace(services.reloaded, refused=refused)
    before_logging()
    fault, notice = services.reloaded.fault, services.reloaded.notice
    said = fault or f"Reloaded the settings. {notice or ''}".strip()
    log.log(logging.WARNING if fault or notice else logging.INFO, said)
    services.resources.record(OURSELVES, "reload", said)


def _fit_to_show(refusal: str) -> str:
    """It may repeat a name from the file, which can be anything, even a URL with its password."""
    plain = "".join(each if each.isprintable() else "\ufffd" for each in refusal)
    return shorten(_URL_LOGIN.sub("://…@", plain), _MOST_SAID, placeholder=" …")


def _read_descriptors(settings: Settings) -> None:
    """Now, so that a file which is changed later does nothing until a reload has checked it."""
    if paths := {rule.protobuf.descriptors for rule in settings.queues if rule.protobuf}:
        from dashboard.messages.decoders.objects.protobuf_types import BadDescriptors, message_types

        message_types.cache_clear()
        for path in paths:
            with suppress(BadDescriptors):
                message_types(path)


def open_monitor(settings: Settings, database: Database, clock: Clock) -> Monitor:
    brokers = [
        open_broker(name, settings, StoredMemory(database, name), clock)
        for name in settings.brokers
    ]
    return Monitor(brokers, settings, database, clock)


@contextmanager
def open_services(
    settings: Settings, clock: Clock, *, is_exclusive: bool = False
) -> Iterator[Services]:
    with closing(Database(Path(settings.data_dir), is_exclusive=is_exclusive)) as database:
        repairs = Repairs(database)
        if repairs.are_quick:  # otherwise watching starts first
            repairs.mend()
        _read_descriptors(settings)
        memory = StoredMemory(database, "")
        memory.save("secrets", {"ids": adopt_key(memory.load("secrets").get("ids"))})
        monitor = open_monitor(settings, database, clock)
        services = Services(Resources(settings, monitor, database, clock), repairs)
        services.start()
        with closing(services):
            yield services


@contextmanager
def serving(settings: Settings) -> Iterator[Any]:
    from dashboard.web.site import create_site

    with open_services(settings, Clock(), is_exclusive=True) as services:
        yield _tuned(create_site(services))


@contextmanager
def demonstrating(settings: Settings) -> Iterator[Any]:
    from dashboard.demo.lab import Lab
    from dashboard.demo.pages import lab_pages
    from dashboard.web.site import create_site

    with ExitStack() as stack:
        lab = Lab(settings, clock := Clock(), stack)
        services = stack.enter_context(open_services(lab.settings, clock, is_exclusive=True))
        yield _tuned(create_site(services, lab_pages(lab, services)))


def _tuned(site: Any) -> Any:
    # A page gives up the interpreter at each socket call, and with the default of 5 ms would
    # wait that long to get it back from a busy job or poll.
    sys.setswitchinterval(0.0005)
    # Polls make many short-lived lists and next to no cycles.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    return site
