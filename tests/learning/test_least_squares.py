"""The Levenberg-Marquardt solver, on Rosenbrock's function."""

import numpy as np
import pytest

from headctl.learning.least_squares import SolverOptions, minimise_squares

START = np.array([-1.2, 1.0])
OPTIONS = SolverOptions(scales=np.ones(2), max_step_count=100, cost_tolerance=1e-12)


class RosenbrockObjective:
    def compute_residuals(self, parameters):
        x, y = parameters
        return np.array([10 * (y - x**2), 1 - x])

    def compute_jacobian(self, parameters):
        return np.array([[-20 * parameters[0], -1], [10, 0]])


def test_solver_finds_the_minimum_where_gauss_newton_steps_overshoot():
    assert minimise_squares(RosenbrockObjective(), START, OPTIONS) == pytest.approx([1, 1])


def test_solver_optimises_the_free_parameter_when_the_other_is_at_its_bound():
    options = OPTIONS._replace(upper_bounds=np.array([0.5, np.inf]))
    assert minimise_squares(RosenbrockObjective(), START, options) == pytest.approx([0.5, 0.25])
