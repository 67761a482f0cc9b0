"""SQLite goes on writing to a file that has lost its name, and all of that is gone at exit."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from dashboard.model.clock import Clock
from dashboard.model.message import Message
from dashboard.store.database import FILE_NAME, Database
from dashboard.store.trash import Trash


def swap(file):
    shutil.copy(file, file.with_name("copy")).replace(file)


DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "replaced": swap,
    "emptied": lambda file: file.write_bytes(b""),
    "log deleted": lambda file: file.with_name(f"{FILE_NAME}-wal").unlink(),
    "folder deleted": lambda file: shutil.rmtree(file.parent),
    "folder moved": lambda file: file.parent.rename(file.parent.with_name("elsewhere")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_nothing_is_kept_in_a_file_that_a_restart_would_not_find(tmp_path, damage):
    with closing(Database(tmp_path / "data")) as database:
        trash = Trash(database, Clock())
        trash.keep("job", [Message(body=b"a")])
        DAMAGE[damage](tmp_path / "data" / FILE_NAME)
        with pytest.raises(sqlite3.OperationalError, match="deleted or replaced"):
            trash.keep("job", [Message(body=b"b")])


def test_a_discard_is_refused_once_the_file_is_deleted_and_watching_goes_on(client, deck, tmp_path):
    client.rpush("jobs", *range(100))
    plan = deck.plan("discard", deck.queue("jobs", length=100))
    (tmp_path / "data" / FILE_NAME).unlink()
    status, problem = deck.call("POST", f"/plans/{plan['id']}/run", {})
    assert (status, "deleted or replaced" in problem["detail"]) == (409, True)
    client.rpush("jobs", "more")
    deck.queue("jobs", length=101)


def test_a_discard_removes_no_more_once_the_file_is_deleted(client, deck, tmp_path):
    client.rpush("jobs", *range(1000))
    job = deck.start(deck.plan("discard", deck.queue("jobs", length=1000), rate=50))
    (tmp_path / "data" / FILE_NAME).unlink()
    left = client.llen("jobs")
    job = deck.ended(job)
    assert (job["state"], "deleted or replaced" in job["detail"]) == ("failed", True)
    assert client.llen("jobs") >= left - 5
