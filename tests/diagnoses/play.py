"""Plays a fleet of scenarios, with one Queuedeck for each broker."""

import json
import logging
import multiprocessing
import tempfile
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.diagnoses.clock import SteppedClock
from tests.diagnoses.incidents import INCIDENTS
from tests.diagnoses.ledger import Told
from tests.diagnoses.lockstep import SteppedDeck
from tests.diagnoses.look_alikes import LOOK_ALIKES, QUEUES
from tests.diagnoses.on_rabbitmq import RabbitMQ
from tests.diagnoses.on_redis import Redis
from tests.diagnoses.worker import STEP

SECONDS = 960
_LAST_DELIVERY_SECONDS = 10


def scenario(number):
    """Its script and kind of queue. Odd numbers are incidents, and even ones look-alikes."""
    table = INCIDENTS if number % 2 else LOOK_ALIKES
    return table[number // 2 % len(table)]


def play(seed, numbers):
    """The record of each scenario. The two brokers' fleets run side by side."""
    on_rabbitmq = [number for number in numbers if scenario(number)[1] in QUEUES]
    fleets = {RabbitMQ: on_rabbitmq, Redis: [each for each in numbers if each not in on_rabbitmq]}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(play_fleet, seed, *each) for each in fleets.items() if each[1]]
        return sorted((r for run in runs for r in run.result()), key=lambda each: each.number)


def play_fleet(seed, broker_type, numbers):
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="diagnoses-")))
        clock = SteppedClock(folder)
        broker = stack.enter_context(broker_type.started(folder / "broker", clock))
        scenes = []
        with clock.running():
            for number in numbers:
                script, kind = scenario(number)
                scenes.append(scene := kind(seed, number, script, broker))
                next(scene.script)
                scene.create()
            broker.exchange()
        webhook, notifications = stack.enter_context(_webhook())
        settings = {
            "queues": [{"match": each.name, **each.limits} for each in scenes if each.limits],
            "alerts": {"webhooks": [webhook]},
        }
        deck = stack.enter_context(SteppedDeck(folder / "data", broker.url, clock, **settings))
        told = _run(scenes, broker, deck, clock)
        for _ in range(_LAST_DELIVERY_SECONDS):
            clock.step_to(clock.now() + 1)
            deck.catch_up()
    for scene in scenes:
        if scene.record.number % 2 and not (scene.record.problem or scene.record.error):
            scene.record.error = "The script never began its incident."
    for notification in notifications:
        for change in ("opened", "worsened", "cleared"):
            for notice in notification.get(change, ()):
                told[notice["id"]].notices.append(change)
    return [each.record for each in scenes]


def _run(scenes, broker, deck, clock):
    by_prefix = {each.name.partition(".")[0]: each for each in scenes}
    start, told = clock.now(), {}
    for scene in scenes:
        scene.deck = deck
    for second in range(0, SECONDS, STEP):
        clock.step_to(start + second)
        for scene in scenes:
            scene.now = second
            scene.produce()
        busy = scenes
        while busy:
            for scene in busy:
                scene.work()
            busy = broker.exchange()
        for scene in scenes:
            _direct(scene)
        broker.exchange()
        deck.poll()
        for each in deck.incidents:
            if each["id"] not in told:
                scene = by_prefix.get(each["subject"].partition(".")[0])
                assert scene, f"An incident that no scenario explains: {each['summary']}"
                opening = each["subject"], each["cause"], each["summary"], second
                told[each["id"]] = Told(*opening)
                scene.record.told.append(told[each["id"]])
            if each["ending"] and not (one := told[each["id"]]).ending:
                one.ended_at, one.ending, one.outcome = second, each["ending"], each["outcome"]
    return told


def _direct(scene):
    try:
        next(scene.script, None)
    except AssertionError:
        scene.record.error = traceback.format_exc()


@contextmanager
def _webhook():
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", notifications
        finally:
            server.shutdown()
