"""Draw ignored zones, candidates, the aim point, the target and its prediction on a frame."""

import cv2
import numpy as np

from headctl.control.messages import Candidate
from headctl.runtime.loop import Snapshot
from headctl.vision.types import Image

WHITE_BGR = (255, 255, 255)
GREEN_BGR = (120, 230, 60)
AMBER_BGR = (40, 190, 255)
BLUE_BGR = (255, 180, 98)
RED_BGR = (90, 90, 240)
MAX_COORDINATE_PX = 1e4  # OpenCV takes 32-bit coordinates, and a point may be far out of view
TARGET_RADIUS_RATIO = 0.65  # of the target's size
# The sizes below are for this image width. They are multiplied by an integer `scale` for others.
REFERENCE_WIDTH_PX = 480
THICK_LINE_PX = 2
AIM_MARKER_SIZE_PX = 22
PREDICTION_MARKER_SIZE_PX = 12
LABEL_FONT_SCALE = 0.5
LABEL_GAP_PX = 6  # from the baseline to the top of the box
LABEL_HEIGHT_PX = 14


def render_overlay(snapshot: Snapshot) -> Image:
    """Return a copy of the snapshot's image with the overlay drawn on it."""
    image = snapshot.frame.image.copy()
    report = snapshot.report
    height, width = image.shape[:2]
    scale = max(round(width / REFERENCE_WIDTH_PX), 1)
    thick_line_px = THICK_LINE_PX * scale
    for zone_px in report.zones_px:
        corners_px = np.clip(zone_px, -MAX_COORDINATE_PX, MAX_COORDINATE_PX).astype(np.int32)
        cv2.polylines(image, [corners_px], isClosed=True, color=RED_BGR, thickness=thick_line_px)
    for candidate in report.candidates:
        _draw_candidate(image, candidate, scale)
    aim_x, aim_y = snapshot.settings.aim
    aim_px = (round(aim_x * width), round(aim_y * height))
    cv2.drawMarker(image, aim_px, WHITE_BGR, cv2.MARKER_CROSS, AIM_MARKER_SIZE_PX * scale, scale)
    if report.target:
        centre_px = (round(report.target.x_px), round(report.target.y_px))
        radius_px = round(TARGET_RADIUS_RATIO * report.target.size_px)
        cv2.circle(image, centre_px, radius_px, GREEN_BGR, thick_line_px, cv2.LINE_AA)
    if report.prediction_px:
        prediction_px = [
            round(min(max(coordinate_px, -MAX_COORDINATE_PX), MAX_COORDINATE_PX))
            for coordinate_px in report.prediction_px
        ]
        size_px = PREDICTION_MARKER_SIZE_PX * scale
        cv2.drawMarker(
            image, prediction_px, AMBER_BGR, cv2.MARKER_DIAMOND, size_px, thick_line_px, cv2.LINE_AA
        )
    return image


def _draw_candidate(image: Image, candidate: Candidate, scale: int) -> None:
    """Draw the candidate's id, and its box unless it is the target, which gets a circle."""
    left, top, width, height = map(round, candidate.detection.box)
    if candidate.followed:
        colour = GREEN_BGR
    else:
        colour = RED_BGR if candidate.ignored else BLUE_BGR
        cv2.rectangle(image, (left, top, width, height), colour, scale)
    cv2.putText(
        image,
        str(candidate.id),
        org=(max(left, 0), max(top - LABEL_GAP_PX * scale, LABEL_HEIGHT_PX * scale)),
        fontFace=cv2.FONT_HERSHEY_SIMPLEX,
        fontScale=LABEL_FONT_SCALE * scale,
        color=colour,
        thickness=scale,
        lineType=cv2.LINE_AA,
    )
