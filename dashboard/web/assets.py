"""Static files under names that change with their content, and compression of what is sent."""

import gzip
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from flask import Flask, Response, abort, request, url_for

from dashboard.web.context import allow

_PACKAGE = Path(__file__).parent.parent
# An installed wheel has them inside the package; a checkout has them beside it.
ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
_WORTH_COMPRESSING = 1000
_MIMETYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# What every page loads is sent as three files, which saves a fifth in headers and compression.
_STYLES = ("base", "panels", "incidents", "tasks", "routes", "dialog")
_LIBRARIES = ("htmx.min", "idiomorph-ext.min")
_MODULES = ("live", "dialog", "keys", "past")


class CachedBody:
    """Bytes that are sent many times, and so compressed only once."""

    def __init__(self, plain: bytes, mimetype: str, level: int = 4) -> None:
        self.plain, self.mimetype = plain, mimetype
        self._packed = cache(partial(gzip.compress, plain, level))

    def response(self) -> Response:
        return _compressed(Response(self.plain, mimetype=self.mimetype), self._packed)


def _compressed(response: Response, pack: Callable[[], bytes]) -> Response:
    is_large = (response.content_length or 0) > _WORTH_COMPRESSING
    if is_large and "gzip" in request.headers.get("Accept-Encoding", ""):
        response.set_data(pack())
        response.headers.update({"Content-Encoding": "gzip", "Vary": "Accept-Encoding"})
    return response


def serve_assets(site: Flask) -> None:
    files = {
        name: CachedBody(content, _MIMETYPES.get(Path(name).suffix, "text/plain"), level=9)
        for name, content in _read_assets().items()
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
        is_download = response.is_streamed or response.mimetype == "application/octet-stream"
        if is_download or response.content_encoding:
            return response
        return _compressed(response, lambda: gzip.compress(response.get_data(), 4))


def _read_assets() -> dict[str, bytes]:
    folder = ROOT / "static"
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    files["common.css"] = b"".join(files.pop(f"css/{name}.css") for name in _STYLES)
    files["libraries.js"] = b";\n".join(files.pop(f"vendor/{name}.js") for name in _LIBRARIES)
    # A block around each module keeps its names to itself.
    files["common.js"] = b"".join(b"{\n%s}\n" % files.pop(f"js/{name}.js") for name in _MODULES)
    return files
