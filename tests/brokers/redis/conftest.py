import pytest

from tests.support.deployments import Servers


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as started:
        yield started
