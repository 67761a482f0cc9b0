import shutil

import pytest

from tests.released import brokers
from tests.released.recording import FIXTURES, FOLDER
from tests.support.clock import SkippingClock
from tests.support.rabbit import Vhost


@pytest.fixture
def vhost(rabbit_server):
    with Vhost(rabbit_server, brokers.VHOST) as released:
        brokers.declare_queues(released)
        yield released


@pytest.fixture
def clock():
    """Two minutes after the release was killed, when nothing that it stored has expired."""
    return SkippingClock(start=FOLDER["killed_at"] + 120)


@pytest.fixture
def reopen(open_deck, tmp_path, clock, redis_server):
    """Opens a copy of the release's data folder. The window is so long that a finding can be
    open only because the folder says so, or because it needs no window."""
    shutil.copytree(FIXTURES / "data", tmp_path / "data")

    def opened(vhost=None, **options):
        urls = [redis_server.url, *([vhost.url] if vhost else [])]
        return open_deck(*urls, clock=clock, **{"stale_after": 600, **options})

    return opened


@pytest.fixture
def incidents(client):
    brokers.fill_with_incidents(client)
