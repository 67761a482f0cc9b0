"""Reading the tasks that a job framework's queue has in one state."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.holders import Holder, Lists, Member, Page, bad_cursor
from dashboard.brokers.redis.read.lists import ListReader
from dashboard.brokers.redis.read.ranges import FIRST_ITEMS, MAX_ITEMS
from dashboard.brokers.scans import Batch
from dashboard.messages.match import searched_parts
from dashboard.model.element_ids import is_element_id
from dashboard.model.errors import Refused
from dashboard.model.message import Message, Selection
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue
from dashboard.model.tasks import TaskState

_FOUND_AT_ONCE = 100


class TaskBatch(Batch, kw_only=True):
    """Its items are messages."""

    members: Sequence[Member]


class _Stretch(Struct, frozen=True):
    page: Page
    element_id: Callable[[int], str] | None = None  # in a list, which gives its messages their ids


def scan_tasks(
    owner: FrameworkQueue,
    queue: Queue,
    selection: Selection,
    cursor: str | None = None,
    *,
    brief: bool = False,
) -> Generator[TaskBatch, None, None]:
    """A cursor is the number of a holder, and that holder's own cursor."""
    state = cast(TaskState, selection.state)
    if not (holders := owner.holders(state)):
        raise Refused("not-possible", f"The {state} tasks of {queue.name} cannot be listed.")
    first, _, after = (cursor or "0/").partition("/")
    if first not in map(str, range(len(holders))):
        raise bad_cursor()
    reader = _Reader(owner, state, selection.ids, brief)
    total = queue.tasks.states.get(state) if queue.tasks and selection.ids is None else None
    for number in range(int(first), len(holders)):
        for stretch in reader.stretches(holders[number], after or None):
            for batch in reader.batches(stretch, number):
                batch.matcher, batch.total = selection.matcher, total
                batch.is_last &= number == len(holders) - 1
                yield batch
        after = ""


class _Reader:
    def __init__(
        self, owner: FrameworkQueue, state: TaskState, ids: tuple[str, ...] | None, brief: bool
    ) -> None:
        self._owner, self._state, self._brief = owner, state, brief
        self._keyspace = owner.home(state)
        self._room = FIRST_ITEMS  # how many tasks are worth asking for
        self._element_ids = tuple(filter(is_element_id, ids or ()))
        self._task_ids = None if ids is None else set(ids).difference(self._element_ids)
        self._values: set[bytes] | None = None  # the members that are wanted, if that is known
        values = {owner.member_for(state, to_bytes(each)) for each in self._task_ids or ()}
        if ids is not None and None not in values:
            self._values = set(filter(None, values))

    def stretches(self, holder: Holder | Lists, after: str | None) -> Iterator[_Stretch]:
        if isinstance(holder, Lists):
            yield from self._of_lists(holder, after)
        elif self._values is not None and holder.find([]) is not None:
            yield from self._found(holder, sorted(self._values), after or "0")
        elif self._task_ids != set():
            count = FIRST_ITEMS
            while True:
                page = self._keyspace.run(holder.page(after, count))
                yield _Stretch(page)
                if page.is_last:
                    return
                after, count = page.cursor(-1), MAX_ITEMS

    def batches(self, stretch: _Stretch, number: int) -> Iterator[TaskBatch]:
        """Small ids can stand for large tasks, so a page may make several."""
        page, element_id = stretch.page, stretch.element_id
        is_picked = self._task_ids is None or bool(element_id and not self._task_ids)
        left = [
            index
            for index, member in enumerate(page.members)
            if is_picked or self._may_be_wanted(member, element_id and element_id(index))
        ]
        while True:
            read, found = self._first_messages([page.members[n] for n in left[: self._room]]), []
            for index, message in zip(left, read, strict=False):
                if message and element_id:
                    task_id = message.task_id or message.id or None
                    message = replace(message, id=element_id(index), task_id=task_id)
                if message and (is_picked or self._is_wanted(message)):
                    found.append((index, message))
            left = left[len(read) :]
            yield _as_batch(page, number, found, page.is_last and not left)
            if not left:
                return

    def _first_messages(self, members: list[Member]) -> list[Message | None]:
        read = self._keyspace.run(
            self._owner.read_messages(self._state, members, brief=self._brief)
        )
        is_cut = len(read) < len(members)
        self._room = min(MAX_ITEMS, 2 * len(read) if is_cut else 8 * self._room)
        return read

    def _may_be_wanted(self, member: Member, element_id: str | None) -> bool:
        is_named = self._values is None or member.value in self._values
        return is_named or element_id in self._element_ids

    def _is_wanted(self, message: Message) -> bool:
        names = {message.id, message.task_id}
        return message.id in self._element_ids or not names.isdisjoint(self._task_ids or ())

    def _found(self, holder: Holder, values: list[bytes], after: str) -> Iterator[_Stretch]:
        if not after.isdecimal() or len(after) > 6:
            raise bad_cursor()
        places = {value: str(place) for place, value in enumerate(values, 1)}
        for start in range(int(after), len(values), _FOUND_AT_ONCE):
            lookup = holder.find(values[start : start + _FOUND_AT_ONCE])
            members = self._keyspace.run(lookup) if lookup else []
            cursors = [places[each.value] for each in members]
            yield _Stretch(
                Page(members, cursors.__getitem__, start + _FOUND_AT_ONCE >= len(values))
            )

    def _of_lists(self, holder: Lists, after: str | None) -> Iterator[_Stretch]:
        reader = ListReader(self._keyspace, holder.keys[0], holder.keys, holder.push)
        ids = self._element_ids if self._task_ids == set() else None
        for batch in reader.scan(Selection(ids=ids), after):
            yield _as_stretch(batch, holder.keys[batch.part])


def _as_stretch(batch: Batch, key: bytes) -> _Stretch:
    page = Page([Member(key, each) for each in batch.items], batch.cursor, batch.is_last)
    return _Stretch(page, lambda index: batch.message(index).id)


def _as_batch(
    page: Page, number: int, found: list[tuple[int, Message]], is_last: bool
) -> TaskBatch:
    """`found`: messages, each with the index of its member."""
    messages = [message for _, message in found]
    return TaskBatch(
        messages,
        messages.__getitem__,
        lambda index: f"{number}/{page.cursor(found[index][0])}",
        payloads=searched_parts,
        members=[page.members[index] for index, _ in found],
        incomplete=page.incomplete,
        is_last=is_last,
    )
