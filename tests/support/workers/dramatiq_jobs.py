import os
import threading
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import CurrentMessage

URL = os.environ["BROKER"]
broker = RabbitmqBroker(url=URL) if URL.startswith("amqp") else RedisBroker(url=URL)
broker.add_middleware(CurrentMessage())
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name="mail")
def work(name, outcome):
    # Only a retry stores the error, so a task may begin with an attempt that is not counted.
    options = CurrentMessage.get_current_message().options
    if options.get("retries") or not options.get("skips_first_run"):
        with Path("runs").open("a") as runs:
            runs.write(f"{name}\n")
    if Path("fixed").exists():
        return
    if outcome == "timeout":
        raise TimeoutError(f"gateway timed out for {name}")
    if outcome == "invalid":
        raise ValueError(f"no such address: {name}")
    if outcome == "rate-limited":
        raise dramatiq.RateLimitExceeded("too fast")
    if outcome == "hang":
        threading.Event().wait()
