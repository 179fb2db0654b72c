"""A low-jitter point on one detected object.

A detector's box jitters, and a box that is clipped by the image border does not move with the
image. So a complementary filter propagates the point by optical flow, and corrects it gradually
toward the detections.
"""

import math
from dataclasses import dataclass

from headctl.observation import Sighting
from headctl.scalars import add_pairs, subtract_pairs
from headctl.tuning import get_config
from headctl.types import Array, Pair
from headctl.vision.detectors.patch import Detection, compute_relative_distance
from headctl.vision.tracklets.appearance import (
    AppearanceDescriptor,
    compute_descriptor,
    compute_similarity,
)
from headctl.vision.tracklets.patch_flow import PatchFlowTracker
from headctl.vision.types import Image

MIN_AGE_S = 1e-3  # prevents division by zero in a tracklet's first frame


@dataclass(frozen=True)
class TrackletConfig:
    max_flow_drift_sizes: float = 0.6  # this far from a detection, the flow has no weight
    # A tracklet coasts without detections for at most this many times its detected duration.
    max_coast_to_age_ratio: float = 4.0
    max_correction_interval_s: float = 0.25  # limits the weight of a detection after a gap
    size_and_score_filter_gain: float = 0.3  # the low-pass gain, per detection
    min_similarity: float = 0.5  # to its appearance when last detected; below this it is deleted
    # The flow is stable once the detections have agreed with it for this long.
    min_stable_duration_s: float = 0.3
    max_stable_drift_sizes: float = 0.06  # a detection further from the point disagrees
    max_stable_score_drop: float = 0.02  # so does one this far below the filtered score
    max_stable_miss_duration_s: float = 0.05  # so does one after a longer run of misses
    # With the pixels at the last detection. Above this, the detector would repeat its result.
    min_unchanged_correlation: float = 0.95
    max_reliable_shift_sizes: float = 0.08  # per frame; the flow of a faster target is unreliable
    recentring_gain: float = 0.08  # the fraction of `centroid_offset_x` moved per coasting frame


@dataclass(frozen=True)
class TrackletParameters:
    """The parameters that depend on the class of target. Each detector supplies its own."""

    flow_radius_fraction: float  # of the target's size: the region that moves with the point
    correction_time_constant_s: float  # of the correction toward detections; 0 disables filtering
    max_coast_s: float  # the longest time without a detection
    descriptor_grids: Array | None = None  # for `compute_descriptor`; None disables appearance
    # The offset, down from the box's centre in box heights, of a second region to track: one that
    # stays in position as the target turns away.
    body_offset: float | None = None
    min_stable_score: float = 0.0  # a detection with a lower score does not confirm the flow


class Tracklet:
    def __init__(
        self, detection: Detection, time_s: float, parameters: TrackletParameters, tracklet_id: int
    ) -> None:
        self._config = get_config(TrackletConfig)
        self._parameters = parameters
        self.id = tracklet_id
        self.detection = detection  # filtered
        self.creation_time_s = time_s
        self.last_detection_time_s = time_s
        self.has_valid_flow = False
        self.descriptor: AppearanceDescriptor | None = None
        self._last_detected_descriptor: AppearanceDescriptor | None = None
        self._first_miss_time_s = math.inf  # of the current run of missed detections
        self._last_disagreement_time_s = time_s
        self._relative_shift_px = (0.0, 0.0)  # in the last frame, relative to the background
        # Each with its offset from the point, in order of preference.
        self._flow_trackers: list[tuple[PatchFlowTracker, Pair]] = []
        self._last_detected_flow_tracker: PatchFlowTracker | None = None

    @property
    def is_missing(self) -> bool:
        return self._first_miss_time_s < math.inf

    @property
    def is_fast(self) -> bool:
        """Whether it has just moved so far against the background that the flow is unreliable."""
        shift_sizes = math.hypot(*self._relative_shift_px) / self.detection.size_px
        return shift_sizes > self._config.max_reliable_shift_sizes

    @property
    def is_stable(self) -> bool:
        """Whether the recent detections have only confirmed the optical flow."""
        duration_s = self.last_detection_time_s - self._last_disagreement_time_s
        return duration_s > self._config.min_stable_duration_s

    @property
    def is_unchanged(self) -> bool:
        """Whether it is stable, and its pixels are nearly the same as at the last detection."""
        if not (self.is_stable and self._last_detected_flow_tracker and self._flow_trackers):
            return False
        flow_tracker, _ = self._flow_trackers[0]
        correlation = self._last_detected_flow_tracker.compute_correlation(flow_tracker)
        return correlation > self._config.min_unchanged_correlation

    @property
    def sighting(self) -> Sighting:
        detection = self.detection
        box_px = detection.compute_bounding_box_px()
        return Sighting(detection.x_px, detection.y_px, detection.size_px, box_px)

    def propagate_position(
        self, image: Image, background_shift_px: Pair, predicted_px: Pair | None
    ) -> None:
        """Move the point into the next `image` by optical flow, or by prediction if that fails.

        Without `predicted_px`, predict a constant velocity relative to the background.
        """
        detection = self.detection
        stationary_px = add_pairs(detection.point_px, background_shift_px)
        point_px = predicted_px or add_pairs(stationary_px, self._relative_shift_px)
        self.has_valid_flow = False
        self._relative_shift_px = (0.0, 0.0)
        for flow_tracker, offset_px in self._flow_trackers:
            tracked_px = flow_tracker.track_point(image, add_pairs(point_px, offset_px))
            if tracked_px:
                point_px = subtract_pairs(tracked_px, offset_px)
                self.has_valid_flow = True
                self._relative_shift_px = subtract_pairs(point_px, stationary_px)
                break

        centroid_offset_x = detection.centroid_offset_x
        if self.is_missing:  # a face that turns away leaves the point on the edge of the head
            gain = self._config.recentring_gain
            recentred_px = detection.transform_to_image_px(
                gain * centroid_offset_x, -detection.centre_offset_y
            )
            point_px = add_pairs(point_px, subtract_pairs(recentred_px, detection.point_px))
            centroid_offset_x *= 1 - gain
        x_px, y_px = point_px
        self.detection = detection._replace(
            x_px=x_px, y_px=y_px, centroid_offset_x=centroid_offset_x
        )

    def apply_detection(self, measured: Detection, time_s: float) -> None:
        """Correct the position, size and score toward `measured`."""
        prior = self.detection
        has_low_score = measured.score < max(
            self._parameters.min_stable_score, prior.score - self._config.max_stable_score_drop
        )
        if (
            time_s - self._first_miss_time_s > self._config.max_stable_miss_duration_s
            or not self.has_valid_flow
            or compute_relative_distance(measured, prior) > self._config.max_stable_drift_sizes
            or (has_low_score and not self.is_unchanged)
        ):
            self._last_disagreement_time_s = time_s
        position_gain = self._compute_position_gain(measured, time_s)
        score_gain = self._config.size_and_score_filter_gain
        size_gain = max(position_gain, score_gain)
        self.detection = measured._replace(
            x_px=prior.x_px + position_gain * (measured.x_px - prior.x_px),
            y_px=prior.y_px + position_gain * (measured.y_px - prior.y_px),
            size_px=prior.size_px + size_gain * (measured.size_px - prior.size_px),
            score=prior.score + score_gain * (measured.score - prior.score),
        )
        self.last_detection_time_s = time_s
        self._first_miss_time_s = math.inf

    def record_miss(self, time_s: float) -> None:
        self._first_miss_time_s = min(self._first_miss_time_s, time_s)

    def finalise_frame(self, image: Image, time_s: float, should_update_descriptor: bool) -> bool:
        """Store the patches to track out of `image`. Return False if the tracklet has ended."""
        if self.last_detection_time_s != time_s and not self._can_coast(image, time_s):
            return False
        grids = self._parameters.descriptor_grids
        is_descriptor_due = should_update_descriptor or self.is_missing or self.descriptor is None
        if grids is not None and is_descriptor_due:
            self.descriptor = compute_descriptor(image, self.detection, grids)
            if not self.is_missing:
                self._last_detected_descriptor = self.descriptor
        self._flow_trackers = self._make_flow_trackers(image)
        if self.last_detection_time_s == time_s:
            self._last_detected_flow_tracker, _ = self._flow_trackers[0]
        return self.compute_similarity(self.descriptor) > self._config.min_similarity

    def rescale(self, scale: float, image: Image | None) -> None:
        """Multiply all pixel coordinates by `scale`.

        `image` is the last frame at the new size, or None if the object was not found in it.
        """
        detection = self.detection
        self.detection = detection._replace(
            x_px=scale * detection.x_px,
            y_px=scale * detection.y_px,
            size_px=scale * detection.size_px,
        )
        shift_x_px, shift_y_px = self._relative_shift_px
        self._relative_shift_px = scale * shift_x_px, scale * shift_y_px
        self._flow_trackers = [] if image is None else self._make_flow_trackers(image)
        self._last_detected_flow_tracker = None

    def compute_similarity(self, descriptor: AppearanceDescriptor | None) -> float:
        """Compare `descriptor` with the appearance when last detected. Return 1 if unknown."""
        if descriptor is None or self._last_detected_descriptor is None:
            return 1.0
        return compute_similarity(descriptor, self._last_detected_descriptor)

    def _compute_position_gain(self, measured: Detection, time_s: float) -> float:
        time_constant_s = self._parameters.correction_time_constant_s
        if not (self.has_valid_flow and time_constant_s):
            return 1.0
        # With its age as the time constant, a new tracklet takes the mean of its detections.
        time_constant_s = min(time_constant_s, time_s - self.creation_time_s + MIN_AGE_S)
        dt_s = min(time_s - self.last_detection_time_s, self._config.max_correction_interval_s)
        gain = -math.expm1(-dt_s / time_constant_s)
        # A distant detection indicates that the flow has drifted.
        drift_sizes = compute_relative_distance(measured, self.detection)
        return min(gain + (drift_sizes / self._config.max_flow_drift_sizes) ** 2, 1)

    def _can_coast(self, image: Image, time_s: float) -> bool:
        detected_duration_s = self.last_detection_time_s - self.creation_time_s
        timeout_s = min(
            self._parameters.max_coast_s, self._config.max_coast_to_age_ratio * detected_duration_s
        )
        return (
            self.has_valid_flow
            and self.detection.is_inside(image)
            and time_s - self._first_miss_time_s < timeout_s
        )

    def _make_flow_trackers(self, image: Image) -> list[tuple[PatchFlowTracker, Pair]]:
        point_px = self.detection.point_px
        radius_px = self._parameters.flow_radius_fraction * self.detection.size_px
        point_tracker = PatchFlowTracker(image, point_px, radius_px, is_wide_only=self.is_missing)
        flow_trackers = [(point_tracker, (0.0, 0.0))]
        body_offset = self._parameters.body_offset
        if self.is_missing and body_offset is not None:
            body_px = self.detection.transform_to_image_px(0, body_offset)
            body_tracker = PatchFlowTracker(image, body_px, radius_px, is_wide_only=True)
            flow_trackers.append((body_tracker, subtract_pairs(body_px, point_px)))
        return flow_trackers
