"""`NeuralGas` as a function approximator."""

import doctest

import numpy as np
import pytest

from headctl.experiments.neural_gas import evaluate_test_function, train_gas
from headctl.learning import NeuralGas
from headctl.learning.neural_gas import learner


def train_on_points(gas, function, points):
    for point in points:
        action = gas.propose(point)
        gas.reinforce(point, action, np.linalg.norm(action - function(point)))
    return gas


@pytest.mark.slow
def test_published_rule_converges_on_the_papers_function():
    result = train_gas(NeuralGas.as_published, sample_count=100_000, seed=0)
    assert result.rms_errors[100_000] <= 0.15


def test_default_rule_converges_faster_and_to_a_lower_error():
    result = train_gas(NeuralGas, sample_count=10_000, seed=0)
    assert result.rms_errors[1500] <= 0.14
    assert result.rms_errors[10_000] <= 0.02


@pytest.mark.parametrize(
    ("input_scale", "input_offset", "output_scale", "output_offset"),
    [((640, 0.01), 500, 1e4, 1e6), ((1e-4, 1e-4), 0, 1e-6, 0), ((1, 1), -40, 90, -5)],
)
def test_accuracy_is_invariant_to_scales_and_offsets(
    input_scale, input_offset, output_scale, output_offset
):
    def evaluate_scaled_function(points):
        outputs = evaluate_test_function((points - input_offset) / input_scale)
        return outputs * output_scale + output_offset

    points = np.random.default_rng(1).uniform(-1, 1, (3300, 2)) * input_scale + input_offset
    training_points, test_points = np.split(points, [3000])
    gas = train_on_points(NeuralGas(), evaluate_scaled_function, training_points)
    errors = gas.predict(test_points) - evaluate_scaled_function(test_points)
    assert errors.std() < 0.03 * output_scale


@pytest.mark.parametrize(("input_count", "output_count"), [(1, 1), (1, 3), (3, 2), (6, 1)])
def test_gas_learns_with_any_input_and_output_count(input_count, output_count):
    matrix = np.random.default_rng(2).normal(size=(input_count, output_count))
    matrix /= np.sqrt(input_count)

    def evaluate_function(points):
        return np.sin(points @ matrix)

    points = np.random.default_rng(3).uniform(-1, 1, (3300, input_count))
    training_points, test_points = np.split(points, [3000])
    gas = train_on_points(NeuralGas(input_count, output_count), evaluate_function, training_points)
    expected = evaluate_function(test_points)
    assert (gas.predict(test_points) - expected).std() < 0.15 * expected.std()


@pytest.mark.parametrize("create_gas", [NeuralGas, NeuralGas.as_published])
def test_loaded_gas_trains_identically_to_the_original(create_gas, tmp_path):
    points = np.random.default_rng(4).uniform(-1, 1, (600, 2))
    gas = train_on_points(create_gas(seed=5), evaluate_test_function, points[:300])
    gas.save(tmp_path / "gas")
    loaded_gas = NeuralGas.load(tmp_path / "gas")
    train_on_points(gas, evaluate_test_function, points[300:])
    train_on_points(loaded_gas, evaluate_test_function, points[300:])
    assert np.array_equal(loaded_gas.predict(points), gas.predict(points))
    assert gas.cells.get_edges()


@pytest.mark.parametrize(
    ("x", "action", "distance"), [([0], [0, 0], 1), ([0, 0], [np.nan, 0], 1), ([0, 0], [0, 0], -1)]
)
def test_reinforce_rejects_an_invalid_sample_without_counting_it(x, action, distance):
    gas = NeuralGas()
    with pytest.raises(ValueError, match="must be"):
        gas.reinforce(x, action, distance)
    assert gas.sample_count == 0


def test_constructor_rejects_too_many_cells():
    with pytest.raises(ValueError, match="cells"):
        NeuralGas(cells=10**6)


def test_load_rejects_an_invalid_file(tmp_path):
    path = tmp_path / "invalid"
    path.write_text("junk")
    with pytest.raises(ValueError, match="not a saved NeuralGas"):
        NeuralGas.load(path)


def test_docstring_example_passes():
    results = doctest.testmod(learner)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("output_scale", [0.05, 1, 100])
def test_squared_distance_raises_an_error_that_names_the_cause(output_scale):
    gas = NeuralGas()

    def train_on_squared_distances():
        for point in np.random.default_rng(0).uniform(-1, 1, (50, 2)):
            action = gas.propose(point)
            gas.reinforce(point, action, np.square(action - output_scale * point).sum())

    with pytest.raises(ValueError, match="squared"):
        train_on_squared_distances()
