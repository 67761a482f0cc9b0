import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.model.names import to_bytes, to_text


@given(st.lists(st.sampled_from([b"\\", b"x", b"ff", b"5c", b"\xff", b"\n"]) | st.binary()))
def test_any_name_maps_back_to_its_bytes(parts):
    raw = b"".join(parts)
    assert to_bytes(to_text(raw)) == raw


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("订单 a/b".encode(), "订单 a/b"),
        (rb"App\Jobs", r"App\Jobs"),
        (b"\xff\xfe", r"\xff\xfe"),
        (b"\x1b[2J\n", r"\x1b[2J\x0a"),
    ],
)
def test_only_unprintable_bytes_are_escaped(raw, text):
    assert to_text(raw) == text
