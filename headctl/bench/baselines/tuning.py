"""Tune a baseline's gains for one head, separately on each axis.

The baselines are given the geometry, so their two joints are independent. A whole population of
gain sets can therefore be simulated at once, with the head's true servos, frame times and detector
noise.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from headctl.bench.baselines.position import ControlLaw, stack_servo_specs
from headctl.bench.harness.metrics import compute_jerks_deg_s3
from headctl.bench.harness.rig import iterate_frame_arrivals
from headctl.types import Array
from sim.head import SimHead, Target
from sim.mechanics import Servo
from sim.motions import Motion
from sim.ptz import PtzSpec, VelocityMotor
from sim.specs import HeadSpec

AXIS_COUNT = 2
POPULATION_SIZE = 96
GENERATION_COUNT = 12
REFINEMENT_POPULATION_SIZE = 20
REFINEMENT_GENERATION_COUNT = 2
INITIAL_LOG_GAIN_STD = 0.7
ELITE_COUNT = 14  # the best gain sets, which give the next generation's covariance
MEAN_ELITE_COUNT = 5  # those that give its mean
RETAINED_ELITE_COUNT = 3  # those that are copied into it
COVARIANCE_INFLATION = 2  # prevents premature convergence
DETUNING_FACTORS = (1, 0.85, 0.6)
SERVO_LAG_S = 0.03  # nominal; a part of the loop delay that scales the initial gains
COST_START_S = 5.0
JERK_PENALTY_WEIGHT = 10
SETTLING_FRACTION = 0.1

ServoFactory = Callable[..., Servo]  # takes a ServoSpec and, for an array of servos, its shape
# Maps times, errors and poses (frame × gain set × motion × axis) to costs (gain set × axis).
CostFunction = Callable[[Array, Array, Array], Array]


class ControlStep(NamedTuple):
    """The inputs of one control step, which do not depend on the gains."""

    now_s: float
    frame_indices: range  # of the frames that arrived since the previous step
    noise_deg: Array | None  # motion × axis; None if there is no detection


class Scenario(NamedTuple):
    frame_times_s: list[float]
    directions_deg: Array  # frame × motion × axis
    steps: list[ControlStep]


def optimise_gains(
    spec: HeadSpec,
    law_class: type[ControlLaw],
    motions: Sequence[Motion],
    duration_s: float,
    compute_cost: CostFunction,
    seed: int,
    make_servo: ServoFactory | None = None,
) -> list[Array]:
    """Minimise the cost by the cross-entropy method, on the logarithms of the gains.

    Return the best gains (gain × axis), scaled by each of `DETUNING_FACTORS`. A `make_servo` model
    is slow, so it replaces the built-in one only in a few extra generations at the end.
    """
    rng = np.random.default_rng(seed)
    log_gains = _sample_initial_population(spec, law_class, rng)  # axis × gain set × gain
    scenario = _sample_scenario(spec, motions, duration_s, seed)
    servo_factories: list[ServoFactory | None] = [None] * GENERATION_COUNT
    if make_servo:
        servo_factories += [make_servo] * REFINEMENT_GENERATION_COUNT
    for servo_factory in servo_factories:
        population_size = REFINEMENT_POPULATION_SIZE if servo_factory else POPULATION_SIZE
        log_gains = log_gains[:, :population_size]
        responses = _simulate_population(
            spec, law_class, np.exp(log_gains.T), scenario, servo_factory
        )
        elite_indices = compute_cost(*responses).T.argsort()[:, :ELITE_COUNT, None]
        elites = np.take_along_axis(log_gains, elite_indices, axis=1)
        log_gains = np.array([_sample_next_generation(elite, rng) for elite in elites])
    best_gains = np.exp(elites[:, 0].T)
    return [
        best_gains * factor ** law_class.detuning_exponents[:, None] for factor in DETUNING_FACTORS
    ]


def _sample_initial_population(
    spec: HeadSpec, law_class: type[ControlLaw], rng: np.random.Generator
) -> Array:
    loop_delay_s = spec.delay_s + 0.5 / spec.fps + SERVO_LAG_S
    initial_log_gains = np.log(law_class.initial_gains * loop_delay_s**law_class.delay_exponents)
    means = rng.choice(initial_log_gains, (AXIS_COUNT, POPULATION_SIZE))
    return np.asarray(means + rng.normal(0, INITIAL_LOG_GAIN_STD, means.shape))


def _sample_next_generation(elite: Array, rng: np.random.Generator) -> Array:
    """Return one axis's log gains, gain set × gain. `elite` is sorted by increasing cost."""
    mean = elite[:MEAN_ELITE_COUNT].mean(axis=0)
    covariance = COVARIANCE_INFLATION * np.cov(elite.T)
    population = rng.multivariate_normal(mean, covariance, POPULATION_SIZE)
    population[:RETAINED_ELITE_COUNT] = elite[:RETAINED_ELITE_COUNT]
    return population


def _sample_scenario(
    spec: HeadSpec, motions: Sequence[Motion], duration_s: float, seed: int
) -> Scenario:
    # This head supplies only the frame timing and the detector noise.
    head = SimHead(spec, [Target(motion) for motion in motions], seed)
    for channel in head.channels:
        channel.is_powered = False
    times_s: list[float] = []
    steps = []
    for now_s, frames in iterate_frame_arrivals(head):
        noise_deg = None
        if frames:
            is_missed, noise_px = head.sample_detector_errors()
            noise_deg = None if is_missed else np.array(noise_px) / spec.optics.px_per_deg
        steps.append(ControlStep(now_s, range(len(times_s), len(times_s) + len(frames)), noise_deg))
        times_s += [frame.time_s for frame in frames]
        if now_s > duration_s:
            break
    directions_deg = np.array([[motion(time_s) for motion in motions] for time_s in times_s])
    return Scenario(times_s, directions_deg, steps)


def _simulate_population(
    spec: HeadSpec,
    law_class: type[ControlLaw],
    gains: Array,
    scenario: Scenario,
    make_servo: ServoFactory | None,
) -> tuple[Array, Array, Array]:
    """Return the arguments of a `CostFunction`, for `gains` of shape gain × gain set × axis."""
    frame_count, motion_count, _ = scenario.directions_deg.shape
    gains = np.repeat(gains[:, :, None], motion_count, axis=2)
    shape = gains.shape[1:]
    law = law_class(spec, gains)
    make_servo = make_servo or (VelocityMotor if isinstance(spec, PtzSpec) else Servo)
    servos = make_servo(stack_servo_specs(spec, shape), shape)
    poses_deg = np.empty((frame_count, *shape))
    errors_deg = np.empty((frame_count, *shape))
    for now_s, frame_indices, noise_deg in scenario.steps:
        for index in frame_indices:
            poses_deg[index] = servos.advance_to(scenario.frame_times_s[index])
            np.subtract(scenario.directions_deg[index], poses_deg[index], out=errors_deg[index])
        newest_index = frame_indices.stop - 1
        measured_error_deg = None if noise_deg is None else errors_deg[newest_index] + noise_deg
        command = law.step(now_s, newest_index, measured_error_deg)
        servos.queue_command(now_s + spec.command_delay_s, command / servos.spec.scale)
    return np.array(scenario.frame_times_s), errors_deg, poses_deg


def compute_error_cost(times_s: Array, errors_deg: Array, poses_deg: Array) -> Array:
    """Return the reported metric: the log of the two-axis RMS error, averaged over the motions.

    Each axis's gain sets are evaluated together with the best gain set of the other axis.
    """
    scored_deg = errors_deg[np.searchsorted(times_s, COST_START_S, side="right") :]
    mean_squares = np.einsum("f...,f...->...", scored_deg, scored_deg) / len(scored_deg)
    best_indices = np.log(mean_squares + 1e-9).mean(axis=1).argmin(axis=0)
    best_mean_squares = mean_squares[best_indices, :, [0, 1]].T  # motion × axis
    return np.asarray(np.log(mean_squares + best_mean_squares[:, ::-1] + 1e-9).mean(axis=1) / 2)


def make_jerk_limited_cost(max_jerk_deg_s3: float) -> CostFunction:
    """Return a cost of the log RMS error, with a penalty on RMS jerk above `max_jerk_deg_s3`."""

    def compute_cost(times_s: Array, errors_deg: Array, poses_deg: Array) -> Array:
        is_scored = times_s > COST_START_S
        log_error = _compute_log_rms(errors_deg[is_scored])
        log_jerk = _compute_log_rms(compute_jerks_deg_s3(times_s[is_scored], poses_deg[is_scored]))
        penalty = JERK_PENALTY_WEIGHT * (log_jerk - np.log(max_jerk_deg_s3)).clip(0)
        # The axes share one jerk limit, so both have the same cost.
        return np.outer(log_error + penalty, (1, 1))

    return compute_cost


def _compute_log_rms(values: Array) -> Array:
    """Return each gain set's log RMS over both axes, averaged over the motions."""
    mean_squares = np.square(values).mean(axis=0).sum(axis=2)
    return np.asarray(np.log(mean_squares + 1e-9).mean(axis=1) / 2)


def compute_settling_cost(times_s: Array, errors_deg: Array, poses_deg: Array) -> Array:
    """Return a step response's settling time in seconds, plus its overshoot as a fraction."""
    fractions = errors_deg / errors_deg[0]
    is_unsettled = np.abs(fractions) > SETTLING_FRACTION
    settling_times_s = np.where(is_unsettled, times_s[:, None, None, None], 0).max(axis=0)
    overshoots = -fractions.min(axis=0).clip(max=0)
    return np.asarray((settling_times_s + overshoots).mean(axis=1))
