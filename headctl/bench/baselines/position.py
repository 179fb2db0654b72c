"""Baseline controllers for servo heads. Each is given the true lens, mounting and servo scales.

A control law works in true degrees, with (pan, tilt) as the last array axis. Leading axes let the
tuner simulate many gain sets at once.
"""

import math
from dataclasses import astuple
from typing import Any, Protocol

import numpy as np

from headctl.control.messages import Action, Request
from headctl.control.settings import FollowSettings
from headctl.control.trainer import Trainer
from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.estimator import Estimator
from headctl.estimation.joint_estimator import PositionJointEstimator
from headctl.learning.model import HeadModel
from headctl.observation import Observation
from headctl.types import Array
from headctl_jit import Matrix, MutableMatrix, Vector, compile_kernel, share_with_kernels
from sim.live import LIMIT_DEG
from sim.mechanics import Servo, ServoSpec, clip_magnitude
from sim.specs import HeadSpec

TARGET_LOST_TIMEOUT_S = 1.0
TILT_FILTER_GAIN = 0.15  # per step, of the low-pass filter that estimates tilt from the setpoint

# The rows of a PID's state, which has one column for each gain set and axis.
PID_STATE_ROW_COUNT = 5
SETPOINT, INTEGRAL, INTEGRAL_VELOCITY, DERIVATIVE, PREVIOUS_ERROR = range(PID_STATE_ROW_COUNT)
# The rows of a Kalman filter's state. Variances are in units of the detector's variance.
FILTER_STATE_ROW_COUNT = 5
POSITION, VELOCITY, POSITION_VAR, COVARIANCE, VELOCITY_VAR = range(FILTER_STATE_ROW_COUNT)


def stack_servo_specs(spec: HeadSpec, shape: tuple[int, ...]) -> ServoSpec:
    """Return one spec for a batch of servos of `shape`, whose last axis is (pan, tilt)."""
    fields: list[Any] = [
        pan if pan == tilt else np.full(shape, (pan, tilt), float)
        for pan, tilt in zip(astuple(spec.pan), astuple(spec.tilt), strict=True)
    ]
    return ServoSpec(*fields)


class ControlLaw(Protocol):
    """`gains` has shape gain × … × axis."""

    # The tuner starts from rows of `initial_gains * loop_delay_s**delay_exponents`.
    initial_gains: Array
    delay_exponents: Array
    detuning_exponents: Array  # 1 for each gain that can destabilise the loop, otherwise 0

    def __init__(self, spec: HeadSpec, gains: Array) -> None: ...

    def step(self, now_s: float, frame_index: int, error_deg: Array | None) -> Array:
        """Return the command. `error_deg` is None if this step has no detection."""


@share_with_kernels
def filter_derivative(
    derivative_deg_s: Any, change_deg: Any, dt_s: float, time_constant_s: Any
) -> Any:
    """Return the low-pass filtered derivative, after the signal changed by `change_deg`."""
    return derivative_deg_s + (change_deg - derivative_deg_s * dt_s) / (dt_s + time_constant_s)


@compile_kernel
def _update_pids(
    state: MutableMatrix, gains: Matrix, errors_deg: Vector, frame_gap_s: float, dt_s: float
) -> None:
    """Update each PID with one error, which is integrated over `dt_s`.

    `frame_gap_s` is the time since the previous error's frame, or 0 if there is none.
    """
    for index in range(state.shape[1]):
        p_gain, i_gain, d_gain = gains[0, index], gains[1, index], gains[2, index]
        second_i_gain, time_constant_s = gains[3, index], gains[4, index]
        error_deg = errors_deg[index]
        if frame_gap_s > 0:
            change_deg = error_deg - state[PREVIOUS_ERROR, index]
            state[DERIVATIVE, index] = filter_derivative(
                state[DERIVATIVE, index], change_deg, frame_gap_s, time_constant_s
            )
        velocity_deg_s = state[INTEGRAL_VELOCITY, index] + second_i_gain * error_deg * dt_s
        if abs(state[SETPOINT, index]) >= LIMIT_DEG:
            velocity_deg_s = 0.0  # anti-windup
        integral_deg = state[INTEGRAL, index] + (i_gain * error_deg + velocity_deg_s) * dt_s
        integral_deg = clip_magnitude(integral_deg, LIMIT_DEG)
        output_deg = p_gain * error_deg + integral_deg + d_gain * state[DERIVATIVE, index]
        state[PREVIOUS_ERROR, index] = error_deg
        state[INTEGRAL_VELOCITY, index] = velocity_deg_s
        state[INTEGRAL, index] = integral_deg
        state[SETPOINT, index] = clip_magnitude(output_deg, LIMIT_DEG)


class Pid:
    """A PID with a second integrator, whose output is the setpoint.

    Gains: P, I, D, the second integrator's, and the derivative filter's time constant. These cover
    both the position form and the incremental form, whose output is a velocity.
    """

    initial_gains = np.array(
        [(0.2, 0.45, 0.01, 0.01, 0.1), (0.4, 0.7, 0.05, 0.05, 0.1), (0.8, 1.1, 0.2, 0.6, 0.05)]
    )
    delay_exponents = np.array((0, -1, 1, -2, 1))
    detuning_exponents = np.array((1, 1, 1, 1, 0))

    def __init__(self, spec: HeadSpec, gains: Array) -> None:
        self._shape = gains.shape[1:]
        self._gains = np.array(gains, float).reshape(len(gains), -1)
        self._frame_period_s = 1 / spec.fps
        self._state = np.zeros((PID_STATE_ROW_COUNT, math.prod(self._shape)))
        self._previous_frame_index = -1
        self._last_measurement_time_s = -math.inf

    def step(self, now_s: float, frame_index: int, error_deg: Array | None) -> Array:
        if error_deg is not None:
            frame_gap_s = 0.0
            if self._previous_frame_index >= 0:
                frame_gap_s = (frame_index - self._previous_frame_index) * self._frame_period_s
            # Frames that arrive in a burst are stale, and must not count for a full period each.
            elapsed_s = now_s - self._last_measurement_time_s
            dt_s = elapsed_s if elapsed_s < self._frame_period_s / 3 else self._frame_period_s
            _update_pids(self._state, self._gains, error_deg.ravel(), frame_gap_s, dt_s)
            self._previous_frame_index = frame_index
            self._last_measurement_time_s = now_s
        return np.array(self._state[SETPOINT].reshape(self._shape))


@compile_kernel
def _update_kalman_filters(
    state: MutableMatrix, process_noises: Vector, measured_deg: Vector, dt_s: float
) -> None:
    """Predict by `dt_s` and correct each constant-velocity filter. Measurements have variance 1."""
    for index in range(state.shape[1]):
        noise = process_noises[index]
        covariance = state[COVARIANCE, index]
        velocity_var = state[VELOCITY_VAR, index]
        position_var = state[POSITION_VAR, index]
        position_var += dt_s * (2 * covariance + dt_s * velocity_var) + noise * dt_s**3 / 3
        covariance += dt_s * velocity_var + noise * dt_s**2 / 2
        velocity_var += noise * dt_s

        predicted_deg = state[POSITION, index] + state[VELOCITY, index] * dt_s
        inverse_innovation_var = 1 / (position_var + 1)
        residual_deg = (measured_deg[index] - predicted_deg) * inverse_innovation_var
        state[POSITION, index] = measured_deg[index] - residual_deg
        state[VELOCITY, index] += covariance * residual_deg
        state[POSITION_VAR, index] = position_var * inverse_innovation_var
        state[COVARIANCE, index] = covariance * inverse_innovation_var
        state[VELOCITY_VAR, index] = velocity_var - covariance**2 * inverse_innovation_var


class SmithPredictor:
    """A Smith predictor with a constant-velocity Kalman filter.

    It is given each frame's true time, and the servos' maximum speed and profile acceleration.
    Gains: the servo model's natural frequency and damping ratio, the Kalman filter's process noise,
    a lead time, and the output filter's time constant.
    """

    initial_gains = np.array(
        [(4.0, 0.6, 0.3, 0.3, 0.02), (2.5, 0.8, 1.5, 0.4, 0.1), (8.0, 0.7, 5.0, 0.2, 0.05)]
    )
    delay_exponents = np.array((-1, 0, -3, 1, 1))
    detuning_exponents = np.array((0, 0, 1, 1, 0))

    MAX_FREQUENCY_RAD_S = 150
    MAX_DAMPING_RATIO = 3
    PROCESS_NOISE_PER_GAIN = 30
    INITIAL_VARIANCE = 1e4
    MAX_EXTRAPOLATION_S = 1.0

    def __init__(self, spec: HeadSpec, gains: Array) -> None:
        self._spec = spec
        frequency_rad_s, damping_ratio, process_noise_gain, lead_s, time_constant_s = gains
        self._process_noises = self.PROCESS_NOISE_PER_GAIN * process_noise_gain.ravel()
        self._lead_s = lead_s
        self._filter_time_constant_s = time_constant_s
        shape = gains.shape[1:]
        true_spec = stack_servo_specs(spec, shape)
        model_spec = ServoSpec(
            frequency_rad_s=frequency_rad_s.clip(max=self.MAX_FREQUENCY_RAD_S),
            damping_ratio=damping_ratio.clip(max=self.MAX_DAMPING_RATIO),
            max_speed_deg_s=true_spec.max_speed_deg_s,
            profile_acceleration_deg_s2=true_spec.profile_acceleration_deg_s2,
        )
        self._servo_model = Servo(model_spec, shape)
        self._setpoint_deg: Array = np.zeros(shape)
        self._filter_state = np.zeros((FILTER_STATE_ROW_COUNT, math.prod(shape)))
        self._filter_state[[POSITION_VAR, VELOCITY_VAR]] = self.INITIAL_VARIANCE
        self._position_deg = self._filter_state[POSITION].reshape(shape)  # a view
        self._velocity_deg_s = self._filter_state[VELOCITY].reshape(shape)  # a view
        self._last_frame_time_s = 0.0
        self._last_step_time_s = 0.0

    def step(self, now_s: float, frame_index: int, error_deg: Array | None) -> Array:
        spec = self._spec
        if error_deg is not None:
            self._update_filter(frame_index / spec.fps, error_deg)
        actuation_delay_s = spec.delay_s - spec.camera_delay_s
        frame_age_s = min(now_s - self._last_frame_time_s, self.MAX_EXTRAPOLATION_S)
        horizon_s = frame_age_s + actuation_delay_s + self._lead_s
        predicted_deg = self._position_deg + self._velocity_deg_s * horizon_s
        change_deg = predicted_deg.clip(-LIMIT_DEG, LIMIT_DEG) - self._setpoint_deg
        dt_s = now_s - self._last_step_time_s
        self._last_step_time_s = now_s
        filter_gain = dt_s / (dt_s + self._filter_time_constant_s)
        self._setpoint_deg = self._setpoint_deg + filter_gain * change_deg
        self._servo_model.queue_command(now_s + actuation_delay_s, self._setpoint_deg)
        return np.asarray(self._setpoint_deg)

    def _update_filter(self, frame_time_s: float, error_deg: Array) -> None:
        measured_deg = error_deg + self._servo_model.advance_to(frame_time_s)
        dt_s = frame_time_s - self._last_frame_time_s
        self._last_frame_time_s = frame_time_s
        _update_kalman_filters(self._filter_state, self._process_noises, measured_deg.ravel(), dt_s)


class BaselineController:
    """Adapts a `ControlLaw` to a rig. When the target is lost, the law restarts from home."""

    def __init__(
        self, spec: HeadSpec, law_class: type[ControlLaw], gains: Array, dead_zone_px: float = 0
    ) -> None:
        self.spec = spec
        self._law_class = law_class
        self._gains = gains
        self._dead_zone_deg = dead_zone_px / spec.optics.px_per_deg
        self._law = law_class(spec, gains)
        self._tilt_deg = 0.0
        self._last_detection_time_s = math.inf

    def step(
        self, now_s: float, observation: Observation | None, requests: list[Request]
    ) -> Action:
        error_deg = None
        if observation and observation.detections:
            self._last_detection_time_s = now_s
            error_deg = self._compute_error_deg(observation)
        elif observation and now_s - self._last_detection_time_s > TARGET_LOST_TIMEOUT_S:
            self._law = self._law_class(self.spec, self._gains)
            self._last_detection_time_s = math.inf
        frame_index = observation.frame_index if observation else 0
        pan_command, tilt_command = self._law.step(now_s, frame_index, error_deg).tolist()
        return self.make_action(pan_command, tilt_command)

    def _compute_error_deg(self, observation: Observation) -> Array:
        """Return the first detection's (pan, tilt) error, less the dead zone."""
        detection = observation.detections[0]
        offset_px = detection.x_px - observation.width / 2, detection.y_px - observation.height / 2
        azimuth_deg, elevation_deg = self.spec.optics.unproject_point(
            offset_px, (0.0, self._tilt_deg)
        )
        errors_deg = azimuth_deg, elevation_deg - self._tilt_deg
        return np.array(
            [error - clip_magnitude(error, self._dead_zone_deg) for error in errors_deg]
        )

    def make_action(self, pan_command: float, tilt_command: float) -> Action:
        """Convert the law's output, in true degrees, to each channel's nominal degrees."""
        spec = self.spec
        self._tilt_deg += TILT_FILTER_GAIN * (tilt_command - self._tilt_deg)
        pan_deg = clip_magnitude(pan_command / spec.pan.scale, LIMIT_DEG)
        tilt_deg = clip_magnitude(tilt_command / spec.tilt.scale, LIMIT_DEG)
        return Action((tilt_deg, pan_deg) if spec.has_swapped_channels else (pan_deg, tilt_deg))


class GasStepController:
    """Commands the pose at capture plus the neural gas's step, with no prediction and no MPC."""

    def __init__(self, head_model: HeadModel) -> None:
        trainer = Trainer(head_model)
        self._estimator = Estimator(
            trainer, CameraPoseEstimator(trainer), PositionJointEstimator(np.zeros(2))
        )
        self.predict_frame = self._estimator.predict_frame

    def step(
        self, now_s: float, observation: Observation | None, requests: list[Request]
    ) -> Action:
        self._estimator.joints.predictor.advance_time(now_s)
        if not observation:
            return Action(None)
        self._estimator.update(observation, FollowSettings(dead_zone_px=0))
        target = self._estimator.get_estimate().target
        if not target:
            return Action(None)
        pan_deg, tilt_deg = np.clip(target.angles_deg, -LIMIT_DEG, LIMIT_DEG).tolist()
        self._estimator.joints.predictor.add_command(now_s, (pan_deg, tilt_deg))
        return Action((pan_deg, tilt_deg))
