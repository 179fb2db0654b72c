"""Model predictive control (MPC): from a reference trajectory to the setpoint to send now.

The horizon is divided into intervals, each with one setpoint. The plant is nonlinear (speed and
acceleration limits, backlash), so the first setpoint is found by simulating a range of candidates.
Later setpoints can cancel part of each candidate's error. That part is removed by linear least
squares, on the plant's response to a few perturbations of those later setpoints.

The joints are independent.
"""

import math
from dataclasses import dataclass

import numpy as np

from headctl.estimation.joint_state_predictor import JointStatePredictor
from headctl.estimation.state_estimate import StateEstimate
from headctl.learning.plant_model import SIMULATION_STEP_S, simulate_servo
from headctl.linear_algebra import compute_dot_product, solve_positive_definite
from headctl.tuning import get_config
from headctl.types import Array
from headctl_jit import Vector, compile_kernel, pack_record, share_with_kernels

INTERVAL_COUNT = 9
STEPS_PER_INTERVAL = 3
INTERVAL_S = STEPS_PER_INTERVAL * SIMULATION_STEP_S
STEP_COUNT = INTERVAL_COUNT * STEPS_PER_INTERVAL
HORIZON_S = SIMULATION_STEP_S * np.arange(STEP_COUNT + 1)
# From −1 to 1, and densest about the feedforward setpoint.
CANDIDATE_OFFSETS = np.sinh(np.linspace(-2.5, 2.5, 21)) / np.sinh(2.5)
MIN_CANDIDATE_RANGE_DEG = 2.0  # each way: more than any lost motion
MIN_PERIOD_RATIO = 0.2  # of the loop's period to an interval, in the cost of the first change
MAX_PERIOD_RATIO = 1.4
MAX_CORRECTED_PERIOD_S = 2 * INTERVAL_S  # the longest loop period that the intervals represent
RIDGE_PENALTY = 1e-3  # a perturbation within the backlash has no effect, which would be singular
CANDIDATE_COUNT = len(CANDIDATE_OFFSETS) + 1  # the last holds the previous setpoint
FEEDFORWARD_CANDIDATE = len(CANDIDATE_OFFSETS) // 2
# Piecewise linear perturbations of the later setpoints: perturbation × interval.
KNOTS = (0, 1, 2, 3, 5, INTERVAL_COUNT - 1)
PERTURBATION_SIZE_DEG = 0.6  # over a typical dead band, and within the plant's linear range
PERTURBATIONS_DEG = PERTURBATION_SIZE_DEG * np.array(
    [np.interp(range(INTERVAL_COUNT), KNOTS, row) for row in np.eye(len(KNOTS))[1:]]
)
PERTURBATION_COUNT = len(PERTURBATIONS_DEG)
RESIDUAL_COUNT = STEP_COUNT + INTERVAL_COUNT
VELOCITY, FEEDFORWARD = range(2)  # the rows of a feedforward plan
RAMP_SCALE_DEG_S2 = 300.0  # the acceleration of a typical geared head


@dataclass(frozen=True)
class MpcConfig:
    discount_time_s: float = 0.3  # the time constant of the cost's decay: the prediction degrades
    # An error counts as what it will be a braking time later, or a large step would overshoot. That
    # time grows from 0 to this, between two sizes of the initial error.
    step_braking_time_s: float = 0.08
    braking_errors_deg: tuple[float, float] = (1.0, 3.0)
    # The weight of a change of setpoint against an error. It grows with the delay, since a longer
    # prediction is noisier.
    effort_weight: float = 0.05
    effort_weight_per_s: float = 2.9
    # A joint with a gentle ramp recovers late when the prediction is revised. These are scaled by
    # sqrt(`RAMP_SCALE_DEG_S2` / max acceleration): the least braking time at those two errors, and
    # an added effort weight.
    ramp_braking_times_s: tuple[float, float] = (0.05, 0.12)
    ramp_effort_weight: float = 0.45
    # The lead that takes up the lost motion reverses smoothly, over about ± this velocity.
    reversal_velocity_deg_s: float = 3.0


def get_reference_times_s(estimate: StateEstimate, dt_s: float) -> Array:
    """Return the times of the frames that will show each point of the horizon.

    Behind a slow detector a setpoint lasts for several intervals, so it aims at their middle.
    """
    start_s = estimate.prediction_time_s + estimate.plant_model.delay_s
    return HORIZON_S + (start_s + max(dt_s - MAX_CORRECTED_PERIOD_S, 0) / 2)


@share_with_kernels
def _compute_feedforward(parameters: Array, reference_deg: Array, config: MpcConfig) -> Array:
    """Return each interval's velocity, and the setpoint that would follow it in a steady state."""
    frequency, damping, max_speed, max_acceleration, dead_band, backlash = parameters
    plan = np.empty((2, INTERVAL_COUNT))
    for interval in range(INTERVAL_COUNT):
        start = interval * STEPS_PER_INTERVAL
        velocity = (reference_deg[start + STEPS_PER_INTERVAL] - reference_deg[start]) / INTERVAL_S
        velocity = min(max(velocity, -max_speed), max_speed)
        direction = math.tanh(velocity / config.reversal_velocity_deg_s)
        lost_motion_deg = direction * (dead_band + backlash) / 2
        servo_lag_deg = velocity * 2 * damping / frequency
        stopping_distance_deg = velocity * abs(velocity) / (2 * max_acceleration)
        plan[VELOCITY, interval] = velocity
        # The reference is sampled late in the interval.
        plan[FEEDFORWARD, interval] = (
            reference_deg[start + 2] + lost_motion_deg + servo_lag_deg + stopping_distance_deg
        )
    return plan


@share_with_kernels
def _create_sequences(plan: Array, previous_deg: float, bounds_deg: Array, dt_s: float) -> Array:
    """Return setpoints for each candidate, and then for each perturbation: sequence × interval."""
    sequences_deg = np.empty((CANDIDATE_COUNT + PERTURBATION_COUNT, INTERVAL_COUNT))
    for sequence in range(len(sequences_deg)):
        for interval in range(INTERVAL_COUNT):
            sequences_deg[sequence, interval] = plan[FEEDFORWARD, interval]

    half_range_deg = MIN_CANDIDATE_RANGE_DEG + abs(plan[FEEDFORWARD, 0] - previous_deg)
    # A setpoint that lasts for many intervals is not corrected by the later ones in time.
    half_range_deg *= (MAX_CORRECTED_PERIOD_S / max(dt_s, MAX_CORRECTED_PERIOD_S)) ** 2
    for candidate in range(len(CANDIDATE_OFFSETS)):
        setpoint_deg = plan[FEEDFORWARD, 0] + CANDIDATE_OFFSETS[candidate] * half_range_deg
        sequences_deg[candidate, 0] = min(max(setpoint_deg, bounds_deg[0]), bounds_deg[1])
    sequences_deg[CANDIDATE_COUNT - 1, 0] = previous_deg

    # Perturb along the motion, so that backlash does not absorb the perturbation.
    direction = math.copysign(1, plan[VELOCITY, 1])
    for perturbation in range(PERTURBATION_COUNT):
        sequence_deg = sequences_deg[CANDIDATE_COUNT + perturbation]
        sequence_deg[0] = sequences_deg[FEEDFORWARD_CANDIDATE, 0]
        for interval in range(INTERVAL_COUNT):
            sequence_deg[interval] += direction * PERTURBATIONS_DEG[perturbation, interval]
    return sequences_deg


@share_with_kernels
def _weigh_tracking_errors(
    residuals: Array, reference_deg: Array, ramp_factor: float, config: MpcConfig
) -> None:
    """Replace the simulated angles in `residuals` with their weighted tracking errors."""
    previous_error_deg = residuals[0] - reference_deg[1]
    small_deg, large_deg = config.braking_errors_deg[0], config.braking_errors_deg[1]
    fraction = min(max((abs(previous_error_deg) - small_deg) / (large_deg - small_deg), 0.0), 1.0)
    short_s, long_s = config.ramp_braking_times_s[0], config.ramp_braking_times_s[1]
    ramp_braking_s = ramp_factor * (short_s + fraction * (long_s - short_s))
    braking_steps = max(ramp_braking_s, fraction * config.step_braking_time_s) / SIMULATION_STEP_S
    step_discount = math.exp(-SIMULATION_STEP_S / config.discount_time_s / 2)
    weight = 1.0
    for step in range(STEP_COUNT):
        error_deg = residuals[step] - reference_deg[step + 1]
        weight *= step_discount
        residuals[step] = weight * (error_deg + braking_steps * (error_deg - previous_error_deg))
        previous_error_deg = error_deg


@share_with_kernels
def _write_efforts(
    efforts: Array,
    sequence_deg: Array,
    plan: Array,
    previous_deg: float,
    dt_s: float,
    weight: float,
) -> None:
    """Write each change of setpoint beyond that of the reference, times `weight`."""
    # The first is normalised by the loop's period, so that the frame rate does not set the effort.
    fraction = min(max(dt_s / INTERVAL_S, MIN_PERIOD_RATIO), MAX_PERIOD_RATIO)
    expected_deg = previous_deg + fraction * INTERVAL_S * plan[VELOCITY, 0]
    efforts[0] = weight * (sequence_deg[0] - expected_deg) / math.sqrt(fraction)
    for interval in range(1, INTERVAL_COUNT):
        expected_deg = sequence_deg[interval - 1] + INTERVAL_S * plan[VELOCITY, interval]
        efforts[interval] = weight * (sequence_deg[interval] - expected_deg)


@share_with_kernels
def _compute_costs(residuals: Array) -> Array:
    """Return each candidate's sum of squares, after the best correction by later setpoints."""
    jacobian = residuals[CANDIDATE_COUNT:]
    for row in range(PERTURBATION_COUNT):
        for index in range(RESIDUAL_COUNT):
            jacobian[row, index] -= residuals[FEEDFORWARD_CANDIDATE, index]
    hessian = np.empty((PERTURBATION_COUNT, PERTURBATION_COUNT))
    for row in range(PERTURBATION_COUNT):
        for column in range(row + 1):
            hessian[row, column] = compute_dot_product(jacobian[row], jacobian[column])
        hessian[row, row] += RIDGE_PENALTY

    costs = np.empty(CANDIDATE_COUNT)
    gradient = np.empty(PERTURBATION_COUNT)
    for candidate in range(CANDIDATE_COUNT):
        for row in range(PERTURBATION_COUNT):
            gradient[row] = compute_dot_product(jacobian[row], residuals[candidate])
        reduction = compute_dot_product(gradient, solve_positive_definite(hessian, gradient))
        costs[candidate] = (
            compute_dot_product(residuals[candidate], residuals[candidate]) - reduction
        )
    return costs


@share_with_kernels
def _interpolate_minimum(candidates_deg: Array, costs: Array) -> float:
    """Return the vertex of a parabola through the best candidate and its neighbours."""
    best = 0
    for candidate in range(len(costs)):
        if costs[candidate] < costs[best]:
            best = candidate
    best_deg: float = candidates_deg[best]
    if not 0 < best < len(CANDIDATE_OFFSETS) - 1:
        return best_deg
    below_deg = best_deg - candidates_deg[best - 1]
    above_deg = candidates_deg[best + 1] - best_deg
    left = (costs[best - 1] - costs[best]) * above_deg
    right = (costs[best + 1] - costs[best]) * below_deg
    shift_deg: float = (left * above_deg - right * below_deg) / (2 * (left + right) + 1e-12)
    return best_deg + shift_deg


@compile_kernel
def _solve_joint(
    parameters: Vector,
    state: Vector,
    reference_deg: Vector,
    previous_deg: float,
    bounds_deg: Vector,
    elapsed_fraction: float,
    dt_s: float,
    delay_s: float,
    config: MpcConfig,
) -> float:
    """Return one joint's next setpoint.

    `previous_deg` has been in force for `elapsed_fraction` of the step that follows `state`.
    """
    plan = _compute_feedforward(parameters, reference_deg, config)
    sequences_deg = _create_sequences(plan, previous_deg, bounds_deg, dt_s)
    _, _, _, max_acceleration, _, _ = parameters
    ramp_factor = math.sqrt(RAMP_SCALE_DEG_S2 / max_acceleration)
    effort_weight = config.effort_weight + config.effort_weight_per_s * delay_s
    effort_weight += config.ramp_effort_weight * ramp_factor

    setpoints_deg = np.empty(STEP_COUNT)
    all_residuals = np.empty((len(sequences_deg), RESIDUAL_COUNT))
    for sequence in range(len(sequences_deg)):
        sequence_deg = sequences_deg[sequence]
        residuals = all_residuals[sequence]
        for step in range(STEP_COUNT):
            setpoints_deg[step] = sequence_deg[step // STEPS_PER_INTERVAL]
        setpoints_deg[0] += elapsed_fraction * (previous_deg - setpoints_deg[0])
        simulate_servo(parameters, state, setpoints_deg, residuals)
        _weigh_tracking_errors(residuals, reference_deg, ramp_factor, config)
        _write_efforts(
            residuals[STEP_COUNT:], sequence_deg, plan, previous_deg, dt_s, effort_weight
        )
    return _interpolate_minimum(sequences_deg[:, 0], _compute_costs(all_residuals))


def solve_mpc(
    predictor: JointStatePredictor,
    now_s: float,
    dt_s: float,
    reference_deg: Array,
    previous_deg: Array,
    bounds_deg: Array,
) -> Array:
    """Return the setpoint that follows `previous_deg`. `bounds_deg` has rows (low, high)."""
    config = pack_record(get_config(MpcConfig))
    plant_model = predictor.plant_model
    setpoints_deg = [
        _solve_joint(
            parameters=plant_model.parameter_table[:, joint],
            state=predictor.state[:, joint],
            reference_deg=reference_deg[:, joint],
            previous_deg=joint_previous_deg,
            bounds_deg=bounds_deg[:, joint],
            elapsed_fraction=(now_s - predictor.time_s) / SIMULATION_STEP_S,
            dt_s=dt_s,
            delay_s=plant_model.delay_s,
            config=config,
        )
        for joint, joint_previous_deg in enumerate(previous_deg.tolist())
    ]
    return np.array(setpoints_deg)
