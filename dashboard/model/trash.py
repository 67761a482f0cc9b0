"""Copies of messages in the trash."""

from enum import IntEnum

from msgspec import Struct

from dashboard.model.message import Message


class KeptState(IntEnum):
    """Where else a message in the trash may be. The numbers are stored."""

    REMOVED = 0  # nowhere: the trash has the only copy
    UNSURE = 1  # it was changing hands when its job ended, so its queue may hold it too
    DUPLICATE = 2  # it also went to a queue, so restoring it may have it handled twice


class Kept(Struct, frozen=True):
    """A message in the trash."""

    key: int
    message: Message
    state: KeptState
