"""Detect that another controller, such as a joystick, is moving a PTZ camera.

Our commands override the other controller's, so at first its commands show only as a small residual
from ours. A model error can cause the same residual. So there are two stages: a small residual is a
warning, which pauses our commands, and motion during that pause confirms the override.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from headctl.estimation.ptz.odometry import Odometry
from headctl.scalars import add_pairs
from headctl.tuning import get_config
from headctl.types import Array, Pair

_get_time_s = attrgetter("time_s")


@dataclass(frozen=True)
class OverrideDetectorConfig:
    min_report_residual_deg: float = 1.2  # the threshold for confirmation by position reports
    min_image_residual_px: float = 25.0  # the threshold for confirmation by image motion
    warning_threshold_fraction: float = 0.6  # of those thresholds
    warning_window_s: float = 1.8  # over which residuals are summed for a warning
    confirmation_window_s: float = 0.9  # the same for a confirmation
    # The fractions of the commanded travel that are added to the thresholds. An inverted camera has
    # a residual of twice its travel, which must not confirm an override.
    warning_travel_fraction: float = 0.08
    confirmation_travel_fraction: float = 2.2
    timing_sigmas: float = 2.5  # the margin for the timing of rate changes
    observation_pause_s: float = 0.6  # after a warning, beyond the delay


class _Sums(NamedTuple):
    """One sensor's cumulative sums, before its sample at `time_s`."""

    time_s: float
    residual_deg: Pair
    rotation_deg: Pair


class ResidualWindow:
    """The recent residuals of one sensor: the image, or the position reports."""

    def __init__(self) -> None:
        self._sums: deque[_Sums] = deque()
        self._residual_deg = 0.0, 0.0  # the sums of all samples
        self._rotation_deg = 0.0, 0.0
        self._config = get_config(OverrideDetectorConfig)

    def add_sample(
        self, time_s: float, residual_deg: Sequence[float], rotation_deg: Sequence[float]
    ) -> None:
        """Record a measured `rotation_deg`, of which `residual_deg` was not commanded."""
        self._sums.append(_Sums(time_s, self._residual_deg, self._rotation_deg))
        self._residual_deg = add_pairs(self._residual_deg, residual_deg)
        self._rotation_deg = add_pairs(self._rotation_deg, rotation_deg)
        while self._sums[0].time_s < time_s - self._config.warning_window_s:
            self._sums.popleft()

    def exceeds_tolerance(
        self,
        since_s: float,
        odometry: Odometry,
        delay_range_s: Pair,
        thresholds_deg: Pair,
        is_confirmation: bool,
    ) -> bool:
        """Return True if the residual summed since `since_s` is more than the commands explain.

        `delay_range_s` is the (minimum, maximum) delay from a command to this sensor.
        """
        config = self._config
        first_index = bisect_right(self._sums, since_s, key=_get_time_s)
        if first_index == len(self._sums):
            return False
        first_sums = self._sums[first_index]
        min_delay_s, max_delay_s = delay_range_s
        start_s = first_sums.time_s - max_delay_s
        end_s = self._sums[-1].time_s - min_delay_s
        for axis, threshold_deg in enumerate(thresholds_deg):
            if not is_confirmation:
                threshold_deg *= config.warning_threshold_fraction
            residual_deg = abs(self._residual_deg[axis] - first_sums.residual_deg[axis])
            if residual_deg < threshold_deg:
                continue
            if is_confirmation:
                travel_fraction = config.confirmation_travel_fraction
                # A camera that only fails to move has not been overridden.
                rotation_deg = self._rotation_deg[axis] - first_sums.rotation_deg[axis]
                has_motion = abs(rotation_deg) > threshold_deg
            else:
                travel_fraction = config.warning_travel_fraction
                has_motion = odometry.has_travelled(start_s, end_s)
            travel = odometry.compute_travel(axis, start_s, end_s)
            tolerance_deg = (
                threshold_deg
                + travel_fraction * travel.distance_deg
                + travel.uncertainty_deg
                + config.timing_sigmas * travel.timing_std_deg
            )
            if has_motion and residual_deg > tolerance_deg:
                return True
        return False


class OverrideDetector:
    def __init__(self) -> None:
        self.image_residuals = ResidualWindow()
        self.report_residuals = ResidualWindow()
        self.paused_until_s = -math.inf  # the actuator commands no motion until then
        self._window_start_s = -math.inf
        self._config = get_config(OverrideDetectorConfig)

    def ignore_motion_until(self, time_s: float) -> None:
        """Count no motion that is observed before `time_s`."""
        self._window_start_s = max(self._window_start_s, time_s)

    def detect_override(
        self,
        now_s: float,
        odometry: Odometry,
        delay_range_s: Pair,
        px_per_deg: Array,
        has_reports: bool,
    ) -> bool:
        """Return True, once, when an override is confirmed. At a warning, set `paused_until_s`.

        `delay_range_s` is the (minimum, maximum) delay from a command to the image.
        """
        config = self._config
        _, max_delay_s = delay_range_s
        pan_px_per_deg, tilt_px_per_deg = px_per_deg.tolist()
        image_thresholds_deg = (
            config.min_image_residual_px / pan_px_per_deg,
            config.min_image_residual_px / tilt_px_per_deg,
        )
        image = self.image_residuals, delay_range_s, image_thresholds_deg
        reports = self.report_residuals, (0.0, max_delay_s), (config.min_report_residual_deg,) * 2

        residuals, delays_s, thresholds_deg = reports if has_reports else image
        since_s = max(now_s - config.confirmation_window_s, self._window_start_s)
        if residuals.exceeds_tolerance(
            since_s, odometry, delays_s, thresholds_deg, is_confirmation=True
        ):
            self.paused_until_s = -math.inf
            self._window_start_s = now_s
            return True
        for residuals, delays_s, thresholds_deg in (image, reports):
            if residuals.exceeds_tolerance(
                self._window_start_s, odometry, delays_s, thresholds_deg, is_confirmation=False
            ):
                self._window_start_s = now_s + max_delay_s
                self.paused_until_s = self._window_start_s + config.observation_pause_s
        return False
