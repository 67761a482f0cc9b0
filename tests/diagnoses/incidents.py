"""Things that go wrong, and the ways in which they end."""

from tests.diagnoses import on_call
from tests.diagnoses.look_alikes import ALL, QUEUES, STREAMS, ordinary
from tests.diagnoses.on_rabbitmq import Classic
from tests.diagnoses.on_redis import List, Stream
from tests.diagnoses.worker import GROUP

_BEFORE = (130, 200)  # seconds of health
_UNATTENDED = (250, 280)  # so nothing is mended before two windows have passed
_LIGHT = (0.15, 0.4)  # a load at which the backlog drains before the run ends


def _choose(scene, *endings):
    ending = scene.random.choice(endings)
    scene.note(f"ending: {ending}")
    return ending


def _is_over(scene, *exact_endings):
    scene.note("the problem is over")
    problem = scene.record.problem
    problem.over_at, problem.exact_endings = scene.now, exact_endings


def _is_over_once_work_resumes(scene):
    messages = scene.record.problem.messages
    yield from scene.until(lambda: not messages <= scene.unsettled)
    _is_over(scene, "resolved")


def _held_up(scene):
    """Not what has only just been sent, which no poll may have seen."""
    return frozenset(n for n in scene.unsettled if scene.sent[n].sent_at < scene.now - 15)


def _remove(scene, ending, name=None, **selection):
    """The problem's messages go without being consumed."""
    messages = scene.record.problem.messages
    if ending == "discard":
        request = {"action": "discard", "queue": on_call.queue_id(scene, name), **selection}
        scene.settle(messages, "discarded")
        _is_over(scene, "discarded")
        job = yield from on_call.run(scene, request)
        assert job["done"] == len(messages), job
        return
    if ending == "skip":
        scene.broker.send("XGROUP", "SETID", scene.name, GROUP, "$")
    else:
        getattr(scene, ending)(*filter(None, [name]))
    scene.settle(messages, "dropped")
    _is_over(scene, "vanished")
    yield from scene.wait(40)
    on_call.dismiss(scene)


def _nobody_takes(scene, team):
    """Until the end of a problem in which no consumer holds anything."""
    problem = scene.begin("no-consumer")
    yield from scene.until(lambda: scene.waiting)
    problem.began_at = scene.now
    yield from scene.wait(*_UNATTENDED)
    ours = "skip" if isinstance(scene, Stream) else "discard"
    ending = _choose(scene, "return", "return", "quiet, then return", ours, "purge", "delete")
    if ending != "return":
        usual, scene.rate = scene.rate, 0
    if ending == "quiet, then return":
        yield from scene.wait(100, 150)
    scene.kill(*scene.team)
    if ending.endswith("return"):
        problem.messages = _held_up(scene)
        for each in team:
            scene.hire(prefetch=each.prefetch)
        yield from _is_over_once_work_resumes(scene)
        return
    yield from scene.wait(4)
    problem.messages = frozenset(scene.unsettled)
    yield from _remove(scene, ending)
    if ending != "delete" and scene.random.random() < 0.5:
        scene.rate = usual
        for each in team:
            scene.hire(prefetch=each.prefetch)


def _hang(scene, workers):
    """Each hangs as soon as it holds something."""
    while not all(each.is_hung for each in workers):
        yield
        for worker in workers:
            worker.is_hung |= bool(worker.held)
        if scene.record.problem is None and any(each.is_hung for each in workers):
            scene.begin("consumer-stuck" if scene.shows_holders else "no-consumer")


def _held_by(workers):
    return frozenset(each.message.number for worker in workers for each in worker.holding)


def _stuck_on_stream(scene, stuck):
    yield from scene.wait(*_UNATTENDED)
    problem, has_peers = scene.record.problem, len(stuck) < len(scene.team)
    ways = ("remedy", "remedy", "discard", "remove consumer") if has_peers else ("delete",)
    ending = _choose(scene, "return", "claim in vain, then return", *ways)
    problem.messages = _held_by(stuck)
    if ending == "delete":
        scene.rate, problem.messages = 0, frozenset(scene.unsettled)
        yield from _remove(scene, ending)
        return
    entries = [each.receipt for worker in stuck for each in worker.holding]
    scene.kill(*stuck)
    if ending == "discard":
        yield from _remove(scene, ending, group=GROUP, consumer=stuck[0].name, min_idle_ms=0)
        return
    if ending == "remove consumer":
        scene.broker.send("XGROUP", "DELCONSUMER", scene.name, GROUP, stuck[0].name)
        scene.settle(problem.messages, "dropped")
        _is_over(scene, "vanished")
        return
    if ending == "remedy":
        # These consumers read only new entries, so a claim does not help and a requeue does.
        while not problem.messages.isdisjoint(scene.unsettled):
            if request := on_call.remedy(scene):
                yield from on_call.run(scene, request)
                yield from scene.wait(20)
            yield
        _is_over(scene, "resolved")
        problem.over_at = min(scene.record.fates[each].at for each in problem.messages)
        return
    if ending != "return":
        scene.broker.send("XCLAIM", scene.name, GROUP, "absent", 0, *entries, "JUSTID")
        yield from scene.wait(100, 150)
    for each in stuck:
        scene.hire(each.name, prefetch=each.prefetch)
    team = scene.team[::-1][: len(entries)]
    for number, worker in enumerate(team):
        scene.claim(worker, entries[number :: len(team)])
    yield from _is_over_once_work_resumes(scene)


def _stuck_on_queue(scene, stuck):
    yield from scene.wait(*_UNATTENDED)
    problem = scene.record.problem
    ways = ("delete",) if len(stuck) == len(scene.team) else ()
    ending = _choose(scene, "return", "remedy", "restart in vain, then return", *ways)
    problem.messages = _held_by(stuck)
    if ending == "delete":
        scene.rate, problem.messages = 0, frozenset(scene.unsettled)
        scene.kill(*stuck)
        yield from _remove(scene, ending)
        return
    if ending.startswith("restart") and ways:
        scene.kill(*stuck)
        yield from scene.wait(4, 30)
        stuck = [scene.hire(prefetch=each.prefetch, is_hung=True) for each in stuck]
        yield from scene.wait(100, 150)
    if ending == "remedy" and (request := on_call.remedy(scene)):
        _is_over(scene, "resolved")
        yield from on_call.run(scene, request)
        scene.kill(*stuck)
        for each in stuck:
            scene.hire(prefetch=each.prefetch)
        return
    for worker in stuck:
        worker.is_hung = False
    yield from _is_over_once_work_resumes(scene)


def consumers_stop(scene):
    """They hold nothing: they finished it, or the broker took it back, or it died with them."""
    yield from ordinary(scene, load=_LIGHT)
    yield from scene.wait(*_BEFORE)
    team = scene.team
    if isinstance(scene, Stream) or scene.random.random() < 0.5:
        yield from scene.retire(*team)
    else:
        scene.kill(*team)
    yield from _nobody_takes(scene, team)


def consumers_hang(scene):
    """To a stream this is also how consumers that die with messages look."""
    scene.has_own_connections = True
    yield from ordinary(scene, load=_LIGHT, workers=(1, 2))
    yield from scene.wait(*_BEFORE)
    team = scene.team
    yield from _hang(scene, team)
    if isinstance(scene, Stream):
        yield from _stuck_on_stream(scene, team)
    elif scene.shows_holders:
        yield from _stuck_on_queue(scene, team)
    else:
        yield from _nobody_takes(scene, team)


def one_consumer_hangs(scene):
    """On a stream it may go on reading, and acknowledge nothing."""
    scene.has_own_connections = True
    yield from ordinary(scene, load=_LIGHT, workers=(3, 5))
    yield from scene.wait(*_BEFORE)
    yield from scene.until(lambda: scene.held)
    stuck = [next(each for each in scene.team if each.held)]
    stuck[0].is_hung, stuck[0].hoards = True, scene.random.random() < 0.3
    scene.begin("consumer-stuck")
    yield from (_stuck_on_stream if isinstance(scene, Stream) else _stuck_on_queue)(scene, stuck)


def too_slow(scene):
    """Traffic rises, or the work gets slower, until 1.3 to 3 times as much arrives as leaves."""
    # RabbitMQ's clients often set no limit, and then hold the whole backlog.
    prefetches = (1, 1, 5, 20, *([5000] if isinstance(scene, Classic) else []))
    capacity = yield from ordinary(scene, load=(0.5, 0.7), rate=(0.7, 3), prefetches=prefetches)
    yield from scene.wait(*_BEFORE)
    usual, overload = scene.rate, scene.random.uniform(1.3, 3)
    if scene.random.random() < 0.5:
        scene.rate = overload * capacity
    else:
        for worker in scene.team:
            worker.pace = overload * capacity / usual
    problem = scene.begin("falling-behind")
    scene.note(f"the load is {overload:.2f}")
    yield from scene.wait(*_UNATTENDED)
    problem.messages, scene.rate = _held_up(scene), usual
    for worker in scene.team:
        worker.pace = 1
        for _ in range(2):
            scene.hire(prefetch=worker.prefetch)
    _is_over(scene, "resolved")


def poison(scene):
    """One message fails whenever it is delivered, and is delivered again."""
    scene.retries_failures = True
    yield from ordinary(scene, load=_LIGHT, rate=(0.5, 3))
    yield from scene.wait(*_BEFORE)
    scene.send(1)
    bad = scene.sent[-1] = scene.sent[-1]._replace(seconds=scene.between(0.5, 4))
    scene.fails = lambda message: message is bad
    problem, retry_after = scene.begin("poison"), scene.random.uniform(6, 30)
    problem.messages, is_stream = frozenset([bad.number]), isinstance(scene, Stream)
    ending = _choose(scene, "fix", "remedy" if is_stream else "reject")
    mended_at = scene.now + scene.random.uniform(*_UNATTENDED)
    while bad.number in scene.unsettled:
        yield from scene.wait(retry_after if is_stream else 2)
        if scene.now >= mended_at and ending == "remedy" and (request := on_call.remedy(scene)):
            scene.settle(problem.messages, "discarded")
            _is_over(scene, "discarded")
            yield from on_call.run(scene, request)
            return
        if scene.now >= mended_at and ending == "reject":
            scene.retries_failures = False
            yield from scene.until(lambda: scene.dead)
            scene.settle(problem.messages, "dropped")
            _is_over(scene, "vanished")
            return
        if scene.now >= mended_at:
            scene.fails = lambda message: False
        if is_stream and scene.left_pending:
            scene.claim(scene.random.choice(scene.team), [scene.left_pending.pop()])
    _is_over(scene, "resolved")
    problem.over_at = scene.record.fates[bad.number].at


def dead_letters(scene):
    """A bug fails 2% to 30% of the messages, until it is fixed."""
    scene.has_dead_letter_queue = True
    yield from ordinary(scene, load=_LIGHT, rate=(0.5, 3))
    yield from scene.wait(*_BEFORE)
    first, every = len(scene.sent), round(scene.between(3, 50))
    scene.fails = lambda message: message.number >= first and (message.number - first) % every == 0
    yield from scene.until(lambda: scene.dead)
    problem = scene.begin("dead-letters", scene.dead_letter_queue)
    yield from scene.wait(*_UNATTENDED)
    scene.fails = lambda message: False
    yield from scene.wait(20, 60)
    problem.messages = frozenset(scene.dead)
    ending = _choose(scene, "remedy", "remedy", "discard", "purge")
    if ending != "remedy":
        yield from _remove(scene, ending, scene.dead_letter_queue)
    elif request := on_call.remedy(scene):
        _is_over(scene, "resolved")
        yield from on_call.run(scene, request)


def trimmed_unread(scene):
    """A burst is larger than the stream's cap."""
    scene.cap = scene.random.choice([50, 100, 200])
    yield from ordinary(scene, load=_LIGHT, rate=(1, 3))
    yield from scene.wait(*_BEFORE)
    scene.send(int(scene.cap * scene.random.uniform(1.2, 4)))
    problem = scene.begin("lost")
    problem.messages = frozenset(n for n in scene.waiting if n < len(scene.sent) - scene.cap)
    scene.settle(problem.messages, "dropped")
    _is_over(scene, "dismissed", "vanished")
    yield from scene.wait(*_UNATTENDED)
    on_call.dismiss(scene)


def _burst_past(scene, cause, size, is_past):
    scene.send(size)
    yield from scene.until(is_past)
    problem = scene.begin(cause)
    problem.messages = frozenset(sorted(scene.waiting)[:1])
    yield from scene.until(lambda: not is_past())
    _is_over(scene, "resolved", "recovered")


def past_max_depth(scene):
    limit = scene.limits["max_depth"] = scene.random.choice([50, 100, 200])
    yield from ordinary(scene, load=_LIGHT, rate=(0.5, 1.5), prefetches=(1, 5))
    yield from scene.wait(*_BEFORE)
    size = int(limit * scene.random.uniform(2, 3))
    yield from _burst_past(scene, "too-deep", size, lambda: len(scene.waiting) > limit)


def past_max_age(scene):
    limit = scene.limits["max_age"] = scene.random.choice([30, 60, 90])
    capacity = yield from ordinary(scene, load=_LIGHT, rate=(0.3, 1), prefetches=(1, 5))
    yield from scene.wait(*_BEFORE)

    def is_past():
        return scene.now - scene.sent[min(scene.waiting, default=-1)].sent_at > limit

    size = int(capacity * limit * scene.random.uniform(2, 3))
    yield from _burst_past(scene, "too-old", size, lambda: scene.waiting and is_past())


def producer_stops(scene):
    least = scene.limits["min_rate"] = scene.between(0.1, 1)
    yield from ordinary(scene, rate=(2 * least, 4 * least))
    yield from scene.wait(*_BEFORE)
    usual, scene.rate = scene.rate, 0
    scene.begin("too-quiet", scene.name)
    yield from scene.wait(*_UNATTENDED)
    scene.rate = usual
    _is_over(scene, "resolved", "recovered")


INCIDENTS = [
    *((script, kind) for script in (consumers_stop, consumers_hang, too_slow) for kind in ALL),
    *((consumers_stop, kind) for kind in (Stream, List, List, Classic)),
    *((one_consumer_hangs, kind) for kind in (*STREAMS, *STREAMS, *QUEUES)),
    *((poison, kind) for kind in (*STREAMS, *QUEUES)),
    *((dead_letters, kind) for kind in (List, *QUEUES)),
    (trimmed_unread, Stream),
    *((each, kind) for each in (past_max_depth, past_max_age) for kind in (Stream, List, Classic)),
    *((producer_stops, kind) for kind in (Stream, List, Classic)),
]
