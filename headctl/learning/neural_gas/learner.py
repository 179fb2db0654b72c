"""A neural gas that approximates a function F from the distance ρ = ‖Ψ − F(X)‖ alone (Eq. 1).

Step and equation numbers are those of Winter, Metta and Sandini, "Adding Reinforcement Learning
Features to the Neural-Gas Method". The steps of its section 3 are in:

    {1}       initialise                    `NeuralGas.__init__`
    {2}, {3}  find the winner, add noise    `NeuralGas.propose`
    {4}       receive ρ                     `NeuralGas.reinforce`
    {5}, {8}  move the cells, age the edges `Cells.adapt_positions`
    {6}, {7}  update the winner's output    `SlopeRule.update`; by default `FilterRule.update`,
                                            and on the head `LocalMapRule.update`
    {9}       repeat                        the caller
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from headctl.learning.neural_gas.cells import Cells, append_row_copy
from headctl.learning.neural_gas.filter_rule import FilterRule
from headctl.learning.neural_gas.local_map_rule import LocalMapRule
from headctl.learning.neural_gas.slope_rule import SlopeRule
from headctl.learning.serialisation import SerialisableLearner
from headctl.tuning import get_config
from headctl.types import Array, validate_vector

UPDATE_RULES: dict[str, type[FilterRule | SlopeRule]] = {"filter": FilterRule, "slope": SlopeRule}
MIN_CELL_COUNT = 2  # Eq. 9 needs a second cell
MAX_CELL_COUNT = 2000
# Prevents overflow: the filter uses the distance's fourth power, and one sample can square it.
DIVERGENCE_THRESHOLD = 1e30


@dataclass(frozen=True)
class NeuralGasConfig:
    blend_width_spacings: float = 0.42  # the blend's σ, over the median distance between cells

    # Under the filter rule, ε_w starts at 1 + this times the paper's value. The excess has halved
    # after this many samples for each cell.
    initial_learning_rate_boost: float = 10.0
    boost_decay_samples_per_cell: float = 20.0

    growth_delay_samples_per_output: int = 40  # before the first growth interval starts
    growth_interval_samples_per_dimension: int = 8  # the dimensions are the inputs and outputs
    accumulated_error_decay: float = 0.1  # the fraction lost for each sample, times the cell count
    split_error_fraction: float = 0.7  # a cell may split with this much of the largest such error
    # The weights of a sample in a fast and a slow moving average of the log squared error. No cell
    # splits while the fast one is this far below the slow one, since the error is still falling.
    log_error_sample_weights: tuple[float, float] = (0.1, 0.02)
    falling_log_error_margin: float = 0.7


class NeuralGas(SerialisableLearner):
    """Call `propose`, apply the action, and pass its distance from the right answer to `reinforce`.

    >>> gas = NeuralGas(inputs=1, outputs=1)
    >>> for x in np.random.default_rng(0).uniform(0, 3, (500, 1)):
    ...     action = gas.propose(x)
    ...     gas.reinforce(x, action, abs(action[0] - np.sin(x[0])))
    >>> round(float(gas.predict([1.0])[0]), 2)
    0.84

    `smooth`, `grow` and `shrink_noise` are the three extensions in the paper's conclusion. With
    `grow`, the gas starts with two cells, and `cells` is the maximum.
    """

    stored_kind = "NeuralGas"
    state: ClassVar = {
        "cells": "cells",
        "rule": "_rule",
        "rng": "rng",
        "samples": "sample_count",
        "grew_at": "_last_growth_sample",
        "trend": "_log_error_averages",
        "blame": "_accumulated_errors",
        "mean": "_input_mean",
        "squares": "_input_squared_deviations",
        "width": "_blend_width",
    }

    def __init__(
        self,
        inputs: int = 2,
        outputs: int = 2,
        cells: int = 50,
        seed: int = 0,
        *,
        rule: str | LocalMapRule = "filter",
        smooth: bool = True,
        grow: bool = True,
        shrink_noise: bool = True,
    ) -> None:
        if inputs < 1 or outputs < 1:
            raise ValueError(f"inputs and outputs must be at least 1, got {inputs} and {outputs}")
        if not MIN_CELL_COUNT <= cells <= MAX_CELL_COUNT:
            raise ValueError(
                f"cells must be from {MIN_CELL_COUNT} to {MAX_CELL_COUNT}, got {cells}"
            )
        if not isinstance(rule, LocalMapRule) and rule not in UPDATE_RULES:
            raise ValueError(f"rule must be one of {', '.join(UPDATE_RULES)}, got {rule!r}")
        self._config = get_config(NeuralGasConfig)
        self.inputs = int(inputs)
        self.outputs = int(outputs)
        self._max_cell_count = int(cells)
        self.constructor_arguments = {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "cells": self._max_cell_count,
            "rule": rule,
            "smooth": smooth,
            "grow": grow,
            "shrink_noise": shrink_noise,
        }
        self._should_smooth = smooth
        self._is_filter_rule = rule == "filter"
        self.rng = np.random.default_rng(seed)

        # Step {1}.
        self._rule: FilterRule | SlopeRule | LocalMapRule
        if isinstance(rule, LocalMapRule):  # it brings its own cells, and blends them itself
            self.cells = rule.cells
            self._rule = rule
            self._should_smooth = False
            self._max_cell_count = cell_count = len(rule.cells.positions)
        else:
            cell_count = MIN_CELL_COUNT if grow else cells
            self.cells = Cells.from_positions(self.rng.uniform(-1, 1, (cell_count, inputs)))
            self._rule = UPDATE_RULES[rule](self.cells, outputs, shrink_noise, self.rng)

        self.sample_count = 0
        self._last_growth_sample = self._config.growth_delay_samples_per_output * self.outputs
        self._log_error_averages = np.zeros(2)  # fast, slow
        self._accumulated_errors = np.zeros(cell_count)  # decaying sums of squared errors
        self._input_mean = np.zeros(inputs)
        self._input_squared_deviations = np.zeros(inputs)
        self._blend_width = 0.0  # cached; 0 when it must be computed again

    @classmethod
    def as_published(
        cls,
        inputs: int = 2,
        outputs: int = 2,
        cells: int = 50,
        seed: int = 0,
        *,
        smooth: bool = False,
        grow: bool = False,
        shrink_noise: bool = False,
    ) -> Self:
        """Create the paper's learner. Its constants suit inputs and outputs within ±1."""
        return cls(
            inputs=inputs,
            outputs=outputs,
            cells=cells,
            seed=seed,
            rule="slope",
            smooth=smooth,
            grow=grow,
            shrink_noise=shrink_noise,
        )

    def predict(self, x: ArrayLike) -> Array:
        """Return the estimate of F, without noise, at one point or at each row of several."""
        if np.ndim(x) == 2:
            return np.array([self.predict(row) for row in np.asarray(x)]).reshape(-1, self.outputs)
        point = validate_vector(x, self.inputs, "x")
        if not self._should_smooth:
            return self._rule.predict_outputs(self.cells.find_nearest_cell(point), point).copy()
        if not self._blend_width:
            spacing = float(np.median(self.cells.compute_neighbour_distances()))
            self._blend_width = self._config.blend_width_spacings * spacing + 1e-9
        weights = self.cells.compute_blend_weights(point, self._blend_width)
        return weights @ self._rule.predict_outputs(slice(None), point)

    def propose(self, x: ArrayLike) -> Array:
        """Return the action Ψ: the winner's output plus noise. Steps {2} and {3}, and Eq. 10."""
        point = validate_vector(x, self.inputs, "x")
        winner = self.cells.find_nearest_cell(point)
        return self._rule.predict_outputs(winner, point) + self._rule.draw_noise(winner, self.rng)

    def reinforce(self, x: ArrayLike, action: ArrayLike, distance: float) -> None:
        """Train on one sample, with `distance` = ‖`action` − F(`x`)‖. Steps {4} to {8}."""
        point = validate_vector(x, self.inputs, "x")
        action_vector = validate_vector(action, self.outputs, "action")
        _validate_distance(distance, action_vector)
        self.sample_count += 1
        winner = self.cells.find_nearest_cell(point)
        if self._is_filter_rule:
            self._update_input_scales(point)
            self._initialise_positions(point)
        squared_error = self._rule.update(self.cells, winner, point, action_vector, float(distance))
        self.adapt_cells(point)
        self._blend_width = 0.0
        if len(self.cells.positions) < self._max_cell_count:
            self._update_growth(winner, point, squared_error)

    def adapt_cells(self, x: Array) -> None:
        """Run steps {5} and {8}."""
        self.cells.adapt_positions(x, self._compute_learning_rate_multiplier())

    def _compute_learning_rate_multiplier(self) -> float:
        """Return the factor on ε_w in Eq. 11.

        Departure: at the paper's rate, the cells take thousands of samples to cover the inputs.
        """
        if not self._is_filter_rule:
            return 1.0
        cell_count = len(self.cells.positions)
        age = self.sample_count / self._config.boost_decay_samples_per_cell
        return 1 + self._config.initial_learning_rate_boost * cell_count / (cell_count + age)

    def _update_input_scales(self, point: Array) -> None:
        """Update each input's standard deviation, by Welford's algorithm.

        Departure: Eq. 8 and 9 then measure distance in standard deviations, so that the inputs'
        ranges do not matter.
        """
        offset = point - self._input_mean
        self._input_mean += offset / self.sample_count
        self._input_squared_deviations += offset * (point - self._input_mean)
        stds = np.sqrt(self._input_squared_deviations / self.sample_count)
        self.cells.input_scales = stds + 1e-12 * np.abs(self._input_mean) + 1e-30  # never zero

    def _initialise_positions(self, point: Array) -> None:
        """Move the initial cells onto the first samples, one each.

        Departure: the random positions of step {1} may be far outside the inputs' range.
        """
        is_growing = self.constructor_arguments["grow"]
        initial_cell_count = MIN_CELL_COUNT if is_growing else self._max_cell_count
        if self.sample_count <= initial_cell_count:
            self.cells.positions[self.sample_count - 1 :] = point

    def _update_growth(self, winner: int, point: Array, squared_error: float) -> None:
        """Split `winner` if its accumulated error is large, once the error has stopped falling."""
        config = self._config
        errors = self._accumulated_errors
        errors *= 1 - config.accumulated_error_decay / len(errors)
        errors[winner] += squared_error
        sample_weights = np.maximum(config.log_error_sample_weights, 1 / self.sample_count)
        log_error = math.log(squared_error + 1e-300)
        self._log_error_averages += sample_weights * (log_error - self._log_error_averages)

        fast_average, slow_average = self._log_error_averages
        is_error_falling = fast_average < slow_average - config.falling_log_error_margin
        interval = config.growth_interval_samples_per_dimension * (self.inputs + self.outputs)
        is_due = self.sample_count - self._last_growth_sample > interval
        if not is_due or is_error_falling:
            return
        if errors[winner] >= config.split_error_fraction * errors.max():
            assert not isinstance(self._rule, LocalMapRule)
            self.cells.split_cell(winner, point)
            self._rule.split_cell(self.cells, winner)
            errors[winner] /= 2
            self._accumulated_errors = append_row_copy(errors, winner)
            self._last_growth_sample = self.sample_count


def _validate_distance(distance: float, action: Array) -> None:
    if not 0 <= distance < math.inf:
        raise ValueError(f"distance must be finite and not negative, got {distance}")
    magnitude = max(distance, np.abs(action).max())
    if magnitude > DIVERGENCE_THRESHOLD:
        raise ValueError(
            f"training has diverged: distance or action is {magnitude:.3g}, over the limit of "
            f"{DIVERGENCE_THRESHOLD:g}. A squared or scaled-up distance causes this. Create a new "
            "gas, and pass the Euclidean distance from the action to the right answer"
        )
