"""Baseline controllers for PTZ cameras. Their control laws output velocities."""

import math
from functools import cache

import numpy as np

from headctl.bench.baselines.position import BaselineController, filter_derivative
from headctl.control.messages import Action
from headctl.types import Array
from headctl_jit import Matrix, MutableMatrix, Vector, compile_kernel, share_with_kernels
from sim.ptz import SPEED_STEP_COUNTS, SPEED_TABLES, PtzSpec, get_step_velocity_deg_s
from sim.specs import HeadSpec

# The rows of a PID's state, which has one column for each gain set and axis.
STATE_ROW_COUNT = 4
VELOCITY, INTEGRAL, DERIVATIVE, PREVIOUS_ERROR = range(STATE_ROW_COUNT)


@cache
def _get_speeds_deg_s(table_name: str) -> Array:
    """Return the true speeds, axis × step, from step 0. Steps beyond a table repeat its last."""
    return np.array(
        [
            [get_step_velocity_deg_s(table, step) for step in range(max(SPEED_STEP_COUNTS) + 1)]
            for table in SPEED_TABLES[table_name]
        ]
    )


@share_with_kernels
def _find_nearest_step(speeds_deg_s: Array, axis: int, speed_deg_s: float) -> int:
    """Return the lowest of the steps whose speeds are nearest to `speed_deg_s`."""
    step = 0
    while (
        step + 1 < speeds_deg_s.shape[1]
        and speeds_deg_s[axis, step + 1] > speeds_deg_s[axis, step]
        and speed_deg_s > (speeds_deg_s[axis, step] + speeds_deg_s[axis, step + 1]) / 2
    ):
        step += 1
    return step


@compile_kernel
def _update_pids(
    state: MutableMatrix,
    gains: Matrix,
    errors_deg: Vector,
    dt_s: float,
    has_previous_error: bool,
    assumed_speeds_deg_s: Matrix,
    true_speeds_deg_s: Matrix,
) -> None:
    """Update each PID with one error. Its columns alternate between pan and tilt.

    A step is chosen by `assumed_speeds_deg_s`, and the output is that step's true velocity.
    """
    for index in range(state.shape[1]):
        error_deg = errors_deg[index]
        if has_previous_error:
            change_deg = error_deg - state[PREVIOUS_ERROR, index]
            state[DERIVATIVE, index] = filter_derivative(
                state[DERIVATIVE, index], change_deg, dt_s, gains[3, index]
            )
        state[INTEGRAL, index] += error_deg * dt_s
        state[PREVIOUS_ERROR, index] = error_deg
        requested_deg_s = (
            gains[0, index] * error_deg
            + gains[1, index] * state[INTEGRAL, index]
            + gains[2, index] * state[DERIVATIVE, index]
        )
        axis = index % 2
        step = _find_nearest_step(assumed_speeds_deg_s, axis, abs(requested_deg_s))
        state[VELOCITY, index] = math.copysign(true_speeds_deg_s[axis, step], requested_deg_s)


class VelocityPid:
    """A PID whose output is a velocity. It is given the camera's true speed table.

    Gains: P, I, D, and the derivative filter's time constant.
    """

    initial_gains = np.array([(0.5, 0.03, 0.1, 0.1), (0.8, 0.15, 0.3, 0.2), (1.1, 0.5, 0.6, 0.1)])
    delay_exponents = np.array((-1, -2, 0, 1))
    detuning_exponents = np.array((1, 1, 1, 0))
    assumed_table_name: str | None = None  # by default, the true table

    def __init__(self, spec: HeadSpec, gains: Array) -> None:
        assert isinstance(spec, PtzSpec)
        self._true_speeds_deg_s = _get_speeds_deg_s(spec.speed_table_name)
        self._assumed_speeds_deg_s = _get_speeds_deg_s(
            self.assumed_table_name or spec.speed_table_name
        )
        self._fps = spec.fps
        self._shape = gains.shape[1:]
        self._gains = np.array(gains, float).reshape(len(gains), -1)
        self._state = np.zeros((STATE_ROW_COUNT, math.prod(self._shape)))
        self._previous_frame_index = -1

    def step(self, now_s: float, frame_index: int, error_deg: Array | None) -> Array:
        if error_deg is not None:
            _update_pids(
                self._state,
                self._gains,
                error_deg.ravel(),
                (frame_index - self._previous_frame_index) / self._fps,
                self._previous_frame_index >= 0,
                self._assumed_speeds_deg_s,
                self._true_speeds_deg_s,
            )
            self._previous_frame_index = frame_index
        return np.array(self._state[VELOCITY].reshape(self._shape))


class ObsFaceTracker(VelocityPid):
    """obs-face-tracker's published law, which assumes the Telycam's speed table on every camera."""

    assumed_table_name = "telycam"

    @staticmethod
    def compute_default_gains(spec: HeadSpec) -> Array:
        """Convert its defaults: 50 dB per second of frame time, on pixels ÷ √(width × height)."""
        optics = spec.optics
        gain = 10**2.5 / spec.fps * optics.px_per_deg / math.sqrt(optics.width * optics.height)
        return np.outer([gain, 0.3 * gain, 0.42 * gain, 2.0], (1, 1))


class VelocityBaselineController(BaselineController):
    def make_action(self, pan_command: float, tilt_command: float) -> Action:
        """Convert the law's output, in degrees per second, to speed steps."""
        assert isinstance(self.spec, PtzSpec)
        speeds_deg_s = _get_speeds_deg_s(self.spec.speed_table_name)
        pan_step, tilt_step = (
            int(math.copysign(_find_nearest_step(speeds_deg_s, axis, abs(command)), command))
            for axis, command in enumerate((pan_command, tilt_command))
        )
        return Action(None, speed_steps=(pan_step, tilt_step, 0))
