"""The paper's update rule: gradient descent on a linear model of the distance ρ.

Each cell has a constant output Y*, and models the distance of an action Ψ near it as
R*(Ψ) = r + R̄·(Ψ − Y*), which is Eq. 3. `cells.py` cites the paper.
"""

from typing import ClassVar

import numpy as np

from headctl.learning.neural_gas.cells import Cells, append_row_copy
from headctl.types import Array

# The paper's values, from section 4.
MAX_NOISE_AMPLITUDE = 0.5  # σ_n
OUTPUT_LEARNING_RATE = 0.01  # γ
INTERCEPT_LEARNING_RATE = 0.1  # λ_r
SLOPE_LEARNING_RATE = 0.1  # λ_R

# The paper gives no ranges for step {1}, and no formula for the shrinking noise that it suggests.
INITIAL_OUTPUT_RANGE = (-0.1, 0.1)
INITIAL_INTERCEPT_RANGE = (0.4, 0.6)
INITIAL_SLOPE_RANGE = (-0.1, 0.1)
NOISE_AMPLITUDE_PER_DISTANCE = 1.2  # σ_n / r
MIN_NOISE_AMPLITUDE = 0.01


class SlopeRule:
    state: ClassVar = {"outputs": "_outputs", "levels": "_intercepts", "slopes": "_slopes"}

    def __init__(
        self, cells: Cells, output_count: int, should_shrink_noise: bool, rng: np.random.Generator
    ) -> None:
        cell_count = len(cells.positions)
        self._should_shrink_noise = should_shrink_noise
        # Step {1}. It also names an Aᵢ, which the paper never uses.
        self._outputs = rng.uniform(*INITIAL_OUTPUT_RANGE, (cell_count, output_count))  # Y*
        self._intercepts = rng.uniform(*INITIAL_INTERCEPT_RANGE, cell_count)  # r
        self._slopes = rng.uniform(*INITIAL_SLOPE_RANGE, (cell_count, output_count))  # R̄

    def predict_outputs(self, cell: int | slice, x: Array) -> Array:
        return self._outputs[cell]

    def draw_noise(self, cell: int, rng: np.random.Generator) -> Array:
        """Return σ_n·Φ of Eq. 10, with Φ uniform within ±1."""
        return self._get_noise_amplitude(cell) * rng.uniform(-1, 1, self._outputs.shape[1:])

    def update(self, cells: Cells, cell: int, x: Array, action: Array, distance: float) -> float:
        """Run steps {6} and {7} on the winner `cell`, and return its estimated squared error."""
        # Departure: shrinking noise scales λ_R by 1 / fraction² and γ by the fraction. With
        # constant rates, less noise would only slow the slope's estimate.
        noise_fraction = self._get_noise_amplitude(cell) / MAX_NOISE_AMPLITUDE
        offset = action - self._outputs[cell]
        slope = self._slopes[cell]
        # ρ − R*(Ψ), with R* from Eq. 3.
        residual = distance - self._intercepts[cell] - slope @ offset

        # Eq. 14: Δr = λ_r·[ρ − R*(Ψ)].
        self._intercepts[cell] += INTERCEPT_LEARNING_RATE * residual

        # Eq. 15: ΔR̄ = λ_R·[ρ − R*(Ψ)]·(Ψ − Y*).
        # Erratum: as printed, it subtracts R̄·(Ψ − Y*) again, although R* includes that term.
        # Departure: the rate is at most 1 / ‖Ψ − Y*‖². The caller chooses the action, and an offset
        # larger than the paper's noise would overshoot.
        max_slope_rate = 1 / (float(offset @ offset) + 1e-300)
        slope_rate = min(SLOPE_LEARNING_RATE / noise_fraction**2, max_slope_rate)
        slope += slope_rate * residual * offset

        # Eq. 16: ΔY* = −γ·R̄.
        # Erratum: as printed, it has no minus sign, and so increases the distance.
        self._outputs[cell] -= OUTPUT_LEARNING_RATE * noise_fraction * slope
        return float(self._intercepts[cell]) ** 2

    def split_cell(self, cells: Cells, cell: int) -> None:
        """Append a copy of the parameters of `cell`."""
        self._outputs = append_row_copy(self._outputs, cell)
        self._intercepts = append_row_copy(self._intercepts, cell)
        self._slopes = append_row_copy(self._slopes, cell)

    def _get_noise_amplitude(self, cell: int) -> float:
        if not self._should_shrink_noise:
            return MAX_NOISE_AMPLITUDE
        amplitude = NOISE_AMPLITUDE_PER_DISTANCE * float(self._intercepts[cell])
        return min(max(amplitude, MIN_NOISE_AMPLITUDE), MAX_NOISE_AMPLITUDE)
