"""Measure each speed step's rate from the camera's motion in the image."""

from dataclasses import dataclass

from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.pose import Pose
from headctl.estimation.ptz.calibration import PtzCalibration
from headctl.estimation.ptz.dead_reckoning import DeadReckoning
from headctl.learning.model import HeadModel
from headctl.learning.model_events import SpeedSample
from headctl.tuning import get_config


@dataclass(frozen=True)
class SpeedSamplerConfig:
    sample_interval_s: float = 0.2  # the minimum duration of a sample
    sample_noise_px: float = 0.5  # the standard deviation of its measured rotation
    # If new rates change the predicted pose by more than this, the plant model is run again.
    max_prediction_error_px: float = 0.5


class SpeedSampler:
    def __init__(
        self, camera: CameraPoseEstimator, reckoning: DeadReckoning, calibration: PtzCalibration
    ) -> None:
        self._start_pose: Pose | None = None  # of the next sample
        self._camera = camera
        self._reckoning = reckoning
        self._calibration = calibration
        self._config = get_config(SpeedSamplerConfig)

    @property
    def sample_interval_s(self) -> float:
        return self._config.sample_interval_s

    def discard_sample(self) -> None:
        self._start_pose = None

    def update(self, model: HeadModel) -> None:
        """If a sample is complete, update the speed tables and the dead reckoning with it."""
        pose = self._camera.pose
        reckoning = self._reckoning
        odometry = reckoning.odometry
        if self._start_pose is None:
            self._start_pose = pose
        start_pose = self._start_pose
        if pose.time_s - start_pose.time_s < self.sample_interval_s:
            return
        self._start_pose = pose
        command_time_s = pose.time_s - model.plant_model.delay_s
        old_setpoint_deg = odometry.compute_setpoint_deg(command_time_s)
        for axis in range(2):
            if axis != model.dead_joint:
                self._send_sample(model, axis, start_pose, pose)
        if self._calibration.zoom_check and self._calibration.zoom_check.is_confirmed:
            self._calibration.zoom_check = None

        # Commands that no frame shows yet will run at the new rates too.
        correction_deg = old_setpoint_deg - odometry.compute_setpoint_deg(command_time_s)
        if (
            abs(correction_deg * self._camera.px_per_deg).max()
            > self._config.max_prediction_error_px
        ):
            old_angles_deg = reckoning.get_delayed_angles_deg(pose.time_s)
            odometry.setpoint_deg = odometry.setpoint_deg + correction_deg
            reckoning.rebuild_predictor(model.plant_model)
            new_angles_deg = reckoning.get_delayed_angles_deg(pose.time_s)
            reckoning.origin_deg = reckoning.origin_deg + old_angles_deg - new_angles_deg

    def _send_sample(self, model: HeadModel, axis: int, start_pose: Pose, end_pose: Pose) -> None:
        joint = model.plant_model.joints[axis]
        rotation_deg = (
            end_pose.measured_orientation_deg[axis] - start_pose.measured_orientation_deg[axis]
        )
        speed_deg_s = abs(rotation_deg) / self.sample_interval_s
        acceleration_lag_s = speed_deg_s / (2 * joint.max_acceleration_deg_s2)
        lag_s = model.plant_model.delay_s + joint.lag_s + acceleration_lag_s
        sample = self._reckoning.odometry.measure_sample(
            axis=axis,
            start_s=start_pose.time_s - lag_s,
            end_s=end_pose.time_s - lag_s,
            rotation_deg=rotation_deg,
            noise_deg=self._config.sample_noise_px / self._camera.px_per_deg[axis],
        )
        if sample:
            self._reckoning.send_event(SpeedSample(axis, *sample))
            if self._calibration.zoom_check:
                self._calibration.zoom_check.update(axis, *sample)
