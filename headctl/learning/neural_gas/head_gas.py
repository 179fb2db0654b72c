"""The neural gas on the head: from an image error and a pose to the joint step that cancels it.

In the paper's terms, X is (error in px, pose in degrees), Ψ is a move in degrees, and ρ is the
distance in pixels from the aim point at which that move leaves the point. `LocalMapRule` updates
the outputs. The cells, their edges, `propose` and `reinforce` are those of `NeuralGas`.
"""

import copy
import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headctl.learning.neural_gas.blend import Matrix2, invert_matrix, multiply_vector
from headctl.learning.neural_gas.cells import Cells
from headctl.learning.neural_gas.learner import NeuralGas
from headctl.learning.neural_gas.local_map_rule import LocalMapRule
from headctl.learning.neural_gas.map_prior import (
    BLEND_WIDTH,
    COLLOCATION_POINTS,
    INPUT_SCALES,
    RIDGE_PENALTY,
    create_initial_cells,
)
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class HeadGasConfig:
    initial_gain_std: float = 0.03  # relative, at the pose where the head was identified
    adaptation_batch_size: int = 30  # the cells move once this many inputs are pending
    # The factor on ε_w in Eq. 11. At the paper's rate, the cells would take hours to adapt.
    learning_rate_multiplier: float = 10.0
    # One move in 1 + (sample count // this) adapts the cells. Otherwise a long stay at one pose
    # would attract them all.
    adaptation_decay_samples: int = 1600
    reward_move_count: float = 10.0  # the memory of the mean reward


class HeadGas(NeuralGas):
    """With no arguments, it knows nothing of the head."""

    stored_kind = "HeadGas"
    state: ClassVar = NeuralGas.state | {"pending": "_pending_inputs", "reward": "mean_reward_px"}

    def __init__(self, cells: Cells | None = None, seed: int = 0) -> None:
        self.rule = LocalMapRule(cells or create_initial_cells())
        super().__init__(inputs=len(INPUT_SCALES), outputs=2, seed=seed, rule=self.rule)
        self.constructor_arguments = {}
        self.mean_reward_px = math.nan  # −ρ, of the recent moves that aimed near the aim point
        self._pending_inputs = np.zeros((0, self.inputs))  # since the cells last moved

    @classmethod
    def from_inverse_jacobian(cls, inverse_jacobian_deg_per_px: Array, pose_deg: Array) -> Self:
        """Create a gas whose every cell has the matrix that was identified at `pose_deg`."""
        gas = cls()
        gain_std = get_config(HeadGasConfig).initial_gain_std
        gas.rule.initialise_maps(inverse_jacobian_deg_per_px, pose_deg, gain_std)
        return gas

    def compute_inverse_jacobian(self, error_px: Array, pose_deg: Array) -> Array:
        """Return the 2 × 2 matrix in deg/px at one (error, pose), or at each row of several."""
        return self.rule.compute_inverse_jacobian(error_px, pose_deg)

    def predict_step_deg(self, error_px: Array, pose_deg: Array) -> Array:
        x_px, y_px = error_px.tolist()
        pan_deg, tilt_deg = pose_deg.tolist()
        inverse_jacobian = self.rule.compute_matrix_entries((x_px, y_px), (pan_deg, tilt_deg))
        return np.array(multiply_vector(inverse_jacobian, (x_px, y_px)))

    def predict_error_px(self, step_deg: Array, pose_deg: Array) -> Array:
        """Invert `predict_step_deg` at the aim point, for one step or for each column."""
        image_jacobian = self.compute_image_jacobian_entries(pose_deg)
        if step_deg.ndim == 1:
            return np.array(multiply_vector(image_jacobian, step_deg.tolist()))
        return np.asarray(np.reshape(image_jacobian, (2, 2)) @ step_deg)

    def compute_px_per_deg(self, pose_deg: Array) -> Array:
        """Return the image motion for one degree of each joint."""
        x_per_pan, x_per_tilt, y_per_pan, y_per_tilt = self.compute_image_jacobian_entries(pose_deg)
        return np.array((math.hypot(x_per_pan, y_per_pan), math.hypot(x_per_tilt, y_per_tilt)))

    def compute_image_jacobian_entries(self, pose_deg: Array) -> Matrix2:
        """Return the matrix in px/deg at the aim point, row by row."""
        pan_deg, tilt_deg = pose_deg.tolist()
        return invert_matrix(self.rule.compute_matrix_entries((0.0, 0.0), (pan_deg, tilt_deg)))

    def compute_step_std_px(self, errors_px: Array, poses_deg: Array) -> Array:
        """Return the predicted RMS length of the error that one step leaves, for each row."""
        return self.rule.compute_std_px(self.rule.compute_features(errors_px, poses_deg))

    def transform_steps(self, matrix: Array) -> Self:
        """Return a gas whose steps are `matrix` times this one's.

        The base matrix stays as it is, since the store tells models apart by it.
        """
        gas = copy.deepcopy(self)
        base = self.rule.base_inverse_jacobian_deg_per_px
        gas.rule.local_maps = self.rule.local_maps @ np.linalg.solve(base, matrix @ base).T
        return gas

    def scale_steps(self, scales: Array) -> Self:
        """Return a gas whose steps on each joint are `scales` times as large."""
        gas = copy.deepcopy(self)
        gas.rule.base_inverse_jacobian_deg_per_px *= scales[:, None]
        return gas

    def reinforce_together(
        self, inputs: Array, action: Array, distances_px: Array, move_std_px: float
    ) -> None:
        """Run `reinforce` on several points that one move has left at `distances_px`.

        `action` is the move of the joints' shafts, with no lost motion, and is uncertain by
        `move_std_px` on each axis.
        """
        self.sample_count += len(inputs)
        self.rule.update_together(inputs, action, distances_px, move_std_px**2, np.zeros(2))
        self.adapt_cells(inputs.sum(axis=0) / len(inputs))

    def record_reward(self, distance_px: float) -> None:
        """Add −`distance_px` to `mean_reward_px`, which is only reported."""
        reward_px = -distance_px
        if math.isnan(self.mean_reward_px):
            self.mean_reward_px = reward_px
        move_count = get_config(HeadGasConfig).reward_move_count
        self.mean_reward_px += (reward_px - self.mean_reward_px) / move_count

    def adapt_cells(self, x: Array) -> None:
        """Run steps {5} and {8}, in batches.

        Departure: moving the cells would change the blend, so ridge regression then transforms
        their maps to keep the predicted steps.
        """
        config = get_config(HeadGasConfig)
        if self.rng.integers(1 + self.sample_count // config.adaptation_decay_samples):
            return
        self._pending_inputs = np.vstack([self._pending_inputs, x])
        if len(self._pending_inputs) < config.adaptation_batch_size or not self.rule.has_scale:
            return
        points = np.vstack([COLLOCATION_POINTS * INPUT_SCALES, self.cells.positions])
        old_weights = self.cells.compute_blend_weights(points, BLEND_WIDTH)
        for pending_input in self._pending_inputs:
            self.cells.adapt_positions(pending_input, config.learning_rate_multiplier)
        self._pending_inputs = self._pending_inputs[:0]
        new_weights = self.cells.compute_blend_weights(points, BLEND_WIDTH)
        ridge = RIDGE_PENALTY * np.eye(len(self.cells.positions))
        cell_transform = np.linalg.solve(
            new_weights.T @ new_weights + ridge, new_weights.T @ old_weights + ridge
        )
        self.rule.transform_maps(np.asarray(cell_transform))
