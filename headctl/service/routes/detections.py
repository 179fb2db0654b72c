"""Routes that receive detections from another process, for `--target external`."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, WebSocket
from pydantic import Field, StrictInt, ValidationError
from starlette.status import WS_1008_POLICY_VIOLATION

from headctl.config.validation import format_validation_error
from headctl.fields import Number, StrictModel
from headctl.service.context import ContextDependency
from headctl.vision.detectors.boxes import parse_detections
from headctl.vision.detectors.external import ExternalDetector

router = APIRouter(tags=["target"])
MAX_BOX_COUNT = 100
FRAME_INDEX_BYTES = 8
MAX_CLOSE_REASON_BYTES = 120  # the WebSocket protocol allows 123


class DetectionsBody(StrictModel):
    frame: StrictInt = Field(description="The frame's index, from the image's X-Frame header")
    boxes: list[Annotated[list[Number], Field(min_length=4)]] = Field(
        max_length=MAX_BOX_COUNT, description="x1, y1, x2, y2 of each box, in pixels"
    )


@router.post("/detections", status_code=204)
async def submit_detections(context: ContextDependency, body: DetectionsBody) -> None:
    """Submit the detections for one frame. If there are none, submit an empty `boxes`."""
    detector = context.loop.detector
    if not isinstance(detector, ExternalDetector):
        raise HTTPException(409, "the target is not `external`")
    width, height = context.loop.snapshot.frame.size_px
    try:
        detector.submit_detections(body.frame, parse_detections(body.boxes, width, height))
    except ValueError as error:
        raise HTTPException(422, str(error)) from None


@router.websocket("/detections")
async def exchange_detections(context: ContextDependency, websocket: WebSocket) -> None:
    """Send a frame's index (8 bytes, big-endian) and JPEG, wait for its detections, and repeat."""
    async with context.accept_viewer(websocket) as is_accepted:
        frame_index = -1
        while is_accepted:
            await context.wait_for_new_frame(frame_index)
            frame_index, jpeg = await context.get_latest_jpeg(with_overlay=False)
            await websocket.send_bytes(frame_index.to_bytes(FRAME_INDEX_BYTES) + jpeg)
            message = await websocket.receive()
            payload = message.get("text") or message.get("bytes") or ""
            try:
                await submit_detections(context, DetectionsBody.model_validate_json(payload))
            except ValidationError as error:
                await _close_with_error(websocket, format_validation_error(error))
                return
            except HTTPException as error:
                await _close_with_error(websocket, error.detail)
                return


async def _close_with_error(websocket: WebSocket, reason: str) -> None:
    truncated_reason = reason.encode()[:MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
    await websocket.close(WS_1008_POLICY_VIOLATION, truncated_reason)
