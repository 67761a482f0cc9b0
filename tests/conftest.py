from contextlib import closing

import pytest
import redis
from hypothesis import HealthCheck, settings

from dashboard.demo.servers import RabbitServer, RedisServer
from dashboard.store.database import Database
from dashboard.store.memory import StoredMemory
from tests.support.rabbit import Vhost

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def client(redis_server):
    """A plain client of `redis_server`, standing in for the user's own programs."""
    with redis.Redis(port=redis_server.port, host="127.0.0.1", protocol=2) as connection:
        yield connection


@pytest.fixture(scope="session")
def rabbit_server(tmp_path_factory):
    """Statistics come ten times as often as by default, so that tests wait less."""
    config = (
        "collect_statistics_interval = 500\n"
        "management.sample_retention_policies.global.minute = 1\n"
        "management.sample_retention_policies.basic.minute = 1\n"
        "management.sample_retention_policies.detailed.10 = 1\n"
    )
    with RabbitServer(tmp_path_factory.mktemp("rabbit"), config) as server:
        yield server


@pytest.fixture
def vhost(rabbit_server):
    with Vhost(rabbit_server) as own:
        yield own


@pytest.fixture
def database():
    with closing(Database()) as opened:
        yield opened


@pytest.fixture
def memory(database):
    return StoredMemory(database, "main")
