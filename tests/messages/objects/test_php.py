import base64
import gzip
import json
import subprocess
from pathlib import Path

import pytest

from dashboard.messages.decoders.base import Formats
from dashboard.messages.decoders.objects.graph import SEEN_ABOVE
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.show import show
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message
from tests.messages.objects.reading import RULES, finds, leaks, mutations, shown, value

WRITER = ["php", Path(__file__).with_name("bodies.php")]


@pytest.fixture(scope="module")
def php():
    written = json.loads(subprocess.check_output(WRITER))
    return {name: base64.b64decode(body) for name, body in written.items()}


def test_private_and_protected_fields_have_their_plain_names(php):
    fields = value(php["object"])
    assert {fields.pop(name) for name in list(fields) if "note" in name} == {"parent", "child"}
    assert fields == {
        "__class__": "App\\Signup",
        "orderId": 4711,
        "password": MASK,
        "extra": ['é";}', 1.5, True, None, "-inf", {"3": "ff 00"}],
    }
    assert (shown(php["object"]).format, shown(php["object"]).editable) == ("php", False)
    assert finds(php["object"], orderId="4711", extra="true")
    assert finds(gzip.compress(php["object"]), orderId="4711")
    assert not finds(php["object"], "hunter2x")


def test_enums_and_references(php):
    item = {"__class__": "stdClass", "sku": "A-1"}
    assert value(php["enums"]) == ["Paid", "Paid", item, item]
    assert value(php["references"]) == [5, 5, item, item]
    custom = {"__class__": "App\\Custom", "password": MASK, "item": item}
    assert value(php["custom"]) == [custom, item]


def test_a_reference_is_not_guessed_after_a_class_with_a_format_of_its_own(php):
    opaque, _, reference = value(php["opaque"])
    assert (opaque["data"], reference) == ({"possible secret": MASK}, "(a reference)")


def test_an_object_whose_class_names_a_secret_is_masked(php):
    expected = {"__class__": "App\\ApiToken", "userId": 7, "Token": MASK}
    assert value(php["token"]) == {"login": expected}


def test_entities_that_all_refer_to_each_other_are_each_written_once(php):
    assert finds(php["entities"], '"n":30', **{"lines.0.order": SEEN_ABOVE})


def test_what_is_past_a_limit_or_damaged_says_why(php):
    whole = php["object"]
    for body, reason in (
        (php["bomb"], "expands too far"),
        (php["deep"], "more than 100 levels"),
        (whole[:60], "breaks off"),
        (whole.replace(b"s:8:", b"s:9:"), "is damaged"),
        (b"a:200001:{" + b"i:0;N;" * 200_001 + b"}", "more than 200,000 values"),
        (php["symfony"][:-30], "breaks off"),
    ):
        assert reason in shown(body).note
        assert not leaks(body)


@pytest.mark.parametrize("text", ["a: 1", "i:5; and more", "N", "done", 's:1:"ab";', "Tzoz"])
def test_text_that_only_begins_like_php_is_text(text):
    assert (shown(text.encode()).format, shown(text.encode()).note) == ("text", None)


def test_strings_in_the_queues_own_encoding(php):
    rules = ViewRules(Masks(), Formats(encoding="latin-1"))
    assert value(php["latin-1"], rules) == ["Köln"]
    assert value(php["latin-1"]) == ["4b f6 6c 6e"]


def test_a_slashed_object_outside_an_envelope():
    body = rb"O:10:\"App\\Signup\":1:{s:20:\"\0App\\Signup\0password\";s:8:\"hunter2x\";}"
    assert value(body) == {"__class__": "App\\Signup", "password": MASK}


@pytest.mark.parametrize(("name", "extra"), [("symfony", "a\\0'b"), ("symfony binary", "ff")])
def test_symfonys_envelope(php, name, extra):
    body, fields = php[name], value(php[name])
    assert (shown(body).format, shown(body).task) == ("symfony", "App\\Signup")
    assert (fields["password"], fields["extra"]) == (MASK, extra)
    assert fields["__stamps__"]["ErrorDetailsStamp"][0]["exceptionMessage"] == 'It\'s "down"'
    assert finds(body, orderId="4711", **{"stamps.RedeliveryStamp.retryCount": "2"})
    assert not leaks(body)


def test_symfonys_json_serializer():
    stamp = "X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\BusNameStamp"
    headers, body = {"type": "App\\Signup", stamp: '[{"busName":"b"}]'}, '{"orderId":4711}'
    in_redis = json.dumps({"body": body, "headers": headers}).encode()
    stamps = {"BusNameStamp": [{"busName": "b"}]}
    assert value(in_redis) == {"__class__": "App\\Signup", "orderId": 4711, "__stamps__": stamps}
    assert show(Message(body=body.encode(), headers=headers), RULES).task == "App\\Signup"
    assert shown(b'{"body": "{}", "headers": {"type": "order"}}').task is None


@pytest.mark.parametrize("name", ["object", "custom", "symfony"])
def test_no_damage_fails_a_page_or_shows_a_secret(php, name):
    assert [body for body in mutations(php[name], 300) if leaks(body)] == []


def test_what_symfony_sends_to_redis_is_found_by_field(redis_server, deck):
    subprocess.run([*WRITER, str(redis_server.port)], check=True)
    for name in ("serialized", "plain"):
        queue = deck.queue(name)
        for order in ("4711", "4712"):
            (found,) = deck.browse(queue, where={"orderId": order})
            assert (found["task"], found["masked"]) == ("App\\Signup", True)
        assert len(deck.browse(queue, match="zoë")) == 2
        assert deck.browse(queue, match="hunter2x") == []


def test_an_object_within_a_json_string_as_laravel_writes_it():
    command = 'O:8:"App\\Mail":2:{s:10:"\0*\0orderId";i:4711;s:8:"password";s:8:"hunter2x";}'
    body = json.dumps({"data": {"command": command}}).encode()
    assert finds(body, **{"data.command.orderId": "4711"})
    assert not leaks(body)
