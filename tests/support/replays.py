"""Dead letters in `dead`, and a queue `work` with a scripted consumer to replay them to."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import wait_for

_TO = "x-dead-letter-exchange", "x-dead-letter-routing-key"
PATHS = {
    "none": (),
    "unbound": ("dlx", "nothing"),
    "source": ("dlx", "dead"),
    "other": ("dlx", "parked"),
    "retry": ("dlx", "retry"),
    "default": ("", "parked"),
}


def rejecting(_, after=0):
    time.sleep(after)
    return False


class Replay:
    def __init__(self, vhost, deck):
        self.vhost, self.deck, self.finished = vhost, deck, []
        self._workers = ThreadPoolExecutor(5)
        self._count = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._workers.shutdown(cancel_futures=True)

    def declare(self, path, handle, count=200, arguments=None, prefetch=1):
        """`handle` gives True to acknowledge a body, False to reject it, and None to hold it."""
        vhost, self._count = self.vhost, count
        vhost.declare("work", dict(zip(_TO, PATHS[path], strict=False)) | (arguments or {}))
        vhost.declare("retry", {"x-message-ttl": 3000, _TO[0]: "", _TO[1]: "work"})
        vhost.declare("dead")
        vhost.declare("parked")
        if path != "none":
            vhost.channel.exchange_declare("dlx", "direct")
            for name in {"dead", PATHS[path][1]} - {"nothing"}:
                vhost.channel.queue_bind(name, "dlx", name)
        died = {"x-death": [{"queue": "work", "reason": "rejected", "routing-keys": ["work"]}]}
        vhost.publish("dead", *(b"%d" % n for n in range(count)), headers=died)
        wait_for(lambda: vhost.depth("dead") == count)
        if handle:
            self._consume(handle, prefetch)

    def plan(self, **fields):
        return self.deck.plan("requeue", self.deck.queue("dead"), to="origin", **fields)

    def pause(self, seconds):
        time.sleep(seconds)
        return True

    def _consume(self, handle, prefetch):
        def settle(channel, tag, body):
            if verdict := handle(body):
                self.finished.append(body)
                channel.basic_ack(tag)
            elif verdict is not None:
                channel.basic_reject(tag, requeue=False)

        def receive(channel, method, _, body):
            self._workers.submit(settle, channel, method.delivery_tag, body)

        channel = self.vhost.connect().channel()
        channel.basic_qos(prefetch_count=prefetch)
        channel.basic_consume("work", receive)
