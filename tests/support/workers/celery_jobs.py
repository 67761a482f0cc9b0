import os
from pathlib import Path

from celery import Celery
from celery.exceptions import Reject
from kombu import Queue

app = Celery(broker=os.environ["BROKER"])
dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
app.conf.task_queues = [Queue("celery", queue_arguments=dead_letters)]
app.conf.task_acks_late = True


@app.task(name="shop.charge")
def charge(order, password=None):
    if not Path("fixed").exists():
        raise Reject(requeue=False)
    Path(f"charged-{order}").touch()
