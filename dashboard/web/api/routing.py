"""Declaring an endpoint once gives its route, its checks and its place in the OpenAPI document."""

from collections.abc import Callable
from functools import wraps
from typing import Any, get_type_hints

import msgspec
from flask import Blueprint, Response, request

from dashboard.model.parsing import converted, decoded
from dashboard.model.settings import UserRole
from dashboard.web.context import allow

api = Blueprint("api", __name__, url_prefix="/api/v1")
View = Callable[..., Any]


class Endpoint(msgspec.Struct):
    method: str
    path: str
    role: UserRole
    view: View
    body: Any
    query: Any
    returns: Any  # a type, or a media type


ENDPOINTS: list[Endpoint] = []


def endpoint(method: str, path: str, role: UserRole, returns: Any = None) -> Callable[[View], View]:
    """A parameter called `body` or `query` is decoded to the type that it is annotated with."""

    def decorate(view: View) -> View:
        hints = get_type_hints(view)
        body, query = hints.get("body"), hints.get("query")
        ENDPOINTS.append(
            Endpoint(method, path, role, view, body, query, returns or hints["return"])
        )

        @wraps(view)
        def handle(**arguments: Any) -> Response:
            if body:
                arguments["body"] = decoded(request.get_data().strip() or b"{}", body)
            if query:
                given = {name: value for name, value in request.args.items() if value}
                arguments["query"] = converted(given, query)
            result = view(**arguments)
            if isinstance(result, Response):
                return result
            return Response(msgspec.json.encode(result), mimetype="application/json")

        api.add_url_rule(path, view_func=allow(role)(handle), methods=[method])
        return view

    return decorate
