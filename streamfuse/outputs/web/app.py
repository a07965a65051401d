"""The dashboard as an ASGI application."""

from importlib.metadata import distribution
from pathlib import Path

import msgspec
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import CollectorRegistry
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.client import BaseClient, NoResponseError
from streamfuse.outputs.web.access import Access
from streamfuse.outputs.web.alerts_api import AlertsApi
from streamfuse.outputs.web.auth import (
    OWNER,
    AuthMiddleware,
    build_error_response,
    build_unauthorized_response,
)
from streamfuse.outputs.web.banners import list_alarms
from streamfuse.outputs.web.corrections_api import CorrectionsApi
from streamfuse.outputs.web.history_api import HistoryApi, build_json_response
from streamfuse.outputs.web.metrics import DashboardCollector, build_health_report
from streamfuse.outputs.web.review_api import ReviewApi, ReviewSource
from streamfuse.outputs.web.settings.api import SettingsApi
from streamfuse.outputs.web.state import DashboardState

_STATIC = Path(__file__).with_name("static")
_HEALTH_TIMEOUT_S = 0.5  # probes have short timeouts of their own


def _serve_plotly(request: Request) -> Response:
    """plotly.js, from the installed Python package."""
    path = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    return FileResponse(path, headers={"Cache-Control": "private, max-age=86400"})


def _handle_error(request: Request, error: Exception) -> Response:
    return build_error_response(503 if isinstance(error, NoResponseError) else 400, str(error))


def create_app(
    dashboard_state: DashboardState,
    client: BaseClient,
    endpoint: str,
    access: Access,
    config_path: Path | None = None,
) -> ASGIApp:
    registry = CollectorRegistry()
    registry.register(DashboardCollector(dashboard_state))
    alerts_api = AlertsApi(client)

    # Pages poll this. Unlike a stream it needs no reconnecting, and a slow page queues nothing.
    async def get_live_view(request: Request) -> Response:
        query = request.query_params
        view = dashboard_state.build_view(query.get("find", ""), query.get("cursor", ""))
        return build_json_response(
            view | {"endpoint": endpoint, "signed_in": OWNER in request.auth.scopes}
        )

    async def dismiss_room(request: Request) -> Response:
        dashboard_state.dismiss_room(request.query_params.get("room", ""))
        return build_json_response(None)

    async def get_alarms(request: Request) -> Response:
        """All that a page in a background tab polls."""
        return build_json_response({"alarms": list_alarms(dashboard_state.list_rooms())})

    def get_health(request: Request) -> Response:
        report = build_health_report(dashboard_state, alerts_api.get_summary(_HEALTH_TIMEOUT_S))
        return build_json_response(report, 503 if report["status"] == "down" else 200)

    def get_metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers={"Content-Type": content_type})

    application = Starlette(
        routes=[
            *(ReviewApi(client).build_routes() if isinstance(client, ReviewSource) else ()),
            Route("/", lambda request: FileResponse(_STATIC / "index.html")),
            Route("/api/live", get_live_view),
            Route("/api/alarms", get_alarms),
            Route("/api/dismiss", dismiss_room, methods=["POST"]),
            *HistoryApi(client, dashboard_state).build_routes(),
            *CorrectionsApi(client, dashboard_state).build_routes(),
            *alerts_api.build_routes(),
            *SettingsApi(client, dashboard_state, config_path).build_routes(),
            Route("/healthz", get_health),
            Route("/metrics", get_metrics),
            Route("/plotly.js", _serve_plotly),
            Mount("/static", StaticFiles(directory=_STATIC)),
        ],
        middleware=[Middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)],
        exception_handlers={
            401: build_unauthorized_response,
            StreamfuseError: _handle_error,
            msgspec.DecodeError: _handle_error,
        },
    )
    return AuthMiddleware(application, access)
