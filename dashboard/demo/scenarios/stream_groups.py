from dashboard.demo.scenario import (
    MAX_WAITING,
    Lane,
    Scenario,
    Setting,
    Token,
    Worker,
    label_of,
    trick,
)

KEY = "order.stream"


class StreamGroups(Scenario):
    title = "Stream with groups"
    place = 5
    notice = (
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
    own_settings = {"own_pending": Setting("Consumers read their own pending entries", (0, 1), "?")}

    def set_up(self) -> None:
        super().set_up()
        for lane in self.lanes:
            self.redis.xgroup_create(KEY, lane.group, "0", mkstream=True)

    def send(self, number: int) -> None:
        self.redis.xadd(KEY, {"order": number}, maxlen=4 * MAX_WAITING)

    @trick("Replay the last 20 to analytics")
    def replay(self) -> None:
        latest = self.redis.xrevrange(KEY, count=21)
        self.redis.xgroup_setid(KEY, "analytics", latest[20][0] if latest[20:] else "0")

    def waiting(self, lane: Lane) -> list[Token]:
        groups = {each["name"]: each["last-delivered-id"] for each in self.redis.xinfo_groups(KEY)}
        entries = self.redis.xrange(KEY, f"({groups[lane.group]}", count=MAX_WAITING)
        return [Token(label_of(str(fields))) for _, fields in entries]

    def consume(self, worker: Worker) -> None:
        group = worker.lane.group
        while worker.is_on:
            entries = self._read(worker, "0", None) if self.values["own_pending"] else []
            for entry_id, fields in entries or self._read(worker, ">", 500):
                token = Token(label_of(str(fields)))
                if worker.work(token, "pending", pace=3 if group == "analytics" else 1):
                    self.redis.xack(KEY, group, entry_id)
                else:
                    self.note(worker.name, token.label, "failed: still pending")

    def _read(
        self, worker: Worker, start: str, block: int | None
    ) -> list[tuple[str, dict[str, str]]]:
        reply = self.redis.xreadgroup(worker.lane.group, worker.name, {KEY: start}, 1, block)
        return list(reply[0][1]) if reply else []
