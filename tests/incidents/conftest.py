import pytest

from tests.support import incidents
from tests.support.clock import SkippingClock


@pytest.fixture
def inbox():
    with incidents.inbox() as opened:
        yield opened


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def watch(open_deck, redis_server, inbox, clock):
    """Opens Queuedeck on the Redis, with a webhook."""
    return lambda **options: open_deck(
        redis_server.url, alerts=inbox.settings, clock=clock, **options
    )
