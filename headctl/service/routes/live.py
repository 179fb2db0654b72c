"""Routes for live images and status. A slow viewer skips frames; nothing is queued for it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Response, WebSocket
from fastapi.responses import StreamingResponse

from headctl.service.context import VIEWER_LIMIT_MESSAGE, ContextDependency, ServiceContext

router = APIRouter(tags=["live"])
EVENT_INTERVAL_S = 0.1
MJPEG_BOUNDARY = b"--frame\r\n"
MJPEG_PART_TEMPLATE = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\nX-Frame: %d\r\n\r\n%b\r\n"


class JpegResponse(Response):
    media_type = "image/jpeg"


class MjpegResponse(StreamingResponse):
    media_type = "multipart/x-mixed-replace; boundary=frame"


@router.get("/snapshot.jpg", response_class=JpegResponse)
async def get_snapshot(context: ContextDependency, overlay: bool = False) -> JpegResponse:
    """Return the latest frame, with its index in the X-Frame header. `overlay=true` marks the
    target, the aim point and the prediction."""
    frame_index, jpeg = await context.get_latest_jpeg(overlay)
    return JpegResponse(jpeg, headers={"X-Frame": str(frame_index)})


@router.get("/stream.mjpg", response_class=MjpegResponse)
async def stream_mjpeg(context: ContextDependency, overlay: bool = False) -> MjpegResponse:
    """Stream the frames as MJPEG. Each part has its frame's index in an X-Frame header."""
    if context.is_at_viewer_limit:
        raise HTTPException(429, VIEWER_LIMIT_MESSAGE)
    return MjpegResponse(_generate_mjpeg_parts(context, overlay))


async def _generate_mjpeg_parts(
    context: ServiceContext, with_overlay: bool
) -> AsyncIterator[bytes]:
    with context.register_viewer():
        yield MJPEG_BOUNDARY
        while not context.shutdown_event.is_set():
            frame_index, jpeg = await context.get_latest_jpeg(with_overlay)
            # A browser displays a part only after it has received the next boundary.
            yield MJPEG_PART_TEMPLATE % (len(jpeg), frame_index, jpeg) + MJPEG_BOUNDARY
            await context.wait_for_new_frame(frame_index)


@router.websocket("/pictures")
async def stream_images(context: ContextDependency, websocket: WebSocket) -> None:
    """Send the next JPEG, with its overlay, in response to each message.

    A browser allows six HTTP connections per host, so MJPEG streams in six tabs would leave none
    for a Stop. WebSockets do not count towards that limit.
    """
    async with context.accept_viewer(websocket) as is_accepted:
        frame_index = -1
        while is_accepted and (await websocket.receive())["type"] == "websocket.receive":
            await context.wait_for_new_frame(frame_index)
            frame_index, jpeg = await context.get_latest_jpeg(with_overlay=True)
            await websocket.send_bytes(jpeg)


@router.websocket("/events")
async def stream_events(context: ContextDependency, websocket: WebSocket) -> None:
    """Send the status every `EVENT_INTERVAL_S`."""
    async with context.accept_viewer(websocket) as is_accepted:
        while is_accepted and not context.shutdown_event.is_set():
            await websocket.send_text(context.get_status().model_dump_json())
            with suppress(TimeoutError):
                async with asyncio.timeout(EVENT_INTERVAL_S):
                    while True:  # messages are discarded; they are read to detect a disconnect
                        await websocket.receive()
