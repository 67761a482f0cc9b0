import json
import os
import subprocess

from tests.frameworks.driver import WORKERS, Driver

_PROGRAM = str(WORKERS / "sidekiq_jobs.rb")


class SidekiqDriver(Driver):
    framework, task = "Sidekiq", "Work"
    volatile_keys = rb"^(processes$|stat:|process_cleanup|[jh]\|)|:\d+:[0-9a-f]{12}"

    def __init__(self, folder, url):
        super().__init__(folder, url)
        self.env["BEAT_PAUSE"] = "0.4"  # in place of 5 seconds, which each proof would wait for
        self._ruby = subprocess.Popen(
            ["ruby", _PROGRAM],
            env=os.environ | self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ruby(self, line):
        print(line, file=self._ruby.stdin, flush=True)
        assert "done\n" in iter(self._ruby.stdout.readline, "")

    def worker_command(self):
        return ["sidekiq", "-r", _PROGRAM, "-q", self.queue, "-c", "1"]

    def enqueue(self, names, outcome="ok", *, delay=None, retry_in=None, **options):
        options = {"queue": self.queue, "retry": 3 if retry_in else 0} | options
        perform = f"perform_in({delay}, " if delay else "perform_async("
        setter = f"Work.set({json.dumps(options)})"
        self.ruby(f"{json.dumps(names)}.each {{ |name| {setter}.{perform}name, '{outcome}') }}")

    def retry_with_own_tool(self):
        self.ruby("Sidekiq::DeadSet.new.retry_all")

    def close(self):
        self._ruby.communicate()
        super().close()
