"""Select which track is the target. No other module makes that decision."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headctl.estimation.tracks import TRACK_LOST_TIMEOUT_S, Track
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class TargetSelectorConfig:
    # The age at which a track can be classified as stationary, or join the round robin.
    min_observation_s: float = 0.7
    max_stationary_score: float = 0.5  # a target with a higher `motion_score` is not replaced
    round_robin_interval_s: float = 3.0  # on each track, with the strategy "glance"
    pick_timeout_s: float = 1.0  # how long a picked point waits for a detection
    zone_crossing_timeout_s: float = 1.0  # how long a moving target may be inside an ignore zone
    min_presence_duration_s: float = 0.3  # a track of shorter duration may be a false positive
    presence_timeout_s: float = 1.5  # after the last detection, so that dropouts have no effect


@dataclass(frozen=True)
class SelectionPolicy:
    strategy: str = "stay"  # the setting `attention`: "stay", "newest" or "glance"
    lock_timeout_s: float = 5.0  # how long a lost target stays selected
    is_single_instance: bool = False  # the target is one object, and is never replaced by another


class TargetSelector:
    """Selects, in order of precedence:

    1. The track that the user has picked, if it is visible.
    2. With no locked track, the visible track of highest priority.
    3. The locked track, unless the policy's strategy prefers another.

    If a track is both ignored and picked (or selected as a single instance), the newer of zone and
    pick wins. Each `zone_number` is the sequence number of the last zone created before the pick.
    """

    def __init__(self, zone_number: int = 0) -> None:
        self.target: Track | None = None
        self.picked_track: Track | None = None
        self.is_suppressed = False  # the single-instance target is in a newer zone
        self._zone_number = zone_number
        self._previous_target: Track | None = None  # replaced when its lock timed out
        self._pick_point_px: Array | None = None  # relative to the aim point
        self._pick_deadline_s = math.inf
        self._selection_times_s: dict[Track, float] = {}  # when each track last became the target
        self._last_outside_zones_s = -math.inf  # when the target was last outside every zone
        self._config = get_config(TargetSelectorConfig)

    def pick_track(self, track: Track, time_s: float, zone_number: int) -> None:
        self.picked_track = track
        self._pick_point_px = None
        self._zone_number = zone_number
        self._set_target(track, time_s)

    def pick_nearest_track(self, error_px: Array, zone_number: int) -> None:
        """Pick the track nearest to `error_px`, in the next frame that has a visible track."""
        self._pick_point_px = error_px
        self._pick_deadline_s = math.inf  # the timeout starts at the next frame
        self._zone_number = zone_number

    def cancel_pick(self) -> None:
        self.picked_track = None
        self._pick_point_px = None

    def get_locked_track(self, time_s: float, policy: SelectionPolicy) -> Track | None:
        """Return the target, unless it has been lost for longer than the lock's timeout."""
        if self.target is None or policy.is_single_instance:
            return self.target
        lost_s = time_s - self.target.last_detected_s
        return self.target if lost_s <= max(policy.lock_timeout_s, TRACK_LOST_TIMEOUT_S) else None

    def select_target(
        self,
        time_s: float,
        tracks: Sequence[Track],
        ignored_tracks: Mapping[Track, int],
        policy: SelectionPolicy,
    ) -> Track | None:
        """Update `target`, and return it if it was detected at `time_s`.

        `ignored_tracks` maps each track in an ignore zone to that zone's sequence number.
        """
        visible_tracks = [track for track in tracks if track.last_detected_s == time_s]
        if self.target and self.target.last_detected_s == time_s and self.target not in tracks:
            self.target = None  # the tracker has merged it into an older track
        self._resolve_pending_pick(time_s, visible_tracks)
        self._selection_times_s = {
            track: selected_s
            for track, selected_s in self._selection_times_s.items()
            if track in tracks
        }
        excluded_tracks = self._find_excluded_tracks(ignored_tracks, policy)
        self._release_excluded_tracks(time_s, excluded_tracks, policy)
        if self.is_suppressed:
            return None

        candidates = [track for track in visible_tracks if track not in excluded_tracks]
        locked_track = self.get_locked_track(time_s, policy)
        if self.picked_track and self.picked_track in visible_tracks:
            self._set_target(self.picked_track, time_s)
        elif locked_track is None:
            self._acquire_target(time_s, candidates)
        elif locked_track is not self.picked_track and not policy.is_single_instance:
            preferred_track = self._find_preferred_track(
                time_s, locked_track, candidates, policy.strategy
            )
            self._set_target(preferred_track or locked_track, time_s)
        return self.target if self.target in visible_tracks else None

    def _resolve_pending_pick(self, time_s: float, visible_tracks: list[Track]) -> None:
        self._pick_deadline_s = min(self._pick_deadline_s, time_s + self._config.pick_timeout_s)
        point_px = self._pick_point_px
        if point_px is not None and visible_tracks and time_s < self._pick_deadline_s:
            nearest_track = min(
                visible_tracks,
                key=lambda track: math.dist(track.world_detection.error_px, point_px),
            )
            self.pick_track(nearest_track, time_s, self._zone_number)

    def _find_excluded_tracks(
        self, ignored_tracks: Mapping[Track, int], policy: SelectionPolicy
    ) -> set[Track]:
        """Return the ignored tracks, except those that were picked after their zone was created."""
        return {
            track
            for track, zone_number in ignored_tracks.items()
            if zone_number > self._zone_number
            or not (track is self.picked_track or policy.is_single_instance)
        }

    def _release_excluded_tracks(
        self, time_s: float, excluded_tracks: set[Track], policy: SelectionPolicy
    ) -> None:
        """Deselect an excluded target: after `zone_crossing_timeout_s` if it has moved, and
        otherwise at once. A single-instance target is suppressed instead."""
        self.is_suppressed = False
        if self.target is None or self.target not in excluded_tracks:
            self._last_outside_zones_s = time_s
        else:
            has_moved = self.target.motion_classifier.has_moved
            timeout_s = self._config.zone_crossing_timeout_s if has_moved else 0.0
            if time_s - self._last_outside_zones_s > timeout_s:
                if policy.is_single_instance:
                    self.is_suppressed = True
                else:
                    self.target = None
        if self.picked_track in excluded_tracks and self.picked_track is not self.target:
            self.picked_track = None

    def _acquire_target(self, time_s: float, candidates: list[Track]) -> None:
        if not candidates:
            return
        best_track = max(candidates, key=self._get_priority)
        if best_track is not self.target:
            self._previous_target = self.target
        self._set_target(best_track, time_s)

    def _get_priority(self, track: Track) -> tuple[bool, bool, float]:
        """Return a sort key: the current target first, then moving tracks, then the largest."""
        return track is self.target, track.motion_classifier.has_moved, track.size_px

    def _find_preferred_track(
        self, time_s: float, target: Track, candidates: list[Track], strategy: str
    ) -> Track | None:
        """Return the confirmed candidate that should replace the locked `target`, if any."""
        other_tracks = [track for track in candidates if track.is_confirmed and track is not target]
        if strategy == "glance":
            return self._find_round_robin_track(time_s, target, other_tracks)
        moving_tracks = [track for track in other_tracks if track.motion_classifier.has_moved]
        if not target.motion_classifier.has_moved:
            previous_target = self._previous_target
            if previous_target in other_tracks:
                self._previous_target = None
                return previous_target
            if moving_tracks and self._is_stationary(time_s, target):
                return max(moving_tracks, key=self._get_priority)
        if strategy == "newest":
            if moving_tracks or target.motion_classifier.has_moved:
                other_tracks = moving_tracks
            newer_tracks = [track for track in other_tracks if track.created_s > target.created_s]
            return max(newer_tracks, key=lambda track: track.created_s, default=None)
        return None

    def _find_round_robin_track(
        self, time_s: float, target: Track, other_tracks: list[Track]
    ) -> Track | None:
        """Return the least recently selected track, moving or not, once the interval has passed."""
        config = self._config
        if time_s - self._selection_times_s[target] <= config.round_robin_interval_s:
            return None
        return min(
            (
                track
                for track in other_tracks
                if time_s - track.created_s > config.min_observation_s
            ),
            key=lambda track: self._selection_times_s.get(track, -math.inf),
            default=None,
        )

    def _is_stationary(self, time_s: float, track: Track) -> bool:
        return (
            time_s - track.created_s > self._config.min_observation_s
            and track.motion_classifier.motion_score < self._config.max_stationary_score
        )

    def _set_target(self, track: Track, time_s: float) -> None:
        if track is not self.target or track not in self._selection_times_s:
            self.target = track
            self._selection_times_s[track] = time_s


def is_any_track_present(time_s: float, tracks: Sequence[Track]) -> bool:
    """Return the debounced presence, which ignores a false positive or a dropped frame."""
    config = get_config(TargetSelectorConfig)
    return any(
        track.last_detected_s - track.created_s > config.min_presence_duration_s
        and time_s - track.last_detected_s < config.presence_timeout_s
        for track in tracks
    )
