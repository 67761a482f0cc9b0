"""Each framework with workers whose tasks follow scripts: see tests/support/workers/scripted.py.

`stock` reads Redis itself, so that it owes nothing to Queuedeck.
"""

import json
import re
from typing import NamedTuple

import rq

from dashboard.demo.processes import Child
from tests.frameworks.bullmq_driver import BullMqDriver
from tests.frameworks.celery_driver import CeleryDriver
from tests.frameworks.dramatiq_driver import DramatiqDriver
from tests.frameworks.driver import WORKERS, installed
from tests.frameworks.rq_driver import RqDriver
from tests.frameworks.sidekiq_driver import SidekiqDriver

_NAME = re.compile(rb"(?:ours|other)-\d+")
# In one step, or a task that moved meanwhile would be seen twice or not at all.
_READ_ALL = """
local read = {string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'},
  list = {'LRANGE', 0, -1}, zset = {'ZRANGE', 0, -1}}
local all = {}
for db = 0, 1 do
  redis.call('SELECT', db)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local how = read[redis.call('TYPE', key).ok]
    if how then all[#all + 1] = {key, redis.call(how[1], key, unpack(how, 2))} end
  end
end
return all"""


class Event(NamedTuple):
    at: float
    name: str
    what: str


def _pairs(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))


def read_keys(client):
    return {key.decode(): value for key, value in client.eval(_READ_ALL, 0)}


class Scripted:
    """Mixed into a driver. `forgets`: it is set to keep as little record as it can."""

    waiting_key: str
    places = {}  # by a pattern of their keys; `delayed` is both scheduled and retrying

    def __init__(self, folder, url, *, forgets=False, **options):
        super().__init__(folder, url, **options)
        self.forgets, self.workers = forgets, []

    def commands(self, at_once):
        """Of workers that together run this many tasks at a time."""
        raise NotImplementedError

    def add(self, names, script, delay=None):
        self.enqueue(names, script, delay=delay)

    def purge(self):
        """Empties the queue in the framework's own way."""
        raise NotImplementedError

    def start_workers(self, at_once):
        log = self.folder / "worker.log"
        self.workers += [Child(each, log, self.env) for each in self.commands(at_once)]

    def stop_workers(self):
        """They finish what they are running, and hand back the rest."""
        for each in self.workers:
            each.process.terminate()
        for each in self.workers:
            each.process.wait(90)
        self.kill_workers()

    def kill_workers(self):
        while self.workers:
            self.workers.pop().kill()

    def close(self):
        self.kill_workers()
        super().close()

    def ledger(self):
        path = self.folder / "ledger"
        lines = path.read_text().split("\n")[:-1] if path.exists() else ()
        return [Event(float(at), name, what) for at, name, what in map(str.split, lines)]

    def stock(self):
        return self.stock_in(read_keys(self.client))

    @classmethod
    def stock_in(cls, keys):
        """The name and place of each task that could still be run."""
        named = ((_NAME.search(body or b""), place) for body, place in cls.bodies(keys))
        return [(name[0].decode(), place) for name, place in named if name]

    @classmethod
    def bodies(cls, keys):
        for key, members in keys.items():
            for pattern, place in cls.places.items():
                if re.fullmatch(pattern, key):
                    yield from ((cls.body(keys, key, each), place) for each in members)

    @staticmethod
    def body(keys, key, member):
        return member


class Rq(Scripted, RqDriver):
    task, waiting_key = "scripted.work", "rq:queue:mail"
    places = {
        "rq:queue:mail": "waiting",
        "rq:wip:mail|rq:queue:mail:intermediate": "active",
        "rq:scheduled:mail": "delayed",
        "rq:failed:mail": "failed",
    }

    def commands(self, at_once):
        return [[installed("rq"), "worker", "--url", self.url, "-s", self.queue]] * min(at_once, 2)

    def add(self, names, script, delay=None):
        self.enqueue(names, script, delay=delay, **{"result_ttl": 0} if self.forgets else {})

    def purge(self):
        rq.Queue(self.queue, connection=self.client).empty()

    @staticmethod
    def body(keys, key, member):
        id_ = member.decode().partition(":")[0]
        return _pairs(keys.get(f"rq:job:{id_}", ())).get(b"description")


class BullMq(Scripted, BullMqDriver):
    waiting_key = "bull:mail:wait"
    places = {
        "bull:mail:wait": "waiting",
        "bull:mail:active": "active",
        "bull:mail:delayed": "delayed",
        "bull:mail:failed": "failed",
    }

    def commands(self, at_once):
        return [["node", str(WORKERS / "scripted.js"), str(at_once)]]

    def add(self, names, script, delay=None):
        options = {"removeOnComplete": self.forgets, "removeOnFail": self.forgets and bool(delay)}
        self.enqueue(names, script, delay=delay, attempts=9, backoff={"type": "own"}, **options)

    def purge(self):
        self.js("await queue.drain()")

    @staticmethod
    def body(keys, key, member):
        return _pairs(keys.get(f"bull:mail:{member.decode()}", ())).get(b"data")


class Sidekiq(Scripted, SidekiqDriver):
    waiting_key = "queue:mail"
    places = {"queue:mail": "waiting", "schedule|retry": "delayed", "dead": "failed"}

    def commands(self, at_once):
        options = "-q", "urgent", "-q", self.queue, "-c", str(at_once)
        return [["sidekiq", "-r", str(WORKERS / "scripted.rb"), *options]]

    def add(self, names, script, delay=None):
        # A task cannot choose between its retries and the dead set, so its first failure decides.
        retries = re.match(r"\S+:retry", script)
        retry = 9 if retries else False if self.forgets and delay else 0
        self.enqueue(names, script, delay=delay, retry=retry)

    def purge(self):
        self.ruby("Sidekiq::Queue.new('mail').clear")


class Celery(Scripted, CeleryDriver):
    waiting_key = "mail"
    places = {"mail": "waiting"}

    def __init__(self, folder, url, *, forgets=False):
        super().__init__(folder, url, forgets=forgets, worker_send_task_events=not forgets)

    def commands(self, at_once):
        options = "-c", str(at_once), "--without-mingle", "--without-gossip"
        return [[installed("celery"), "-A", "scripted_celery", "worker", *options]]

    def purge(self):
        self.app.control.purge()

    @classmethod
    def bodies(cls, keys):
        yield from super().bodies(keys)
        for body in _pairs(keys.get("unacked", ())).values():
            yield body, "delayed" if json.loads(body)[0]["headers"]["eta"] else "active"
        for key, body in keys.items():
            if key.startswith("celery-task-meta-") and json.loads(body)["status"] == "FAILURE":
                yield body, "failed"


class Dramatiq(Scripted, DramatiqDriver):
    waiting_key = "dramatiq:mail"
    places = {
        "dramatiq:mail": "waiting",
        r"dramatiq:__acks__\..*\.mail": "active",
        r"dramatiq:(__acks__\..*\.)?mail\.DQ": "delayed",
        r"dramatiq:mail\.XQ": "failed",
    }

    def commands(self, at_once):
        return [[installed("dramatiq"), "scripted_dramatiq", "-p", "1", "-t", str(at_once)]]

    def purge(self):
        self.broker.flush(self.queue)

    @staticmethod
    def body(keys, key, member):
        return _pairs(keys.get(f"dramatiq:{key[key.index('mail') :]}.msgs", ())).get(member)


FRAMEWORKS = {each.framework: each for each in (Rq, BullMq, Sidekiq, Celery, Dramatiq)}
