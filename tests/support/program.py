import os
import signal
import subprocess
import sys

import urllib3

from dashboard.demo.processes import Child, free_port
from tests.support.deck import Api

COMMAND = (sys.executable, "-m", "dashboard")


def queuedeck(*arguments, env=None, **options):
    """Runs a command that is expected to end by itself."""
    env = os.environ | (env or {})
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=120, **options)


def descendants(pid):
    """The process with all below it, and every live process."""
    rows = subprocess.run(
        ["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True
    ).stdout
    parents = {
        int(row[0]): int(row[1]) for row in map(str.split, rows.splitlines()) if row[2][0] != "Z"
    }
    found = {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found, set(parents)


class Program(Api):
    """The real command, under gunicorn."""

    def __init__(self, folder, *arguments, env=None, command=COMMAND):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / "output.log"
        self.http = urllib3.PoolManager(retries=False, timeout=150, maxsize=8)
        self.headers = {}
        self._command = [*command, *arguments, "--port", str(self.port), "--data-dir", str(folder)]
        self._env = env

    def launch(self):
        self.log.unlink(missing_ok=True)
        self.http.clear()
        self.child = Child(self._command, self.log, self._env)
        self.child.wait_until(lambda: "Queuedeck is at" in self.log.read_text())

    def call(self, method, path, body=None):
        url = f"{self.url}/api/v1{path}"
        response = self.http.request(method, url, json=body, headers=self.headers)
        is_json = response.headers["Content-Type"].endswith("json")
        return response.status, response.json() if is_json else response.data

    def terminate(self, number=signal.SIGTERM):
        self.http.clear()
        self.child.process.send_signal(number)
        return self.child.process.wait(60)

    def __enter__(self):
        self.launch()
        return self

    def __exit__(self, *_):
        self.http.clear()
        self.child.kill()
