"""The connection and its migrations."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dashboard.model.errors import StartupError

log = logging.getLogger(__name__)
FILE_NAME = "queuedeck.sqlite3"
# One folder of scripts for each schema version. A released folder never changes.
_MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*"))
SCHEMA_VERSION = len(_MIGRATIONS)

Statement = tuple[str, Sequence[tuple[object, ...]]]  # SQL, and the values for each run of it


class Database:
    """One connection that threads take in turn. With no folder, nothing is written to disk."""

    def __init__(self, folder: Path | None = None) -> None:
        self._lock = threading.Lock()
        try:
            self._connection = _connect(folder)
            self._files = _OpenFiles(folder) if folder else None
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise StartupError(f"Cannot use the data folder {folder}: {reason}.") from None

    @contextmanager
    def transaction(
        self, *, durable: bool = False, must_last: bool = True
    ) -> Iterator[sqlite3.Connection]:
        """Every commit survives a killed process; a durable one also survives a power cut.

        A durable one that `must_last` raises `sqlite3.OperationalError` if the file has been
        deleted or replaced, since a restart would then not find what was written.
        """
        with self._lock:
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._connection:
                yield self._connection
                if durable and must_last and self._files:
                    self._files.require_in_place()

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.transaction() as sql:
            return sql.execute(query, values).fetchall()

    def try_write(self, statement: str, rows: Sequence[tuple[object, ...]]) -> bool:
        """For what watching records: a full or damaged disk must not stop the watching itself."""
        return self.try_together((statement, rows))

    def try_together(self, *statements: Statement) -> bool:
        """Like `try_write`, for statements that take effect all or none. Says whether they did."""
        try:
            if any(rows for _, rows in statements):
                with self.transaction() as sql:
                    for statement, rows in statements:
                        sql.executemany(statement, rows)
        except sqlite3.DatabaseError as error:
            is_disk = isinstance(error, sqlite3.OperationalError)
            log.warning("The data folder cannot be written: %s", error, exc_info=not is_disk)
            return False
        return True

    def close(self) -> None:
        with self._lock:
            self._connection.close()


class _OpenFiles:
    """SQLite goes on writing to a file that has been deleted, and reports no error."""

    def __init__(self, folder: Path) -> None:
        self._main = folder.absolute() / FILE_NAME
        paths = (self._main, self._main.with_name(f"{FILE_NAME}-wal"))
        self._opened = {path: path.stat() for path in paths if path.exists()}

    def require_in_place(self) -> None:
        for path, before in self._opened.items():
            try:
                now = path.stat()
            except OSError:
                now = None
            # The main file never shrinks, unless something else has been copied over it.
            least = before.st_size if path == self._main else 0
            if not (now and os.path.samestat(before, now) and now.st_size >= least):
                raise sqlite3.OperationalError(
                    f"{path.name} was deleted or replaced while Queuedeck was running; "
                    "put it back, or restart Queuedeck"
                )
            self._opened[path] = now


def _connect(folder: Path | None) -> sqlite3.Connection:
    if folder:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The trash holds payloads. SQLite gives its side files the mode of this one.
        (folder / FILE_NAME).touch(mode=0o600)
    connection = sqlite3.connect(
        folder / FILE_NAME if folder else ":memory:", check_same_thread=False
    )
    try:
        connection.execute("PRAGMA journal_size_limit = 16000000")
        connection.execute("PRAGMA journal_mode = WAL")
        _migrate(connection)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _migrate(connection: sqlite3.Connection) -> None:
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if found > SCHEMA_VERSION:
        raise sqlite3.DatabaseError(f"a newer Queuedeck wrote it (schema version {found})")
    for version, folder in enumerate(_MIGRATIONS[found:], found + 1):
        scripts = "\n".join(script.read_text() for script in sorted(folder.glob("*.sql")))
        connection.executescript(f"BEGIN; {scripts}; PRAGMA user_version = {version}; COMMIT;")
