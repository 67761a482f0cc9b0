"""The jobs that were run on an incident, as far as its remedy and its ending depend on them."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from dashboard.actions import ACTIONS
from dashboard.actions.restore import Restore
from dashboard.model.finding import LiveFinding, Remedy
from dashboard.model.jobs import Job


class Attempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    action: str
    ended_at: float | None
    is_settled: bool  # it has ended, and so has its follow-up
    done: int = 0
    removed: int = 0  # messages that it took from the queue, whatever it did with them
    discarded: int = 0
    restored: int = 0
    finished_elsewhere: int = 0
    in_doubt: int = 0  # sent, and neither seen to be finished nor back in this queue
    in_vain: bool = False
    only_nudges: bool = False  # it changed no message, so only the symptom shows if it worked
    account: str = ""  # what its follow-up says
    recipient: str | None = None  # the one consumer that it gave messages to
    next_remedy: Remedy | None = None

    @classmethod
    def of(cls, job: Job) -> "Attempt":
        action, news = ACTIONS[job.action], job.follow_up
        has_moved = action.changes_state or (
            action.sends and action.removes and job.request.get("to", job.queue) != job.queue
        )
        has_moved |= action.sets_aside
        finished = news.finished if news and has_moved else 0
        failed = news.failed + news.expired if news else 0
        is_back = action.changes_state or (news and news.went_to == (job.address.name,))
        came_back = failed if is_back else 0
        removes = action.removes or action.changes_state
        is_left_held = news is not None and news.final and news.held > 0 and not has_moved
        return cls(
            action=job.action,
            ended_at=job.ended_at,
            is_settled=job.is_settled,
            done=job.done,
            removed=job.handled if action.only_searches else job.done * removes,
            restored=job.done if action is Restore else 0,
            discarded=action.discarded(job),
            finished_elsewhere=finished,
            in_doubt=(job.done - finished if has_moved else failed) - came_back,
            in_vain=bool(failed or is_left_held) and not action.only_adds,
            only_nudges=bool(job.done) and not (news or action.removes or action.only_adds),
            account=news.text if news else job.detail,
            recipient=action.recipient(job) if job.done else None,
            next_remedy=news.remedy if news else None,
        )


class Hindsight(Struct, frozen=True, gc=False):
    """What the rules are told of the open incident of a queue or group."""

    tried: frozenset[str] = frozenset()  # actions that were run on it, in vain
    claims: Sequence[Attempt] = ()  # the latest job that gave messages to each consumer
    position: str | None = None  # if a consumer was stuck: it may still hold entries up to here


NO_HINDSIGHT = Hindsight()


def tried_in_vain(attempts: Iterable[Attempt], standing: Sequence[LiveFinding]) -> frozenset[str]:
    """The actions that failed, or after which the likeliest cause began anew."""
    began_anew = (standing[0].symptom.since or 0) if standing else 0
    latest = {each.action: each for each in attempts if each.done}  # a success undoes a failure
    return frozenset(
        each.action
        for each in latest.values()
        if each.in_vain or (each.only_nudges and (each.ended_at or began_anew) < began_anew)
    )
