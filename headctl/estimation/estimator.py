"""Turn each observation into one state estimate, for any actuator."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.frame_clock import FrameClock
from headctl.estimation.joint_estimator import JointEstimator
from headctl.estimation.monitor.model_monitor import ModelMonitor
from headctl.estimation.state_estimate import StateEstimate
from headctl.estimation.target_estimator import TargetEstimator, TargetSettings
from headctl.learning.model_events import ModelOwner
from headctl.observation import FramePrediction, Observation
from headctl.tuning import get_config
from headctl.types import Array

FAILED_JOINT_WEIGHT = 1e-9  # near zero, so that a failed joint is not reported as stalled


@dataclass(frozen=True)
class EstimatorConfig:
    # After the modelled end of a move, in case the delay is longer than identified.
    motion_margin_s: float = 0.5
    # How long vision is given a lost target's predicted position to search.
    max_prediction_age_s: float = 2.0


class Estimator:
    """For each observation, in order:

    1. `clock` estimates the frame's time.
    2. `joints` measures any zoom, and gives the joint angles that the frame should show.
    3. `camera` measures the camera's orientation from the background.
    4. `target` associates the detections with tracks, selects one, and predicts its trajectory.
    5. `monitor` tests the measured motion against the model's.
    """

    def __init__(
        self, owner: ModelOwner, camera: CameraPoseEstimator, joints: JointEstimator
    ) -> None:
        self.clock = FrameClock()
        self.camera = camera
        self.joints = joints
        self.target = TargetEstimator(owner, camera, joints)
        self._owner = owner
        self._config = get_config(EstimatorConfig)
        camera.reset_pose(joints.commanded_deg)
        self.reset()

    def reset(self, is_dynamic_scene: bool = False) -> None:
        """Reinitialise every component for the owner's current model."""
        self.joints.reset()
        if model := self._owner.model:
            self.joints.predictor.set_plant_model(model.plant_model)
        self.camera.reset_scale()
        self.camera.reset_pose(self.joints.get_delayed_angles_deg(self.camera.pose.time_s))
        self.monitor = self._create_monitor(is_dynamic_scene)
        self.target.reset()

    def update(self, observation: Observation, settings: TargetSettings) -> None:
        camera = self.camera
        time_s = self.clock.estimate_timestamp_s(observation.frame_index, observation.time_s)
        dt_s = time_s - camera.pose.time_s
        camera.set_observation(observation, settings.aim)
        if not self.joints.has_fixed_lens:
            self._update_zoom(dt_s)
        rotation_deg = self._update_pose(time_s)
        camera.update_texture(dt_s)
        if not self.clock.is_timestamp_reliable:
            return  # the camera motion is integrated, but the remaining steps need a timestamp
        is_moving = time_s < self.joints.predictor.settled_s
        camera.filter_offset(dt_s, is_moving and self.joints.is_velocity_controlled)
        is_base_moving = self.monitor.base_motion.is_moving
        step_deg = self.target.update(settings, rotation_deg, dt_s, is_base_moving)
        if self._owner.model:
            self.monitor.update(
                pose=self.joints.get_monitored_pose(camera.pose),
                step_deg=step_deg,
                observation=observation,
                is_low_texture=camera.is_low_texture,
                plant_model=self.joints.predictor.plant_model,
            )

    def predict_frame(self, index: int, arrival_s: float) -> FramePrediction:
        """Return what frame `index` should show, before vision analyses it."""
        model = self._owner.model
        pose = self.camera.pose
        time_s = self.clock.predict_timestamp_s(index, arrival_s)
        is_moving = time_s < self.joints.predictor.settled_s + self._config.motion_margin_s
        if model is None or not math.isfinite(pose.time_s):
            return FramePrediction(is_head_moving=is_moving)
        joints_deg = self.joints.get_delayed_angles_deg(time_s)
        rotation_deg = joints_deg - pose.joints_deg
        x_px, y_px = model.gas.predict_error_px(rotation_deg, pose.joints_deg).tolist()
        target_px = None
        if self.target.lost_s < self._config.max_prediction_age_s:
            position = self.target.predictor.predict_search_position(time_s)
            target_px = self.camera.project_position(position, joints_deg)
        return FramePrediction(
            target_px=target_px, background_shift_px=(-x_px, -y_px), is_head_moving=is_moving
        )

    def get_estimate(self) -> StateEstimate:
        camera = self.camera
        target = self.target
        monitor = self.monitor
        predictor = self.joints.predictor
        return StateEstimate(
            model=self._owner.model,
            observation=camera.observation,
            geometry=camera.geometry,
            pose=camera.pose,
            transform=camera.transform,
            frame_period_s=self.clock.period_s,
            is_low_texture=camera.is_low_texture,
            plant_model=predictor.plant_model,
            commanded_deg=self.joints.commanded_deg,
            prediction_time_s=predictor.time_s,
            last_command_s=predictor.last_command_s,
            settled_s=predictor.settled_s,
            max_delay_s=self.joints.max_delay_s,
            last_measurement=target.last_measurement,
            lost_s=target.lost_s,
            switched_s=target.switched_s,
            detector_noise_px=target.detector_noise.std_px,
            trajectory=target.predictor,
            rest_position=target.stationary_detector.rest_position,
            model_status=monitor.status,
            stalled_directions=monitor.stalled_directions,
            is_drifting=monitor.base_motion.is_drifting,
            recovery_pose_deg=self.joints.get_recovery_pose_deg(monitor.last_valid_deg),
        )

    def _update_zoom(self, dt_s: float) -> None:
        """Measure any zoom, and rescale every world position by it."""
        factor = self.joints.measure_zoom(dt_s, self.target.measure_size_px())
        if factor != 1 and self._owner.model:
            self.camera.px_per_deg = self.camera.px_per_deg * factor
            self.target.apply_zoom(factor)
            self.monitor = self._create_monitor(is_dynamic_scene=False)

    def _update_pose(self, time_s: float) -> Array:
        """Update the camera's pose. Return the modelled rotation since the previous frame."""
        previous_pose = self.camera.pose
        joints_deg = self.joints.get_delayed_angles_deg(time_s)
        rotation_deg = joints_deg - self.joints.get_delayed_angles_deg(previous_pose.time_s)
        is_base_moving = self.monitor.base_motion.is_moving
        self.camera.update_pose(time_s, joints_deg, rotation_deg, is_base_moving)
        self.joints.observe_motion(previous_pose, rotation_deg)
        return rotation_deg

    def _create_monitor(self, is_dynamic_scene: bool) -> ModelMonitor:
        model = self._owner.model
        weights = np.where(model.active_joint_mask if model else True, 1, FAILED_JOINT_WEIGHT)
        return ModelMonitor(
            pose=self.joints.get_monitored_pose(self.camera.pose),
            px_per_deg=self.camera.px_per_deg * weights,
            verified_until_s=self.joints.predictor.settled_s,
            is_dynamic_scene=is_dynamic_scene,
            has_fixed_base=self.joints.has_fixed_base,
        )
