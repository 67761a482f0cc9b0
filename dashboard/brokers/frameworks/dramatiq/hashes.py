"""Paging through the hashes that have the bodies of tasks, by their ids."""

from dashboard.brokers.frameworks.holders import Holder, Member, Page, bad_cursor
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.pipelining import Pipelined

_MOST = 500
_CURSOR_BYTES = 200


def scan(
    key: bytes, cursor: bytes, count: int = _MOST
) -> Pipelined[tuple[bytes, dict[bytes, bytes]]]:
    (reply,) = yield [("HSCAN", key, cursor, "COUNT", min(count, _MOST))]
    following, flat = required(reply)
    return following, dict(zip(flat[::2], flat[1::2], strict=True))


def read_bodies(key: bytes, ids: list[bytes]) -> Pipelined[list[bytes | None]]:
    return required((yield [("HMGET", key, *ids)])[0]) if ids else []


class Hash(Holder):
    """A cursor is that of HSCAN, with the last id that was read of what follows it.

    A task may be given twice, if that id has gone or the hash has shrunk meanwhile.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key

    def find(self, values: list[bytes]) -> Pipelined[list[Member]]:
        replies = yield [("HEXISTS", self._key, each) for each in values]
        return [
            Member(self._key, v) for v, has in zip(values, replies, strict=True) if required(has)
        ]

    def page(self, after: str | None, count: int) -> Pipelined[Page]:
        start, _, last = (after or "0:").partition(":")
        if not (start.isascii() and start.isdecimal() and int(start) < 2**64):
            raise bad_cursor()
        following, bodies = yield from scan(self._key, start.encode(), _MOST if last else count)
        marks = [each[:_CURSOR_BYTES].hex() for each in bodies]
        seen = marks.index(last) + 1 if last in marks else 0

        def cursor(index: int) -> str:
            return f"{following.decode()}:" if index < 0 else f"{start}:{marks[seen + index]}"

        return Page([Member(self._key, each) for each in bodies][seen:], cursor, following == b"0")
