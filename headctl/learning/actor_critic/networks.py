"""The three networks of Maehara, Sugisaka and Shibata, "Reinforcement Learning Using a
Gauss-Sigmoid Neural Network". Equation numbers are the paper's. Inputs should span about ±1."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from headctl.learning.serialisation import SerialisableLearner
from headctl.types import Array

INITIAL_OUTPUT_WEIGHT_LIMIT = 0.1


class GaussianLayer:
    """Radial basis function (RBF) units, initially on a regular grid over ±1.

    `centres` (μ) and `widths` (σ) are input × unit.
    """

    state: ClassVar = {"centres": "centres", "widths": "widths"}

    def __init__(self, grid: Sequence[int], width_spacings: float) -> None:
        coordinates = np.meshgrid(*(np.linspace(-1, 1, count) for count in grid), indexing="ij")
        self.centres = np.array(coordinates).reshape(len(grid), -1)
        spacings = 2 / (np.array(grid)[:, None] - 1)
        self.widths = np.ones_like(self.centres) * width_spacings * spacings

    def compute_normalised_offsets(self, x: Array) -> Array:
        """Return (x − μ) / σ: … × input × unit."""
        offsets: Array = (x[..., None] - self.centres) / self.widths
        return offsets

    def __call__(self, x: Array) -> Array:
        """Return each unit's output g(x), by Eq. 4."""
        offsets = self.compute_normalised_offsets(x)
        outputs: Array = np.exp(-0.5 * (offsets * offsets).sum(axis=-2))
        return outputs

    def update_parameters(self, x: Array, unit_steps: Array) -> None:
        """Train the centres and widths. `unit_steps` is gⱼ(x)·δⱼ times the learning rate."""
        offsets = self.compute_normalised_offsets(x)
        # Eq. 5: Δμ = g·δ·(x − μ)/σ, which is the gradient times σ.
        # Departure: here it is the gradient times σ², so that the step is proportional to the
        # unit's width. A step of fixed length would move a narrow unit by many widths.
        self.centres += unit_steps * offsets * self.widths
        # Eq. 6 and 7: σ = exp(s), and Δs = g·δ·(x − μ)²/σ².
        self.widths *= np.exp(unit_steps * offsets * offsets)


class Activations(NamedTuple):
    """Each layer's output in one forward pass. An absent layer repeats the one before it."""

    inputs: Array
    features: Array  # of the Gaussian layer
    hidden: Array
    outputs: Array


def _compute_sigmoid(weighted_sums: Array) -> Array:
    """Return the logistic function minus 0.5, so that it spans ±0.5 as in the paper."""
    return 0.5 * np.tanh(0.5 * weighted_sums)


def _compute_sigmoid_derivative(sigmoid_outputs: Array) -> Array:
    return 0.25 - sigmoid_outputs * sigmoid_outputs


class Network(SerialisableLearner):
    """An optional Gaussian layer, an optional hidden layer of sigmoids, and an output layer.

    The constructor's parameter names are keys of the saved file.

    - `grid`: the number of Gaussians along each input, or None for no Gaussian layer.
    - `hidden`: the number of hidden units, or 0 for no hidden layer.
    - `width_spacings`: the Gaussians' initial σ, in grid spacings.
    - `hidden_spread`: the hidden weights and biases start uniform within ± this.
    - `squashed`: True for sigmoid outputs, and False for linear ones.
    - `output_rate`, `hidden_rate`, `gaussian_rate`: each layer's learning rate.
    - `bias_share`: a bias's learning rate as a fraction of its layer's. This departs from the
      paper: a bias acts at every input, so at the full rate it undoes the Gaussians' locality.
    """

    stored_kind = "Network"
    state: ClassVar = {
        "gaussians": "gaussians",
        "hidden_weights": "hidden_weights",
        "hidden_biases": "hidden_biases",
        "output_weights": "output_weights",
        "output_biases": "output_biases",
    }

    def __init__(
        self,
        inputs: int = 2,
        outputs: int = 2,
        grid: Sequence[int] | None = None,
        hidden: int = 0,
        seed: int = 0,
        *,
        width_spacings: float = 0.7,
        hidden_spread: float = 1.0,
        squashed: bool = False,
        output_rate: float = 0.3,
        hidden_rate: float = 0.0,
        gaussian_rate: float = 0.0,
        bias_share: float = 0.03,
    ) -> None:
        if grid and (len(grid) != inputs or min(grid) < 2):
            raise ValueError(
                f"grid must give at least 2 Gaussians on each of {inputs} inputs, got {grid}"
            )
        self.constructor_arguments = {
            "inputs": inputs,
            "outputs": outputs,
            "grid": grid,
            "hidden": hidden,
            "width_spacings": width_spacings,
            "hidden_spread": hidden_spread,
            "squashed": squashed,
            "output_rate": output_rate,
            "hidden_rate": hidden_rate,
            "gaussian_rate": gaussian_rate,
            "bias_share": bias_share,
        }
        rng = np.random.default_rng(seed)
        self.gaussians = GaussianLayer(grid, width_spacings) if grid else None
        feature_count = math.prod(grid) if grid else inputs
        self.hidden_weights = rng.uniform(-1, 1, (feature_count, hidden)) * hidden_spread
        self.hidden_biases = rng.uniform(-1, 1, hidden) * hidden_spread
        self.output_weights = rng.uniform(
            -INITIAL_OUTPUT_WEIGHT_LIMIT,
            INITIAL_OUTPUT_WEIGHT_LIMIT,
            (hidden or feature_count, outputs),
        )
        self.output_biases = np.zeros(outputs)
        self.has_sigmoid_output = squashed
        self._output_learning_rate = output_rate
        self._hidden_learning_rate = hidden_rate
        self._gaussian_learning_rate = gaussian_rate
        self._bias_rate_fraction = bias_share

    @classmethod
    def sigmoid(cls, inputs: int = 2, outputs: int = 2, hidden: int = 40, seed: int = 0) -> Self:
        """Create the paper's sigmoid-based network.

        Departure: the learning rates are lower than its 80/√fan-in, under which no seed solved
        every hill-car start. The outputs are linear, and the initial hidden weights are large.
        """
        return cls(
            inputs=inputs,
            outputs=outputs,
            hidden=hidden,
            seed=seed,
            hidden_spread=10,
            output_rate=0.03,
            hidden_rate=1.5,
            bias_share=1,
        )

    @classmethod
    def rbf(cls, grid: Sequence[int] = (11, 10), outputs: int = 2, seed: int = 0) -> Self:
        """Create the paper's RBF network (Eq. 3 and 4), with its learning rate."""
        return cls(
            inputs=len(grid),
            outputs=outputs,
            grid=grid,
            seed=seed,
            width_spacings=0.5,
            output_rate=0.48,
        )

    @classmethod
    def gauss_sigmoid(
        cls,
        grid: Sequence[int] = (11, 10),
        outputs: int = 2,
        hidden: int = 40,
        seed: int = 0,
        learn_gaussians: bool = False,
    ) -> Self:
        """Create the paper's Gauss-Sigmoid network (Fig. 2).

        Departure: the learning rates are lower than its 100/√fan-in, which is unreliable.
        """
        return cls(
            inputs=len(grid),
            outputs=outputs,
            grid=grid,
            hidden=hidden,
            seed=seed,
            squashed=True,
            output_rate=6 / math.sqrt(hidden),
            hidden_rate=8.0,
            gaussian_rate=0.1 if learn_gaussians else 0.0,
        )

    def predict(self, x: ArrayLike) -> Array:
        """Return the outputs at one point, or at each row of several."""
        return self.forward(np.asarray(x, dtype=float)).outputs

    def forward(self, x: Array) -> Activations:
        features = self.gaussians(x) if self.gaussians else x
        hidden = features
        if len(self.hidden_biases):
            hidden = _compute_sigmoid(features @ self.hidden_weights + self.hidden_biases)
        outputs = hidden @ self.output_weights + self.output_biases  # Eq. 3
        if self.has_sigmoid_output:
            outputs = _compute_sigmoid(outputs)
        return Activations(x, features, hidden, outputs)

    def backward(self, activations: Activations, output_errors: Array) -> None:
        """Move the outputs of one `forward` pass along `output_errors`, by back-propagation."""
        inputs, features, hidden, outputs = activations
        output_deltas = output_errors
        if self.has_sigmoid_output:
            output_deltas = output_errors * _compute_sigmoid_derivative(outputs)
        propagated_errors = self.output_weights @ output_deltas
        output_steps = output_deltas * self._output_learning_rate
        self.output_weights += hidden[:, None] * output_steps
        self.output_biases += self._bias_rate_fraction * output_steps

        if len(self.hidden_biases):
            hidden_deltas = propagated_errors * _compute_sigmoid_derivative(hidden)
            if self._gaussian_learning_rate:
                propagated_errors = self.hidden_weights @ hidden_deltas
            hidden_steps = hidden_deltas * self._hidden_learning_rate
            self.hidden_weights += features[:, None] * hidden_steps
            self.hidden_biases += self._bias_rate_fraction * hidden_steps

        if self.gaussians and self._gaussian_learning_rate:
            unit_steps = self._gaussian_learning_rate * features * propagated_errors
            self.gaussians.update_parameters(inputs, unit_steps)
