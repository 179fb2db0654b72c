"""Where the head's cells start, and the prior under which the blend of their maps is smooth."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from headctl.learning.neural_gas.cells import Cells
from headctl.types import Array

CELL_COUNT = 40
# A saved model is meaningful only under these two values. An input is (error in px, pose in
# degrees), and the image and the joints span about ±`INPUT_SCALES`.
INPUT_SCALES = np.array([400.0, 400.0, 45.0, 45.0])
BLEND_WIDTH = 0.8

RIDGE_PENALTY = 1e-4
CANDIDATES_PER_POINT = 40  # in farthest-point sampling
# Scaled inputs that cover the image and the joints' range. Two blends are compared at these.
COLLOCATION_POINTS = np.random.default_rng(0).uniform(-1, 1, (300, 4)) * (0.8, 0.6, 1, 1)


@dataclass(frozen=True)
class MapPriorConfig:
    # Of the blend's relative deviation from the base matrix. The terms are: constant, linear (a
    # tilted pan axis), quadratic (the lens, and pan gain that falls with tilt), and any other
    # smooth function.
    stds: tuple[float, float, float, float] = (0.1, 0.1, 0.25, 0.05)
    length_scale: float = 0.8  # of the last term, in scaled inputs


def create_initial_cells() -> Cells:
    """Run step {1}. Departure: the cells are evenly spread, and each has edges to two others."""
    cells = Cells.from_positions(_INITIAL_POSITIONS * INPUT_SCALES)
    cells.input_scales = INPUT_SCALES
    cells.connect_nearest_cells()
    return cells


@cache
def compute_prior_covariance(config: MapPriorConfig) -> Array:
    """Return the covariance between the initial cells of any one entry of their maps.

    A Gaussian-process kernel at the collocation points is projected onto the cells.
    """
    points = COLLOCATION_POINTS
    inner_products = points @ points.T
    squared_distances = Cells.from_positions(points).compute_squared_distances(points)
    kernel_terms = (
        np.ones_like(inner_products),
        inner_products,
        inner_products**2,
        np.exp(-squared_distances / (2 * config.length_scale**2)),
    )
    kernel = np.tensordot(np.square(config.stds), kernel_terms, 1)
    weights = Cells.from_positions(_INITIAL_POSITIONS).compute_blend_weights(points, BLEND_WIDTH)
    projection = np.linalg.solve(
        weights.T @ weights + RIDGE_PENALTY * np.eye(CELL_COUNT), weights.T
    )
    return np.asarray(projection @ kernel @ projection.T)


def _sample_farthest_points(point_count: int, dimension_count: int) -> Array:
    """Return evenly spread points within ±1, by farthest-point sampling from the origin."""
    shape = (CANDIDATES_PER_POINT * point_count, dimension_count)
    candidates = np.random.default_rng(0).uniform(-1, 1, shape)
    points = [np.zeros(dimension_count)]
    squared_distances = np.full(len(candidates), np.inf)  # to the nearest of `points`
    while len(points) < point_count:
        to_newest = np.square(candidates - points[-1]).sum(axis=1)
        squared_distances = np.minimum(squared_distances, to_newest)
        points.append(candidates[squared_distances.argmax()])
    return np.array(points)


# A gas is created inside a control step, so its positions and default prior are computed at import.
_INITIAL_POSITIONS = _sample_farthest_points(CELL_COUNT, len(INPUT_SCALES))
compute_prior_covariance(MapPriorConfig())
