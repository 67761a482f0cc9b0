"""RabbitMQ jobs that have a window of messages in flight."""

import pytest

from tests.faults import sites
from tests.faults.rounds import play, rounds


@pytest.mark.parametrize(("seed", "job", "fault"), rounds("rabbitmq"))
def test_nothing_is_lost_or_misreported(own_rabbit, tmp_path, record_property, seed, job, fault):
    play(lambda _: sites.Rabbit(own_rabbit), tmp_path, record_property, seed, job, fault)
