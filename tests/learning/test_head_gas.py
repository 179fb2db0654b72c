"""`HeadGas` on a synthetic head whose pan gain falls with the cosine of its tilt."""

import numpy as np
import pytest

from headctl.learning import NeuralGas
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.neural_gas.shared_map import fit_shared_map

PX_PER_DEG = 10
INVERSE_JACOBIAN = np.array([[0, 1], [1, 0]]) / PX_PER_DEG


def compute_expected_step_deg(error_px, pose_deg):
    return INVERSE_JACOBIAN @ error_px * (1 / np.cos(np.radians(pose_deg[1])), 1)


def draw_error_and_pose(rng):
    return rng.uniform(-230, 230, 2), rng.uniform(-40, 40, 2)


def create_gas():
    return HeadGas.from_inverse_jacobian(INVERSE_JACOBIAN, np.zeros(2))


def measure_distance_px(x, action):
    """Return the distance at which `action` leaves the point: the step that then remains, in px."""
    remainder_deg = compute_expected_step_deg(x[:2], x[2:]) - action
    return PX_PER_DEG * np.hypot(*(remainder_deg * (np.cos(np.radians(x[3] + action[1])), 1)))


def train_on_proposals(gas, inputs, transform_distance=float):
    for x in inputs:
        action = gas.propose(x)
        gas.reinforce(x, action, transform_distance(measure_distance_px(x, action)))
    return gas


def draw_inputs(count, seed=0):
    rng = np.random.default_rng(seed)
    return [np.concatenate(draw_error_and_pose(rng)) for _ in range(count)]


def create_trained_gas(sample_count):
    return train_on_proposals(create_gas(), draw_inputs(sample_count))


def compute_rms_error_px(gas):
    trials = [draw_error_and_pose(np.random.default_rng(seed)) for seed in range(1000, 1200)]
    residuals_deg = [
        gas.predict_step_deg(*trial) - compute_expected_step_deg(*trial) for trial in trials
    ]
    return PX_PER_DEG * np.sqrt(np.square(residuals_deg).sum(axis=1).mean())


@pytest.mark.parametrize("seed", range(3))
def test_gas_learns_the_tilt_dependent_gain_from_distances(seed):
    initial_error_px = compute_rms_error_px(create_gas())
    gas = train_on_proposals(create_gas(), draw_inputs(400, seed))
    constant_distance_gas = train_on_proposals(create_gas(), draw_inputs(400, seed), lambda _: 10.0)
    assert compute_rms_error_px(gas) < initial_error_px / 3
    assert compute_rms_error_px(constant_distance_gas) > 0.9 * initial_error_px


def test_exploration_noise_shrinks_with_the_distance():
    amplitudes_px = [create_trained_gas(count).rule.noise_amplitude_px for count in (10, 400)]
    assert amplitudes_px[1] < amplitudes_px[0] / 3


def test_saved_gas_continues_as_the_original(tmp_path):
    gas = create_trained_gas(40)
    gas.save(tmp_path / "gas.npz")
    loaded_gas = HeadGas.load(tmp_path / "gas.npz")
    assert isinstance(loaded_gas, NeuralGas)
    errors_px = [
        compute_rms_error_px(train_on_proposals(learner, draw_inputs(30, seed=1)))
        for learner in (gas, loaded_gas)
    ]
    assert errors_px[0] == errors_px[1]


@pytest.mark.parametrize("seed", range(5))
def test_shared_map_recovers_any_mounting_from_distances(seed):
    rng = np.random.default_rng(seed)
    jacobian = np.linalg.qr(rng.normal(size=(2, 2)))[0] * rng.uniform(3, 30, 2)
    errors_px = rng.uniform(-200, 200, (12, 2))
    moves_deg = rng.uniform(-3, 3, (12, 2))
    distances_px = np.hypot(*(errors_px - moves_deg @ jacobian.T).T)
    shared_map = fit_shared_map(np.column_stack([errors_px, moves_deg, distances_px]))
    assert shared_map.image_jacobian == pytest.approx(jacobian, abs=1e-3)


def test_step_is_zero_at_the_aim_point_and_smooth_across_cells():
    gas = create_trained_gas(sample_count=60)
    pose_deg = np.array([5.0, 30])
    steps_deg = [
        gas.predict_step_deg(np.array([x_px, 50.0]), pose_deg) for x_px in range(-300, 300)
    ]
    assert (gas.predict_step_deg(np.zeros(2), np.array([20.0, -30])) == 0).all()
    assert np.abs(np.diff(steps_deg, 2, axis=0)).max() < 1e-3


def test_single_outlier_has_bounded_influence():
    gas = create_trained_gas(sample_count=400)
    initial_error_px = compute_rms_error_px(gas)
    gas.reinforce(np.array([200.0, 0, 0, 0]), np.array([30.0, -30]), distance=1.0)
    assert compute_rms_error_px(gas) < initial_error_px + 0.5


def test_cells_move_toward_the_samples_and_preserve_the_map_elsewhere():
    gas = create_trained_gas(sample_count=400)
    rng = np.random.default_rng(1)
    centre_deg = np.array([30.0, -30])

    def compute_nearest_cells_distance_deg():
        cell_poses_deg = gas.cells.positions[:, 2:]
        return np.sort(np.hypot(*(cell_poses_deg - centre_deg).T))[:4].mean()

    initial_error_px = compute_rms_error_px(gas)
    initial_distance_deg = compute_nearest_cells_distance_deg()
    errors_px = rng.uniform(-230, 230, (3000, 2))
    train_on_proposals(gas, np.hstack([errors_px, centre_deg + rng.normal(0, 2, (3000, 2))]))
    assert compute_nearest_cells_distance_deg() < initial_distance_deg / 2
    assert compute_rms_error_px(gas) < initial_error_px + 1.5
    error_px = np.array([150.0, 0])
    trained_std_px = gas.compute_step_std_px(error_px, centre_deg)
    assert trained_std_px < gas.compute_step_std_px(error_px, -centre_deg)
