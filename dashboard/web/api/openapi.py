"""The OpenAPI document, made from the endpoints and their structs."""

import inspect
import re
from importlib.metadata import version
from typing import Any

import msgspec

from dashboard.web.api.routing import ENDPOINTS, Endpoint
from dashboard.web.errors import ProblemDetails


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
