"""Open and configure a webcam through OpenCV."""

import os
import sys
from pathlib import Path

import cv2

from firmware_bridge.transports.serial_port import find_persistent_path
from headctl.config.capture import CaptureSettings

CAMERA_BY_ID_DIRECTORY = Path("/dev/v4l/by-id")
V4L2_MANUAL_EXPOSURE = 1
PERMISSION_ADVICE = {  # by `sys.platform`
    "linux": "you are in the `video` group",
    "win32": "Settings > Privacy & security > Camera lets desktop apps use it",
    "darwin": (
        "System Settings > Privacy & Security > Camera allows your terminal (after macOS has asked "
        "for permission, run the command again)"
    ),
}


def get_backend() -> int:
    """Return the OpenCV backend that camera indexes refer to.

    Where OpenCV has Media Foundation, it prefers that, and takes seconds for each open and each
    change of size. The environment variable that helps is read only if it is set before `cv2` is
    imported, which a library cannot ensure. DirectShow is in every Windows wheel.
    """
    return cv2.CAP_DSHOW if sys.platform == "win32" else cv2.CAP_ANY


def get_open_advice() -> str:
    permission = PERMISSION_ADVICE.get(sys.platform, "you may open its device")
    return f"check that it is plugged in, that no other program is using it, and that {permission}"


def can_open_webcam(index: int) -> bool:
    capture = cv2.VideoCapture(index, get_backend())
    is_opened = capture.isOpened()
    capture.release()
    return is_opened


def get_stable_source(source: str) -> str:
    """Return a name for the index or device `source` that survives reconnection, if any."""
    device = f"/dev/video{source}" if source.isdecimal() else source
    stable_path = find_persistent_path(device, CAMERA_BY_ID_DIRECTORY)
    return source if stable_path == device else stable_path


def open_webcam(source: str, settings: CaptureSettings) -> cv2.VideoCapture:
    """Open the index or device `source`. Raise OSError, with advice, on failure."""
    capture = cv2.VideoCapture()
    if source.isdecimal():
        capture.open(int(source), get_backend())
    else:  # a stable name is a symbolic link, whose target may change on reconnection
        capture.open(os.path.realpath(source), cv2.CAP_V4L2)
    if not capture.isOpened():
        raise OSError(f"{get_open_advice()}; `headctl devices` lists cameras")
    _apply_settings(capture, settings)
    return capture


def _apply_settings(capture: cv2.VideoCapture, settings: CaptureSettings) -> None:
    properties: list[tuple[int, float]] = [
        (cv2.CAP_PROP_FRAME_WIDTH, settings.width),
        (cv2.CAP_PROP_FRAME_HEIGHT, settings.height),
        (cv2.CAP_PROP_FPS, settings.fps),
    ]
    if settings.pixel_format:
        # V4L2 needs the format before the size. DirectShow resets it at a change of size or rate.
        index = len(properties) if get_backend() == cv2.CAP_DSHOW else 0
        fourcc = cv2.VideoWriter.fourcc(*settings.pixel_format)
        properties.insert(index, (cv2.CAP_PROP_FOURCC, fourcc))
    for property_id, value in properties:
        capture.set(property_id, value)
    if settings.exposure is not None:
        capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, V4L2_MANUAL_EXPOSURE)
        capture.set(cv2.CAP_PROP_EXPOSURE, settings.exposure)
