"""One search of every broker and the trash, which collects what they find while it runs."""

import logging
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial

import msgspec

from dashboard.brokers.scans import Batch
from dashboard.brokers.searching import (
    TOO_MANY_HITS,
    Found,
    News,
    Place,
    Searching,
    Wanted,
    search_batches,
)
from dashboard.messages.match import Search, searched_parts
from dashboard.messages.show import show
from dashboard.model import requests
from dashboard.model.errors import Problem
from dashboard.model.fleet import Fleet
from dashboard.model.jobs import Job
from dashboard.model.message import Matcher, Message
from dashboard.model.queue import Queue
from dashboard.model.search import Hit, SearchReport, SearchState, Skipped, not_read
from dashboard.model.settings import BrokerSettings
from dashboard.model.snapshot import Snapshot
from dashboard.model.wording import counted
from dashboard.services.resources import Resources

log = logging.getLogger(__name__)
MAX_HITS = 1000
MAX_HIT_BYTES = 8_000_000
_TRASH = "The trash"
_STOPPED = "The search was stopped before it got through them."
_FULL = "The search had as many matches as it can list before it got through them."
_NO_RECORD = (
    "cannot be searched: the record of the job that removed them is lost, and with it which "
    "queue's masks apply."
)
_OWN_FAULT = "Queuedeck hit an error of its own. Its log says more."


class FleetSearch:
    def __init__(
        self, resources: Resources, fleet: Fleet, request: requests.Search, queues: Sequence[Queue]
    ) -> None:
        self.id, self.request = uuid.uuid4().hex, request
        self.state: SearchState = "running"
        self._hit_bytes = 0
        self._resources, self._context = resources, resources.context(fleet)
        self._left = {queue.id: queue for queue in queues}
        self._queue_ids = frozenset(self._left)
        self._has_begun, self._is_trash_left = False, True
        self._scanned, self._is_truncated = 0, False
        self._hits: list[Hit] = []
        self._skipped: dict[Skipped, None] = {}
        self._lock = threading.RLock()
        self._search_by = cache(partial(Search.of, request.match, request.where))
        self._unreadable = Counter[tuple[str, str]]()  # by queue id and name

    def run(self) -> None:
        """Each broker has its own thread, so that a slow one holds up no other."""
        self._has_begun = True
        parts = [partial(self._search_broker, each) for each in self._context.fleet.snapshots]
        threads = [threading.Thread(target=each, name="search", daemon=True) for each in parts]
        for thread in threads:
            thread.start()
        why = self._follow(self._search_trash)
        with self._lock:
            if self.state == "running":
                self._is_trash_left = False
                self._skip(None, _TRASH, why)
        for thread in threads:
            while thread.is_alive() and self.state == "running":  # a stop must not wait for it
                thread.join(0.05)
        self._end("done", _OWN_FAULT)

    def stop(self) -> None:
        self._end("stopped", _STOPPED)

    def report(self) -> SearchReport:
        """With its hits in the order in which they were found."""
        with self._lock:
            return SearchReport(
                id=self.id,
                state=self.state,
                waits_its_turn=self.state == "running" and not self._has_begun,
                scanned=self._scanned,
                queues=len(self._queue_ids),
                queues_done=len(self._queue_ids) - len(self._left),
                hits=list(self._hits),
                skipped=[*self._not_read(), *self._skipped],
                truncated=self._is_truncated,
            )

    def _not_read(self) -> Iterator[Skipped]:
        for (queue_id, name), count in self._unreadable.items():
            if why := not_read(count):
                yield Skipped(queue=queue_id, name=name, why=why)

    def _search_broker(self, snapshot: Snapshot) -> None:
        settings, name = self._resources.settings, snapshot.name
        with self._lock:
            queues = [queue for queue in self._left.values() if queue.broker == name]
            if not self.request.q or snapshot.polled_at is None:
                for why in _why_unlisted(snapshot, settings.brokers[name]):
                    self._skip(None, name, why)
        scans, is_read_only = self._resources.scans, settings.is_read_only(name)
        wanted = Wanted(self._matcher_for, scans, self.request.look, is_read_only)
        failure = self._follow(lambda: self._resources.broker(name).search(queues, wanted))
        with self._lock:
            if failure and self.state == "running":
                self._skip(None, name, failure)
                for queue in queues:
                    if self._left.pop(queue.id, None):
                        self._skip(queue.id, queue.name, failure)

    def _search_trash(self) -> Searching:
        trash, words = self._resources.trash, self.request.q.casefold().split()
        jobs = {job_id: self._resources.activity.job(job_id) for job_id in trash.jobs()}
        if orphans := sum(trash.count(job_id) for job_id, job in jobs.items() if not job):
            with self._lock:
                self._skip(None, _TRASH, f"{counted(orphans, 'message')} {_NO_RECORD}")
        for job in filter(None, jobs.values()):
            name = self._context.name_of(job.address).casefold()
            if job.queue in self._queue_ids or all(word in name for word in words):
                batches = _as_batches(trash.pages(job.id), self._matcher_for(job.address))
                for news in search_batches(job.address, "trash", batches):
                    news.job = job
                    yield news

    def _matcher_for(self, place: Place) -> Matcher:
        return self._search_by(self._context.view_rules(place))

    def _name(self, place: Place, trashed_by: Job | None) -> str:
        return self._context.name_of(place) + (", in the trash" if trashed_by else "")

    def _follow(self, search: Callable[[], Searching]) -> str | None:
        """Until it or the whole search ends. Returns why it failed, if it did."""
        try:
            if self.state == "running":
                with closing(search()) as all_news:
                    for news in all_news:
                        self._note(news)
                        if self.state != "running":
                            break
        except Problem as problem:
            return problem.detail
        except Exception:
            log.exception("A search failed")
            return _OWN_FAULT
        return None

    def _note(self, news: News) -> None:
        for found in news.found:
            if self.state == "running":
                self._add(self._hit(news, found))
        with self._lock:
            if self.state != "running":
                return
            self._scanned += news.scanned
            if news.unreadable:
                self._unreadable[news.place.id, self._name(news.place, news.job)] += news.unreadable
            if news.skipped:
                self._is_truncated |= news.skipped == TOO_MANY_HITS
                self._skip(news.place.id, self._name(news.place, news.job), news.skipped)
            if news.is_done:
                self._left.pop(news.place.id, None)

    def _hit(self, news: News, found: Found) -> Hit:
        place, message = news.place, found.message
        return Hit(
            queue=place.id,
            name=self._context.name_of(place),
            broker=place.broker,
            scope=place.scope,
            state=found.state,
            at=news.job.started_at if news.job else _time_of(found),
            message=show(message, self._context.view_rules(place)),
            groups=found.groups,
            job=news.job.id if news.job else None,
        )

    def _add(self, hit: Hit) -> None:
        with self._lock:
            if self.state != "running":
                return
            if len(self._hits) < MAX_HITS and self._hit_bytes < MAX_HIT_BYTES:
                self._hits.append(hit)
                self._hit_bytes += len(msgspec.json.encode(hit))
            else:
                self._is_truncated = True
                self._end("done", _FULL)

    def _end(self, state: SearchState, why_not_reached: str) -> None:
        with self._lock:
            if self.state == "running":
                for queue in self._left.values():
                    self._skip(queue.id, queue.name, why_not_reached)
                if self._is_trash_left:
                    self._skip(None, _TRASH, why_not_reached)
                self.state = state

    def _skip(self, queue_id: str | None, name: str, why: str | None) -> None:
        if why:
            self._skipped[Skipped(queue=queue_id, name=name, why=why)] = None


def _time_of(found: Found) -> float | None:
    """A dead letter's own timestamp is from when it was first published."""
    message = found.message
    return message.at if message.state else message.times.get("failed", message.at)


def _as_batches(pages: Iterable[tuple[list[Message], int]], matcher: Matcher) -> Iterator[Batch]:
    return (
        Batch(page, page.__getitem__, str, matcher, searched_parts, unreadable=damaged)
        for page, damaged in pages
    )


def _why_unlisted(snapshot: Snapshot, settings: BrokerSettings) -> Iterator[str]:
    """Reasons for which a broker may have queues that we do not know of."""
    if snapshot.polled_at is None and not snapshot.error:
        yield "It has not been read yet."
    elif snapshot.facts.discovered < 1:
        yield f"Only {snapshot.facts.discovered:.0%} of its keys have been checked for queues."
    if settings.include or settings.exclude:
        yield "Its `include` or `exclude` setting leaves some queues out."
    yield from (gap for gap in snapshot.facts.gaps if gap not in snapshot.facts.gaps_in_figures)
