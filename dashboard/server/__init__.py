"""Running under gunicorn: one worker, which alone holds the pollers and the data folder."""

import fcntl
import logging
import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from msgspec.structs import replace

from dashboard.model.clock import monotonic
from dashboard.model.errors import StartupError
from dashboard.model.settings import Settings
from dashboard.server.worker import MAX_AWAITED, Worker, but_hangup

Build = Callable[[Settings], AbstractContextManager[Any]]
_LOAD_FAILED = 4  # the exit status that makes gunicorn give up
_LOCK_PATIENCE = 3  # a worker outlives a killed master by a moment
# Those that long work may have (see web/workload.py), those that slow clients may, and the rest.
THREADS = 96 + MAX_AWAITED + 16
_STACK_BYTES = 2 << 20  # the default of 8 MB each would count against a limit on address space
_OPEN_FILES = 4096


def run(settings: Settings, build: Build) -> int:
    """`build` is entered in the worker, so the master stays small and holds no connection."""
    folder = Path(settings.data_dir)
    with _lock(folder, "server.lock", _LOCK_PATIENCE):
        listener = _listen(settings.host, settings.port)
        settings = replace(settings, port=listener.getsockname()[1])
        master = os.getpid()
        try:
            _Gunicorn(settings, build, listener.detach()).run()
        except SystemExit as stop:
            if os.getpid() != master:
                sys.stderr.flush()
                os._exit(int(stop.code or 0))  # the worker must not run its master's clean-up
            return 1 if stop.code else 0
    return 0


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StartupError(
            f"Cannot listen on {host}:{port}: {reason}. Try --port or --host."
        ) from None


def _lock(folder: Path, name: str, patience: float) -> BinaryIO:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / name).touch(mode=0o600)
        file = (folder / name).open("ab")
    except OSError as error:
        raise StartupError(f"Cannot use the data folder {folder}: {error.strerror}.") from None
    deadline = monotonic() + patience
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if monotonic() > deadline:
                file.close()
                detail = (
                    f"Another Queuedeck is using {folder}. Stop it, or give another --data-dir."
                )
                raise StartupError(detail) from None
            time.sleep(0.05)


class _Arbiter(Arbiter):  # type: ignore[misc]
    SIGNALS = but_hangup(Arbiter.SIGNALS)


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, build: Build, descriptor: int) -> None:
        self._settings, self._build, self._descriptor = settings, build, descriptor
        self._running = ExitStack()
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._descriptor}",
            "worker_class": Worker,
            "workers": 1,
            "threads": THREADS,
            "sendfile": False,  # it would wait for a slow client unseen
            "keepalive": 5,
            "timeout": 150,
            "graceful_timeout": 10,
            "loglevel": "warning",
            "control_socket_disable": True,
            "forwarded_allow_ips": "",  # web/security.py decides whom to believe
            "limit_request_line": 8190,
            "worker_exit": lambda arbiter, worker: self._running.close(),
        }
        for name, value in options.items():
            self.cfg.set(name, value)
        logging.getLogger("gunicorn.error").addFilter(_is_worth_logging)

    def run(self) -> None:
        _Arbiter(self).run()

    def load(self) -> Any:
        from dashboard.server.heap import keep_heap_small

        threading.stack_size(_STACK_BYTES)
        keep_heap_small()
        _allow_open_files()
        try:
            # The worker of a master that was killed may still be finishing its jobs.
            self._running.enter_context(_lock(Path(self._settings.data_dir), "worker.lock", 60))
            app = self._running.enter_context(self._build(self._settings))
        except StartupError as error:
            print(f"queuedeck: {error}", file=sys.stderr)
            sys.exit(_LOAD_FAILED)
        print(f"Queuedeck is at {self._settings.address}/", flush=True)
        return app


def _allow_open_files() -> None:
    """A thousand connections and the files of open plans are more than the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """The worker has already said, in one line, why it could not start."""
    noise = (f"exited with code {_LOAD_FAILED}", "Shutting down", "failed to load", "was sent SIG")
    return not any(words in record.getMessage() for words in noise)
