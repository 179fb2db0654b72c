"""Choose the patches on which a detector runs.

These are a region of interest (ROI) round the target, and the full frame. While nothing is
detected, each frame also gets one extra patch: a different roll, a magnified quadrant, or both.
Once every patch of an unchanged image has been searched, the search slows until the image changes.
"""

import math
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Protocol

from headctl.tuning import get_config
from headctl.types import Pair
from headctl.vision.detectors.patch import (
    Detection,
    Patch,
    compute_relative_distance,
    merge_detections,
)
from headctl.vision.detectors.scene_change import SceneChangeDetector
from headctl.vision.tracklets.tracklet import TrackletParameters
from headctl.vision.types import Image

SEARCH_ROLLS_DEG = (180, 90, 270, 45, 135, 225, 315)
QUADRANT_CENTRES = ((0.27, 0.27), (0.73, 0.27), (0.27, 0.73), (0.73, 0.73))  # in image fractions


@dataclass(frozen=True)
class PatchSearchConfig:
    """A distance in sizes is a multiple of a target's `size_px`."""

    quadrant_zoom: float = 1.8  # relative to the full frame's patch
    max_refined_detection_count: int = 4  # each refinement costs one inference
    max_target_distance_sizes: float = 1.0  # a detection further from the target is another object
    # A detection this near the centre of an ROI is the object that the ROI was made for.
    max_roi_distance_sizes: float = 0.7
    min_roi_scale_of_long_side: float = 1.4  # so that the ROI contains an elongated object
    roll_filter_gain: float = 0.3  # the low-pass gain of the roll estimate, per detection
    # An unchanged image is still searched once in this many frames, since noise may lift a
    # stationary target's score above the threshold.
    unchanged_search_interval_frames: int = 10


class PatchDetector(Protocol):
    """A detector whose input has one of two fixed sizes."""

    full_frame_size_px: tuple[int, int]
    roi_size_px: tuple[int, int]
    roi_scale: float  # the side of the ROI ÷ the target's size
    min_tracking_score: float  # near the predicted position
    min_detection_score: float  # anywhere
    min_orientation_score: float | None  # to change the roll estimate; None if rotation-invariant
    tracklet_parameters: TrackletParameters

    def detect_in_patch(self, image: Image) -> list[Detection]: ...


class PatchSearch:
    """A `SearchStrategy` for a `PatchDetector`. It also estimates the targets' roll."""

    def __init__(self, patch_detector: PatchDetector) -> None:
        self._config = get_config(PatchSearchConfig)
        self._detector = patch_detector
        self.tracklet_parameters = patch_detector.tracklet_parameters
        self._min_orientation_score = patch_detector.min_orientation_score or 0.0
        self._roll_deg = 0.0
        # One is tried in each frame, since a new target may score higher at a different roll.
        self._untried_rolls_deg: list[float] = []
        schedule = _make_search_schedule(patch_detector.min_orientation_score is not None)
        self._search_schedule = cycle(schedule)
        self._schedule_length = len(schedule)
        self._scene_change_detector = SceneChangeDetector()

    def detect_in_roi(self, image: Image, prior: Detection) -> list[Detection]:
        config = self._config
        detections = [
            detection
            for detection in self._scan_roi(image, prior, self._roll_deg)
            if compute_relative_distance(prior, detection) < config.max_target_distance_sizes
        ]
        if self._untried_rolls_deg:
            rotated_detections = self._scan_roi(image, prior, self._untried_rolls_deg.pop(0))
            required_score = max(_get_max_score(detections), self._min_orientation_score)
            if _get_max_score(rotated_detections) > required_score:
                best_detection = max(rotated_detections, key=lambda detection: detection.score)
                self._roll_deg = best_detection.roll_deg
                return rotated_detections
        if detections:
            roll_error_deg = math.remainder(detections[0].roll_deg - self._roll_deg, 360)
            self._roll_deg += config.roll_filter_gain * roll_error_deg
        return detections

    def detect_full_frame(
        self, image: Image, prior: Detection | None, search_point: Pair | None
    ) -> list[Detection]:
        if prior or search_point:
            self._scene_change_detector.reset_state()
        else:
            self._scene_change_detector.update_count(image)
        # In this many frames, the same image has given no detection.
        unchanged_frame_count = self._scene_change_detector.unchanged_frame_count
        interval_frames = self._config.unchanged_search_interval_frames
        is_repeat_due = (
            unchanged_frame_count < interval_frames or unchanged_frame_count % interval_frames == 0
        )
        detections = []
        if is_repeat_due:
            detections = self._scan_patch(image, self._make_full_frame_patch(image, self._roll_deg))
        elif unchanged_frame_count >= self._schedule_length:
            return []
        has_roll_changed = False
        if search_point or not detections:
            if search_point:
                roll_offset_deg = 0.0
                zoom_centre: Pair | None = search_point
            else:
                roll_offset_deg, zoom_centre = next(self._search_schedule)
            extra_detections = self._scan_extra_patch(image, roll_offset_deg, zoom_centre)
            if extra_detections and roll_offset_deg:
                has_roll_changed = True
                self._roll_deg = extra_detections[0].roll_deg
            detections = merge_detections(detections, extra_detections)
        if detections:
            self._scene_change_detector.reset_state()
        if detections and not prior and not self._untried_rolls_deg:
            has_low_score = _get_max_score(detections) < self._min_orientation_score
            if has_roll_changed or has_low_score:
                self._untried_rolls_deg = [0, *SEARCH_ROLLS_DEG]
        return self._refine_detections(image, detections)

    def detect_other_targets(self, image: Image, target: Detection) -> list[Detection]:
        patch = self._make_full_frame_patch(image, self._roll_deg)
        detections = [
            detection
            for detection in self._scan_patch(image, patch)
            if compute_relative_distance(target, detection) > self._config.max_target_distance_sizes
        ]
        return self._refine_detections(image, detections)

    def _make_full_frame_patch(self, image: Image, roll_deg: float) -> Patch:
        return Patch.from_full_frame(image, roll_deg, self._detector.full_frame_size_px)

    def _refine_detections(self, image: Image, detections: list[Detection]) -> list[Detection]:
        """Measure the largest detections again in ROIs, as later frames will measure them."""
        largest_first = sorted(detections, key=lambda detection: -detection.size_px)
        refined_detections = [
            refined
            for coarse in largest_first[: self._config.max_refined_detection_count]
            for refined in self._scan_roi(image, coarse, self._roll_deg)
            if compute_relative_distance(coarse, refined) < self._config.max_roi_distance_sizes
        ]
        return merge_detections(refined_detections, detections)

    def _scan_patch(
        self, image: Image, patch: Patch, min_score: float | None = None
    ) -> list[Detection]:
        """Return the detections in `patch`, in image coordinates, by descending score."""
        if min_score is None:
            min_score = self._detector.min_detection_score
        detections = [
            patch.transform_to_image(detection)
            for detection in self._detector.detect_in_patch(patch.extract_pixels(image))
            if detection.score >= min_score
        ]
        detections = [detection for detection in detections if detection.is_inside(image)]
        return merge_detections(sorted(detections, key=lambda detection: -detection.score))

    def _scan_extra_patch(
        self, image: Image, roll_offset_deg: float, zoom_centre: Pair | None
    ) -> list[Detection]:
        """Scan at an offset from the estimated roll, magnified at `zoom_centre` if given."""
        patch = self._make_full_frame_patch(image, self._roll_deg + roll_offset_deg)
        if zoom_centre:
            height, width = image.shape[:2]
            patch = replace(
                patch,
                centre_px=(zoom_centre[0] * width, zoom_centre[1] * height),
                zoom=patch.zoom * self._config.quadrant_zoom,
            )
        min_score = self._detector.min_orientation_score if roll_offset_deg else None
        return self._scan_patch(image, patch, min_score)

    def _scan_roi(self, image: Image, prior: Detection, roll_deg: float) -> list[Detection]:
        """Return the confident detections, plus one weak one near `prior` if none of them is."""
        detector = self._detector
        side_px = max(
            detector.roi_scale * prior.size_px,
            self._config.min_roi_scale_of_long_side * max(prior.sides_px),
        )
        patch = Patch(
            centre_px=prior.transform_to_image_px(0, 0),
            zoom=detector.roi_size_px[0] / side_px,
            roll_deg=roll_deg,
            size_px=detector.roi_size_px,
        )
        detections = self._scan_patch(image, patch, detector.min_tracking_score)
        confident_detections = [
            detection for detection in detections if detection.score >= detector.min_detection_score
        ]
        nearby_detections = [
            detection
            for detection in detections
            if compute_relative_distance(prior, detection) < self._config.max_roi_distance_sizes
        ]
        if any(detection in confident_detections for detection in nearby_detections):
            return confident_detections
        return confident_detections + nearby_detections[:1]


def _get_max_score(detections: list[Detection]) -> float:
    return max((detection.score for detection in detections), default=0.0)


def _make_search_schedule(should_rotate: bool) -> list[tuple[float, Pair | None]]:
    """Return each extra patch's roll offset in degrees, and its quadrant's centre if it has one."""
    schedule: list[tuple[float, Pair | None]] = []
    for step in range(math.lcm(len(QUADRANT_CENTRES), len(SEARCH_ROLLS_DEG))):
        quadrant_centre = QUADRANT_CENTRES[step % len(QUADRANT_CENTRES)]
        if should_rotate:
            roll_offset_deg = SEARCH_ROLLS_DEG[step % len(SEARCH_ROLLS_DEG)]
            schedule.append((roll_offset_deg, None))
            schedule.append((roll_offset_deg, quadrant_centre))
        schedule.append((0, quadrant_centre))
    return schedule
