"""Combine the tests of the model into one status.

At low texture only the target gives evidence, and a fast target looks like a stalled joint for a
moment. So a status other than `VALID` is only a reason to stop and identify the plant again.
"""

import math
from enum import Enum, auto

import numpy as np

from headctl.estimation.monitor.base_motion import BaseMotionDetector
from headctl.estimation.monitor.config import MonitorConfig
from headctl.estimation.monitor.gain_test import GainTest
from headctl.estimation.monitor.joint_response import JointResponseMonitor
from headctl.estimation.monitor.pose_sample import PoseSample
from headctl.estimation.monitor.settled_move_test import SettledMoveTest
from headctl.estimation.pose import Pose
from headctl.learning.plant_model import PlantModel
from headctl.observation import Observation
from headctl.tuning import get_config
from headctl.types import Array, Pair


class ModelStatus(Enum):
    VALID = auto()
    STALLED = auto()  # no response on one joint: an obstruction, or a failed servo
    NO_RESPONSE = auto()  # none on either: no power, or frozen video
    CHANGED = auto()  # rotated, mirrored, scaled or delayed


class ModelMonitor:
    def __init__(
        self,
        pose: Pose,
        px_per_deg: Array,
        verified_until_s: float = -math.inf,
        is_dynamic_scene: bool = False,
        has_fixed_base: bool = False,
    ) -> None:
        config = get_config(MonitorConfig)
        self._config = config
        self.status = ModelStatus.VALID
        self.stalled_directions = (0.0, 0.0)  # for each joint, the side that it cannot reach
        self._px_per_deg: Pair = tuple(px_per_deg.tolist())
        sample = PoseSample.from_pose(pose, self._px_per_deg)
        self._last_valid_deg = sample.modelled_deg
        self.base_motion = BaseMotionDetector(sample, self._px_per_deg, has_fixed_base, config)
        self._joint_monitors = [
            JointResponseMonitor(axis, sample, self._px_per_deg[axis], config) for axis in range(2)
        ]
        self._gain_test = GainTest(verified_until_s, is_dynamic_scene, config)
        self._settled_move_test = SettledMoveTest(sample, config)
        self._previous_pose = sample
        self._was_low_texture = False
        self._had_gain_error = False

    @property
    def last_response_deg(self) -> Array:
        pan, tilt = self._joint_monitors
        return np.array((pan.reached_deg, tilt.reached_deg))

    @property
    def last_valid_deg(self) -> Array:
        """The joint angles at which the motion last matched the model."""
        return np.array(self._last_valid_deg)

    def update(
        self,
        pose: Pose,
        step_deg: Array | None,
        observation: Observation,
        is_low_texture: bool,
        plant_model: PlantModel,
    ) -> None:
        """Run every test, and set `status`. `step_deg` leads to the target, if that is visible."""
        config = self._config
        sample = PoseSample.from_pose(pose, self._px_per_deg)
        dt_s = min(sample.time_s - self._previous_pose.time_s, config.time_constant_s)
        pan_scale, tilt_scale = self._px_per_deg
        pan_servo, tilt_servo = plant_model.joints
        lost_motion_px = max(
            pan_servo.lost_motion_deg * pan_scale, tilt_servo.lost_motion_deg * tilt_scale
        )
        max_error_px = config.on_target_px + lost_motion_px / 2

        self.base_motion.update(sample, dt_s, lost_motion_px)
        is_on_target = True
        for axis, joint in enumerate(self._joint_monitors):
            error_deg = None if step_deg is None else step_deg.item(axis)
            self._update_joint(axis, sample, error_deg, observation, is_low_texture, plant_model)
            if error_deg is None or abs(error_deg * self._px_per_deg[axis]) > max_error_px:
                is_on_target = False
            elif not observation.is_duplicate_frame:
                # On a rotating base, a camera that stays on target correctly shows no motion.
                joint.clear_overdue_timer()
        has_gain_error = self._confirm_gain_error(sample, dt_s, lost_motion_px)
        self._previous_pose = sample
        self._was_low_texture = is_low_texture

        pan, tilt = self._joint_monitors
        is_overdue = pan.get_overdue_s(sample.time_s) > 0, tilt.get_overdue_s(sample.time_s) > 0
        self.stalled_directions = (
            pan.get_stalled_direction(sample),
            tilt.get_stalled_direction(sample),
        )
        is_stalled = any(self.stalled_directions)
        self.status = ModelStatus.VALID
        if is_stalled:
            if observation.is_duplicate_frame or (all(is_overdue) and not is_low_texture):
                self.status = ModelStatus.NO_RESPONSE
            else:
                self.status = ModelStatus.STALLED
        elif has_gain_error and not is_on_target and not any(is_overdue):
            self.status = ModelStatus.CHANGED
        if is_on_target or is_stalled:
            self._last_valid_deg = pan.reached_deg, tilt.reached_deg

    def confirm_manual_change(self, is_manual: bool, settled_s: float) -> bool:
        """Call after each update. Return True if a manual move has shown another mounting."""
        if not is_manual:
            self._settled_move_test.reset(self._previous_pose)
            return False
        has_gain_alarm = self.status is ModelStatus.CHANGED
        return self._settled_move_test.update(self._previous_pose, has_gain_alarm, settled_s)

    def _update_joint(
        self,
        axis: int,
        pose: PoseSample,
        step_deg: float | None,
        observation: Observation,
        is_low_texture: bool,
        plant_model: PlantModel,
    ) -> None:
        config = self._config
        joint = self._joint_monitors[axis]
        rotation_px = (
            abs(pose.modelled_deg[axis] - self._previous_pose.modelled_deg[axis])
            * self._px_per_deg[axis]
        )
        # Even at low texture a frame shows camera motion now and then, which is a response.
        has_moved = (
            is_low_texture
            and min(rotation_px, observation.displacement_px) > config.min_response_px
        )
        if has_moved or is_low_texture != self._was_low_texture:
            joint.reset(pose, is_low_texture)
        if not is_low_texture:
            tolerance_deg = config.lost_motion_margin_deg + plant_model.joints[axis].lost_motion_deg
            if observation.is_duplicate_frame:
                tolerance_deg /= config.duplicate_frame_sensitivity
            joint.update_from_camera_motion(
                pose, self._previous_pose, tolerance_deg, self.base_motion.mean_offset_deg[axis]
            )
        elif step_deg is not None:
            joint.update_from_target(pose, step_deg, plant_model.settling_time_s)

    def _confirm_gain_error(self, pose: PoseSample, dt_s: float, lost_motion_px: float) -> bool:
        """Return True if the gain test fails on two consecutive frames with camera motion."""
        has_gain_error = self._gain_test.update(pose, self._previous_pose, dt_s, lost_motion_px)
        if not pose.has_camera_motion:
            return False
        is_confirmed = has_gain_error and self._had_gain_error
        self._had_gain_error = has_gain_error
        return is_confirmed
