"""Command odometry for a head that takes velocities: the integral of each speed step's rate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headctl.estimation.joint_state_predictor import (
    COMMAND_HISTORY_WINDOW_S,
    INITIAL_COMMAND_TIME_S,
)
from headctl.learning.speed_table import SpeedTable
from headctl.tuning import get_config
from headctl.types import Array, Pair
from headctl_jit import Matrix, Vector, compile_kernel, share_with_kernels

HISTORY_SPARE_ROWS = 256  # appended between compactions of the step history


@dataclass(frozen=True)
class OdometryConfig:
    resample_interval_s: float = 0.025  # of the equivalent position commands
    # The standard deviation of when a change of rate takes effect: at rest, and per deg/s.
    timing_std_s: float = 0.012
    timing_std_s_per_deg_s: float = 0.0007
    # A change of rate adds timing noise to a sample if it is this long before the sample, or half
    # as long after it.
    sample_margin_s: float = 0.1
    sample_noise_fraction: float = 0.03  # of the measured rotation


class Travel(NamedTuple):
    """What one joint was commanded to do in an interval."""

    distance_deg: float
    uncertainty_deg: float  # the further distance if every rate is some standard deviations higher
    timing_std_deg: float  # of the angle, from the timing of the interval's rate changes


@share_with_kernels
def compute_rate_change_std_deg(before_deg_s: float, after_deg_s: float, timing: Pair) -> float:
    """Return the standard deviation of the angle that results from a rate change's timing.

    `timing` is `Odometry.timing_stds`.
    """
    std_s, std_s_per_deg_s = timing
    speed_deg_s = max(abs(before_deg_s), abs(after_deg_s))
    return abs(after_deg_s - before_deg_s) * (std_s + std_s_per_deg_s * speed_deg_s)


@compile_kernel
def _sum_travel(
    history: Matrix,
    axis: int,
    now_s: float,
    rates_deg_s: Vector,
    log_rate_stds: Vector,
    start_s: float,
    end_s: float,
    sigmas: float,
    timing: Pair,
) -> tuple[float, float, float]:
    """Return the fields of `Travel`. `history` has rows of (time, pan step, tilt step)."""
    distance_deg = uncertainty_deg = timing_variance = 0.0
    next_change_s = now_s
    for row in range(len(history) - 1, -1, -1):
        change_s = history[row, 0]
        step = int(history[row, 1 + axis])
        duration_s = min(next_change_s, end_s) - max(change_s, start_s)
        if duration_s > 0:
            step_distance_deg = duration_s * abs(rates_deg_s[step])
            distance_deg += step_distance_deg
            uncertainty_deg += step_distance_deg * math.expm1(sigmas * log_rate_stds[step])
        if change_s <= start_s:
            break
        if row > 0 and change_s < end_s:
            before_deg_s = rates_deg_s[int(history[row - 1, 1 + axis])]
            std_deg = compute_rate_change_std_deg(before_deg_s, rates_deg_s[step], timing)
            timing_variance += std_deg * std_deg
        next_change_s = change_s
    return distance_deg, uncertainty_deg, math.sqrt(timing_variance)


@compile_kernel
def _integrate_backwards(
    history: Matrix,
    now_s: float,
    setpoint_deg: Vector,
    pan_rates_deg_s: Vector,
    tilt_rates_deg_s: Vector,
    times_s: Vector,
) -> Array:
    """Return the setpoints (time × joint) at the ascending `times_s`, from the one at `now_s`."""
    setpoints_deg = np.empty((len(times_s), 2))
    pan_deg, tilt_deg = setpoint_deg[0], setpoint_deg[1]
    row = len(history) - 1
    time_s = now_s
    for index in range(len(times_s) - 1, -1, -1):
        while row >= 0 and time_s > times_s[index]:
            earlier_s = max(history[row, 0], times_s[index])
            pan_deg -= pan_rates_deg_s[int(history[row, 1])] * (time_s - earlier_s)
            tilt_deg -= tilt_rates_deg_s[int(history[row, 2])] * (time_s - earlier_s)
            time_s = earlier_s
            if time_s == history[row, 0]:
                row -= 1
        setpoints_deg[index, 0] = pan_deg
        setpoints_deg[index, 1] = tilt_deg
    return setpoints_deg


class Odometry:
    def __init__(self, speed_tables: tuple[SpeedTable, SpeedTable], setpoint_deg: Array) -> None:
        self.speed_tables = speed_tables
        self.setpoint_deg = setpoint_deg
        self.time_s = -math.inf  # of `setpoint_deg`
        self.speed_steps = (0, 0)
        # One row of (time, pan step, tilt step) for each change: a view of the start of `_buffer`.
        self._buffer = np.array([(INITIAL_COMMAND_TIME_S, 0, 0)])
        self._history = self._buffer
        self._config = get_config(OdometryConfig)
        self.timing_stds = self._config.timing_std_s, self._config.timing_std_s_per_deg_s

    def extrapolate_setpoint_deg(self, duration_s: float) -> Pair:
        """Return the setpoint after the present steps have run for `duration_s` more."""
        pan_deg, tilt_deg = self.setpoint_deg.tolist()
        pan_table, tilt_table = self.speed_tables
        pan_step, tilt_step = self.speed_steps
        return (
            pan_deg + pan_table.rates_deg_s.item(pan_step) * duration_s,
            tilt_deg + tilt_table.rates_deg_s.item(tilt_step) * duration_s,
        )

    def advance_time(self, now_s: float) -> None:
        if now_s != self.time_s and any(self.speed_steps):
            self.setpoint_deg = np.array(self.extrapolate_setpoint_deg(now_s - self.time_s))
        self.time_s = now_s

    def add_command(self, pan_step: int, tilt_step: int) -> None:
        """Record the speed steps that are in force from `time_s` on."""
        if (pan_step, tilt_step) == self.speed_steps:
            return
        self.speed_steps = pan_step, tilt_step
        row_count = len(self._history)
        if row_count == len(self._buffer):
            recent_rows = self._get_history(self.time_s - COMMAND_HISTORY_WINDOW_S)
            self._buffer = np.vstack([recent_rows, np.zeros((HISTORY_SPARE_ROWS, 3))])
            row_count = len(recent_rows)
        self._buffer[row_count] = self.time_s, pan_step, tilt_step
        self._history = self._buffer[: row_count + 1]

    def compute_setpoints_deg(self, times_s: Array) -> Array:
        """Return the setpoints (time × joint) at the ascending `times_s`, by the current rates."""
        pan_table, tilt_table = self.speed_tables
        return _integrate_backwards(
            self._history,
            self.time_s,
            self.setpoint_deg,
            pan_table.rates_deg_s,
            tilt_table.rates_deg_s,
            times_s,
        )

    def compute_setpoint_deg(self, time_s: float) -> Array:
        return np.asarray(self.compute_setpoints_deg(np.array([time_s]))[0])

    def get_command_history(self, since_s: float) -> Array:
        """Return rows of (time, pan, tilt): the position commands that give the same motion."""
        interval_s = self._config.resample_interval_s
        times_s = np.arange(since_s, max(self.time_s, since_s + interval_s), interval_s)
        setpoints_deg = self.compute_setpoints_deg(times_s + interval_s / 2)
        has_changed = np.append(True, np.diff(setpoints_deg, axis=0).any(axis=1))
        return np.asarray(np.column_stack([times_s, setpoints_deg])[has_changed])

    def list_step_durations_s(
        self, axis: int, start_s: float, end_s: float
    ) -> list[tuple[int, float]]:
        """Return (step, duration) for each command in the interval that moves the joint."""
        durations_s = []
        next_change_s = self.time_s
        for row in reversed(self._get_history(start_s).tolist()):
            duration_s = min(next_change_s, end_s) - max(row[0], start_s)
            if duration_s > 0 and row[1 + axis]:
                durations_s.append((int(row[1 + axis]), duration_s))
            next_change_s = row[0]
        return durations_s

    def compute_travel(
        self, axis: int, start_s: float, end_s: float, sigmas: float = 2.0
    ) -> Travel:
        """Return one joint's travel in the interval, with an uncertainty of `sigmas`."""
        table = self.speed_tables[axis]
        sums = _sum_travel(
            self._history,
            axis,
            self.time_s,
            table.rates_deg_s,
            table.log_rate_stds,
            start_s,
            end_s,
            sigmas,
            self.timing_stds,
        )
        return Travel(*sums)

    def has_travelled(self, start_s: float, end_s: float) -> bool:
        """Return True if either joint was commanded to move in the interval."""
        return any(self.compute_travel(axis, start_s, end_s).distance_deg for axis in range(2))

    def measure_sample(
        self, axis: int, start_s: float, end_s: float, rotation_deg: float, noise_deg: float
    ) -> tuple[Array, float, float] | None:
        """Pair the commands of the interval with the measured `rotation_deg` that they caused.

        Return the arguments for `SpeedTable.update_rates`, or None if no step was in use.
        """
        config = self._config
        # For each magnitude of step: the time forwards, minus the time backwards.
        net_durations_s = np.zeros(len(self.speed_tables[axis].log_rates))
        for step, duration_s in self.list_step_durations_s(axis, start_s, end_s):
            net_durations_s[abs(step) - 1] += math.copysign(duration_s, step)
        if not net_durations_s.any():
            return None
        timing_std_deg = self.compute_travel(
            axis, start_s - config.sample_margin_s, end_s + config.sample_margin_s / 2
        ).timing_std_deg
        std_deg = math.hypot(noise_deg, config.sample_noise_fraction * rotation_deg, timing_std_deg)
        return net_durations_s, rotation_deg, std_deg

    def _get_history(self, since_s: float) -> Array:
        """Return the rows of the history from the one that was in force at `since_s`."""
        first_row = int(self._history[:, 0].searchsorted(since_s, side="right")) - 1
        return self._history[max(first_row, 0) :]
