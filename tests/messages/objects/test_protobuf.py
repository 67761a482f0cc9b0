import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from dashboard.config import load_settings
from dashboard.messages.decode import decode
from dashboard.messages.decoders.base import Formats
from dashboard.messages.decoders.objects.protobuf_types import message_types
from dashboard.messages.mask import MASK, WITHHELD, Masks
from dashboard.messages.show import show
from dashboard.messages.view import ViewRules
from dashboard.model.errors import StartupError
from dashboard.model.message import Message
from dashboard.model.settings import ProtobufSettings
from dashboard.model.tasks import Error
from tests.messages.objects.reading import RULES, finds, leaks, mutations, shown, value

UNNAMED = {"possible secret": MASK}
HERE = Path(__file__).parent
ORDER = b"\x0a\x08ORD-4711\x18\x02"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("descriptors")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{HERE}", "shop.proto"]
    subprocess.run([*protoc, "--include_imports", f"-o{made}/shop.pb"], check=True)
    subprocess.run([*protoc, f"-o{made}/alone.pb"], check=True)
    return made


@pytest.fixture(scope="module")
def kind(folder):
    return message_factory.GetMessageClass(message_types(f"{folder}/shop.pb")["shop.Order"])


@pytest.fixture(scope="module")
def write(kind):
    return lambda **fields: kind(**{"order_id": "ORD-4711"} | fields).SerializeToString()


@pytest.fixture(scope="module")
def described(folder):
    settings = ProtobufSettings(descriptors=f"{folder}/shop.pb", message="shop.Order")
    return ViewRules(Masks(), Formats(protobuf=settings))


def load(folder, lines, url="redis://127.0.0.1"):
    (folder / "q.toml").write_text(f'interval = 0.1\n[[queues]]\nmatch = "orders"\n{lines}')
    return load_settings([f"main={url}"], folder / "q.toml", {"data_dir": f"{folder}/data"}, {})


def test_fields_by_number(write):
    assert write(quantity=2) == ORDER
    for body in (ORDER, b"\0\0\0\0\x0c" + ORDER, b"\0\0\0\1\7\0" + ORDER, gzip.compress(ORDER)):
        assert value(body) == {"1": "ORD-4711", "3": 2}
        assert finds(body, "ord-4711", **{"3": "2"})
    assert (shown(ORDER).format, shown(ORDER).editable) == ("protobuf", False)
    lines = [{"sku": "A-1", "price": 19.9}, {"sku": "B" * 36}]
    expected = {"1": "ORD-4711", "3": -5, "5": [{"1": "A-1", "2": 19.9}, {"1": UNNAMED}]}
    assert value(write(quantity=-5, lines=lines)) == expected


def test_a_content_type_settles_what_bytes_alone_cannot():
    declared = {"content_type": "application/x-protobuf"}
    assert shown(b"\x18\x96\x01").format == "hex"
    assert show(Message(body=b"\x18\x96\x01", properties=declared), RULES).format == "protobuf"
    assert "breaks off" in show(Message(body=ORDER[:-1], properties=declared), RULES).note


def test_random_bytes_and_text_do_not_pass_for_it():
    chance = random.Random(1)
    bodies = [chance.randbytes(size) for size in (4, 8, 16, 32, 200) for _ in range(2000)]
    bodies += [b"hi", b"\n\tindented", b"(a)", b"\x1b[31mred\x1b[0m", b"", b"\0" * 16]
    assert [each for each in bodies if decode(each).format == "protobuf"] == []


def test_without_descriptors_what_names_a_secret_is_masked_or_withheld(write):
    assert value(write(labels={"api_key": "hunter2x"}))["6"] == {"api_key": MASK}
    for text in ('{"token": "hunter2x"}', "redis://u:hunter2x@host"):
        body = write(password=text)
        assert shown(body).format == "protobuf"
        assert not leaks(body)
    assert not leaks(write(extra={"password": "hunter2x"}))
    loose = write(order_id="hunter2x", password="password", quantity=1)
    assert "without descriptors" in shown(loose).note
    assert not leaks(loose)
    rules = ViewRules(Masks(["pin"]), Formats(mask=("pin",)))
    assert not leaks(write(order_id="pin", password="hunter2x", quantity=1), rules)


@pytest.mark.parametrize("secret", ["hunter2x", "open sesame", "4111111111111111", "Summer-2024"])
def test_without_descriptors_a_value_that_could_be_a_secret_is_masked(write, secret):
    body = write(password=secret, quantity=4111111111111111)
    assert value(body) == {"1": "ORD-4711", "2": UNNAMED, "3": UNNAMED}
    assert "descriptors" in shown(body).note
    assert not finds(body, secret)
    failed = show(Message(body=body, error=Error("Denied", f"{secret} is wrong")), RULES)
    assert secret not in repr(failed)


def test_a_damaged_message_is_not_shown_as_hex(write):
    declared = {"content_type": "application/x-protobuf"}
    cut = write(password="hunter2x", quantity=300)[:-1]
    assert show(Message(body=cut, properties=declared), RULES).text == WITHHELD


def test_fields_by_name(write, described):
    body = write(
        password="hunter2x",
        quantity=2**60,
        lines=[{"sku": "A-1", "price": 19.9}],
        labels={"token": "hunter2x"},
        at={"seconds": 86_400},
        detail={"type_url": "type.googleapis.com/shop.Order.Line", "value": b"\n\1B"},
        extra={"tags": ["a", None, 3]},
        note={"value": "gift"},
        login={"text": "hunter2x"},
    )
    assert value(body + b"\xa0\x06\x01", described) == {
        "order_id": "ORD-4711",
        "password": MASK,
        "quantity": 2**60,
        "status": "NEW",
        "lines": [{"sku": "A-1", "price": 19.9}],
        "labels": {"token": MASK},
        "at": "1970-01-02T00:00:00Z",
        "detail": {"__class__": "shop.Order.Line", "sku": "B", "price": 0},
        "extra": {"tags": ["a", None, 3]},
        "note": "gift",
        "login": {"__class__": "shop.Order.Token", "Token": MASK},
        "100": WITHHELD,
    }
    assert finds(ORDER, rules=described, status="NEW")
    assert [shown(each, described).format for each in (b"hi", b"{}")] == ["text", "json"]


@pytest.mark.parametrize("size", [9, 32, 91, 123])
def test_a_message_that_is_also_text_is_still_masked(write, described, size):
    body = write(order_id="", lines=[{"sku": "x" * size}]), write(order_id="x" * size)
    assert [shown(each, described).format for each in body] == ["protobuf"] * 2


def test_what_is_past_a_limit_or_damaged_says_why(write, described):
    cut = write(password="hunter2x", quantity=300)[:-1]
    assert "is not a shop.Order" in shown(cut, described).note
    assert not leaks(cut, described)
    deep = ORDER
    for _ in range(200):
        deep = ORDER + b"\x62" + bytes((len(deep) % 128 + 128, len(deep) // 128)) + deep
    for rules in (RULES, described):
        assert "Undecodable" in shown(deep, rules).note
        assert "more than 200,000 values" in shown(ORDER + b"\x2a\0" * 210_000, rules).note


def test_no_damage_fails_a_page_or_shows_a_secret(write, kind, described):
    def is_renamed(body):
        """Damage can give a whole message in which the secret is in another field."""
        try:
            message = kind.FromString(body)
        except DecodeError:
            return False
        message.ClearField("password")
        message.DiscardUnknownFields()
        return b"hunter2x" in message.SerializeToString()

    body = write(password="hunter2x", lines=[{"sku": "A-1"}], extra={"a": [1]}, at={"seconds": 5})
    damaged = mutations(body, 600, name=b"\x12\x08")
    assert [each for each in damaged if leaks(each, described) and not is_renamed(each)] == []
    labelled = write(lines=[{"sku": "A-1"}], labels={"password": "hunter2x"}, at={"seconds": 5})
    assert [each for each in mutations(labelled, 600) if leaks(each)] == []


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('protobuf = {descriptors = "shop.pb", message = "Order"}', "Did you mean shop.Order?"),
        ('protobuf = {descriptors = "shop.pb", message = "shop.Oder"}', "mean shop.Order?"),
        ('protobuf = {descriptors = "none.pb", message = "a"}', "none.pb cannot be read"),
        ('protobuf = {descriptors = "alone.pb", message = "a"}', "lacks google/protobuf/any"),
        (f'protobuf = {{descriptors = "{HERE}/shop.proto", message = "a"}}', "Write it with"),
        ('encoding = "windows1251x"', "Did you mean windows-1251?"),
        ('encoding = "base64"', "base64 is not a text encoding"),
    ],
)
def test_a_bad_setting_is_named_at_start_up(folder, lines, said):
    with pytest.raises(StartupError) as raised:
        load(folder, lines)
    assert said in str(raised.value)


def test_a_list_is_searched_by_the_names_in_the_descriptors(
    folder, write, redis_server, client, open_deck
):
    lines = 'protobuf = {descriptors = "shop.pb", message = "shop.Order"}\nmask = ["line"]'
    deck = open_deck(settings=load(folder, lines, redis_server.url))
    packed = {"type_url": "x/shop.Order.Line", "value": b"\n\x08hunter2x"}
    client.rpush("orders", write(status="PAID", password="hunter2x", detail=packed), ORDER, b"\n")
    (found,) = deck.browse(deck.queue("orders"), where={"status": "PAID"})
    assert json.loads(found["text"])["password"] == MASK
    assert deck.browse(deck.queue("orders"), match="hunter2x") == []
