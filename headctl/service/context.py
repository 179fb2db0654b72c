"""The state and operations that the route handlers have in common, as a FastAPI dependency."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Annotated

from fastapi import Depends, HTTPException, WebSocket, WebSocketDisconnect
from fastapi import Request as HttpRequest
from pydantic import ValidationError
from starlette.requests import HTTPConnection
from starlette.status import WS_1013_TRY_AGAIN_LATER

from headctl.config.validation import format_validation_error
from headctl.control.messages import Request, Stop, Track
from headctl.control.settings import FollowSettings
from headctl.errors import Refused
from headctl.runtime.factory import Application
from headctl.runtime.loop import Retarget, Snapshot
from headctl.service.command_gate import CommandGate
from headctl.service.encoder import JpegEncoder
from headctl.service.status import Status
from headctl.types import Pair
from headctl.vision.detectors.external import ExternalDetector

MAX_VIEWER_COUNT = 32  # MJPEG streams and WebSockets together
VIEWER_LIMIT_MESSAGE = f"there are already {MAX_VIEWER_COUNT} viewers, which is the limit"
FRAME_POLL_INTERVAL_S = 0.01
MAX_FRAME_POLL_COUNT = 100  # a timeout of about 1 s


class ServiceContext:
    def __init__(self, application: Application, shutdown_event: threading.Event) -> None:
        self.application = application
        self.loop = application.loop
        self.shutdown_event = shutdown_event
        self.encoder = JpegEncoder()
        self.command_gate = CommandGate(shutdown_event)
        self.viewer_count = 0
        self.get_pid_errors_px: Callable[[], list[Pair]] | None = None
        self._frame_poll_task: asyncio.Task[None] | None = None
        self._last_run_request: Stop | Track | None = None
        self._status_cache: tuple[Snapshot, Status] | None = None

    def get_status(self) -> Status:
        """Return the status of the loop's latest snapshot. It is built once per snapshot."""
        snapshot = self.loop.snapshot
        if not self._status_cache or self._status_cache[0] is not snapshot:
            self._status_cache = (snapshot, Status.from_snapshot(snapshot, self.application))
        return self._status_cache[1]

    async def save_overrides(self) -> None:
        """Write the runtime overrides to disk. Await this before sending the response."""
        await asyncio.to_thread(self.application.save_overrides)
        self._status_cache = None

    async def submit_request(self, request: Request | Retarget) -> Status:
        """Post `request` to the control loop, and return the status after it has taken effect.

        Stop and Track also persist the stopped flag.
        """
        overrides = self.application.overrides
        registry = self.application.registry
        if isinstance(request, Stop | Track):
            self._last_run_request = request
        if isinstance(request, Stop):
            overrides.is_stopped = True  # even if the loop never completes the request
        await self._post_to_loop(request)
        if request is self._last_run_request:  # handlers may resume out of order
            overrides.is_stopped = isinstance(request, Stop)
            if registry and not overrides.is_stopped:
                await asyncio.to_thread(registry.confirm_new_rig)
        if isinstance(request, Stop | Track):
            await self.save_overrides()
        return self.get_status()

    async def apply_settings_request(
        self, request: Request, setting_names: set[str]
    ) -> FollowSettings:
        """Submit `request`, and persist the resulting values of `setting_names` as overrides."""
        status = await self.submit_request(request)
        values = status.settings.model_dump(mode="json", include=setting_names)
        self.application.overrides.set_overrides(values)
        await self.save_overrides()
        return status.settings

    async def wait_for_new_frame(self, frame_index: int) -> None:
        """Wait up to 1 s for a frame after `frame_index`. One polling task serves all viewers."""
        if self.loop.snapshot.frame.index != frame_index:
            return
        if self._frame_poll_task is None or self._frame_poll_task.done():
            self._frame_poll_task = asyncio.create_task(self._poll_frame_index(frame_index))
        await asyncio.shield(self._frame_poll_task)

    async def get_latest_jpeg(self, with_overlay: bool) -> tuple[int, bytes]:
        """Return the latest frame's index and its JPEG.

        Without the overlay, the frame is also registered for external detections.
        """
        frame, jpeg = await self.encoder.encode_jpeg(self.loop.snapshot, with_overlay)
        detector = self.loop.detector
        if isinstance(detector, ExternalDetector) and not with_overlay:
            detector.register_frame(frame)
        return frame.index, jpeg

    @asynccontextmanager
    async def accept_viewer(self, websocket: WebSocket) -> AsyncIterator[bool]:
        """Accept `websocket` and yield True, or close it and yield False at the viewer limit.

        The handshake completes in both cases, since only an open WebSocket can send a close reason.
        """
        is_rejected = self.is_at_viewer_limit
        with self.register_viewer(), suppress(WebSocketDisconnect, RuntimeError):
            await websocket.accept()
            if is_rejected:
                await websocket.close(WS_1013_TRY_AGAIN_LATER, VIEWER_LIMIT_MESSAGE)
            yield not is_rejected

    @property
    def is_at_viewer_limit(self) -> bool:
        return self.viewer_count >= MAX_VIEWER_COUNT

    @contextmanager
    def register_viewer(self) -> Iterator[None]:
        self.viewer_count += 1
        try:
            yield
        finally:
            self.viewer_count -= 1

    async def _post_to_loop(self, request: Request | Retarget) -> None:
        """Wait for the loop to handle `request`. Raise 409 if it is refused, or 422 if invalid."""
        try:
            await asyncio.wrap_future(self.loop.post(request))
        except Refused as error:
            raise HTTPException(409, str(error)) from None
        except ValidationError as error:
            raise HTTPException(422, format_validation_error(error)) from None
        except ValueError as error:
            raise HTTPException(422, str(error)) from None

    async def _poll_frame_index(self, frame_index: int) -> None:
        for _ in range(MAX_FRAME_POLL_COUNT):
            if self.loop.snapshot.frame.index != frame_index or self.shutdown_event.is_set():
                return
            await asyncio.sleep(FRAME_POLL_INTERVAL_S)


async def _get_context(connection: HTTPConnection) -> ServiceContext:
    context: ServiceContext = connection.app.state.context
    return context


ContextDependency = Annotated[ServiceContext, Depends(_get_context)]


async def _check_command(context: ContextDependency, request: HttpRequest) -> None:
    await context.command_gate.check_command(request)


MOTION_COMMAND_DEPENDENCIES = [Depends(_check_command)]  # for each route that may move the head
