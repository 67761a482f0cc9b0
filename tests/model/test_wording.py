import pytest

from dashboard.model.wording import per_second


@pytest.mark.parametrize(
    ("rate", "shown"),
    [(0, "0"), (-0.001, "0"), (1 / 30, "0.03"), (-1 / 30, "-0.03"), (0.44, "0.4"), (1200, "1,200")],
)
def test_one_message_in_half_a_minute_is_not_shown_as_none(rate, shown):
    assert per_second(rate) == shown
