"""Multiple-model estimation of the target's motion: a bank of Kalman filters, each weighted by its
recent prediction error.

No single filter suits every head and motion, and a bank needs no tuning for either. Each filter's
state is a position and a velocity mode. The mode is a complex number z, stored as two rows, with
dz/dt = eigenvalue·z + noise; its real part is the velocity. The two axes share a covariance.
The weights are computed twice, giving a fast blend, which adapts quickly, and a slow one.
"""

import cmath
import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headctl.tuning import get_config
from headctl.types import Array
from headctl_jit import (
    Matrix,
    MutableTensor3,
    Tensor3,
    Vector,
    compile_kernel,
    pack_record,
    share_with_kernels,
)

STATE_SIZE = 3  # the position, and the mode's real and imaginary parts
FAST_BLEND = 0
SLOW_BLEND = 1
GROWTH = 0  # the columns of a transition table
INTEGRAL = 1
# Rows of the running means of squared error: two of the innovation, and then two of the prediction
# over the whole horizon.
INNOVATION_ROW_COUNT = 2
RESIDUAL_ROW_COUNT = 4
STEP_TOLERANCE_S = 1e-7  # steps between horizons that differ by less share one transition

ResidualValues = tuple[float, float, float, float]  # one for each of those rows


@dataclass(frozen=True)
class FilterBankConfig:
    residual_time_constants_s: ResidualValues = (0.21, 2.0, 2.0, 12.0)  # of the running means
    max_dt_s: float = 0.1  # limits the weight in them of a frame that follows a gap
    # A filter's weight is the inverse product of those means, raised to these powers.
    fast_blend_exponents: ResidualValues = (20.0, 0.0, 2.0, 2.0)
    slow_blend_exponents: ResidualValues = (0.5, 0.9, 1.0, 5.5)
    cross_axis_weight: float = 0.2  # of the other axis's cost: both axes tend to move similarly
    # Added to each mean: differences well under the detector's noise are not significant.
    residual_floor_variances: float = 0.6
    # The initial means of the filters that have a velocity. The others start at 1, so a new target
    # is assumed to be stationary.
    initial_moving_residual_variances: float = 1.5
    initial_position_std_px: float = 1.0  # the prior of each filter's state
    initial_velocity_std_px_s: float = 100.0
    initial_acceleration_std_px_s2: float = 300.0


class _MotionModel(NamedTuple):
    eigenvalue: complex = 0j  # in 1/s
    noise_input: complex = 0j  # the gain from unit white noise to dz/dt
    position_noise_gain: float = 0.0  # of a random walk


def _create_moving_model(frequency_hz: float, damping: float, noise_gain: float) -> _MotionModel:
    """Return a velocity that is a damped oscillator, or at 0 Hz, a Gauss–Markov process.

    `damping` is the damping ratio, or at 0 Hz the decay rate in 1/s. The noise drives the
    oscillator's acceleration, or at 0 Hz the velocity.
    """
    if not frequency_hz:
        return _MotionModel(complex(-damping), complex(noise_gain))
    eigenvalue = 2 * math.pi * frequency_hz * complex(-damping, math.sqrt(1 - damping**2))
    return _MotionModel(eigenvalue, 1j * noise_gain / eigenvalue.imag)


# The bank's members. They fix the shapes of the tables below, which are computed once, at import.
_STATIONARY_NOISE_GAINS = (0.3, 5.0)
_MOVING_MODEL_GRIDS = (  # frequencies in Hz × dampings × noise gains
    ((0,), (0, 1, 3), (4, 12, 35, 100, 300, 900)),  # aperiodic motion
    ((0.2,), (0.55,), (35, 110, 320, 1000, 3000)),  # smooth starts and stops, at three rates
    ((0.5,), (0.55,), (90, 270, 800, 2400, 7200)),
    ((1.1,), (0.55,), (200, 600, 1800, 5400, 16000)),
    (tuple(np.geomspace(0.2, 1.3, 14)), (0.01,), (15, 95)),  # pendulums
    ((0.15, 0.3, 0.45, 0.65, 0.9, 1.3, 1.8), (0.18,), (95, 360, 1400)),  # swaying
    ((0.9, 1.1, 1.35, 1.7, 2.1, 2.6), (0.04,), (900, 5400)),  # walking and jumping
)
_MODELS = [_MotionModel(position_noise_gain=gain) for gain in _STATIONARY_NOISE_GAINS] + [
    _create_moving_model(*values) for grid in _MOVING_MODEL_GRIDS for values in product(*grid)
]
FILTER_COUNT = len(_MODELS)
_MOVING_FILTERS = slice(len(_STATIONARY_NOISE_GAINS), None)
_EIGENVALUES = np.array([model.eigenvalue for model in _MODELS])
_NOISE_INPUTS = np.array([model.noise_input for model in _MODELS])
_POSITION_NOISE_GAINS = np.array([model.position_noise_gain for model in _MODELS])


@share_with_kernels
def _compute_transitions(dt_s: float) -> NDArray[np.complex128]:
    """Return filter × (growth, integral): exp(eigenvalue·t) at `dt_s`, and its integral from 0.

    Over `dt_s`, a mode z becomes growth·z, and adds Re(integral·z) to the position.
    """
    transitions = np.empty((FILTER_COUNT, 2), np.complex128)
    growth = integral = 0j
    for index in range(FILTER_COUNT):
        eigenvalue = _EIGENVALUES[index]
        if eigenvalue == 0:
            growth, integral = complex(1.0), complex(dt_s)
        elif eigenvalue != _EIGENVALUES[index - 1]:  # consecutive filters often share one
            growth = cmath.exp(eigenvalue * dt_s)
            integral = (growth - 1) / eigenvalue
        transitions[index, GROWTH] = growth
        transitions[index, INTEGRAL] = integral
    return transitions


@share_with_kernels
def _propagate_filters(
    states: Array, covariances: Array, dt_s: float, drift_variance: float
) -> None:
    """Run the Kalman prediction step. The process noise is integrated by the midpoint rule."""
    half_transitions = _compute_transitions(dt_s / 2)
    for index in range(FILTER_COUNT):
        half_growth = half_transitions[index, GROWTH]
        half_integral = half_transitions[index, INTEGRAL]
        growth = half_growth * half_growth
        integral = half_integral * (1 + half_growth)
        for axis in range(2):
            mode = complex(states[index, 1, axis], states[index, 2, axis])
            states[index, 0, axis] += (integral * mode).real
            states[index, 1, axis] = (growth * mode).real
            states[index, 2, axis] = (growth * mode).imag
        for column in range(STATE_SIZE):
            mode = complex(covariances[index, 1, column], covariances[index, 2, column])
            covariances[index, 0, column] += (integral * mode).real
            covariances[index, 1, column] = (growth * mode).real
            covariances[index, 2, column] = (growth * mode).imag

        mode_noise = half_growth * _NOISE_INPUTS[index]
        position_noise = (half_integral * _NOISE_INPUTS[index]).real
        for row, row_noise in enumerate((position_noise, mode_noise.real, mode_noise.imag)):
            mode = complex(covariances[index, row, 1], covariances[index, row, 2])
            noise = row_noise * dt_s
            covariances[index, row, 0] += (integral * mode).real + noise * position_noise
            covariances[index, row, 1] = (growth * mode).real + noise * mode_noise.real
            covariances[index, row, 2] = (growth * mode).imag + noise * mode_noise.imag
        covariances[index, 0, 0] += _POSITION_NOISE_GAINS[index] ** 2 * dt_s + drift_variance


@share_with_kernels
def _correct_filters(states: Array, covariances: Array, position: Array, variance: float) -> Array:
    """Run the Kalman correction step. Return the innovations: filter × axis."""
    innovations = np.empty((FILTER_COUNT, 2))
    for index in range(FILTER_COUNT):
        innovation_precision = 1 / (covariances[index, 0, 0] + variance)
        for axis in range(2):
            innovations[index, axis] = position[axis] - states[index, 0, axis]
        # Row 0 is updated last, because the other rows read its prior values.
        for row in range(STATE_SIZE - 1, -1, -1):
            gain = covariances[index, 0, row] * innovation_precision
            for axis in range(2):
                states[index, row, axis] += gain * innovations[index, axis]
            for column in range(row, STATE_SIZE):
                covariances[index, row, column] -= gain * covariances[index, 0, column]
                covariances[index, column, row] = covariances[index, row, column]
    return innovations


@share_with_kernels
def _update_weights(weights: Array, mean_squares: Array, config: FilterBankConfig) -> None:
    """Set `weights` (blend × filter × axis) to the softmin of each filter's cost."""
    costs = np.zeros((2, FILTER_COUNT, 2))
    for row in range(RESIDUAL_ROW_COUNT):
        fast_exponent = config.fast_blend_exponents[row]
        slow_exponent = config.slow_blend_exponents[row]
        for index in range(FILTER_COUNT):
            x_cost = math.log(mean_squares[row, index, 0] + config.residual_floor_variances)
            y_cost = math.log(mean_squares[row, index, 1] + config.residual_floor_variances)
            for axis, cost, other_cost in ((0, x_cost, y_cost), (1, y_cost, x_cost)):
                joint_cost = cost + config.cross_axis_weight * other_cost
                costs[FAST_BLEND, index, axis] += fast_exponent * joint_cost
                costs[SLOW_BLEND, index, axis] += slow_exponent * joint_cost
    for blend in range(2):
        for axis in range(2):
            min_cost = math.inf
            for index in range(FILTER_COUNT):
                min_cost = min(min_cost, costs[blend, index, axis])
            total = 0.0
            for index in range(FILTER_COUNT):
                weights[blend, index, axis] = math.exp(min_cost - costs[blend, index, axis])
                total += weights[blend, index, axis]
            for index in range(FILTER_COUNT):
                weights[blend, index, axis] /= total


@compile_kernel
def _update_bank(
    states: MutableTensor3,
    covariances: MutableTensor3,
    mean_squares: MutableTensor3,
    weights: MutableTensor3,
    dt_s: float,
    position: Vector,
    variance: float,
    drift_variance: float,
    horizon_residuals: Matrix,
    config: FilterBankConfig,
) -> float:
    """Implement `FilterBank.update`. Return the new `normalised_innovation_rms`."""
    _propagate_filters(states, covariances, dt_s, drift_variance)
    innovations = _correct_filters(states, covariances, position, variance)

    sample_duration_s = min(dt_s, config.max_dt_s) * variance / (variance + drift_variance)
    innovation_mean_square = 0.0
    for row in range(RESIDUAL_ROW_COUNT if len(horizon_residuals) else INNOVATION_ROW_COUNT):
        is_innovation = row < INNOVATION_ROW_COUNT
        rate = sample_duration_s / config.residual_time_constants_s[row]
        best_mean_square = 0.0
        for axis in range(2):
            min_mean_square = math.inf
            for index in range(FILTER_COUNT):
                residual = (
                    innovations[index, axis] if is_innovation else horizon_residuals[index, axis]
                )
                mean_square = mean_squares[row, index, axis]
                mean_square += rate * (residual**2 / variance - mean_square)
                mean_squares[row, index, axis] = mean_square
                min_mean_square = min(min_mean_square, mean_square)
            best_mean_square += min_mean_square
        if is_innovation:
            innovation_mean_square = max(innovation_mean_square, best_mean_square)
    _update_weights(weights, mean_squares, config)
    return math.sqrt(innovation_mean_square)


@compile_kernel
def _predict_filter_positions(
    states: Tensor3, weights: Tensor3, horizon_s: float
) -> tuple[Array, Array]:
    """Implement `FilterBank.predict_filter_positions`."""
    transitions = _compute_transitions(horizon_s)
    positions = np.empty((FILTER_COUNT, 2))
    blends = np.zeros((2, 2))
    for index in range(FILTER_COUNT):
        for axis in range(2):
            mode = complex(states[index, 1, axis], states[index, 2, axis])
            position = states[index, 0, axis] + (transitions[index, INTEGRAL] * mode).real
            positions[index, axis] = position
            for blend in range(2):
                blends[blend, axis] += weights[blend, index, axis] * position
    return positions, blends


@compile_kernel
def _predict_trajectory(
    states: Tensor3, weights: Tensor3, fast_fraction: float, horizons_s: Vector
) -> Array:
    """Implement `FilterBank.predict_trajectory`, by stepping from each horizon to the next."""
    position = np.zeros(2)
    weighted_modes = np.empty((2, FILTER_COUNT), np.complex128)
    for index in range(FILTER_COUNT):
        for axis in range(2):
            fast, slow = weights[FAST_BLEND, index, axis], weights[SLOW_BLEND, index, axis]
            weight = slow + fast_fraction * (fast - slow)
            position[axis] += weight * states[index, 0, axis]
            mode = complex(states[index, 1, axis], states[index, 2, axis])
            weighted_modes[axis, index] = weight * mode

    positions = np.empty((len(horizons_s), 2))
    elapsed_s = 0.0
    step_s = horizons_s[0]
    transitions = _compute_transitions(step_s)
    for point, horizon_s in enumerate(horizons_s):
        if abs(horizon_s - elapsed_s - step_s) > STEP_TOLERANCE_S:
            step_s = horizon_s - elapsed_s
            transitions = _compute_transitions(step_s)
        elapsed_s += step_s
        for axis in range(2):
            displacement = 0.0
            for index in range(FILTER_COUNT):
                displacement += (transitions[index, INTEGRAL] * weighted_modes[axis, index]).real
                weighted_modes[axis, index] *= transitions[index, GROWTH]
            position[axis] += displacement
            positions[point, axis] = position[axis]
    return positions


def _create_initial_covariances(config: FilterBankConfig) -> Array:
    """Return filter × state × state."""
    covariances = np.zeros((FILTER_COUNT, STATE_SIZE, STATE_SIZE))
    covariances[:, 0, 0] = config.initial_position_std_px**2
    covariances[_MOVING_FILTERS, 1, 1] = config.initial_velocity_std_px_s**2
    # Apart from damping, an oscillator's acceleration is −Im(eigenvalue)·Im(z).
    is_oscillator = _EIGENVALUES.imag > 0
    stds_px_s = config.initial_acceleration_std_px_s2 / _EIGENVALUES.imag[is_oscillator]
    covariances[is_oscillator, 2, 2] = stds_px_s**2
    return covariances


class FilterBank:
    def __init__(self, position: Array) -> None:
        config = get_config(FilterBankConfig)
        self._config_record = pack_record(config)
        self._states = np.zeros((FILTER_COUNT, STATE_SIZE, 2))  # filter × state × axis
        self._states[:, 0] = position
        self._covariances = _create_initial_covariances(config)
        # Row × filter × axis, in units of the measurement's variance.
        self._mean_squared_residuals = np.ones((RESIDUAL_ROW_COUNT, FILTER_COUNT, 2))
        self._mean_squared_residuals[:, _MOVING_FILTERS] = config.initial_moving_residual_variances
        self._weights = np.full((2, FILTER_COUNT, 2), 1 / FILTER_COUNT)  # blend × filter × axis
        # The best filters' recent 2-D innovation, in standard deviations of the measurement.
        self.normalised_innovation_rms = math.sqrt(2)

    def update(
        self,
        dt_s: float,
        position: Array,
        variance: float,
        drift_variance: float,
        horizon_residuals: Array,
    ) -> None:
        """Advance every filter by `dt_s`, correct it with `position`, and update the weights.

        `variance` is that of the measurement. `drift_variance` is that of a permanent shift of the
        world frame, which is not target motion. `horizon_residuals` (filter × axis) is the error of
        the predictions that were made one horizon ago. It has no rows if none was due.
        """
        self.normalised_innovation_rms = _update_bank(
            self._states,
            self._covariances,
            self._mean_squared_residuals,
            self._weights,
            dt_s,
            position,
            variance,
            drift_variance,
            horizon_residuals,
            self._config_record,
        )

    def apply_zoom(self, factor: float) -> None:
        self._states *= factor

    def estimate_velocity(self) -> Array:
        """Return the mean of the two blends' velocities."""
        velocity: Array = np.einsum("bfa,fa->a", self._weights, self._states[:, 1]) / 2
        return velocity

    def predict_filter_positions(self, horizon_s: float) -> tuple[Array, Array]:
        """Return the positions after `horizon_s`: filter × axis, and blend × axis."""
        return _predict_filter_positions(self._states, self._weights, horizon_s)

    def predict_trajectory(self, horizons_s: Array, fast_fraction: float) -> Array:
        """Return horizon × axis, for `fast_fraction` of the fast blend and the rest of the slow."""
        return _predict_trajectory(self._states, self._weights, fast_fraction, horizons_s)
