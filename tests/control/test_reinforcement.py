"""The head's gas learns from distances alone: on the background, and on a stationary target."""

from dataclasses import replace

import numpy as np
import pytest

from headctl.bench.harness.rig import make_rig
from headctl.bench.harness.stationary_target import FIELDS_OF_VIEW_DEG, StationaryTarget
from headctl.bench.suites.centring import (
    CentringEvaluator,
    make_rig_without_target,
    run_training,
    run_until_identified,
)
from headctl.bench.suites.target_loop import run_target_loop
from headctl.control import messages
from headctl.control.messages import Learn, Mode, Move, Practise, Stop, Track
from headctl.control.settings import FollowSettings
from headctl.diagnostics import Code
from headctl.experiments.head import train_as_published, train_with_target_loop
from headctl.learning.neural_gas import samples
from sim.motions import make_sway_motion
from sim.scene import Scene
from sim.specs import draw_any_head, draw_head

SPEC = draw_head("hobby", 101)
TARGET = StationaryTarget(SPEC, 101)


def make_rig_on_target(target=TARGET, **options):
    return make_rig(target.spec, lambda time_s: target.direction_deg, 101, **options)


@pytest.fixture(scope="module")
def practice():
    """Return the initial model, and the arguments of each call of `train_gas` in a practice."""
    calls = []

    def record_and_train(gas, *arguments):
        calls.append(arguments)
        samples.train_gas(gas, *arguments)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(messages, "train_gas", record_and_train)
        return run_training(make_rig_without_target(SPEC, 101)), calls


def test_background_trains_the_gas_only_through_the_true_distances(practice, monkeypatch):
    initial_model, calls = practice
    evaluator = CentringEvaluator.from_uniform_poses(SPEC, 101)
    measure_distances_px = samples.measure_distances_px
    rng = np.random.default_rng(0)

    def compute_error_px(transform_distances):
        monkeypatch.setattr(
            samples,
            "measure_distances_px",
            lambda *arguments: transform_distances(measure_distances_px(*arguments)),
        )
        gas = initial_model.copy().gas
        for arguments in calls:
            samples.train_gas(gas, *arguments)
        assert gas.sample_count > 100
        return evaluator.compute_gas_error_px(gas)

    initial_error_px = evaluator.compute_gas_error_px(initial_model.gas)
    assert compute_error_px(np.asarray) < initial_error_px / 3
    assert compute_error_px(rng.permuted) > initial_error_px
    assert compute_error_px(np.zeros_like) > initial_error_px


@pytest.mark.slow
def test_points_are_chosen_without_the_measured_motion(practice, monkeypatch):
    """Mirroring the camera motion changes the weights of the moves, so one move is fixed."""
    initial_model, calls = practice
    history, *other_arguments = calls[1]
    chosen_points_px = []

    def record_points(history, points_px, starts, ends):
        chosen_points_px.append(points_px)
        return np.full(points_px.shape[:2], np.nan)

    monkeypatch.setattr(samples, "measure_distances_px", record_points)
    monkeypatch.setattr(samples, "_draw_moves", lambda *_: (np.array([40]), np.array([30]), [3.0]))
    no_motion = np.zeros_like(history.flow_coefficients_px)
    for frames in (history, replace(history, flow_coefficients_px=no_motion)):
        samples.train_gas(initial_model.copy().gas, frames, *other_arguments)
    assert np.isfinite(chosen_points_px[0]).all()
    assert np.array_equal(*chosen_points_px)


@pytest.mark.quick_case("102")
@pytest.mark.parametrize("seed", range(100, 104))
def test_target_loop_learns_a_random_head_with_no_background(seed):
    target = StationaryTarget(draw_any_head(seed, FIELDS_OF_VIEW_DEG), seed)
    rig = make_rig_on_target(target, scene=Scene(is_blank=True))
    result = run_target_loop(rig, target)
    assert result.moves_to_tolerance <= 120
    assert np.isfinite(result.duration_s)
    assert rig.run_until(rig.now_s + 2).controller.get_report().mode is Mode.TRACKING
    assert not rig.controller.get_report().warnings


def test_target_loop_starts_small_and_keeps_to_its_speed_and_limits():
    settings = FollowSettings(pan_limits_deg=(-6, 9), tilt_limits_deg=(-7, 5))
    rig = make_rig_on_target(settings=settings)
    rig.requests.append(Learn(source="target"))
    commands = np.array(rig.run_until(15).commands)
    assert rig.controller.get_report().reason_code is Code.LEARNING_ON_TARGET
    assert np.hypot(*commands[0, 1:]) == pytest.approx(0.5)
    speeds_deg_s = np.hypot(*np.diff(commands[:, 1:], axis=0).T) / np.diff(commands[:, 0])
    assert speeds_deg_s.max() <= 60 + 1e-6
    assert commands[:, 1].min() == -6
    assert commands[:, 2].min() >= -7
    assert (commands[:, 1:].max(axis=0) <= (9, 5)).all()


@pytest.mark.slow
def test_target_loop_learns_a_head_with_a_dead_joint():
    rig = make_rig_on_target()
    rig.head.channels[1].is_powered = False
    assert np.isfinite(run_target_loop(rig, TARGET).duration_s)
    assert rig.controller.head_model.dead_joint == 1


@pytest.fixture(scope="module")
def saved_model():
    return run_until_identified(make_rig_on_target())


@pytest.mark.parametrize("interruption", [Stop(), Track(), Move(1, 1), Practise(1)])
def test_previous_model_returns_when_the_target_loop_is_cancelled(saved_model, interruption):
    rig = make_rig_on_target(head_model=saved_model)
    rig.requests.append(Learn(source="target"))
    assert rig.run_until(1).controller.head_model is None
    rig.requests.append(interruption)
    assert rig.run_until(1.2).controller.head_model is saved_model


@pytest.mark.parametrize(
    ("fault", "expected_cause"),
    [("no power", "does not respond"), ("no target", "no target"), ("sway", "hold still")],
)
@pytest.mark.quick_case("no power-does not respond")
def test_failed_target_loop_names_its_cause_and_keeps_the_model(saved_model, fault, expected_cause):
    rig = make_rig_on_target(head_model=saved_model)
    for channel in rig.head.channels:
        channel.is_powered = fault != "no power"
    rig.head.targets[0].is_hidden = lambda time_s: fault == "no target"
    if fault == "sway":
        rig.head.targets[0].motion = make_sway_motion(101)
    rig.requests.append(Learn(source="target"))
    rig.step()
    while rig.controller.target_loop and rig.now_s < 120:
        rig.step()
    report = rig.controller.get_report()
    assert report.warning_codes == (Code.TARGET_LOOP_FAILED,)
    assert expected_cause in report.warnings[0]
    assert rig.controller.head_model is saved_model


def test_practice_at_low_texture_rewards_the_gas():
    rig = make_rig_on_target(scene=Scene(is_blank=True))
    run_until_identified(rig)
    rig.requests.append(Practise(3))
    report = rig.run_until(rig.now_s + 12).controller.get_report()
    assert report.mode is Mode.TRACKING
    assert report.gas_sample_count >= 5
    assert report.mean_reward_px < 0


@pytest.mark.slow
def test_practice_at_low_texture_ends_with_the_target_beyond_a_limit():
    settings = FollowSettings(pan_limits_deg=(-8, 8), tilt_limits_deg=(-5, 5))
    rig = make_rig(SPEC, lambda time_s: (13, 9), 101, settings, scene=Scene(is_blank=True))
    run_until_identified(rig)
    rig.requests.append(Practise(3))
    assert rig.run_until(rig.now_s + 25).controller.get_report().mode is Mode.TRACKING


def test_our_rule_needs_far_fewer_moves_than_the_published_one():
    published_errors_px = train_as_published(100, 3000)
    assert published_errors_px[3000] < published_errors_px[10]
    assert train_with_target_loop(100, 100)[100] < published_errors_px[3000] / 4
