"""The linear assignment solver, against SciPy's."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from headctl.estimation.assignment import solve_assignment


@pytest.mark.parametrize("is_rounded", [False, True], ids=["distinct-costs", "tied-costs"])
def test_assignment_has_minimum_total_cost(is_rounded):
    rng = np.random.default_rng(0)
    for _ in range(300):
        costs = rng.uniform(-5, 2, rng.integers(1, 13, 2))
        if is_rounded:
            costs = costs.round()
        costs[rng.random(costs.shape) < 0.2] = np.inf
        columns = solve_assignment(costs.tolist())
        pair_costs = [costs[row, column] for row, column in columns.items()]
        feasible_costs = np.minimum(costs, 0)
        expected_cost = feasible_costs[linear_sum_assignment(feasible_costs)].sum()
        assert len(set(columns.values())) == len(columns)
        assert all(cost < 0 for cost in pair_costs)
        assert sum(pair_costs) == pytest.approx(expected_cost)


@pytest.mark.parametrize("costs", [[], [[]], [[0.0, np.inf]]])
def test_assignment_is_empty_without_negative_cost(costs):
    assert solve_assignment(costs) == {}
