"""Declaring an endpoint once gives its route, its checks and its place in the OpenAPI document."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any, get_type_hints

import msgspec
from flask import Blueprint, Response, request

from dashboard.model.errors import BadRequest
from dashboard.model.settings import UserRole
from dashboard.web.context import allow
from dashboard.web.errors import ProblemDetails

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


def decoded(raw: bytes | str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(raw, type=kind)
    except (ValueError, RecursionError) as error:
        raise BadRequest("bad-request", f"{error}.") from None


def converted(values: Any, kind: Any) -> Any:
    """From a form or a query, where every value is text."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest("bad-request", f"{error}.") from None


def openapi_document(base: str) -> dict[str, Any]:
    types = [
        ProblemDetails,
        *(t for e in ENDPOINTS for t in (e.body, e.returns) if t and not isinstance(t, str)),
    ]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, found, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for each in ENDPOINTS:
        path = re.sub(r"<(\w+)>", r"{\1}", f"/api/v1{each.path}")
        paths.setdefault(path, {})[each.method.lower()] = _operation(each, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Queuedeck", "version": version("queuedeck")},
        "servers": [{"url": base or "/"}],
        "security": [{}, {"basic": []}, {"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                name: {"type": "http", "scheme": name} for name in ("basic", "bearer")
            },
        },
    }


def _operation(each: Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"<(\w+)>", each.path)
    ]
    for field in msgspec.structs.fields(each.query) if each.query else ():
        parameters.append(
            {"name": field.name, "in": "query", "schema": msgspec.json.schema(field.type)}
        )
    if isinstance(each.returns, str):
        content: dict[str, Any] = {each.returns: {}}
    else:
        content = {"application/json": {"schema": schemas[each.returns]}}
    problem = {"application/problem+json": {"schema": schemas[ProblemDetails]}}
    operation = {
        "operationId": each.view.__name__,
        "description": f"{inspect.getdoc(each.view)} Needs the {each.role} role.",
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": content},
            "default": {"description": "Refused, with the reason.", "content": problem},
        },
    }
    if each.body:
        operation["requestBody"] = {"content": {"application/json": {"schema": schemas[each.body]}}}
    return operation
