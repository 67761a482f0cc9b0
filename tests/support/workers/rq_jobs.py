import threading
from pathlib import Path


def work(name, outcome="ok", **_):
    with Path("runs").open("a") as runs:
        runs.write(f"{name}\n")
    if Path("fixed").exists():
        return
    if outcome == "timeout":
        raise TimeoutError(f"gateway timed out for {name}")
    if outcome == "invalid":
        raise ValueError(f"no such address: {name}")
    if outcome == "hang":
        threading.Event().wait()
