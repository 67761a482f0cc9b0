"""The management plugin's HTTP API."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import msgspec
import urllib3

from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.model.clock import monotonic
from dashboard.model.errors import OutcomeUnknown, Unavailable
from dashboard.model.names import to_bytes
from dashboard.model.urls import ENCODING_HINT

Row = dict[str, Any]
UNNAMEABLE = {".", ".."}  # as parts of a URL's path, these are resolved away
_ABOUT_SECONDS = 30


class About(msgspec.Struct, frozen=True):
    """What changes only when the broker restarts."""

    version: tuple[int, ...]  # major and minor
    has_statistics: bool
    counts_messages: bool = True  # with `rates_mode = none` the statistics have no counters


class Management:
    def __init__(self, endpoint: Endpoint) -> None:
        self._url = endpoint.management
        login = endpoint.management_login
        self._http = urllib3.PoolManager(
            headers=urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8"),
            timeout=urllib3.Timeout(connect=3, read=10),
            retries=False,
            maxsize=4,
            ssl_context=endpoint.tls,
        )
        self._about: About | None = None
        self._about_due = 0.0

    def about(self) -> About:
        if self._about is None or monotonic() >= self._about_due:
            columns = ("rabbitmq_version", "disable_stats", "rates_mode")
            row = self.get("overview", columns=columns) or {}
            numbers = re.findall(r"\d+", row.get("rabbitmq_version", ""))
            is_on, version = not row.get("disable_stats"), tuple(map(int, numbers[:2]))
            self._about = About(version, is_on, is_on and row.get("rates_mode") != "none")
            self._about_due = monotonic() + _ABOUT_SECONDS
        return self._about

    def get(self, *path: str, columns: Iterable[str] = (), **options: str) -> Any:
        """None if there is no such thing."""
        fields = options | ({"columns": ",".join(columns)} if columns else {})
        try:
            try:
                response = self._request("GET", path, fields=fields)
            except urllib3.exceptions.ProtocolError:  # it closed a connection that we kept
                response = self._request("GET", path, fields=fields)
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(_cause(error)) from None
        if not self._found(response):
            return None
        try:
            return msgspec.json.decode(response.data.decode(errors="replace"))
        except (msgspec.DecodeError, RecursionError):
            raise self._unreachable("its answer is not JSON") from None

    def listing(
        self, what: str, vhost: str | None, columns: Iterable[str], **options: str
    ) -> list[Row]:
        unnameable = vhost in UNNAMEABLE
        path = [what] if unnameable or not vhost else [what, vhost]
        rows = self.get(*path, columns=columns, **options)
        if not isinstance(rows, list):
            missing = f"it has no virtual host {vhost}" if vhost else "there is no API at that path"
            raise self._unreachable(missing)
        return [row for row in rows if row.get("vhost", vhost) == vhost] if unnameable else rows

    def optional(self, what: str, vhost: str | None, columns: Iterable[str]) -> list[Row] | None:
        """A listing, or None if this user may not read it."""
        try:
            return self.listing(what, vhost, columns)
        except Unavailable as error:
            if error.state == "denied":
                return None
            raise

    def delete(self, *path: str, reason: str) -> bool:
        try:
            headers = {**self._http.headers, "X-Reason": reason}
            return self._found(self._request("DELETE", path, headers=headers))
        except urllib3.exceptions.HTTPError as error:
            raise OutcomeUnknown(f"Outcome unknown: {self._url} {_cause(error)}.") from None

    def close(self) -> None:
        self._http.clear()

    def _request(
        self, method: str, path: Iterable[str], **options: Any
    ) -> urllib3.BaseHTTPResponse:
        quoted = "/".join(quote(to_bytes(part), safe="") for part in path)
        return self._http.request(method, f"{self._url}/api/{quoted}", redirect=False, **options)

    def _found(self, response: urllib3.BaseHTTPResponse) -> bool:
        if response.status in (401, 403):
            reasons = {
                b"Not management user": "the user needs the monitoring tag.",
                b"virtual host": "the user has no access to that virtual host.",
                b"localhost": "the guest user may only log in from the broker's own machine.",
                b"Not monitor user": "the user needs the monitoring tag.",
                b"Not administrator": "the user needs the administrator tag.",
                b"to access object": "the user needs the administrator tag.",
            }
            known = (text for words, text in reasons.items() if words in response.data)
            why = next(known, f"wrong user or password. {ENCODING_HINT}")
            raise Unavailable("denied", f"The management API at {self._url} refused us: {why}")
        if response.status >= 300 and response.status != 404:
            raise self._unreachable(f"it answered with status {response.status}")
        return response.status != 404

    def _unreachable(self, why: str) -> Unavailable:
        return Unavailable("unreachable", f"Cannot read the management API at {self._url}: {why}.")


def _cause(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.NewConnectionError):
        return str(error).rpartition("] ")[2].rstrip("\"')").lower()
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return "no answer in time"
    return str(error) if isinstance(error, urllib3.exceptions.SSLError) else "the connection broke"
