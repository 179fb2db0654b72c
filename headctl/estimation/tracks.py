"""Multi-object tracking: give each detected object a track, with a persistent id.

Positions are in world coordinates. A similarity is between appearance descriptors, from 0 to 1.
A tracklet is vision's own frame-to-frame association, by optical flow.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, count

from headctl.estimation.assignment import solve_assignment
from headctl.estimation.motion_classifier import BackgroundMotion, MotionClassifier
from headctl.estimation.world_detections import WorldDetection
from headctl.scalars import clip_value
from headctl.tuning import get_config
from headctl.types import Array, Pair

TRACK_LOST_TIMEOUT_S = 0.25  # detectors often miss a frame or two
# The longer a track has been lost, the more similar a detection must be: seconds, and similarities.
MIN_SIMILARITY_SCHEDULE = (TRACK_LOST_TIMEOUT_S, 1.5), (0.5, 0.8)
MIN_REIDENTIFICATION_SIMILARITY = MIN_SIMILARITY_SCHEDULE[1][-1]
WEAK_SIMILARITY_MARGIN = 0.03  # the smallest difference in similarity that counts as evidence
MAX_TRACK_COUNT = 24


@dataclass(frozen=True)
class MultiObjectTrackerConfig:
    # Association. A pair's cost is its distance from the prediction, plus penalties.
    association_gate_px: float = 70.0  # the largest cost of a pair
    gate_growth_px_s: float = 300.0  # the speed at which a lost track may leave its prediction
    max_same_tracklet_cost_px: float = 15.0  # caps the distance if the tracklet is the same
    size_cost_px: float = 40.0  # for being e times larger or smaller
    appearance_cost_px: float = 120.0  # for a similarity that is 1 below the best
    stale_cost_px: float = 25.0  # for a track that is lost, unless it is the locked one
    strong_similarity_margin: float = 0.15  # a difference in similarity that is conclusive
    # Two tracks may give one detection if they are closer than this fraction of their summed sizes,
    # and its similarities to them differ by less than the margin.
    merge_distance_fraction: float = 0.65
    merge_similarity_margin: float = 0.1
    reidentification_gate_px: float = 140.0  # for the locked track; grows at `gate_growth_px_s`

    # Lifetime
    confirmation_s: float = 0.2  # a track of shorter duration may be a false positive
    tentative_retention_s: float = 1.5  # of an unconfirmed track, while the target is not detected
    association_timeout_s: float = 8.0  # missed for longer, a track can only be re-identified
    track_retention_s: float = 60.0  # for re-identification, or of a stationary track out of view
    visible_radius_px: float = 240.0  # farther from the aim point, a stationary track is not missed

    # Motion model
    velocity_time_constant_s: float = 0.2  # of the velocity's low-pass filter
    size_filter_gain: float = 0.3  # the weight of each detection in the track's size
    max_extrapolation_s: float = 2.5  # of a moving track, after its last detection


@dataclass(eq=False)
class Track:
    id: int
    world_detection: WorldDetection  # the latest
    size_px: float  # low-pass filtered
    created_s: float
    last_detected_s: float
    velocity: Pair = (0.0, 0.0)
    motion_classifier: MotionClassifier = field(default_factory=MotionClassifier)
    missed_duration_s: float = 0.0  # for which it should have been detected, and was not

    @property
    def is_confirmed(self) -> bool:
        """The track has lasted too long to be a false positive."""
        config = get_config(MultiObjectTrackerConfig)
        return self.last_detected_s - self.created_s > config.confirmation_s

    def predict_position(self, time_s: float) -> Pair:
        """Extrapolate at constant velocity; only briefly if the track has never moved."""
        config = get_config(MultiObjectTrackerConfig)
        has_moved = self.motion_classifier.has_moved
        max_dt_s = config.max_extrapolation_s if has_moved else TRACK_LOST_TIMEOUT_S
        dt_s = min(time_s - self.last_detected_s, max_dt_s)
        return self._extrapolate_position(dt_s)

    def _extrapolate_position(self, dt_s: float) -> Pair:
        x, y = self.world_detection.position
        velocity_x, velocity_y = self.velocity
        return x + velocity_x * dt_s, y + velocity_y * dt_s

    def update(self, time_s: float, detection: WorldDetection) -> None:
        config = get_config(MultiObjectTrackerConfig)
        dt_s = time_s - self.last_detected_s
        time_constant_s = max(min(time_s - self.created_s, config.velocity_time_constant_s), dt_s)
        x, y = detection.position
        predicted_x, predicted_y = self._extrapolate_position(dt_s)
        velocity_x, velocity_y = self.velocity
        self.velocity = (
            velocity_x + (x - predicted_x) / time_constant_s,
            velocity_y + (y - predicted_y) / time_constant_s,
        )
        self.size_px += config.size_filter_gain * (detection.size_px - self.size_px)
        self.world_detection = detection
        self.last_detected_s = time_s
        self.missed_duration_s = 0.0

    def is_appearance_mismatch(
        self, detection: WorldDetection, time_s: float, competing_tracks: Sequence["Track"]
    ) -> bool:
        """Return True if `detection` is too dissimilar, or is more similar to a competing track.

        A competing track needs the strong margin, or the weak one if the detection continues its
        tracklet. None can claim a detection that continues this track's tracklet.
        """
        config = get_config(MultiObjectTrackerConfig)
        if not detection.similarities:
            return False
        similarity = detection.similarities.get(self.id, 1)
        if not self.has_same_tracklet(detection):
            for track in competing_tracks:
                margin = config.strong_similarity_margin
                if track.has_same_tracklet(detection):
                    margin = WEAK_SIMILARITY_MARGIN
                advantage = detection.similarities.get(track.id, 0) - similarity
                if advantage > margin and track.is_confirmed:
                    return True
        lost_s = time_s - self.last_detected_s
        return similarity < _compute_min_similarity(lost_s)

    def has_same_tracklet(self, detection: WorldDetection) -> bool:
        tracklet_id = detection.tracklet_id
        return tracklet_id is not None and tracklet_id == self.world_detection.tracklet_id


class MultiObjectTracker:
    """For each frame, in order:

    1. Associate detections with tracks, by linear assignment on distance, size and appearance.
    2. Swap back any pair of tracks whose identities were exchanged in a crossing.
    3. Update the associated tracks, and create one for each remaining detection.
    4. Re-identify: merge each track that continues a lost one into that older track.
    5. Delete the tracks that have expired.
    """

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._id_counter = count(1)
        self._time_s = -math.inf
        self._config = get_config(MultiObjectTrackerConfig)

    def recompute_positions(
        self, convert_to_world: Callable[[WorldDetection], WorldDetection], target: Track | None
    ) -> None:
        """Convert `target` and the visible tracks to a new world frame, and delete the others."""
        self.tracks = [
            track
            for track in self.tracks
            if self._time_s - track.last_detected_s < TRACK_LOST_TIMEOUT_S or track is target
        ]
        for track in self.tracks:
            track.world_detection = convert_to_world(track.world_detection)
            track.velocity = (0.0, 0.0)

    def apply_zoom(self, factor: float) -> None:
        for track in self.tracks:
            detection = track.world_detection
            x, y = detection.position
            velocity_x, velocity_y = track.velocity
            track.world_detection = replace(
                detection, position=(x * factor, y * factor), size_px=detection.size_px * factor
            )
            track.velocity = (velocity_x * factor, velocity_y * factor)
            track.size_px = track.size_px * factor

    def update(
        self,
        time_s: float,
        detections: Sequence[WorldDetection],
        aim_position: Array | Pair,
        background: BackgroundMotion | None,
        locked_track: Track | None,
        predicted_position: Pair | None = None,
    ) -> None:
        """Update `tracks` with one frame's detections.

        `aim_position` is the world position at the aim point. `locked_track` never expires, and
        `predicted_position`, if given, replaces its constant-velocity prediction.
        """
        previous_time_s = self._time_s
        self._time_s = time_s
        assignments, merged_index = self._associate_detections(
            detections, locked_track, predicted_position
        )
        _correct_identity_swaps(assignments, detections)

        # A new track is re-identified in its first frame only if it closely matches a known one.
        tracks_to_reidentify = list(assignments.values())
        for index, detection in enumerate(detections):
            if track := assignments.get(index):
                if background and not _overlaps_other_detection(detection, detections):
                    self._classify_motion(track, detection, previous_time_s, background)
                track.update(time_s, detection)
            elif index != merged_index:
                new_track = self._create_track(detection)
                max_similarity = max(detection.similarities.values(), default=0)
                if max_similarity > MIN_REIDENTIFICATION_SIMILARITY:
                    tracks_to_reidentify.append(new_track)
        for track in tracks_to_reidentify:
            if not _has_mixed_appearance(track, detections):
                self._reidentify_track(track, locked_track)

        self._update_missed_durations(time_s - previous_time_s, aim_position)
        self._delete_expired_tracks(locked_track)

    def _associate_detections(
        self,
        detections: Sequence[WorldDetection],
        locked_track: Track | None,
        predicted_position: Pair | None,
    ) -> tuple[dict[int, Track], int | None]:
        """Return the track for each detection index that has one, and the index of any detection
        in which the locked track has merged with another. That detection is not assigned."""
        config = self._config
        tracks = [
            track
            for track in self.tracks
            if track.missed_duration_s < config.association_timeout_s or track is locked_track
        ]
        if not (tracks and detections):
            return {}, None
        predictions = [track.predict_position(self._time_s) for track in tracks]
        if locked_track in tracks and predicted_position is not None:
            predictions[tracks.index(locked_track)] = predicted_position
        distances_px = [
            [math.dist(prediction, detection.position) for detection in detections]
            for prediction in predictions
        ]
        costs_px = [
            self._compute_costs_px(track, detections, row_px, track is locked_track)
            for track, row_px in zip(tracks, distances_px, strict=True)
        ]

        merged_index = None
        if (
            locked_track in tracks
            and self._time_s - locked_track.last_detected_s < config.max_extrapolation_s
        ):
            merged_index = self._find_merged_detection(
                tracks.index(locked_track), tracks, predictions, distances_px, detections
            )
        if merged_index is not None:
            for row_px in costs_px:
                row_px[merged_index] = math.inf

        assignments = {
            detection_index: tracks[track_index]
            for track_index, detection_index in sorted(solve_assignment(costs_px).items())
        }
        return assignments, merged_index

    def _compute_costs_px(
        self,
        track: Track,
        detections: Sequence[WorldDetection],
        distances_px: list[float],
        is_locked: bool,
    ) -> list[float]:
        """Return the cost of each detection for `track`, minus the gate: negative is feasible."""
        config = self._config
        lost_s = min(self._time_s - track.last_detected_s, TRACK_LOST_TIMEOUT_S)
        if is_locked:
            gate_extension_px = config.gate_growth_px_s * lost_s
        else:
            gate_extension_px = -config.stale_cost_px * lost_s / TRACK_LOST_TIMEOUT_S
        gate_px = config.association_gate_px + gate_extension_px
        costs_px = []
        for detection, distance_px in zip(detections, distances_px, strict=True):
            if track.has_same_tracklet(detection):
                distance_px = min(distance_px, config.max_same_tracklet_cost_px)
            is_in_gate = distance_px < gate_px
            if not is_in_gate or track.is_appearance_mismatch(detection, self._time_s, self.tracks):
                costs_px.append(math.inf)
                continue
            dissimilarity_px = self._compute_dissimilarity_cost_px(track, detection, detections)
            costs_px.append(distance_px + dissimilarity_px - gate_px)
        return costs_px

    def _compute_dissimilarity_cost_px(
        self, track: Track, detection: WorldDetection, detections: Sequence[WorldDetection]
    ) -> float:
        """Return the cost of size, plus that of appearance relative to the best competing pair."""
        config = self._config
        size_cost_px = config.size_cost_px * abs(math.log(track.size_px / detection.size_px))
        if track.id not in detection.similarities:
            return size_cost_px
        best_similarity = max(
            0,
            *detection.similarities.values(),
            *(other.similarities.get(track.id, 0) for other in detections),
        )
        similarity = detection.similarities[track.id]
        return size_cost_px + config.appearance_cost_px * (best_similarity - similarity)

    def _find_merged_detection(
        self,
        locked_index: int,
        tracks: list[Track],
        predictions: list[Pair],
        distances_px: list[list[float]],
        detections: Sequence[WorldDetection],
    ) -> int | None:
        """Return the index of a single detection that covers the locked track and another.

        Following that detection's centre could end on the wrong object. `predictions` has one
        position for each track, and `distances_px` is track × detection.
        """
        config = self._config
        locked_track = tracks[locked_index]
        for index, track in enumerate(tracks):
            relative_age_s = locked_track.last_detected_s - track.last_detected_s
            is_concurrent = track.is_confirmed and relative_age_s < TRACK_LOST_TIMEOUT_S
            if track is locked_track or not is_concurrent:
                continue
            contact_px = config.merge_distance_fraction * (locked_track.size_px + track.size_px)
            if math.dist(predictions[index], predictions[locked_index]) >= contact_px:
                continue
            pairs_px = zip(distances_px[locked_index], distances_px[index], strict=True)
            is_near = [min(pair_px) < contact_px for pair_px in pairs_px]
            if sum(is_near) != 1:
                continue
            detection_index = is_near.index(True)
            similarities = detections[detection_index].similarities
            difference = similarities.get(locked_track.id, 1) - similarities.get(track.id, 1)
            if abs(difference) < config.merge_similarity_margin:
                return detection_index
        return None

    def _classify_motion(
        self,
        track: Track,
        detection: WorldDetection,
        previous_time_s: float,
        background: BackgroundMotion,
    ) -> None:
        """Update the track's classifier, if it had the same tracklet id in the previous frame."""
        previous = track.world_detection
        is_consecutive = track.last_detected_s == previous_time_s
        if is_consecutive and previous.tracklet_id == detection.tracklet_id:
            dt_s = self._time_s - previous_time_s
            track.motion_classifier.update(dt_s, previous, detection, background)

    def _create_track(self, detection: WorldDetection) -> Track:
        track = Track(
            id=next(self._id_counter),
            world_detection=detection,
            size_px=detection.size_px,
            created_s=self._time_s,
            last_detected_s=self._time_s,
        )
        self.tracks.append(track)
        return track

    def _reidentify_track(self, new_track: Track, locked_track: Track | None) -> None:
        """Merge `new_track` into the lost track that it continues, if there is one."""
        if new_track is locked_track:
            return
        lost_track = self._find_lost_track(new_track, locked_track)
        if lost_track is None:
            return
        # With no descriptor, a match after a long gap may be another object, and a stationary one.
        has_descriptor = lost_track.id in new_track.world_detection.similarities
        gap_s = new_track.created_s - lost_track.last_detected_s
        if not has_descriptor and gap_s > self._config.max_extrapolation_s:
            lost_track.motion_classifier = new_track.motion_classifier
        lost_track.world_detection = new_track.world_detection
        lost_track.size_px = new_track.size_px
        lost_track.velocity = new_track.velocity
        lost_track.last_detected_s = new_track.last_detected_s
        lost_track.missed_duration_s = 0.0
        self.tracks.remove(new_track)

    def _find_lost_track(self, new_track: Track, locked_track: Track | None) -> Track | None:
        """Return the best match among the tracks last detected before `new_track` was created.

        A match needs a high similarity. For `locked_track`, which is preferred, proximity will do.
        """
        detection = new_track.world_detection
        similarities = detection.similarities
        other_tracks = [track for track in self.tracks if track is not new_track]
        min_similarity = max(
            MIN_REIDENTIFICATION_SIMILARITY,
            similarities.get(new_track.id, 0) - self._config.strong_similarity_margin,
        )
        matches = []
        for track in other_tracks:
            if track.last_detected_s >= new_track.created_s:
                continue
            if track.is_appearance_mismatch(detection, new_track.created_s, other_tracks):
                continue
            is_similar = similarities.get(track.id, 0) > min_similarity
            if is_similar or (track is locked_track and self._is_reachable(track, new_track)):
                matches.append(track)
        return max(
            matches,
            key=lambda track: (track is locked_track, similarities.get(track.id, 0)),
            default=None,
        )

    def _is_reachable(self, lost_track: Track, new_track: Track) -> bool:
        """Return True if the gap between the tracks is very short, or the distance is plausible."""
        config = self._config
        gap_s = new_track.created_s - lost_track.last_detected_s
        position = new_track.world_detection.position
        distance_px = min(
            math.dist(position, lost_track.world_detection.position),
            math.dist(position, lost_track.predict_position(new_track.created_s)),
        )
        gate_px = config.reidentification_gate_px + config.gate_growth_px_s * gap_s
        return gap_s <= TRACK_LOST_TIMEOUT_S or distance_px < gate_px

    def _update_missed_durations(self, dt_s: float, aim_position: Array | Pair) -> None:
        for track in self.tracks:
            if track.last_detected_s >= self._time_s:
                continue
            distance_px = math.dist(track.world_detection.position, aim_position)
            is_stationary_out_of_view = (
                distance_px > self._config.visible_radius_px
                and track.is_confirmed
                and not track.motion_classifier.has_moved
            )
            if not is_stationary_out_of_view:
                track.missed_duration_s += dt_s

    def _delete_expired_tracks(self, locked_track: Track | None) -> None:
        """Keep at most `MAX_TRACK_COUNT`: the locked track, then the most recently detected."""
        config = self._config
        # An unconfirmed track that has vanished when the target is detected may have been the
        # target, so it is deleted at once.
        is_target_detected = locked_track and locked_track.last_detected_s == self._time_s
        tentative_retention_s = 0.0 if is_target_detected else config.tentative_retention_s
        retained_tracks = []
        for track in self.tracks:
            retention_s = config.track_retention_s if track.is_confirmed else tentative_retention_s
            if track is locked_track or self._time_s - track.last_detected_s <= retention_s:
                retained_tracks.append(track)
        retained_tracks.sort(key=lambda track: (track is not locked_track, -track.last_detected_s))
        self.tracks = retained_tracks[:MAX_TRACK_COUNT]


def _compute_min_similarity(lost_s: float) -> float:
    """Interpolate `MIN_SIMILARITY_SCHEDULE` for a track that has been lost for `lost_s`."""
    (start_s, end_s), (start_similarity, end_similarity) = MIN_SIMILARITY_SCHEDULE
    fraction = clip_value((lost_s - start_s) / (end_s - start_s), 0.0, 1.0)
    return (1 - fraction) * start_similarity + fraction * end_similarity


def _correct_identity_swaps(
    assignments: dict[int, Track], detections: Sequence[WorldDetection]
) -> None:
    """Swap the tracks of any two isolated detections that are each more similar to the other's."""
    isolated_indices = [
        index
        for index in assignments
        if detections[index].similarities
        and not _overlaps_other_detection(detections[index], detections)
    ]
    for first_index, second_index in combinations(isolated_indices, 2):
        first_track = assignments[first_index]
        second_track = assignments[second_index]
        first_similarities = detections[first_index].similarities
        second_similarities = detections[second_index].similarities
        if first_track.id not in first_similarities or second_track.id not in first_similarities:
            continue
        improvement = min(
            first_similarities[second_track.id] - first_similarities[first_track.id],
            second_similarities[first_track.id] - second_similarities[second_track.id],
        )
        if improvement > WEAK_SIMILARITY_MARGIN:
            assignments[first_index] = second_track
            assignments[second_index] = first_track


def _has_mixed_appearance(track: Track, detections: Sequence[WorldDetection]) -> bool:
    """Return True if the track has a descriptor, and its detection includes part of another."""
    detection = track.world_detection
    return track.id in detection.similarities and _overlaps_other_detection(detection, detections)


def _overlaps_other_detection(
    detection: WorldDetection, detections: Sequence[WorldDetection]
) -> bool:
    for other in detections:
        contact_px = detection.size_px + other.size_px
        if other is not detection and math.dist(detection.error_px, other.error_px) < contact_px:
            return True
    return False
