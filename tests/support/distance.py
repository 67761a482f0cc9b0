"""A broker some way off: a loopback proxy that delays every byte, and counts round trips."""

import queue
import socket
import threading
import time
from contextlib import suppress

_CHUNK = 256 * 1024
_CHUNKS_IN_FLIGHT = 64  # each way, so that a peer which stops reading stops the sender too


class Waits:
    """How often a program had to wait: it sent after an answer, on any of several connections."""

    def __init__(self):
        self.count = 0
        self._is_answered = True
        self._lock = threading.Lock()

    def note_request(self):
        with self._lock:
            self.count += self._is_answered
            self._is_answered = False

    def note_answer(self):
        self._is_answered = True

    def during(self, work):
        before = self.count
        work()
        return self.count - before


class DistantProxy:
    """Each byte arrives `delay` seconds after it was sent, however many others are on the way.

    `round_trips` counts the times that a client sent on a connection after it had been answered,
    or for the first time. A test needs only enough delay to keep one pipeline's requests ahead of
    their first reply. `delay` may be changed at any time. In `waits`, which several proxies may
    share, round trips that are made side by side count once.
    """

    def __init__(self, upstream_port, delay=0.04, waits=None):
        self.delay = delay
        self.waits = waits or Waits()
        self._by_connection = []
        self._upstream = ("127.0.0.1", upstream_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = {self._listener}
        self.port = self._listener.getsockname()[1]
        _start(self._accept)

    @property
    def round_trips(self):
        return sum(each.count for each in self._by_connection)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._drop(*self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket()
                self._sockets |= {client, server}
                server.connect_ex(self._upstream)
                self._by_connection.append(own := Waits())
                self._carry(client, server, asking=(own, self.waits))
                self._carry(server, client, answered=(own, self.waits))

    def _carry(self, source, sink, asking=(), answered=()):
        under_way = queue.Queue(_CHUNKS_IN_FLIGHT)

        def read():
            with suppress(OSError):
                while data := source.recv(_CHUNK):
                    for each in asking:
                        each.note_request()
                    under_way.put((time.monotonic() + self.delay, data))
            under_way.put(None)

        def write():
            with suppress(OSError):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for due, data in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                for each in answered:
                    each.note_answer()
                with suppress(OSError):  # the other direction finds that it is closed
                    sink.sendall(data)
            self._drop(source, sink)

        _start(read)
        _start(write)

    def _drop(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


def _start(work):
    threading.Thread(target=work, daemon=True).start()
