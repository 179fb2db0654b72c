"""Detect ArUco and AprilTag markers."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from headctl.tuning import get_config
from headctl.vision.detectors.patch import Detection
from headctl.vision.tracklets.tracklet import TrackletParameters
from headctl.vision.types import Image

MARKER_DICTIONARIES = {
    name.removeprefix("DICT_").lower(): getattr(cv2.aruco, name)
    for name in dir(cv2.aruco)
    if name.startswith("DICT_")
}
DEFAULT_DICTIONARY_NAME = "4x4_50"


@dataclass(frozen=True)
class MarkerDetectorConfig:
    roi_scale: float = 3.0  # the side of the region of interest ÷ the marker's size
    flow_radius_fraction: float = 0.4  # of the marker's size: the region for optical flow
    correction_time_constant_s: float = 0.0  # no filter: the corners jitter less than the flow
    max_coast_s: float = 0.1  # the longest time on optical flow alone


def parse_marker(specification: str) -> tuple[int | None, int]:
    """Return the marker id and OpenCV's dictionary id.

    `specification` is an id such as `7`, a name such as `apriltag_36h11`, or both with a colon.
    """
    marker_id = None
    name = DEFAULT_DICTIONARY_NAME
    for field in filter(None, specification.split(":")):
        if field.isdecimal():
            marker_id = int(field)
            continue
        name = field.removeprefix("dict_")
        if name not in MARKER_DICTIONARIES:
            raise ValueError(f"{field!r} is not an id, or one of {', '.join(MARKER_DICTIONARIES)}")
    marker_count = len(cv2.aruco.getPredefinedDictionary(MARKER_DICTIONARIES[name]).bytesList)
    if marker_id is not None and marker_id >= marker_count:
        raise ValueError(
            f"ids in {name} run from 0 to {marker_count - 1}, so there is no {marker_id}"
        )
    return marker_id, MARKER_DICTIONARIES[name]


class MarkerDetector:
    """A `PatchDetector` for the marker `marker_id`, or for all of a dictionary if that is None."""

    full_frame_size_px = (640, 480)
    roi_size_px = (192, 192)
    min_tracking_score = 0.0
    min_detection_score = 0.0
    min_orientation_score: float | None = None

    def __init__(self, marker_id: int | None, dictionary_id: int) -> None:
        config = get_config(MarkerDetectorConfig)
        self.roi_scale = config.roi_scale
        self.tracklet_parameters = TrackletParameters(
            flow_radius_fraction=config.flow_radius_fraction,
            correction_time_constant_s=config.correction_time_constant_s,
            max_coast_s=config.max_coast_s,
        )
        aruco_parameters = cv2.aruco.DetectorParameters()
        aruco_parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
        dictionary = cv2.aruco.getPredefinedDictionary(dictionary_id)
        self._detector = cv2.aruco.ArucoDetector(dictionary, aruco_parameters)
        self._marker_id = marker_id
        self._is_mirrored = False

    def detect_in_patch(self, image: Image) -> list[Detection]:
        grey_image = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.uint8)
        # A mirrored marker does not decode, so try both parities, the last successful one first.
        for is_mirrored in (self._is_mirrored, not self._is_mirrored):
            detections = self._detect_markers(grey_image, is_mirrored)
            if detections:
                self._is_mirrored = is_mirrored
                return detections
        return []

    def _detect_markers(self, grey_image: Image, is_mirrored: bool) -> list[Detection]:
        quadrilaterals, marker_ids, _ = self._detector.detectMarkers(
            cv2.flip(grey_image, 1) if is_mirrored else grey_image
        )
        if marker_ids is None:
            return []
        detections = []
        for corners_px, marker_id in zip(quadrilaterals, marker_ids.ravel(), strict=True):
            if self._marker_id in (None, marker_id):
                x_px, y_px = (corners_px.reshape(4, 2).mean(axis=0) + 0.5).tolist()
                if is_mirrored:
                    x_px = grey_image.shape[1] - x_px
                detections.append(Detection(x_px, y_px, math.sqrt(cv2.contourArea(corners_px))))
        return detections
