"""The head's update rule: each cell holds a linear map, and a Kalman filter on ρ² trains them all.

    Y*(error, pose) = base inverse Jacobian · Σ hᵢ(error, pose) · Aᵢ · error

Departures from the paper, which `cells.py` cites:

- Each cell holds a linear map Aᵢ in place of a constant, and the weights hᵢ blend the cells. So the
  step is zero at the aim point, and smooth everywhere.
- Eq. 3 models the distance as a plane about Y*, and Eq. 14 and 15 estimate its level and slope.
  Here both follow from Eq. 1. If the gas predicts that a point ends at m, and is wrong by δ, then
  ρ² = ‖m‖² + 2·m·δ + ‖δ‖². The slope is 2·m, and the level is ‖δ‖².
- Eq. 16 moves the winner down that slope at a constant rate γ. A head gives too few samples for
  that, so γ is a Kalman gain, under a prior that makes nearby cells similar.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from headctl.learning.neural_gas.blend import (
    BlendArrays,
    Matrix2,
    blend_maps,
    blend_maps_at_rows,
    combine_maps,
    compute_cell_weights,
    invert_matrix,
    invert_step_px,
    invert_steps_at_rows,
    multiply_vector,
)
from headctl.learning.neural_gas.cells import Cells
from headctl.learning.neural_gas.map_prior import (
    BLEND_WIDTH,
    MapPriorConfig,
    compute_prior_covariance,
)
from headctl.learning.neural_gas.shared_map import SharedMap, fit_shared_map
from headctl.linear_algebra import compute_dot_product, solve_positive_definite
from headctl.tuning import get_config
from headctl.types import Array, Pair
from headctl_jit import Matrix, Vector, compile_kernel, pack_record, share_with_kernels

FREE_LEVEL_SCALE = 10.0  # the std of a level that is left free, over its measured value
# The filter's state is the maps' entries, and then each joint's lost motion.
MAP_STATES = slice(0, -2)
LOST_MOTION_STATES = slice(-2, None)


@dataclass(frozen=True)
class LocalMapRuleConfig:
    max_shared_map_std: float = 0.15  # relative; below it, the cells' own maps take over
    shared_map_bias_std: float = 0.15  # relative: lost motion biases that map's small moves
    lost_motion_std_deg: float = 1.0  # the prior on what a reversal loses
    process_noise_std: float = 3e-4  # the gain's relative drift for each move, at all poses alike
    model_std_fraction: float = 0.01  # of an error's length: what the blend cannot represent
    # The slopes come from the present maps, so this much of a predicted variance is noise.
    linearisation_variance_fraction: float = 0.1
    point_std_px: float = 1.0  # of each distance, apart from what a move's points have in common
    local_scale_std: float = 0.2  # relative, of the distances near the end of a move
    min_move_std_px: float = 2.0  # the floor on the estimated noise of a move on a target
    outlier_sigmas: float = 4.0  # a larger innovation is given less weight
    # σ_n of Eq. 10 is this many times the gas's recent error. The larger it is, the nearer ρ² is to
    # linear in that error.
    noise_per_error: float = 3.0
    noise_range_px: tuple[float, float] = (3.0, 160.0)
    initial_error_px: float = 20.0
    recent_move_count: float = 8.0  # the memory of the running means


@share_with_kernels
def _linearise_end(
    arrays: BlendArrays, x: Array, action: Array, reversals: Array, lost_motion_deg: Array
) -> tuple[Pair, Array]:
    """Return m for the input `x`, and its derivative along the state: axis × state.

    A point's step from the end of the move is its step from the start, less the move.
    """
    positions, local_maps, base = arrays
    error_px = x[0], x[1]
    start_weights = compute_cell_weights(positions, error_px, (x[2], x[3]))
    pan_step_deg, tilt_step_deg = multiply_vector(combine_maps(arrays, start_weights), error_px)
    remainder_deg = (
        pan_step_deg - (action[0] - reversals[0] * lost_motion_deg[0]),
        tilt_step_deg - (action[1] - reversals[1] * lost_motion_deg[1]),
    )
    end_pose_deg = x[2] + action[0], x[3] + action[1]
    end_px = invert_step_px(arrays, remainder_deg, end_pose_deg, (0.0, 0.0))

    end_weights = compute_cell_weights(positions, end_px, end_pose_deg)
    image_jacobian = invert_matrix(combine_maps(arrays, end_weights))
    sensitivities = np.empty((2, local_maps.size + 2))
    for output in range(2):
        x_gain, y_gain = multiply_vector(image_jacobian, (base[0, output], base[1, output]))
        for cell in range(len(local_maps)):
            for axis in range(2):
                feature = start_weights[cell] * error_px[axis] - end_weights[cell] * end_px[axis]
                state = 4 * cell + 2 * axis + output
                sensitivities[0, state] = x_gain * feature
                sensitivities[1, state] = y_gain * feature
    for joint in range(2):
        sensitivities[0, local_maps.size + joint] = image_jacobian[joint] * reversals[joint]
        sensitivities[1, local_maps.size + joint] = image_jacobian[2 + joint] * reversals[joint]
    return end_px, sensitivities


@compile_kernel
def _linearise_move(
    arrays: BlendArrays, inputs: Matrix, action: Vector, reversals: Vector, lost_motion_deg: Vector
) -> tuple[Array, Array]:
    """Return m for each input, and rows of derivatives along the state.

    There is one row for the slope 2·m·δ of each point's ρ², and then one for each axis of the
    points' mean δ.
    """
    point_count = len(inputs)
    ends_px = np.empty((point_count, 2))
    slopes = np.zeros((point_count + 2, arrays[1].size + 2))
    for point in range(point_count):
        (x_px, y_px), sensitivities = _linearise_end(
            arrays, inputs[point], action, reversals, lost_motion_deg
        )
        ends_px[point, 0] = x_px
        ends_px[point, 1] = y_px
        for state in range(slopes.shape[1]):
            along_x = sensitivities[0, state]
            along_y = sensitivities[1, state]
            slopes[point, state] = 2 * (x_px * along_x + y_px * along_y)
            slopes[point_count, state] += along_x * (1 / point_count)
            slopes[point_count + 1, state] += along_y * (1 / point_count)
    return ends_px, slopes


@share_with_kernels
def _invert_with_outlier_weight(
    covariance: Array, innovations: Array, outlier_sigmas: float
) -> tuple[Array, float]:
    """Return the inverse of `covariance`, reduced for an outlier, and the innovations' χ².

    A target that moved, or a point on something that moved, gives an outlier.
    """
    size = len(innovations)
    squared_sigmas = compute_dot_product(
        innovations, solve_positive_definite(covariance, innovations)
    )
    precision = np.empty((size, size))
    for row in range(size):
        weighted_unit_vector = np.zeros(size)
        weighted_unit_vector[row] = 1 / max(1.0, squared_sigmas / outlier_sigmas**2)
        solution = solve_positive_definite(covariance, weighted_unit_vector)
        for column in range(size):
            precision[row, column] = solution[column]
    return precision, squared_sigmas


@compile_kernel
def _compute_innovations(
    inputs: Matrix,
    ends_px: Matrix,
    distances_px: Vector,
    slope_covariance: Matrix,
    move_variance_px2: float,
    config: LocalMapRuleConfig,
) -> tuple[Array, Array, float, float]:
    """Return the residuals of ρ² from its level, and their precision matrix. Eq. 14 and 15.

    Also return a sample of ‖δ‖², and the result of `update_together`. `slope_covariance` is the
    filter's covariance, projected on the rows from `_linearise_move`.
    """
    count = len(inputs)
    mean_x_px = mean_y_px = 0.0
    for point in range(count):
        mean_x_px += inputs[point, 0] / count
        mean_y_px += inputs[point, 1] / count

    # δ's covariance: the filter's own uncertainty, and the noise of the move.
    noise_px2 = move_variance_px2 + config.model_std_fraction**2 * (mean_x_px**2 + mean_y_px**2)
    x_variance = slope_covariance[count, count] + noise_px2
    y_variance = slope_covariance[count + 1, count + 1] + noise_px2
    level_px2 = x_variance + y_variance
    level_variance = 2 * (
        x_variance**2 + y_variance**2 + 2 * slope_covariance[count, count + 1] ** 2
    )

    innovations = np.empty(count)
    mean_innovation = squared_error_px2 = 0.0
    for point in range(count):
        length_px = math.hypot(ends_px[point, 0], ends_px[point, 1])
        innovations[point] = distances_px[point] ** 2 - length_px**2 - level_px2
        mean_innovation += innovations[point] / count
        # A distance shows one of δ's two components.
        squared_error_px2 += 2 * (distances_px[point] - length_px) ** 2 / count

    covariance = np.empty((count, count))
    for row in range(count):
        for column in range(count):
            product_px2 = (
                ends_px[row, 0] * ends_px[column, 0] + ends_px[row, 1] * ends_px[column, 1]
            )
            entry = (1 + config.linearisation_variance_fraction) * slope_covariance[row, column]
            entry += 4 * noise_px2 * product_px2 + level_variance
            if row == column:
                entry += 4 * config.point_std_px**2 * (product_px2 + 1)
            if count > 1:  # use only the slope: the level and the local scale are left free
                entry += (2 * config.local_scale_std * product_px2) ** 2
                entry += (FREE_LEVEL_SCALE * mean_innovation) ** 2
            covariance[row, column] = entry

    precision, squared_sigmas = _invert_with_outlier_weight(
        covariance, innovations, config.outlier_sigmas
    )
    noise_fraction = 2 * move_variance_px2 / level_px2
    excess_fraction = (min(squared_sigmas, config.outlier_sigmas) - 1) * noise_fraction
    return innovations, precision, squared_error_px2, excess_fraction


class LocalMapRule:
    """It has no scale until `initialise_maps` is called, or the shared map has converged."""

    state: ClassVar = {
        "base": "base_inverse_jacobian_deg_per_px",
        "maps": "local_maps",
        "covariance": "covariance",
        "lost_motion": "_lost_motion_deg",
        "directions": "_directions",
        "move_variance": "_move_variance_px2",
        "squared_error": "_squared_error_px2",
        "shared_samples": "_shared_map_samples",
    }

    def __init__(self, cells: Cells) -> None:
        config = get_config(LocalMapRuleConfig)
        self.cells = cells
        self.base_inverse_jacobian_deg_per_px = np.zeros((2, 2))
        self.local_maps = np.tile(np.eye(2), (len(cells.positions), 1, 1))  # cell × input × output
        self.covariance = np.zeros((self.local_maps.size + 2,) * 2)
        self.covariance[LOST_MOTION_STATES, LOST_MOTION_STATES] = (
            config.lost_motion_std_deg** 2 * np.eye(2)
        )
        self.shared_map: SharedMap | None = None
        self._shared_map_samples = np.zeros((0, 5))
        self._lost_motion_deg = np.zeros(2)
        self._directions = np.zeros(2)  # of each joint's latest move
        self._move_variance_px2 = config.min_move_std_px**2  # on each axis
        self._squared_error_px2 = config.initial_error_px**2

    @property
    def has_scale(self) -> bool:
        return bool(self.base_inverse_jacobian_deg_per_px.any())

    @property
    def noise_amplitude_px(self) -> float:
        """σ_n of Eq. 10. It shrinks with the distances, as the paper's conclusion suggests."""
        config = get_config(LocalMapRuleConfig)
        low_px, high_px = config.noise_range_px
        return min(
            max(config.noise_per_error * math.sqrt(self._squared_error_px2), low_px), high_px
        )

    @property
    def move_std_px(self) -> float:
        """The estimated noise of a move on a target, which no map can remove."""
        return math.sqrt(2 * self._move_variance_px2)

    @property
    def output_covariance(self) -> Array:
        """The covariance of the (cell, input) entries, averaged over the two outputs."""
        covariance = self.covariance[MAP_STATES, MAP_STATES]
        return (covariance[::2, ::2] + covariance[1::2, 1::2]) / 2

    @property
    def _blend_arrays(self) -> BlendArrays:
        return self.cells.positions, self.local_maps, self.base_inverse_jacobian_deg_per_px

    def set_output_covariance(self, covariance: Array) -> None:
        self.covariance[MAP_STATES, MAP_STATES] = np.kron(covariance, np.eye(2))

    def initialise_maps(self, inverse_jacobian: Array, pose_deg: Array, gain_std: float) -> None:
        """Give every cell one matrix, whose relative std at `pose_deg` is at most `gain_std`."""
        self.base_inverse_jacobian_deg_per_px = np.asarray(inverse_jacobian, float)
        prior = compute_prior_covariance(get_config(MapPriorConfig))
        weights = self._compute_blend_weights(np.zeros(2), pose_deg)
        cross_covariance = prior @ weights
        variance = weights @ cross_covariance + gain_std**2
        posterior = prior - np.outer(cross_covariance, cross_covariance) / variance
        self.set_output_covariance(np.asarray(np.kron(posterior, np.eye(2))))

    def compute_matrix_entries(self, error_px: Pair, pose_deg: Pair) -> Matrix2:
        """Return the inverse Jacobian at one input, row by row."""
        return blend_maps(self._blend_arrays, error_px, pose_deg)

    def compute_inverse_jacobian(self, errors_px: Array, poses_deg: Array) -> Array:
        entries = blend_maps_at_rows(self._blend_arrays, _get_rows(errors_px), _get_rows(poses_deg))
        return entries.reshape(*errors_px.shape, 2)

    def predict_steps_deg(self, errors_px: Array, poses_deg: Array) -> Array:
        inverse_jacobians = self.compute_inverse_jacobian(errors_px, poses_deg)
        return (inverse_jacobians @ errors_px[..., None])[..., 0]

    def invert_steps_px(
        self, steps_deg: Array, poses_deg: Array, initial_errors_px: Array | None = None
    ) -> Array:
        """Return the errors for which `predict_steps_deg` gives `steps_deg`.

        The search starts from `initial_errors_px`, or else from the aim point.
        """
        if initial_errors_px is None:
            initial_errors_px = np.zeros_like(steps_deg)
        errors_px = invert_steps_at_rows(
            self._blend_arrays,
            _get_rows(steps_deg),
            _get_rows(poses_deg),
            _get_rows(initial_errors_px),
        )
        return errors_px.reshape(steps_deg.shape)

    def compute_features(self, errors_px: Array, poses_deg: Array) -> Array:
        """Return hᵢ · error, flattened over (cell, input). The step is linear in these."""
        weights = self._compute_blend_weights(errors_px, poses_deg)
        return (weights[..., None] * errors_px[..., None, :]).reshape(*errors_px.shape[:-1], -1)

    def compute_std_px(self, features: Array) -> Array:
        """Return the RMS length of the error in the step that has these features."""
        axis_variances = (features @ self.output_covariance * features).sum(axis=-1)
        return np.asarray(np.sqrt(2 * axis_variances))

    def predict_outputs(self, cell: int | slice, x: Array) -> Array:
        """Return Y* of Eq. 10. Every cell contributes, whichever is the winner."""
        if self.has_scale:
            return self.predict_steps_deg(x[:2], x[2:])
        return self.shared_map.predict_step_deg(x[:2]) if self.shared_map else np.zeros(2)

    def draw_noise(self, cell: int, rng: np.random.Generator) -> Array:
        """Return σ_n·Φ of Eq. 10, in degrees. Departure: Φ has unit length."""
        angle_rad = rng.uniform(0, 2 * math.pi)
        direction = np.array([math.cos(angle_rad), math.sin(angle_rad)])
        if self.has_scale:
            return np.asarray(
                self.base_inverse_jacobian_deg_per_px @ (self.noise_amplitude_px * direction)
            )
        largest_move_deg = np.abs(self._shared_map_samples[:, 2:4]).max(initial=1.0)
        return np.asarray(2 * largest_move_deg * direction)

    def update(self, cells: Cells, cell: int, x: Array, action: Array, distance: float) -> float:
        """Run steps {6} and {7} on the next of a sequence of moves from rest to rest."""
        reversals = self.record_move(action)
        if not self.has_scale:
            self._update_shared_map(x, action, distance)
            return self._squared_error_px2
        config = get_config(LocalMapRuleConfig)
        excess_fraction = self.update_together(
            x[None], action, np.array([distance]), self._move_variance_px2, reversals
        )
        self._move_variance_px2 = max(
            self._move_variance_px2 * (1 + excess_fraction / config.recent_move_count),
            config.min_move_std_px**2 / 2,
        )
        return self._squared_error_px2

    def record_move(self, move_deg: Array) -> Array:
        """Return the signed fraction of each joint's lost motion that `move_deg` takes up."""
        directions = np.where(move_deg == 0, self._directions, np.sign(move_deg))
        reversals = (directions - self._directions) / 2
        self._directions = directions
        return reversals

    def update_together(
        self,
        inputs: Array,
        action: Array,
        distances_px: Array,
        move_variance_px2: float,
        reversals: Array,
    ) -> float:
        """Run steps {6} and {7} on several points that one move has left at `distances_px`.

        They share the level ‖δ‖², so it cancels between points whose m are opposite. Return the
        evidence that `move_variance_px2` is too small (positive) or too large (negative).
        """
        config = get_config(LocalMapRuleConfig)
        ends_px, slopes = _linearise_move(
            self._blend_arrays, inputs, action, reversals, self._lost_motion_deg
        )
        cross_covariance = slopes @ self.covariance
        innovations, precision, squared_error_px2, excess_fraction = _compute_innovations(
            inputs,
            ends_px,
            distances_px,
            cross_covariance @ slopes.T,
            move_variance_px2,
            pack_record(config),
        )

        # Eq. 16, with the Kalman gain as γ.
        cross_covariance = cross_covariance[: len(inputs)]
        gain = cross_covariance.T @ precision
        correction = gain @ innovations
        self.local_maps += correction[MAP_STATES].reshape(self.local_maps.shape)
        self._lost_motion_deg = np.maximum(
            self._lost_motion_deg + correction[LOST_MOTION_STATES], 0
        )
        self.covariance -= np.dot(gain, cross_covariance)  # `@` is slow on an outer product
        self.add_gain_variance(config.process_noise_std**2)

        self._squared_error_px2 += (
            squared_error_px2 - self._squared_error_px2
        ) / config.recent_move_count
        return excess_fraction

    def add_gain_variance(self, variance: float) -> None:
        """Add an uncertainty that is common to all cells, and independent between the entries."""
        for entry in range(4):
            self.covariance[entry:-2:4, entry:-2:4] += variance

    def transform_maps(self, cell_transform: Array) -> None:
        """Replace each cell's map by a linear combination of the cells' maps."""
        self.local_maps = np.tensordot(cell_transform, self.local_maps, 1)
        covariance = self.covariance
        for _ in range(2):  # transform the rows, and then the columns
            covariance = covariance.T.copy()
            cell_rows = covariance[MAP_STATES].reshape(len(cell_transform), -1)
            cell_rows[:] = cell_transform @ cell_rows
        self.covariance = (covariance + covariance.T) / 2

    def _update_shared_map(self, x: Array, action: Array, distance: float) -> None:
        config = get_config(LocalMapRuleConfig)
        sample = (*x[:2], *action, distance)
        self._shared_map_samples = np.vstack([self._shared_map_samples, sample])
        self.shared_map = fit_shared_map(self._shared_map_samples)
        if self.shared_map and self.shared_map.relative_std < config.max_shared_map_std:
            inverse_jacobian = np.asarray(np.linalg.inv(self.shared_map.image_jacobian), float)
            self.initialise_maps(inverse_jacobian, x[2:], gain_std=math.inf)
            self.add_gain_variance(config.shared_map_bias_std**2)
            self._move_variance_px2 += self.shared_map.residual_variance_px2

    def _compute_blend_weights(self, errors_px: Array, poses_deg: Array) -> Array:
        inputs = np.concatenate([errors_px, poses_deg], axis=-1)
        return self.cells.compute_blend_weights(inputs, BLEND_WIDTH)


def _get_rows(vectors: Array) -> Array:
    return np.asarray(vectors, float).reshape(-1, 2)
