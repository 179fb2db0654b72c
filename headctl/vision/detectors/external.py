"""`--target external`: another process fetches frames, and submits their detections.

A frame is processed only once its detections arrive, so their latency acts as a slow detector's.
"""

import math
import threading
import time
from collections.abc import Sequence

from headctl.observation import Sighting
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.types import Image

DETECTION_TIMEOUT_S = 1.5  # with no result for this long, frames are processed with no detections
REJECTION_WARNING_DURATION_S = 2 * DETECTION_TIMEOUT_S
MAX_PENDING_FRAMES = 32
LATE_DETECTIONS_WARNING = (
    f"detections come over {DETECTION_TIMEOUT_S:g} s after their frames, which is too late to use"
)
NO_DETECTIONS_WARNING = (
    f"the external detector has sent no detections for {DETECTION_TIMEOUT_S:g} s"
)
REPEATED_FRAME_WARNING = (
    "the external detector repeats an old frame number: send the X-Frame of each new picture"
)


class ExternalDetector:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending_frames: dict[int, Frame] = {}  # sent to the client, by frame index
        self._pending_result: tuple[Frame, Sequence[Sighting]] | None = None
        self._detections: Sequence[Sighting] = ()  # of the frame that was last selected
        self._last_result_time_s = -math.inf  # of the last accepted submission
        self._last_processed_index = -1
        self._last_submitted_index = -1
        self._last_rejection: tuple[str, float] | None = None  # its warning and its time
        self._creation_time_s = time.perf_counter()

    def __call__(self, image: Image) -> Sequence[Sighting]:
        return self._detections

    @property
    def warning(self) -> str | None:
        now_s = time.perf_counter()
        idle_s = now_s - max(self._last_result_time_s, self._creation_time_s)
        is_overdue = idle_s > DETECTION_TIMEOUT_S
        rejection = self._last_rejection  # read once, since another thread writes it
        if rejection:
            rejection_warning, rejection_time_s = rejection
            is_recent = now_s - rejection_time_s < REJECTION_WARNING_DURATION_S
            if is_recent and (is_overdue or rejection_warning == LATE_DETECTIONS_WARNING):
                return rejection_warning
        return NO_DETECTIONS_WARNING if is_overdue else None

    def register_frame(self, frame: Frame) -> None:
        """Record that `frame` has been sent to the client, and discard expired frames."""
        with self._lock:
            frames = [
                pending_frame
                for pending_frame in self._pending_frames.values()
                if pending_frame.time_s > frame.time_s - DETECTION_TIMEOUT_S
            ]
            frames.append(frame)
            self._pending_frames = {
                pending_frame.index: pending_frame for pending_frame in frames[-MAX_PENDING_FRAMES:]
            }

    def submit_detections(self, frame_index: int, detections: Sequence[Sighting]) -> None:
        """Accept `detections` if their frame is new and has not expired.

        Raise ValueError if `frame_index` is not that of a pending frame.
        """
        with self._lock:
            now_s = time.perf_counter()
            is_repeated = frame_index <= self._last_submitted_index
            if is_repeated:
                self._last_rejection = REPEATED_FRAME_WARNING, now_s
            if frame_index not in self._pending_frames:
                if not is_repeated and frame_index < max(self._pending_frames, default=0):
                    self._last_rejection = LATE_DETECTIONS_WARNING, now_s
                raise ValueError(
                    f"frame: {frame_index} was not handed out in the last {DETECTION_TIMEOUT_S:g} "
                    f"s and {MAX_PENDING_FRAMES} frames; send the X-Frame of a fresh snapshot"
                )
            if is_repeated:
                return
            self._last_submitted_index = frame_index
            frame = self._pending_frames[frame_index]
            if now_s - frame.time_s > DETECTION_TIMEOUT_S:
                self._last_rejection = LATE_DETECTIONS_WARNING, now_s
            else:
                self._pending_result = frame, detections
                self._last_result_time_s = now_s
                self._last_rejection = None

    def select_frame(self, newest_frame: Frame | None) -> Frame | None:
        """Return the frame whose detections have arrived, or `newest_frame` after a timeout."""
        frame = None
        with self._lock:
            if self._pending_result:
                frame, self._detections = self._pending_result
                self._pending_result = None
            else:
                self._detections = ()
                if time.perf_counter() - self._last_result_time_s > DETECTION_TIMEOUT_S:
                    frame = newest_frame
        if frame is None or frame.index <= self._last_processed_index:
            return None
        self._last_processed_index = frame.index
        return frame
