"""Static files under names that change with their content, and compression of what is sent."""

import gzip
import mimetypes
import zlib
from pathlib import Path

from flask import Flask, Response, abort, request, url_for

from dashboard.web.context import allow

_PACKAGE = Path(__file__).parent.parent
# An installed wheel has them inside the package; a checkout has them beside it.
ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
_WORTH_COMPRESSING = 1000


class Body:
    """Bytes that are sent many times, and so compressed only once."""

    __slots__ = ("_level", "_packed", "mimetype", "plain")

    def __init__(self, plain: bytes, mimetype: str, level: int = 4) -> None:
        self.plain, self.mimetype, self._level = plain, mimetype, level
        self._packed: bytes | None = None

    def response(self) -> Response:
        if not _should_compress(len(self.plain)):
            return Response(self.plain, mimetype=self.mimetype)
        self._packed = self._packed or gzip.compress(self.plain, self._level)
        headers = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
        return Response(self._packed, mimetype=self.mimetype, headers=headers)


def _should_compress(size: int) -> bool:
    return size > _WORTH_COMPRESSING and "gzip" in request.headers.get("Accept-Encoding", "")


def serve_assets(site: Flask) -> None:
    folder = ROOT / "static"
    files = {
        str(path.relative_to(folder)): Body(path.read_bytes(), _mimetype(path), level=9)
        for path in folder.rglob("*")
        if path.is_file()
    }
    versions = {name: f"{zlib.crc32(body.plain):08x}" for name, body in files.items()}

    @site.template_global()
    def asset(name: str) -> str:
        return url_for("static", name=name, v=versions[name])

    @site.get("/static/<path:name>", endpoint="static")
    @allow("anyone")
    def static(name: str) -> Response:
        response = files[name].response() if name in files else abort(404)
        current = request.args.get("v") == versions[name]
        response.headers["Cache-Control"] = "max-age=31536000, immutable" if current else "no-cache"
        return response

    @site.after_request
    def compress(response: Response) -> Response:
        plain = not (response.is_streamed or "Content-Encoding" in response.headers)
        if (
            plain
            and response.mimetype != "application/octet-stream"
            and _should_compress(response.content_length or 0)
        ):
            response.set_data(gzip.compress(response.get_data(), 4))
            response.headers.update({"Content-Encoding": "gzip", "Vary": "Accept-Encoding"})
        return response


def _mimetype(path: Path) -> str:
    return mimetypes.guess_type(path.name)[0] or "text/plain"
