"""Child processes that cannot outlive us, even if we are killed."""

import itertools
import os
import random
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dashboard.model.clock import monotonic
from dashboard.model.errors import StartupError

_START_SECONDS = 120
# Below the ephemeral range, where an outgoing connection could take a port before its server does.
_PORTS = range(10_000, 20_000)
_port_numbers = itertools.count(random.SystemRandom().randrange(len(_PORTS)))
_reservations: deque[int] = deque()
_MAX_RESERVATIONS = 64


def free_port() -> int:
    """A server may take seconds to bind it, so binding the same UDP port reserves it till then."""
    while True:
        address = ("127.0.0.1", _PORTS[next(_port_numbers) % len(_PORTS)])
        with (
            socket.socket() as probe,
            socket.socket(type=socket.SOCK_DGRAM) as reservation,
            suppress(OSError),
        ):
            reservation.bind(address)
            probe.bind(address)
            _reservations.append(reservation.detach())
            if len(_reservations) > _MAX_RESERVATIONS:
                os.close(_reservations.popleft())
            return address[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Child:
    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self._name = Path(command[0]).name
        self._log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        # The guard's input closes when we exit in any way; it then kills the child's whole group.
        self._guard = subprocess.Popen(
            ["sh", "-c", 'read -r _; kill -s KILL -- "-$0"', str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = monotonic() + _START_SECONDS
        while not ready():
            if self.process.poll() is not None or monotonic() > deadline:
                self.kill()
                log_end = " ".join(self._log.read_text(errors="replace").split())[-400:]
                raise StartupError(f"{self._name} did not start: {log_end}")
            time.sleep(0.02)

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        if self._guard.returncode is None:
            self._guard.communicate()
            self.process.kill()
            self.process.wait()
