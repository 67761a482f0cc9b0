import json
import random
import string
import uuid

import pytest

from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.watch.topology import Topology
from dashboard.messages import view
from dashboard.messages.errors import error_signature
from dashboard.messages.json_lines import decode_line, to_line
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.match import Search
from dashboard.messages.show import show
from dashboard.messages.tally import Tally
from dashboard.messages.terms import format_search, parse_search
from dashboard.messages.view import ViewRules
from dashboard.model.message import Message
from dashboard.model.tasks import Error

MASKS = Masks()
RULES = ViewRules(MASKS)


def failed(message, kind="ValueError", traceback=None, **fields):
    fields = {"body": b"{}", "task": "shop.charge"} | fields
    return Message(error=Error(kind, message, traceback), **fields)


def finds(typed, message):
    return Search(*parse_search(typed), RULES).matches(message)


def letters(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


KINDS = [
    lambda r: f"order ORD-{r.randrange(10**6)} not found",
    lambda r: f"order #{r.randrange(99)} is {r.uniform(-9e3, 9e3):,.2f} short",
    lambda r: f"no cart {uuid.UUID(int=r.getrandbits(128))}",
    lambda r: f"bad commit {r.getrandbits(32):08x} in <Repo at 0x{r.getrandbits(48):x}>",
    lambda r: f"cannot reach 10.0.{r.randrange(255)}.{r.randrange(255)}:{r.randrange(9999)}",
    lambda r: f"no route to 2001:db8::{r.getrandbits(16):x}:{r.getrandbits(16):x}",
    lambda r: f"mailbox {letters(r, string.ascii_lowercase, 6)}@example.org is full",
    lambda r: f"lock ran out at 2027-01-{r.randint(10, 28)}T09:{r.randint(10, 59)}:00.5+01:00",
    lambda r: f"closed since {r.choice(['Mon, 04 Jan', 'Tue, 02 Feb'])} 2027 {r.randint(1, 9)}:05",
    lambda r: f"No such customer: cus_{letters(r, string.ascii_letters + string.digits, 14)}",
    lambda r: f"user '{letters(r, string.ascii_lowercase, 5)}' is locked",
    lambda r: f"'{r.choice(['red', 'blue'])}-{r.randrange(99)}' is out of stock",
    lambda r: f"GET https://api.test/v1/{r.randrange(999)}?q={letters(r, 'xyz', 5)} timed out",
    lambda r: f"missing rows {r.sample(range(99), r.randint(1, 5))} for user{r.randrange(999)}",
    lambda r: f'undefined method `pay\' for #<Cart id: 1, owner: "{letters(r, "xyz", 5)}">',
    lambda r: f"duplicate key\nDETAIL: Key (name)=({letters(r, 'xyz', 5)}) already exists.",
    lambda r: f"login refused, password={letters(r, string.ascii_letters, 9)}",
    lambda r: f"订单{r.randrange(9999)}不存在",
]


def test_failures_of_one_kind_are_one_group_and_its_search_selects_just_those():
    rng = random.Random(1)
    messages = [failed(kind(rng), at=float(n)) for n in range(100) for kind in KINDS]
    tally = Tally(["@task", "@error"], RULES)
    for message in messages:
        tally.add(message)
    assert list(tally.counts.values()) == [100] * len(KINDS), list(tally.counts)
    assert set(tally.spans.values()) == {(0, 99)}
    for number, values in enumerate(tally.counts):
        typed = format_search(dict(zip(tally.paths, values, strict=True)))
        search = Search(*parse_search(typed), RULES)
        assert list(filter(search.matches, messages)) == messages[number :: len(KINDS)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Error("KeyError", "'email'"), Error("KeyError", "'phone'")),
        (Error("KeyError", "'address1'"), Error("KeyError", "'line1'")),
        (Error("Timeout", "order 1"), Error("Declined", "order 1")),
        (Error("E", "order 1 not found"), Error("E", "order 1 was paid")),
        (Error("E", "S3 is down"), Error("E", "EC2 is down")),
        (Error("E", "getUserById is not a function"), Error("E", "getCartById is not a function")),
        (
            Error("E", "1 error for Order\nemail\n missing"),
            Error("E", "1 error for Order\nsum\n low"),
        ),
        (Error("Auth::Token::Expired"), Error("Auth::Token::Revoked")),
    ],
)
def test_different_errors_stay_apart(one, other):
    assert error_signature(one, MASKS) != error_signature(other, MASKS)


def test_a_signature_reads_as_its_error_does():
    error = Error("shop.Declined", "card of order ORD-4711 declined after 2.5s")
    assert error_signature(error, MASKS) == "shop.Declined: card of order ORD-# declined after #"


@pytest.mark.parametrize(
    "text",
    [
        "shop.login('ann', password='hunter2')",
        'Login.perform("ann", password: "hunter2")',
        'Login.perform({"password"=>"hunter2"}, :api_key => "hunter2")',
        '#<User name="ann", @password="hunter2">',
        "user.set_password('hunter2')",
        "shop.change_password('ann', 'hunter2')",
        "shop.reset_password(17, 'hunter2')",
        "login(secret={\n  'value': 'hunter2'})",
        "the password 'hunter2' is wrong",
        "could not connect to postgres://app:hunter2@db/shop",
        "    password = 'hunter2'",
    ],
)
def test_a_secret_in_an_error_or_a_call_is_neither_said_nor_found(text):
    traceback = f'Traceback:\n  File "a.py", line 1\n{text}\n  File "last.py", line 2'
    message = failed(text, traceback=traceback, body=json.dumps({"call": text}).encode())
    shown = show(message, RULES)
    said = repr((shown, to_line(message, RULES), error_signature(message.error, MASKS)))
    assert "hunter" not in said
    assert MASK in shown.error.message
    assert shown.error.traceback.endswith('\n  File "last.py", line 2')
    assert not finds("hunter2", message)


@pytest.mark.parametrize(
    "typed",
    [
        *("shop.charge", "job-77", "ValueError: no stock", "stock.py"),
        *("@id=job-77", "@worker=w1", "@failed=2027-01-15T08:00Z"),
    ],
)
def test_a_task_is_found_by_what_is_known_about_it(typed):
    known = {"task_id": "job-77", "consumer": "w1", "times": {"failed": 1_800_000_001.0}}
    assert finds(typed, failed("no stock", traceback="in stock.py", **known))
    assert not finds(typed, failed("other", task="mail"))


def test_an_export_tells_the_error_and_can_be_published_but_holds_no_record():
    message = failed(f"half \ud83d {MASK}", task_id="7", times={"failed": 5.0}, record=b"private")
    for masks in (RULES, None):
        line = json.loads(to_line(message, masks))
        assert (line["task_id"], line["times"]) == ("7", {"failed": 5.0})
        assert line["error"]["message"] == f"half ? {MASK}"
        assert "record" not in line
    assert decode_line(to_line(message, None)).to_message("1") == Message(id="1", body=b"{}")


def test_a_long_traceback_keeps_both_ends():
    traceback = "first\n" + "  again\n" * 9000 + "last"
    shown = show(failed("deep", traceback=traceback), RULES).error.traceback
    assert (shown[:5], shown[-4:], len(shown) < 17_000) == ("first", "last", True)


def test_grouping_by_task_and_error_decodes_no_body(monkeypatch):
    monkeypatch.delattr(view, "decode_message")
    tally = Tally(["@task", "@error"], RULES)
    tally.add(failed("order 1"))
    assert tally.counts == {("shop.charge", "ValueError: order #"): 1}


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        (b"shop.charge(7, token='x')", f'7, token="{MASK}"'),
        (b'{"args": [7], "kwargs": {"token": "x"}}', f'7, token="{MASK}"'),
        (b'[[7, {"a": 1}], {}, {"chain": null}]', '7, {"a": 1}'),
        (b'{"order": 7}', None),
    ],
)
def test_a_tasks_arguments_are_written_as_in_a_call(body, arguments):
    assert show(Message(task="shop.charge", body=body), RULES).arguments == arguments


def described(headers):
    return Origins("dead", Topology(), {}).describe(Message(headers=headers))


JAVA = "a.ListenerException: threw\n\tat a.b(C.java:1)\nCaused by: a.StockException: none\n\tat d"
PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 7\n'


@pytest.mark.parametrize(
    ("headers", "error"),
    [
        (
            {"x-exception-message": "none", "x-exception-stacktrace": JAVA},
            Error("a.StockException", "none", JAVA),
        ),
        (
            {"MT-Fault-ExceptionType": "T", "MT-Fault-Message": "m", "MT-Fault-StackTrace": "s"},
            Error("T", "m", "s"),
        ),
        ({"NServiceBus.ExceptionInfo.ExceptionType": "T"}, Error("T")),
        ({"x-exception": PYTHON}, Error("KeyError", "7", PYTHON)),
        ({"exception": "out of stock"}, Error(None, "out of stock")),
        ({"x-death": []}, None),
    ],
)
def test_a_dead_letters_error_comes_from_its_headers(headers, error):
    assert described(headers).error == error


@pytest.mark.parametrize(
    ("headers", "at"),
    [
        ({"x-death": [{"time": "2027-01-15 08:00:00+00:00"}]}, 1_800_000_000),
        (
            {"MT-Reason": "fault", "MT-Fault-Timestamp": "2027-01-15T08:00:00.5000000Z"},
            1_800_000_000.5,
        ),
        (
            {
                "NServiceBus.FailedQ": "a",
                "NServiceBus.TimeOfFailure": "2027-01-15 08:00:00:123456 Z",
            },
            1_800_000_000,
        ),
        ({"x-death": [{"time": "soon"}]}, None),
        ({"x-death": "text"}, None),
    ],
)
def test_a_dead_letters_time_of_failure_comes_from_its_headers(headers, at):
    assert described(headers).times.get("failed") == at
