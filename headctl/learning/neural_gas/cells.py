"""The cells of a neural gas: their positions in the input space, and the edges between them.

Step and equation numbers are those of Winter, Metta and Sandini, "Adding Reinforcement Learning
Features to the Neural-Gas Method". The cells' outputs belong to the learner that owns the cells.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray

from headctl.types import Array
from headctl_jit import (
    Matrix,
    MutableMatrix,
    Vector,
    annotate_array,
    compile_kernel,
    share_with_kernels,
)

NO_EDGE = -1
# The paper's values, from section 4.
WINNER_LEARNING_RATE = 0.005  # ε_w
NEIGHBOUR_LEARNING_RATE = 0.001  # ε_n
MAX_EDGE_AGE = 88  # a_max

SPLIT_OFFSET_FRACTION = 0.4  # a new cell's position, from its parent (0) to the sample (1)

EdgeAges = Annotated[NDArray[np.int64], annotate_array(np.int64, 2, is_mutable=True)]
Point = Array | tuple[float, ...]


@share_with_kernels
def _measure_squared_distances(positions: Array, input_scales: Point, x: Point) -> Array:
    """Return ‖X − Wᵢ‖² for every cell."""
    squared_distances = np.empty(len(positions))
    for cell in range(len(positions)):
        total = 0.0
        for axis in range(len(x)):
            offset = (x[axis] - positions[cell, axis]) * (1 / input_scales[axis])
            total += offset * offset
        squared_distances[cell] = total
    return squared_distances


@share_with_kernels
def _convert_to_weights(squared_distances: Array, width: float) -> None:
    """Replace `squared_distances` with normalised Gaussian weights, with σ = `width`."""
    nearest = math.inf  # subtracted to avoid underflow
    for cell in range(len(squared_distances)):
        nearest = min(nearest, squared_distances[cell])
    weights = squared_distances
    total = 0.0
    for cell in range(len(weights)):
        weights[cell] = math.exp((nearest - squared_distances[cell]) * (0.5 / width**2))
        total += weights[cell]
    for cell in range(len(weights)):
        weights[cell] *= 1 / total


@share_with_kernels
def compute_gaussian_weights(
    positions: Array, input_scales: Point, x: Point, width: float
) -> Array:
    """Return each cell's weight at `x`, for a continuous blend of cells."""
    weights = _measure_squared_distances(positions, input_scales, x)
    _convert_to_weights(weights, width)
    return weights


@compile_kernel
def _evaluate_rows(positions: Matrix, input_scales: Vector, points: Matrix, width: float) -> Array:
    """Return point × cell: the Gaussian weights, or the squared distances if `width` is 0."""
    table = np.empty((len(points), len(positions)))
    for row in range(len(points)):
        values = _measure_squared_distances(positions, input_scales, points[row])
        if width:
            _convert_to_weights(values, width)
        for cell in range(len(positions)):
            table[row, cell] = values[cell]
    return table


@compile_kernel
def _adapt_positions(
    positions: MutableMatrix,
    edge_ages: EdgeAges,
    input_scales: Vector,
    x: Vector,
    winner_rate: float,
) -> None:
    # Eq. 8 and 9: i* and i**.
    squared_distances = _measure_squared_distances(positions, input_scales, x)
    winner, runner_up = 0, 1
    for cell in range(1, len(positions)):
        if squared_distances[cell] < squared_distances[winner]:
            winner, runner_up = cell, winner
        elif squared_distances[cell] < squared_distances[runner_up]:
            runner_up = cell

    # Eq. 11: ΔW = ε_w·(X − W).
    for axis in range(len(x)):
        positions[winner, axis] += winner_rate * (x[axis] - positions[winner, axis])
    for cell in range(len(positions)):
        age = edge_ages[winner, cell]
        # Eq. 13: the winner's neighbours are the cells that share an edge with it.
        if age != NO_EDGE:
            # Eq. 12: ΔW = ε_n·(X − W).
            for axis in range(len(x)):
                positions[cell, axis] += NEIGHBOUR_LEARNING_RATE * (x[axis] - positions[cell, axis])
            age = age + 1 if age < MAX_EDGE_AGE else NO_EDGE
        # Eq. 17. Erratum: it resets the edge (i*, i*), which would connect nothing, for (i*, i**).
        if cell == runner_up:
            age = 0
        edge_ages[winner, cell] = edge_ages[cell, winner] = age


@dataclass
class Cells:
    positions: Array  # W: cell × input
    edge_ages: NDArray[np.int64]  # a: cell × cell, symmetric
    input_scales: Array | float = 1.0  # the unit of distance on each input

    state: ClassVar = {"positions": "positions", "ages": "edge_ages", "units": "input_scales"}

    @classmethod
    def from_positions(cls, positions: Array) -> "Cells":
        """Create cells with no edges, as in step {1}."""
        return cls(positions, np.full((len(positions), len(positions)), NO_EDGE))

    def compute_squared_distances(self, x: Array) -> Array:
        """Return ‖X − Wᵢ‖² for every cell, from one point or from each row of several."""
        return self._evaluate(x, width=0.0)

    def compute_blend_weights(self, x: Array, width: float) -> Array:
        """Return normalised Gaussian weights with σ = `width`, for a continuous blend of cells."""
        return self._evaluate(x, width)

    def _evaluate(self, x: Array, width: float) -> Array:
        points = np.asarray(x, float).reshape(-1, x.shape[-1])
        table = _evaluate_rows(self.positions, self._get_input_scales(), points, width)
        return table.reshape(*x.shape[:-1], len(self.positions))

    def _get_input_scales(self) -> Array:
        if isinstance(self.input_scales, np.ndarray):
            return self.input_scales
        return np.full(self.positions.shape[1], self.input_scales, float)

    def find_nearest_cell(self, x: Array) -> int:
        """Return the winner i*, by Eq. 8."""
        return int(self.compute_squared_distances(x).argmin())

    def compute_neighbour_distances(self) -> Array:
        """Return each cell's distance from the nearest other cell."""
        squared_distances = self.compute_squared_distances(self.positions)
        return np.asarray(np.sqrt(np.partition(squared_distances, 1)[:, 1]))

    def adapt_positions(self, x: Array, learning_rate_multiplier: float = 1.0) -> None:
        """Run steps {2}, {5} and {8}: move the nearest cells toward `x`, and update their edges.

        `learning_rate_multiplier` scales ε_w only. The paper's is 1.
        """
        winner_rate = learning_rate_multiplier * WINNER_LEARNING_RATE
        _adapt_positions(self.positions, self.edge_ages, self._get_input_scales(), x, winner_rate)

    def connect_nearest_cells(self) -> None:
        """Connect each cell to its two nearest cells, as training on uniform samples would."""
        nearest_indices = self.compute_squared_distances(self.positions).argsort()[:, 1:3]
        indices = np.arange(len(nearest_indices))[:, None]
        self.edge_ages[indices, nearest_indices] = 0
        self.edge_ages[nearest_indices, indices] = 0

    def split_cell(self, cell: int, x: Array) -> None:
        """Append a cell between `cell` and the sample `x`, with one edge, to `cell`."""
        parent_position = self.positions[cell]
        new_position = parent_position + SPLIT_OFFSET_FRACTION * (x - parent_position)
        self.positions = np.vstack([self.positions, new_position])
        self.edge_ages = np.pad(self.edge_ages, (0, 1), constant_values=NO_EDGE)
        self.edge_ages[cell, -1] = 0
        self.edge_ages[-1, cell] = 0

    def get_edges(self) -> list[list[int]]:
        """Return each edge once, as [lower cell index, higher cell index]."""
        edges: list[list[int]] = np.argwhere(np.triu(self.edge_ages >= 0)).tolist()
        return edges


def append_row_copy(rows: Array, cell: int) -> Array:
    """Return a per-cell array with one more row, for the cell that was split from `cell`."""
    return np.concatenate([rows, rows[[cell]]])
