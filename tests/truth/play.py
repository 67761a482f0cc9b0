"""Plays one scenario as an operator would, through the API, and records what was said."""

import itertools
import json
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from dashboard.demo.clients import redis_client
from dashboard.demo.servers import RedisServer
from tests.support.deck import Deck, risks
from tests.support.rabbit import Vhost
from tests.truth.consumer import Consumer
from tests.truth.ledger import BAD, GOOD, WAITING, Ledger, Threads
from tests.truth.on_rabbitmq import RabbitQueues
from tests.truth.on_redis import Lists, Streams
from tests.truth.scenario import BACKLOG, Scenario

PATIENCE = 150  # seconds; only a product that never answers should use them up


@dataclass
class Record:
    scenario: Scenario
    ledger: Ledger = field(default_factory=Ledger)
    names: dict = field(default_factory=dict)  # of the queues, by place
    failure_place: str | None = None
    refusal: dict | None = None
    plan: dict | None = None
    consumer_was_visible: bool = False
    continued: bool = False
    reports: list = field(default_factory=list)  # (when, job), each time that the job changed
    other_jobs: list = field(default_factory=list)  # the discard before it, or the restore after
    found: list = field(default_factory=list)
    kept: int = 0  # in the trash, as reported
    trash: list = field(default_factory=list)  # the numbers that restoring brought out of it
    restore_risks: list = field(default_factory=list)

    @property
    def job(self):
        return self.reports[-1][1] if self.reports else None


def until(condition, what, patience=PATIENCE):
    """Asks seldom, as dozens of scenarios wait at once. With no `what`, it may give up."""
    deadline = time.monotonic() + patience
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert value or not what, f"gave up waiting for {what}"
    return value


def is_settled(job):
    news = job["follow_up"]
    return job["state"] != "running" and (
        not news or (news["state"] != "watching" and news["final"])
    )


def play(record, node):
    scenario = record.scenario
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="truth-")))
        if scenario.family == "rabbitmq":
            vhost = stack.enter_context(Vhost(node))
            queues = stack.enter_context(closing(RabbitQueues(scenario, record.ledger, vhost)))
            url = queues.url()
        else:
            server = stack.enter_context(RedisServer(folder / "redis"))
            kind = Lists if scenario.family == "list" else Streams
            queues = kind(scenario, record.ledger, stack.enter_context(redis_client(server)))
            url = server.url
        record.names, record.failure_place = queues.names, queues.failure_place()
        home = "work" if scenario.action == "restore" else "source"
        queues.arrange(home, [] if scenario.action == "publish" else range(scenario.count))
        settings = {
            "interval": scenario.window / 8,
            "stale_after": scenario.window,
            "queues": queues.rules,
            "trash_mb": 0 if scenario.no_trash else 64,
        }
        deck = stack.enter_context(Deck(folder / "data", [url], **settings))
        threads = Threads()
        stack.callback(threads.stop)
        Operator(record, deck, queues, threads).act()


class Operator:
    def __init__(self, record, deck, queues, threads):
        self.record, self.deck, self.queues, self.threads = record, deck, queues, threads
        self.scenario, self.ledger = record.scenario, record.ledger
        self._visible_until = 0

    def act(self):
        scenario, record = self.scenario, self.record
        if scenario.action == "restore":
            record.other_jobs.append(self._do(self._selecting("discard", "work")))
        self._start_consumer()
        request = self._request()
        # Without a search, a plan would take in the other failures that came before it.
        early = scenario.around != "failures" or scenario.matching
        if early:
            self._surround()
        plan = self._plan(request, may_be_refused=scenario.is_limited)
        if not early:
            self._surround()
        if plan:
            record.plan = plan
            self._follow(self.deck.start(plan))
        if scenario.action == "discard":
            record.other_jobs.append(self._do({"action": "restore", "job": record.job["id"]}))
        self.threads.stop()
        self._take_stock()

    def _listed(self, place, **figures):
        def find():
            for queue in self.deck.listing()["queues"]:
                if queue["name"] == self.queues.names[place] and not queue["stale"]:
                    return queue if figures.items() <= queue.items() else None
            return None

        return until(find, f"{place} to be listed with {figures}")

    def _start_consumer(self):
        """Lets Queuedeck see the sign of a consumer that each kind of queue has, or none."""
        scenario = self.scenario
        if scenario.consumer == "absent":
            if scenario.family == "stream":
                until(lambda: self.queues.is_unread_for(scenario.window + 1), "the group to idle")
            return
        consumer = Consumer(scenario, self.ledger, self.threads.stopping)
        for worker in range(scenario.workers):
            self.threads.start(consumer.work, self.queues.inbox, f"worker-{worker}")
        if scenario.queue == "stream-groups":
            self.threads.start(self.queues.audit, self.threads.stopping)
        if scenario.family == "rabbitmq":
            consumer.may_start.set()
            self._listed("work", consumers=scenario.workers)
            self._visible_until = float("inf")
            return
        first = range(GOOD + 1, GOOD + 7)
        self._produce("work", first)
        self._listed("work", ready=len(first))
        self._visible_until = time.monotonic() + 0.75 * scenario.window
        consumer.may_start.set()
        self._listed("work", ready=0)

    def _produce(self, place, numbers):
        for number in self.queues.put(place, numbers):
            self.ledger.write(number, "produced")

    def _surround(self):
        around, place = self.scenario.around, "work"
        if around == "backlog":
            self._produce(place, range(WAITING, WAITING + BACKLOG))
        if around == "failures" and not self.scenario.pending:
            # Other queues' consumers may share the place where the job's messages lie.
            self.threads.start(self._keep_producing, "source", BAD + 5000, 1.0)
        if around == "failures":
            self.threads.start(self._keep_producing, place, BAD, 0.5)
        if around == "traffic":
            self.threads.start(self._keep_producing, place, GOOD + 100, 0.2)

    def _keep_producing(self, place, first, pause):
        for number in itertools.count(first):
            self._produce(place, [number])
            if self.threads.stopping.wait(pause):
                return

    def _selecting(self, action, place="source"):
        figure = "in_flight" if self.scenario.pending else "length"
        several = self.scenario.queue == "stream-groups" and self.scenario.pending
        queue = self._listed(place, **{} if several else {figure: self.scenario.count})
        return {"action": action, "queue": queue["id"], **self.queues.selector}

    def _request(self):
        scenario, queues = self.scenario, self.queues
        match scenario.action:
            case "publish":
                self._listed("work")
                lines = "\n".join(map(queues.line, range(scenario.count)))
                return {"action": "publish", "queue": queues.address("work"), "lines": lines}
            case "restore":
                return {"action": "restore", "job": self.record.other_jobs[0]["id"]}
            case "claim":
                return self._selecting("claim") | {"to_consumer": "worker-0"}
            case "discard":
                return self._selecting("discard")
            case "rotate":
                return self._selecting("rotate") | {"match": "ours"}
        return self._replay()

    def _replay(self):
        scenario = self.scenario
        request = self._selecting("requeue")
        if not scenario.pending:
            request["to"] = "origin" if scenario.to_origin else self._listed("work")["id"]
        if scenario.action == "reset":
            request["reset"] = {"retry": 0}
        if scenario.action == "edit":
            (shown,) = self.deck.browse({"id": request["queue"]}, **self.queues.selector)
            edited = json.loads(shown["text"]) | {"retry": "0"}
            request |= {"ids": [shown["id"]], "body": json.dumps(edited)}
        if scenario.matching:
            request["match"] = "ours"
        if scenario.operator == "no-trial":
            request["trial"] = False
        elif scenario.consumer == "fails-after-trial":
            request["rate"] = 8  # so that there is still something to stop when failures begin
        return request

    def _plan(self, request, may_be_refused=False):
        status, answer = self.deck.call("POST", "/plans", request)
        if status == 409 and may_be_refused:
            self.record.refusal = answer
            return None
        assert status == 200, f"{request['action']} was refused: {answer}"
        return answer

    def _do(self, request):
        job = self.deck.start(self._plan(request))
        return until(lambda: is_settled(now := self.deck.job(job)) and now, "a job to settle")

    def _follow(self, job):
        record, scenario = self.record, self.scenario
        record.consumer_was_visible = time.monotonic() < self._visible_until

        def look():
            now = self.deck.job(job)
            if now != record.job:
                record.reports.append((time.monotonic(), now))
            if now["waiting_for"] and scenario.operator == "continues" and not record.continued:
                record.continued = self.deck.call("POST", f"/jobs/{job['id']}/continue")[0] == 200
            return now

        until(lambda: look()["state"] != "running", "the job to end")
        if scenario.by in ("trimmed", "deleted"):
            self.queues.remove()
        until(lambda: is_settled(look()), "the follow-up to end")

    def _take_stock(self):
        """Counts the queues; then learns what the trash holds by restoring it."""
        record = self.record
        jobs = [self.deck.job(each) for each in (*record.other_jobs, record.job) if each]
        record.kept = sum(each["kept"] for each in jobs)

        def all_have_landed():
            record.found += self.queues.take_stock()
            known = self.ledger.numbers("finished", "dropped", "removed")
            known |= {each.number for each in record.found}
            return self._existing() <= known

        # A dead letter is in no queue for a moment, and so is what a closed consumer held.
        expects_all = not (self.scenario.destroys or record.refusal)
        until(all_have_landed, None, 20 if expects_all else 2)
        for job in jobs:
            if self.deck.job(job)["kept"]:
                plan = self._plan({"action": "restore", "job": job["id"]})
                record.restore_risks += risks(plan)
                self._restore(plan)

    def _restore(self, plan):
        job = self.deck.start(plan)
        until(lambda: self.deck.job(job)["state"] != "running", "the last restore to end")
        self.record.trash += [each.number for each in self.queues.take_stock()]

    def _existing(self):
        sent = self.record.job["done"] if self.record.job else 0
        ours = sent if self.scenario.action == "publish" else self.scenario.count
        return set(range(ours)) | self.ledger.numbers("produced")
