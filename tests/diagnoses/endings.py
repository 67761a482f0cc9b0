"""The ways in which scripted incidents end."""

from tests.diagnoses import on_call
from tests.diagnoses.on_redis import Stream
from tests.diagnoses.worker import GROUP

UNATTENDED = (250, 280)  # seconds, so nothing is mended before two windows have passed


def choose(scene, *endings):
    ending = scene.random.choice(endings)
    scene.note(f"ending: {ending}")
    return ending


def is_over(scene, *exact_endings):
    scene.note("the problem is over")
    problem = scene.record.problem
    problem.over_at, problem.exact_endings = scene.now, exact_endings


def _is_over_once_work_resumes(scene):
    messages = scene.record.problem.messages
    yield from scene.until(lambda: not messages <= scene.unsettled)
    is_over(scene, "resolved")


def held_up(scene):
    """Not what has only just been sent, which no poll may have seen."""
    return frozenset(n for n in scene.unsettled if scene.sent[n].sent_at < scene.now - 15)


def remove(scene, ending, name=None, **selection):
    """The problem's messages go without being consumed."""
    messages = scene.record.problem.messages
    if ending == "discard":
        request = {"action": "discard", "queue": on_call.queue_id(scene, name), **selection}
        scene.settle(messages, "discarded")
        is_over(scene, "discarded")
        job = yield from on_call.run(scene, request)
        assert job["done"] == len(messages), job
        return
    if ending == "skip":
        scene.broker.send("XGROUP", "SETID", scene.name, GROUP, "$")
    else:
        getattr(scene, ending)(*filter(None, [name]))
    scene.settle(messages, "dropped")
    is_over(scene, "vanished")
    yield from scene.wait(40)
    on_call.dismiss(scene)


def nobody_takes(scene, team):
    """Until the end of a problem in which no consumer holds anything."""
    problem = scene.begin("no-consumer")
    yield from scene.until(lambda: scene.waiting)
    problem.began_at = scene.now
    yield from scene.wait(*UNATTENDED)
    ours = "skip" if isinstance(scene, Stream) else "discard"
    ending = choose(scene, "return", "return", "quiet, then return", ours, "purge", "delete")
    if ending != "return":
        usual, scene.rate = scene.rate, 0
    if ending == "quiet, then return":
        yield from scene.wait(100, 150)
    scene.kill(*scene.team)
    if ending.endswith("return"):
        problem.messages = held_up(scene)
        for each in team:
            scene.hire(prefetch=each.prefetch)
        yield from _is_over_once_work_resumes(scene)
        return
    yield from scene.wait(4)
    problem.messages = frozenset(scene.unsettled)
    yield from remove(scene, ending)
    if ending != "delete" and scene.random.random() < 0.5:
        scene.rate = usual
        for each in team:
            scene.hire(prefetch=each.prefetch)


def _held_by(workers):
    return frozenset(each.message.number for worker in workers for each in worker.holding)


def stuck_on_stream(scene, stuck):
    yield from scene.wait(*UNATTENDED)
    problem, has_peers = scene.record.problem, len(stuck) < len(scene.team)
    ways = ("remedy", "remedy", "discard", "remove consumer") if has_peers else ("delete",)
    ending = choose(scene, "return", "claim in vain, then return", *ways)
    problem.messages = _held_by(stuck)
    if ending == "delete":
        scene.rate, problem.messages = 0, frozenset(scene.unsettled)
        yield from remove(scene, ending)
        return
    entries = [each.receipt for worker in stuck for each in worker.holding]
    scene.kill(*stuck)
    if ending == "discard":
        yield from remove(scene, ending, group=GROUP, consumer=stuck[0].name, min_idle_ms=0)
        return
    if ending == "remove consumer":
        scene.broker.send("XGROUP", "DELCONSUMER", scene.name, GROUP, stuck[0].name)
        scene.settle(problem.messages, "dropped")
        is_over(scene, "vanished")
        return
    if ending == "remedy":
        # These consumers read only new entries, so a claim does not help and a requeue does.
        while not problem.messages.isdisjoint(scene.unsettled):
            if request := on_call.remedy(scene):
                yield from on_call.run(scene, request)
                yield from scene.wait(20)
            yield
        is_over(scene, "resolved")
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


def stuck_on_queue(scene, stuck):
    yield from scene.wait(*UNATTENDED)
    problem = scene.record.problem
    ways = ("delete",) if len(stuck) == len(scene.team) else ()
    ending = choose(scene, "return", "remedy", "restart in vain, then return", *ways)
    problem.messages = _held_by(stuck)
    if ending == "delete":
        scene.rate, problem.messages = 0, frozenset(scene.unsettled)
        scene.kill(*stuck)
        yield from remove(scene, ending)
        return
    if ending.startswith("restart") and ways:
        scene.kill(*stuck)
        yield from scene.wait(4, 30)
        stuck = [scene.hire(prefetch=each.prefetch, is_hung=True) for each in stuck]
        yield from scene.wait(100, 150)
    if ending == "remedy" and (request := on_call.remedy(scene)):
        is_over(scene, "resolved")
        yield from on_call.run(scene, request)
        scene.kill(*stuck)
        for each in stuck:
            scene.hire(prefetch=each.prefetch)
        return
    for worker in stuck:
        worker.is_hung = False
    yield from _is_over_once_work_resumes(scene)
