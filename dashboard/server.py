"""Running under gunicorn: one worker, which alone holds the pollers and the data folder."""

import ctypes
import fcntl
import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from gunicorn.app.base import BaseApplication
from msgspec.structs import replace

from dashboard.model.clock import monotonic
from dashboard.model.errors import StartupError
from dashboard.model.settings import Settings

Build = Callable[[Settings], AbstractContextManager[Any]]
_LOAD_FAILED = 4  # the exit status that makes gunicorn give up
_LOCK_PATIENCE = 3  # a worker outlives a killed master by a moment
_M_ARENA_MAX = -8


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


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, build: Build, descriptor: int) -> None:
        self._settings, self._build, self._descriptor = settings, build, descriptor
        self._running = ExitStack()
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._descriptor}",
            "worker_class": "gthread",
            "workers": 1,
            "threads": 32,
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

    def load(self) -> Any:
        _share_one_heap()
        try:
            # After a reload the old worker is still finishing its jobs.
            self._running.enter_context(_lock(Path(self._settings.data_dir), "worker.lock", 60))
            app = self._running.enter_context(self._build(self._settings))
        except StartupError as error:
            print(f"queuedeck: {error}", file=sys.stderr)
            sys.exit(_LOAD_FAILED)
        print(f"Queuedeck is at {self._settings.address}/", flush=True)
        return app


def _share_one_heap() -> None:
    """glibc keeps a heap for each thread, at its peak size. Python's threads take turns anyway."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """The worker has already said, in one line, why it could not start."""
    noise = (f"exited with code {_LOAD_FAILED}", "Shutting down", "failed to load", "was sent SIG")
    return not any(words in record.getMessage() for words in noise)
