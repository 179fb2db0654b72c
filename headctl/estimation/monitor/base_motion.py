"""Detect camera motion that the joints do not explain, as on a robot that turns."""

from headctl.estimation.monitor.config import MonitorConfig
from headctl.estimation.monitor.pose_sample import PoseSample
from headctl.types import Pair


class BaseMotionDetector:
    """Compares the power of the high-passed offset (measured minus modelled angles) with that of
    the high-passed joint angles."""

    def __init__(
        self, pose: PoseSample, px_per_deg: Pair, has_fixed_base: bool, config: MonitorConfig
    ) -> None:
        self.is_drifting = False  # the offset has just changed by more than the lost motion
        self.is_moving = False  # it keeps changing: the base rotates, or features are on a person
        self.moving_duration_s = 0.0  # a leaky integral of `is_moving`
        self._mean_offset_px = pose.measured_px - pose.modelled_px
        self._mean_joints_px = pose.modelled_px
        self._offset_power = 0.0
        self._joint_power = 0.0
        self._px_per_deg = px_per_deg
        self._has_fixed_base = has_fixed_base
        self._config = config

    @property
    def mean_offset_deg(self) -> Pair:
        pan_scale, tilt_scale = self._px_per_deg
        return self._mean_offset_px.real / pan_scale, self._mean_offset_px.imag / tilt_scale

    def update(self, pose: PoseSample, dt_s: float, lost_motion_px: float) -> None:
        config = self._config
        offset_deviation_px = pose.measured_px - pose.modelled_px - self._mean_offset_px
        joint_deviation_px = pose.modelled_px - self._mean_joints_px
        mean_weight = dt_s / config.base_time_constant_s
        self._mean_offset_px += mean_weight * offset_deviation_px
        self._mean_joints_px += mean_weight * joint_deviation_px

        offset_square = 0.0 if self._has_fixed_base else abs(offset_deviation_px) ** 2
        power_weight = dt_s / config.time_constant_s
        self._offset_power += power_weight * (offset_square - self._offset_power)
        self._joint_power += power_weight * (abs(joint_deviation_px) ** 2 - self._joint_power)

        min_power = (lost_motion_px + config.drift_margin_px) ** 2
        self.is_drifting = offset_square > min_power
        self.is_moving = (
            self._offset_power > min_power + config.base_motion_fraction**2 * self._joint_power
        )
        indicator = 1.0 if self.is_moving else 0.0
        leak = self.moving_duration_s / config.base_history_s
        self.moving_duration_s += dt_s * (indicator - leak)
