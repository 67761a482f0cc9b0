"""Every broker at a past time, or the reason why that cannot be shown."""

from collections.abc import Collection

from msgspec.structs import replace

from dashboard.model.fleet import Fleet
from dashboard.model.past import KEPT, STEP, NoHistory
from dashboard.model.snapshot import Snapshot
from dashboard.model.times import in_utc
from dashboard.monitor.past.snapshots import snapshot_at, times_near
from dashboard.monitor.poller import Poller
from dashboard.store.incidents import IncidentStore

_NOT_WATCHED = "Nothing was recorded of this broker at that time."


def fleet_at(pollers: Collection[Poller], incidents: IncidentStore, at: float, now: float) -> Fleet:
    if at > now + STEP:  # a little is allowed for, since the asker has another clock
        detail = f"{in_utc(at)} is in the future. It is now {in_utc(now)}."
        raise NoHistory("in-the-future", detail)
    snapshots, periods = [], []
    for poller in pollers:
        blank = Snapshot(name=poller.broker.name, kind=poller.broker.kind, state="starting")
        found = snapshot_at(poller.history, blank, at, now) if at >= now - KEPT - STEP else None
        if found is None:
            snapshots.append(replace(blank, error=_NOT_WATCHED))
        else:
            open_then = incidents.open_at(blank.name, at)
            snapshots.append(replace(_without_actions(found.snapshot), incidents=open_then))
            periods.append(found.seconds)
    if not periods:
        raise _no_history(pollers, at, now)
    return Fleet(at, f"at-{at}", tuple(snapshots), is_past=True, period=max(periods))


def _without_actions(snapshot: Snapshot) -> Snapshot:
    """Nothing can be done to a queue of the past, nor its messages read."""
    queues = {
        queue_id: replace(queue, can=frozenset(), read_by=None, seeks_by=None)
        for queue_id, queue in snapshot.queues.items()
    }
    return replace(snapshot, queues=queues)


def _no_history(pollers: Collection[Poller], at: float, now: float) -> NoHistory:
    near = max(at, now - KEPT)
    times = {t for each in pollers for t in times_near(each.history, near, now) if t >= now - KEPT}
    earlier = max((each for each in times if each < at), default=None)
    later = min((each for each in times if each > at), default=None)
    if earlier is not None:
        until = f"until {in_utc(later)}" if later else "on"
        detail = (
            f"The history has a gap at {in_utc(at)}: "
            f"Queuedeck was not watching from {in_utc(earlier)} {until}."
        )
        return NoHistory("gap-in-history", detail, earlier, later)
    begins = f"begins at {in_utc(later)}" if later else "is still empty"
    detail = f"{in_utc(at)} is outside the history, which {begins}. Seven days are kept."
    return NoHistory("outside-history", detail, None, later)
