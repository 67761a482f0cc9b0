from contextlib import closing

import pytest

from dashboard.model.errors import StartupError
from dashboard.store.database import SCHEMA_VERSION, Database
from dashboard.store.memory import StoredMemory


def test_memory_outlives_a_restart(tmp_path):
    with closing(Database(tmp_path)) as database:
        StoredMemory(database, "main").save("lists", {"a": "1", "b": "2"})
        StoredMemory(database, "main").save("lists", {"a": None})
    with closing(Database(tmp_path)) as database:
        assert StoredMemory(database, "main").load("lists") == {"b": "2"}
        assert StoredMemory(database, "other").load("lists") == {}


def test_only_the_owner_can_read_the_files(tmp_path):
    with closing(Database(tmp_path / "data")):
        assert {file.stat().st_mode & 0o777 for file in (tmp_path / "data").iterdir()} == {0o600}


def test_a_newer_schema_is_refused(tmp_path):
    with closing(Database(tmp_path)) as database, database.transaction() as sql:
        sql.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    with pytest.raises(StartupError, match="a newer Queuedeck"):
        Database(tmp_path)


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartupError, match="Cannot use the data folder"):
        Database(tmp_path / "file" / "data")
