"""A capture thread that keeps only the newest frame, so that latency cannot accumulate."""

import threading
import time
from dataclasses import dataclass

import cv2
import numpy as np

from firmware_bridge.transports.base import LoginError, SettingError, get_login_retry_delay_s
from firmware_bridge.wake_signal import WakeSignal
from headctl.error_counter import ErrorCounter
from headctl.vision.cameras.jpeg import Jpeg, JpegCamera, get_image
from headctl.vision.types import Camera, Image, check_frame_size

MIN_RETRY_DELAY_S = 0.005
MAX_RETRY_DELAY_S = 0.25
FRAME_TIMEOUT_S = 1.0
JOIN_TIMEOUT_S = 0.3
BGR_CONVERSION_CODES = {1: cv2.COLOR_GRAY2BGR, 4: cv2.COLOR_BGRA2BGR}  # by channel count


@dataclass(frozen=True)
class Frame:
    source: Image | Jpeg
    time_s: float  # on arrival, by time.perf_counter, since time.monotonic is coarse on Windows
    index: int

    @property
    def image(self) -> Image:
        """The camera's full picture. This may decode a JPEG, so prefer `size_px` for its size."""
        return get_image(self.source)

    @property
    def size_px(self) -> tuple[int, int]:
        """The full picture's width and height."""
        if isinstance(self.source, Jpeg):
            return self.source.size_px
        return self.source.shape[1], self.source.shape[0]


class FrameGrabber:
    def __init__(self, camera: Camera) -> None:
        self.reduction = 1  # at which the capture thread decodes a JPEG, ahead of its use
        self._camera = camera
        # A subclass that overrides `read` may change the pixels, so that method must be called.
        has_inherited_read = getattr(camera.read, "__func__", None) is JpegCamera.read
        self._jpeg_camera = (
            camera if isinstance(camera, JpegCamera) and has_inherited_read else None
        )
        self._latest_frame: Frame | None = None
        self._last_returned_index = -1
        self._errors = ErrorCounter("the camera")
        self._should_reopen = False
        self._login_failure_count = 0
        self._frame_signal = WakeSignal()
        self._close_event = threading.Event()
        self._thread = threading.Thread(
            target=self._run_capture_loop, name="headctl-camera", daemon=True
        )

    def start(self) -> Frame:
        """Open the camera and return its first frame, or raise OSError."""
        self._camera.open()
        while self._latest_frame is None:
            self._try_grab_frame()
            if isinstance(self._errors.last_error, SettingError):
                raise self._errors.last_error
            if self._should_reopen:
                raise OSError(self._errors.fault or str(self._errors.last_error))
        first_frame = self._latest_frame
        self._thread.start()
        return first_frame

    @property
    def fault(self) -> str | None:
        has_timed_out = (
            self._latest_frame is not None
            and time.perf_counter() - self._latest_frame.time_s > FRAME_TIMEOUT_S
        )
        cause = str(self._errors.last_error or "the camera is sending no frames")
        if isinstance(self._errors.last_error, LoginError):
            delay_s = get_login_retry_delay_s(self._login_failure_count or 1)
            return f"{cause}; the next attempt is {delay_s / 60:.0f} minutes after the last"
        return self._errors.fault or (cause if has_timed_out else None)

    def wait_for_frame(self, timeout_s: float) -> Frame | None:
        """Return the newest frame, or None if no new one arrives within `timeout_s`."""
        deadline_s = time.perf_counter() + timeout_s
        while (frame := self._latest_frame) is None or frame.index == self._last_returned_index:
            if not self._frame_signal.wait(deadline_s - time.perf_counter()):
                return None
        self._last_returned_index = frame.index
        return frame

    def close(self) -> None:
        self._close_event.set()
        if self._thread.is_alive():
            # The thread may be blocked in a read. It closes the camera when that returns.
            self._thread.join(JOIN_TIMEOUT_S)
        else:
            self._camera.close()

    def _grab_frame(self) -> None:
        source: Image | Jpeg
        if self._jpeg_camera:
            source = self._jpeg_camera.read_source(self.reduction)
        else:
            source = np.asarray(self._camera.read())
        if isinstance(source, Jpeg):
            time_s = source.arrival_time_s  # excludes the decoding time, which varies
        else:
            time_s = time.perf_counter()
            source = _convert_to_bgr(source)
        index = self._latest_frame.index + 1 if self._latest_frame else 0
        self._latest_frame = Frame(source, time_s, index)
        self._frame_signal.set()

    def _try_grab_frame(self) -> None:
        """Grab one frame, after reopening the camera if necessary. Back off after an error."""
        with self._errors.suppress_errors():
            if self._should_reopen:
                self._camera.close()
                self._camera.open()
            self._grab_frame()
        error = self._errors.last_error
        self._should_reopen = isinstance(error, OSError) or self._errors.fault is not None
        if error:
            delay_s = MIN_RETRY_DELAY_S * self._errors.consecutive_error_count**3
            self._close_event.wait(min(delay_s, MAX_RETRY_DELAY_S))

    def _run_capture_loop(self) -> None:
        while not self._close_event.is_set():
            self._try_grab_frame()
            if isinstance(self._errors.last_error, LoginError):
                self._login_failure_count += 1
                self._close_event.wait(get_login_retry_delay_s(self._login_failure_count))
            elif not self._errors.last_error:
                self._login_failure_count = 0
        self._camera.close()


def _convert_to_bgr(image: Image) -> Image:
    """Validate a grey, BGR or BGRA image, and return it as BGR."""
    channel_count = np.atleast_3d(image).shape[2]
    has_valid_shape = image.ndim in (2, 3) and channel_count in (1, 3, 4) and image.size > 0
    if image.dtype != np.uint8 or not has_valid_shape:
        raise ValueError(
            f"read() must return a uint8 image, but returned {image.dtype} of shape {image.shape}"
        )
    height, width = image.shape[:2]
    check_frame_size(width, height)
    if channel_count in BGR_CONVERSION_CODES:
        return np.asarray(cv2.cvtColor(image, BGR_CONVERSION_CODES[channel_count]))
    return image
