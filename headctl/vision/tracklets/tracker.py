"""Maintain a tracklet for each detected object, with few calls to the detector."""

import math
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import numpy as np

from headctl.estimation.target_selector import SelectionPolicy, TargetSelector
from headctl.estimation.tracks import TRACK_LOST_TIMEOUT_S, MultiObjectTracker
from headctl.estimation.world_detections import select_candidate_detections
from headctl.observation import (
    FramePrediction,
    Observation,
    Sighting,
    TrackSimilarities,
    compute_reference_scale,
)
from headctl.tuning import get_config
from headctl.types import Pair
from headctl.vision.detectors.patch import Detection, compute_relative_distance, merge_detections
from headctl.vision.tracklets.gallery import Gallery
from headctl.vision.tracklets.tracklet import Tracklet, TrackletParameters
from headctl.vision.types import Image

STANDALONE_FPS = 30.0  # assumed by `FlowTracker.__call__`, which gets no timestamps


@dataclass(frozen=True)
class FlowTrackerConfig:
    """A distance in sizes is a multiple of a target's `size_px`."""

    detection_interval_s: float = 0.05  # the minimum, while optical flow tracks the target
    stable_detection_interval_s: float = 0.18  # the same, while detections only confirm the flow
    unchanged_detection_interval_s: float = 0.6  # the same, if its pixels are also unchanged
    coasting_scan_interval_s: float = 0.15  # between full-frame searches while only flow has it
    full_scan_interval_s: float = 0.7  # the minimum between scans for other targets
    descriptor_interval_s: float = 0.2  # the minimum between descriptors of a lone tracklet
    target_timeout_s: float = 0.5  # a target that is neither assigned nor predicted is dropped
    max_association_distance_sizes: float = 1.0  # between a tracklet and its detection
    # A nearer tracklet may contribute pixels to a descriptor, so the gallery is not updated.
    min_descriptor_separation_sizes: float = 2.0
    # A tracklet this near a more recently detected one is a duplicate.
    duplicate_distance_sizes: float = 0.6
    missing_duplicate_distance_sizes: float = 1.3  # the same, once the detector has missed it
    # A new tracklet replaces a missing one if its similarity is within this of the missing one's.
    duplicate_similarity_margin: float = 0.1


class SearchStrategy(Protocol):
    @property
    def tracklet_parameters(self) -> TrackletParameters: ...

    def detect_in_roi(self, image: Image, prior: Detection) -> list[Detection]:
        """Search quickly, in a region of interest round the target's predicted box `prior`."""

    def detect_full_frame(
        self, image: Image, prior: Detection | None, search_point: Pair | None
    ) -> list[Detection]:
        """Search the whole image for a missing target.

        Concentrate on `search_point`, if given, which is in fractions of the image size.
        """

    def detect_other_targets(self, image: Image, target: Detection) -> list[Detection]:
        """Search the whole image for objects other than `target`."""


class FlowTracker:
    """A `Detector` that propagates detections by optical flow between runs of a `SearchStrategy`.

    For each frame, the pipeline calls `process_frame` and then `assign_tracks`. While optical flow
    tracks the target, the detector runs only in the second, so it does not delay the command.
    """

    is_single_instance = False

    def __init__(self, search_strategy: SearchStrategy) -> None:
        self._config = get_config(FlowTrackerConfig)
        self._search_strategy = search_strategy
        self.detection_interval_scale = 1.0  # lengthens the configured intervals
        self.reset_state()

    def reset_state(self) -> None:
        self._gallery = Gallery()
        self._id_counter = count()
        self._tracklets: dict[Sighting, Tracklet] = {}
        self._target: Tracklet | None = None  # kept after its removal from `_tracklets`
        self._image: Image | None = None  # from `process_frame` until `assign_tracks`
        self._image_size_px = (0, 0)
        self._search_point: Pair | None = None
        self._time_s = 0.0
        self._last_target_time_s = -math.inf
        self._last_full_scan_time_s = -math.inf
        self._last_descriptor_time_s = -math.inf
        self._standalone_tracker = MultiObjectTracker()
        self._standalone_selector = TargetSelector()

    def __call__(self, image: Image) -> list[Sighting]:
        """Run without a controller: select a target, and return the detections with it first."""
        time_s = self._time_s + 1 / STANDALONE_FPS
        observation = self.process_frame(image, time_s, FramePrediction())
        tracker = self._standalone_tracker
        policy = SelectionPolicy(is_single_instance=self.is_single_instance)
        origin = np.zeros(2)
        locked_track = self._standalone_selector.get_locked_track(time_s, policy)
        candidates = select_candidate_detections(observation, origin)
        tracker.update(time_s, candidates, origin, None, locked_track)
        target_track = self._standalone_selector.select_target(time_s, tracker.tracks, {}, policy)
        target = target_track.world_detection.detection if target_track else None
        self.assign_tracks(
            target, {track.id: track.world_detection.detection for track in tracker.tracks}
        )
        if self.is_single_instance:
            return [detection for detection in observation.detections if detection is target]
        return sorted(observation.detections, key=lambda detection: detection is not target)

    def set_search_point(self, point: Pair) -> None:
        self._search_point = point

    def rescale_tracklets(self, scale: float, image: Image) -> None:
        """Prepare for frames of `scale` × the size. `image` is the last frame at that size."""
        tracklets = list(self._tracklets.values())
        for tracklet in self._include_target(tracklets):
            tracklet.rescale(scale, image if tracklet in tracklets else None)
        self._tracklets = {tracklet.sighting: tracklet for tracklet in tracklets}
        height, width = image.shape[:2]
        self._image_size_px = (width, height)

    def process_frame(
        self, image: Image, time_s: float, prediction: FramePrediction
    ) -> Observation:
        """Propagate the tracklets, detect if it is urgent, and drop ended and duplicate ones."""
        config = self._config
        height, width = image.shape[:2]
        tracklets = list(self._tracklets.values())
        if (width, height) != self._image_size_px:
            tracklets = []
            self._target = None
        if time_s - self._last_target_time_s > config.target_timeout_s and not prediction.target_px:
            self._target = None
        self._image = image
        self._image_size_px = (width, height)
        self._time_s = time_s

        self._propagate_tracklets(image, tracklets, prediction)
        if self._is_detection_urgent(tracklets):
            tracklets = self._run_detector(image, tracklets)

        descriptor_interval_s = config.descriptor_interval_s * self.detection_interval_scale
        is_descriptor_due = (
            len(tracklets) > 1 or time_s - self._last_descriptor_time_s > descriptor_interval_s
        )
        if is_descriptor_due:
            self._last_descriptor_time_s = time_s
        tracklets = [
            tracklet
            for tracklet in tracklets
            if tracklet.finalise_frame(image, time_s, is_descriptor_due)
        ]
        self._tracklets = {
            tracklet.sighting: tracklet
            for tracklet in tracklets
            if not any(self._is_duplicate(tracklet, other) for other in tracklets)
        }
        return Observation(
            time_s=time_s,
            frame_index=-1,
            width=width,
            height=height,
            detections=tuple(self._tracklets),
            similarities=self.compute_similarities(list(self._tracklets.values())),
            is_single_instance=self.is_single_instance,
            tracklet_ids=tuple(tracklet.id for tracklet in self._tracklets.values()),
        )

    def compute_similarities(self, tracklets: list[Tracklet]) -> TrackSimilarities:
        """Return each tracklet's similarity to each known track. A subclass may override this."""
        return self._gallery.compute_similarities(
            [tracklet.descriptor for tracklet in tracklets if tracklet.descriptor is not None]
        )

    def assign_tracks(self, target: Sighting | None, detections: dict[int, Sighting]) -> None:
        """Record which of the last frame's detections is the target, and which is each track's.

        `detections` is by track id. This may run the detector, which is slow.
        """
        image = self._image
        self._image = None
        if image is None:
            return
        if self._last_descriptor_time_s == self._time_s:
            self._update_gallery(detections)
        assigned_tracklet = self._tracklets.get(target) if target else None
        if assigned_tracklet:
            self._target = assigned_tracklet
            self._last_target_time_s = self._time_s
        if self._target is None or self._target not in self._tracklets.values():
            return
        # At most one of the two runs in a frame, to limit its duration.
        scan_interval_s = self._config.full_scan_interval_s * self.detection_interval_scale**0.5
        if assigned_tracklet and self._time_s - self._last_full_scan_time_s > scan_interval_s:
            self._scan_for_other_targets(image, self._target)
        elif self._is_correction_due(self._target):
            self._correct_target(image, self._target)

    def _propagate_tracklets(
        self, image: Image, tracklets: list[Tracklet], prediction: FramePrediction
    ) -> None:
        reference_scale = compute_reference_scale(*self._image_size_px)
        shift_x_px, shift_y_px = prediction.background_shift_px
        background_shift_px = shift_x_px / reference_scale, shift_y_px / reference_scale
        for tracklet in self._include_target(tracklets):
            predicted_px = prediction.target_px if tracklet is self._target else None
            tracklet.propagate_position(image, background_shift_px, predicted_px)

    def _include_target(self, tracklets: list[Tracklet]) -> list[Tracklet]:
        if self._target is None or self._target in tracklets:
            return tracklets
        return [*tracklets, self._target]

    def _is_detection_urgent(self, tracklets: list[Tracklet]) -> bool:
        """Return True unless optical flow alone can give the target's position in this frame."""
        target = self._target
        if target is None or target not in tracklets or self._search_point:
            return True
        if target.is_fast and self._is_correction_due(target) and not target.is_unchanged:
            return True
        is_filtered = self._search_strategy.tracklet_parameters.correction_time_constant_s > 0
        return target.is_missing or not target.has_valid_flow or not is_filtered

    def _is_correction_due(self, target: Tracklet) -> bool:
        config = self._config
        if target.is_missing:  # `process_frame` has already searched this frame
            return False
        interval_s = config.detection_interval_s * self.detection_interval_scale
        elapsed_s = self._time_s - target.last_detection_time_s
        if not target.is_stable:
            return elapsed_s > interval_s
        return elapsed_s > max(interval_s, config.stable_detection_interval_s) and (
            elapsed_s > config.unchanged_detection_interval_s or not target.is_unchanged
        )

    def _correct_target(self, image: Image, target: Tracklet) -> None:
        """Correct the flow's drift by a detection. After a miss, the next frame is searched."""
        detections = self._search_strategy.detect_in_roi(image, target.detection)
        tracklets = self._associate_detections(list(self._tracklets.values()), detections, [target])
        self._tracklets = {
            tracklet.sighting: tracklet
            for tracklet in tracklets
            if tracklet.last_detection_time_s != self._time_s
            or tracklet.finalise_frame(image, self._time_s, should_update_descriptor=False)
        }

    def _run_detector(self, image: Image, tracklets: list[Tracklet]) -> list[Tracklet]:
        """Search round the target, and then the full frame if that is due."""
        target = self._target
        prior = target.detection if target else None
        search_point = self._search_point
        self._search_point = None
        detections = self._search_strategy.detect_in_roi(image, prior) if prior else []
        if target and detections and self._time_s - self._last_target_time_s < TRACK_LOST_TIMEOUT_S:
            tracklets = self._include_target(tracklets)
            is_unmatched = all(
                compute_relative_distance(tracklet.detection, detections[0])
                >= self._config.max_association_distance_sizes
                for tracklet in tracklets
            )
            if is_unmatched:  # the target has moved too fast for the optical flow
                target.apply_detection(detections[0], self._time_s)
        if (
            target is not None
            and target in tracklets
            and not search_point
            and not self._is_full_frame_search_due(target, is_detected=bool(detections))
        ):
            return self._associate_detections(tracklets, detections, [target])
        self._last_full_scan_time_s = self._time_s
        full_frame_detections = self._search_strategy.detect_full_frame(image, prior, search_point)
        detections = merge_detections(detections, full_frame_detections)
        return self._associate_detections(tracklets, detections, tracklets)

    def _is_full_frame_search_due(self, target: Tracklet, is_detected: bool) -> bool:
        """`is_detected` is the result of this frame's search round `target`."""
        if is_detected:
            return not target.has_valid_flow
        if target.is_stable and not target.is_missing:  # one bad frame is the likeliest cause
            return False
        scan_interval_s = self._config.coasting_scan_interval_s * self.detection_interval_scale
        is_scan_due = self._time_s - self._last_full_scan_time_s > scan_interval_s
        return is_scan_due or target.is_fast or not target.has_valid_flow

    def _associate_detections(
        self,
        tracklets: list[Tracklet],
        detections: list[Detection],
        searched_tracklets: list[Tracklet],
    ) -> list[Tracklet]:
        """Match greedily by distance. Return `tracklets`, plus one for each unmatched detection.

        Record a miss only for `searched_tracklets`: those in the area that the detector covered.
        """
        pairs = [
            (compute_relative_distance(tracklet.detection, detection), tracklet, detection)
            for tracklet in tracklets
            for detection in detections
        ]
        unmatched_detections = list(detections)
        unmatched_tracklets = list(tracklets)
        for distance_sizes, tracklet, detection in sorted(pairs, key=lambda pair: pair[0]):
            if (
                distance_sizes < self._config.max_association_distance_sizes
                and tracklet in unmatched_tracklets
                and detection in unmatched_detections
            ):
                tracklet.apply_detection(detection, self._time_s)
                unmatched_tracklets.remove(tracklet)
                unmatched_detections.remove(detection)
        for tracklet in set(unmatched_tracklets) & set(searched_tracklets):
            tracklet.record_miss(self._time_s)
        parameters = self._search_strategy.tracklet_parameters
        return tracklets + [
            Tracklet(detection, self._time_s, parameters, next(self._id_counter))
            for detection in unmatched_detections
        ]

    def _is_duplicate(self, tracklet: Tracklet, other: Tracklet) -> bool:
        """Return True if `other`, which was detected more recently, is on the same object.

        Either `tracklet` has drifted onto `other`, or it is missing and `other` is a new tracklet
        that matches its appearance.
        """
        config = self._config
        if other.last_detection_time_s <= tracklet.last_detection_time_s:
            return False
        distance_sizes = compute_relative_distance(other.detection, tracklet.detection)
        if not tracklet.is_missing:
            return distance_sizes < config.duplicate_distance_sizes
        if distance_sizes < config.missing_duplicate_distance_sizes:
            return True
        own_similarity = tracklet.compute_similarity(tracklet.descriptor)
        other_similarity = tracklet.compute_similarity(other.descriptor)
        return (
            other.creation_time_s > tracklet.last_detection_time_s
            and other_similarity >= own_similarity - config.duplicate_similarity_margin
        )

    def _update_gallery(self, detections: dict[int, Sighting]) -> None:
        for track_id, detection in detections.items():
            tracklet = self._tracklets.get(detection)
            if tracklet and tracklet.descriptor is not None and self._is_isolated(tracklet):
                self._gallery.update_descriptors(
                    track_id, tracklet.descriptor, self._time_s, visible_track_ids=detections
                )

    def _is_isolated(self, tracklet: Tracklet) -> bool:
        return all(
            compute_relative_distance(tracklet.detection, other.detection)
            > self._config.min_descriptor_separation_sizes
            for other in self._tracklets.values()
            if other is not tracklet
        )

    def _scan_for_other_targets(self, image: Image, target: Tracklet) -> None:
        self._last_full_scan_time_s = self._time_s
        detections = self._search_strategy.detect_other_targets(image, target.detection)
        detections = merge_detections([target.detection], detections)[1:]
        other_tracklets = [
            tracklet for tracklet in self._tracklets.values() if tracklet is not target
        ]
        other_tracklets = [
            tracklet
            for tracklet in self._associate_detections(other_tracklets, detections, other_tracklets)
            if tracklet.finalise_frame(image, self._time_s, should_update_descriptor=True)
        ]
        self._tracklets = {tracklet.sighting: tracklet for tracklet in (target, *other_tracklets)}
