from types import SimpleNamespace

import pytest

from dashboard.brokers.rabbitmq.evidence.lengths import Growth
from dashboard.brokers.rabbitmq.evidence.source_growth import SourceGrowth
from dashboard.model.evidence import Observation


@pytest.mark.parametrize(
    ("readings", "finished"),
    [
        pytest.param([(3, 3), (3, 3)], 10, id="heard at once"),
        pytest.param([(3, 0), (3, 3), (3, 3)], 10, id="heard one reading late"),
        pytest.param([(3, 0), (4, 3), (4, 4), (4, 4), (6, 4)], 10, id="among later ones"),
        pytest.param([(3, 0), (3, 0)], 7, id="never heard"),
        pytest.param([(3, 0), (3, 2), (5, 2)], 7, id="among others that are heard early"),
        pytest.param([(3, 0), (0, 0)], 7, id="never heard, and then taken away"),
        pytest.param(
            [(3, 0), (0, 0), (3, 3), (3, 3)], 7, id="and then replaced by some that are heard"
        ),
    ],
)
def test_only_arrivals_that_nothing_explains_cast_doubt(readings, finished):
    """A reading is the source's length, and how many the listener has heard. Ours left first."""
    lengths = iter(length for length, _ in readings)
    source = Growth(SimpleNamespace(depth=lambda _: (next(lengths), 0)), "dead", 0)
    growth = SourceGrowth(source, usual_rate=0)
    for index, (_, heard) in enumerate(readings):
        growth.update(heard, with_ours=not index)
    assert growth.applied_to(Observation(finished=10), 10, 0).finished == finished
