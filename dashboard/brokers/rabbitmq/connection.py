"""A pika connection with a shortcut for the two things that a move does for every message.

pika makes an object of each frame and passes it through several layers, which costs more than all
the rest of a move. Here a plain delivery is read, and a publish is written, in one step. Every
other frame, and any delivery that is empty or split over several body frames, is left to pika.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import pika
from pika import data, frame, spec

_FRAME = struct.Struct(">BHI")  # begins every frame: its type, its channel, its payload's size
_HEADER = struct.Struct(">BHIHHQ")  # begins a header frame: those, class, weight, the body's size
_END = bytes([spec.FRAME_END])
_OVERHEAD = _FRAME.size + len(_END)
_DELIVER = spec.Basic.Deliver.INDEX.to_bytes(4)
_CONSUMER_AT = _FRAME.size + len(_DELIVER)

# Is given a delivery's tag, exchange, routing key, encoded properties and body.
Receive = Callable[[int, str, Any, bytes, bytes], None]


class Connection(pika.SelectConnection):
    def __init__(self, parameters: pika.URLParameters, **options: Any) -> None:
        # By channel and consumer tag. A receiver must not wait on the connection.
        self.receivers: dict[tuple[int, bytes], Receive] = {}
        self._unread = b""  # the start of a frame or a delivery
        self._owed = 0  # how many bytes pika still needs, of a frame that it has the start of
        super().__init__(parameters, **options)

    def publish(self, channel: int, exchange: str, key: Any, wire: bytes, body: bytes) -> None:
        """With `mandatory`, on a channel that is open."""
        size, most = len(body), self.params.frame_max - _OVERHEAD
        header_size = _HEADER.size - _FRAME.size + len(wire)
        header = _HEADER.pack(spec.FRAME_HEADER, channel, header_size, spec.Basic.INDEX, 0, size)
        parts = [_publish_frame(channel, exchange, key), header, wire, _END]
        for start in range(0, size, most):
            part = body[start : start + most]
            parts += _FRAME.pack(spec.FRAME_BODY, channel, len(part)), part, _END
            if start + most < size:  # pika copies what is left of a write after each partial send
                self._output_marshaled_frames([b"".join(parts)])
                parts = []
        self._output_marshaled_frames([b"".join(parts)])

    def _on_data_available(self, data_in: bytes) -> None:
        received, at = self._unread + data_in, 0
        while at < len(received):
            if self._owed:
                part = received[at : at + self._owed]
                self._owed, at = self._owed - len(part), at + len(part)
                super()._on_data_available(part)
            elif (after := self._read_next(received, at)) is None:
                break
            else:
                at = after
        self._unread = received[at:]

    def _read_next(self, received: bytes, at: int) -> int | None:
        """Where to go on after the delivery that begins here. None: more bytes are needed."""
        if at + _OVERHEAD > len(received):
            return None
        kind, channel, size = _FRAME.unpack_from(received, at)
        header_at = at + size + _OVERHEAD
        if kind == spec.FRAME_METHOD and self.receivers:
            if header_at > len(received):
                return None
            if received.startswith(_DELIVER, at + _FRAME.size):
                return self._read_delivery(received, at, channel, header_at)
        self._owed = header_at - at
        return at

    def _read_delivery(self, received: bytes, at: int, channel: int, header_at: int) -> int | None:
        if (wire_at := header_at + _HEADER.size) > len(received):
            return None
        kind, header_channel, header_size, _, _, size = _HEADER.unpack_from(received, header_at)
        tag_at = at + _CONSUMER_AT + 1 + received[at + _CONSUMER_AT]
        receive = self.receivers.get((channel, received[at + _CONSUMER_AT + 1 : tag_at]))
        is_header = kind == spec.FRAME_HEADER and header_channel == channel
        if receive and is_header and 0 < size <= self.params.frame_max - _OVERHEAD:
            body_at = header_at + header_size + _OVERHEAD
            if (end := body_at + size + _OVERHEAD) > len(received):
                return None
            is_whole = _FRAME.unpack_from(received, body_at) == (spec.FRAME_BODY, channel, size)
            if is_whole and received[end - 1] == spec.FRAME_END:
                self.bytes_received += end - at  # by which pika knows that the broker is alive
                exchange, key = _route(received[tag_at + 9 : header_at - 1])
                tag = int.from_bytes(received[tag_at : tag_at + 8])
                body = received[body_at + _FRAME.size : end - 1]
                receive(tag, exchange, key, received[wire_at : body_at - 1], body)
                return int(end)
        self._owed = header_at - at
        return at


@lru_cache(maxsize=256)
def _route(encoded: bytes) -> tuple[Any, Any]:
    exchange, offset = data.decode_short_string(encoded, 0)
    return exchange, data.decode_short_string(encoded, offset)[0]


@lru_cache(maxsize=256)
def _publish_frame(channel: int, exchange: str, key: Any) -> bytes:
    return frame.Method(channel, spec.Basic.Publish(0, exchange, key, mandatory=True)).marshal()
