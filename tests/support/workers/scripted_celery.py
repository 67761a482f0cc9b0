import json
import os

from celery import Celery
from scripted import TryAgainError, perform

app = Celery(broker=os.environ["BROKER"])
app.conf.update(task_default_queue="mail", **json.loads(os.environ["SETTINGS"]))


@app.task(name="shop.work", bind=True, max_retries=None)
def work(task, name, script):
    try:
        perform(name, script)
    except TryAgainError as error:
        raise task.retry(exc=error, countdown=error.args[0]) from None
