"""One scenario's queue, with its producer and consumers. A script is a generator that directs
them, and yields whenever it waits for the next step."""

import json
import math
import random

from tests.diagnoses.ledger import Problem, Record, Settled
from tests.diagnoses.worker import GROUP, STEP, Message, Worker

_LONGEST_ORDINARY_TASK = 45


class Scene:
    """A subclass for each kind of queue speaks to the broker."""

    kind = ""
    shows_holders = True  # the broker knows who holds a message

    def __init__(self, seed, number, script, broker):
        self.random = random.Random(f"{seed} {number} script")
        self._traffic = random.Random(f"{seed} {number} traffic")
        self.record = Record(number, script.__name__.replace("_", " "), self.kind)
        self.broker, self.deck = broker, None
        self.name = f"s{number}.orders"
        self.now = 0.0
        self.limits = {}  # for its [[queues]] settings
        self.rate, self.task_seconds, self.is_noisy = 0.0, 0.0, True
        self.long_tasks = 0.0  # their share
        self.fails = lambda message: False
        self.retries_failures = False  # otherwise they are dead-lettered
        self.workers: list[Worker] = []
        self.sent: list[Message] = []
        self.unsettled: set[int] = set()
        self.dead: set[int] = set()
        self._hired, self._until_next = 0, 1.0
        self.script = script(self)

    # What a subclass supplies.

    def create(self):
        """Called once the script has drawn its settings."""

    def publish(self, messages):
        raise NotImplementedError

    def settle_with_broker(self, worker, delivery, has_failed):
        raise NotImplementedError

    def fetch(self, worker):
        """Ask for messages, where consumers have to ask."""

    def connect(self, worker):
        pass

    def disconnect(self, worker):
        pass

    # What a script does.

    @property
    def subject(self):
        return self.name

    @property
    def team(self):
        return [each for each in self.workers if each.group == GROUP]

    @property
    def held(self):
        return {each.message.number for worker in self.team for each in worker.holding}

    @property
    def waiting(self):
        return self.unsettled - self.held - self.dead

    def between(self, low, high):
        """Evenly by ratio, so that small values are as common as large ones."""
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def note(self, text):
        self.record.story.append((self.now, text))

    def wait(self, least, most=None):
        end = self.now + self.random.uniform(least, most or least)
        yield from self.until(lambda: self.now >= end)

    def until(self, condition):
        while not condition():
            yield

    def hire(self, name=None, **habits):
        self._hired += 1
        worker = Worker(name or f"worker-{self._hired}", free_at=self.now, **habits)
        self.workers.append(worker)
        self.connect(worker)
        return worker

    def kill(self, *workers):
        for worker in workers:
            self.workers.remove(worker)
            self.disconnect(worker)

    def retire(self, *workers):
        """Each takes no more, finishes what it holds, and goes."""
        for worker in workers:
            worker.is_leaving = True
        yield from self.until(lambda: not any(each.holding for each in workers))
        self.kill(*workers)

    def send(self, count):
        self.publish([self._new_message(self.now) for _ in range(count)])

    def begin(self, cause, subject=None):
        self.note(f"{cause} begins")
        self.record.problem = Problem(subject or self.subject, cause, self.now)
        return self.record.problem

    def settle(self, numbers, fate):
        for number in self.unsettled.intersection(numbers):
            self.unsettled.remove(number)
            self.record.fates[number] = Settled(fate, self.now)

    # What each step does.

    def produce(self):
        """The messages of the step that has just passed."""
        messages, left = [], self.rate * STEP
        while self._until_next <= left:
            left -= self._until_next
            messages.append(self._new_message(self.now - left / self.rate))
            self._until_next = self._traffic.expovariate(1) if self.is_noisy else 1
        self._until_next -= left
        if messages:
            self.publish(messages)

    def work(self):
        for worker in self.workers:
            for delivery in worker.work_until(self.now):
                is_ours, message = worker.group == GROUP, delivery.message
                has_failed = is_ours and self.fails(message)
                self.settle_with_broker(worker, delivery, has_failed)
                if is_ours and not has_failed:
                    self.settle([message.number], "finished")
                elif has_failed and not self.retries_failures:
                    self.dead.add(message.number)
            self.fetch(worker)

    def message_in(self, body):
        message = self.sent[json.loads(body)["number"]]
        self.dead.discard(message.number)
        return message

    def _new_message(self, at):
        draw = self._traffic
        spread = draw.expovariate(1) if self.is_noisy else draw.uniform(0.8, 1.2)
        seconds = min(self.task_seconds * spread, _LONGEST_ORDINARY_TASK)
        if draw.random() < self.long_tasks:
            seconds = draw.uniform(30, 110)
        self.sent.append(Message(len(self.sent), at, seconds, self.name))
        self.unsettled.add(self.sent[-1].number)
        return self.sent[-1]
