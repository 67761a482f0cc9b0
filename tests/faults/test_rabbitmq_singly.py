"""RabbitMQ jobs that take one message at a time, or wait on a trial."""

import pytest

from tests.faults import sites
from tests.faults.rounds import play, rounds


@pytest.mark.parametrize(("seed", "job", "fault"), rounds("rabbitmq, one at a time"))
def test_nothing_is_lost_or_misreported(own_rabbit, tmp_path, record_property, seed, job, fault):
    play(lambda _: sites.Rabbit(own_rabbit), tmp_path, record_property, seed, job, fault)
