"""What can go wrong during a job. Each fault is a function of the site and the moment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tests.support.waiting import wait_for


@dataclass(frozen=True)
class Fault:
    kind: str
    strike: Callable
    circumstance: str = ""
    kills_queuedeck: bool = False
    kills_broker: bool = False
    breaks_connection: bool = True
    changes_server: bool = False  # the job must say so
    undoes_work: bool = False  # the broker may take back what it had confirmed

    @property
    def name(self):
        return f"{self.kind} {self.circumstance}".strip()


def _kill_queuedeck(site, moment):
    moment.deck.child.kill()
    site.cut()
    moment.deck.launch()
    moment.struck()


def _cut(site, moment):
    site.cut()
    moment.struck()


def _kill_broker(site, moment):
    site.kill(moment.work)
    moment.struck()
    site.cut()
    site.restart(moment.work)


QUEUEDECK_KILLED = Fault("Queuedeck killed", _kill_queuedeck, kills_queuedeck=True)
CUT = Fault("connection cut", _cut)
BROKER_KILLED = Fault("broker killed", _kill_broker, kills_broker=True)


def losing(fault, *choices):
    """The fault, once the job's "requests" or "replies" are being lost on the way. A random moment
    would nearly always fall between two writes, where even a careless job loses nothing."""

    def strike(site, moment):
        if what := moment.chance.choice(choices):
            site.lose(moment, what)
            wait_for(lambda: site.has_lost() or moment.has_ended())
            moment.let_job_run()
        fault.strike(site, moment)

    circumstance = f"with {choices[0]} in flight" if len(choices) == 1 else ""
    return replace(fault, strike=strike, circumstance=circumstance)


def _of_site(method, *arguments):
    return lambda site, moment: getattr(site, method)(moment, *arguments)


_failover = partial(Fault, changes_server=True)
_switchover = partial(_failover, breaks_connection=False)
DIRECT = (
    losing(QUEUEDECK_KILLED, "requests", "replies", None),
    losing(BROKER_KILLED, "requests", "replies", None),
    losing(CUT, "requests"),
    losing(CUT, "replies"),
)
OLDER_SNAPSHOT = _failover("restart from an older snapshot", _of_site("go_back"), undoes_work=True)
SENTINEL = (
    _switchover("SENTINEL FAILOVER", _of_site("fail_over")),
    _failover("master killed", _of_site("kill_master")),
)
CLUSTER = (
    _switchover("CLUSTER FAILOVER", _of_site("fail_over")),
    _switchover("CLUSTER FAILOVER TAKEOVER", _of_site("take_over")),
    _failover("primary killed", _of_site("kill_primary")),
    Fault("resharding", _of_site("reshard"), breaks_connection=False),
)
