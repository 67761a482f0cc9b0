"""Queues in every kind of trouble, beside healthy ones that look like them, all at once."""

import itertools
import threading
from contextlib import suppress

from pika.exceptions import AMQPError

KINDS = ("classic", "quorum")
HOUR = 3_600_000
_OVER = threading.Event()  # slow consumers would hold up the closing of their connections


def to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def acknowledge(channel, method, _):
    channel.basic_ack(method.delivery_tag)


def hold(*_):
    pass


def reject(channel, method, _):
    channel.basic_reject(method.delivery_tag, requeue=False)


def hand_back(channel, method, _):
    channel.basic_nack(method.delivery_tag)


def after(seconds, handle):
    return lambda *delivery: _OVER.wait(seconds) or handle(*delivery)


def one_in(count, fail):
    """Fails so many first deliveries, and no redelivery."""
    numbers = itertools.count()
    return lambda channel, method, body: (
        fail if not method.redelivered and next(numbers) % count == 0 else acknowledge
    )(channel, method, body)


def unless_bad(fail):
    return lambda channel, method, body: (fail if body == b"bad" else acknowledge)(
        channel, method, body
    )


def consume(vhost, queue, handle, prefetch=1, **options):
    def on_message(own, method, _, body):
        with suppress(AMQPError):  # the test is over, and its connection closed
            if own.is_open:
                handle(own, method, body)

    channel = vhost.connect().channel()
    channel.basic_qos(prefetch_count=prefetch)
    channel.basic_consume(queue, on_message, **options)
    return channel


class Troubles:
    """A queue's name begins with its type. `produce` is to be called a few times a second."""

    def __init__(self, vhost):
        self.vhost = vhost
        self._producer = vhost.connect().channel()
        self._steady = []
        self._kind = ""
        _OVER.clear()
        for self._kind in KINDS:
            self._failing_consumers()
            self._stuck_consumers()
            self._expiries()
            self._dead_ends()
            self._look_alikes()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _OVER.set()

    def produce(self):
        for exchange, key in self._steady:
            self._producer.basic_publish(exchange, key, b"x")

    def begin_mistakes(self):
        """Those that show only against the time before them."""
        self.vhost.publish("quorum.exhausts", b"bad")
        self._steady.append(("classic.dlx", "othre"))

    def _queue(self, name, arguments=None, *handlers, holds=(), fed=False, prefetch=1):
        name = self._named(name)
        unlimited = {"x-delivery-limit": 10**6} if self._kind == "quorum" else {}
        self.vhost.declare(name, {"x-queue-type": self._kind, **unlimited, **(arguments or {})})
        self.vhost.publish(name, *holds)
        for handle in handlers:
            consume(self.vhost, name, handle, prefetch)
        if fed:
            self._steady.append(("", name))
        return name

    def _named(self, name):
        return f"{self._kind}.{name}"

    def _exchange(self, name, kind="direct", **bound):
        name = self._named(name)
        self.vhost.channel.exchange_declare(name, kind, durable=True)
        for key, queue in bound.items():
            self.vhost.channel.queue_bind(queue, name, key)
        return name

    def _failing_consumers(self):
        many, slowly = [b"x"] * 300, after(2, reject)
        self._queue("loops-alone", None, after(0.2, hand_back), holds=[b"bad"])
        among = unless_bad(after(0.1, hand_back))
        self._queue("loops-among-good", None, among, holds=[b"bad"], fed=True, prefetch=5)
        self._queue("rejects-slowly", None, slowly, holds=many)
        self._queue("two-reject-slowly", None, slowly, slowly, holds=many, prefetch=20)
        self._queue("rejects-at-once", None, reject, fed=True)
        self._queue("rejects-to-dlq", to(self._queue("rejects.dlq")), reject, fed=True)
        if self._kind == "quorum":
            again = unless_bad(lambda own, method, _: own.basic_reject(method.delivery_tag))
            self._queue("exhausts", {"x-delivery-limit": 5}, again)

    def _stuck_consumers(self):
        some = [b"x"] * 3
        self._queue("stuck-beside-failing", None, hold, reject, holds=some, fed=True)
        self._queue("stuck-active", {"x-single-active-consumer": True}, hold, hold, holds=some)
        self._queue("stuck-past-ttl", {"x-message-ttl": 3000}, hold, holds=[b"x"])
        self._queue("stuck-taking-all", None, hold, fed=True, prefetch=0)
        slowly = after(1, acknowledge)
        self._queue("one-slow", {"x-single-active-consumer": True}, slowly, slowly, fed=True)
        if self._kind == "quorum":
            self._queue("stuck-on-last", {"x-delivery-limit": 0}, hold, holds=some)
        else:
            consume(self.vhost, self._queue("exclusive-slow", fed=True), slowly, exclusive=True)
            self.vhost.declare("classic.stuck-auto-delete", auto_delete=True)
            self.vhost.publish("classic.stuck-auto-delete", *some)
            consume(self.vhost, "classic.stuck-auto-delete", hold)

    def _expiries(self):
        self._queue("expires", {"x-message-ttl": 1000}, fed=True)
        self._queue("will-be-deleted", {"x-expires": 600_000}, fed=True)
        self._queue("pushes-out", {"x-max-length-bytes": 5}, fed=True)
        self._queue("overflows", {"x-max-length": 2, **to(self._queue("overflow.dlq"))}, fed=True)
        for name, ttl in (("parked", HOUR), ("unread.dlq", 60_000)):
            self._queue(
                f"to-{name}-work", {"x-message-ttl": ttl, **to(self._queue(name))}, holds=[b"x"]
            )

    def _dead_ends(self):
        delay = {"x-message-ttl": 1000}
        work = self._queue("behind-other-key", None, acknowledge, fed=True)
        through = {"x-dead-letter-exchange": self._exchange("dlx", other=work)}
        self._queue("delay-vanishes", delay | through, fed=True)
        self._queue("delay-unused", delay | through)
        self._queue("delay-cycle", delay | {"x-dead-letter-exchange": ""})
        if self._kind == "quorum":
            safely = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
            self._queue("jammed", delay | through | safely, holds=[b"x"] * 40)

    def _look_alikes(self):
        self._queue("ok-flaky", None, after(0.02, one_in(5, hand_back)), fed=True, prefetch=5)
        self._queue("ok-rejects-a-few", None, one_in(12, reject), fed=True)
        self._queue("ok-latest", {"x-max-length": 1}, fed=True)
        self._queue("ok.DQ", None, hold, holds=[b"x"])
        work = self._queue("ok-work", None, acknowledge, fed=True)
        name = self._named("ok-delay")
        onward = {"x-dead-letter-exchange": self._exchange("ok-dlx", **{name: work})}
        self._queue("ok-delay", {"x-message-ttl": 3000, **onward}, fed=True)
        retry = self._queue("ok-retry", {"x-message-ttl": 1000, "x-dead-letter-exchange": ""})
        onward = {"x-dead-letter-exchange": self._exchange("ok-retries", "fanout", any=retry)}
        self._queue("ok-retried", onward, one_in(12, reject), fed=True)
        self._steady.append((self._exchange("ok-broadcast", "fanout"), ""))
