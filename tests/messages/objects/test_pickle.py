import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pickle
import sys
import uuid
import zlib
import zoneinfo

import celery
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rq.utils import get_call_string

from dashboard.brokers.frameworks.rq.calls import call_in
from dashboard.messages.decode import decode
from dashboard.messages.decoders.base import Formats
from dashboard.messages.decoders.objects.call import write_call
from dashboard.messages.decoders.objects.graph import SEEN_ABOVE
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.match import Search
from dashboard.messages.show import show
from dashboard.messages.view import View, ViewRules
from dashboard.model.message import Message
from tests.messages.objects.reading import RULES, finds, leaks, mutations, shown, value
from tests.support.strategies import json_objects

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


class Status(enum.Enum):
    PAID = "paid"


@dataclasses.dataclass
class Order:
    order_id: int
    password: str
    extra: object = None


@dataclasses.dataclass(slots=True)
class Mobile:
    digits: str


class Token(str):
    pass


Login = collections.namedtuple("Login", "number password")
Pin = collections.namedtuple("Pin", "password")


@dataclasses.dataclass(frozen=True, slots=True)
class Account:
    order: str
    password: str


@given(json_objects, st.sampled_from(PROTOCOLS))
def test_plain_values_come_back_as_they_were(original, protocol):
    assert decode(pickle.dumps(original, protocol)).value == original


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_objects_and_the_standard_librarys_values(protocol):
    at = datetime.datetime(2024, 3, 5, 6, 7, 8)
    expected = [
        (at, "2024-03-05T06:07:08"),
        (at.replace(tzinfo=datetime.UTC), "2024-03-05T06:07:08+00:00"),
        (at.replace(tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")), "2024-03-05T06:07:08[Asia/Tokyo]"),
        (decimal.Decimal("19.90"), "19.90"),
        (uuid.UUID(int=2), "00000000-0000-0000-0000-000000000002"),
        (collections.OrderedDict(a=1), {"a": 1}),
        (collections.defaultdict(list, a=1), {"a": 1}),
        (collections.deque([1]), [1]),
        ({(1, 2): {3}}, {"[1,2]": [3]}),
        ((b"\xff", bytearray(b"ab"), "\ud800", 10**30), ["ff", "ab", "?", 10**30]),
        (Token("hunter2x"), {"__class__": f"{__name__}.Token", "Token": MASK}),
    ]
    order = Order(4711, "hunter2x", [each for each, _ in expected])
    order.extra.append(order)
    body = pickle.dumps(order, protocol)
    assert value(body) == {
        "__class__": f"{__name__}.Order",
        "order_id": 4711,
        "password": MASK,
        "extra": [*(each for _, each in expected), SEEN_ABOVE],
    }
    assert (shown(body).format, shown(body).editable) == ("pickle", False)
    assert finds(pickle.dumps({"order_id": 17, "city": "Köln"}, protocol), "köln", order_id="17")
    assert finds(pickle.dumps([Status.PAID], protocol), "paid")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_what_an_object_stores_without_names_is_masked_if_it_could_be_a_secret(protocol):
    objects = [Login(4711, "hunter2x"), Account("ORD-7", "hunter2x"), Pin("hunter2x")]
    body = pickle.dumps(objects, protocol)
    assert not leaks(body)
    assert finds(body, "4711") and finds(body, "ORD-7")
    call = call_in(zlib.compress(pickle.dumps(("a.b", None, objects, {}), protocol)))
    text = show(Message(body=call, task="a.b"), RULES).text
    assert "ORD-7" in text and "hunter2x" not in text


def test_a_name_from_the_settings_masks_a_class_and_a_functions_texts():
    body = pickle.dumps(Mobile("0171 555"))
    call = Message(body=b"shop.set_mobile(7, '0171 555')", task="shop.set_mobile")
    rules = ViewRules(Masks(["mobile"]), Formats(mask=("mobile",)))
    assert "0171" in shown(body).text and "0171" in show(call, RULES).text
    assert "0171" not in shown(body, rules).text + show(call, rules).text
    assert show(call, rules).arguments.startswith("7, ")


def test_nothing_is_imported_or_called(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    made = str(tmp_path / "called").encode()
    for body in (
        b"\x80\x02ctrap\nrun\n)R.",
        b"\x80\x04\x8c\x04trap\x8c\x03run\x93)\x81.",
        b"cos\nmkdir\np0\n(V%b\ntR." % made,
        b"(V%b\np0\nios\nmkdir\n." % made,
    ):
        assert value(body)["__class__"] in ("trap.run", "os.mkdir")
    assert "trap" not in sys.modules
    assert [each.name for each in tmp_path.iterdir()] == ["trap.py"]


def test_what_is_past_a_limit_or_damaged_says_why():
    bomb = [0]
    for _ in range(60):
        bomb = [bomb, bomb]
    state = pickle.dumps(dict.fromkeys(range(1000)), 2)[:-1]
    for body, reason in (
        (pickle.dumps(bomb), "expands too far"),
        (pickle.dumps(["x" * 100_000] * 1000), "expands too far"),
        (state + b"ca\nB\n)R" + b"h\0b" * 1000 + b".", "more than 200,000 values"),
        (b"\x80\x02N" + b"\x85" * 5000 + b".", "more than 100 levels"),
        (b"\x80\x04\x8e" + b"\xff" * 7 + b"\x0f", "breaks off"),
        (b"\x80\x02h\x07.", "is damaged"),
        (b"\x80\x02(K\1q\0K\2q\0h\0l.", "is damaged"),
    ):
        assert reason in shown(body).note


@pytest.mark.parametrize("text", ["cat\ndog\n.", "(see above).", "Very well.", "Stop0\nnow."])
def test_text_that_only_begins_like_a_pickle_is_text(text):
    assert (shown(text.encode()).format, shown(text.encode()).note) == ("text", None)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_damage_fails_a_page_or_shows_a_secret(protocol):
    body = pickle.dumps(Order(4711, "hunter2x", [datetime.date.max, {"a": (1.5, b"b")}]), protocol)
    assert [each for each in mutations(body, 300) if leaks(each)] == []


@given(st.lists(json_objects | st.binary().map(lambda raw: b"\xff" + raw)), json_objects)
def test_a_call_that_is_written_out_is_read_back(positional, named):
    message = Message(body=write_call("a.b", positional, named).encode(), task="a.b")
    expected = {"function": "a.b", "args": positional, "kwargs": named}
    assert View(message, RULES).decoded.value == expected


def test_a_description_gives_the_same_values_as_its_pickle():
    at = datetime.datetime(2024, 3, 5, 6, 7)
    values = [at, at.date(), at.replace(tzinfo=datetime.UTC), uuid.UUID(int=2), decimal.Decimal(1)]
    message = Message(body=get_call_string("a.b", values, {"to": None}).encode(), task="a.b")
    assert View(message, RULES).value["args"] == value(pickle.dumps(values))
    for where in ({"args.0": "2024-03-05T06:07:00"}, {"to": "null"}):
        assert Search(None, where, RULES).matches(message)


def test_no_damage_to_a_call_shows_a_secret():
    call = b"a.b([1, {'c': (2.5, None)}], password='hunter2x', to={'d': b'\\xff'})"
    for body in mutations(call, 500):
        assert "hunter2x" not in show(Message(body=body, task="a.b"), RULES).text, body


def test_celerys_pickled_arguments_are_found_by_field(redis_server, deck):
    with celery.Celery(broker=redis_server.url, set_as_current=False) as app:
        for number in (4710, 4711):
            app.send_task("shop.bill", [Order(number, "hunter2x")], serializer="pickle")
    (found,) = deck.browse(deck.queue("celery"), where={"order_id": "4711"})
    assert json.loads(found["arguments"])["password"] == MASK
    assert "hunter2x" not in str(found)
