"""Dead ends to repair, by name: how to set one up, what is expected, and the plan's fields."""

REPAIRABLE, REFUSED = {}, {}


def case(table, *expected, **fields):
    def note(wire):
        table[wire.__name__] = wire, expected, fields

    return note


# Each names the bindings that its repair must make, as an exchange and a key.
for _kind, _key in (("direct", "k"), ("topic", "k"), ("fanout", ""), ("headers", "")):
    REPAIRABLE[f"missing_{_kind}"] = (
        lambda w: w.queue("work", "dlx", "k"),
        [("dlx", _key)],
        {"exchange_type": _kind},
    )
    REPAIRABLE[f"unbound_{_kind}"] = (
        lambda w, kind=_kind: (w.exchange("dlx", kind), w.queue("work", "dlx", "k")),
        [("dlx", _key)],
        {},
    )


@case(REPAIRABLE, ("dlx", "k"))
def shared_with_other_queues(w):
    w.exchange("dlx", "topic")
    w.bind("dlx", "a.#", "theirs")
    w.queue("neighbour", "dlx", "a.1")
    w.queue("work", "dlx", "k")


@case(REPAIRABLE, ("dlx", "k"))
def set_by_policy_on_a_quorum_queue(w):
    w.exchange("dlx", "direct")
    keys = {"dead_letter_exchange": w.prefix + "dlx", "dead_letter_routing_key": "k"}
    w.policy(w.prefix, f"^{w.source}$", **keys)
    w.queue(queue_type="quorum")


@case(REPAIRABLE)
def no_queue_named_after_the_key(w):
    w.queue("work", "", "failures")


@case(REPAIRABLE, ("dlx", "a.1"), ("dlx", "b.1"), ("dlx", "WORK"))
def own_keys_on_direct(w):
    w.exchange("dlx", "direct")
    w.queue("work", "dlx")
    w.feed("direct", "a.1", "b.1")


@case(REPAIRABLE, ("dlx", "a.*"), ("dlx", "k"), ("dlx", "WORK"), may_be_unnoticed=True)
def own_keys_beside_another_pattern(w):
    w.exchange("dlx", "topic")
    w.bind("dlx", "b.#", "theirs")
    w.bind("dlx", "a.*.x", "theirs")
    w.queue("work", "dlx")
    w.feed("topic", "a.*", "a.1", "k")


@case(REPAIRABLE, ("dlx", "b.1"), ("dlx", "WORK"), may_be_unnoticed=True)
def own_keys_of_which_some_arrive(w):
    w.exchange("dlx", "direct")
    w.bind("dlx", "a.1", "theirs")
    w.queue("work", "dlx")
    w.feed("direct", "a.1", "b.1")


@case(REPAIRABLE, ("dlx", "#"))
def any_key_on_topic(w):
    w.exchange("dlx", "topic")
    w.queue("work", "dlx")
    w.feed("fanout", "")


@case(REPAIRABLE, ("inner", "k"))
def a_chain_that_others_use(w):
    w.exchange("dlx", "fanout")
    w.exchange("inner", "direct")
    w.link("dlx", "", "inner")
    w.link("inner", "k", "dlx")
    w.bind("inner", "other", "theirs")
    w.queue("work", "dlx", "k")


@case(REPAIRABLE, ("dlx", "k"))
def an_alternate_that_others_use(w):
    w.exchange("dlx", "direct", alternate="spare")
    w.exchange("spare", "topic")
    w.bind("spare", "a.#", "theirs")
    w.queue("work", "dlx", "k")


@case(REPAIRABLE, ("dlx", "k"))
def a_missing_alternate(w):
    w.exchange("dlx", "direct", alternate="spare")
    w.queue("work", "dlx", "k")


@case(REPAIRABLE, ("spare", "k"))
def a_fanout_whose_alternate_others_use(w):
    w.exchange("dlx", "fanout")
    w.policy(w.prefix, f"^{w.prefix}dlx$", "exchanges", alternate_exchange=w.prefix + "spare")
    w.exchange("spare", "direct")
    w.bind("spare", "other", "theirs")
    w.queue("work", "dlx", "k")


@case(REPAIRABLE, ("spare", ""), may_be_unnoticed=True)
def any_key_and_an_unbound_alternate(w):
    w.exchange("dlx", "direct", alternate="spare")
    w.exchange("spare", "fanout")
    w.bind("dlx", "a.1", "theirs")
    w.queue("work", "dlx")
    w.feed("fanout", "")


@case(REPAIRABLE, exchange_type="direct")
def a_policy_gives_the_new_exchange_an_alternate(w):
    w.exchange("spare", "fanout")
    w.bind("spare", "", "unrouted")
    w.policy(w.prefix, f"^{w.prefix}dlx$", "all", alternate_exchange=w.prefix + "spare")
    w.queue("work", "dlx", "k")


# Each gives words of the refusal, and keys that the policy in its command must have.
@case(REFUSED, "would need a binding for each", {"dead-letter-routing-key", "max-length"})
def any_key_on_direct(w):
    w.exchange("dlx", "direct")
    w.policy(w.prefix, f"^{w.source}", priority=7, max_length=500)
    w.queue("work", "dlx")
    w.feed("topic", "a.#")


@case(REFUSED, "would copy messages", {"dead-letter-routing-key", "dead-letter-exchange"})
def a_binding_would_copy_from_upstream(w):
    w.exchange("dlx", "fanout")
    w.exchange("events", "topic")
    w.link("events", "a.*", "dlx")
    w.bind("events", "*.1", "theirs")
    w.policy(w.prefix, f"^{w.source}$", dead_letter_exchange=w.prefix + "dlx")
    w.queue()


@case(REFUSED, "would copy messages", {"alternate-exchange"})
def own_keys_overlap_another_pattern(w):
    w.exchange("dlx", "topic")
    w.bind("dlx", "*.1", "theirs")
    w.queue("work", "dlx")
    w.feed("topic", "a.*")


@case(REFUSED, "would copy messages", {"alternate-exchange"})
def headers_that_others_use(w):
    w.exchange("dlx", "headers")
    w.bind("dlx", "", "theirs", tag="red")
    w.queue("work", "dlx", "k")


@case(REFUSED, "would take messages away from", {"alternate-exchange"})
def a_binding_would_take_from_an_alternate(w):
    w.exchange("dlx", "fanout", alternate="spare")
    w.exchange("spare", "direct")
    w.bind("spare", "other", "theirs")
    w.queue("work", "dlx")
    w.feed("topic", "#")


@case(REFUSED, "a queue named after each", {"dead-letter-routing-key", "dead-letter-exchange"})
def own_keys_on_the_default_exchange(w):
    w.policy(w.prefix, f"^{w.source}$", dead_letter_exchange="")
    w.queue()
    w.feed("direct", "a.1")


def plain(w):
    w.exchange("dlx", "direct")
    w.queue("work", "dlx", "k")


def missing(w):
    w.queue("work", "dlx", "k")


def cycle(w):
    w.queue("work", "", "work", message_ttl=60_000)


OTHER = {
    name: (wire, (), {})
    for wire, names in ((plain, "requeued changed chosen"), (missing, "asked"), (cycle, "delay"))
    for name in names.split()
}
