"""Records the fixtures of tests/released by using a released Queuedeck on real brokers.

Usage: python -m scripts.record_release CHECKOUT/.venv/bin/queuedeck
"""

import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from dashboard.demo.servers import QUICK_STATISTICS, RabbitServer, RedisServer
from tests.released import brokers, surface
from tests.released.webhook import webhook
from tests.support.deck import address
from tests.support.program import Program
from tests.support.proxy import Proxy
from tests.support.rabbit import Vhost
from tests.support.streams import read, strand
from tests.support.waiting import wait_for

FIXTURES = Path(__file__).parents[1] / "tests/released/fixtures"
HISTORY_MINUTES = 3
SETTINGS = """
interval = 0.2
stale_after = {window}
public_url = "http://queuedeck.example"
allowed_hosts = ["127.0.0.1"]
password = "{password}"
brokers.main.url = "redis://127.0.0.1:{redis_port}"
brokers.other1.url = "{rabbit_url}"
queues = [{{ match = "unwatched*", stale_after = 600 }}]
alerts = {{ webhooks = ["{webhook}"], gather = 0 }}
"""
# Run by the release's own Python.
INTROSPECTION = """
import json, msgspec, tempfile
from dashboard.app import serving
from dashboard.model.settings import Settings
with tempfile.TemporaryDirectory() as folder, serving(Settings(data_dir=folder)) as site:
    pages = sorted(rule.rule for rule in site.url_map.iter_rules() if "GET" in rule.methods)
print(json.dumps({"settings": msgspec.json.schema(Settings), "pages": pages}))
"""


class Recorder:
    def __init__(self, program, folder, stack):
        self.program, self.folder = program, folder
        self.redis = stack.enter_context(RedisServer(folder / "redis"))
        self.client = stack.enter_context(brokers.connect(self.redis))
        self.proxy = stack.enter_context(Proxy(self.redis.port))
        rabbit = stack.enter_context(RabbitServer(folder / "rabbit", QUICK_STATISTICS))
        self.vhost = stack.enter_context(Vhost(rabbit, brokers.VHOST))
        port, self.notifications = stack.enter_context(webhook())
        self.facts = {"webhook": f"http://localhost:{port}/hook", "trash": {}}

    def serve(self, name, window):
        settings = self.folder / "settings.toml"
        settings.write_text(
            SETTINGS.format(
                window=window,
                password=brokers.PASSWORD,
                redis_port=self.proxy.port,
                rabbit_url=self.vhost.url,
                webhook=self.facts["webhook"],
            )
        )
        deck = Program(self.folder / name, "serve", "--config", settings, command=[self.program])
        deck.headers = {"Authorization": f"Bearer {brokers.PASSWORD}"}
        return deck

    def record(self):
        self.fill_brokers()
        with self.serve("data", window=3) as deck:
            self.export(deck)
            self.fill_trash(deck)
            self.run_other_actions(deck)
            self.handle_findings(deck)
            self.log_in_and_out(deck)
            self.leave_history(deck)
            deck.terminate()
        with self.serve("data", window=3) as deck:
            self.die_during_jobs(deck)
        (FIXTURES / "data").mkdir()
        for file in (self.folder / "data").glob("queuedeck.sqlite3*"):
            if not file.name.endswith("-shm"):  # SQLite rebuilds this index of its log
                shutil.copy(file, FIXTURES / "data")
        self.note_notifications()
        self.reopen()
        write("folder.json", self.facts)

    def fill_brokers(self):
        client, vhost = self.client, self.vhost
        brokers.fill_with_incidents(client)
        for command in brokers.FRAMEWORK_KEYS:
            client.execute_command(*command)
        client.lpush(brokers.CELERY_LIST, brokers.CELERY_TASK)
        client.rpush("parked", *brokers.BODIES)
        client.rpush("drafts", brokers.DRAFT)
        client.rpush("bulk", *brokers.NUMBERED)
        client.rpush("junk", "one")
        client.zadd("delayed", {"one": time.time() + 3600})
        with brokers.connect(self.redis, db=3) as other:
            other.rpush("elsewhere", "one")
        brokers.add_entries(client, "events")
        brokers.numbered_stream(client, "held", 3)
        brokers.hold(client, "held", 3, deliveries=2)
        client.xgroup_create("trimmed", "billing", "0", mkstream=True)
        brokers.add_entries(client, "trimmed")
        brokers.hold(client, "trimmed", len(brokers.ENTRIES), deliveries=1)
        strand(client, 4, key="rescued")
        brokers.declare_queues(vhost)
        brokers.publish(vhost, "parked", brokers.BODIES)
        brokers.publish(vhost, "drafts", [brokers.DRAFT])

    def export(self, deck):
        count = len(brokers.BODIES)
        for kind, name in (("list", "parked"), ("stream", "events"), ("rabbitmq", "parked")):
            path = f"/queues/{deck.queue(name, kind=kind, length=count)['id']}/export"
            for suffix, unmasked in (("", True), ("-masked", False)):
                lines = deck.ok("POST", path, {"unmasked": unmasked})
                (FIXTURES / f"{kind}{suffix}.jsonl").write_bytes(lines)

    def fill_trash(self, deck):
        def keep(label, action, queue, **fields):
            job = finished(deck, action, queue, **fields)
            assert job["kept"] == job["total"], job
            self.facts["trash"][label] = job["id"]

        # The answer to `push` is remembered, and the discard that follows stores it.
        finished(deck, "publish", deck.queue("parked", kind="list"), body="last", push="right")
        self.client.rpop("parked")
        keep("list", "discard", deck.queue("parked", kind="list", push="right"))
        keep("celery", "discard", deck.queue("celery"), match="shop.bill", limit=2)
        keep("groupless", "discard", deck.queue("events"))
        keep("pending", "discard", deck.queue("held"), group="billing")
        keep("trimmed", "discard", deck.queue("trimmed"), group="billing")
        keep("rabbitmq", "discard", deck.queue("parked", kind="rabbitmq"))
        drafts = deck.queue("drafts", kind="list")
        ids = [each["id"] for each in deck.browse(drafts)]
        deck.ok("POST", f"/queues/{drafts['id']}/download", {"ids": ids})
        keep("list edit", "requeue", drafts, ids=ids, body="{}", to=address("sent"), push="left")
        drafts, outbox = deck.queue("drafts", kind="rabbitmq"), deck.queue("outbox")
        keep("rabbitmq edit", "requeue", drafts, reset={"retry": 0}, to=outbox["id"])

    def run_other_actions(self, deck):
        client, rescued = self.client, deck.queue("rescued")
        deck.finding("consumer-stuck", "rescued")
        claim = finished(deck, "claim", rescued, group="billing", to_consumer="peer", limit=2)
        wait_for(lambda: deck.job(claim)["follow_up"]["remedy"])
        requeue = finished(deck, "requeue", rescued, group="billing", min_idle_ms=0)
        client.xack("rescued", "billing", *read(client, 4, "peer", "rescued"))
        wait_for(lambda: deck.job(requeue)["follow_up"]["state"] == "worked")
        finished(deck, "remove-consumers", rescued, group="billing", consumer="dead", min_idle_ms=0)
        finished(deck, "move-group", rescued, group="billing", position="0")
        client.delete("rescued")
        junk = deck.queue("junk")
        finished(deck, "restore", job=finished(deck, "discard", junk)["id"])
        finished(deck, "discard", junk, permanent=True)
        self.vhost.declare("limited", {"x-queue-type": "quorum", "x-delivery-limit": 5})
        self.vhost.publish("limited", brokers.DRAFT)
        finished(deck, "rotate", deck.queue("limited", ready=1), match="retry")
        self.vhost.channel.queue_delete("limited")
        # It is named like a dead-letter queue, but having had a consumer it is not one.
        self.vhost.connect().channel().basic_consume("audit.dlq", lambda *_: None)
        audit = wait_for(lambda: (queue := deck.queue("audit.dlq"))["subscribers"] and queue)
        finished(deck, "close-connection", audit, connection=audit["subscribers"][0]["connection"])

    def handle_findings(self, deck):
        client = self.client
        for _ in range(3):  # a list that has been seen to drain is known to need a consumer
            client.lpop("mail")
            deck.polls()
        for key in ("invoices", "shipments"):
            for number in range(1, 6):
                client.xadd(key, {"n": number}, id=f"{number}-0")
            read(client, 1, key=key)
            deck.queue(key, ready=4)
            client.xack(key, "billing", "1-0")
            client.xtrim(key, 1, approximate=False)
            deck.finding("lost", key)
        deck.finding("no-consumer", "mail")
        deck.ok("POST", f"/findings/{deck.finding('lost', 'invoices')['id']}/dismiss")
        for key in ("invoices", "shipments"):
            client.xack(key, "billing", *read(client, 1, key=key))
        silence = {"seconds": 86_400, "note": "Known: the fix ships on Monday ✓"}
        deck.ok("POST", f"/findings/{deck.finding('poison', 'orders')['id']}/silence", silence)
        deck.ok("POST", "/alerts/test")

    def log_in_and_out(self, deck):
        def post(path, headers):
            form = {"password": brokers.PASSWORD}
            headers = {"Sec-Fetch-Site": "same-origin", **headers}
            response = deck.http.request("POST", deck.url + path, fields=form, headers=headers)
            assert response.status == 303, response.data
            return response.headers["Set-Cookie"].partition(";")[0]

        ended = post("/login", {})
        post("/logout", {"Cookie": ended})
        self.facts["cookies"] = {"logged out": ended, "live": post("/login", {})}

    def leave_history(self, deck):
        """The list `gauge` has another length in each minute."""
        for _ in range(HISTORY_MINUTES):
            deck.queue("gauge", length=self.client.rpush("gauge", "one"))
            time.sleep(61 - time.time() % 60)

    def die_during_jobs(self, deck):
        """One job awaits its follow-up. The other has put a batch in the trash, but its request
        to remove that batch never reaches Redis."""
        deck.finding("no-consumer", "mail")
        self.client.xgroup_create("unwatched", "billing", "0", mkstream=True)
        job = finished(deck, "publish", deck.queue("unwatched"), fields={"n": 1})
        assert job["follow_up"]["state"] == "watching", job
        job = deck.start(deck.plan("discard", deck.queue("bulk"), rate=1))
        wait_for(lambda: deck.job(job)["done"] == 3)
        self.proxy.lose(b"\r\nEVAL\r\n", "requests")
        assert self.proxy.has_lost.wait(10)
        deck.child.signal(signal.SIGKILL)
        (receipts,) = self.client.keys(f"queuedeck:receipts:*{job['id']}")
        self.facts["killed_at"] = time.time()
        self.facts["trash"]["interrupted"] = job["id"]
        self.facts["interrupted"] = {
            "left": [each.decode() for each in self.client.lrange("bulk", 0, -1)],
            "receipts": receipts.decode(),
            "ids": sorted(each.decode() for each in self.client.smembers(receipts)),
        }

    def note_notifications(self):
        announced = {}
        for notification in self.notifications:
            announced |= {each["id"]: each for each in notification["opened"]}
            for each in notification["cleared"]:
                del announced[each["id"]]
        self.facts["announced"] = list(announced.values())

    def reopen(self):
        """What the release itself answers from the folder, on brokers set up as the tests do."""
        self.client.flushall()
        brokers.fill_with_incidents(self.client)
        self.vhost.drain("outbox")
        shutil.copytree(FIXTURES / "data", self.folder / "reopened")
        with self.serve("reopened", window=600) as deck:
            deck.queue("audit.dlq")
            deck.finding("no-consumer", "mail")
            deck.polls(5)
            queues = deck.listing()["queues"]
            self.facts |= {
                "queues": [remembered(each) for each in queues],
                "findings": [f for f in deck.ok("GET", "/findings") if f["severity"] != "info"],
                "activity": deck.ok("GET", "/activity"),
                "history": {each["id"]: self.history(deck, each) for each in queues},
            }
            write("openapi.json", deck.ok("GET", "/openapi.json"))
            write("surface.json", self.surface(deck))

    def history(self, deck, queue):
        """Without the last minute, which the reopened program adds to."""
        found, until = deck.ok("GET", f"/queues/{queue['id']}/history"), self.facts["killed_at"]
        points = zip(*(found["series"][name] for name in ("at", "ready", "in_flight")), strict=True)
        return {
            "points": [p for p in points if p[0] + 60 < until and p[1:] != (None, None)],
            "marks": [mark for mark in found["marks"] if mark["at"] < until],
        }

    def surface(self, deck):
        def output(*command):
            return subprocess.run(command, capture_output=True, text=True, cwd=checkout).stdout

        checkout = self.program.parents[2]
        usage = output(self.program, "--help")
        names = re.findall(r"^  (\S+)", usage.partition("Commands:")[2], re.M)
        commands = {name: surface.flags(output(self.program, name, "--help")) for name in names}
        inside = json.loads(output(self.program.with_name("python"), "-c", INTROSPECTION))
        # The docs make a variable of each flag, and of each option in their first table.
        table = (
            (checkout / "docs/settings.md").read_text().partition("| Key |")[2].partition("##")[0]
        )
        options = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]+)", table, re.M)))
        options += [flag[2:] for flags in commands.values() for flag in flags if flag != "--help"]
        variables = {
            f"QUEUEDECK_{name.upper().replace('-', '_')}" for name in (*options, "brokers")
        }
        raised = (
            r'(?:BadRequest|Forbidden|NotFound|Refused|NotLoggedIn|TooManyAttempts)\(\s*"([a-z-]+)"'
        )
        scraped = deck.http.request("GET", f"{deck.url}/metrics", headers=deck.headers)
        metrics = surface.metrics(scraped.data.decode())
        documented = re.findall(r"`(queuedeck_\w+)`", (checkout / "docs/deployment.md").read_text())
        assert set(metrics) == set(documented), metrics
        findings = (checkout / "docs/findings.md").read_text()
        return {
            "commands": {"": surface.flags(usage), **commands},
            "variables": sorted(variables),
            "check": json.loads(output(self.program, "check", f"main={self.redis.url}", "--json")),
            "settings": inside["settings"],
            "pages": [page for page in inside["pages"] if not page.startswith(("/api", "/static"))],
            "metrics": metrics,
            "finding_codes": re.findall(r"^## (\S+)", findings, re.M),
            "error_codes": sorted(
                set(re.findall(raised, surface.source_of(checkout / "dashboard")))
            ),
            "refusals": self.refusals(deck),
        }

    def refusals(self, deck):
        mail, orders = (deck.queue(name)["id"] for name in ("mail", "orders"))
        stuck = deck.finding("consumer-stuck", "orders")["id"]
        spent = next(each["id"] for each in self.facts["activity"] if each["action"] == "claim")
        plans = [
            {"action": "explode"},
            {"action": "discard", "queue": mail, "ids": []},
            {"action": "discard", "queue": mail, "limit": None},
            {"action": "discard", "queue": mail, "group": "billing"},
            {"action": "discard", "queue": orders, "group": "nobody"},
            {"action": "claim", "queue": mail, "to_consumer": "peer"},
            {"action": "claim", "queue": orders, "group": "billing", "to_consumer": "nobody"},
            {"action": "requeue", "queue": mail, "body": "{}"},
            {"action": "requeue", "queue": mail, "to": deck.queue("outbox")["id"]},
            {"action": "publish", "queue": mail},
            {"action": "publish", "queue": mail, "lines": "not JSON"},
            {"action": "publish", "queue": address("x") | {"broker": "none"}, "body": "x"},
            {"action": "restore", "job": spent},
        ]
        requests = [
            *(("POST", "/plans", plan) for plan in plans),
            ("GET", "/nowhere", None),
            ("GET", "/queues/none", None),
            ("GET", "/queues?limit=0", None),
            ("GET", "/jobs/none", None),
            ("POST", "/plans/none/run", {}),
            ("POST", "/findings/none/silence", {"seconds": 1}),
            ("POST", f"/findings/{stuck}/dismiss", None),
            ("POST", f"/queues/{mail}/browse", {"unknown": 1}),
            ("POST", f"/queues/{mail}/browse", {"cursor": "nonsense"}),
            ("POST", f"/queues/{mail}/download", {}),
        ]
        answers = [(request, deck.call(*request)[1]) for request in requests]
        return [{"request": r, "status": a["status"], "code": a["code"]} for r, a in answers]


def finished(deck, action, queue=None, **fields):
    job = deck.do(action, queue, **fields)
    assert job["state"] == "done", job
    assert job["done"] == job["total"] > 0, job
    return job


def remembered(queue):
    known = {name: queue[name] for name in ("id", "broker", "scope", "kind", "name", "push")}
    return known | {"role": queue["role"], "framework": (queue["framework"] or {}).get("name")}


def write(name, value):
    (FIXTURES / name).write_text(json.dumps(value, separators=(",", ":")) + "\n")


def main() -> None:
    # Checked first, since the old fixtures are about to be deleted.
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Recorder(Path(sys.argv[1]).absolute(), Path(folder), stack).record()


if __name__ == "__main__":
    main()
