"""The dynamics of a servo, its gears and its camera bracket. Angles are true degrees.

The kernels advance a batch of servos, so that many gains of a baseline controller can be simulated
at once. `state` and `parameters` have one row for each quantity and one column for each servo.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from headctl_jit import annotate_array, compile_kernel, share_with_kernels

MAX_INTEGRATION_STEP_S = 0.003  # well under the period of the bracket's resonance
MIN_INTEGRATION_STEP_S = 1e-7
RESONANCE_DAMPING_RATIO = 0.1  # an estimate, for a printed or pressed bracket
NO_STOPS_DEG = (-math.inf, math.inf)

# Quantity × servo. Contiguous rows let the compiler vectorise the loops over servos.
Batch = Annotated[
    NDArray[np.float64], annotate_array(np.float64, 2, is_mutable=True).copy(layout="C")
]

# The rows of `state`, in degrees and degrees per second.
STATE_ROW_COUNT = 8
(
    SETPOINT,  # an angle, or a velocity for a velocity motor
    PROFILE_ANGLE,  # the setpoint after the firmware's velocity profile
    PROFILE_VELOCITY,
    MOTOR_ANGLE,
    MOTOR_VELOCITY,
    SHAFT_ANGLE,  # after the backlash
    CAMERA_ANGLE,  # after the bracket
    CAMERA_VELOCITY,
) = range(STATE_ROW_COUNT)

# The rows of `parameters`, with their fields of `ServoSpec`. A field that is None is stored as 0.
PARAMETER_FIELDS = (
    "frequency_rad_s",
    "damping_ratio",
    "time_constant_s",
    "max_speed_deg_s",
    "max_acceleration_deg_s2",
    "dead_band_deg",
    "backlash_deg",
    "profile_acceleration_deg_s2",
    "resonance_hz",
)
(
    FREQUENCY,
    DAMPING_RATIO,
    TIME_CONSTANT,
    MAX_SPEED,
    MAX_ACCELERATION,
    DEAD_BAND,
    BACKLASH,
    PROFILE_ACCELERATION,
    RESONANCE,
) = range(len(PARAMETER_FIELDS))


@dataclass(frozen=True)
class ServoSpec:
    """A second-order position loop, or a first-order lag if `time_constant_s` is given."""

    frequency_rad_s: float = 0.0  # the natural frequency of the second-order loop
    damping_ratio: float = 0.0
    max_speed_deg_s: float = math.inf
    max_acceleration_deg_s2: float = math.inf  # at the torque limit; a first-order lag has none
    dead_band_deg: float = 0.0  # full width, as data sheets give it
    backlash_deg: float = 0.0  # full width
    profile_acceleration_deg_s2: float | None = None  # of the firmware's velocity profile
    resolution_deg: float | None = None  # of the setpoint
    command_period_s: float = 0.0  # between updates of the setpoint
    resonance_hz: float | None = None  # of a flexible bracket
    scale: float = 1.0  # true degrees per nominal degree; negative when reversed
    time_constant_s: float | None = None

    @property
    def lag_s(self) -> float:
        """The time by which the position loop trails a setpoint of constant velocity."""
        return self.time_constant_s or 2 * self.damping_ratio / self.frequency_rad_s


@share_with_kernels
def clip_magnitude(value: float, bound: float) -> float:
    """Clip `value` to ±`bound`."""
    value = bound if value > bound else value
    return -bound if value < -bound else value


@compile_kernel
def advance_profiles(state: Batch, parameters: Batch, dt_s: float) -> None:
    """Advance the trapezoidal velocity profiles. With no profile, copy the setpoints."""
    if parameters[PROFILE_ACCELERATION, 0] == 0:
        for servo in range(state.shape[1]):
            state[PROFILE_ANGLE, servo] = state[SETPOINT, servo]
        return
    step_rate_hz = 1 / dt_s
    for servo in range(state.shape[1]):
        acceleration_deg_s2 = parameters[PROFILE_ACCELERATION, servo]
        max_change_deg_s = acceleration_deg_s2 * dt_s
        error_deg = state[SETPOINT, servo] - state[PROFILE_ANGLE, servo]
        # The highest speed from which the profile can still stop at the setpoint.
        braking_speed_deg_s = (
            math.sqrt(max_change_deg_s**2 + 2 * acceleration_deg_s2 * abs(error_deg))
            - max_change_deg_s
        )
        requested_deg_s = clip_magnitude(error_deg * step_rate_hz, braking_speed_deg_s)
        requested_deg_s = clip_magnitude(requested_deg_s, parameters[MAX_SPEED, servo])
        velocity_deg_s = state[PROFILE_VELOCITY, servo]
        velocity_deg_s += clip_magnitude(requested_deg_s - velocity_deg_s, max_change_deg_s)
        state[PROFILE_VELOCITY, servo] = velocity_deg_s
        state[PROFILE_ANGLE, servo] += velocity_deg_s * dt_s


@share_with_kernels
def _apply_dead_band(error_deg: float, dead_band_deg: float) -> float:
    return error_deg if abs(error_deg) > dead_band_deg / 2 else 0.0


@share_with_kernels
def _drive_second_order_motors(state: Batch, parameters: Batch, dt_s: float) -> None:
    """Update the velocities of damped position loops, with acceleration and speed limits."""
    for servo in range(state.shape[1]):
        frequency_rad_s = parameters[FREQUENCY, servo]
        damping = 2 * parameters[DAMPING_RATIO, servo] * frequency_rad_s * dt_s
        error_deg = state[PROFILE_ANGLE, servo] - state[MOTOR_ANGLE, servo]
        error_deg = _apply_dead_band(error_deg, parameters[DEAD_BAND, servo])
        velocity_deg_s = state[MOTOR_VELOCITY, servo]
        drive_deg_s = frequency_rad_s**2 * dt_s * error_deg
        change_deg_s = (drive_deg_s - damping * velocity_deg_s) / (1 + damping / 2)
        velocity_deg_s += clip_magnitude(change_deg_s, parameters[MAX_ACCELERATION, servo] * dt_s)
        state[MOTOR_VELOCITY, servo] = clip_magnitude(velocity_deg_s, parameters[MAX_SPEED, servo])


@share_with_kernels
def _drive_first_order_motors(state: Batch, parameters: Batch, dt_s: float) -> None:
    """Set each velocity to error ÷ time constant, by the trapezoidal rule, with a speed limit."""
    for servo in range(state.shape[1]):
        error_deg = state[PROFILE_ANGLE, servo] - state[MOTOR_ANGLE, servo]
        error_deg = _apply_dead_band(error_deg, parameters[DEAD_BAND, servo])
        velocity_deg_s = error_deg / (parameters[TIME_CONSTANT, servo] + dt_s / 2)
        state[MOTOR_VELOCITY, servo] = clip_magnitude(velocity_deg_s, parameters[MAX_SPEED, servo])


@share_with_kernels
def _drive_velocity_motors(state: Batch, parameters: Batch, dt_s: float) -> None:
    """Move each velocity towards its setpoint, with an acceleration limit."""
    for servo in range(state.shape[1]):
        change_deg_s = state[SETPOINT, servo] - state[MOTOR_VELOCITY, servo]
        max_change_deg_s = parameters[MAX_ACCELERATION, servo] * dt_s
        state[MOTOR_VELOCITY, servo] += clip_magnitude(change_deg_s, max_change_deg_s)


@share_with_kernels
def _turn_shafts(
    state: Batch, parameters: Batch, stops_deg: tuple[float, float], can_stall: bool, dt_s: float
) -> None:
    """Advance each motor within `stops_deg`, and its shaft through the backlash."""
    low_deg, high_deg = stops_deg
    for servo in range(state.shape[1]):
        velocity_deg_s = state[MOTOR_VELOCITY, servo]
        free_deg = state[MOTOR_ANGLE, servo] + velocity_deg_s * dt_s
        motor_deg = min(max(free_deg, low_deg), high_deg)
        is_stalled = can_stall and motor_deg != free_deg
        gap_deg = state[SHAFT_ANGLE, servo] - motor_deg
        gap_deg = clip_magnitude(gap_deg, parameters[BACKLASH, servo] / 2)
        state[MOTOR_VELOCITY, servo] = 0.0 if is_stalled else velocity_deg_s
        state[MOTOR_ANGLE, servo] = motor_deg
        state[SHAFT_ANGLE, servo] = motor_deg + gap_deg


@share_with_kernels
def _advance_brackets(state: Batch, parameters: Batch, dt_s: float) -> None:
    """Advance each camera as a damped oscillator on its shaft. With no resonance, it is rigid."""
    if parameters[RESONANCE, 0] == 0:
        for servo in range(state.shape[1]):
            state[CAMERA_ANGLE, servo] = state[SHAFT_ANGLE, servo]
        return
    for servo in range(state.shape[1]):
        resonance_rad_s = 2 * math.pi * parameters[RESONANCE, servo]
        deflection_deg = state[SHAFT_ANGLE, servo] - state[CAMERA_ANGLE, servo]
        velocity_deg_s = state[CAMERA_VELOCITY, servo]
        restoring_deg_s = (
            resonance_rad_s * deflection_deg - 2 * RESONANCE_DAMPING_RATIO * velocity_deg_s
        )
        velocity_deg_s += resonance_rad_s * dt_s * restoring_deg_s
        state[CAMERA_VELOCITY, servo] = velocity_deg_s
        state[CAMERA_ANGLE, servo] += velocity_deg_s * dt_s


@compile_kernel
def integrate_servos(
    state: Batch,
    parameters: Batch,
    stops_deg: tuple[float, float],
    has_velocity_setpoint: bool,
    step_count: int,
    dt_s: float,
) -> None:
    """Take `step_count` semi-implicit Euler steps of `dt_s`.

    The servos of a batch differ in their parameters' values, and not in which of them are None.
    """
    for _ in range(step_count):
        advance_profiles(state, parameters, dt_s)
        if has_velocity_setpoint:
            _drive_velocity_motors(state, parameters, dt_s)
        elif parameters[TIME_CONSTANT, 0] > 0:
            _drive_first_order_motors(state, parameters, dt_s)
        else:
            _drive_second_order_motors(state, parameters, dt_s)
        _turn_shafts(state, parameters, stops_deg, not has_velocity_setpoint, dt_s)
        _advance_brackets(state, parameters, dt_s)


class Servo:
    """A position loop, followed by backlash and a resonant bracket.

    With a `shape`, this is a batch: angles are arrays of that shape, and the fields of `spec`
    broadcast to it. A subclass replaces the dynamics by overriding `integrate_steps`.
    """

    has_velocity_setpoint = False

    def __init__(self, spec: ServoSpec, shape: tuple[int, ...] = ()) -> None:
        self.spec = spec
        self.is_powered = True
        self.stops_deg: tuple[float, float] | None = None  # end stops or an obstruction
        self.time_s = 0.0
        self.shape = shape
        self.state = np.zeros((STATE_ROW_COUNT, math.prod(shape)))
        self.parameters = np.zeros((len(PARAMETER_FIELDS), math.prod(shape)))
        for row, name in enumerate(PARAMETER_FIELDS):
            if (value := getattr(spec, name)) is not None:
                self.parameters[row] = np.broadcast_to(value, shape).ravel()
        self._pending_commands: deque[tuple[float, Any]] = deque()  # time, setpoint

    @property
    def motor_deg(self) -> float:
        """The angle before the backlash, of the first servo if this is a batch."""
        return self.state.item(MOTOR_ANGLE, 0)

    def queue_command(self, arrival_s: float, nominal_deg: Any) -> None:
        """Queue a setpoint. It is quantised, and applies from the next command period."""
        spec = self.spec
        if spec.resolution_deg is not None:
            nominal_deg = np.floor(nominal_deg / spec.resolution_deg + 0.5) * spec.resolution_deg
        effective_s = arrival_s
        if spec.command_period_s:
            effective_s = arrival_s + -arrival_s % spec.command_period_s
        setpoint = nominal_deg * spec.scale
        self._pending_commands.append((effective_s, setpoint.ravel() if self.shape else setpoint))

    def advance_to(self, time_s: float) -> Any:
        """Integrate up to `time_s`, and return the camera's angle in degrees."""
        while self._pending_commands and self._pending_commands[0][0] <= time_s:
            effective_s, setpoint = self._pending_commands.popleft()
            self._integrate_until(effective_s)
            self.state[SETPOINT] = setpoint
        self._integrate_until(time_s)
        if self.shape:
            return self.state[CAMERA_ANGLE].reshape(self.shape).copy()
        return self.state.item(CAMERA_ANGLE, 0)

    def _integrate_until(self, end_s: float) -> None:
        duration_s = end_s - self.time_s
        if duration_s > 0:
            self.time_s = end_s
        if duration_s > MIN_INTEGRATION_STEP_S and self.is_powered:
            step_count = math.ceil(duration_s / MAX_INTEGRATION_STEP_S)
            self.integrate_steps(step_count, duration_s / step_count)

    def integrate_steps(self, step_count: int, dt_s: float) -> None:
        """Take `step_count` steps of `dt_s`, which end at `self.time_s`."""
        low_deg, high_deg = self.stops_deg or NO_STOPS_DEG
        stops_deg = float(low_deg), float(high_deg)
        integrate_servos(
            self.state, self.parameters, stops_deg, self.has_velocity_setpoint, step_count, dt_s
        )
