from collections.abc import Iterable

from dashboard.demo.clients import last_delivered, read_group
from dashboard.demo.scenario import MAX_WAITING, DrawnMessage, Lane, Scenario, Setting, Worker

KEY = "order.stream"


class StreamGroups(Scenario):
    title = "Stream with groups"
    position = 5
    description = (
        "Each group gets every entry, at its own pace. Kill a billing consumer, and its entry "
        "stays pending until you act on the queue's page: a claim reaches only a consumer that "
        "reads its own pending entries, while a requeue reaches any, and the other group too."
    )
    commands = (
        "XADD order.stream * order 17",
        "XREADGROUP GROUP billing worker-1 STREAMS order.stream >",
        "XACK order.stream billing …",
        "XGROUP SETID order.stream analytics 0",
    )
    lanes = (Lane(KEY, "billing"), Lane(KEY, "analytics"))
    consumers = 2
    defaults = {"rate": 1, "work": 0.5, "own_pending": 1}
    own_settings = {
        "own_pending": Setting(
            "Consumers read their own pending entries", (0, 1), is_yes_or_no=True
        )
    }
    buttons = {"replay": "Replay the last 20 to analytics"}

    def set_up(self) -> None:
        super().set_up()
        for lane in self.lanes:
            self.redis.xgroup_create(KEY, lane.group, "0", mkstream=True)

    def send(self, number: int) -> None:
        self.redis.xadd(KEY, {"order": number}, maxlen=4 * MAX_WAITING)

    def replay(self) -> None:
        latest = self.redis.xrevrange(KEY, count=21)
        self.redis.xgroup_setid(KEY, "analytics", latest[20][0] if latest[20:] else "0")

    def waiting(self, lane: Lane) -> list[DrawnMessage]:
        last_read = last_delivered(self.redis, KEY, lane.group)
        entries = self.redis.xrange(KEY, f"({last_read}", count=MAX_WAITING)
        return [self.draw(str(fields)) for _, fields in entries]

    def recount(self, workers: Iterable[Worker]) -> None:
        for worker in workers:
            if worker.state == "crashed":
                group = worker.lane.group
                pending = self.redis.xpending_range(KEY, group, "-", "+", MAX_WAITING, worker.name)
                ids = (each["message_id"] for each in pending)
                entries = (entry for each in ids for entry in self.redis.xrange(KEY, each, each))
                worker.held = [self.draw(str(fields)) for _, fields in entries]

    def consume(self, worker: Worker) -> None:
        group = worker.lane.group
        pace = 3 if group == "analytics" else 1
        while worker.is_working():
            starts = ("0", ">") if self.values["own_pending"] else (">",)
            for entry_id, fields in read_group(self.redis, KEY, group, worker.name, 1, starts, 500):
                if worker.work(str(fields), "pending", "failed: still pending", pace):
                    self.redis.xack(KEY, group, entry_id)
