"""Settings from flags, the environment and one TOML file, in that order of rank."""

import difflib
import ipaddress
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from encodings.aliases import aliases
from pathlib import Path
from typing import Any, get_args, get_origin
from urllib.parse import SplitResult, quote

import msgspec

from dashboard.model.errors import StartupError
from dashboard.model.reloads import NEED_RESTART
from dashboard.model.settings import ProtobufSettings, QueueRule, Section, Settings
from dashboard.model.urls import addresses, default_name, split_url

_MAX_FILE_BYTES = 5_000_000
_REFERENCE = re.compile(r"\$\{(file:)?([^}]+)\}")
_NAMED_URL = re.compile(r"(?:([^=/@]+)=(?=[\w+]+://))?(.*)", re.DOTALL)
_WEB_LINK = re.compile(r"(?i)https?://[^/?#@\\\s\x00-\x1f]+([/?#][^\s\x00-\x1f]*)?")
_ONLY_IN_ENVIRONMENT = ("password", "allowed_hosts", "trash_mb", "mask")


def load_settings(
    urls: Sequence[str],
    file: Path | None,
    options: Mapping[str, Any],
    env: Mapping[str, str] = os.environ,
) -> Settings:
    """`options`: flags and their environment variables, with None for those not given."""
    _refuse_misspelt(env)
    values = _expand(_read(file), env) if file else {}
    _checked(values, Settings, "", f"In {file}")
    in_file = list(values.get("brokers", ()))
    if urls := urls or env.get("QUEUEDECK_BROKERS", "").split():
        values["brokers"] = _brokers(urls, values.get("brokers", {}))
    for name in _ONLY_IN_ENVIRONMENT:
        if text := env.get(f"QUEUEDECK_{name.upper()}"):
            is_list = name in ("allowed_hosts", "mask")
            values[name] = (
                [*values.get(name, ()), *re.findall(r"[^\s,]+", text)] if is_list else text
            )
    values |= {name: value for name, value in options.items() if value is not None}
    state = env.get("XDG_STATE_HOME") or "~/.local/state"
    values["data_dir"] = os.path.expanduser(values.get("data_dir") or f"{state}/queuedeck")  # noqa: PTH111
    settings: Settings = _convert(values, Settings, "", "Bad setting", strict=False)
    for name, broker in settings.brokers.items():
        split_url(broker.url, f"broker {name}")
        owner = f"the result backend of broker {name}"
        if broker.result_backend and not broker.result_backend.startswith(("redis", "unix")):
            raise StartupError(f"The URL of {owner} must be that of a Redis, as in redis://host/1.")
        if broker.result_backend:
            split_url(broker.result_backend, owner)
    known = [*settings.brokers, *in_file]
    for rule in settings.queues:
        if known and rule.broker is not None and rule.broker not in known:
            hint = _suggestion(rule.broker, known)
            raise StartupError(f"In {file}: queues name the unknown broker {rule.broker}. {hint}")
    described: dict[str, Collection[str]] = {}
    rules = tuple(_checked_rule(rule, file or Path(), described) for rule in settings.queues)
    return msgspec.structs.replace(settings, queues=rules)


def _checked_rule(rule: QueueRule, file: Path, described: dict[str, Collection[str]]) -> QueueRule:
    """The same rule, with the path of its descriptors made absolute.

    `described`: the messages in each file of descriptors that has been read so far.
    """
    where = f"In {file}, for the queues {rule.match}"
    if rule.runbook and not _WEB_LINK.fullmatch(rule.runbook):
        raise StartupError(
            f"{where}: runbook must be an http:// or https:// link, with no spaces and no login."
        )
    if rule.encoding is not None:
        _require_encoding(rule.encoding, where)
    if not rule.protobuf:
        return rule
    from dashboard.messages.decoders.objects.protobuf_types import (
        BadDescriptors,
        read_message_types,
    )

    path = str((file.parent / os.path.expanduser(rule.protobuf.descriptors)).absolute())  # noqa: PTH111
    name = rule.protobuf.message.removeprefix(".")
    try:
        known = described[path] = described.get(path) or read_message_types(path)
    except BadDescriptors as error:
        raise StartupError(f"{where}: {path} {error}") from None
    if name not in known:
        hint = _suggestion(name, [each for each in known if each.endswith(f".{name}")] or known)
        raise StartupError(f"{where}: {path} describes no message {name}. {hint}")
    return msgspec.structs.replace(rule, protobuf=ProtobufSettings(descriptors=path, message=name))


def _require_encoding(name: str, where: str) -> None:
    # Imported here, or gunicorn's master would hold every decoder.
    from dashboard.messages.decoders.charset import charset_named

    if not charset_named(name):
        names = (each.replace("_", "-") for pair in aliases.items() for each in pair)
        hint = _suggestion(name.lower(), filter(charset_named, names))
        raise StartupError(f"{where}: {name} is not a text encoding. {hint}")


def for_reload(running: Settings, loaded: Settings) -> tuple[Settings, tuple[str, ...]]:
    """The settings to go on with, and the changed keys that keep their values until a restart."""
    named = loaded.brokers, loaded.queues, loaded.users, loaded.tokens, loaded.receivers
    if running.brokers and not any(named):
        raise StartupError("The file names no broker, rule, user or receiver. Was it half written?")
    kept = {key: getattr(running, key) for key in NEED_RESTART}
    loaded = msgspec.structs.replace(loaded, port=loaded.port or running.port)  # 0 is any port
    settings = msgspec.structs.replace(loaded, **kept)
    require_safe_access(settings)
    return settings, tuple(key for key, value in kept.items() if getattr(loaded, key) != value)


def require_safe_access(settings: Settings) -> None:
    if settings.public_url and not re.fullmatch(
        r"https?://[^/?#@\s]+(/[\w./~-]*)?", settings.public_url
    ):
        raise StartupError("The public URL must look like https://ops.example/queues.")
    if not settings.has_login and (settings.public_url or not is_loopback(settings.host)):
        where = "behind a proxy" if settings.public_url else f"on {settings.host}"
        raise StartupError(
            f"Anyone who can reach Queuedeck {where} could read and move messages, so it needs a "
            "login there. Set QUEUEDECK_PASSWORD."
        )
    if settings.proxy.user_header and not settings.proxy.trusted:
        raise StartupError(
            "proxy.user_header needs proxy.trusted, or anyone could send that header."
        )
    try:
        for network in settings.proxy.trusted:
            ipaddress.ip_network(network, strict=False)
    except ValueError as error:
        raise StartupError(f"In proxy.trusted, {error}.") from None
    for name, user in settings.users.items():
        if user.password_hash and not re.fullmatch(
            r"(scrypt|pbkdf2):[\w:]+\$.+\$\w+", user.password_hash
        ):
            raise StartupError(f"users.{name}.password_hash is not from `queuedeck hash-password`.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = opened.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise StartupError(f"{file} is larger than {_MAX_FILE_BYTES // 1_000_000} MB.")
        return tomllib.loads(text)
    except OSError as error:
        raise StartupError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StartupError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise StartupError(f"{file} is not valid TOML: {error}.") from None


def _expand(value: Any, env: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _expand(each, env) for key, each in value.items()}
    if isinstance(value, list):
        return [_expand(each, env) for each in value]
    return (
        _REFERENCE.sub(lambda found: _secret(found, env), value)
        if isinstance(value, str)
        else value
    )


def _secret(reference: re.Match[str], env: Mapping[str, str]) -> str:
    name = reference[2]
    try:
        secret = Path(name).read_text("utf-8-sig").rstrip("\r\n") if reference[1] else env[name]
    except KeyError:
        raise StartupError(f"The settings use ${{{name}}}, which is not set.") from None
    except (OSError, UnicodeDecodeError) as error:
        reason = getattr(error, "strerror", "not UTF-8")
        raise StartupError(f"Cannot read the secret in {name}: {reason}.") from None
    before, after = reference.string[: reference.start()], reference.string[reference.end() :]
    in_login = "://" in before and "@" in _REFERENCE.sub("", after).partition("/")[0]
    return quote(secret, safe="") if in_login else secret


def _brokers(urls: Sequence[str], from_file: dict[str, Any]) -> dict[str, Any]:
    brokers: dict[str, Any] = {}
    for number, given in enumerate(urls, 1):
        name, url = _NAMED_URL.findall(given.strip())[0]
        parts = split_url(url, f"broker {number}")
        # The file's limits and masks for this server must not be shed by giving its URL again.
        twin = next((n for n, each in from_file.items() if _is_same_server(each["url"], parts)), "")
        name = name or (twin if twin not in brokers else "")
        if not name and (name := default_name(parts)) in brokers:
            name += parts.path
        if name in brokers:
            raise StartupError(f"Two brokers are called {name}. Name them, as in NAME=URL.")
        brokers[name] = from_file.get(name, from_file.get(twin, {})) | {"url": url}
    return brokers


def _is_same_server(url: str, parts: SplitResult) -> bool:
    other = split_url(url, "a broker in the file")
    if parts.scheme.startswith("amqp"):  # any node stands for its cluster
        return not set(addresses(other)).isdisjoint(addresses(parts))
    return default_name(other) == default_name(parts)


def _checked(value: Any, kind: Any, path: str, where: str) -> None:
    """Name an unknown key with the nearest right one, and a wrong type with its whole path."""
    inner = get_args(kind)
    if get_origin(kind) is dict and isinstance(value, dict):
        for key, each in value.items():
            _checked(each, inner[1], f"{path}{key}.", where)
    elif get_origin(kind) is tuple and isinstance(value, list):
        for index, each in enumerate(value, 1):
            _checked(each, inner[0], f"{path[:-1]}[{index}].", where)
    elif isinstance(kind, type) and issubclass(kind, Section) and isinstance(value, dict):
        fields = {field.name: field.type for field in msgspec.structs.fields(kind)}
        for key, each in value.items():
            if key not in fields:
                raise StartupError(f"{where}: unknown key {path}{key}. {_suggestion(key, fields)}")
            _checked(each, fields[key], f"{path}{key}.", where)
    _convert(value, kind, path, where, strict=True)


def _convert(value: Any, kind: Any, path: str, where: str, strict: bool) -> Any:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$.")
        key = (path + inner).rstrip(".`")
        choices = [
            c for each in (kind, *get_args(kind)) for c in get_args(each) if isinstance(c, str)
        ]
        problem = re.sub(r"Invalid enum value .*", "Invalid value", problem)  # it may be a secret
        hint = f" It can be: {', '.join(choices)}." if choices else ""
        raise StartupError(f"{where}: {key}: {problem.replace('`', '')}.{hint}") from None


def _suggestion(key: str, known: Iterable[str]) -> str:
    return f"Did you mean {difflib.get_close_matches(key, list(known), 1, 0)[0]}?"


def _refuse_misspelt(env: Mapping[str, str]) -> None:
    """Only near misses: other programs, and secrets, may use the prefix too."""
    known = [name.upper() for name in (*Settings.__struct_fields__, "config", "token")]
    for variable in env:
        name = variable.removeprefix("QUEUEDECK_")
        if (
            name != variable
            and name not in known
            and (near := difflib.get_close_matches(name, known, 1, 0.85))
        ):
            raise StartupError(f"Unknown variable {variable}. Did you mean QUEUEDECK_{near[0]}?")
