"""Predict the target's trajectory, in world coordinates.

A filter bank makes the prediction. A ridge regression on the recent trajectory predicts the bank's
residual, which corrects for motion patterns that no filter models. Its correction is scaled by how
well recent corrections matched their residuals.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headctl.estimation.filter_bank import FAST_BLEND, SLOW_BLEND, FilterBank
from headctl.estimation.tracks import MultiObjectTrackerConfig
from headctl.linear_algebra import solve_positive_definite
from headctl.tuning import get_config
from headctl.types import Array
from headctl_jit import (
    Matrix,
    MutableMatrix,
    MutableTensor3,
    Tensor3,
    Vector,
    compile_kernel,
    pack_record,
    share_with_kernels,
)

REFERENCE_FPS = 30  # of the lags and the sample weights, whatever the camera's frame rate
# An axis's features are its displacements between consecutive lags, the other axis's between a few
# of them (a person's bob and sway are coupled), and three more from the filter bank.
_LAG_FRAMES = (0, 1, 2, 4, 7, 11, 16, 22, 30, 40, 52, 66, 84)
REGRESSION_LAGS_S = np.array(_LAG_FRAMES) / REFERENCE_FPS
CROSS_AXIS_LAG_INDICES = tuple(_LAG_FRAMES.index(lag) for lag in (0, 2, 7, 16, 30))
SPEED_LAG_INDEX = _LAG_FRAMES.index(7)  # the start of the recent displacement
BANK_FEATURE_COUNT = 3
CROSS_AXIS_FEATURE_START = BANK_FEATURE_COUNT + len(REGRESSION_LAGS_S) - 1
FEATURE_COUNT = CROSS_AXIS_FEATURE_START + len(CROSS_AXIS_LAG_INDICES) - 1
# The columns of each axis's running statistics of the scored predictions.
RESIDUAL_MEAN_SQUARE = 0
CORRECTION_RESIDUAL_SUM = 1  # the weighted sum of correction × residual
CORRECTION_SQUARE_SUM = 2
HISTORY_SPARE_ROWS = 256  # appended between compactions of the position history
_NO_RESIDUALS = np.empty((0, 2))


@dataclass(frozen=True)
class TargetPredictorConfig:
    # An innovation is a discontinuity if it exceeds the sum of a constant, a multiple of the recent
    # innovations, and a speed times the interval.
    discontinuity_threshold_px: float = 15.0
    discontinuity_sigmas: float = 5.0
    discontinuity_speed_px_s: float = 300.0
    fast_blend_fraction: float = 0.15  # the rest is the filter bank's slow blend

    ridge_penalty: float = 40.0  # on the regression's coefficients
    cross_axis_feature_scale: float = 0.22  # under 1, so that the penalty shrinks those more
    speed_change_floor_px: float = 5.0  # added to the denominator of the relative change of speed
    regression_time_constant_s: float = 30.0  # of its exponential forgetting
    # The current features count as this many frames that needed no correction, so the correction is
    # small for a trajectory unlike the training data.
    zero_correction_prior_frames: float = 6.0
    outlier_sigmas: float = 8.0  # the scale of the Cauchy weight on each sample
    # A sample's variance includes this fraction of the recent mean squared residual, so that a
    # burst of unpredictable motion does not dominate the fit.
    residual_variance_fraction: float = 0.022
    residual_time_constant_s: float = 0.6  # of that mean
    # The correction's gain is the least-squares slope of the residuals on the earlier corrections.
    max_correction_gain: float = 1.2  # also its prior
    gain_prior_frames: float = 6.0  # the weight of that prior
    gain_time_constant_s: float = 8.0
    max_interpolation_gap_s: float = 0.2  # a prediction that is due in a longer gap is not scored
    max_correction_horizons: float = 2.0  # the correction grows linearly up to this many horizons

    linear_fit_window_s: float = 1.2  # of the constant-velocity extrapolation
    linear_fit_penalty_s2: float = 0.01  # the ridge penalty on its velocity


class _PendingPrediction(NamedTuple):
    """A prediction that will be scored once the position at `due_s` is known."""

    due_s: float
    filter_positions: Array  # filter × axis
    blended_position: Array
    correction: Array  # before the gain
    features: Array  # feature × axis


@compile_kernel
def _add_sample(
    moments: MutableTensor3,
    statistics: MutableMatrix,
    features: Matrix,
    correction: Vector,
    residuals: Vector,
    dt_s: float,
    variance: float,
    config: TargetPredictorConfig,
) -> None:
    """Add a scored prediction to each axis's `statistics` and `moments` (the lower triangle)."""
    frame_count = REFERENCE_FPS * dt_s
    rate = min(dt_s / config.residual_time_constant_s, 1.0)
    gain_decay = math.exp(-dt_s / config.gain_time_constant_s)
    for axis in range(2):
        residual = residuals[axis]
        mean_square = statistics[axis, RESIDUAL_MEAN_SQUARE]
        mean_square += rate * (residual**2 - mean_square)
        statistics[axis, RESIDUAL_MEAN_SQUARE] = mean_square
        weighted_correction = correction[axis] * frame_count / (variance + mean_square)
        statistics[axis, CORRECTION_RESIDUAL_SUM] *= gain_decay
        statistics[axis, CORRECTION_RESIDUAL_SUM] += weighted_correction * residual
        statistics[axis, CORRECTION_SQUARE_SUM] *= gain_decay
        statistics[axis, CORRECTION_SQUARE_SUM] += weighted_correction * correction[axis]

        sample_variance = variance + config.residual_variance_fraction * mean_square
        weight = frame_count / (sample_variance + (residual / config.outlier_sigmas) ** 2)
        for row in range(FEATURE_COUNT):
            weighted_feature = weight * features[row, axis]
            moments[axis, FEATURE_COUNT, row] += weighted_feature * residual
            for column in range(row + 1):
                moments[axis, row, column] += weighted_feature * features[column, axis]


@share_with_kernels
def _interpolate_lags(history: Array) -> Array:
    """Return the positions (lag × axis) at `REGRESSION_LAGS_S` before the last row of `history`."""
    positions = np.empty((len(REGRESSION_LAGS_S), 2))
    row = len(history) - 1
    for index, lag_s in enumerate(REGRESSION_LAGS_S):
        time_s = history[-1, 0] - lag_s
        while row > 0 and history[row, 0] > time_s:
            row -= 1
        for axis in range(2):
            positions[index, axis] = history[row, 1 + axis]
            if history[row, 0] < time_s:
                fraction = (time_s - history[row, 0]) / (history[row + 1, 0] - history[row, 0])
                step = history[row + 1, 1 + axis] - history[row, 1 + axis]
                positions[index, axis] += fraction * step
    return positions


@share_with_kernels
def _compute_features(
    history: Array, blends: Array, blended_position: Array, config: TargetPredictorConfig
) -> Array:
    """Return feature × axis, in pixels."""
    lagged = _interpolate_lags(history)
    predicted_distance = math.hypot(
        blended_position[0] - lagged[0, 0], blended_position[1] - lagged[0, 1]
    )
    recent_distance = math.hypot(
        lagged[0, 0] - lagged[SPEED_LAG_INDEX, 0], lagged[0, 1] - lagged[SPEED_LAG_INDEX, 1]
    )
    # The bank is linear, so it errs in one way as a move starts, and in another as it ends.
    relative_speed_change = (predicted_distance - recent_distance) / (
        predicted_distance + recent_distance + config.speed_change_floor_px
    )
    features = np.empty((FEATURE_COUNT, 2))
    for axis in range(2):
        predicted_displacement = blended_position[axis] - lagged[0, axis]
        features[0, axis] = blends[FAST_BLEND, axis] - blends[SLOW_BLEND, axis]
        features[1, axis] = predicted_displacement
        features[2, axis] = predicted_displacement * relative_speed_change
        for index in range(len(REGRESSION_LAGS_S) - 1):
            displacement = lagged[index, axis] - lagged[index + 1, axis]
            features[BANK_FEATURE_COUNT + index, axis] = displacement
        for index in range(len(CROSS_AXIS_LAG_INDICES) - 1):
            later, earlier = CROSS_AXIS_LAG_INDICES[index], CROSS_AXIS_LAG_INDICES[index + 1]
            displacement = lagged[later, 1 - axis] - lagged[earlier, 1 - axis]
            features[CROSS_AXIS_FEATURE_START + index, axis] = (
                config.cross_axis_feature_scale * displacement
            )
    return features


@share_with_kernels
def _compute_gain(statistics: Array, axis: int, config: TargetPredictorConfig) -> float:
    prior_sum = config.gain_prior_frames * config.max_correction_gain
    gain: float = (statistics[axis, CORRECTION_RESIDUAL_SUM] + prior_sum) / (
        statistics[axis, CORRECTION_SQUARE_SUM] + config.gain_prior_frames
    )
    return min(max(gain, 0.0), config.max_correction_gain)


@compile_kernel
def _compute_correction(
    moments: Tensor3,
    statistics: Matrix,
    history: Matrix,
    blends: Matrix,
    variance: float,
    config: TargetPredictorConfig,
) -> tuple[Array, Array, Array, Array]:
    """Solve each axis's ridge regression, and evaluate it at the current features.

    Return the correction times its gain, and then the last three fields of `_PendingPrediction`.
    """
    blended_position = np.empty(2)
    for axis in range(2):
        fast, slow = blends[FAST_BLEND, axis], blends[SLOW_BLEND, axis]
        blended_position[axis] = slow + config.fast_blend_fraction * (fast - slow)
    features = _compute_features(history, blends, blended_position, config)

    correction = np.zeros(2)
    scaled_correction = np.empty(2)
    gram = np.empty((FEATURE_COUNT, FEATURE_COUNT))
    for axis in range(2):
        mean_square = statistics[axis, RESIDUAL_MEAN_SQUARE]
        sample_variance = variance + config.residual_variance_fraction * mean_square
        prior_weight = config.zero_correction_prior_frames / sample_variance
        for row in range(FEATURE_COUNT):
            weighted_feature = prior_weight * features[row, axis]
            for column in range(row + 1):
                prior = weighted_feature * features[column, axis]
                gram[row, column] = moments[axis, row, column] + prior
            gram[row, row] += config.ridge_penalty
        coefficients = solve_positive_definite(gram, moments[axis, FEATURE_COUNT])
        for row in range(FEATURE_COUNT):
            correction[axis] += coefficients[row] * features[row, axis]
        scaled_correction[axis] = correction[axis] * _compute_gain(statistics, axis, config)
    return scaled_correction, blended_position, correction, features


@compile_kernel
def _add_correction(
    positions: MutableMatrix,
    horizons_s: Vector,
    correction: Vector,
    correction_horizon_s: float,
    max_scale: float,
) -> None:
    """Add `correction` to `positions` (horizon × axis), in proportion to each horizon."""
    for point in range(len(horizons_s)):
        scale = min(horizons_s[point] / correction_horizon_s, max_scale)
        for axis in range(2):
            positions[point, axis] += scale * correction[axis]


class TargetPredictor:
    def __init__(self, time_s: float, position: Array) -> None:
        self._filter_bank = FilterBank(position)
        self._history = np.array([(time_s, *position)])  # rows of (time, x, y), then spare rows
        self._history_count = 1
        self._time_s = time_s
        self._horizon_s = 1.0
        self._pending_predictions: deque[_PendingPrediction] = deque()
        # For each axis, the weighted products of (features, residual) with the features.
        self._moments = np.zeros((2, FEATURE_COUNT + 1, FEATURE_COUNT))
        self._statistics = np.zeros((2, CORRECTION_SQUARE_SUM + 1))
        self._correction = np.zeros(2)  # at `_horizon_s`
        self._config = get_config(TargetPredictorConfig)
        self._config_record = pack_record(self._config)
        self._max_extrapolation_s = get_config(MultiObjectTrackerConfig).max_extrapolation_s

    def is_discontinuity(self, time_s: float, innovation_px: float, variance: float) -> bool:
        """Return True if a measurement is too late, or too far from the prediction, to be fused."""
        config = self._config
        dt_s = time_s - self._time_s
        innovation_rms = self._filter_bank.normalised_innovation_rms
        noise_px = config.discontinuity_sigmas * math.sqrt(variance) * innovation_rms
        gate_px = (
            config.discontinuity_threshold_px + noise_px + config.discontinuity_speed_px_s * dt_s
        )
        return dt_s > self._max_extrapolation_s or innovation_px > gate_px

    def update(
        self,
        time_s: float,
        position: Array,
        variance: float,
        drift_variance: float,
        horizon_s: float,
    ) -> None:
        """Add a measurement, and optimise the prediction for `horizon_s` ahead.

        The variances are those of `FilterBank.update`.
        """
        dt_s = time_s - self._time_s
        self._time_s = time_s
        self._horizon_s = horizon_s
        horizon_residuals = self._score_due_predictions(dt_s, position, variance)
        self._filter_bank.update(dt_s, position, variance, drift_variance, horizon_residuals)
        self._append_history(position)
        filter_positions, blends = self._filter_bank.predict_filter_positions(horizon_s)
        self._correction, blended_position, correction, features = _compute_correction(
            self._moments,
            self._statistics,
            self._history[: self._history_count],
            blends,
            variance,
            self._config_record,
        )
        self._pending_predictions.append(
            _PendingPrediction(
                time_s + horizon_s, filter_positions, blended_position, correction, features
            )
        )

    def apply_zoom(self, factor: float) -> None:
        self._filter_bank.apply_zoom(factor)
        self._history[:, 1:] *= factor
        self._correction = self._correction * factor
        self._pending_predictions = deque(
            _PendingPrediction(
                due_s=prediction.due_s,
                filter_positions=prediction.filter_positions * factor,
                blended_position=prediction.blended_position * factor,
                correction=prediction.correction * factor,
                features=prediction.features * factor,
            )
            for prediction in self._pending_predictions
        )

    def predict_positions(self, times_s: Array) -> Array:
        """Return the predicted positions: time × axis."""
        config = self._config
        horizons_s = np.minimum(times_s - self._time_s, self._max_extrapolation_s)
        positions = self._filter_bank.predict_trajectory(horizons_s, config.fast_blend_fraction)
        _add_correction(
            positions, horizons_s, self._correction, self._horizon_s, config.max_correction_horizons
        )
        return positions

    def estimate_velocity(self) -> Array:
        return self._filter_bank.estimate_velocity()

    def predict_search_position(self, time_s: float) -> Array:
        """Return the position at which to search for the target in the frame of `time_s`."""
        times_s = np.array([time_s])
        if time_s - self._time_s > self._config.linear_fit_window_s / 2:
            return np.asarray(self.extrapolate_positions(times_s)[0])
        return np.asarray(self.predict_positions(times_s)[0])

    def extrapolate_positions(self, times_s: Array) -> Array:
        """Extrapolate a least-squares line, which over a long gap is more robust than a curve."""
        config = self._config
        history = self._get_recent_history(config.linear_fit_window_s)
        means = history.mean(axis=0)
        deviations = history - means
        offsets_s = deviations[:, 0]
        velocity = (
            offsets_s @ deviations[:, 1:] / (offsets_s @ offsets_s + config.linear_fit_penalty_s2)
        )
        horizons_s = np.minimum(times_s, self._time_s + self._max_extrapolation_s) - means[0]
        positions: Array = means[1:] + np.outer(horizons_s, velocity)
        return positions

    def _get_recent_history(self, window_s: float) -> Array:
        history = self._history[: self._history_count]
        return history[history[:, 0] > self._time_s - window_s]

    def _append_history(self, position: Array) -> None:
        if self._history_count == len(self._history):
            window_s = max(REGRESSION_LAGS_S[-1], self._config.linear_fit_window_s)
            history = self._get_recent_history(window_s)
            self._history = np.vstack([history, np.zeros((HISTORY_SPARE_ROWS, 3))])
            self._history_count = len(history)
        self._history[self._history_count] = self._time_s, position[0], position[1]
        self._history_count += 1

    def _score_due_predictions(self, dt_s: float, position: Array, variance: float) -> Array:
        """Add each due prediction to the regression. Return the last's residuals: filter × axis."""
        config = self._config
        self._moments *= math.exp(-dt_s / config.regression_time_constant_s)
        previous_position = self._history[self._history_count - 1, 1:]
        filter_residuals = _NO_RESIDUALS
        while self._pending_predictions and self._pending_predictions[0].due_s <= self._time_s:
            prediction = self._pending_predictions.popleft()
            if dt_s >= config.max_interpolation_gap_s:
                continue
            age_s = self._time_s - prediction.due_s
            due_position = position + (previous_position - position) * (age_s / dt_s)
            filter_residuals = due_position - prediction.filter_positions
            _add_sample(
                self._moments,
                self._statistics,
                prediction.features,
                prediction.correction,
                due_position - prediction.blended_position,
                dt_s,
                variance,
                self._config_record,
            )
        return filter_residuals
