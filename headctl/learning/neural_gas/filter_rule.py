"""The default update rule: each cell holds a local polynomial, under a second-order Kalman filter.

This departs from the paper: it replaces Eq. 14–16 (see `slope_rule.py`), which need tens of times
more samples and whose constant outputs limit the accuracy.

With n the added noise and e the right answer minus the cell's output, ρ² − ‖n‖² = ‖e‖² − 2 n·e.
That measurement is nearly linear in the cell's coefficients, so a Kalman filter can use each sample
in full. Every variance is a multiple of the cell's own recent ‖e‖², so the rule is scale-invariant.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from headctl.learning.neural_gas.cells import Cells, append_row_copy
from headctl.tuning import get_config
from headctl.types import Array

# With more inputs the polynomial is linear, since quadratic terms would need too many samples.
MAX_QUADRATIC_INPUTS = 4
DESIGN_POINTS_PER_TERM = 3  # for refitting a polynomial about a new expansion point
MIN_RELATIVE_SQUARED_ERROR = 1e-20  # the floor that rounding sets, relative to ‖action‖²
EPSILON = 1e-30


@dataclass(frozen=True)
class FilterRuleConfig:
    # ‖n‖ over the cell's RMS error. A larger ratio makes the measurement more nearly linear.
    exploration_noise_ratio: float = 3.0
    fixed_noise_amplitude: float = 0.5  # ‖n‖ without `shrink_noise`, in the outputs' units
    # Of the constant, linear and quadratic coefficients, as multiples of the squared error.
    prior_variances: tuple[float, float, float] = (2.0, 2.0, 0.3)
    process_noise_fraction: float = 0.002  # of the prior variances, for each sample
    error_decay_per_sample: float = 0.8  # of the moving average of the squared error
    error_sample_weight: float = 0.2  # of the newest sample in that average
    # If one sample multiplies the squared error by more, the filter was overconfident, and its
    # covariance is inflated.
    max_error_growth_ratio: float = 4.0
    max_extrapolation_radii: float = 3.0  # a polynomial is valid this far from its expansion point
    # The first samples estimate only a bias that all cells share. Otherwise a large bias would be
    # attributed to the slopes too.
    bias_samples_per_output: int = 25


class FilterRule:
    """Each polynomial is in u = (x − expansion point) / radius."""

    state: ClassVar = {
        "design": "_design_points",
        "anchors": "_expansion_points",
        "radii": "_radii",
        "weights": "_coefficients",
        "covariances": "_covariances",
        "errors2": "_squared_errors",
        "levelling": "_remaining_bias_samples",
    }

    def __init__(
        self, cells: Cells, output_count: int, should_shrink_noise: bool, rng: np.random.Generator
    ) -> None:
        self._config = get_config(FilterRuleConfig)
        self._should_shrink_noise = should_shrink_noise
        cell_count, input_count = cells.positions.shape
        # Each term is a product of two of (1, u₁, u₂, …). The constant and linear ones come first.
        first_indices, second_indices = np.triu_indices(input_count + 1)
        term_count = input_count + 1 if input_count > MAX_QUADRATIC_INPUTS else len(first_indices)
        self._first_factor_indices = first_indices[:term_count]
        self._second_factor_indices = second_indices[:term_count]
        degrees = np.sign(self._first_factor_indices) + np.sign(self._second_factor_indices)
        term_variances = np.take(self._config.prior_variances, degrees)
        self._prior_variances = np.repeat(term_variances, output_count)

        self._design_points = rng.uniform(-1, 1, (DESIGN_POINTS_PER_TERM * term_count, input_count))
        self._expansion_points = np.zeros((cell_count, input_count))
        self._radii = np.full((cell_count, input_count), EPSILON)
        self._coefficients = np.zeros((cell_count, term_count, output_count))
        self._covariances = np.tile(np.diag(self._prior_variances), (cell_count, 1, 1))
        self._squared_errors = np.ones(cell_count)
        self._remaining_bias_samples = self._config.bias_samples_per_output * output_count

    def predict_outputs(self, cell: int | slice, x: Array) -> Array:
        terms = self._compute_polynomial_terms(self._normalise_input(cell, x))
        outputs: Array = (terms[..., None, :] @ self._coefficients[cell])[..., 0, :]
        return outputs

    def draw_noise(self, cell: int, rng: np.random.Generator) -> Array:
        """Return the noise of Eq. 10, but of known length and in a uniformly random direction."""
        direction = rng.standard_normal(self._coefficients.shape[2])
        if self._should_shrink_noise:
            length = self._config.exploration_noise_ratio * math.sqrt(self._squared_errors[cell])
        else:
            length = self._config.fixed_noise_amplitude
        noise: Array = direction * (length / math.sqrt(direction @ direction))
        return noise

    def update(self, cells: Cells, cell: int, x: Array, action: Array, distance: float) -> float:
        """Train the winner `cell`, in place of steps {6} and {7}. Return its squared error."""
        if self._remaining_bias_samples:
            return self._update_shared_bias(cell, action, distance)
        if np.abs(self._normalise_input(cell, x)).max() > self._config.max_extrapolation_radii:
            self._recentre_polynomial(cells, cell, x)
        terms = self._compute_polynomial_terms(self._normalise_input(cell, x))
        return self._update_filter(cell, terms, action, distance)

    def split_cell(self, cells: Cells, cell: int) -> None:
        """Copy the polynomial of `cell` to the new last cell, and halve the radius of both."""
        self._expansion_points = append_row_copy(self._expansion_points, cell)
        self._radii = append_row_copy(self._radii, cell)
        self._coefficients = append_row_copy(self._coefficients, cell)
        self._covariances = append_row_copy(self._covariances, cell)
        self._squared_errors = append_row_copy(self._squared_errors, cell)
        half_radius = self._radii[cell] / 2
        for index in (cell, len(self._squared_errors) - 1):
            self._recentre_polynomial(cells, index, cells.positions[index] + half_radius)

    def _normalise_input(self, cell: int | slice, x: Array) -> Array:
        normalised_input: Array = (x - self._expansion_points[cell]) / self._radii[cell]
        return normalised_input

    def _compute_polynomial_terms(self, normalised_input: Array) -> Array:
        limit = self._config.max_extrapolation_radii
        factors = np.ones((*normalised_input.shape[:-1], normalised_input.shape[-1] + 1))
        factors[..., 1:] = np.minimum(np.maximum(normalised_input, -limit), limit)
        return factors[..., self._first_factor_indices] * factors[..., self._second_factor_indices]

    def _update_shared_bias(self, cell: int, action: Array, distance: float) -> float:
        """Update only the constant term of `cell`, and copy the result to every cell."""
        self._remaining_bias_samples -= 1
        constant_term = np.eye(len(self._first_factor_indices))[0]
        self._update_filter(cell, constant_term, action, distance)
        for rows in (self._coefficients, self._covariances, self._squared_errors):
            rows[:] = rows[cell]
        return float(self._squared_errors[cell])

    def _update_filter(self, cell: int, terms: Array, action: Array, distance: float) -> float:
        """Run the Kalman update on the measurement ρ² − ‖n‖², and return the squared error."""
        coefficients = self._coefficients[cell]
        covariance = self._covariances[cell]
        noise = action - terms @ coefficients
        noise_length = math.sqrt(noise @ noise)
        output_count = len(noise)
        sample_error = _estimate_error_length(noise_length, distance, output_count)
        squared_error = self._update_squared_error(
            cell, action, sample_error, min_error=abs(distance - noise_length)
        )

        measurement_jacobian = -2 * (terms[:, None] * noise).ravel()
        cross_covariance = covariance @ measurement_jacobian
        # The second-order term ‖e‖² adds to the measurement's mean and to its variance.
        variance = (
            measurement_jacobian @ cross_covariance
            + 2 * noise_length**2 * squared_error / output_count
            + squared_error**2
        )
        innovation = distance**2 - noise_length**2 - min(squared_error, sample_error**2)
        coefficients += (cross_covariance * (innovation / variance)).reshape(coefficients.shape)
        covariance -= cross_covariance[:, None] * (cross_covariance / variance)

        # The process noise is limited to the error that noise of this length would be drawn for.
        explored_squared_error = noise_length**2 / self._config.exploration_noise_ratio**2
        diagonal = covariance.ravel()[:: len(covariance) + 1]
        diagonal += (
            self._config.process_noise_fraction
            * min(squared_error, explored_squared_error)
            * self._prior_variances
        )
        return squared_error

    def _update_squared_error(
        self, cell: int, action: Array, sample_error: float, min_error: float
    ) -> float:
        """Update and return the moving average of ‖e‖². Inflate the covariance if it jumps."""
        config = self._config
        previous = float(self._squared_errors[cell])
        squared_error = max(
            config.error_decay_per_sample * previous + config.error_sample_weight * sample_error**2,
            min_error**2 / 2,
            MIN_RELATIVE_SQUARED_ERROR * float(action @ action),
            EPSILON,
        )
        ratio = config.max_error_growth_ratio
        if squared_error > ratio * previous:
            excess = squared_error - ratio * previous
            self._covariances[cell] += np.diag(self._prior_variances * excess / ratio)
        self._squared_errors[cell] = squared_error
        return squared_error

    def _recentre_polynomial(self, cells: Cells, cell: int, boundary_point: Array) -> None:
        """Expand the same polynomial about the cell's position, out to `boundary_point`.

        The covariance is reset to the prior.
        """
        centre = cells.positions[cell]
        scaled_radius = np.linalg.norm((boundary_point - centre) / cells.input_scales)
        radius = np.maximum(scaled_radius * cells.input_scales, EPSILON)
        outputs = self.predict_outputs(cell, centre + radius * self._design_points)
        design_matrix = self._compute_polynomial_terms(self._design_points)
        self._coefficients[cell] = np.linalg.lstsq(design_matrix, outputs)[0]
        self._expansion_points[cell] = centre
        self._radii[cell] = radius
        self._covariances[cell] = np.diag(self._prior_variances * self._squared_errors[cell])


def _estimate_error_length(noise_length: float, distance: float, output_count: int) -> float:
    """Estimate ‖e‖ from its component along n, within the triangle of e, n and ρ."""
    component = (noise_length**2 - distance**2) / (2 * noise_length + EPSILON)
    length = math.sqrt(output_count) * abs(component)
    return min(max(length, abs(distance - noise_length)), math.hypot(distance, noise_length))
