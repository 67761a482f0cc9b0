"""The files in the data folder: opening, checking and replacing them."""

import errno
import fcntl
import os
import resource
import sqlite3
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from dashboard.model.clock import monotonic
from dashboard.model.storage import Fault, is_out_of_space
from dashboard.store import schema
from dashboard.store.wal import read_log

FILE_NAME = "queuedeck.sqlite3"
_SMALL_BYTES = 32_000_000  # a file up to this size is checked in under a second
_EMPTY_BYTES = 4096  # a new file has one page until its first checkpoint
_SPARE_BYTES = 256_000  # with less than this free, the disk counts as full
_BUSY_SECONDS = 0.25
_LOCK_PATIENCE = 3  # after a reload, the old process may still be closing

_SYSTEM_FAULTS: dict[int | None, Fault] = {
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.EPERM), "read-only"),
    errno.EWOULDBLOCK: "locked",
}
_SQLITE_FAULTS: dict[int, Fault] = {
    sqlite3.SQLITE_FULL: "full",
    sqlite3.SQLITE_READONLY: "read-only",
    sqlite3.SQLITE_PERM: "read-only",
    sqlite3.SQLITE_CORRUPT: "damaged",
    sqlite3.SQLITE_NOTADB: "damaged",
    sqlite3.SQLITE_BUSY: "locked",
    sqlite3.SQLITE_IOERR: "failing",
    sqlite3.SQLITE_CANTOPEN: "failing",
    sqlite3.SQLITE_PROTOCOL: "failing",
}


class BadFile(Exception):
    """What is wrong with the database file, where SQLite itself raises no error."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault


# The last comes when SQLite quotes a damaged schema in its message.
DISK_ERRORS = (sqlite3.Error, OSError, BadFile, UnicodeDecodeError)


def fault_of(error: Exception) -> Fault | None:
    """None if the disk is not to blame."""
    if isinstance(error, BadFile):
        return error.fault
    if isinstance(error, OSError):
        return "full" if is_out_of_space(error) else _SYSTEM_FAULTS.get(error.errno, "failing")
    if code := getattr(error, "sqlite_errorcode", None):
        fault = _SQLITE_FAULTS.get(code & 0xFF)
        return "damaged" if "unsupported file format" in str(error) else fault
    is_bad_text = isinstance(error, UnicodeDecodeError) or "Could not decode" in str(error)
    return "damaged" if is_bad_text else None


def read_only(file: Path, options: str = "") -> sqlite3.Connection:
    uri = f"{file.absolute().as_uri()}?mode=ro{options}"
    return sqlite3.connect(uri, uri=True, check_same_thread=False)


def require_intact(connection: sqlite3.Connection) -> None:
    """Reads every page, and compares each index with its table."""
    (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise BadFile("damaged", " ".join(verdict.split()))
    if not schema.is_as_made(connection):
        raise BadFile("damaged", "its schema has changed")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DataFolder:
    def __init__(self, path: Path, is_exclusive: bool) -> None:
        self.path, self._is_exclusive = path.absolute(), is_exclusive
        self.file, self.log, self._log_index, self.partial, self._replacement = (
            self.path / f"{FILE_NAME}{end}" for end in ("", "-wal", "-shm", ".partial", ".new")
        )
        self._opened: dict[Path, os.stat_result] = {}
        self._lock: int | None = None

    @property
    def is_small(self) -> bool:
        return _size(self.file) + _size(self.log) <= _SMALL_BYTES

    def claim(self, *, patiently: bool = False) -> None:
        """Make the folder, and lock it. The lock is on the folder itself, so it writes nothing."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_held = self._lock and os.path.samestat(os.fstat(self._lock), self.path.stat())
        if is_held or not self._is_exclusive:
            return
        self.release()
        descriptor, deadline = os.open(self.path, os.O_RDONLY), monotonic() + _LOCK_PATIENCE
        while self._lock is None:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lock = descriptor
            except BlockingIOError:
                if not patiently or monotonic() > deadline:
                    os.close(descriptor)
                    raise
                time.sleep(0.05)
            except OSError:  # NFS locks only what is open for writing
                self._lock = descriptor

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def connect(self) -> sqlite3.Connection:
        """For writing. What can be checked quickly is checked before anything is written."""
        self._opened = {}
        self.claim()
        if self._replacement.exists():  # the last process died while putting it in place
            self.install_replacement("damaged")
        self._inspect()
        if not self.file.exists():
            # The trash holds payloads. SQLite gives its side files the mode of this one.
            self.file.touch(mode=0o600)
        for path in (self.file, self.log, self._log_index):
            if path.exists() and not os.access(path, os.W_OK):  # SQLite would open it anyway
                raise BadFile("read-only", f"{path.name} may not be written")
        connection = sqlite3.connect(self.file, timeout=_BUSY_SECONDS, check_same_thread=False)
        try:
            connection.execute("PRAGMA journal_size_limit = 16000000")
            connection.execute("PRAGMA cache_size = -500")  # KB; the system caches the file too
            connection.execute("PRAGMA secure_delete = ON")  # or a salvage could find deleted rows
            connection.execute("PRAGMA journal_mode = WAL")
            schema.migrate(connection)
            self._opened = {path: path.stat() for path in (self.file, self.log) if path.exists()}
        except Exception:
            connection.close()
            raise
        return connection

    def connect_to_read(self, *, with_log: bool = True) -> sqlite3.Connection:
        """Writes nothing, not even SQLite's side files. No other connection may be open."""
        has_log = with_log and _size(self.log) > 0
        connection = read_only(self.file, "&vfs=unix-none" if has_log else "&immutable=1")
        try:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # the log's index is in memory
            if schema.known_version(connection) <= 0 and not has_log:
                raise BadFile("damaged", "it has no schema version")
        except Exception:
            connection.close()
            raise
        return connection

    def _inspect(self) -> None:
        log = read_log(self.log)
        if log.is_damaged or (log.offsets and not _size(self.file)):
            raise BadFile("damaged", "its write-ahead log is broken, or has lost its database")
        if log.offsets or _size(self.file) > _EMPTY_BYTES:
            with closing(self.connect_to_read(with_log=bool(log.offsets))) as connection:
                if self.is_small:
                    require_intact(connection)

    def require_in_place(self) -> None:
        """SQLite goes on writing to a file that has been deleted, and reports no error."""
        for path, before in self._opened.items():
            if not self._is_open(path):
                raise BadFile("missing", f"{path.name} was deleted or replaced")
            now = path.stat()
            if path == self.file and now.st_size < before.st_size:  # SQLite never shrinks it
                raise BadFile("damaged", f"{path.name} was cut short or overwritten")
            self._opened[path] = now

    def require_room(self) -> None:
        """Raises the system's own error, which says more than SQLite's "disk I/O error"."""
        self.claim()
        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if 0 <= limit < max(_size(self.file), _size(self.log)) + _SPARE_BYTES:
            raise OSError(errno.EFBIG, "A limit on the size of files has been reached")
        with tempfile.TemporaryFile(dir=self.path) as scratch:
            scratch.write(bytes(_SPARE_BYTES))

    def start_replacement(self) -> sqlite3.Connection:
        """An empty file, which counts for nothing until `finish_replacement`."""
        self.partial.unlink(missing_ok=True)
        self.partial.touch(mode=0o600)
        connection = sqlite3.connect(self.partial)
        connection.execute("PRAGMA journal_mode = MEMORY")
        return connection

    def finish_replacement(self) -> None:
        sync(self.partial)
        self.partial.rename(self._replacement)

    def install_replacement(self, label: str, *, is_copy: bool = False) -> str | None:
        """Returns the name under which the file that was there is now kept, if there was one.

        `is_copy`: the replacement has all that the open files have, so those need not be kept.
        """
        names = (f"{FILE_NAME}.{label}-{number}" for number in count(1))
        name = next(each for each in names if not any(self.path.glob(f"{each}*")))
        kept = None
        for path, end in ((self.log, "-wal"), (self.file, "")):
            if is_copy and self._is_open(path):
                path.unlink()
            elif path.exists():
                kept = path.rename(self.path / f"{name}{end}").name
        self._log_index.unlink(missing_ok=True)
        self._replacement.rename(self.file)
        sync(self.path)
        return kept

    def _is_open(self, path: Path) -> bool:
        try:
            return os.path.samestat(self._opened[path], path.stat())
        except (KeyError, OSError):
            return False


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
