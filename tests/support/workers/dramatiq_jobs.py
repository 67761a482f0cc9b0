import os
import threading

import dramatiq
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=os.environ["BROKER"]))


@dramatiq.actor(queue_name="mail", max_retries=0)
def send(outcome):
    if outcome == "hang":
        threading.Event().wait()
    raise RuntimeError(outcome)
