"""Convert the output of a user's detector to validated detections."""

import math
import reprlib
from typing import Any

from headctl.observation import Sighting

MAX_COORDINATE_PX = 1e5
EXPECTED_FORMAT = "a list of Sighting(x_px, y_px, size_px), or of (x1, y1, x2, y2) rows in pixels"


def parse_detections(output: Any, width: int, height: int) -> tuple[Sighting, ...]:
    """Return the valid detections in `output`, for a `width` × `height` image.

    Rows may be in an array or a tensor, and columns after the fourth are ignored. Raise ValueError
    if the format is wrong, or if every row is invalid.
    """
    if output is None:
        return ()
    try:
        rows = output.tolist() if hasattr(output, "tolist") else output
        detections = [_parse_detection(row) for row in rows]
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(f"expected {EXPECTED_FORMAT}, got {reprlib.repr(output)}") from error
    errors = [_get_validation_error(detection, width, height) for detection in detections]
    if detections and all(errors):
        left, top, box_width, box_height = detections[0].box
        raise ValueError(
            f"({left:g}, {top:g}, {left + box_width:g}, {top + box_height:g}) {errors[0]}"
        )
    return tuple(
        detection for detection, error in zip(detections, errors, strict=True) if not error
    )


def _parse_detection(row: Any) -> Sighting:
    if hasattr(row, "x_px"):
        box_px = getattr(row, "box_px", None)
        if box_px:
            box_px = tuple(map(float, box_px))
        return Sighting(float(row.x_px), float(row.y_px), float(row.size_px), box_px)
    if isinstance(row, str | bytes):
        raise TypeError("a row must not be a string")
    left, top, right, bottom = (float(row[index]) for index in range(4))
    width = right - left
    height = bottom - top
    return Sighting(
        x_px=left + width / 2,
        y_px=top + height / 2,
        size_px=math.sqrt(abs(width * height)),
        box_px=(left, top, width, height),
    )


def _get_validation_error(detection: Sighting, width: int, height: int) -> str | None:
    """Describe a coordinate error that would drive the head to a limit, if there is one."""
    left, top, box_width, box_height = detection.box
    if min(box_width, box_height) < 0:
        return "is not x1, y1, x2, y2: the second corner must be the bottom right one"
    coordinates_px = (detection.x_px, detection.y_px, *detection.box)
    is_finite = all(abs(coordinate_px) < MAX_COORDINATE_PX for coordinate_px in coordinates_px)
    overlaps_image = -box_width <= left <= width and -box_height <= top <= height
    if not (is_finite and overlaps_image):
        return f"is outside the image, which is {width}×{height}"
    if max(detection.x_px, detection.y_px, box_width, box_height) <= 1:
        return "must be in pixels, and not in fractions of the image"
    return None
