"""Healthy queues that look like incidents. A script draws its settings before its first yield."""

from tests.diagnoses.on_rabbitmq import Classic, Quorum
from tests.diagnoses.on_redis import List, SharedStream, Stream

STREAMS, QUEUES = (Stream, SharedStream), (Classic, Quorum)
ALL = (*STREAMS, List, *QUEUES)


def ordinary(scene, load=(0.2, 0.6), rate=(0.2, 4), workers=(1, 4), prefetches=(1, 1, 5, 20)):
    """Starts a producer and its consumers, and returns how many a second they could take."""
    draw = scene.random
    yield
    count, prefetch = draw.randint(*workers), draw.choice(prefetches)
    scene.rate, scene.is_noisy = scene.between(*rate), draw.random() < 0.7
    capacity = scene.rate / draw.uniform(*load)
    scene.task_seconds = count / capacity
    for _ in range(count):
        scene.hire(prefetch=prefetch if scene.shows_holders else 1)
    scene.note(
        f"{scene.rate:.2f}/s, {'Poisson' if scene.is_noisy else 'even'}; "
        f"{count} workers with prefetch {prefetch} can take {capacity:.2f}/s"
    )
    return capacity


def burst(scene):
    capacity = yield from ordinary(scene, rate=(0.2, 2))
    while True:
        yield from scene.wait(60, 300)
        usual, drains_in = scene.rate, scene.random.uniform(60, 360)
        size, arrives_in = (capacity - usual) * drains_in, scene.between(2, 90)
        scene.note(f"{size:.0f} more arrive in {arrives_in:.0f} s, to drain in {drains_in:.0f} s")
        scene.rate += size / arrives_in
        yield from scene.wait(arrives_in - 1)
        scene.rate = usual
        yield from scene.until(lambda: not scene.waiting)


def timer(scene):
    """A consumer that wakes, drains the queue and leaves. On a list this is a sawtooth."""
    yield from ordinary(scene, load=(0.02, 0.3), workers=(1, 1), prefetches=(10, 100))
    period, (worker,) = scene.random.uniform(15, 110), scene.team
    scene.note(f"it sleeps for {period:.0f} s")
    while True:
        yield from scene.until(lambda: len(scene.unsettled) <= 1)
        yield from scene.retire(*scene.team)
        yield from scene.wait(period)
        scene.hire(worker.name, prefetch=worker.prefetch)
        yield


def gathered_batch(scene):
    """It acknowledges when it has 500, or when its timer fires."""
    yield from ordinary(scene, load=(0.02, 0.2), workers=(1, 2), prefetches=(500,))
    for worker in scene.team:
        worker.flushes_every = scene.random.uniform(15, 100)
        scene.note(f"{worker.name} flushes every {worker.flushes_every:.0f} s")


def large_batch(scene):
    """Work comes in lumps. The consumer takes up to 500, and acknowledges them at the end."""
    yield
    size, seconds = scene.random.choice([100, 200, 500]), scene.random.uniform(30, 100)
    scene.task_seconds, scene.is_noisy = seconds / size, False
    scene.hire(prefetch=size, acks_at_end=True)
    scene.note(f"a batch of {size} takes {seconds:.0f} s")
    while True:
        yield from scene.wait(20, 200)
        batches = scene.random.uniform(0.5, 3)
        scene.send(int(batches * size))
        yield from scene.wait(batches * seconds)


def deploy(scene):
    """All consumers stop, or one after another. Their successors have new names."""
    yield from ordinary(scene, load=(0.3, 0.75))
    while True:
        yield from scene.wait(100, 300)
        old, is_rolling = scene.team, scene.random.random() < 0.5
        gap, is_abrupt = scene.random.uniform(10, 90), scene.random.random() < 0.4
        scene.note(f"deploy with a gap of {gap:.0f} s; rolling {is_rolling}, abrupt {is_abrupt}")
        for leaving in [[each] for each in old] if is_rolling else [old]:
            left = [each.receipt for worker in leaving for each in worker.holding]
            if is_abrupt:
                scene.kill(*leaving)
            else:
                yield from scene.retire(*leaving)
            yield from scene.wait(gap / len(old) if is_rolling else gap)
            for each in leaving:
                successor = scene.hire(prefetch=each.prefetch)
            if is_abrupt and left and isinstance(scene, Stream):
                scene.claim(successor, left)
        yield from scene.until(lambda: not scene.waiting)


def long_tasks(scene):
    """Tasks of 30 to 110 s take up a fifth to two fifths of the consumers' time."""
    yield from ordinary(scene, load=(0.1, 0.3), workers=(2, 6), prefetches=(1, 1, 4))
    scene.long_tasks = scene.random.uniform(0.2, 0.4) * len(scene.team) / 70 / scene.rate


def idle_night(scene):
    """Nothing for minutes, then a ramp. Some teams have scaled to nothing, and start late."""
    yield from ordinary(scene, load=(0.4, 0.85))
    peak, team, scales = scene.rate, scene.team, scene.random.random() < 0.4
    yield from scene.wait(30, 90)
    scene.rate = 0
    yield from scene.until(lambda: not scene.unsettled)
    if scales:
        yield from scene.retire(*team)
    yield from scene.wait(250, 500)
    dawn, ramp, delay = scene.now, scene.random.uniform(60, 300), scene.random.uniform(15, 75)
    scene.note(f"a ramp of {ramp:.0f} s" + f"; consumers start after {delay:.0f} s" * scales)
    while scene.rate < peak or not scene.team:
        scene.rate = peak * min(1, (scene.now - dawn) / ramp)
        if not scene.team and scene.now - dawn >= delay:
            for each in team:
                scene.hire(prefetch=each.prefetch)
        yield


def near_capacity(scene):
    yield from ordinary(scene, load=(0.8, 0.95), rate=(0.5, 5))
    scene.is_noisy = True


def lumps(scene):
    """At random moments a request fans out into 2 to 20 seconds of work."""
    capacity = yield from ordinary(scene, load=(0.5, 0.85), rate=(1, 4))
    rate, scene.rate = scene.rate, 0
    size = max(2, round(capacity * scene.between(2, 20)))
    scene.note(f"they come {size} at a time")
    next_at = 0
    while True:
        next_at += scene.random.expovariate(rate / size)
        yield from scene.wait(next_at - scene.now)
        scene.send(size)


def capped_feed(scene):
    """Nobody consumes it. It is full already, or is named for what it is."""
    is_full = scene.random.random() < 0.5
    names = ["activity", "latest", "notifications"] if is_full else ["feed", "recent", "timeline"]
    scene.name = scene.name.replace("orders", scene.random.choice(names))
    scene.cap = scene.random.choice([20, 100, 1000])
    yield
    scene.rate = scene.between(0.1, 3)
    scene.send(scene.cap if is_full else 1)


def log(scene):
    """Nobody consumes it. It grows for ever, or a cron job cuts it back."""
    scene.name = scene.name.replace("orders", scene.random.choice(["log", "audit", "history"]))
    yield
    scene.rate, kept = scene.between(0.2, 3), scene.random.choice([None, 50, 200])
    scene.note(f"{scene.rate:.2f}/s, cut back to {kept}")
    while kept:
        yield from scene.wait(180, 300)
        scene.keep_newest(kept)


def capped_stream(scene):
    """Its cap trims only what was read long ago."""
    scene.cap = scene.random.choice([200, 500])
    yield from ordinary(scene, rate=(1, 4))


def delay_queue(scene):
    scene.delay = scene.random.uniform(30, 400)
    yield from ordinary(scene, rate=(0.2, 2))
    scene.note(f"each message waits {scene.delay:.0f} s")


def schedule(scene):
    """Messages wait in a sorted set, and a timer moves those that are due to the list."""
    scene.delay, period = scene.random.uniform(30, 400), scene.between(2, 60)
    yield from ordinary(scene, rate=(0.2, 2))
    scene.note(f"each message waits {scene.delay:.0f} s, and is moved within {period:.0f} s")
    while True:
        yield from scene.wait(period)
        scene.move_due()


LOOK_ALIKES = [
    *((script, kind) for script in (burst, timer, deploy, long_tasks) for kind in ALL),
    *((script, kind) for script in (idle_night, near_capacity) for kind in ALL),
    *((gathered_batch, kind) for kind in (Stream, *QUEUES)),
    *((large_batch, kind) for kind in (Stream, List, Classic)),
    *((script, List) for script in (timer, capped_feed, log, near_capacity)),
    *((lumps, kind) for kind in (Stream, List, Classic)),
    (capped_stream, Stream),
    (schedule, List),
    *((delay_queue, kind) for kind in QUEUES),
]
