import socket
import threading
from contextlib import suppress


class Proxy:
    """A loopback TCP proxy to a test's own broker, which can go silent or cut connections."""

    def __init__(self, upstream_port):
        self.silent = False  # accept, and pass nothing on
        self.cut_reply_to = None  # pass on the next request that holds these bytes, then hang up
        self._upstream = ("127.0.0.1", upstream_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for each in list(self._sockets):
            self._drop(each)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._drop(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket()
                self._sockets |= {client, server}
                server.connect_ex(self._upstream)
                doomed = threading.Event()
                for ends in ((client, server, doomed, False), (server, client, doomed, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, doomed, is_reply):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65536)) and not (is_reply and doomed.is_set()):
                if not is_reply and self.cut_reply_to and self.cut_reply_to in data:
                    self.cut_reply_to = None
                    doomed.set()
                if not self.silent:
                    sink.sendall(data)
        self._drop(source)
        self._drop(sink)

    def _drop(self, each):
        self._sockets.discard(each)
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
