import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import redis

from dashboard.demo.processes import free_port
from tests.support.program import COMMAND
from tests.support.streams import add, owners, strand
from tests.support.terminal import Terminal, hidden_characters
from tests.support.waiting import wait_for

NASTY = "\x1b]0;t\x07\x1b[2J\x9b1m\r\x08\x7f\u202e\u2066\u2028[/b][red]:smile:"


def row(printed, name):
    (line,) = [each for each in printed.out.splitlines() if each.startswith(f"{name} ")]
    return re.split(r"  +", line)


def remedy_for(cli, words):
    def printed():
        blocks = [each for each in cli("incidents").out.split("\n\n") if words in each]
        return re.findall(r"^    (queuedeck .*)", "".join(blocks), re.M)

    return wait_for(printed)[0]


def as_bash_reads(line):
    echo = 'queuedeck() { printf "%s\\0" "$@"; }; '
    done = subprocess.run(["bash", "-c", echo + line], capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


def test_ls_gives_figures_and_a_dash_for_what_is_not_known(cli, shared, filled):
    listed = filled("ls.jobs", *range(1200))
    add(shared.client, 3, "ls.log")
    shared.deck.queue("ls.log", length=3)
    printed = cli("ls", "ls.")
    assert row(printed, "ls.jobs")[:6] == ["ls.jobs", "main", "0", "list", "1200", "-"]
    assert row(printed, "ls.log")[4] == "3 kept"
    (queue,) = json.loads(cli("ls", "ls.jobs", "--json").out)["queues"]
    assert (queue["id"], queue["ready"], queue["in_flight"]) == (listed["id"], 1200, None)
    assert len(cli("ls", "ls.", "--limit", 1).out.splitlines()) == 2
    assert cli("ls", "nothing-like-it") == (0, "", "No queue matches.\n")
    for typed in ("kind:straem", "knid:stream", "Kind=stream"):
        assert cli("ls", typed).err == "No queue matches. Did you mean kind:stream?\n"
    assert "These match some: kind:list, " in cli("ls", "kind:kafka").err


def test_a_broker_that_is_down_is_named_and_its_figures_marked(
    cli_for, open_deck, client, redis_server
):
    strand(client, 2)
    deck = open_deck(redis_server.url, f"redis://127.0.0.1:{free_port()}")
    cli = cli_for(deck.serve())
    deck.finding("consumer-stuck")
    assert "other1 have been read" in cli("peek", "elsewhere").only_line()
    assert re.search(r"Not searched:\n(.*\n)*  other1: ", cli("find", "absent").out)
    redis_server.stop()
    deck.queue("orders", stale=True)
    assert row(cli("ls"), "orders")[-1].startswith("stale")
    assert ", stale" in cli("workers").out
    for command in ("ls", "workers", "incidents"):
        said = cli(command).err
        assert "main is unreachable, so its figures are stale" in said
        assert "other1 is unreachable, and has not been read" in said


def test_an_ambiguous_name_lists_what_can_be_typed_back(cli, shared, filled):
    filled("twin", "in 0")
    with redis.Redis(port=shared.redis.port, db=3, protocol=2) as other:
        other.rpush("twin", "in 3")
        shared.deck.queue("twin", scope="3")
        refused = cli("discard", "twin", "--yes")
        assert (refused.status, other.llen("twin"), shared.client.llen("twin")) == (1, 1, 1)
    choices = [shlex.split(each, comments=True) for each in refused.err.splitlines()[1:]]
    assert sorted(choices) == [["twin", "--scope", "0"], ["twin", "--scope", "3"]]
    assert all(f"in {each[-1]}" in cli("peek", *each).out for each in choices)
    assert "twin --scope 3" in cli("peek", "twin", "--scope", 5).err


@pytest.mark.parametrize("typed", ["invoice.mial", "INVOICE.MAIL", "e.ma"])
def test_a_wrong_name_gets_the_nearest_and_nothing_is_done(cli, shared, filled, typed):
    filled("invoice.mail", "a")
    assert "Did you mean invoice.mail" in cli("discard", typed, "--yes").only_line()
    assert shared.client.llen("invoice.mail") == 1


def test_peek_pages_selects_and_masks(cli, shared, filled):
    bodies = [json.dumps({"n": n, "price": "1.50", "password": "hunter2"}) for n in range(1100)]
    filled("peeked", *bodies)
    first = cli("peek", "peeked")
    assert (len(first.out.splitlines()), "20 messages of 1,100" in first.err) == (21, True)
    assert "hunter2" not in first.all + cli("peek", "peeked", "--full").all
    many = json.loads(cli("peek", "peeked", "--limit", "1,050", "--json").out)
    assert len({each["id"] for each in many["messages"]}) == 1050
    one = cli("peek", "peeked", "--where", "n=1077", "--where", "price=1.50")
    assert ('"n": 1077' in one.out, "1 match in 1,100" in one.err) == (True, True)
    assert "--group" in cli("peek", "peeked", "--group", "g").only_line()
    assert shared.client.llen("peeked") == 1100


def test_peek_and_workers_show_who_holds_what(cli, shared):
    ids = strand(shared.client, 2, "holder", "held")
    shared.deck.queue("held", in_flight=2)
    assert "--state pending (2)" in cli("peek", "held").err
    pending = cli("peek", "held", "--state", "pending", "--group", "billing")
    consumer, idle, deliveries = row(pending, ids[0])[2:5]
    assert (consumer, idle[-4:], deliveries) == ("holder", " min", "1")
    cells = wait_for(lambda: row(cli("workers", "--queue", "held"), "holder"))
    assert (cells[2], cells[3], cells[5]) == ("-", "held › billing", "2")
    assert [each["name"] for each in json.loads(cli("workers", "holder", "--json").out)] == [
        "holder"
    ]


def test_find_lists_hits_and_what_it_left_out(cli, shared, filled):
    filled("sought", '{"order": {"id": 4711}}', "timed out")
    with shared.client.pubsub() as subscriber:
        subscriber.subscribe("news")
        shared.deck.queue("news")
        found, missing = cli("find", "order.id=4711"), cli("find", "no", "such", "words")
        assert "0 messages passed" in cli("peek", "news", "--wait", "0s").err
    assert (found.status, "1 match." in found.out, "sought" in found.out) == (0, True, True)
    assert re.search(
        r"Not found in what was searched.*\nNot searched:\n(.*\n)*  news: ", missing.out
    )
    (hit,) = json.loads(cli("find", "TIMED", "--in", "sought", "--json").out)["hits"]
    assert hit["message"]["text"] == "timed out"
    assert "some text" in cli("find", " ").only_line()


def test_report_takes_times_as_people_type_them(cli):
    assert cli("report", "--since", "20 min ago").out.startswith("# ")
    assert json.loads(cli("report", "--since", "2h", "--json").out)["markdown"].startswith("# ")
    assert "Add its unit" in cli("report", "--since", "30").only_line()
    assert "14:05" in cli("report", "--since", "teatime").only_line()
    assert "ends before" in cli("report", "--since", "1h", "--until", "2h").only_line()


def test_a_remedy_can_be_pasted_whatever_its_names_hold(cli, shared, tmp_path):
    names = {"key": f"-q $(touch {tmp_path}/a)", "group": f"g'; touch {tmp_path}/b; '\u202e"}
    strand(shared.client, 3, f"`touch {tmp_path}/c`\x1b[2J!", **names)
    line = remedy_for(cli, "-q $(touch")
    assert ("--yes" in line, "--server" in line) == (False, False)
    assert f"--server {shared.url}" in cli("incidents", "--server", shared.url).out
    done = cli(*as_bash_reads(line), "--yes", "--accept", "active-consumer", "--wait", 0)
    assert (done.status, owners(shared.client, **names).keys() <= {"peer"}) == (0, True), done
    assert list(tmp_path.iterdir()) == []


def test_no_text_of_users_reaches_the_terminal_in_any_mode(cli, shared):
    name, fields = f"nasty{NASTY}", {f"k{NASTY}": f"needle{NASTY}\nline"}
    strand(shared.client, 2, f"c{NASTY}", name, f"g{NASTY}", **fields)
    shared.deck.finding("consumer-stuck", "nasty")
    shown = cli("ls", "nasty").out.splitlines()[1].split("  ")[0]
    assert "\\x1b[2J" in shown
    assert "\\u202e" in shown
    group = shown.replace("nasty", "g")
    commands = [
        ["ls"],
        ["workers", "nasty"],
        ["incidents"],
        ["report"],
        ["peek", shown, "--state", "pending", "--group", group],
        ["peek", shown, "--full"],
        ["find", "needle", "--in", "nasty"],
        ["discard", shown, "--group", group, "--dry-run"],
    ]
    for arguments in commands:  # `cli` checks every character
        printed = cli(*arguments)
        assert (printed.status, ":smile:" in printed.out) == (0, True), printed
        assert "\\u202e" in json.dumps(json.loads(cli(*arguments, "--json").out))
    assert cli("peek", NASTY).status == cli(NASTY).status == 1
    for arguments in (commands[1], commands[4]):
        with Terminal(shared.url, *arguments, columns=400) as terminal:
            assert terminal.status() == 0
        assert "[/b][red]:smile:" in terminal.text
        assert not hidden_characters(terminal.text)


def test_a_table_fits_a_narrow_terminal(shared, filled):
    filled("wide", "订单" * 200, "x" * 400)
    with Terminal(shared.url, "peek", "wide", columns=80) as terminal:
        assert terminal.status() == 0
    assert "\x1b[1m" in terminal.raw
    assert max(map(len, terminal.text.splitlines())) <= 80
    assert terminal.text.count("…") == 2
    with Terminal(shared.url, "ls", "wide", columns=50) as terminal:
        assert terminal.status() == 0
    assert max(map(len, terminal.text.splitlines())) <= 50
    assert ("WAITING" in terminal.text, "OUT/S" in terminal.text) == (True, False)


def test_a_reader_that_leaves_gets_no_traceback(shared, filled):
    filled("long", *["x" * 1000] * 300)
    command = [*COMMAND, "peek", "long", "-n", "300", "--server", shared.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"300 messages.\n", 0)
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.endswith("No space left on device.\n")) == (2, True)


@pytest.mark.parametrize("arguments", [["--help"], ["ls"]])
def test_the_quick_commands_import_nothing_heavy(shared, filled, arguments):
    filled("quick", "a")
    with Terminal(shared.url, *arguments, env={"PYTHONVERBOSE": "1"}) as terminal:
        assert terminal.status() == 0
    imported = set(re.findall(r"^import '([\w.]+)'", terminal.text, re.M))
    heavy = {"rich", "flask", "redis", "pika", "urllib3", "dashboard.actions", "dashboard.config"}
    assert ("click" in imported, imported & heavy) == (True, set())
