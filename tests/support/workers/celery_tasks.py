import json
import os
import time
from pathlib import Path

from celery import Celery


def new_app(broker, **settings):
    app = Celery(broker=broker, set_as_current=False)
    app.conf.update(task_default_queue="mail", **settings)

    @app.task(name="shop.work", bind=True, shared=False)
    def work(task, name, outcome, retry_in=None, **_):
        with Path("runs").open("a") as runs:
            runs.write(name + "\n")
        if outcome == "ok" or Path("fixed").exists():
            return
        if outcome == "hang":
            time.sleep(3600)
        if outcome == "invalid":
            raise ValueError(f"no such address: {name}")
        error = TimeoutError(f"gateway timed out for {name}")
        raise task.retry(exc=error, countdown=retry_in) if retry_in else error

    @app.task(
        name="shop.quiet", ignore_result=True, store_errors_even_if_ignored=True, shared=False
    )
    def quiet(name, outcome):
        work(name, outcome)

    return app


if "BROKER" in os.environ:
    app = new_app(os.environ["BROKER"], **json.loads(os.environ.get("SETTINGS", "{}")))
