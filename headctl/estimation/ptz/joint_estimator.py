"""Fuse a PTZ camera's dead reckoning with its position reports and with the image."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.joint_estimator import JointEstimator
from headctl.estimation.joint_state_predictor import JointStatePredictor
from headctl.estimation.pose import Pose
from headctl.estimation.ptz.calibration import (
    INITIAL_PROBE_FRACTION,
    PtzCalibration,
    create_prior_tables,
    select_probe_steps,
)
from headctl.estimation.ptz.dead_reckoning import DeadReckoning
from headctl.estimation.ptz.override_detector import OverrideDetector
from headctl.estimation.ptz.speed_sampler import SpeedSampler
from headctl.estimation.ptz.zoom import ZoomEstimator
from headctl.learning.model_events import ModelOwner
from headctl.tuning import get_config
from headctl.types import Array, Pair

REPORT_LAG_SAMPLE_COUNT = 12  # of the commanded trajectory, over the possible lags of a report
REPORT_LAG_FRACTIONS = np.linspace(1, 0, REPORT_LAG_SAMPLE_COUNT)


@dataclass(frozen=True)
class VelocityJointEstimatorConfig:
    min_delay_fraction: float = 0.8  # of the identified delay, before which a command cannot show
    max_zoom_dt_s: float = 1.0  # a longer interval between frames is clipped, to estimate the zoom
    # The drift from the command history, in standard deviations of the rates and of the timing.
    # The latter is inflated, since one timing error is common to many samples.
    drift_rate_error_fraction: float = 0.25
    drift_timing_sigmas: float = 3.0
    # The residual that is hidden from the model monitor, in the same standard deviations.
    tolerance_rate_sigmas: float = 3.5
    tolerance_timing_sigmas: float = 0.5


class VelocityJointEstimator(JointEstimator):
    max_delay_s = 2.1
    has_fixed_base = True
    is_velocity_controlled = True

    def __init__(
        self,
        owner: ModelOwner,
        camera: CameraPoseEstimator,
        step_counts: tuple[int, int],
        start_deg: Array,
    ) -> None:
        probe_steps = select_probe_steps(step_counts, INITIAL_PROBE_FRACTION)
        speed_tables = create_prior_tables(step_counts, probe_steps)
        self.reckoning = DeadReckoning(owner, camera, speed_tables, start_deg)
        self.calibration = PtzCalibration(owner, camera, self.reckoning, step_counts)
        self.zoom_estimator = ZoomEstimator()
        self.has_zoomed = False  # in the latest frame
        self.override_detector = OverrideDetector()
        self._sampler = SpeedSampler(camera, self.reckoning, self.calibration)
        # The modelled angles, plus as much of the residual as the rates' uncertainty explains.
        self._monitored_deg = start_deg
        self._owner = owner
        self._camera = camera
        self._config = get_config(VelocityJointEstimatorConfig)

    @property
    def predictor(self) -> JointStatePredictor:
        return self.reckoning.predictor

    @property
    def commanded_deg(self) -> Array:
        return self.reckoning.commanded_deg

    def get_delayed_angles_deg(self, frame_s: float) -> Array:
        return self.reckoning.get_delayed_angles_deg(frame_s)

    def get_command_history(self, since_s: float) -> Array:
        commands = self.reckoning.odometry.get_command_history(since_s)
        commands[:, 1:] += self.reckoning.origin_deg
        return commands

    def get_drift_px(self, since_s: float) -> float:
        config = self._config
        drifts_px = []
        for axis, px_per_deg in enumerate(self._camera.px_per_deg.tolist()):
            travel = self.reckoning.odometry.compute_travel(axis, since_s, math.inf, sigmas=1.0)
            rate_error_deg = config.drift_rate_error_fraction * travel.uncertainty_deg
            timing_error_deg = config.drift_timing_sigmas * travel.timing_std_deg
            drifts_px.append((rate_error_deg + timing_error_deg) * px_per_deg)
        return math.hypot(*drifts_px)

    def get_monitored_pose(self, pose: Pose) -> Pose:
        return Pose(
            time_s=pose.time_s,
            joints_deg=self._monitored_deg,
            measured_orientation_deg=pose.measured_orientation_deg,
            previous_aim_point_px=pose.previous_aim_point_px,
        )

    def get_reached_deg(self, last_response_deg: Array) -> Array:
        return self._camera.pose.joints_deg

    def get_recovery_pose_deg(self, last_valid_deg: Array) -> Array:
        check = self.calibration.zoom_check
        if check and check.recovery_pose_deg is not None:
            return check.recovery_pose_deg
        return self.commanded_deg

    def reset(self) -> None:
        self.calibration.reset()
        model = self._owner.model
        self.reckoning.rebuild_predictor(model.plant_model if model else self.predictor.plant_model)
        self._monitored_deg = self.get_delayed_angles_deg(self._camera.pose.time_s)
        self._sampler.discard_sample()
        self.override_detector = OverrideDetector()

    def advance_time(self, now_s: float) -> None:
        odometry = self.reckoning.odometry
        check = self.calibration.zoom_check
        self.reckoning.handle_stall(now_s)
        if check and any(odometry.speed_steps):
            check.add_command(odometry.speed_steps, now_s - odometry.time_s)
        odometry.advance_time(now_s)

    def measure_zoom(self, dt_s: float, target_size_px: float) -> float:
        factor = self.zoom_estimator.estimate_zoom_factor(
            min(dt_s, self._config.max_zoom_dt_s), self._camera.observation, target_size_px
        )
        self.has_zoomed = factor != 1
        self.calibration.apply_zoom(factor)
        return factor

    def observe_motion(self, previous_pose: Pose, rotation_deg: Array) -> None:
        """Use the measured rotation to correct the origin, detect an override, and learn rates."""
        calibration = self.calibration
        model = self._owner.model
        pose = self._camera.pose
        measured_deg = pose.measured_orientation_deg - previous_pose.measured_orientation_deg
        self._monitored_deg = self._monitored_deg + rotation_deg
        self._update_calibration(pose, measured_deg)
        if (
            not model
            or calibration.is_checking_model
            or self._camera.observation.is_duplicate_frame
            or pose.previous_aim_point_px is None
        ):
            self._sampler.discard_sample()
            return

        residual_deg = (measured_deg - rotation_deg) * model.active_joint_mask
        self._monitored_deg += [
            self._clip_to_rate_tolerance(
                axis, joint_residual_deg, previous_pose.time_s, pose.time_s
            )
            for axis, joint_residual_deg in enumerate(residual_deg.tolist())
        ]
        if self.reckoning.reporting_joint_count < 2 and not calibration.is_measuring_zoom:
            self.reckoning.shift_origin(residual_deg * (self.reckoning.report_signs == 0))
        if not self.has_zoomed:
            self._add_override_sample(
                pose.time_s, residual_deg.tolist(), measured_deg.tolist(), is_reported=False
            )
        if not calibration.is_measuring_zoom:
            self._sampler.update(model)

    def add_position_report(self, time_s: float, pose_deg: Pair) -> None:
        """Use a position report to correct the origin, and to detect an override."""
        calibration = self.calibration
        check = calibration.zoom_check
        rotation_deg = calibration.position_feedback.add_report(time_s, pose_deg)
        if not (self._owner.model and self.reckoning.reporting_joint_count):
            return
        signs = self.reckoning.report_signs
        residual_deg = self._compute_report_residual_deg(time_s, pose_deg)
        correction_deg = calibration.report_offset_deg + residual_deg
        if check and calibration.is_checking_model:
            check.report_offset_deg = correction_deg
        elif check or any(residual_deg):
            self.reckoning.shift_origin(correction_deg)
            if check:
                check.report_offset_deg = np.zeros(2)
        self._add_override_sample(
            time_s, residual_deg, (signs * rotation_deg).tolist(), is_reported=True
        )

    def detect_override(self, now_s: float) -> bool:
        """Return True, once, if another controller has moved the camera."""
        reckoning = self.reckoning
        self.override_detector.ignore_motion_until(reckoning.stall_visible_until_s)
        min_delay_s = self._config.min_delay_fraction * reckoning.delay_s
        max_delay_s = reckoning.delay_s + reckoning.max_report_lag_s
        return self.override_detector.detect_override(
            now_s=now_s,
            odometry=reckoning.odometry,
            delay_range_s=(min_delay_s, max_delay_s),
            px_per_deg=self._camera.px_per_deg,
            has_reports=reckoning.reporting_joint_count > 0,
        )

    def _update_calibration(self, pose: Pose, measured_deg: Array) -> None:
        """Pass a frame's rotation to the zoom check, and its orientation to the scale estimate."""
        calibration = self.calibration
        if check := calibration.zoom_check:
            if pose.previous_aim_point_px is None:
                check.unmeasured_rotation_deg += measured_deg
            else:
                check.measured_rotation_deg += measured_deg
        if self._camera.is_low_texture or self.has_zoomed:
            calibration.position_feedback.clear_frames()
        else:
            calibration.position_feedback.add_frame(pose.time_s, pose.measured_orientation_deg)

    def _compute_report_residual_deg(self, time_s: float, pose_deg: Pair) -> list[float]:
        """Return how far a report is outside the range of the setpoints that it could reflect.

        That range runs from the latest command back to the one that the image shows. The residual
        is 0 for a joint whose reports are not usable.
        """
        reckoning = self.reckoning
        calibration = self.calibration
        max_lag_s = reckoning.delay_s + reckoning.max_report_lag_s
        times_s = time_s - max_lag_s * REPORT_LAG_FRACTIONS
        setpoints_deg = reckoning.odometry.compute_setpoints_deg(times_s).T.tolist()
        offsets_deg = (reckoning.origin_deg + calibration.report_offset_deg).tolist()
        residual_deg = [0.0, 0.0]
        for axis, table in enumerate(reckoning.odometry.speed_tables):
            if not table.position_feedback_sign:
                continue
            resolution_deg = calibration.position_feedback.resolution_deg[axis]
            margin_deg = resolution_deg / 2 if math.isfinite(resolution_deg) else 0.0
            low_deg = min(setpoints_deg[axis]) - margin_deg
            high_deg = max(setpoints_deg[axis]) + margin_deg
            reported_deg = table.position_feedback_sign * pose_deg[axis] - offsets_deg[axis]
            residual_deg[axis] = reported_deg - min(max(reported_deg, low_deg), high_deg)
        return residual_deg

    def _clip_to_rate_tolerance(
        self, axis: int, residual_deg: float, start_s: float, end_s: float
    ) -> float:
        """Return the part of a residual between two frames that an untried rate could explain."""
        config = self._config
        command_end_s = end_s - self.reckoning.delay_s
        command_duration_s = end_s - start_s + self._sampler.sample_interval_s
        travel = self.reckoning.odometry.compute_travel(
            axis, command_end_s - command_duration_s, command_end_s, config.tolerance_rate_sigmas
        )
        tolerance_deg = (
            travel.uncertainty_deg * (end_s - start_s) / command_duration_s
            + config.tolerance_timing_sigmas * travel.timing_std_deg
        )
        return min(max(residual_deg, -tolerance_deg), tolerance_deg)

    def _add_override_sample(
        self, time_s: float, residual_deg: list[float], rotation_deg: list[float], is_reported: bool
    ) -> None:
        """Give the override detector a sample from the reports, or else from the image.

        A joint has no residual if recent commands at an unverified gain can explain its rotation.
        """
        calibration = self.calibration
        is_zoom_unverified = calibration.zoom_check is not None and not self._camera.is_low_texture
        unexplained_deg = list(residual_deg)
        for axis in range(2):
            is_unverified = is_zoom_unverified or (
                is_reported and calibration.is_scale_unverified[axis]
            )
            if is_unverified and self._was_commanded(axis, rotation_deg[axis], time_s, is_reported):
                unexplained_deg[axis] = 0.0
        detector = self.override_detector
        residuals = detector.report_residuals if is_reported else detector.image_residuals
        residuals.add_sample(time_s, unexplained_deg, rotation_deg)

    def _was_commanded(
        self, axis: int, rotation_deg: float, time_s: float, is_reported: bool
    ) -> bool:
        """Return True if a command that could show at `time_s` has the sign of `rotation_deg`."""
        odometry = self.reckoning.odometry
        delay_s = self.reckoning.delay_s
        start_s = time_s - delay_s - self.reckoning.max_report_lag_s
        end_s = time_s if is_reported else time_s - self._config.min_delay_fraction * delay_s
        durations_s = odometry.list_step_durations_s(axis, start_s, end_s)
        return any(step * rotation_deg >= 0 for step, _ in durations_s)
