"""The command line. Each command imports what it needs, so that none waits for the others'."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dashboard.model.errors import Problem, StartupError
from dashboard.terminal.commands import Commands
from dashboard.terminal.text import safe, without_logins

if TYPE_CHECKING:
    from dashboard.model.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS: dict[str, dict[str, Any]] = {
    "config": {"type": Path, "metavar": "FILE", "help": "A TOML file of settings."},
    "host": {"help": "Address to listen on. Any but loopback needs a login.  [127.0.0.1]"},
    "port": {"type": int, "help": "Port to listen on.  [8080]"},
    "data-dir": {"metavar": "DIR", "help": "For history, audit record and trash."},
    "interval": {"type": float, "metavar": "SECONDS", "help": "Time between polls.  [2]"},
    "stale-after": {"type": float, "metavar": "SECONDS", "help": "The window of findings.  [120]"},
    "read-only": {"is_flag": True, "help": "Refuse every change, and every RabbitMQ look."},
    "public-url": {"metavar": "URL", "help": "The address behind a proxy. Needs a login."},
    "watch": {
        "type": click.FloatRange(0, 86_400),
        "metavar": "SECONDS",
        "help": "Watch this long.",
    },
    "json": {"is_flag": True, "help": "Print JSON."},
}
_SERVING = ("host", "port", "data-dir", "interval", "stale-after", "read-only", "public-url")


def _options(*names: str, **own_help: str) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for name in reversed(names):
            variable = f"QUEUEDECK_{name.upper().replace('-', '_')}"
            option = dict(_OPTIONS[name])
            option["help"] = own_help.get(name, option["help"])
            command = click.option(f"--{name}", default=None, envvar=variable, **option)(command)
        return command

    return decorate


@click.group(cls=Commands, no_args_is_help=False, invoke_without_command=True)
@click.version_option(package_name="queuedeck")
@click.pass_context
def commands(context: click.Context) -> None:
    """See what is stuck in Redis and RabbitMQ queues, and fix it without losing a message.

    Each option of serve is also an environment variable, as in QUEUEDECK_STALE_AFTER.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@commands.command()
@click.argument("urls", nargs=-1, metavar="[[NAME=]URL]...")
@_options("config", *_SERVING)
def serve(urls: tuple[str, ...], config: Path | None, **options: Any) -> int:
    """Serve the dashboard for your brokers.

    \b
    queuedeck serve redis://localhost amqp://guest:guest@localhost
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the file has yet to be read
    from dashboard.server.hangups import Hangups

    hangups = Hangups(config, lambda: _load(urls, config, options))
    return _run(_load(urls, config, options), hangups.serving)


@commands.command()
@_options("host", "port", "data-dir", "interval", interval="Time between polls.  [1]")
def demo(**options: Any) -> int:
    """Start throwaway brokers with live traffic, and serve those."""
    import tempfile

    from msgspec.structs import replace

    signal.signal(signal.SIGHUP, lambda *_: None)  # it has no file to reload
    options["interval"] = 1 if options["interval"] is None else options["interval"]
    settings = replace(_load((), None, options), brokers={})
    with tempfile.TemporaryDirectory(
        prefix="queuedeck-demo-", ignore_cleanup_errors=True
    ) as folder:
        return _run(replace(settings, data_dir=options["data_dir"] or folder), _demonstrating)


@commands.command()
@click.argument("urls", nargs=-1, metavar="[[NAME=]URL]...")
@_options("config", "stale-after", "watch", "json")
def check(
    urls: tuple[str, ...],
    config: Path | None,
    watch: float | None,
    json: bool | None,
    **options: Any,
) -> int:
    """Print the findings. Exits 0 (fine), 1 (warning), 2 (critical) or 3 (could not read)."""
    settings = _load(urls, config, options)
    if not settings.brokers:
        raise StartupError("Give a broker, as in: queuedeck check redis://localhost")
    from dashboard import check as checking

    text, status = checking.check(settings, watch or 0, bool(json))
    click.echo(text)
    return status


@commands.command("check-config")
@click.argument("file", type=Path, required=False)
@_options("config", *_SERVING)
def check_config(file: Path | None, config: Path | None, **options: Any) -> int:
    """Test a settings file as serve would, without using it.

    FILE is QUEUEDECK_CONFIG unless it is given. No broker is contacted, and nothing is written.
    """
    if not (file := file or config):
        raise StartupError("Give a file, as in: queuedeck check-config queuedeck.toml")
    settings = _load((), file, options)
    from dashboard.app import faults_in
    from dashboard.model.wording import counted

    if faults := faults_in(settings):
        for fault in faults:
            _complain(fault)
        return 1
    parts = {
        "broker": settings.brokers,
        "queue rule": settings.queues,
        "user": settings.users,
        "token": settings.tokens,
    }
    summary = ", ".join(counted(len(part), noun) for noun, part in parts.items())
    click.echo(safe(f"{file} is fine: {summary}."))
    return 0


@commands.command()
@click.argument("file", type=Path)
@_options("config", "data-dir")
def backup(file: Path, config: Path | None, **options: Any) -> int:
    """Copy the data folder's database to FILE. Safe while Queuedeck runs."""
    from dashboard.store.backup import back_up

    back_up(Path(_load((), config, options).data_dir), file)
    click.echo(f"Backed up to {file}. It holds the trash, with unmasked messages.")
    return 0


@commands.command("hash-password")
def hash_password() -> int:
    """Ask for a password, and print its hash for the settings file."""
    from werkzeug.security import generate_password_hash

    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    if not password:
        raise StartupError("The password is empty.")
    click.echo(generate_password_hash(password))
    return 0


def _load(urls: tuple[str, ...], file: Path | None, options: dict[str, Any]) -> "Settings":
    """Also sets up the log, which only the commands that have settings write to."""
    import logging

    from dashboard.config import load_settings

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Their failures reach people as a broker's state; their own logs would repeat it every poll.
    for library in ("pika", "redis", "urllib3"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    return load_settings(urls, file, options, os.environ)


def _demonstrating(settings: "Settings") -> AbstractContextManager[Any]:
    from dashboard import app

    return app.demonstrating(settings)


def _run(settings: "Settings", serving: Callable[["Settings"], AbstractContextManager[Any]]) -> int:
    import tempfile

    from msgspec.structs import replace

    from dashboard import server
    from dashboard.config import require_safe_access
    from dashboard.server.folders import find_temporary_folder, takes_files

    def build(bound: "Settings") -> AbstractContextManager[Any]:
        return serving(replace(bound, data_dir=settings.data_dir))

    require_safe_access(settings)
    find_temporary_folder()
    if takes_files(Path(settings.data_dir)):
        return server.run(settings, build)
    # The server's lock files go elsewhere. The database locks the data folder itself.
    with tempfile.TemporaryDirectory(prefix="queuedeck-") as locks:
        return server.run(replace(settings, data_dir=locks), build)


def _complain(said: str) -> None:
    click.echo(f"queuedeck: {safe(said)}", err=True)


def run(arguments: list[str]) -> int:
    """The exit status."""
    try:
        return int(commands.main(arguments, prog_name="queuedeck", standalone_mode=False) or 0)
    except click.Abort:
        return 130
    except click.ClickException as error:  # it repeats what was typed
        _complain(" ".join(without_logins(error.format_message()).split()))
    except (Problem, StartupError) as error:
        _complain(str(error))
    return 3 if arguments[:1] == ["check"] else 1


def main() -> None:
    sys.exit(run(sys.argv[1:]))
