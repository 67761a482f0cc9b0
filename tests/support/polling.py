"""A Redis broker that is polled by hand, so that a test knows what happened between two polls."""

import msgspec

from dashboard.brokers.redis.broker import RedisBroker
from dashboard.model.settings import Settings
from tests.support.clock import SkippingClock


class Polled:
    def __init__(self, url, memory, **options):
        self.clock = SkippingClock()
        settings = msgspec.convert({"brokers": {"main": {"url": url}}, **options}, Settings)
        self.broker = RedisBroker("main", settings, memory, self.clock)

    def poll(self, after=2):
        """The queues by name, that many seconds later."""
        self.clock.skip(after)
        self.reading = self.broker.poll()
        return {queue.name: queue for queue in self.reading.queues.values()}

    def figures(self, name, after=2):
        return self.poll(after)[name].figures

    def close(self):
        self.broker.close()


def later(deck, clock, seconds, step=20):
    """Lets that much time pass for a running Queuedeck, with a poll after each step."""
    for _ in range(seconds // step):
        clock.skip(step)
        deck.polls(1)
    deck.polls(1)
