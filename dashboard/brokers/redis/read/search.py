"""Searching many queues of one database."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.ids import parse_id
from dashboard.brokers.redis.node import as_dict, checked
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.brokers.redis.read.short_queues import is_plain, read_short_queues
from dashboard.brokers.redis.read.streams import idle_time
from dashboard.brokers.searching import (
    Found,
    News,
    Scanner,
    Searching,
    Wanted,
    search_batches,
    search_scan,
    search_states,
)
from dashboard.brokers.turns import DECODING
from dashboard.model.details import real_deliveries
from dashboard.model.errors import Problem
from dashboard.model.message import MessageState
from dashboard.model.names import to_bytes, to_text
from dashboard.model.queue import Queue
from dashboard.model.search import HitState, InGroup


def search_database(
    keyspace: Keyspace, queues: Sequence[Queue], wanted: Wanted, scan: Scanner
) -> Searching:
    """The short ones first, as most queues are, and then each of the others by itself."""
    left = {queue.id: queue for queue in queues}
    for batches in read_short_queues(keyspace, list(filter(is_plain, queues))):
        of_streams: list[News] = []  # held back, to ask about all their entries together
        searched = []
        for queue, batch in batches:
            del left[queue.id]
            batch.matcher = wanted.matcher_for(queue)
            with DECODING:
                is_ruled_out = not batch.candidates()
            if is_ruled_out:  # as nearly all are
                yield News(queue, len(batch.items), is_done=True)
                continue
            searched.append(queue)
            for news in search_batches(queue, _shown(queue, "waiting"), [batch]):
                if news.found and queue.traits.has_groups:
                    of_streams.append(news)
                else:
                    yield news
        yield from _with_groups(keyspace, of_streams)
        yield from (News(queue, is_done=True) for queue in searched)

    def search_state(queue: Queue, state: MessageState) -> Iterator[News]:
        batches = scan(queue, wanted.selection(queue, state))
        for news in search_scan(queue, _shown(queue, state), batches, wanted.scans):
            is_entry = news.found and queue.traits.has_groups
            yield from _with_groups(keyspace, [news]) if is_entry else [news]

    for queue in sorted(left.values(), key=lambda each: each.figures.length or 0):
        if queue.traits.stores_messages:
            yield from search_states(queue, partial(search_state, queue))
        else:
            yield News(queue, skipped="A channel keeps no messages.", is_done=True)


def _shown(queue: Queue, state: MessageState) -> HitState:
    return "scheduled" if queue.kind == "schedule" else state


def _with_groups(keyspace: Keyspace, of_streams: list[News]) -> list[News]:
    return keyspace.run(gather(map(_place_entries, of_streams)))


def _place_entries(news: News) -> Pipelined[News]:
    """Positions are read first: an entry that was behind one, and is not pending later, is done."""
    key = to_bytes(news.place.name)
    ids = [each.message.id.encode() for each in news.found]
    try:
        (reply,) = yield [("XINFO", "GROUPS", key)]
        groups = list(map(as_dict, checked(reply)))
        asked = [(group[b"name"], id_) for group in groups if group[b"pending"] for id_ in ids]
        replies = yield [("XPENDING", key, name, id_, id_, 1) for name, id_ in asked]
        pending = dict(zip(asked, map(checked, replies), strict=True))
    except Problem as problem:
        why = f"Whether its matches are waiting or pending could not be read. {problem.detail}"
        found = [replace(each, state="unknown") for each in news.found]
        return replace(news, found=found, skipped=why)

    def in_group(name: bytes, position: bytes, id_: bytes) -> InGroup:
        for _, owner, idle_ms, deliveries in pending.get((name, id_), ()):
            idle, count = idle_time(idle_ms), real_deliveries(deliveries)
            return InGroup(to_text(name), "pending", to_text(owner), idle, count)
        return InGroup(
            to_text(name), "waiting" if parse_id(id_) > parse_id(position) else "history"
        )

    places = (
        tuple(in_group(group[b"name"], group[b"last-delivered-id"], id_) for group in groups)
        for id_ in ids
    )
    return replace(news, found=list(map(_placed, news.found, places)))


def _placed(found: Found, groups: tuple[InGroup, ...]) -> Found:
    """An entry takes the state of the group that has the most left to do with it."""
    ranked = sorted(groups, key=lambda each: ("pending", "waiting", "history").index(each.state))
    first = ranked[0] if ranked else InGroup("", "history")
    message = replace(
        found.message, consumer=first.consumer, idle_ms=first.idle_ms, deliveries=first.deliveries
    )
    return Found(first.state, message, tuple(ranked))
