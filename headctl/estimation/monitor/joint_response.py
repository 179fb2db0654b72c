"""Detect a joint that is commanded to move, and does not."""

import math
from dataclasses import dataclass

from headctl.estimation.monitor.config import MonitorConfig
from headctl.estimation.monitor.pose_sample import PoseSample


@dataclass
class _LastResponse:
    """The angles when the joint was last observed to follow its command."""

    modelled_deg: float
    measured_deg: float
    cross_axis_deg: float = 0.0  # the other joint's measured move since then
    overdue_since_s: float = math.inf


class JointResponseMonitor:
    """For one joint. Its evidence is the camera's motion, or at low texture, the target's error."""

    def __init__(
        self, axis: int, pose: PoseSample, px_per_deg: float, config: MonitorConfig
    ) -> None:
        self.reached_deg = pose.modelled_deg[axis]  # at its last response
        self._last_response = _LastResponse(pose.modelled_deg[axis], pose.measured_deg[axis])
        self._axis = axis
        self._px_per_deg = px_per_deg
        self._config = config

    def get_overdue_s(self, time_s: float) -> float:
        """Return for how long a response has been due; negative if none is."""
        return time_s - self._last_response.overdue_since_s

    def get_stalled_direction(self, pose: PoseSample) -> float:
        """Return the side that the joint cannot reach, −1 or 1, or 0 if it has not stalled."""
        if self.get_overdue_s(pose.time_s) > self._config.response_timeout_s:
            shortfall_deg = pose.modelled_deg[self._axis] - self.reached_deg
            return math.copysign(1.0, shortfall_deg) if shortfall_deg else 0.0
        return 0.0

    def clear_overdue_timer(self) -> None:
        self._last_response.overdue_since_s = math.inf

    def reset(self, pose: PoseSample, is_low_texture: bool) -> None:
        measured_deg = 0.0 if is_low_texture else pose.measured_deg[self._axis]
        self._last_response = _LastResponse(pose.modelled_deg[self._axis], measured_deg)

    def update_from_camera_motion(
        self,
        pose: PoseSample,
        previous_pose: PoseSample,
        tolerance_deg: float,
        mean_offset_deg: float,
    ) -> None:
        """Test the measured rotation, allowing `tolerance_deg` of the command to be lost motion."""
        config = self._config
        axis = self._axis
        response = self._last_response
        modelled_deg = pose.modelled_deg[axis]
        measured_deg = pose.measured_deg[axis]
        other_axis = 1 - axis
        response.cross_axis_deg += (
            pose.measured_deg[other_axis] - previous_pose.measured_deg[other_axis]
        )
        if not pose.has_camera_motion:
            # The orientation came from the model, so this frame is no evidence.
            response.measured_deg += measured_deg - previous_pose.measured_deg[axis]
            response.modelled_deg += modelled_deg - previous_pose.modelled_deg[axis]
            response.overdue_since_s += pose.time_s - previous_pose.time_s
            return

        min_response_deg = config.min_response_px / self._px_per_deg
        expected_deg = abs(modelled_deg - response.modelled_deg)
        margin_deg = config.cross_axis_fraction * min(
            expected_deg, config.max_expected_rotation_deg
        )
        cross_axis_deg = min(abs(response.cross_axis_deg), config.max_cross_axis_deg)
        tolerance_deg += config.cross_axis_fraction * cross_axis_deg
        if abs(measured_deg - response.measured_deg) > min_response_deg + margin_deg:
            self._last_response = _LastResponse(modelled_deg, measured_deg)
            self.reached_deg = measured_deg - mean_offset_deg
        elif expected_deg > config.due_response_ratio * min_response_deg + tolerance_deg:
            response.overdue_since_s = min(response.overdue_since_s, pose.time_s)

    def update_from_target(self, pose: PoseSample, step_deg: float, settling_s: float) -> None:
        """Count as a response an error `step_deg` that is small, shrinks or changes sign.

        Here `measured_deg` holds the largest `step_deg` since the last response.
        """
        config = self._config
        response = self._last_response
        modelled_deg = pose.modelled_deg[self._axis]
        small_error_deg = config.small_error_ratio * config.min_response_px / self._px_per_deg
        peak_error_deg = abs(response.measured_deg)
        threshold_deg = max(config.error_decay_fraction * peak_error_deg, small_error_deg)
        if step_deg * response.measured_deg < 0 or abs(step_deg) < threshold_deg:
            self._last_response = _LastResponse(modelled_deg, step_deg)
            self.reached_deg = modelled_deg
            return
        if abs(step_deg) > peak_error_deg:
            response.measured_deg = step_deg
        due_rotation_deg = config.due_error_ratio * abs(step_deg) + config.due_error_margin_deg
        if abs(modelled_deg - response.modelled_deg) > due_rotation_deg:
            response.overdue_since_s = min(response.overdue_since_s, pose.time_s + settling_s)
