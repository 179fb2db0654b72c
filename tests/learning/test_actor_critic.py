"""The networks and the actor-critic: alone, on the hill-car task, and on a simulated head."""

import copy

import numpy as np
import pytest

from headctl.bench.baselines.position import GasStepController
from headctl.bench.harness.rig import make_rig
from headctl.bench.harness.trials import Plant
from headctl.bench.suites import scenarios
from headctl.control.settings import FollowSettings
from headctl.experiments import hill_car
from headctl.experiments.hill_car_optimum import compute_optimal_policy, find_turning_point
from headctl.learning import ActorCritic, Network
from headctl.storage.model_schema import HeadData
from sim.hill_car import INITIAL_STATES, run_episodes
from sim.motions import delay_motion, make_sway_motion
from sim.specs import draw_head

INPUT_POINT = np.array([0.3, -0.2])
OUTPUT_ERRORS = np.array([0.7, -0.4])
DIFFERENCE_STEP = 1e-5
LEARNING_RATE = 1e-7
LEARNING_RATES = {
    "output_rate": LEARNING_RATE,
    "hidden_rate": LEARNING_RATE,
    "gaussian_rate": LEARNING_RATE,
    "bias_share": 1,
}
ARCHITECTURES = {
    "sigmoid": {"hidden": 5},
    "rbf": {"grid": (3, 4)},
    "gauss-sigmoid": {"grid": (3, 4), "hidden": 5, "squashed": True},
}


@pytest.fixture(scope="module")
def optimal_step_counts():
    step_counts, _ = run_episodes(compute_optimal_policy(), INITIAL_STATES)
    return step_counts


def get_parameters(network):
    parameters = {
        "output_weights": network.output_weights,
        "output_biases": network.output_biases,
        "hidden_weights": network.hidden_weights,
        "hidden_biases": network.hidden_biases,
    }
    if network.gaussians:
        parameters["centres"] = network.gaussians.centres
        parameters["widths"] = network.gaussians.widths
    return parameters


def estimate_gradient(network, parameter):
    """Differentiate outputs · `OUTPUT_ERRORS` by the array `parameter`, by central differences."""
    gradient = np.zeros_like(parameter)
    for index in np.ndindex(parameter.shape):
        original_value = parameter[index]
        for sign in (1, -1):
            parameter[index] = original_value + sign * DIFFERENCE_STEP
            objective = network.predict(INPUT_POINT) @ OUTPUT_ERRORS
            gradient[index] += sign * objective / (2 * DIFFERENCE_STEP)
        parameter[index] = original_value
    return gradient


def round_trip_model(model):
    serialised = HeadData.from_head_model(model).model_dump_json()
    return HeadData.model_validate_json(serialised).to_head_model()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_backpropagation_matches_finite_differences(architecture):
    network = Network(**ARCHITECTURES[architecture], **LEARNING_RATES)
    updated_network = copy.deepcopy(network)
    updated_network.backward(updated_network.forward(INPUT_POINT), OUTPUT_ERRORS)
    for name, parameter in get_parameters(network).items():
        expected = estimate_gradient(network, parameter)
        if name in ("centres", "widths"):  # their steps are the gradient times σ²
            expected *= network.gaussians.widths**2
        change = get_parameters(updated_network)[name] - parameter
        assert change / LEARNING_RATE == pytest.approx(expected, abs=1e-6), name


def test_loaded_agent_trains_identically_to_the_original(tmp_path):
    def train_and_predict(agent):
        for _ in range(50):
            choice = agent.choose(INPUT_POINT)
            agent.reinforce(choice, reward=1 - abs(choice.action[0] - 0.5), following=None)
        return agent.network.predict(INPUT_POINT)

    agent = ActorCritic(Network.gauss_sigmoid((4, 4), learn_gaussians=True), seed=3, discount=0.5)
    train_and_predict(agent)
    agent.save(tmp_path / "agent")
    loaded_agent = ActorCritic.load(tmp_path / "agent")
    assert np.array_equal(train_and_predict(loaded_agent), train_and_predict(agent))


def test_hill_car_matches_the_papers_feasible_starts_and_turning_point(optimal_step_counts):
    assert len(optimal_step_counts) == 48
    assert np.isfinite(optimal_step_counts).sum() == 37
    assert find_turning_point() == pytest.approx(-0.74, abs=0.01)


@pytest.mark.parametrize(
    ("network_name", "max_step_ratio"),
    [("gauss-sigmoid", 1.1), pytest.param("rbf", 1.15, marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_agent_solves_the_hill_car_near_optimally_with_one_back_swing(
    optimal_step_counts, network_name, max_step_ratio
):
    is_feasible = np.isfinite(optimal_step_counts)
    spec = hill_car.NETWORK_SPECS[network_name]
    result = hill_car.train_agent(spec, seed=0, evaluation_states=INITIAL_STATES[is_feasible])
    assert result.solved_count == 37
    assert result.back_swing_count == 1
    step_ratio = result.learning_curve[-1] / optimal_step_counts[is_feasible].mean()
    assert 1 <= step_ratio <= max_step_ratio


def test_actor_weights_are_saved_with_the_head_model():
    model = scenarios.train_actor_critic(draw_head("hobby", 1), 1, 14)
    loaded_action = round_trip_model(model).actor.predict_action(INPUT_POINT)
    assert np.array_equal(loaded_action, model.actor.predict_action(INPUT_POINT))


@pytest.mark.slow
def test_actor_critic_policy_tracks_better_than_the_gas_step_baseline():
    spec = draw_head("hobby", 1)
    motion = delay_motion(make_sway_motion(9), 2)
    model = round_trip_model(scenarios.train_actor_critic(spec, 1, 150))
    baseline_rig = Plant(spec, 0).make_rig(GasStepController(model), motion).run_until(25)
    rig = make_rig(spec, motion, 0, FollowSettings(policy="actor-critic"), model).run_until(25)
    assert rig.compute_rms_error_px(5) < baseline_rig.compute_rms_error_px(5) / 1.5
