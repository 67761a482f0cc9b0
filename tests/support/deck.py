import threading
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
from jinja2 import MemcachedBytecodeCache
from werkzeug.serving import WSGIRequestHandler, make_server

from dashboard.app import open_services
from dashboard.model.clock import Clock
from dashboard.model.settings import Settings
from dashboard.web.site import create_site
from tests.support.waiting import wait_for

# Each Deck is a new site, which would spend a third of a second on compiling its first pages.
_compiled = {}
_TEMPLATES = MemcachedBytecodeCache(SimpleNamespace(get=_compiled.get, set=_compiled.__setitem__))
# Werkzeug calls `ast.parse` for each route, which some releases of Python 3.11 cannot do in two
# threads at once.
_MAKING_A_SITE = threading.Lock()


class Api:
    """The public API, in the words of the tests. A subclass supplies `call`."""

    def ok(self, method, path, body=None):
        status, answer = self.call(method, path, body)
        assert status == 200, answer
        return answer

    def listing(self):
        return self.ok("GET", "/queues")

    def broker(self, name="main"):
        return next(each for each in self.listing()["brokers"] if each["name"] == name)

    def queue(self, name, **figures):
        """Waits until the queue is listed with these figures."""

        def listed():
            named = [each for each in self.listing()["queues"] if each["name"] == name]
            seen = [{key: each[key] for key in figures} for each in named]
            assert figures in seen, f"{name}: {seen}"
            return named[seen.index(figures)]

        return wait_for(listed)

    def finding(self, code, subject="", severities=("warning", "critical")):
        def found():
            findings = self.ok("GET", "/findings")
            same = [f for f in findings if f["code"] == code and subject in f["subject"]]
            assert any(each["severity"] in severities for each in same), findings
            return next(each for each in same if each["severity"] in severities)

        return wait_for(found, 60)

    def warnings(self):
        findings = self.ok("GET", "/findings")
        return [(f["code"], f["subject"]) for f in findings if f["severity"] != "info"]

    def cleared(self, code):
        wait_for(lambda: code not in dict(self.warnings()))

    def polls(self, count=2):
        """Waits for this many more polls of the first broker."""
        for _ in range(count):
            last = self.listing()["brokers"][0]["polled_at"]
            wait_for(lambda last=last: self.listing()["brokers"][0]["polled_at"] != last)

    def browse(self, queue, **query):
        """Every message, following `next` to the end."""
        messages, cursor = [], {}
        while True:
            page = self.ok("POST", f"/queues/{queue['id']}/browse", query | cursor)
            messages += page["messages"]
            if page["next"] is None:
                return messages
            cursor = {"cursor": page["next"]}

    def search(self, **query):
        """The report of a search of the whole fleet, once it has ended."""
        path = f"/searches/{self.ok('POST', '/searches', query)['id']}"
        return wait_for(lambda: (now := self.ok("GET", path))["state"] != "running" and now, 120)

    def ask(self, action, queue=None, **fields):
        named = {"queue": queue.get("id", queue)} if queue else {}
        return self.call("POST", "/plans", {"action": action, **named, **fields})

    def plan(self, action, queue=None, **fields):
        status, plan = self.ask(action, queue, **fields)
        assert status == 200, plan
        return plan

    def refused(self, action, queue=None, status=409, **fields):
        answered, problem = self.ask(action, queue, **fields)
        assert answered == status, problem
        return problem

    def start(self, plan):
        accepted = {"accept": [risk["code"] for risk in plan["risks"]], "confirm": plan["confirm"]}
        return self.ok("POST", f"/plans/{plan['id']}/run", accepted)

    def job(self, job):
        return self.ok("GET", f"/jobs/{job['id']}")

    def ended(self, job):
        return wait_for(lambda: (now := self.job(job))["state"] != "running" and now, 120)

    def followed_up(self, job):
        self.ended(job)
        return wait_for(lambda: (news := self.job(job)["follow_up"])["final"] and news, 90)

    def run(self, plan):
        return self.ended(self.start(plan))

    def do(self, action, queue=None, **fields):
        return self.run(self.plan(action, queue, **fields))


class _QuietHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


class Deck(Api):
    """Queuedeck in this process. The first URL is the broker `main`."""

    def __init__(self, folder, urls=(), lab=None, settings=None, clock=None, **options):
        names = ["main", *(f"other{n}" for n in range(1, len(urls)))]
        brokers = {name: {"url": url} for name, url in zip(names, urls, strict=False)}
        given = {"data_dir": str(folder), "interval": 0.1, "brokers": brokers} | options
        self._stack = ExitStack()
        self.services = self._stack.enter_context(
            open_services(settings or msgspec.convert(given, Settings), clock or Clock())
        )
        with _MAKING_A_SITE:
            self.site = create_site(self.services, lab and lab(self.services))
        self.site.jinja_env.bytecode_cache = _TEMPLATES
        self.http = self.site.test_client()
        self.headers = {}
        wait_for(
            lambda: all(
                each.state != "starting" for each in self.services.monitor.fleet().snapshots
            )
        )

    def call(self, method, path, body=None):
        http = self.site.test_client()
        response = http.open(f"/api/v1{path}", method=method, json=body, headers=self.headers)
        return response.status_code, response.json if response.is_json else response.data

    def serve(self):
        """Its address on a real socket, for a browser or another program."""
        server = make_server(
            "127.0.0.1", 0, self.site, threaded=True, request_handler=_QuietHandler
        )
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._stack.callback(server.server_close)
        self._stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.port}"

    def close(self):
        self._stack.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def counts(job):
    return {name: job[name] for name in ("done", "skipped", "lost", "failed") if job[name]}


def risks(plan):
    return [risk["code"] for risk in plan["risks"]]


def address(name, kind="list", scope="0"):
    return {"broker": "main", "scope": scope, "kind": kind, "name": name}
