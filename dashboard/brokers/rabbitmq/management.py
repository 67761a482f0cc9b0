"""The management plugin's HTTP API."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import msgspec
import urllib3

from dashboard.brokers.rabbitmq.endpoint import Api, Endpoint
from dashboard.brokers.rabbitmq.failover import NodeOrder, first_answer
from dashboard.model.clock import monotonic
from dashboard.model.errors import OutcomeUnknown, Unavailable
from dashboard.model.names import to_bytes
from dashboard.model.urls import ENCODING_HINT

Row = dict[str, Any]
UNNAMEABLE = {".", ".."}  # as parts of a URL's path, these are resolved away
_ABOUT_SECONDS = 30
_LEAST_PATIENCE_SECONDS = 1.5  # before another node is asked as well
_CHECK_RESULT = re.compile(rb'"(alarms|protocols)"')  # a health check that fails still answers
_SILENT = "no answer in time"
_HUNG_NODE = "When one node hangs, the others wait about a minute for it before they answer again."


class About(msgspec.Struct, frozen=True):
    """What changes only when the broker restarts."""

    version: tuple[int, ...]  # major and minor
    has_statistics: bool
    counts_messages: bool = True  # with `rates_mode = none` the statistics have no counters


class Management:
    def __init__(self, endpoint: Endpoint) -> None:
        self._apis, self._nodes = NodeOrder(endpoint.management), endpoint.nodes
        self._slowest = 0.0  # seconds, among recent answers
        self._http = urllib3.PoolManager(
            num_pools=max(1, len(endpoint.management)),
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
        apis = self._apis.in_order()
        patience = max(_LEAST_PATIENCE_SECONDS, 3 * self._slowest)
        try:
            api, reply = first_answer(apis, lambda each: self._get(each, path, fields), patience)
        except Unavailable as error:
            if len(apis) > 1 and error.detail.count(_SILENT) > 1:
                raise Unavailable(error.state, f"{error.detail} {_HUNG_NODE}") from None
            raise
        answer, took = reply
        self._slowest = max(took, 0.95 * self._slowest)
        if api != apis[0]:
            self._apis.put_last(apis[0])
            self.prefer(api)
        if isinstance(answer, Unavailable):
            raise answer
        return answer

    @property
    def apis(self) -> list[Api]:
        """In the order in which they are asked."""
        return self._apis.in_order()

    def prefer(self, api: Api) -> None:
        self._apis.put_first(api)
        if api.node:
            self._nodes.put_first(api.node)

    def probe(self, api: Api, seconds: float, *path: str, **fields: str) -> Any:
        """Asks one node, briefly. None if it is silent, and False if it fails or refuses."""
        try:
            answer, _ = self._get(api, path, fields, timeout=seconds)
        except Unavailable as error:
            return None if is_silence(error) else False
        return False if answer is None or isinstance(answer, Unavailable) else answer

    def try_another_node(self) -> None:
        """For one that answers, but may be cut off from the rest of its cluster."""
        self._apis.put_last(self._apis.in_order()[0])
        if node := self._apis.in_order()[0].node:
            self._nodes.put_first(node)

    def listing(
        self, what: str, vhost: str | None, columns: Iterable[str], **options: str
    ) -> list[Row]:
        columns = tuple(columns)
        unnameable = vhost in UNNAMEABLE
        path = [what] if unnameable or not vhost else [what, vhost]
        rows = self.get(*path, columns=columns, **options)
        if not isinstance(rows, list):
            missing = f"it has no virtual host {vhost}" if vhost else "there is no API at that path"
            raise _unreachable(self._apis.in_order()[0], missing)
        if "name" in columns:  # what is deleted while it is being listed leaves a nameless row
            rows = [row for row in rows if "name" in row]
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
        """Sent to one node only, since a write is never repeated."""
        api = self._apis.in_order()[0]
        try:
            response = self._request(api, "DELETE", path, {"X-Reason": reason})
        except urllib3.exceptions.HTTPError as error:
            raise OutcomeUnknown(f"Outcome unknown: {api.url} {_cause(error)}.") from None
        if denial := _denial(api, response):
            raise denial
        return _is_found(api, response)

    def close(self) -> None:
        self._http.clear()

    def _get(
        self, api: Api, path: tuple[str, ...], fields: dict[str, str], **options: float
    ) -> tuple[Any, float]:
        """The answer, and its seconds. A denial is an answer, as every node would give the same."""
        started = monotonic()
        try:
            try:
                response = self._request(api, "GET", path, {}, fields=fields, **options)
            except urllib3.exceptions.ProtocolError:  # it closed a connection that we kept
                response = self._request(api, "GET", path, {}, fields=fields, **options)
        except urllib3.exceptions.HTTPError as error:
            raise _unreachable(api, _cause(error)) from None
        took = monotonic() - started
        if (denial := _denial(api, response)) or not _is_found(api, response):
            return denial, took
        try:
            return msgspec.json.decode(response.data.decode(errors="replace")), took
        except (msgspec.DecodeError, RecursionError):
            raise _unreachable(api, "its answer is not JSON") from None

    def _request(
        self, api: Api, method: str, path: Iterable[str], headers: dict[str, str], **options: Any
    ) -> urllib3.BaseHTTPResponse:
        url = f"{api.url}/api/" + "/".join(quote(to_bytes(part), safe="") for part in path)
        headers |= urllib3.make_headers(basic_auth=api.login, basic_auth_encoding="utf-8")
        return self._http.request(method, url, headers=headers, redirect=False, **options)


def is_silence(error: Unavailable) -> bool:
    return _SILENT in error.detail


def _denial(api: Api, response: urllib3.BaseHTTPResponse) -> Unavailable | None:
    if response.status not in (401, 403):
        return None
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
    return Unavailable("denied", f"The management API at {api.url} refused us: {why}")


def _is_found(api: Api, response: urllib3.BaseHTTPResponse) -> bool:
    is_failed_check = response.status == 503 and _CHECK_RESULT.search(response.data)
    if response.status >= 300 and response.status != 404 and not is_failed_check:
        raise _unreachable(api, f"it answered with status {response.status}")
    return response.status != 404


def _unreachable(api: Api, why: str) -> Unavailable:
    return Unavailable("unreachable", f"Cannot read the management API at {api.url}: {why}.")


def _cause(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.NewConnectionError):
        return str(error).rpartition("] ")[2].rstrip("\"')").lower()
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return _SILENT
    return str(error) if isinstance(error, urllib3.exceptions.SSLError) else "the connection broke"
