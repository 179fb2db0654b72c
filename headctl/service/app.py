"""The ASGI application: routers, error handling and the web page, behind `SecurityMiddleware`."""

import json
import mimetypes
import threading
from collections.abc import Iterable
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from headctl.config.validation import format_validation_error
from headctl.runtime.factory import Application
from headctl.service.api_reference import render_api_reference
from headctl.service.context import ContextDependency, ServiceContext
from headctl.service.routes import (
    detections,
    live,
    model,
    motion,
    presets,
    settings,
    simulator,
    target,
    zones,
)
from headctl.service.security_middleware import PAGE_DIRECTORY, SecurityMiddleware

ROUTE_MODULES = (motion, presets, settings, target, detections, zones, model, live, simulator)
# On Windows, `mimetypes` reads the registry, where other programs may have changed these. Browsers
# reject a module or a stylesheet with the wrong media type.
PAGE_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}


class ErrorBody(BaseModel):
    detail: str


class HealthStatus(BaseModel):
    ok: bool


def create_app(
    application: Application,
    token: str | None,
    allowed_hosts: Iterable[str],
    shutdown_event: threading.Event,
) -> FastAPI:
    """Return the ASGI application. Setting `shutdown_event` ends its streams and its heartbeat."""
    # FastAPI's documentation pages load scripts from other sites, so /docs is rendered here.
    app = FastAPI(title="headctl", version=version("headctl"), docs_url=None, redoc_url=None)
    app.state.context = ServiceContext(application, shutdown_event)
    app.add_middleware(SecurityMiddleware, token=token, allowed_hosts=allowed_hosts)
    for module in ROUTE_MODULES:
        app.include_router(module.router, prefix="/v1", responses={"4XX": {"model": ErrorBody}})
    for extension, media_type in PAGE_MEDIA_TYPES.items():
        mimetypes.add_type(media_type, extension)
    app.mount("/page", StaticFiles(directory=PAGE_DIRECTORY))

    @app.get("/", include_in_schema=False)
    async def get_index_page() -> FileResponse:
        return FileResponse(PAGE_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    def get_api_reference() -> HTMLResponse:
        return HTMLResponse(render_api_reference(app.openapi()))

    @app.get("/healthz", responses={503: {"model": HealthStatus}})
    async def get_health(context: ContextDependency, response: Response) -> HealthStatus:
        """Return 503 while the detector is blocked, or after an internal error has stopped the
        head. Otherwise return 200."""
        snapshot = context.loop.snapshot
        is_healthy = snapshot.failure is None and not snapshot.is_detector_blocked
        response.status_code = 200 if is_healthy else 503
        return HealthStatus(ok=is_healthy)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's default response echoes the input, and a NaN in it cannot be serialised as JSON.
        return Response(
            json.dumps({"detail": format_validation_error(error)}),
            status_code=422,
            media_type="application/json",
        )

    return app
