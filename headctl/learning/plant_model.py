"""The plant model: from setpoints to the joint angles that the frames show.

Each joint is a trapezoidal motion profile, a second-order servo with a dead band, and backlash, in
series. One pure delay applies to both. There is no closed form, so the fit and the planner simulate
each candidate.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from headctl.types import Array
from headctl_jit import Matrix, MutableVector, Tensor3, Vector, compile_kernel, share_with_kernels

SIMULATION_STEP_S = 0.0125
WARM_UP_S = 2.8  # an older command has no effect on a frame
STATE_SIZE = 5
ANGLE_ROWS = (0, 2, 4)  # of a state


@dataclass(frozen=True)
class ServoParameters:
    natural_frequency_rad_s: float = 30.0
    damping_ratio: float = 0.7
    max_speed_deg_s: float = 200.0
    max_acceleration_deg_s2: float = 4000.0
    dead_band_deg: float = 0.15  # full width
    backlash_deg: float = 0.4  # full width

    @property
    def lag_s(self) -> float:
        """The steady-state lag behind a slow ramp input: 2ζ/ω."""
        return 2 * self.damping_ratio / self.natural_frequency_rad_s

    @property
    def lost_motion_deg(self) -> float:
        return self.dead_band_deg + self.backlash_deg


@dataclass(frozen=True)
class PlantModel:
    delay_s: float = 0.15  # from a command to the arrival of the first frame that shows it
    joints: tuple[ServoParameters, ServoParameters] = (ServoParameters(), ServoParameters())

    @cached_property
    def parameter_table(self) -> Array:
        """The fields of `ServoParameters` × joint."""
        return np.array([list(vars(joint).values()) for joint in self.joints], dtype=float).T

    @cached_property
    def lost_motion_deg(self) -> Array:
        return np.array([joint.lost_motion_deg for joint in self.joints])

    def compute_move_duration_s(self, move_deg: Array | float) -> float:
        """Return the time from commanding `move_deg` until the frames show both joints at rest."""
        frequency, damping, max_speed, max_acceleration, *_ = self.parameter_table
        distance_deg = np.abs(move_deg)
        profile_s = np.maximum(
            distance_deg / max_speed, 2 * np.sqrt(distance_deg / max_acceleration)
        )
        # Three time constants: 1/ζω if the servo is underdamped, and 2ζ/ω if it is overdamped.
        settling_s = np.maximum(3 / damping, 6 * damping) / frequency
        return self.delay_s + float((profile_s + settling_s).max())

    @cached_property
    def settling_time_s(self) -> float:
        return self.compute_move_duration_s(1.0)


def create_rest_state(pose_deg: Array) -> Array:
    """Return the state of `simulate_servos` for joints at rest at `pose_deg`.

    A state has five rows: the profile's angle and velocity, the motor's angle and velocity, and the
    shaft's angle. Velocities are in degrees per simulation step.
    """
    state = np.zeros((STATE_SIZE, len(pose_deg)))
    state[ANGLE_ROWS, :] = pose_deg
    return state


@share_with_kernels
def _advance_profile(
    error: float, velocity: float, speed_limit: float, acceleration: float
) -> float:
    """Return a trapezoidal profile's next velocity. Units are degrees and simulation steps."""
    speed = abs(error)
    if speed > acceleration:  # too far to stop in one step
        speed = math.sqrt(acceleration**2 / 4 + 2 * acceleration * speed) - acceleration / 2
    requested_velocity = math.copysign(min(speed, speed_limit), error)
    return min(max(requested_velocity, velocity - acceleration), velocity + acceleration)


@compile_kernel
def simulate_servo(
    parameters: Vector, state: Vector, setpoints_deg: Vector, shaft_angles_deg: MutableVector
) -> tuple[float, float, float, float, float]:
    """Write the shaft's angle after each setpoint to `shaft_angles_deg`. Return the final state.

    Each setpoint lasts for `SIMULATION_STEP_S`. `parameters` has the fields of `ServoParameters`.
    """
    frequency, damping, max_speed, max_acceleration, dead_band, backlash = parameters
    profile, profile_velocity, motor, motor_velocity, shaft = state

    # From here on, the units are degrees and simulation steps.
    speed_limit = max_speed * SIMULATION_STEP_S
    acceleration = max_acceleration * SIMULATION_STEP_S**2
    # The central-difference form of θ'' + 2ζωθ' = ω² · error.
    step_damping = damping * frequency * SIMULATION_STEP_S
    velocity_decay = (1 - step_damping) / (1 + step_damping)
    error_gain = (frequency * SIMULATION_STEP_S) ** 2 / (1 + step_damping)

    for step in range(len(setpoints_deg)):
        servo_error = profile - motor
        profile_velocity = _advance_profile(
            setpoints_deg[step] - profile, profile_velocity, speed_limit, acceleration
        )
        profile += profile_velocity

        active_error = servo_error - min(max(servo_error, -dead_band / 2), dead_band / 2)
        motor_velocity = velocity_decay * motor_velocity + error_gain * active_error
        motor += motor_velocity

        shaft = min(max(shaft, motor - backlash / 2), motor + backlash / 2)
        shaft_angles_deg[step] = shaft
    return profile, profile_velocity, motor, motor_velocity, shaft


def simulate_servos(
    parameter_table: Array, state: Array, setpoints_deg: Array
) -> tuple[Array, Array]:
    """Run `simulate_servo` on each column. Return the shaft angles, and the final state."""
    angles_deg = np.empty_like(setpoints_deg)
    final_states = [
        simulate_servo(
            parameter_table[:, joint],
            state[:, joint],
            setpoints_deg[:, joint],
            angles_deg[:, joint],
        )
        for joint in range(setpoints_deg.shape[1])
    ]
    return angles_deg, np.array(final_states).T


@compile_kernel
def compute_mean_setpoints_deg(commands: Matrix, start_s: float, step_count: int) -> Array:
    """Return the mean setpoint in each simulation step from `start_s`: step × joint.

    `commands` has rows of (time, pan, tilt), with a zero-order hold. The first row also applies
    before its time.
    """
    setpoints_deg = np.empty((step_count, 2))
    row = 0  # the command in force
    for step in range(step_count):
        end_s = start_s + (step + 1) * SIMULATION_STEP_S
        pan_deg = commands[row, 1]
        tilt_deg = commands[row, 2]
        while row + 1 < len(commands) and commands[row + 1, 0] < end_s:
            row += 1
            remaining_fraction = min((end_s - commands[row, 0]) / SIMULATION_STEP_S, 1.0)
            pan_deg += remaining_fraction * (commands[row, 1] - commands[row - 1, 1])
            tilt_deg += remaining_fraction * (commands[row, 2] - commands[row - 1, 2])
        setpoints_deg[step, 0] = pan_deg
        setpoints_deg[step, 1] = tilt_deg
    return setpoints_deg


@share_with_kernels
def _are_equal(first: Array, second: Array) -> bool:
    for index in range(len(first)):  # noqa: SIM110 (Numba has no generator expressions)
        if first[index] != second[index]:
            return False
    return True


@compile_kernel
def _sample_delayed_angles_deg(
    setpoints_deg: Matrix, frame_steps: Vector, delays_s: Vector, parameter_tables: Tensor3
) -> Array:
    """Simulate each plant model from rest, and interpolate it at each frame: model × joint × frame.

    `frame_steps` are the frames' times, in simulation steps from the end of the first step.
    """
    last_step = len(setpoints_deg) - 1
    step_angles_deg = np.empty(len(setpoints_deg))
    rest_state = np.zeros(STATE_SIZE)
    angles_deg = np.empty((len(delays_s), 2, len(frame_steps)))
    for joint in range(2):
        for row in ANGLE_ROWS:
            rest_state[row] = setpoints_deg[0, joint]
        for model in range(len(delays_s)):
            parameters = parameter_tables[:, joint, model]
            if model == 0 or not _are_equal(parameters, parameter_tables[:, joint, model - 1]):
                simulate_servo(parameters, rest_state, setpoints_deg[:, joint], step_angles_deg)
            delay_steps = delays_s[model] / SIMULATION_STEP_S
            for frame in range(len(frame_steps)):
                step = min(max(frame_steps[frame] - delay_steps, 0.0), last_step)
                earlier_deg = step_angles_deg[int(step)]
                later_deg = step_angles_deg[min(int(step) + 1, last_step)]
                fraction = step - int(step)
                angles_deg[model, joint, frame] = earlier_deg + fraction * (later_deg - earlier_deg)
    return angles_deg


class CommandPlayback:
    """A command history, resampled for any plant model. The joints start at the first setpoint."""

    def __init__(self, commands: Array, frame_times_s: Array) -> None:
        start_s = frame_times_s[0] - WARM_UP_S
        step_count = math.ceil((frame_times_s[-1] - start_s) / SIMULATION_STEP_S) + 1
        setpoints_deg = compute_mean_setpoints_deg(commands, start_s, step_count)
        # The steps before the first change of setpoint need no simulation.
        has_changed = (abs(setpoints_deg - setpoints_deg[0]) > 1e-9).any(axis=1)
        first_index = max(int(has_changed.argmax()) - 1, 0)
        self.setpoints_deg = setpoints_deg[first_index:]
        self._frame_steps = (frame_times_s - start_s) / SIMULATION_STEP_S - (first_index + 1)

    def compute_delayed_angles_deg(self, delays_s: Array | float, parameter_tables: Array) -> Array:
        """Return the joint angles that the frames show: plant model × joint × frame.

        `parameter_tables` is field × joint, with a last axis if there are several plant models.
        Consecutive models share the simulation of a joint whose parameters are the same.
        """
        return _sample_delayed_angles_deg(
            self.setpoints_deg,
            self._frame_steps,
            np.array(delays_s, dtype=float, ndmin=1),
            np.atleast_3d(parameter_tables),
        )
