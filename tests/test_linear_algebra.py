import numpy as np
import pytest

from headctl.linear_algebra import solve_positive_definite


@pytest.mark.parametrize("size", [1, 2, 5, 13])
def test_solution_satisfies_a_positive_definite_system(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(size + 3, size))
    expected = rng.normal(size=size)
    matrix = rows.T @ rows
    assert solve_positive_definite(np.tril(matrix), matrix @ expected) == pytest.approx(expected)


def test_solution_is_not_finite_for_an_indefinite_matrix():
    assert not np.isfinite(solve_positive_definite(np.diag([1.0, -1.0]), np.ones(2))).all()
