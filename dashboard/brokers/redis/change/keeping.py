"""Handing messages between Redis and the trash, once each, wherever the process may die.

The trash and Redis cannot commit together. So while a batch changes hands its ids are in a set of
receipts beside the queue, which the script changes together with the queue. A receipt says "Redis
has this one", and a restore skips it. Where receipts cannot be written a restore may repeat one
batch; it never leaves one out.
"""

from collections.abc import Callable, Iterator, Sequence

from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.outcomes import Outcomes, batch_size
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import failed
from dashboard.model.message import Message
from dashboard.model.names import to_bytes
from dashboard.model.orders import Kept, KeptState, Restore
from dashboard.model.wording import counted

_RECEIPT_SECONDS = 8 * 86_400  # longer than the trash keeps anything


def _receipts_key(keyspace: Keyspace, key: bytes, control: Control) -> bytes | None:
    tag = key.partition(b"{")[2].partition(b"}")[0] or key
    receipts = b"queuedeck:receipts:{%s}:%s" % (tag, control.trash_id.encode())
    usable = keyspace.together(key, receipts) and not failed(keyspace.ask([("SCARD", receipts)])[0])
    return receipts if usable else None


def kept_while(
    keyspace: Keyspace,
    key: bytes,
    control: Control,
    messages: Sequence[Message],
    remove: Callable[[bytes | None], Outcomes],
) -> Outcomes:
    """Keep copies of `messages`, then call `remove` with the key of the receipts."""
    receipts, ids = _receipts_key(keyspace, key, control), [each.id for each in messages]
    if receipts and ids:
        keyspace.ask([("SADD", receipts, *ids), ("EXPIRE", receipts, _RECEIPT_SECONDS)])
    try:
        keys = control.keep(messages)
    except Exception:
        _tear_up(keyspace, receipts, ids)
        raise
    outcomes = remove(receipts)
    removed = [kept for index, kept in enumerate(keys) if outcomes.is_done(index)]
    control.mark_kept(removed, KeptState.REMOVED)
    control.forget_kept([kept for index, kept in enumerate(keys) if not outcomes.is_done(index)])
    if outcomes.letters.count(b"d") < len(ids):
        _tear_up(keyspace, receipts, ids)
    return outcomes


def _tear_up(keyspace: Keyspace, receipts: bytes | None, ids: list[str]) -> None:
    if receipts and ids:
        keyspace.ask([("SREM", receipts, *ids)])


def prepare_restore(
    order: Restore, keyspace: Keyspace, add: str, key_of: Callable[[Message], bytes]
) -> Operation:
    def put_back(control: Control, key: bytes, batch: list[Kept]) -> Iterator[Step]:
        receipts = _receipts_key(keyspace, key, control)
        keys = (key, receipts) if receipts else (key,)
        arguments = [argument for kept in batch for argument in _arguments(kept)]
        outcomes = Outcomes(
            *keyspace.write("EVAL", scripts.PUT_BACK, len(keys), *keys, add, *arguments)
        )
        letters = outcomes.letters.ljust(len(batch), b"f")
        back = [kept for kept, letter in zip(batch, letters, strict=True) if letter in b"ds"]
        control.forget_kept([kept.key for kept in back])
        stayed = (kept for kept, letter in zip(batch, letters, strict=True) if letter not in b"ds")
        alone = [kept.key for kept in stayed if kept.state is KeptState.REMOVED]
        control.mark_kept(alone, KeptState.REMOVED)
        yield from outcomes.steps("It was back in the queue already.")
        _tear_up(keyspace, receipts, [kept.message.id for kept in back])

    def run(control: Control) -> Iterator[Step]:
        left = order.count
        while left > 0 and (room := control.allowance(batch_size(order.size_bytes // order.count))):
            batch = control.take_kept(room)
            left = left - len(batch) if batch else 0
            for key in dict.fromkeys(key_of(kept.message) for kept in batch):
                yield from put_back(control, key, [k for k in batch if key_of(k.message) == key])

    pending = any(message.group is not None for message in order.sample)
    note = (
        "They become pending again, with the consumer that held them. "
        "One that has since left the stream is added anew, and every group receives it."
    )
    return Operation(
        count=order.count,
        summary=f"Restore {counted(order.count, 'message')} to {order.to.name}",
        run=run,
        sample=order.sample,
        notes=[note if pending else "They are added in the order that they had."],
        targets=[order.to],
    )


def _arguments(kept: Kept) -> tuple[bytes | str | int, ...]:
    message = kept.message
    values = [part for pair in message.fields for part in pair] or [message.body]
    group, owner = scripts.optional(message.group), to_bytes(message.consumer or "")
    unsure = int(kept.state is not KeptState.REMOVED)
    return message.id, unsure, group, owner, message.deliveries or 0, len(values), *values
