"""All of Queuedeck, on a data folder that does not work."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from dashboard.services import upkeep
from dashboard.store import folder as data_folder
from dashboard.store import held
from dashboard.store.database import FILE_NAME
from tests.released.webhook import webhook
from tests.support import disks
from tests.support.deck import Deck, counts, risks
from tests.support.disks import assert_every_page_answers, get, notice, storage, writes_refused
from tests.support.program import Program, queuedeck
from tests.support.waiting import wait_for


def numbers(client, key="jobs"):
    return list(map(int, client.lrange(key, 0, -1)))


def discard(client, deck, count=100):
    client.rpush("jobs", *range(count))
    return deck.do("discard", deck.queue("jobs", length=count))


def test_watching_goes_on_and_what_happened_is_stored_afterwards(client, redis_server, open_deck):
    with webhook() as (port, notifications):
        url = f"http://127.0.0.1:{port}/"
        options = {"password": "pw", "alerts": {"webhooks": [url], "gather": 0}, "stale_after": 0.3}
        deck = open_deck(redis_server.url, **options)
        deck.headers = {"Authorization": "Bearer pw"}
        with writes_refused(deck):
            login = deck.http.post("/login", data={"password": "pw"})
            assert login.status_code == 303
            said = storage(deck, "read-only")["detail"]
            client.pipeline().rpush("jobs", "a").rpush("jobs:failed", "b").execute()
            (opened,) = wait_for(lambda: notifications)[0]["opened"]
            path = f"/incidents/{opened['id']}"
            deck.ok("POST", f"{path}/notes", {"text": "Looking"})
            assert_every_page_answers(deck, said)
            assert "queuedeck_storage_up 0" in get(deck, "/metrics")[1]
            client.delete("jobs:failed")
            wait_for(lambda: notifications[-1]["cleared"])
            incident, records = deck.ok("GET", path), deck.ok("GET", "/activity")
            assert [each["action"] for each in records] == ["note", "login"]
            assert notifications[-1]["cleared"][0]["ending"] == incident["ending"] == "vanished"
        assert storage(deck, "ok") == {"state": "ok", "detail": None, "notice": None}
        assert said not in get(deck, "/")[1]
        assert "queuedeck_storage_up 1" in get(deck, "/metrics")[1]
        deck.close()
    deck = open_deck(redis_server.url)
    assert (deck.ok("GET", path), deck.ok("GET", "/activity")) == (incident, records)


def test_a_discard_ends_with_a_true_count_that_is_stored_later(
    client, deck, open_deck, redis_server
):
    client.rpush("jobs", *range(1000))
    job = deck.start(deck.plan("discard", deck.queue("jobs", length=1000), rate=200))
    wait_for(lambda: client.llen("jobs") < 1000)
    with writes_refused(deck):
        job = deck.ended(job)
        assert job["detail"].startswith("The data folder is read-only, so no more could be")
        assert (job["state"], job["done"]) == ("failed", 1000 - client.llen("jobs"))
        assert deck.ok("GET", "/activity")[0]["state"] == "failed"
        assert "read-only" in deck.refused("restore", job=job["id"])["detail"]
    deck.close()
    deck = open_deck(redis_server.url)
    assert deck.job(job) == job
    deck.do("restore", job=job["id"])
    assert sorted(numbers(client)) == list(range(1000))


def test_equal_messages_are_not_lost_when_a_jobs_end_is_never_stored(
    client, deck, open_deck, redis_server
):
    client.rpush("jobs", *["same"] * 1000)
    job = deck.start(deck.plan("discard", deck.queue("jobs", length=1000), rate=200))
    deck.services.resources.database.rows("PRAGMA query_only = ON")
    assert deck.ended(job)["done"] > 0
    deck.close()
    deck = open_deck(redis_server.url)
    assert deck.job(job)["state"] == "interrupted"
    plan = deck.plan("restore", job=job["id"])
    assert risks(plan) == ["duplicates"]
    deck.run(plan)
    assert client.llen("jobs") >= 1000


@pytest.mark.parametrize("push", ["left", "right"])
def test_a_restore_whose_end_is_never_stored_is_not_repeated(client, open_deck, redis_server, push):
    deck = open_deck(redis_server.url, queues=[{"match": "jobs", "push": push}])
    discarded = discard(client, deck)
    job = deck.start(deck.plan("restore", job=discarded["id"], rate=200))
    wait_for(lambda: client.llen("jobs"))
    deck.services.resources.database.rows("PRAGMA query_only = ON")
    job = deck.ended(job)
    assert (job["state"] == "done", job["done"]) == (job["done"] == 100, client.llen("jobs"))
    deck.close()
    open_deck(redis_server.url).do("restore", job=discarded["id"])
    assert sorted(numbers(client)) == list(range(100))


def test_what_waits_in_memory_is_bounded_and_the_loss_is_told(deck, monkeypatch):
    monkeypatch.setattr(held, "MAX_HELD_BYTES", 5000)
    with writes_refused(deck):
        for _ in range(50):
            deck.http.post("/alerts/test")
        assert 0 < len(deck.ok("GET", "/activity")) < 20
    assert "dropped to save memory" in notice(deck)


def test_incidents_never_crowd_the_audit_record_out_of_memory(client, deck, monkeypatch):
    monkeypatch.setattr(held, "MAX_HELD_BYTES", 5000)
    with writes_refused(deck):
        deck.http.post("/alerts/test")
        for number in range(20):
            client.rpush(f"jobs{number}", "a")
            client.rpush(f"jobs{number}:failed", "b")
        wait_for(lambda: deck.services.resources.database.held.dropped > 20)
    assert "dropped to save memory" in notice(deck)
    assert "alert-test" in [each["action"] for each in deck.ok("GET", "/activity")]


def test_another_programs_lock_is_named(deck, tmp_path):
    with closing(sqlite3.connect(tmp_path / "data" / FILE_NAME)) as other:
        other.execute("BEGIN IMMEDIATE")
        deck.http.post("/alerts/test")
        assert "Another program" in storage(deck, "locked")["detail"]
    storage(deck, "ok")


def test_a_damaged_copy_does_not_block_the_others(client, deck):
    job = discard(client, deck)
    with deck.services.resources.database.transaction() as sql:
        sql.execute("UPDATE trash SET message = x'c1' WHERE key = 1")
        changed = "CAST(replace(CAST(message AS TEXT), '49', '94') AS BLOB)"
        sql.execute(f"UPDATE trash SET message = {changed} WHERE key = 50")
    plan = deck.plan("restore", job=job["id"])
    assert "2 messages" in plan["notes"][0]
    assert counts(deck.run(plan)) == {"done": 98}
    assert numbers(client) == [n for n in range(100) if n not in (0, 49)]
    assert "2 messages" in deck.refused("restore", job=job["id"])["detail"]


@pytest.fixture
def used_folder(client, deck, tmp_path):
    """With a discard in its trash, and a row in most tables."""
    job = discard(client, deck)
    client.pipeline().rpush("jobs", 100).rpush("jobs:failed", "b").execute()
    wait_for(lambda: deck.ok("GET", "/incidents"))
    deck.close()
    return tmp_path / "data", job


def test_every_page_answers_until_a_large_file_is_recovered(
    used_folder, client, redis_server, tmp_path, monkeypatch
):
    """A large file is not checked before watching starts, so pages meet the damage first."""
    (folder, job), is_held_up = used_folder, True
    monkeypatch.setattr(data_folder, "_SMALL_BYTES", 0)
    mend = upkeep.Upkeep._mend
    monkeypatch.setattr(upkeep.Upkeep, "_mend", lambda *a, **k: is_held_up or mend(*a, **k))
    first_pages = {name: number for number, name, _ in reversed(disks.pages_of(folder))}
    for name in ("sqlite_schema", "activity", "trash_by_job", "incidents", "history_slots"):
        copy, is_held_up = shutil.copytree(folder, tmp_path / name), True
        disks.overwrite_page(copy, first_pages[name])
        with Deck(copy, [redis_server.url]) as deck:
            deck.queue("jobs", stale=False)
            assert_every_page_answers(deck, storage(deck, "damaged")["detail"])
            is_held_up = False
            assert "100 messages were recovered" in notice(deck)
            assert deck.job(job)["kept"] == 100
            wait_for(lambda: [i["ending"] for i in deck.ok("GET", "/incidents")].count(None) == 1)


def test_damage_while_running_is_found_and_recovered(client, deck, tmp_path, monkeypatch):
    job = discard(client, deck)
    disks.empty_log(deck)
    pages = disks.pages_of(tmp_path / "data", is_in_use=True)
    disks.overwrite_page(tmp_path / "data", min(n for n, name, _ in pages if name == "trash"))
    monkeypatch.setattr(upkeep, "_VERIFY_SMALL_SECONDS", 0)
    said = notice(deck)
    assert f"kept as {FILE_NAME}.damaged-1" in said
    assert_every_page_answers(deck, said)
    assert deck.ok("GET", "/activity")[0]["summary"] == said
    deck.do("restore", job=job["id"])
    assert numbers(client) == list(range(100))


def test_it_starts_on_a_read_only_folder_and_keeps_a_second_out(used_folder, client, redis_server):
    folder, job = used_folder
    program = Program(folder, "serve", f"main={redis_server.url}", command=disks.BOUND_BY_MODES)
    program.log = folder.parent / "output.log"
    (folder / FILE_NAME).chmod(0o400)
    folder.chmod(0o500)
    with program:
        program.queue("jobs", stale=False)
        assert_every_page_answers(program, storage(program, "read-only")["detail"])
        assert program.job(job)["kept"] == 100
        folder.chmod(0o700)
        second = queuedeck("serve", "--port", 0, "--data-dir", folder)
        assert "Another Queuedeck" in second.stderr
        (folder / FILE_NAME).chmod(0o600)
        storage(program, "ok")
        program.do("restore", job=job["id"])
    assert sorted(numbers(client)) == list(range(101))


def test_a_restore_after_its_broker_was_renamed(client, deck, open_deck, redis_server):
    job = discard(client, deck)
    deck.close()
    deck = open_deck(brokers={"cache": {"url": redis_server.url}})
    problem = deck.refused("restore", job=job["id"])
    assert problem["code"] == "no-such-broker"
    assert "broker main" in problem["detail"]
    assert "(cache)" in problem["detail"]
    assert f"/jobs/{job['id']}/restore" in get(deck, "/activity")[1]
    assert 'value="cache"' in deck.http.post(f"/jobs/{job['id']}/restore").text
    assert deck.refused("restore", job=job["id"], broker="other")["code"] == "no-such-broker"
    assert counts(deck.do("restore", job=job["id"], broker="cache")) == {"done": 100}
    assert numbers(client) == list(range(100))
