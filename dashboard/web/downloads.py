"""Answers that a browser must save, and never show."""

from collections.abc import Iterator

from flask import Response


def attachment(content: bytes | Iterator[bytes], name: str) -> Response:
    mimetype = "application/jsonl" if name.endswith(".jsonl") else "application/octet-stream"
    response = Response(content, mimetype=mimetype)
    response.headers.set("Content-Disposition", "attachment", filename=name)
    return response
