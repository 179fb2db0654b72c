"""The first stage of learning from nothing: one linear map, which every cell shares.

Under a single image Jacobian J, a move Ψ from the error X leaves the distance ρ = ‖X − J·Ψ‖. That
is the paper's model of the reward (Eq. 3), with the exact form of Eq. 1 in place of a plane. Its
four parameters are fitted to every reward so far, in place of the steps of Eq. 14 and 15.
"""

import math
from dataclasses import dataclass

import numpy as np

from headctl.learning.dead_joint import replace_dead_joint_column
from headctl.learning.least_squares import SolverOptions, minimise_squares
from headctl.tuning import get_config
from headctl.types import Array

MIN_SAMPLE_COUNT = 8  # ρ² is linear in J and JᵀJ, which have 7 entries between them
SOLVER_OPTIONS = SolverOptions(scales=np.ones(4), max_step_count=15, cost_tolerance=1e-8)


@dataclass(frozen=True)
class SharedMapConfig:
    outlier_px: float = 5.0  # a larger residual counts linearly
    caution_sigmas: float = 3.0  # a step is shortened in any direction that is this uncertain
    dead_joint_fraction: float = 0.1  # of the other joint's gain; with less, a joint moves nothing


@dataclass(frozen=True)
class SharedMap:
    image_jacobian: Array  # px/deg. A dead joint's column is the other's, turned by 90°.
    covariance: Array  # of its entries, row by row
    residual_variance_px2: float
    dead_joint: int | None

    @property
    def relative_std(self) -> float:
        """Of the gain, in its worst direction."""
        relative = np.kron(np.linalg.pinv(self.image_jacobian), np.eye(2))
        return math.sqrt(max(np.linalg.eigvalsh(relative @ self.covariance @ relative.T)[-1], 0))

    def predict_step_deg(self, error_px: Array) -> Array:
        """Return the step with the least expected ρ², under a multiple of the covariance."""
        jacobian = self.image_jacobian
        penalty = self.covariance[:2, :2] + self.covariance[2:, 2:]
        penalty = get_config(SharedMapConfig).caution_sigmas ** 2 * penalty
        return np.asarray(np.linalg.pinv(jacobian.T @ jacobian + penalty) @ jacobian.T @ error_px)


@dataclass(frozen=True)
class _DistanceObjective:
    """The residuals of ρ under the soft L1 loss, as functions of J's entries."""

    errors_px: Array
    moves_deg: Array
    distances_px: Array
    outlier_px: float

    def compute_residuals(self, entries: Array) -> Array:
        residuals_px, _, loss_ratios = self.linearise(entries)
        return np.asarray(residuals_px * np.sqrt(2 / (1 + loss_ratios)))

    def compute_jacobian(self, entries: Array) -> Array:
        _, derivatives, loss_ratios = self.linearise(entries)
        return np.asarray(derivatives * np.sqrt((1 + loss_ratios) / 2) / loss_ratios)

    def linearise(self, entries: Array) -> tuple[Array, Array, Array]:
        """Return the plain residuals r, their derivatives, and √(1 + (r / `outlier_px`)²)."""
        ends_px = self.errors_px.T - entries.reshape(2, 2) @ self.moves_deg.T
        lengths_px = np.hypot(*ends_px)
        directions = ends_px / np.maximum(lengths_px, 1e-9)
        derivatives = -(directions[:, None] * self.moves_deg.T).reshape(4, -1)
        residuals_px = lengths_px - self.distances_px
        return residuals_px, derivatives, np.hypot(1, residuals_px / self.outlier_px)


def fit_shared_map(samples: Array) -> SharedMap | None:
    """Fit rows of (error x, error y, pan move, tilt move, distance). None if they are too few."""
    if len(samples) < MIN_SAMPLE_COUNT:
        return None
    config = get_config(SharedMapConfig)
    errors_px = samples[:, :2]
    moves_deg = samples[:, 2:4]
    distances_px = samples[:, 4]

    objective = _DistanceObjective(errors_px, moves_deg, distances_px, config.outlier_px)
    initial_entries = _solve_linearised(errors_px, moves_deg, distances_px)
    entries = minimise_squares(objective, initial_entries, SOLVER_OPTIONS)
    total_loss_px2 = float(np.square(objective.compute_residuals(entries)).sum())
    variance_px2 = total_loss_px2 / (len(samples) - len(entries)) + 1
    _, derivatives, loss_ratios = objective.linearise(entries)
    information = derivatives / loss_ratios**3 @ derivatives.T  # by the loss's second derivative
    covariance = variance_px2 * np.linalg.inv(information + 1e-6 * np.eye(4))
    jacobian = entries.reshape(2, 2)

    stds = np.sqrt(covariance.diagonal().reshape(2, 2).sum(axis=0))
    max_gains = np.where(moves_deg.any(axis=0), np.hypot(*jacobian) + 2 * stds, 0.0)
    axis = int(max_gains.argmin())
    if max_gains[axis] >= config.dead_joint_fraction * math.hypot(*jacobian[:, 1 - axis]):
        return SharedMap(jacobian, covariance, variance_px2, None)
    replace_dead_joint_column(jacobian, covariance, axis)
    return SharedMap(jacobian, covariance, variance_px2, axis)


def _solve_linearised(errors_px: Array, moves_deg: Array, distances_px: Array) -> Array:
    """Return J's entries from ρ² − ‖X‖² = −2·XᵀJΨ + Ψᵀ(JᵀJ)Ψ, with JᵀJ taken as free."""
    pan, tilt = moves_deg.T
    cross_terms = -2 * (errors_px[:, :, None] * moves_deg[:, None, :]).reshape(-1, 4)
    regressors = np.column_stack([cross_terms, pan**2, tilt**2, pan * tilt])
    lengths_px = np.hypot(*errors_px.T)
    weights = 1 / (lengths_px + distances_px + 10)  # from a residual in ρ² to one in ρ
    targets = (distances_px**2 - lengths_px**2) * weights
    return np.asarray(np.linalg.lstsq(regressors * weights[:, None], targets)[0][:4])
