from contextlib import ExitStack, closing

import pytest

from tests.support.deployments import Servers
from tests.support.polling import Polled


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as started:
        yield started


@pytest.fixture
def watch(memory):
    """Opens a broker that the test polls. A second one remembers what the first did."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(Polled(url, memory, **options)))
