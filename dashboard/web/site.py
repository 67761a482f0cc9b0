"""The Flask application."""

import gc
from typing import Any

from flask import Blueprint, Flask, g, template_rendered
from flask.typing import ResponseReturnValue
from werkzeug.local import LocalProxy

from dashboard.actions import ACTIONS
from dashboard.services.services import Services
from dashboard.store.memory import StoredMemory
from dashboard.web import metrics, task_states
from dashboard.web.api.endpoints import api
from dashboard.web.assets import ROOT, serve_assets
from dashboard.web.auth import require_login
from dashboard.web.context import allow, fleet, htmx
from dashboard.web.errors import explain_errors
from dashboard.web.formatting import add_filters
from dashboard.web.logins import Logins
from dashboard.web.pages import (
    activity,
    findings,
    incidents,
    jump,
    messages,
    overview,
    plans,
    queue,
    routes,
    search,
    workers,
)
from dashboard.web.panels import SnapshotCache, banners, worst
from dashboard.web.past import add_past
from dashboard.web.security import secure
from dashboard.web.workload import REQUEST_BYTES, share_threads


def create_site(services: Services, lab: Blueprint | None = None) -> Flask:
    site = Flask(__name__, template_folder=ROOT / "templates", static_folder=None)
    site.config.update(MAX_CONTENT_LENGTH=REQUEST_BYTES, MAX_FORM_MEMORY_SIZE=REQUEST_BYTES)
    site.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    site.extensions.update({"services": services, "snapshot cache": SnapshotCache()})
    template_rendered.connect(_free_template_context, site)
    htmx.init_app(site)
    secure(site, services.settings)
    logins = Logins(lambda: services.settings, StoredMemory(services.resources.database, ""))
    require_login(site, services.settings, logins)
    share_threads(site)
    explain_errors(site)
    serve_assets(site)
    add_filters(site)
    add_past(site)
    site.jinja_env.globals.update(
        settings=LocalProxy(lambda: services.settings),  # a reload replaces them
        banners=banners,
        has_lab=lab is not None,
        worst=worst,
        actions=ACTIONS,
        task_states=task_states,
    )
    pages = (
        overview,
        queue,
        messages,
        search,
        jump,
        plans,
        incidents,
        findings,
        activity,
        routes,
        workers,
        metrics,
    )
    for blueprint in (api, *(each.pages for each in pages), *filter(None, [lab])):
        site.register_blueprint(blueprint)

    @site.context_processor
    def permissions() -> dict[str, Any]:
        known = g.get("user")

        def may_change(broker: str | None = None) -> bool:
            return (
                bool(known and known.may_change(services.settings, broker)) and not fleet().is_past
            )

        return {"user": known, "may_change": may_change}

    @site.get("/healthz")
    @allow("anyone")
    def health() -> ResponseReturnValue:
        alive = services.monitor.is_alive()
        return (
            "ok\n" if alive else "a poller has died\n",
            200 if alive else 503,
            {"Content-Type": "text/plain"},
        )

    return site


def _free_template_context(site: Flask, **_: object) -> None:
    """Jinja's macros form a cycle with it, and it holds a snapshot of every queue.

    Left to the collector's own pace, several old snapshots would be in memory at any time.
    """
    gc.collect(1)
