"""Plays one scenario as an operator would, through the API, and records what was said."""

import itertools
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from dashboard.demo.servers import RedisServer
from tests.frameworks.scripted import FRAMEWORKS
from tests.support.deck import Deck
from tests.truth.ledger import Threads
from tests.truth.play import is_settled, until
from tests.truth.tasks.scenario import Scenario

WINDOW = 8
_OTHERS = {
    "traffic": ("0.02:ok",),
    "failures": ("0:fail", "0:retry:0 0:ok", "0.05:ok", "0:retry:3600"),
}


@dataclass
class Record:
    scenario: Scenario
    began_at: float = 0  # once the tasks were in their state
    plan: dict | None = None
    reports: list = field(default_factory=list)  # (when, job), each time that the job changed
    restore: dict | None = None
    others: set = field(default_factory=set)
    ledger: list = field(default_factory=list)
    kills: list = field(default_factory=list)  # when workers were killed
    before_purge: list = field(default_factory=list)  # this and the next two are (name, place)
    after_discard: list = field(default_factory=list)
    found: list = field(default_factory=list)
    miscounted: str | None = None

    @property
    def job(self):
        return self.reports[-1][1] if self.reports else None


def play(record):
    scenario = record.scenario
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="truth-")))
        url = stack.enter_context(RedisServer(folder / "redis")).url
        driver = FRAMEWORKS[scenario.framework](folder, url, forgets=scenario.forgets)
        stack.enter_context(closing(driver))
        stack.callback(lambda: record.ledger.extend(driver.ledger()))
        deck = stack.enter_context(Deck(folder / "data", [url], interval=1, stale_after=WINDOW))
        threads = Threads()
        stack.callback(threads.stop)
        Operator(record, deck, driver, threads).act()


class Operator:
    def __init__(self, record, deck, driver, threads):
        self.record, self.deck, self.driver, self.threads = record, deck, driver, threads
        self.scenario = record.scenario
        self._numbers, self._producing = itertools.count(), threading.Lock()

    def act(self):
        scenario, record = self.scenario, self.record
        self._arrange()
        state = "scheduled" if scenario.state == "due" else scenario.state
        request = {"state": state, "match": "ours-"}
        request |= {"trial": scenario.trial} if scenario.action == "retry" else {}
        record.plan = until(lambda: self._plan(request), "a plan", 40)
        self._surround()
        self._follow(self.deck.start(record.plan))
        if scenario.action == "discard":
            record.after_discard = self.driver.stock()
            if record.job["kept"]:
                record.restore = self.deck.do("restore", job=record.job["id"])
        self.threads.stop()
        self._take_stock()

    def _add_others(self, count, script):
        with self._producing:
            names = [f"other-{next(self._numbers)}" for _ in range(count)]
            self.driver.add(names, script)
        self.record.others.update(names)
        return names

    def _have(self, what, names):
        return {e.name for e in self.driver.ledger() if e.what == what} >= set(names)

    def _arrange(self):
        scenario, driver = self.scenario, self.driver
        first = self._add_others(1, "0:ok")
        self.deck.queue(driver.queue)  # now, as an empty queue may have no key to be found by
        driver.start_workers(scenario.at_once)
        until(lambda: self._have("ok", first), "a worker to start")
        if scenario.first_steps:
            self._add_ours()
            place = "failed" if scenario.state == "failed" else "delayed"
            until(lambda: self._places()[place] == scenario.count, "the tasks to fail")
        until(lambda: not self._places()["active"], "the workers to rest")
        # Dramatiq's workers take all delayed tasks as they start, and those cannot be changed.
        is_held = scenario.framework == "Dramatiq" and scenario.state in ("scheduled", "retrying")
        if scenario.workers == "late":
            driver.stop_workers()
        if is_held or not scenario.has_workers:
            driver.kill_workers()
        if is_held:
            driver.release_tasks()
        self.record.began_at = time.time()
        if not scenario.first_steps:
            self._add_ours()

    def _add_ours(self):
        scenario = self.scenario
        for number, (name, script) in enumerate(scenario.scripts().items()):
            delay = {"scheduled": 3600, "due": 1 + number % 4}.get(scenario.state)
            self.driver.add([name], script, delay)

    def _places(self):
        return Counter(place for _, place in self.driver.stock())

    def _plan(self, request):
        """Queuedeck may need a poll or two to see them all."""
        scenario = self.scenario
        status, plan = self.deck.ask(scenario.action, self.deck.queue(self.driver.queue), **request)
        is_moving = scenario.state in ("due", "waiting")
        return status == 200 and (is_moving or plan["count"] == scenario.count) and plan

    def _surround(self):
        scenario = self.scenario
        if scenario.workers in ("purged", "list-deleted") and self.driver.workers:
            # Enough to fill what the workers fetch ahead, too.
            self._add_others(scenario.at_once, "4:ok")
            self._add_others(4 * scenario.at_once + 2, "0:ok")
        if scenario.around == "backlog":
            self._add_others(15, "0.1:ok")
        if scenario.around == "urgent-queue":  # which Sidekiq's workers serve first
            self.driver.enqueue([f"urgent-{n}" for n in range(400)], "0.01:ok", queue="urgent")
        if scenario.around == "busy-server":
            self.threads.start(self._use_other_lists)
        if scripts := _OTHERS.get(scenario.around):
            self.threads.start(self._keep_producing, scripts)

    def _use_other_lists(self):
        """Which drowns this queue in the server's counts of commands."""
        while not self.threads.stopping.wait(0.02):
            with self.driver.client.pipeline() as batch:
                for _ in range(10):
                    batch.rpush("elsewhere", 1).lpop("elsewhere").delete("cached")
                batch.execute()

    def _keep_producing(self, scripts):
        for script in itertools.cycle(scripts):
            self._add_others(1, script)
            if self.threads.stopping.wait(0.4):
                return

    def _follow(self, job):
        record, scenario, driver = self.record, self.scenario, self.driver

        def look():
            now = self.deck.job(job)
            if now != record.job:
                record.reports.append((time.time(), now))
            return now

        until(lambda: look()["done"] or record.job["state"] != "running", "the job to begin")
        if scenario.is_purged:
            until(lambda: look()["state"] != "running", "the job to end")
            time.sleep(scenario.purge_after)
            self._purge()
        elif scenario.workers != "absent" and not driver.workers:
            driver.start_workers(scenario.at_once)
        if ending := {"killed": self._kill_workers, "restarted": driver.stop_workers}.get(
            scenario.workers
        ):
            until(lambda: look() and self._is_in_mid_task(), None, 15)
            ending()
            driver.start_workers(scenario.at_once)
        until(lambda: is_settled(look()), "the follow-up to end")

    def _is_in_mid_task(self):
        last = {each.name: each.what for each in self.driver.ledger()}
        return any(name.startswith("ours") and what == "took" for name, what in last.items())

    def _kill_workers(self):
        self.driver.kill_workers()
        self.record.kills.append(time.time())

    def _purge(self):
        driver = self.driver
        with self._producing:
            self.record.before_purge = driver.stock()
            if self.scenario.workers == "list-deleted":
                driver.client.delete(driver.waiting_key)
            else:
                driver.purge()

    def _take_stock(self):
        def is_at_rest():
            ledger, places = self.driver.ledger(), self._places()
            is_alive = any(each.process.poll() is None for each in self.driver.workers)
            last = {each.name: each for each in ledger}.values()
            # RQ's child process outlives a kill, and would end its task after the count.
            is_quiet = all(time.time() - e.at > (5 if e.what == "took" else 1) for e in last)
            return is_quiet and not (is_alive and places["waiting"])

        until(is_at_rest, None, 30)
        until(self._counts_agree, None, 20)
        self._kill_workers()
        self.record.found = self.driver.stock()

    def _counts_agree(self):
        states, places = self.deck.queue(self.driver.queue)["states"], self._places()
        said = {name: states[name] for name in ("waiting", "failed")}
        if None not in (delayed := (states["scheduled"], states["retrying"])):
            said["delayed"] = sum(delayed)
        agree = all(count in (None, places[place]) for place, count in said.items())
        self.record.miscounted = None if agree else f"{states}, but Redis has {dict(places)}"
        return agree
