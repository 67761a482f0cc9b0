"""What the actions share: who may do what, with which masks, and the record of it."""

import uuid

from dashboard.brokers.base import Broker
from dashboard.messages.mask import Masks, masks_for
from dashboard.messages.match import Search
from dashboard.messages.view import as_text
from dashboard.model.clock import Clock
from dashboard.model.errors import Forbidden, Unavailable
from dashboard.model.jobs import Act
from dashboard.model.orders import Address
from dashboard.model.queue import Queue
from dashboard.model.requests import Match, Where
from dashboard.model.settings import Settings
from dashboard.model.user import User
from dashboard.monitor.monitor import Monitor
from dashboard.store.activity import ActivityStore


class Access:
    def __init__(
        self, settings: Settings, monitor: Monitor, activity: ActivityStore, clock: Clock
    ) -> None:
        self.clock = clock
        self.settings, self.monitor, self.activity = settings, monitor, activity

    def may_change(self, user: User, broker: str | None = None) -> bool:
        read_only = self.settings.is_read_only(broker) if broker else self.settings.read_only
        return user.has("operator") and not read_only

    def require_change(self, user: User, broker: str | None = None) -> None:
        user.require("operator")
        if not self.may_change(user, broker):
            what = "Queuedeck" if self.settings.read_only else f"Broker {broker}"
            raise Forbidden("read-only", f"{what} is read-only.")

    def may_read(self, user: User, queue: Queue) -> bool:
        touches = queue.read_by not in ("browse", "tail")
        return user.has("reader") and not (touches and self.settings.is_read_only(queue.broker))

    def require_read(self, user: User, queue: Queue) -> None:
        user.require("reader")
        if not self.may_read(user, queue):
            raise Forbidden(
                "read-only", "A look touches the messages, and this broker is read-only."
            )

    def broker(self, name: str) -> Broker:
        poller = self.monitor.poller(name)
        snapshot = poller.snapshot
        if snapshot.state == "denied" or snapshot.state == "unreachable":
            raise Unavailable(snapshot.state, snapshot.error or "")
        return poller.broker

    def masks(self, place: Queue | Address) -> Masks:
        """A masked field stays masked in whichever queue its message ends up."""
        rules = (rule for rule in self.settings.queues if rule.broker in (None, place.broker))
        return masks_for((*self.settings.mask, *(name for rule in rules for name in rule.mask)))

    def search(self, place: Queue, match: Match | None, where: Where | None) -> Search | None:
        if match is None and where is None:
            return None
        fields = {
            path: list(map(as_text, value)) if isinstance(value, list) else as_text(value)
            for path, value in (where or {}).items()
        }
        return Search(match, fields, self.masks(place))

    def record(self, user: User, action: str, summary: str, queue_id: str | None = None) -> None:
        act = Act(
            id=uuid.uuid4().hex,
            action=action,
            summary=summary,
            user=user.name,
            started_at=self.clock.now(),
            queue=queue_id,
        )
        self.activity.save(act, durable=True)
