"""Webcams and network streams."""

import os
import time
from pathlib import Path

import cv2
import numpy as np

from firmware_bridge.transports.base import LoginError
from headctl.config.capture import CaptureSettings
from headctl.config.urls import PERCENT_ENCODING_HINT, check_url, is_stream_url, redact_url
from headctl.vision.cameras.http import HttpJpegReader
from headctl.vision.cameras.jpeg import Jpeg, JpegCamera
from headctl.vision.cameras.rtsp_login import check_rtsp_login
from headctl.vision.cameras.webcam import get_stable_source, open_webcam
from headctl.vision.types import Image

CONNECT_TIMEOUT_S = 5.0
READ_TIMEOUT_S = 2.0
KEY_FRAME_TIMEOUT_S = 15.0  # key frames can be 10 s apart
FFMPEG_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
# By default FFmpeg analyses a stream for seconds before it returns a frame.
FFMPEG_OPTIONS = "rtsp_transport;{}|flags;low_delay|analyzeduration;1|fpsprobesize;0"
MAX_QUICK_FAILURE_DURATION_S = 0.5  # a read that takes longer to fail has timed out
MAX_QUICK_FAILURE_COUNT = 3
NO_FFMPEG_MESSAGE = (
    "this build of OpenCV has no FFmpeg, which the stream needs: install one that has it, such as "
    "opencv-python-headless 4.10, or use the camera's MJPEG URL"
)


def is_clip(source: str) -> bool:
    """Return True if `source` is a regular file or a directory, and so not a live camera."""
    is_path = not is_stream_url(source) and not source.isdecimal()
    return is_path and (Path(source).is_file() or Path(source).is_dir())


class LiveCamera(JpegCamera):
    """A `Camera` for a webcam index, a device path or a stream URL."""

    def __init__(self, source: str, settings: CaptureSettings | None = None) -> None:
        self._settings = settings or CaptureSettings()
        self.set_source(source)
        self._capture = cv2.VideoCapture()
        self._http_reader: HttpJpegReader | None = None
        self._has_opened = False
        self._transports = ["tcp", "udp"]  # for RTSP; the one that last worked comes first
        self._key_frame_deadline_s = 0.0

    def set_source(self, source: str) -> None:
        self._source = source
        self._public_name = redact_url(source)  # for messages: the URL may hold a password

    def open(self) -> None:
        try:
            if is_stream_url(self._source):
                self._open_stream()
            else:
                self._source = get_stable_source(self._source)
                self._capture = open_webcam(self._source, self._settings)
        except OSError as error:
            error_type = LoginError if isinstance(error, LoginError) else OSError
            raise error_type(f"cannot open the camera {self._public_name}: {error}") from None
        self._has_opened = True

    def _open_stream(self) -> None:
        try:
            check_url(self._source)
            if self._source.lower().startswith("http") and self._open_jpeg_reader():
                return
            has_ffmpeg = cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG)
            if has_ffmpeg:
                self._open_video()
        except LoginError as error:
            raise LoginError(
                f"{error}; check the user and password, and {PERCENT_ENCODING_HINT}"
            ) from None
        except (OSError, ValueError) as error:
            advice = "its power supply and its network" if self._has_opened else "its address"
            raise OSError(f"{error}; check {advice}") from None
        if not has_ffmpeg:
            raise OSError(NO_FFMPEG_MESSAGE)

    def _open_jpeg_reader(self) -> bool:
        """Open an MJPEG or snapshot URL. Return False for any other video format."""
        reader = HttpJpegReader(self._source, self._settings.fps, CONNECT_TIMEOUT_S, READ_TIMEOUT_S)
        if reader.has_jpegs:
            self._http_reader = reader
            return True
        reader.close()
        if reader.media_type == "text/html" or reader.media_type.startswith("image/"):
            raise OSError(f"expected a stream or a JPEG snapshot, got {reader.media_type}")
        return False

    def _open_video(self) -> None:
        scheme = self._source.partition(":")[0].lower()
        if scheme.startswith("rtsp"):
            check_rtsp_login(self._source, CONNECT_TIMEOUT_S)
        transports = self._transports if scheme == "rtsp" else ["tcp"]
        for transport in transports:
            if self._open_ffmpeg(transport):
                self._transports.sort(key=lambda candidate: candidate != transport)
                self._key_frame_deadline_s = time.perf_counter() + KEY_FRAME_TIMEOUT_S
                return
        raise OSError("FFmpeg cannot open a video stream")

    def _open_ffmpeg(self, transport: str) -> bool:
        """Open the stream over `transport`, and return True on success.

        OpenCV reads FFmpeg's options only from the environment. A value set by the user is kept.
        """
        is_user_set = FFMPEG_OPTIONS_VARIABLE in os.environ
        os.environ.setdefault(FFMPEG_OPTIONS_VARIABLE, FFMPEG_OPTIONS.format(transport))
        options = [
            *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, round(1000 * KEY_FRAME_TIMEOUT_S)),
            *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, round(1000 * READ_TIMEOUT_S)),
            *(cv2.CAP_PROP_N_THREADS, 1),  # each decoder thread adds a frame of latency
        ]
        try:
            return self._capture.open(self._source, cv2.CAP_FFMPEG, options)
        finally:
            if not is_user_set:
                os.environ.pop(FFMPEG_OPTIONS_VARIABLE, None)

    def read_source(self, reduction: int) -> Image | Jpeg:
        try:
            if self._http_reader:
                return self._http_reader.read_jpeg(reduction)
            return self._decode_frame()
        except OSError as error:
            error_type = LoginError if isinstance(error, LoginError) else OSError
            raise error_type(
                f"the camera {self._public_name} stopped sending frames: {error}"
            ) from None

    def _decode_frame(self) -> Image:
        """Return the next frame, and retry the failures that need no reconnection.

        A read that fails at once may be one corrupt frame. After an open, reads time out until
        the first key frame.
        """
        quick_failure_count = 0
        while quick_failure_count < MAX_QUICK_FAILURE_COUNT:
            start_time_s = time.perf_counter()
            has_frame, image = self._capture.read()
            if has_frame:
                self._key_frame_deadline_s = 0.0
                return np.asarray(image)
            now_s = time.perf_counter()
            if now_s - start_time_s <= MAX_QUICK_FAILURE_DURATION_S:
                quick_failure_count += 1
            elif now_s > self._key_frame_deadline_s:
                break
        raise OSError("check its cable and power")

    def close(self) -> None:
        self._capture.release()
        if self._http_reader:
            self._http_reader.close()
        self._http_reader = None
