import subprocess
import time
from functools import cache
from typing import Annotated, Literal

import click
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.actions import ACTIONS
from dashboard.actions.base import QueueAction
from dashboard.model.clock import Clock
from dashboard.model.errors import BadRequest
from dashboard.terminal import values
from dashboard.terminal.commands import action_purposes
from dashboard.terminal.flags import Flags
from dashboard.terminal.fleet import Fleet, Reloaded, Storage
from dashboard.terminal.remedies import arguments_for
from dashboard.terminal.text import as_meant, ascii_json, quoted, safe

AWKWARD = st.text("a ,=:{}'\"$`!-\\\n\x1b\x7f\x9b\u202e\U000e0041é*~", min_size=1, max_size=6)


@cache
def flags_of(action):
    return Flags(action, without=["queue"])


def parsed(action, words):
    flags = flags_of(action)
    command = click.Command("any", params=flags.options)
    return flags.read(command.make_context("any", list(words)).params)


def test_help_lists_exactly_the_actions():
    assert action_purposes().keys() == ACTIONS.keys()


def test_a_new_action_needs_no_code_here():
    class Novel(QueueAction, frozen=True, kw_only=True, tag="novel"):
        shape: Literal["round", "square"]
        note: Annotated[str, msgspec.Meta(description="Why.")] | None = None
        grace_ms: int = 0
        gently: bool = True
        force: bool = False
        tags: list[str] = []

    typed = "--shape round --grace 1.5s --no-gently --force --tags a --tags b --rate 1,000"
    assert parsed(Novel, typed.split()) == {
        "shape": "round",
        "grace_ms": 1500,
        "gently": False,
        "force": True,
        "tags": ["a", "b"],
        "rate": 1000,
    }
    assert (parsed(Novel, []), parsed(Novel, ["--grace-ms", "7"])) == ({}, {"grace_ms": 7})
    assert "Why." in [each.help for each in Flags(Novel).options]


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "group": AWKWARD,
            "ids": st.lists(AWKWARD, min_size=1),
            "min_idle_ms": st.integers(0, 10**10),
            "match": st.lists(AWKWARD, min_size=1),
            "where": st.dictionaries(AWKWARD, AWKWARD | st.just("") | st.just("\0"), min_size=1),
            "reset": st.dictionaries(AWKWARD, AWKWARD | st.integers(0, 9), min_size=1),
            "limit": st.integers(1, 10**6),
            "trial": st.booleans(),
        },
    )
)
def test_a_request_survives_being_written_as_a_command(fields):
    fleet = Fleet([], [], Storage(), None, Reloaded(), [])
    words = arguments_for(fleet, {"action": "requeue", "queue": "id", **fields})
    assert (words[:2], parsed(ACTIONS["requeue"], words[2:])) == (["requeue", "id"], fields)


def test_a_shell_reads_each_quoted_word_back():
    words = []
    given(AWKWARD)(lambda word: words.append(word))()
    line = " ".join(map(quoted, words))
    read = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True)
    assert (safe(line), read.stdout.decode().split("\0")[:-1]) == (line, words)


@given(AWKWARD)
def test_json_keeps_its_meaning_in_plain_characters(text):
    written = ascii_json(msgspec.json.encode([text]).decode())
    assert (written.isascii() and written.isprintable(), msgspec.json.decode(written)) == (
        True,
        [text],
    )


def test_scripts_and_emoji_are_left_and_hidden_characters_can_be_typed_back():
    joined = "订单 \u0645\u06cc\u200c\u062e 👩\u200d💻"
    assert safe(joined) == joined
    assert as_meant(safe("a\u202eb\U000e0041")) == "a\u202eb\U000e0041"


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90", 90), ("5m", 300), (" 5 Min ", 300), ("1h30m", 5400), (".5h", 1800), ("250ms", 0.25)],
)
def test_durations(typed, seconds):
    assert values.seconds(typed) == seconds


@pytest.mark.parametrize("typed", ["", "m", "-5m", "1h30", "5 months", "1,5h", "nan", "1e9"])
def test_what_is_no_duration(typed):
    with pytest.raises(ValueError, match="as in 90s"):
        values.seconds(typed)


def test_times_are_in_this_machines_zone(monkeypatch, request):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        patch.setattr(Clock, "now", lambda _: 1_801_400_700)  # 2027-01-31 14:05 there
        time.tzset()
        assert values.clock_time(1_801_400_700) == "2027-01-31 14:05:00"
        for typed in ("now", "14:05", "2027-01-31 14:05:00", "2027-01-31T13:05Z", "1801400700"):
            assert values.moment(typed) == 1_801_400_700
        assert values.moment("1h 5m ago") == values.moment("13:00")
        assert values.position("14:05") == "2027-01-31T13:05:00.000+00:00"
        assert [values.position(each) for each in ("0", "$", "17-3")] == ["0", "$", "17-3"]
        with pytest.raises(BadRequest, match="clocks change"):
            values.moment("2027-10-31 02:30")
