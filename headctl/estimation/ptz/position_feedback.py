"""A PTZ camera's position reports.

They locate its limits and its home position, and give the size of its degrees. They are never used
to score what is learned.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from headctl.tuning import get_config
from headctl.types import Array, Pair

EPSILON = 1e-9  # avoids a division by zero if a joint has not moved


@dataclass(frozen=True)
class PositionFeedbackConfig:
    sample_window_s: float = 8.0  # of the reports and frames that are compared
    min_sample_count: int = 10  # of each
    lag_step_s: float = 0.02  # of the search for the lag of frames behind reports
    max_frame_lead_s: float = 0.1  # that search also covers frames that are ahead by this much
    min_correlation: float = 0.985  # with the measured orientation, for reports to be usable
    min_range_counts: float = 8.0  # the range of the reports, in units of their resolution


class PositionFeedback:
    def __init__(self) -> None:
        self.resolution_deg = [math.inf, math.inf]  # the smallest nonzero change so far
        # Both hold rows of (time, pan, tilt).
        self._reports: deque[tuple[float, float, float]] = deque()
        self._frame_orientations: deque[tuple[float, ...]] = deque()
        self._config = get_config(PositionFeedbackConfig)

    def add_report(self, time_s: float, pose_deg: Pair) -> Pair:
        """Record a report, and return the rotation since the previous one."""
        previous_deg = self._reports[-1][1:] if self._reports else pose_deg
        rotation_deg = pose_deg[0] - previous_deg[0], pose_deg[1] - previous_deg[1]
        for axis, change_deg in enumerate(rotation_deg):
            if 0 < abs(change_deg) < self.resolution_deg[axis]:
                self.resolution_deg[axis] = abs(change_deg)
        self._reports.append((time_s, *pose_deg))
        while self._reports[0][0] < time_s - self._config.sample_window_s:
            self._reports.popleft()
        return rotation_deg

    def add_frame(self, time_s: float, orientation_deg: Array) -> None:
        self._frame_orientations.append((time_s, *orientation_deg.tolist()))
        while self._frame_orientations[0][0] < time_s - self._config.sample_window_s:
            self._frame_orientations.popleft()

    def clear_frames(self) -> None:
        self._frame_orientations.clear()

    def estimate_scales(
        self, max_lag_s: float, orientation_to_deg: Array, min_travel_deg: Array | float = 0.0
    ) -> Array:
        """Return each joint's reported degrees per model degree, by regression at the best lag.

        A frame may lag a report by up to `max_lag_s`. The 2×2 `orientation_to_deg` converts the
        frames' orientations to model degrees. A scale is 0 if the joint has not moved by
        `min_travel_deg`, or if its reports do not correlate with the image, as when they are
        constant.
        """
        config = self._config
        if min(len(self._reports), len(self._frame_orientations)) < config.min_sample_count:
            return np.zeros(2)
        report_times_s, *reports_deg = np.array(self._reports).T
        frames = np.array(self._frame_orientations)
        lags_s = np.arange(-config.max_frame_lead_s, max_lag_s, config.lag_step_s)
        sample_times_s = frames[:, 0] - lags_s[:, None]

        measured_deg = orientation_to_deg @ frames[:, 1:].T
        min_ranges_deg = config.min_range_counts * np.array(self.resolution_deg) + min_travel_deg
        scales = np.zeros(2)
        for axis in range(2):
            reported_deg = np.interp(sample_times_s, report_times_s, reports_deg[axis])
            scales[axis] = self._regress(reported_deg, measured_deg[axis], min_ranges_deg[axis])
        return scales

    def _regress(self, reported_deg: Array, measured_deg: Array, min_range_deg: float) -> float:
        """Return one joint's scale at the best lag, or 0. `reported_deg` is lag × frame."""
        reported_deg = reported_deg - reported_deg.mean(axis=1, keepdims=True)
        measured_deg = measured_deg - measured_deg.mean()
        cross_products = reported_deg @ measured_deg
        measured_square = measured_deg @ measured_deg + EPSILON
        reported_squares = np.square(reported_deg).sum(axis=1)
        correlations = abs(cross_products) / np.sqrt(measured_square * reported_squares + EPSILON)
        lag_index = correlations.argmax()
        is_correlated = correlations[lag_index] > self._config.min_correlation
        if is_correlated and np.ptp(reported_deg[lag_index]) > min_range_deg:
            return float(cross_products[lag_index] / measured_square)
        return 0.0
