"""What every command that needs a server has: its options, its client and its output."""

import os
import sys
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

import click

from dashboard.model.errors import BadRequest, Problem
from dashboard.terminal.client import DEFAULT_SERVER, Client
from dashboard.terminal.fleet import Fleet
from dashboard.terminal.output import standard_streams
from dashboard.terminal.text import quoted, safe

NOT_CLEAN = 2  # it ran, and not all went well. 1 is for when nothing was changed
INTERRUPTED = 130


class Session:
    def __init__(self, server: str | None, as_json: bool) -> None:
        self.out, self.err = standard_streams()
        self.as_json = as_json
        self.can_ask = bool(sys.stdin) and sys.stdin.isatty() and self.err.is_terminal
        self._is_server_typed = server is not None
        if server is None:
            server = os.environ.get("QUEUEDECK_SERVER") or DEFAULT_SERVER
        self.client = Client(server, os.environ.get("QUEUEDECK_TOKEN", ""), self._ask_password)

    @cached_property
    def fleet(self) -> Fleet:
        return self.client.decode(self.client.get("/summary"), Fleet)

    def command(self, *words: str) -> str:
        """One to paste into the shell that ran this one. It holds no credentials."""
        server = ("--server", self.client.address) if self._is_server_typed else ()
        return " ".join(map(quoted, ("queuedeck", *words, *server)))

    def warn_of_brokers(self, fleet: Fleet) -> None:
        """So that what is missing from an answer is not taken to be absent."""
        for line in fleet.warnings():
            self.err.say(line, "warning")

    def ask(self, question: str) -> str:
        self.err.write(f"{safe(question)} ")
        answer = sys.stdin.readline()
        if not answer.endswith("\n"):
            self.err.say()
        return answer.strip()

    def _ask_password(self, user: str) -> str:
        if not self.can_ask:
            raise BadRequest("no-password", "Put that user's password in QUEUEDECK_TOKEN.")
        from getpass import getpass

        return getpass(f"Password of {safe(user)}: ")


class Choices(Problem):
    """A refusal that lists what could be typed in its place."""

    def __init__(self, detail: str, choices: list[str]) -> None:
        super().__init__("ambiguous", detail)
        self.choices = choices


def with_session(function: Callable[..., int | None]) -> Callable[..., int]:
    """Adds `--server` and `--json`, and hands the function a `Session` in their place."""

    @click.option("--server", metavar="URL", help=f"Or QUEUEDECK_SERVER.  [{DEFAULT_SERVER}]")
    @click.option("--json", "as_json", is_flag=True, envvar="QUEUEDECK_JSON", help="Print JSON.")
    @wraps(function)
    def run(server: str | None, as_json: bool, **options: Any) -> int:
        session = Session(server, as_json)
        try:
            status = function(session, **options) or 0
        except Choices as refusal:
            session.err.say(f"queuedeck: {refusal.detail}")
            session.err.say_all(refusal.choices, "  ")
            return 1
        if session.out.failure:
            session.err.say(f"queuedeck: It ran, but its output was lost: {session.out.failure}.")
            return status or NOT_CLEAN
        return status

    return run
