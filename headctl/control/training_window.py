"""The latest frames, in the forms that identification and the neural gas take."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headctl.estimation.camera_pose import MIN_MOTION_FRACTION
from headctl.estimation.estimator import Estimator
from headctl.estimation.monitor.model_monitor import ModelStatus
from headctl.estimation.pose import Pose
from headctl.estimation.target_estimator import TargetMeasurement
from headctl.learning.identification_data import IdentificationData
from headctl.learning.model import HeadModel
from headctl.learning.neural_gas.samples import FrameHistory
from headctl.observation import Observation
from headctl.tuning import get_config
from headctl.types import Array

MISSING_PX = np.full(2, math.nan)
MISSING_FLOW_PX = ((math.nan, math.nan),) * 6
REFERENCE_POINTS_PX = 100 * np.array([(1.0, 0.0), (0.0, 1.0)])  # two distances fix both axes


@dataclass(frozen=True)
class TrainingWindowConfig:
    window_s: float = 8.0  # of the frames in a fit
    min_frame_count: int = 40  # with no more, the window grows to `max_window_s`
    max_window_s: float = 12.0  # at a low frame rate
    settling_s: float = 0.65  # of commands before the window, beyond the delay


class _Frame(NamedTuple):
    pose: Pose
    observation: Observation
    target: TargetMeasurement | None
    is_usable: bool  # the model was valid, and the base at rest


class TrainingWindow:
    def __init__(self) -> None:
        self._frames: deque[_Frame] = deque()

    @property
    def duration_s(self) -> float:
        return self._frames[-1].pose.time_s - self._frames[0].pose.time_s if self._frames else 0.0

    def add_frame(self, estimator: Estimator) -> None:
        config = get_config(TrainingWindowConfig)
        estimate = estimator.get_estimate()
        frames = self._frames
        is_usable = (
            estimate.model_status is ModelStatus.VALID
            and not estimator.monitor.base_motion.is_moving
        )
        frames.append(_Frame(estimate.pose, estimate.observation, estimate.target, is_usable))
        while self.duration_s > (
            config.window_s if len(frames) > config.min_frame_count else config.max_window_s
        ):
            frames.popleft()

    def create_gas_samples(self, estimator: Estimator, since_s: float) -> FrameHistory:
        poses, observations, _, is_usable = zip(*self._frames, strict=True)
        motions = [observation.camera_motion for observation in observations]
        geometry = estimator.camera.geometry
        return FrameHistory(
            np.array([pose.time_s for pose in poses]),
            np.array(
                [motion.coefficients_px if motion else MISSING_FLOW_PX for motion in motions], float
            ),
            np.array([motion.std_px if motion else 0.0 for motion in motions]),
            np.array(is_usable),
            geometry.aim_px,
            geometry.edges_px,
            since_s - estimator.clock.period_s,
            estimator.joints.get_drift_px(poses[0].time_s),
        )

    def create_identification_data(
        self, estimator: Estimator, valid_model: HeadModel | None, prefers_target: bool
    ) -> IdentificationData:
        """Use the background's motion if enough frames have it, and otherwise the target's."""
        aim_px = estimator.camera.geometry.aim_px
        poses = [frame.pose for frame in self._frames]
        previous = [
            _get_previous_position_px(frame, aim_px, valid_model is not None)
            for frame in self._frames
        ]
        if not prefers_target and np.isfinite(previous).mean() > MIN_MOTION_FRACTION:
            current_px = np.zeros((len(poses), 2))
            reference_points_px = REFERENCE_POINTS_PX
        else:
            targets = [frame.target for frame in self._frames if frame.target]
            current_px = np.array([target.error_px for target in targets]).reshape(-1, 2)
            previous = [
                current_px[index - 1] if target.is_continuous else MISSING_PX
                for index, target in enumerate(targets)
            ]
            poses = [target.pose for target in targets]
            reference_points_px = np.zeros((1, 2))
        previous_px = np.array(previous).reshape(-1, 2)
        previous_px[:1] = math.nan

        max_delay_s = estimator.joints.max_delay_s
        commands = estimator.joints.get_command_history(
            self._frames[0].pose.time_s - max_delay_s - get_config(TrainingWindowConfig).settling_s
        )
        if valid_model:  # the tests of a dead joint have moved nothing
            commands[:, 1:] = np.where(
                valid_model.active_joint_mask, commands[:, 1:], commands[-1, 1:]
            )
        times_s = np.array([pose.time_s for pose in poses])
        poses_deg = np.array([pose.joints_deg for pose in poses] or [MISSING_PX])
        return IdentificationData(
            commands, times_s, poses_deg, previous_px, current_px, reference_points_px, max_delay_s
        )


def _get_previous_position_px(frame: _Frame, aim_px: Array, is_model_valid: bool) -> Array:
    """Return where the background point at the aim point was, one frame earlier.

    With no valid model, a plain image shift is accepted too.
    """
    if is_model_valid:
        position_px = frame.pose.previous_aim_point_px
        return MISSING_PX if position_px is None else position_px
    if motion := frame.observation.camera_motion:
        return motion.compute_previous_points_px(aim_px) - aim_px
    return -np.array(frame.observation.global_shift_px or MISSING_PX)
