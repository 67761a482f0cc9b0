"""AMQP connections driven from the calling thread, with a time limit on every wait.

pika's thread-safe connection hands each delivery and confirm to another thread, and has no time
limit on a publish. Its callback adapter, run in place, has neither cost.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Literal, Self

import pika
from pika import exceptions
from pika.adapters.select_connection import IOLoop

from dashboard.brokers.rabbitmq.connection import Connection, Receive
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused, Unavailable
from dashboard.model.names import to_bytes
from dashboard.model.urls import ENCODING_HINT, host_and_port

REPLY_SECONDS = 15


class ChannelClosed(Refused):
    """The broker refused something, and closed the channel for it."""

    def __init__(self, error: exceptions.ChannelClosed) -> None:
        super().__init__("broker-refused", f"RabbitMQ refused: {error.reply_text.rstrip('.')}.")
        self.reply_code = error.reply_code


class Blocked(Refused):
    """The broker has stopped reading what we publish. It may read it once its alarm is over."""

    def __init__(self, reason: str) -> None:
        """`reason`: the broker's own, such as "low on memory"."""
        alarm = " and ".join(each for each in ("memory", "disk") if each in reason) or "resource"
        detail = f"RabbitMQ has a {alarm} alarm, and blocks all publishers."
        super().__init__("broker-alarm", detail)


@lru_cache(maxsize=256)
def amqp_name(text: str) -> str:
    return to_bytes(text).decode(errors="replace")


class Session:
    def __init__(self, endpoint: Endpoint, vhost: str, *, heartbeat: bool = True) -> None:
        """Heartbeats are sent only during a wait, so turn them off for a session that idles."""
        self._endpoint, self._vhost, self._has_heartbeat = endpoint, vhost, heartbeat
        self._node = endpoint.nodes.in_order()[0]  # fixed once the first connection is open
        self.blocked: Blocked | None = None  # while the broker blocks what we publish
        self._loop = IOLoop()
        self._loop.activate_poller()
        self._connections: dict[str, Connection] = {}
        self._spare: Channel | None = None
        self._lost: BaseException | None = None
        self._is_closed = False
        self.outlives_block = False  # whoever sets this closes the session later

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.outlives_block:
            self.close()

    def channel(self, connection: Literal["reading", "publishing"] = "reading") -> "Channel":
        """Publishing has a connection of its own, as the broker may block that one."""
        if not self._connections:
            self._connect_to_any(connection)
        elif connection not in self._connections:
            self._connect(connection)
        self.require(lambda: self._connections[connection].is_open)
        return Channel(self, self._connections[connection])

    def spare_channel(self) -> "Channel":
        """For calls that the broker may refuse. It is shared, as a user may have few channels."""
        if self._spare is None or self._spare.refusal:
            self._spare = self.channel()
        return self._spare

    def wait(self, until: Callable[[], object], seconds: float) -> bool:
        """Send, receive and run callbacks until the condition holds or the time is up."""
        if until():
            return True
        deadline = monotonic() + seconds
        alarm = self._loop.call_later(seconds, lambda: None)
        try:
            while not until():
                if self._lost and not self._is_closed:
                    raise self._unavailable(self._lost)
                self._loop.poll()
                self._loop.process_timeouts()
                if monotonic() >= deadline:
                    return bool(until())
            return True
        finally:
            self._loop.remove_timeout(alarm)

    def pause(self, seconds: float) -> None:
        self.wait(lambda: False, seconds)

    def require(self, until: Callable[[], object]) -> None:
        if not self.wait(until, REPLY_SECONDS):
            silence = f"RabbitMQ at {self._label} did not answer in time."
            raise self.blocked or Unavailable("unreachable", silence)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        connections = self._connections.values()
        for connection in connections:
            connection.receivers.clear()  # pika discards what is delivered during a close
            if not (connection.is_closed or connection.is_closing):
                connection.close()
        if not self.wait(lambda: all(each.is_closed for each in connections), 2):
            # A blocked or silent broker never answers a close, and pika has no public way out.
            for connection in connections:
                if connection.is_closing:
                    connection._terminate_stream(exceptions.StreamLostError("abandoned"))
            self.wait(lambda: all(each.is_closed for each in connections), 2)
        self._loop.close()

    @property
    def _label(self) -> str:
        return host_and_port(*self._node)

    def _connect_to_any(self, name: str) -> None:
        nodes, reasons = self._endpoint.nodes, []
        for node in nodes.in_order():
            self._node, self._lost = node, None
            connection = self._connect(name)
            try:
                self.require(partial(getattr, connection, "is_open"))
            except Unavailable as error:
                if error.state == "denied" or not connection.is_closed:
                    raise
                nodes.put_last(node)
                reasons.append(error.detail)
            else:
                return
        raise Unavailable("unreachable", " ".join(reasons))

    def _connect(self, name: str) -> Connection:
        parameters = self._endpoint.parameters_for(self._node, self._vhost)
        parameters.heartbeat = 60 if self._has_heartbeat else 0
        connection = self._connections[name] = Connection(
            parameters,
            on_open_error_callback=self._note_lost,
            on_close_callback=self._note_lost,
            custom_ioloop=self._loop,
        )
        connection.add_on_connection_blocked_callback(self._note_blocking)
        connection.add_on_connection_unblocked_callback(self._note_blocking)
        return connection

    def _note_blocking(self, _: object, frame: Any) -> None:
        is_blocked = isinstance(frame.method, pika.spec.Connection.Blocked)
        self.blocked = Blocked(frame.method.reason) if is_blocked else None

    def _note_lost(self, _: object, error: BaseException) -> None:
        self._lost = self._lost or error

    def _unavailable(self, error: BaseException) -> Unavailable:
        """pika wraps an error in the handshake as text, so its code cannot be read."""
        said, at = repr(error), f"RabbitMQ at {self._label}"
        if "ACCESS_REFUSED" in said or isinstance(error, exceptions.ProbableAuthenticationError):
            return Unavailable("denied", f"{at} refused the user or password. {ENCODING_HINT}")
        if "NOT_ALLOWED" in said and "reached" in said:
            what = "channels" if "number of channels" in said else "connections"
            return Unavailable(
                "denied", f"{at} is at its limit on {what}. Close some, or raise it."
            )
        if "NOT_ALLOWED" in said or isinstance(error, exceptions.ProbableAccessDeniedError):
            vhost = amqp_name(self._vhost)
            return Unavailable("denied", f"{at} does not let this user into virtual host {vhost}.")
        if "CERTIFICATE_VERIFY_FAILED" in said:
            return Unavailable("unreachable", f"The certificate of {at} could not be verified.")
        return Unavailable("unreachable", f"The AMQP connection to {at} failed or was lost.")


class Channel:
    def __init__(self, session: Session, connection: Connection) -> None:
        self.session, self._connection = session, connection
        self.refusal: ChannelClosed | None = None
        self.raw = connection.channel(on_open_callback=lambda _: None)
        self.raw.add_on_close_callback(self._closed)
        session.require(lambda: self.raw.is_open)

    def call(self, method: str, **arguments: Any) -> Any:
        """Send a method and return the broker's reply."""
        self.check()
        replies: list[Any] = []
        getattr(self.raw, method)(**arguments, callback=replies.append)
        self.require(lambda: replies)
        return replies[0].method

    def consume(self, queue: str, tag: str, receive: Receive, arguments: Any) -> None:
        def receive_from_pika(_: object, method: Any, properties: Any, body: bytes) -> None:
            receive(method.delivery_tag, method.exchange, method.routing_key, properties.wire, body)

        self._connection.receivers[self.raw.channel_number, tag.encode()] = receive
        consumer = {"consumer_tag": tag, "on_message_callback": receive_from_pika}
        self.call("basic_consume", queue=amqp_name(queue), arguments=arguments, **consumer)

    def cancel(self, tag: str) -> None:
        if tag in self.raw.consumer_tags:  # the broker may have cancelled it
            self.call("basic_cancel", consumer_tag=tag)
        self._connection.receivers.pop((self.raw.channel_number, tag.encode()), None)

    def publish(self, exchange: str, key: Any, properties: bytes, body: bytes) -> None:
        """With `mandatory`. It is written during the next wait."""
        self.check()
        self._connection.publish(self.raw.channel_number, exchange, key, properties, body)

    def depth(self, queue: str) -> tuple[int, int]:
        """Messages ready, and consumers."""
        reply = self.call("queue_declare", queue=amqp_name(queue), passive=True)
        return reply.message_count, reply.consumer_count

    def require(self, until: Callable[[], object]) -> None:
        self.session.require(lambda: until() or self.refusal)
        if not until():
            self.check()

    def check(self) -> None:
        if self.refusal:
            raise self.refusal
        if not self.raw.is_open:
            self.session.require(lambda: self.refusal)  # raises why the connection was lost
            self.check()

    def _closed(self, _: object, error: BaseException) -> None:
        if isinstance(error, exceptions.ChannelClosedByBroker):
            self.refusal = ChannelClosed(error)
