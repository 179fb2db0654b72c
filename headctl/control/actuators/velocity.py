"""A PTZ camera, which takes a speed step for each of pan, tilt and zoom."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from headctl.control.actuators.base import Activity, Actuator
from headctl.control.actuators.exploration import select_explorable_steps, select_single_step
from headctl.control.actuators.frame_watchdog import FrameWatchdog
from headctl.control.actuators.step_planner import select_speed_step
from headctl.control.actuators.velocity_limiter import VelocityLimiter
from headctl.control.actuators.zoom_controller import ZoomController
from headctl.control.limits import SLOW_DEG_S, Limiter
from headctl.control.messages import Action, Mode, SpeedSteps
from headctl.control.planner import HORIZON_S
from headctl.control.states.base import ControlContext, ReferenceTrajectory, Setpoint
from headctl.control.trainer import Trainer
from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.ptz.calibration import INITIAL_PROBE_FRACTION
from headctl.estimation.ptz.joint_estimator import VelocityJointEstimator
from headctl.learning.speed_table import NOMINAL_RATE_DEG_S
from headctl.observation import Observation
from headctl.tuning import get_config
from headctl.types import Array, Pair

# By identification attempt: a low step may not move the camera.
PROBE_FRACTIONS = (INITIAL_PROBE_FRACTION, 0.6, 0.0)
MAX_UNKNOWN_SCALE = 4.0  # true degrees in one nominal degree, until the scale is identified
DEFAULT_PX_PER_DEG = 10.0  # until the scale is identified
DETECTION_LAG_S = 0.25  # beyond the delay, until a wrong rate is detected


@dataclass(frozen=True)
class VelocityActuatorConfig:
    # Beyond the target's own speed; any faster, and the image blurs.
    max_image_speed_px_s: float = 600.0
    tolerance_px: float = 1.5  # within which a setpoint counts as reached
    idle_tolerance_deg: float = 0.15  # the same with no target, so that the camera does not hunt
    effort_px: float = 0.5  # a change of step costs as much as this error
    effort_px_per_s: float = 3.0  # and this much more for each second of delay, in pursuit


class VelocityActuator(Actuator):
    joints: VelocityJointEstimator

    def __init__(
        self,
        limiter: Limiter,
        trainer: Trainer,
        camera: CameraPoseEstimator,
        step_counts: SpeedSteps,
    ) -> None:
        super().__init__(limiter)
        self.joints = VelocityJointEstimator(trainer, camera, step_counts[:2], limiter.setpoint_deg)
        self._calibration = self.joints.calibration
        self._odometry = self.joints.reckoning.odometry
        self._trainer = trainer
        self._velocity_limiter = VelocityLimiter()
        self._watchdog = FrameWatchdog()
        self._zoom_controller = ZoomController(step_counts[2])
        self._setpoint = Setpoint()
        self._reference_deg: Array | None = None
        self._config = get_config(VelocityActuatorConfig)

    @property
    def pose_deg(self) -> Array:
        return self.joints.commanded_deg + self._calibration.report_offset_deg

    def begin_step(
        self,
        now_s: float,
        observation: Observation | None,
        is_frame_frozen: bool,
        activity: Activity,
    ) -> bool:
        self._setpoint = Setpoint()
        self._reference_deg = None
        if observation:
            self._watchdog.update(now_s, observation, is_frame_frozen)
        self.joints.advance_time(now_s)
        self._calibration.is_checking_model = activity.is_checking_model
        if self._calibration.zoom_check and self._calibration.zoom_check.is_rejected:
            self._reject_saved_zoom()
        if self.joints.detect_override(now_s) and not activity.is_passive:
            return True
        if self._calibration.correct_scale(now_s) or (observation and self.joints.has_zoomed):
            self._trainer.discard_samples()
        return False

    def apply_setpoint(self, setpoint: Setpoint, now_s: float, dt_s: float) -> None:
        self._setpoint = setpoint
        self.limiter.update_setpoint(now_s, setpoint.angles_deg, setpoint.is_slow)

    def follow_trajectory(
        self, trajectory: ReferenceTrajectory, bounds_deg: Array, context: ControlContext
    ) -> None:
        self._reference_deg = self.shape_reference(trajectory, bounds_deg, context.settings.style)
        self.apply_setpoint(Setpoint(self._reference_deg[0]), context.now_s, context.dt_s)

    def finish_step(
        self, create_context: Callable[[], ControlContext], activity: Activity
    ) -> Action:
        context = create_context()
        pan_step = tilt_step = zoom_step = 0
        is_observing_override = context.now_s <= self.joints.override_detector.paused_until_s
        if activity.is_passive:
            self._synchronise_setpoint()
        elif self._watchdog.is_video_live(context.now_s) and not is_observing_override:
            pan_deg, tilt_deg = self.pose_deg.tolist()
            pan_step = self._select_speed_step(0, pan_deg, context, activity)
            tilt_step = self._select_speed_step(1, tilt_deg, context, activity)
            is_framing = context.is_model_valid and activity.mode is not Mode.MANUAL
            zoom_rate = self.joints.zoom_estimator.log_zoom_rate if self.joints.has_zoomed else 0.0
            zoom_step = self._zoom_controller.select_zoom_step(
                context.now_s,
                context.estimate,
                zoom_rate=zoom_rate,
                size=context.settings.size if is_framing else None,
            )
        self.joints.reckoning.add_command(pan_step, tilt_step, context.estimate.frame_period_s)
        self.joints.zoom_estimator.is_zoom_commanded = bool(zoom_step)
        pose_deg = tuple(self.joints.commanded_deg.tolist()) if pan_step or tilt_step else None
        return Action(pose_deg, speed_steps=(pan_step, tilt_step, zoom_step))

    def _select_speed_step(
        self, axis: int, position_deg: float, context: ControlContext, activity: Activity
    ) -> int:
        config = self._config
        estimate = context.estimate
        px_per_deg = estimate.px_per_deg.item(axis) if estimate.model else DEFAULT_PX_PER_DEG
        if self._reference_deg is None:
            error_deg = self.limiter.setpoint_deg[axis] - estimate.commanded_deg[axis]
            effort_px = config.effort_px
            tolerance_deg = max(
                config.tolerance_px / px_per_deg,
                config.idle_tolerance_deg if activity.mode is Mode.IDLE else 0.0,
            )
            has_arrived = self._setpoint.angles_deg is None or abs(error_deg) < tolerance_deg
            if has_arrived and not self._odometry.speed_steps[axis]:
                return 0
            errors_deg = np.full(len(HORIZON_S), error_deg)
        else:
            errors_deg = self._reference_deg[:, axis] - estimate.commanded_deg[axis]
            effort_px = config.effort_px + config.effort_px_per_s * estimate.plant_model.delay_s
        return select_speed_step(
            table=self._odometry.speed_tables[axis],
            is_allowed=self._select_allowed_speed_steps(
                axis, position_deg, context, activity, errors_deg.tolist(), px_per_deg
            ),
            previous_step=self._odometry.speed_steps[axis],
            errors_deg=errors_deg,
            joint=estimate.plant_model.joints[axis],
            dt_s=min(max(estimate.frame_period_s, 0.02), 0.1),
            effort_deg=effort_px / px_per_deg,
        )

    def _select_allowed_speed_steps(
        self,
        axis: int,
        position_deg: float,
        context: ControlContext,
        activity: Activity,
        errors_deg: list[float],
        px_per_deg: float,
    ) -> NDArray[np.bool]:
        estimate = context.estimate
        calibration = self._calibration
        table = self._odometry.speed_tables[axis]
        delay_s = estimate.plant_model.delay_s
        probe_step = calibration.probe_steps[axis]
        max_speed_deg_s = context.settings.top_speed_deg_s
        log_rate_stds = table.log_rate_stds
        if estimate.model:
            reference_speed_deg_s = (max(errors_deg) - min(errors_deg)) / HORIZON_S.item(-1)
            blur_limit_deg_s = (
                self._config.max_image_speed_px_s / px_per_deg + reference_speed_deg_s
            )
            max_speed_deg_s = min(
                max_speed_deg_s,
                blur_limit_deg_s,
                SLOW_DEG_S if self._setpoint.is_slow else math.inf,
            )

        if not estimate.model:  # the probe step defines the nominal degree, so its rate is exact
            is_candidate = select_single_step(table, probe_step)
            log_rate_stds = np.zeros_like(log_rate_stds)
        elif calibration.is_measuring_zoom and activity.is_identifying:
            is_candidate = select_single_step(table, calibration.select_zoom_probe_step(axis))
        else:
            is_candidate = select_explorable_steps(
                table,
                probe_step,
                errors_deg,
                px_per_deg,
                delay_s + DETECTION_LAG_S,
                calibration.is_checking_model,
            )

        since_s = context.now_s - delay_s - DETECTION_LAG_S
        travel = self._odometry.compute_travel(axis, since_s, context.now_s)
        return self._velocity_limiter.select_safe_steps(
            is_candidate=is_candidate,
            rates_deg_s=table.rates_deg_s,
            log_rate_stds=log_rate_stds,
            max_speed_deg_s=max_speed_deg_s,
            position_deg=position_deg,
            limits_deg=context.limits_deg[:, axis],
            unconfirmed_travel_deg=travel.distance_deg,
            travel_uncertainty_deg=travel.uncertainty_deg,
            stalled_direction=estimate.stalled_directions[axis] if context.is_model_valid else 0.0,
        )

    def restrict_context(self, context: ControlContext) -> ControlContext:
        calibration = self._calibration
        if calibration.zoom_check and calibration.is_measuring_zoom:
            rates_deg_s = [
                table.rates_deg_s[calibration.select_zoom_probe_step(axis)]
                for axis, table in enumerate(self._odometry.speed_tables)
            ]
            narrowed_deg = self._narrow_limits_deg(context, calibration.zoom_check.start_deg)
            return replace(
                context,
                limits_deg=np.where(
                    self.joints.reckoning.report_signs, context.limits_deg, narrowed_deg
                ),
                max_speed_deg_s=min(context.max_speed_deg_s, *rates_deg_s),
            )
        if context.estimate.model:
            return context
        narrowed_deg = self._narrow_limits_deg(context, calibration.start_deg)
        return replace(context, limits_deg=narrowed_deg, max_speed_deg_s=NOMINAL_RATE_DEG_S)

    def _narrow_limits_deg(self, context: ControlContext, start_deg: Array) -> Array:
        """Return limits that hold at a scale of `MAX_UNKNOWN_SCALE` about `start_deg`."""
        start_deg = self.limiter.clip_pose(start_deg)
        return start_deg + (context.limits_deg - start_deg) / MAX_UNKNOWN_SCALE

    def advance_time(self, now_s: float) -> None:
        self.joints.advance_time(now_s)

    def handle_position_report(self, now_s: float, pose_deg: Pair) -> None:
        self.joints.add_position_report(now_s, pose_deg)

    def handle_model_load(self) -> None:
        self._calibration.is_checking_model = False  # so that the new model gets a zoom check

    def handle_model_check(self, is_first_recovery: bool) -> None:
        if check := self._calibration.zoom_check:
            self._reject_saved_zoom()
            if not is_first_recovery:
                check.recovery_pose_deg = None

    def handle_identification_retry(self, failed_attempt_count: int) -> None:
        self._calibration.set_probe_fraction(
            PROBE_FRACTIONS[failed_attempt_count % len(PROBE_FRACTIONS)]
        )

    def handle_model_validation(self, is_first_model: bool) -> None:
        if self._calibration.zoom_check or is_first_model:  # the size of a degree changes
            self._calibration.recalibrate_zoom()
            self._synchronise_setpoint()

    def _reject_saved_zoom(self) -> None:
        if not self._calibration.is_measuring_zoom:
            self._calibration.reject_saved_zoom()
            self._synchronise_setpoint()
            self._trainer.invalidate_model()

    def _synchronise_setpoint(self) -> None:
        self.limiter.setpoint_deg = self.joints.commanded_deg
