"""From one joint's reference trajectory to the speed step to send now.

Each step is simulated for a few durations, followed by the step nearest the reference's velocity.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headctl.control.planner import HORIZON_S
from headctl.estimation.ptz.odometry import OdometryConfig, compute_rate_change_std_deg
from headctl.learning.plant_model import ServoParameters
from headctl.learning.speed_table import SpeedTable
from headctl.tuning import get_config
from headctl.types import Array, Pair
from headctl_jit import BoolVector, Vector, compile_kernel, share_with_kernels

HOLD_PERIOD_COUNTS = (1, 2, 3, 5, 8)
COST_STRIDE = 2  # the cost is evaluated at every this many points of the horizon


@dataclass(frozen=True)
class StepPlannerConfig:
    discount_time_s: float = 0.1  # the time constant of the cost's decay: the prediction degrades
    command_latency_s: float = 0.01  # on average, beyond the identified delay


def select_speed_step(
    table: SpeedTable,
    is_allowed: NDArray[np.bool],
    previous_step: int,
    errors_deg: Array,
    joint: ServoParameters,
    dt_s: float,
    effort_deg: float,
) -> int:
    """Return the signed step with the least predicted cost.

    `errors_deg` is the reference minus the commanded angle, at `HORIZON_S`. A change of step costs
    as much as an error of `effort_deg`.
    """
    config = get_config(StepPlannerConfig)
    timing = get_config(OdometryConfig)
    return _search_steps(
        table.rates_deg_s,
        table.log_rate_stds,
        is_allowed,
        previous_step,
        errors_deg,
        (
            config.command_latency_s + joint.lag_s,
            joint.max_acceleration_deg_s2,
            joint.lost_motion_deg,
        ),
        (timing.timing_std_s, timing.timing_std_s_per_deg_s),
        config.discount_time_s,
        dt_s,
        effort_deg,
    )


@share_with_kernels
def _compute_reference_velocity(errors_deg: Array, index: int) -> float:
    """Return the reference's velocity at `HORIZON_S[index]`."""
    before = max(index - 1, 0)
    after = min(index + 1, len(errors_deg) - 1)
    return float((errors_deg[after] - errors_deg[before]) / (HORIZON_S[after] - HORIZON_S[before]))


@compile_kernel
def _search_steps(
    rates_deg_s: Vector,
    log_rate_stds: Vector,
    is_allowed: BoolVector,
    previous_step: int,
    errors_deg: Vector,
    joint: tuple[float, float, float],
    timing: Pair,
    discount_time_s: float,
    dt_s: float,
    effort_deg: float,
) -> int:
    """`joint` is the lag in seconds, the acceleration in deg/s², and the lost motion in degrees."""
    lag_s, acceleration_deg_s2, lost_motion_deg = joint
    required_deg = np.empty(len(HORIZON_S))
    weights = np.empty(len(HORIZON_S))
    weight_sum = 0.0
    for index in range(COST_STRIDE, len(HORIZON_S), COST_STRIDE):
        # Lead by half the lost motion, by the motor's lag, and by its stopping distance.
        velocity_deg_s = _compute_reference_velocity(errors_deg, index)
        lead_deg = velocity_deg_s * (lag_s + abs(velocity_deg_s) / (2 * acceleration_deg_s2))
        lead_deg += math.tanh(velocity_deg_s) * lost_motion_deg / 2
        required_deg[index] = errors_deg[index] + lead_deg
        weights[index] = math.exp(-HORIZON_S[index] / discount_time_s)
        weight_sum += weights[index]

    max_step = len(rates_deg_s) // 2
    velocity_deg_s = _compute_reference_velocity(errors_deg, len(HORIZON_S) // 2)
    cruise_deg_s = 0.0
    for step in range(-max_step, max_step + 1):
        is_nearer = abs(rates_deg_s[step] - velocity_deg_s) < abs(cruise_deg_s - velocity_deg_s)
        if is_allowed[step] and is_nearer:
            cruise_deg_s = rates_deg_s[step]

    best_step = 0
    best_cost = math.inf
    for step in range(-max_step, max_step + 1):
        if not is_allowed[step]:
            continue
        rate_deg_s = rates_deg_s[step]
        change_cost = (
            compute_rate_change_std_deg(rates_deg_s[previous_step], rate_deg_s, timing) ** 2
            + compute_rate_change_std_deg(rate_deg_s, cruise_deg_s, timing) ** 2
        )
        if step != previous_step:
            change_cost += effort_deg**2
        if rate_deg_s != cruise_deg_s:
            change_cost += effort_deg**2 / 2
        for period_count in HOLD_PERIOD_COUNTS:
            cost = change_cost
            for index in range(COST_STRIDE, len(HORIZON_S), COST_STRIDE):
                hold_s = min(HORIZON_S[index], period_count * dt_s)
                travel_deg = rate_deg_s * hold_s + cruise_deg_s * (HORIZON_S[index] - hold_s)
                std_deg = rate_deg_s * log_rate_stds[step] * hold_s
                square_deg2 = (travel_deg - required_deg[index]) ** 2 + std_deg**2
                cost += weights[index] / weight_sum * square_deg2
            if cost < best_cost:
                best_step = step
                best_cost = cost
    return best_step
