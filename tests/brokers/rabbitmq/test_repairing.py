"""Repairing dead ends. Each is judged by where messages really end, before and afterwards."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from dashboard.demo.servers import rabbitmq_program
from tests.support.dead_ends import OTHER, REFUSED, REPAIRABLE, plain
from tests.support.deck import Deck, counts, risks
from tests.support.rabbit import Vhost
from tests.support.traffic import repeating
from tests.support.waiting import wait_for
from tests.support.wirings import Wiring, command_in, rerouted

ACTION = "repair-dead-end"


@pytest.fixture(scope="module")
def site(rabbit_server, tmp_path_factory):
    """All are set up at once, since RabbitMQ takes seconds to report a new queue."""
    with Vhost(rabbit_server) as vhost:
        wirings = {}
        for name, (wire, _, _) in (REPAIRABLE | REFUSED | OTHER).items():
            wire(wirings.setdefault(name, Wiring(vhost, f"{name}-")))
        with Deck(tmp_path_factory.mktemp("repairs"), [vhost.url], interval=0.3) as deck:

            def have_their_policies():
                sources = (q for q in deck.listing()["queues"] if q["name"].endswith("-work"))
                return sum(bool(q["policy"]) and ACTION in q["can"] for q in sources) == len(
                    wirings
                )

            wait_for(have_their_policies)
            yield deck, wirings


@pytest.mark.parametrize("name", REPAIRABLE)
def test_every_dead_letter_is_kept_and_nothing_else_is_rerouted(site, name):
    (deck, wirings), (_, bindings, fields) = site, REPAIRABLE[name]
    w, fields = wirings[name], dict(fields)
    request = {"action": ACTION, "queue": deck.queue(w.source)["id"]}
    if not fields.pop("may_be_unnoticed", False):
        assert deck.finding("dead-end", w.source)["remedy"]["request"] == request
    others, dead, declared = w.others(), w.dead_letters(), w.declared()
    assert not all(dead.values())

    plan = deck.ok("POST", "/plans", request | fields)
    assert (risks(plan), w.declared()) == ([], declared)
    job = deck.run(plan)
    assert (job["state"], counts(job)) == ("done", {"done": 1}), job

    made = {each[:2] for each in w.declared() - declared if isinstance(each, tuple)}
    assert made == {(w.prefix + x, key.replace("WORK", w.source)) for x, key in bindings}
    now = w.dead_letters(every_one_arrives=True)
    assert rerouted({body: was for body, was in dead.items() if was}, now) == {}
    assert {len(each) for each in now.values()} == {1}
    assert rerouted(others, w.others()) == {}
    assert deck.refused(ACTION, {"id": request["queue"]})["code"] == "not-needed"


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_gives_the_policy_after_which_the_repair_works(site, name):
    (deck, wirings), (_, (words, keys), _) = site, REFUSED[name]
    w = wirings[name]
    queue, others, dead, declared = deck.queue(w.source), w.others(), w.dead_letters(), w.declared()
    problem = deck.refused(ACTION, queue)
    assert (problem["code"], w.declared()) == ("needs-policy", declared), problem
    assert words in problem["detail"]
    assert set(json.loads(shlex.split(command_in(problem))[-1])) == keys

    w.paste(command_in(problem))
    assert counts(deck.do(ACTION, queue, exchange_type="fanout")) == {"done": 1}
    now = w.dead_letters(every_one_arrives=True)
    assert rerouted({body: was for body, was in dead.items() if was}, now) == {}
    assert rerouted(others, w.others()) == {}


def test_a_missing_exchanges_type_is_asked_for(site):
    deck, w = site[0], site[1]["asked"]
    queue = deck.queue(w.source)
    problem = deck.refused(ACTION, queue, 400)
    assert "asked-dlx does not exist" in problem["detail"]
    assert "Set `exchange_type` to `direct`" in problem["detail"]
    deck.refused(ACTION, queue, 400, exchange_type="Topic")

    plan = deck.plan(ACTION, queue, exchange_type="topic", transient=True)
    assert plan["notes"][:3] == [
        "Now its dead letters go with the key 'k' to no queue, "
        "as exchange asked-dlx does not exist.",
        "Afterwards they go with the key 'k' through asked-dlx (topic) to asked-work.parking-lot.",
        "It declares the durable queue asked-work.parking-lot, the transient topic exchange "
        "asked-dlx and a binding on asked-dlx with the key 'k'.",
    ]
    ends = {when: plan["paths"][when][-1]["target"]["name"] for when in ("before", "after")}
    assert ends == {"before": "nowhere", "after": "asked-work.parking-lot"}
    deck.run(plan)
    w.channel.exchange_declare("asked-dlx", "topic")  # as the application would


def test_the_incident_ends_and_what_is_parked_can_be_requeued(site):
    deck, w = site[0], site[1]["requeued"]

    def incident():
        found = (i for i in deck.ok("GET", "/incidents") if i["subject"] == w.source)
        return next((each for each in found if each["cause"] == "dead-end"), {})

    job = deck.run(deck.ok("POST", "/plans", wait_for(incident)["remedy"]["request"]))
    assert job["detail"].startswith("Repaired, and read back: its dead letters go with the key")
    assert wait_for(lambda: incident()["ending"]) == "recovered"
    assert incident()["outcome"] == job["detail"]
    w.vhost.publish(w.source, "failed once")
    w.channel.basic_reject(wait_for(lambda: w.channel.basic_get(w.source)[0]).delivery_tag, False)
    parking = deck.queue(f"{w.source}.parking-lot", role="dead-letter", ready=1)
    assert counts(deck.do("requeue", parking, to="origin")) == {"done": 1}
    assert [body for _, _, body in w.vhost.drain(w.source)] == [b"failed once"]


def test_nothing_is_declared_if_things_are_not_as_previewed(site):
    deck, w = site[0], site[1]["changed"]
    plans = [deck.plan(ACTION, deck.queue(w.source)) for _ in range(3)]

    def run_leaving_all_as_it_is():
        declared, job = w.declared(), deck.run(plans.pop())
        assert w.declared() == declared
        return job["state"], counts(job), "changed since the preview" in job["detail"]

    w.policy("changed", f"^{w.source}.parking", message_ttl=1000)
    assert run_leaving_all_as_it_is() == ("failed", {}, True)
    w.vhost.api("DELETE", f"policies/{w.vhost.path}/changed")
    w.exchange("events", "fanout")
    w.link("events", "", "dlx")
    w.bind("events", "", "theirs")
    assert run_leaving_all_as_it_is() == ("failed", {}, True)
    w.bind("dlx", "k", "theirs")
    assert run_leaving_all_as_it_is() == ("done", {"skipped": 1}, False)


def test_the_parking_queue_can_be_chosen_if_it_keeps_what_it_gets(site):
    deck, w = site[0], site[1]["chosen"]
    queue = deck.queue(w.source)
    w.queue("short", message_ttl=1000)
    w.vhost.declare("chosen-temporary", auto_delete=True)
    for name in (w.source, "chosen-short", "chosen-temporary", "amq.mine", "x" * 256):
        assert deck.refused(ACTION, queue, parking_queue=name)["code"] == "target-would-drop"
    w.queue("old", max_priority=3)
    assert counts(deck.do(ACTION, queue, parking_queue="chosen-old")) == {"done": 1}
    assert list(w.dead_letters(every_one_arrives=True).values()) == [{"chosen-old"}]


def test_a_cycle_set_by_arguments_needs_a_new_declaration(site):
    deck, w = site[0], site[1]["delay"]
    problem = deck.refused(ACTION, {"id": deck.finding("dead-end", w.source)["queue"]})
    assert (problem["code"], "drops such a cycle" in problem["detail"]) == (
        "needs-declaration",
        True,
    )
    w.channel.queue_delete(w.source)
    port = w.vhost.server.management_port
    command = command_in(problem).replace(" ", f" --host=127.0.0.1 --port={port} ", 1)
    subprocess.run(command, shell=True, check=True, capture_output=True, timeout=60)
    (row,) = w.listing("queues")
    assert row["arguments"].items() >= {("x-message-ttl", 60_000), ("x-dead-letter-exchange", "")}
    assert row["arguments"]["x-dead-letter-routing-key"] == "delay-work.parking-lot"


def rabbitmqctl(server, command):
    """Pastes it into a shell that finds the `rabbitmqctl` of the server's own release."""
    program = Path(rabbitmq_program())
    if not (tool := program.with_name("rabbitmqctl")).exists():  # it is in a Debian root
        tool = server.folder / "rabbitmqctl"
        tool.write_text(program.read_text().replace("/rabbitmq-server", "/rabbitmqctl"))
        tool.chmod(0o755)
    path = f"{tool.parent}:{os.environ['PATH']}"
    environment = os.environ | server.env | {"PATH": path}
    ran = subprocess.run(
        command, shell=True, cwd=server.folder, env=environment, capture_output=True, timeout=120
    )
    assert ran.returncode == 0, ran


def test_the_parking_queue_falls_under_no_limit_unnoticed(rabbit_server, open_deck):
    name = '-it\'s a "$(queue)" (订单) [1]+\\d'
    with Vhost(rabbit_server, "-the 'shop' $HOME") as vhost:
        w = Wiring(vhost, name)
        plain(w)
        deck = open_deck(vhost.url)
        queue = deck.queue(w.source)
        w.policy("some", "^-it", max_length=10)
        assert f"the durable queue dead-letters.{w.source} " in deck.plan(ACTION, queue)["notes"][2]

        w.policy("some", ".*", dead_letter_exchange=name + "dlx")
        assert "falls under the policy some" in " ".join(deck.plan(ACTION, queue)["notes"])

        w.policy("some", ".*", priority=3, message_ttl=60_000, overflow="reject-publish-dlx")
        problem = deck.refused(ACTION, queue)
        assert "would fall under the policy some, with message-ttl 60000" in problem["detail"]
        rabbitmqctl(rabbit_server, command_in(problem))
        plan = deck.plan(ACTION, queue)
        assert (risks(plan), counts(deck.run(plan))) == ([], {"done": 1})

        def in_force():
            rows = vhost.api("GET", f"queues/{vhost.path}")
            return {row["name"]: row.get("effective_policy_definition") for row in rows}

        own = {"overflow": "reject-publish-dlx"}
        expected = {w.source: own | {"message-ttl": 60_000}, f"{w.source}.parking-lot": own}
        wait_for(lambda: in_force() == expected)

        w.channel.queue_delete(f"{w.source}.parking-lot")
        w.policy("host", ".*", api="operator-policies", expires=2_419_200_000)
        assert risks(deck.plan(ACTION, queue)) == ["parking-limits"]


def test_a_user_who_may_not_bind_is_told_what_was_done(vhost, open_deck):
    w, user = Wiring(vhost), f"{vhost.name}-user"
    plain(w)
    vhost.api("PUT", f"users/{user}", {"password": "pw", "tags": "monitoring"})
    vhost.allow(user, configure="parking-lot$", write="parking-lot$", read="^$")
    deck = open_deck(vhost.url.replace("guest:guest", f"{user}:pw"))
    job = deck.do(ACTION, deck.queue("work"))
    assert (job["state"], "ACCESS_REFUSED" in job["detail"]) == ("failed", True)
    assert "It had declared the durable queue work.parking-lot." in job["detail"]
    vhost.allow(user, configure="^$", write="parking-lot$", read="^dlx$")
    assert counts(deck.do(ACTION, deck.queue("work"))) == {"done": 1}
    vhost.api("DELETE", f"users/{user}")


@pytest.mark.long
def test_dead_letters_that_were_seen_to_vanish_or_to_be_held_are_kept(vhost, open_deck):
    """RabbitMQ tries those that it holds again after three minutes."""
    w = Wiring(vhost)
    w.exchange("dlx", "direct")
    w.bind("dlx", "other", "theirs")
    w.queue("delay", "dlx", message_ttl=500)
    safe = {"dead_letter_strategy": "at-least-once", "overflow": "reject-publish"}
    w.queue("held", "dlx", "k", queue_type="quorum", message_ttl=100, **safe)
    vhost.publish("held", "1", "2")
    deck, channel = open_deck(vhost.url, stale_after=10), vhost.connect().channel()
    with repeating((0.2, lambda: channel.basic_publish("", "delay", b"expires"))):
        for name in ("delay", "held"):
            request = deck.finding("dead-end", name)["remedy"]["request"]
            assert counts(deck.run(deck.ok("POST", "/plans", request))) == {"done": 1}
        wait_for(
            lambda: (
                ("dead-end", "delay") not in deck.warnings() and vhost.depth("delay.parking-lot")
            )
        )
    deck.queue("delay.parking-lot", role="dead-letter")
    wait_for(lambda: vhost.depth("held.parking-lot") == 2, 300)
    deck.cleared("dead-end")
    assert vhost.depth("theirs") == 0
