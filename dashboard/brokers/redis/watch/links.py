"""Lists that serve another list: where its failures are parked, or its workers keep their tasks."""

import re

from msgspec.structs import replace

from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue
from dashboard.model.settings import QueueRule, Settings

# Alone, a list of "errors" is as likely a log.
_FAILURES = re.compile(rb"(.+)[:._-](?:failed|failures|dead|dlq|parked|(errors?))", re.I | re.S)
_PROCESSING = re.compile(
    rb"(.+?)[:._-](?:processing|in.?progress|in.?flight|working)(?:[:._-].+)?", re.I | re.S
)


def link_lists(lists: dict[bytes, Queue], settings: Settings) -> dict[bytes, Queue]:
    """A failure list is named in settings, or `x:failed`. `x:processing` needs a list `x`."""

    def rule(queue: Queue) -> QueueRule:
        return settings.rule_for(queue.broker, queue.scope, queue.name)

    linked, pairs = dict(lists), []
    for key, queue in lists.items():
        if (found := _FAILURES.fullmatch(key)) and (found[1] in lists or not found[2]):
            pairs.append((found[1], key))
        elif (found := _PROCESSING.fullmatch(key)) and (work := lists.get(found[1])):
            linked[key] = replace(queue, details=replace(queue.details, taken_from=work.name))
    if any(each.failure_list for each in settings.queues):
        named = ((key, rule(queue).failure_list) for key, queue in lists.items())
        pairs += [(key, to_bytes(failures)) for key, failures in named if failures]
    for work_key, failures_key in pairs:
        work, failures = linked.get(work_key), linked.get(failures_key)
        if failures is None or (work is None and failures.key):
            continue
        linked[failures_key] = replace(failures, role=rule(failures).role or "dead-letter")
        if work:
            details = replace(work.details, failure_queue=failures.id)
            linked[work_key] = replace(work, details=details, role=work.role or "work")
            can = failures.can | {"requeue-to-origin"}
            linked[failures_key] = replace(linked[failures_key], can=can)
    return linked
