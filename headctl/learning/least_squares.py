"""Nonlinear least squares within bounds, by the Levenberg-Marquardt method."""

from typing import NamedTuple, Protocol

import numpy as np

from headctl.linear_algebra import solve_positive_definite
from headctl.types import Array

MIN_DAMPING = 1e-9  # keeps the normal equations regular
DAMPING_FACTOR = 3.0
# Thresholds on the gain ratio: a step's actual reduction of the cost over the predicted one.
POOR_GAIN_RATIO = 0.25
GOOD_GAIN_RATIO = 0.75


class Objective(Protocol):
    def compute_residuals(self, parameters: Array, /) -> Array: ...

    def compute_jacobian(self, parameters: Array, /) -> Array:
        """Return the residuals' derivatives: parameter × residual."""


class SolverOptions(NamedTuple):
    scales: Array  # a typical change of each parameter
    max_step_count: int  # rejected steps count too
    cost_tolerance: float  # the solver stops at a smaller relative reduction of the cost
    lower_bounds: Array | float = -np.inf
    upper_bounds: Array | float = np.inf


def minimise_squares(objective: Objective, parameters: Array, options: SolverOptions) -> Array:
    """Return the parameters with the least sum of squared residuals, searching from `parameters`.

    The first step is a Gauss-Newton step. Each step is clipped to the bounds.
    """
    residuals = objective.compute_residuals(parameters)
    cost = residuals @ residuals
    damping = MIN_DAMPING
    damping_matrix = np.diag(options.scales**-2.0)
    is_linearised = False
    for _ in range(options.max_step_count):
        if not is_linearised:
            hessian, gradient = _linearise(objective, parameters, residuals, options)
            is_linearised = True
        step = -solve_positive_definite(hessian + damping * damping_matrix, gradient)
        # A linear model promises this reduction. The test also stops at a step that is not finite.
        if not -(gradient @ step) > options.cost_tolerance * cost:
            break
        trial = (parameters + step).clip(options.lower_bounds, options.upper_bounds)
        trial_residuals = objective.compute_residuals(trial)
        reduction = cost - trial_residuals @ trial_residuals

        curvature = step @ hessian @ step
        gain_ratio = reduction / (-2 * gradient @ step - curvature)
        if gain_ratio > GOOD_GAIN_RATIO:
            damping = max(damping / DAMPING_FACTOR, MIN_DAMPING)
        elif not gain_ratio > POOR_GAIN_RATIO:
            # A damping equal to the curvature along the step about halves that step.
            halving_damping = float(curvature / (step @ damping_matrix @ step))
            damping = max(damping * DAMPING_FACTOR, halving_damping)
        if reduction > 0:
            parameters = trial
            residuals = trial_residuals
            cost -= reduction
            is_linearised = False
    return parameters


def _linearise(
    objective: Objective, parameters: Array, residuals: Array, options: SolverOptions
) -> tuple[Array, Array]:
    """Return JᵀJ and Jᵀr, without the parameters that descent would take past their bounds."""
    jacobian = objective.compute_jacobian(parameters)
    gradient = jacobian @ residuals
    is_free = np.where(
        gradient > 0, parameters > options.lower_bounds, parameters < options.upper_bounds
    )
    return jacobian @ jacobian.T * np.outer(is_free, is_free), gradient * is_free
