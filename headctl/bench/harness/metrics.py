"""Tracking metrics, computed from the simulator's ground truth in simulated or real time."""

import math

import numpy as np

from headctl.types import Array, Pair
from sim.head import SimFrame, SimHead

# The columns of the ground truth, which has one row for each frame.
TIME_COLUMN = 0
OFFSET_COLUMNS = slice(1, 3)  # the target's x and y from the image centre, px
POSE_COLUMNS = slice(3, 5)  # the camera's true pan and tilt, degrees
JERK_SAMPLE_INTERVAL_S = 0.1


class GroundTruthRecorder:
    """The base class of every rig: records the ground truth, and computes metrics from it.

    The error is the target's true distance from the aim point, whether or not it is in view.
    """

    def __init__(self, head: SimHead) -> None:
        self.head = head
        self.ground_truth: list[tuple[float, ...]] = []
        self.scored_target_index = 0  # into `head.targets`

    def record_frame(self, frame: SimFrame) -> None:
        target = self.head.targets[self.scored_target_index]
        offset_px = self.head.compute_offset_px(target, frame)
        self.ground_truth.append((frame.time_s, *offset_px, *frame.pose_deg))

    def compute_errors_px(
        self, start_s: float = 0.0, end_s: float = math.inf, aim_px: Pair = (0, 0)
    ) -> Array:
        """Return the error in each frame. `aim_px` is relative to the image centre."""
        rows = select_time_range(self.ground_truth, start_s, end_s)
        return np.asarray(np.hypot(*(rows[:, OFFSET_COLUMNS] - aim_px).T))

    def compute_rms_error_px(self, start_s: float = 0.0, end_s: float = math.inf) -> float:
        rows = select_time_range(self.ground_truth, start_s, end_s)
        return _compute_rms_norm(rows[:, OFFSET_COLUMNS])

    def compute_rms_jerk_deg_s3(self, start_s: float = 0.0, end_s: float = math.inf) -> float:
        """Return the RMS jerk of the camera's true pose."""
        rows = select_time_range(self.ground_truth, start_s, end_s)
        return _compute_rms_norm(compute_jerks_deg_s3(rows[:, TIME_COLUMN], rows[:, POSE_COLUMNS]))

    def compute_pose_travel_rate_deg_s(self, start_s: float, end_s: float) -> float:
        """Return the path length of the camera's true pose, per second."""
        rows = select_time_range(self.ground_truth, start_s, end_s)
        return compute_travel_deg(rows[:, POSE_COLUMNS]) / (end_s - start_s)

    def compute_max_angle_deg(self) -> float:
        """Return the largest magnitude of the true pan or tilt."""
        return float(np.abs(select_time_range(self.ground_truth, 0)[:, POSE_COLUMNS]).max())

    def count_lost_frames(self) -> int:
        """Return the number of frames in which the target is outside the image."""
        optics = self.head.spec.optics
        return sum(not optics.is_in_frame((x_px, y_px)) for _, x_px, y_px, *_ in self.ground_truth)

    def find_off_target_intervals_s(self, tolerance_px: float, start_s: float = 0.0) -> Array:
        """Return rows (start, end) of the intervals in which the error exceeds `tolerance_px`.

        Times are relative to `start_s`. An interval that includes the last frame ends at infinity.
        """
        rows = select_time_range(self.ground_truth, start_s)
        is_off_target = np.hypot(*rows[:, OFFSET_COLUMNS].T) > tolerance_px
        edge_indices = np.flatnonzero(np.diff(is_off_target, prepend=False, append=False))
        times_s = np.append(rows[:, TIME_COLUMN], math.inf)
        return np.asarray(times_s[edge_indices].reshape(-1, 2) - start_s)

    def compute_settling_time_s(self, tolerance_px: float, start_s: float = 0.0) -> float:
        """Return the time from `start_s` until the error stays within `tolerance_px`.

        The result is infinite if the error exceeds `tolerance_px` in the last frame.
        """
        return get_settling_time_s(self.find_off_target_intervals_s(tolerance_px, start_s))


def get_settling_time_s(off_target_intervals_s: Array) -> float:
    """Return the end of the last interval, or 0 if there is none."""
    return float(off_target_intervals_s.max(initial=0))


def select_time_range(
    rows: list[tuple[float, ...]], start_s: float, end_s: float = math.inf
) -> Array:
    """Return, as an array, the rows whose first column is in [`start_s`, `end_s`)."""
    table = np.array(rows[:])  # a copy, since a real-time rig appends from another thread
    times_s = table[:, TIME_COLUMN]
    return np.asarray(table[(times_s >= start_s) & (times_s < end_s)])


def compute_travel_deg(setpoints_deg: Array) -> float:
    """Return the length of the path through `setpoints_deg`, of shape time × channel."""
    return float(np.hypot(*np.diff(setpoints_deg, axis=0).T).sum())


def compute_jerks_deg_s3(times_s: Array, poses_deg: Array) -> Array:
    """Return third differences along axis 0, after resampling at `JERK_SAMPLE_INTERVAL_S`."""
    sample_times_s = np.arange(times_s[0], times_s[-1], JERK_SAMPLE_INTERVAL_S)
    positions = np.interp(sample_times_s, times_s, np.arange(len(times_s)))
    indices = np.minimum(positions.astype(int), len(times_s) - 2)
    changes_deg = poses_deg[indices + 1] - poses_deg[indices]
    resampled_deg = poses_deg[indices] + (changes_deg.T * (positions - indices)).T
    return np.asarray(np.diff(resampled_deg, 3, axis=0) / JERK_SAMPLE_INTERVAL_S**3, float)


def _compute_rms_norm(vectors: Array) -> float:
    return math.sqrt(np.square(vectors).sum(axis=1).mean())
