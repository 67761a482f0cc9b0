"""A move's bookkeeping: the decision on each message, its copy in the trash, and the counts."""

from collections import Counter, deque
from typing import Literal

from msgspec import Struct

from dashboard.brokers.base import Control, Step
from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.model.trash import KeptState


class Decision(Struct, gc=False):
    """What to do with one message. Only `send` and `discard` take it out of its queue.

    One that stays is counted with a reason (`skip`), shown as a search's match (`show`), or
    neither (`ignore`).
    """

    verb: Literal["send", "discard", "skip", "show", "ignore"]
    skip_reason: str | None = None
    target: Target | None = None
    new_routing_key: str | None = None
    new_body: bytes | None = None
    new_properties: bytes | None = None
    keeps_original: bool = False  # in the trash, for a restore
    is_at_risk: bool = False  # the target could destroy it, so a copy is kept until there is proof

    @property
    def leaves(self) -> bool:
        return self.verb in ("send", "discard")


class Taken(Struct, gc=False):
    """A message that a move has taken from its source."""

    delivery: Delivery
    decision: Decision
    trash_key: int | None = None
    body_page: int | None = None  # where its body is spooled, if the delivery no longer has it
    is_rotated: bool = False  # it was sent to the source's own tail, whatever the decision


class Ledger:
    def __init__(self, scope: MoveScope, control: Control, observer: QueueObserver | None) -> None:
        self.copied: dict[int, Taken] = {}  # by delivery tag: in the trash, and not acknowledged
        self.reported = 0  # as done or skipped
        self._scope, self._source = scope, scope.source
        self._control, self._observer = control, observer
        self._settled: list[Taken] = []  # since the last report
        self._back_in_source = 0  # up to the last report
        self._carried_over = 0  # how many of the settled the last report left for the next
        self._last_removed = deque[int](maxlen=scope.window)  # their keys in the trash

    @property
    def back_in_source(self) -> int:
        """How many were taken and then published to the source again."""
        return self._back_in_source + sum(each.is_rotated for each in self._settled)

    def copy_to_trash(self, batch: list[Taken], *, copy_all: bool) -> None:
        """Copy those that the trash is to keep. `copy_all`: the rest too, until settled."""
        at_risk = [each for each in batch if each.decision.is_at_risk]
        size = sum(len(each.delivery.body) + len(each.delivery.wire) for each in at_risk)
        if at_risk and not self._control.wants_copies(size):
            for each in at_risk:
                each.decision.is_at_risk = False
        lasting = [m for m in batch if m.decision.keeps_original or m.decision.is_at_risk]
        if copied := batch if copy_all else lasting:
            messages = [self._source.message(each.delivery) for each in copied]
            keys = self._control.keep(messages, briefly=not lasting)
            for each, key in zip(copied, keys, strict=True):
                each.trash_key, self.copied[each.delivery.tag] = key, each

    def note_settled(self, batch: list[Taken]) -> None:
        """These were acknowledged, or are held until the move hands them back."""
        self._settled += batch
        if self.copied:
            for each in batch:
                self.copied.pop(each.delivery.tag, None)

    def report(self, channel: Channel | None, *, lags: bool = False) -> Step:
        """Account for what was settled since the last report.

        With no working channel nothing can prove an original removed, so its copy stays unsure.
        `lags`: the channel has had a reply since the last report, and will before the next. Those
        replies are the proof, so the latest removals wait for the next report.
        """
        source, self._back_in_source = self._source, self.back_in_source
        settled, self._settled = self._settled, []
        if lags:
            later = {id(m): m for m in settled[self._carried_over :] if _needs_proof(m)}
            self._settled = list(later.values())
            settled = [each for each in settled if id(each) not in later]
        self._carried_over = len(self._settled)
        left = [each for each in settled if each.decision.leaves and not each.is_rotated]
        originals = _keys([each for each in left if each.decision.keeps_original])
        if originals and channel:
            if not lags:
                channel.depth(source.name)  # its answer proves that the acknowledgements arrived
            self._control.mark_kept(list(originals), KeptState.REMOVED)
            self._last_removed += sorted(originals)
        elif not channel and source.policy.type == "quorum":
            # The acknowledgements arrived, but without its majority the queue cannot store them.
            self._control.mark_kept(list(self._last_removed), KeptState.UNSURE)
        unproven = _keys([each for each in left if each.decision.is_at_risk])
        self._control.keep_until_proven(list(unproven - originals))
        # A queue with settings that we do not know may confirm a message and still drop it.
        doubtful = _keys([each for each in settled if each.is_rotated and source.policy.unknown])
        self._control.forget_kept(list(_keys(settled) - originals - unproven - doubtful))
        fingerprints = (each.delivery.fingerprint() for each in left)
        self._scope.context.overlap.note_removed(self._scope.removed_by_others, fingerprints)
        sent = Counter(each.decision.target.name for each in left if each.decision.target)
        self._back_in_source += sent[source.name]
        if self._observer:
            for name, count in sent.items():
                self._observer.note_sent(name, count)
        skipped = Counter(m.decision.skip_reason for m in settled if m.decision.skip_reason)
        shown = [each.delivery for each in settled if each.decision.verb == "show"]
        found = tuple(source.message(d, f"{d.fingerprint()}-{d.tag}") for d in shown)
        self.reported += len(left) + len(found) + skipped.total()
        return Step(done=len(left) + len(found), skipped=skipped, found=found)

    def note_handed_back(self, *, except_for: list[Taken]) -> None:
        """The source has all unsettled messages again but these, which only the trash now has."""
        only_copies = _keys(except_for)
        self._control.mark_kept(sorted(only_copies), KeptState.REMOVED)
        self._control.forget_kept(sorted(_keys(list(self.copied.values())) - only_copies))
        self.copied = {each.delivery.tag: each for each in except_for}


def _needs_proof(message: Taken) -> bool:
    return message.decision.keeps_original and not message.is_rotated


def _keys(batch: list[Taken]) -> set[int]:
    return {each.trash_key for each in batch if each.trash_key is not None}
