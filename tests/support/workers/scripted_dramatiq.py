import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import CurrentMessage
from scripted import FailedForGoodError, TryAgainError, perform

broker = RedisBroker(url=os.environ["BROKER"])
broker.add_middleware(CurrentMessage())
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name="mail", throws=FailedForGoodError)
def work(name, script):
    try:
        perform(name, script)
    except TryAgainError as error:
        wait = 1 + int(error.args[0] * 1000)
        CurrentMessage.get_current_message().options.update(min_backoff=wait, max_backoff=wait)
        raise
