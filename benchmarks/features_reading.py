"""Incidents, workers, the past and the audit record, in a data folder that has seen long use."""

import json
import signal
import statistics
import time
from contextlib import closing

from msgspec.structs import replace

from benchmarks.measuring import Fleet, redis_at, serving, small_and_large, timed
from benchmarks.past import write_a_week
from dashboard.model.address import Address
from dashboard.model.finding import Finding, FindingEvent
from dashboard.model.incident import Incident, IncidentEvent
from dashboard.model.jobs import Job
from dashboard.store.activity import rewrite
from dashboard.store.database import Database
from dashboard.store.finding_events import FindingEventStore
from dashboard.store.incidents import IncidentStore
from tests.support.program import queuedeck
from tests.support.waiting import wait_for

_DAY = 86_400


def reading(folder):
    return small_and_large(
        _times(folder / "small", 10, 100), _times(folder / "large", 1000, 30_000)
    )


def _write_records(folder, size, count, end):
    """So many ended incidents over 80 days, each with a finding, a timeline and a job."""
    incidents, events, changes = [], [], []
    with closing(Database(folder / "data")) as database, database.transaction() as sql:
        for number in range(count):
            at = end - 80 * _DAY * (1 - number / count) - 600
            place = Address(broker="main", scope="0", kind="stream", name=f"s:{number % size}")
            said = f"worker-{number} has held 512 messages for 2 min and seems to be gone."
            shared = {"broker": "main", "queue": place.id, "subject": place.name, "since": at}
            shared |= {"severity": "warning", "summary": said, "next_step": "Requeue them."}
            finding = Finding(id=f"f{number}", code="consumer-stuck", **shared)
            job = Job(
                id=f"{number:032x}",
                action="requeue",
                summary="Requeue 512 messages",
                user="admin",
                started_at=at + 200,
                ended_at=at + 201,
                state="done",
                total=512,
                done=512,
                queue=place.id,
                address=place,
            )
            opened = Incident(id=f"i{number}", cause=finding.code, opened_at=at + 120, **shared)
            ended = replace(opened, findings=(finding,), jobs=(job.id,), ended_at=at + 300)
            incidents.append((replace(ended, ending="resolved", outcome="All were done."), None))
            for after, kind in ((120, "opened"), (200, "job"), (300, "ended")):
                events.append((IncidentEvent(at=at + after, kind=kind, text=said), opened))
            if at > end - 7 * _DAY:
                changes += [FindingEvent(at + 120, "opened", finding)]
                changes += [FindingEvent(at + 300, "cleared", finding)]
            rewrite(sql, job)
        sql.commit()
        IncidentStore(database).save(incidents)
        IncidentStore(database).add_events(events)
        FindingEventStore(database).add(changes)


def _times(folder, size, count):
    end = write_a_week(folder, 2 * size)
    _write_records(folder, size, count, end)
    with redis_at(folder) as (server, client):
        Fleet(client, size)  # each group's consumers hold entries, and so open an incident
        settings = folder / "queuedeck.toml"
        rules = (f'[[queues]]\nmatch = "s:{n}"\nowner = "team {n % 9}"\n' for n in range(size // 5))
        settings.write_text("stale_after = 2\n" + "".join(rules))
        started = time.perf_counter()
        with serving(folder, server.url, 2 * size, ("--config", settings)) as program:
            times = {"Start on that data folder": time.perf_counter() - started}
            wait_for(lambda: len(program.ok("GET", "/incidents?limit=0")) >= size)
            rows = _requests(program, size, count, end) | _commands(program, size, settings, server)
            rounds = [_round(program, rows) for _ in range(3)]
            times |= {name: statistics.median(each[name] for each in rounds) for name in rows}
            times["Reload, until it has been logged"], _ = timed(lambda: _reload(program))
            return times


def _round(program, rows):
    """No address has been asked since the last poll, though some share what they are made from."""
    program.polls(1)
    times = {}
    for name, (work, wanted, least) in rows.items():
        times[name], text = timed(work)
        assert text.count(wanted) >= least, (name, text[:300])
    return times


def _requests(program, size, count, end):
    """By name: the work, a text that its answer must hold, and how many times."""

    def get(path, **headers):
        def work():
            response = program.http.request("GET", program.url + path, headers=headers)
            assert response.status == 200, (path, response.data[:300])
            return response.data.decode()

        return work

    incident = program.ok("GET", "/incidents?limit=0")[0]
    queue, then = incident["queue"], end - 3 * _DAY
    notes = f"{program.url}/api/v1/incidents/{incident['id']}/notes"
    return {
        "Incidents page, 90 days": (get(f"/incidents?span={90 * _DAY}"), "/incidents/", 50),
        "An incident's page": (get(f"/incidents/{incident['id']}"), incident["subject"], 1),
        "`/api/v1/incidents`": (get("/api/v1/incidents"), '"opened_at"', size + min(count, 1000)),
        "`/api/v1/findings`": (get("/api/v1/findings"), '"next_step"', 2 * size),
        "Add a note": (
            lambda: program.http.request("POST", notes, json={"text": "On it"}).data.decode(),
            "On it",
            1,
        ),
        "Report on one incident": (get(f"/api/v1/report?incident={incident['id']}"), "On it", 1),
        "Report on an hour": (get("/api/v1/report"), "Open for", size),
        "Report on a week": (get(f"/api/v1/report?seconds={7 * _DAY}"), "All were", count // 12),
        "Workers page": (get("/workers"), "<tr", 6),
        "`/api/v1/workers`": (get("/api/v1/workers"), '"last_seen_at"', 6),
        "Jump by name": (get("/jump?to=s:7", **{"HX-Request": "true"}), "s:7", 1),
        "Overview of three days ago": (get(f"/?at={then}"), "/q/", 2 * min(size, 20)),
        "Queue page with its past incidents": (get(f"/q/{queue}"), incident["subject"], 1),
        "A week's chart, with marks": (
            get(f"/api/v1/queues/{queue}/history?seconds={7 * _DAY}"),
            "consumer-stuck opened",
            1,
        ),
        "`/api/v1/backlog`": (get("/api/v1/backlog?queue=s:7&group=g1"), '"ready":17', 1),
        "Activity, last page": (get(f"/activity?page={count // 50}"), "Requeue 512", 40),
        "`/api/v1/activity`, 1,000": (get("/api/v1/activity?limit=1000"), '"kept"', 90),
    }


def _commands(program, size, settings, server):
    def run(*arguments, status=0):
        def work():
            done = queuedeck(*arguments, env={"QUEUEDECK_SERVER": program.url})
            assert done.returncode == status, (arguments, done.stderr)
            return done.stdout + done.stderr

        return work

    folder = settings.parent
    backup = "backup", folder / "copy", "--data-dir", folder / "data"
    return {
        "`ls`": (run("ls"), "consumer-stuck", size),
        "`ls s:7`": (run("ls", "s:7"), "s:7 ", 1),
        "`incidents`": (run("incidents"), "queuedeck requeue", size),
        "`workers`": (run("workers"), "gone", 6),
        "`peek`": (run("peek", "l:7"), "20 messages", 1),
        "`peek` of a mistyped name": (run("peek", "l;7", status=1), "Did you mean l:7", 1),
        "`find` in one queue": (run("find", "19", "--in", "l:7"), "l:7 ", 1),
        "`report`": (run("report"), "Open for", size),
        "`job`": (run("job", f"{7:032x}"), "512 of 512", 1),
        "`discard --dry-run`": (run("discard", "l:7", "--dry-run"), "Discard 20", 1),
        "`restore` with no copies": (run("restore", "l:7", status=1), "holds nothing", 1),
        "`check --json`": (
            lambda: json.dumps(json.loads(run("check", server.url, "--json")())["brokers"]),
            f'"queues": {2 * size}',
            1,
        ),
        "`check-config`": (run("check-config", settings), f"{size // 5} queue rules", 1),
        "`backup`": (run(*backup), "Backed up", 1),
    }


def _reload(program):
    program.child.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "Reloaded the settings" in program.log.read_text())
