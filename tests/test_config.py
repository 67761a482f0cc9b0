import pytest

from dashboard.brokers import open_broker
from dashboard.config import load_settings, require_safe_access
from dashboard.model.clock import Clock
from dashboard.model.errors import StartupError

CLEAN = """interval = 5
[brokers.main]
url = "redis://app:${PW}@cache:6379/0"
exclude = ["feed:*"]
[[queues]]
match = "订单"
mask = ["Mobile"]
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text="", urls=(), options=None, **env):
        (tmp_path / "q.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(urls, tmp_path / "q.toml", options or {}, {"PW": "p@ss/w%rd"} | env)

    return loaded


def test_a_file_reads_the_same_as_windows_saves_it(load):
    assert load("\ufeff\r\n" + CLEAN.replace("\n", "\r\n\r\n")) == load(CLEAN)


def test_secrets_come_from_the_environment_or_a_file(load, tmp_path):
    (tmp_path / "token").write_text("0123456789/abcdef\r\n")
    settings = load(f'{CLEAN}[tokens.ci]\nrole = "viewer"\ntoken = "${{file:{tmp_path}/token}}"')
    assert settings.brokers["main"].url == "redis://app:p%40ss%2Fw%25rd@cache:6379/0"
    assert settings.tokens["ci"].token == "0123456789/abcdef"


def test_flags_beat_the_environment_which_beats_the_file(load):
    assert load(CLEAN, options={"interval": 1, "port": None}).interval == 1
    env = {"QUEUEDECK_BROKERS": "redis://a\n main=amqp://b redis://a/2"}
    assert list(load(CLEAN, **env).brokers) == ["a:6379", "main", "a:6379/2"]
    (broker,) = load(CLEAN, ["main=redis://:a=b@c"], **env).brokers.values()
    assert (broker.url, broker.exclude) == ("redis://:a=b@c", ("feed:*",))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("intervall = 2", "unknown key intervall. Did you mean interval?"),
        (CLEAN.replace("exclude", "exlude"), "brokers.main.exlude. Did you mean exclude?"),
        (CLEAN.replace('["Mobile"]', '"Mobile"'), "queues[1].mask: Expected array, got str"),
        (CLEAN + 'broker = "mian"', "unknown broker mian. Did you mean main?"),
        (CLEAN + 'push = "RIGHT"', "It can be: left, right."),
        ('port = "80"', "port: Expected int, got str"),
        ("[brokers.a]", "missing required field url"),
        ("interval = ", "not valid TOML"),
        ('password = "${NOT_SET}"', "${NOT_SET}, which is not set"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named(load, text, words):
    with pytest.raises(StartupError) as error:
        load(text)
    assert words in str(error.value)


def test_no_protection_is_shed_by_saying_something_twice(load):
    text = 'mask = ["Name"]\n[brokers.main]\nurl = "redis://cache"\nread_only = true'
    settings = load(text, ["redis://cache:6379/0"], QUEUEDECK_MASK="Mobile, Email")
    assert settings.is_read_only("main")
    assert settings.mask == ("Name", "Mobile", "Email")


def test_a_misspelt_variable_is_named(load):
    with pytest.raises(StartupError, match="Did you mean QUEUEDECK_READ_ONLY"):
        load(QUEUEDECK_READONLY="1")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis://:hunter/2@host", "%2F"),
        ("redis://app:12/hunter@host", "%2F"),
        ("amqp://app:hunter#2@host", "%23"),
        ("amqp://app:12?hunter=2@host", "%3F"),
        ("http://app:hunter2@host", "must start with"),
        ("app:hunter2@host", "must start with"),
        ("redis://:hunter2@host/zero", "database number"),
        ("redis://:hunter2@host?timeuot=1", "timeuot"),
        ("amqp://app:hunter2@host?heartbeet=1", "heartbeet"),
        ("amqp://app:hunter2@host?management=off", "queue=NAME"),
        ("redis+sentinel://:hunter2@a:1,b:2", "name for the master"),
    ],
)
def test_a_bad_url_names_the_cause_and_not_the_password(load, memory, url, words):
    with pytest.raises(StartupError) as error:
        settings = load(urls=[url])
        open_broker(next(iter(settings.brokers)), settings, memory, Clock())
    assert words in str(error.value)
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize("text", ['host = "0.0.0.0"', 'public_url = "https://ops.example"'])
def test_beyond_loopback_a_login_is_required(load, text):
    with pytest.raises(StartupError, match="QUEUEDECK_PASSWORD"):
        require_safe_access(load(text))
    require_safe_access(load(text, QUEUEDECK_PASSWORD="pw"))
