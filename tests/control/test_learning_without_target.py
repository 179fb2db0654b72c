"""Learning from the background: at start-up, in training sweeps, and from other moves."""

from dataclasses import replace

import numpy as np
import pytest

from headctl.bench.harness.metrics import select_time_range
from headctl.bench.harness.rig import make_rig
from headctl.bench.suites import startup
from headctl.bench.suites.centring import (
    CentringEvaluator,
    make_rig_without_target,
    measure_centring_after_tracking,
    run_until_identified,
    train_without_target,
)
from headctl.bench.suites.scenarios import make_remounted_spec, record_status_changes
from headctl.control.messages import (
    DeviceFault,
    Home,
    Learn,
    Look,
    Mode,
    Move,
    Practise,
    Stop,
    Track,
)
from headctl.diagnostics import Code
from sim.motions import make_stop_and_go_motion, make_wander_motion
from sim.scene import Scene
from sim.specs import HEAD_CLASSES, draw_any_head, draw_head
from tests.control.helpers import (
    get_max_setpoint_deg,
    get_modes,
    get_rest_direction_deg,
    get_true_pose_deg,
    parametrize_head_classes,
)


def get_sample_count(rig):
    return rig.controller.head_model.gas.sample_count


@pytest.mark.parametrize("seed", range(600, 606))
@pytest.mark.quick_case("602")
def test_identification_stays_within_four_degrees_and_returns_to_the_start(seed):
    rig = make_rig_without_target(draw_any_head(seed), seed)
    assert get_modes(record_status_changes(rig, 9)) == [Mode.IDLE, Mode.LEARNING, Mode.IDLE]
    assert rig.controller.head_model
    assert get_max_setpoint_deg(rig) <= 4
    assert rig.commands[-1][1:] == (0, 0)


@pytest.mark.parametrize("initial_request", [Stop(), Move(0, 0), Home()])
def test_identification_does_not_start_in_stopped_or_manual_mode(initial_request):
    rig = make_rig_without_target(draw_head("hobby", 1), 1)
    rig.requests.append(initial_request)
    assert not rig.run_until(6).commands


def test_identification_does_not_start_with_a_valid_saved_model():
    spec = draw_head("hobby", 2)
    model = run_until_identified(make_rig_without_target(spec, 2))
    rig = make_rig(spec, lambda time_s: (80, 0), head_model=model)
    assert not rig.run_until(10).commands


def test_identification_in_a_blank_scene_reports_low_texture_until_a_target_appears():
    rig = make_rig(draw_head("hobby", 3), get_rest_direction_deg, scene=Scene(is_blank=True))
    rig.head.targets[0].is_hidden = lambda time_s: time_s < 6
    assert record_status_changes(rig, 6)[-1].code is Code.LOW_TEXTURE
    assert not rig.commands
    assert rig.run_until(16).compute_errors_px(14).max() < 15


@parametrize_head_classes
@pytest.mark.quick_case("geared")
def test_first_target_is_acquired_with_little_overhead(head_class):
    assert startup.measure_acquisition_overhead_s(draw_head(head_class, 4), 4) <= 0.5


@pytest.mark.parametrize("seed", range(610, 614))
@pytest.mark.quick_case("611")
def test_identification_succeeds_while_the_target_moves(seed):
    assert startup.measure_moving_lock_on_time_s(seed, make_wander_motion) < 5


def test_look_needs_no_target_and_manual_moves_train_the_gas():
    spec = draw_head("geared", 5)
    rig = make_rig_without_target(spec, 5).run_until(6)
    initial_sample_count = get_sample_count(rig)
    rig.requests.append(Look(0.65, 0.4))
    expected_deg = spec.optics.unproject_point((96, -48), (0, 0))
    assert get_true_pose_deg(rig.run_until(8)) == pytest.approx(expected_deg, abs=0.8)
    rig.requests.append(Move(25, -20))
    assert get_sample_count(rig.run_until(13)) > initial_sample_count + 10


@pytest.mark.parametrize(
    ("head_class", "fov_deg"), [*zip(HEAD_CLASSES, [62, 110, 110, 62], strict=True)]
)
@pytest.mark.quick_case("geared-110")
def test_training_sweep_reduces_the_error_below_a_third_of_the_best_linear_map(head_class, fov_deg):
    spec = draw_head(head_class, 6, (fov_deg, fov_deg))
    initial_model, trained_model = train_without_target(spec, 6)
    evaluator = CentringEvaluator.from_uniform_poses(spec, 6)
    threshold_px = evaluator.compute_best_matrix_error_px() / 3
    assert evaluator.compute_gas_error_px(trained_model.gas) < threshold_px
    assert evaluator.compute_gas_error_px(initial_model.gas) > threshold_px


@pytest.mark.slow
def test_tracking_trains_the_gas():
    spec = draw_head("smart", 7, (110, 110))
    motion = make_stop_and_go_motion(7)
    best_matrix_error_px, _, gas_error_px, _ = measure_centring_after_tracking(
        spec, 7, lambda time_s: np.multiply(motion(time_s), 2), 50
    )
    assert gas_error_px < best_matrix_error_px / 2


def test_training_sweep_widens_gradually_within_its_speed_limit_and_returns_to_the_start():
    rig = make_rig_without_target(draw_head("smart", 8), 8)
    rig.requests.append(Learn(10))
    run_until_identified(rig)
    start_s = rig.run_until(rig.now_s + 0.3).now_s
    assert record_status_changes(rig, 25)[-1].mode is Mode.IDLE
    commands = select_time_range(rig.commands, start_s)
    intervals_s = np.diff(commands[:, 0])
    distances_deg = np.hypot(*np.diff(commands[:, 1:], axis=0).T)
    assert (distances_deg <= 60 * intervals_s + 1e-6).all()
    assert np.abs(select_time_range(rig.commands, start_s, start_s + 1)[:, 1:]).max() < 30
    assert np.abs(commands[:, 1:]).max() > 35
    assert commands[-1, 1:] == pytest.approx((0, 0), abs=1e-6)


@pytest.mark.slow
def test_training_sweep_avoids_an_obstruction_and_continues():
    spec = replace(draw_head("smart", 9), has_swapped_channels=False)
    rig = make_rig_without_target(spec, 9)
    rig.requests.append(Learn(16))
    rig.head.pan.stops_deg = (-90, 15)
    status_changes = record_status_changes(rig, 32)
    pan_setpoints_deg = np.array(rig.commands)[:, 1] * spec.pan.scale
    assert sum(change.code is Code.CHECKING_OBSTRUCTION for change in status_changes) == 1
    assert status_changes[-2].code is Code.PRACTISING
    assert status_changes[-1].mode is Mode.IDLE
    assert pan_setpoints_deg.max() < 30
    assert pan_setpoints_deg.min() < -30


def test_training_sweep_resumes_after_a_device_fault_clears():
    rig = make_rig_without_target(draw_head("smart", 10), 10)
    rig.requests.append(Learn(6))
    rig.run_until(4).requests.append(DeviceFault("unplugged"))
    rig.run_until(5).requests.append(DeviceFault(None))
    assert rig.run_until(16).controller.get_report().progress == 1


def test_track_request_ends_the_training_sweep():
    rig = make_rig(draw_head("hobby", 10), get_rest_direction_deg)
    rig.requests.append(Learn(100))
    rig.run_until(4.5).requests.append(Track())
    assert record_status_changes(rig, 12)[-1].mode is Mode.TRACKING


def test_stale_model_is_detected_while_homing_without_a_target():
    spec = draw_head("hobby", 11)
    rig = make_rig_without_target(spec, 11).run_until(5)
    original_lineage_id = rig.controller.head_model.lineage_id
    rig.requests.append(Move(25, 15))
    rig.run_until(7).head.spec = make_remounted_spec(spec)
    rig.run_until(8).requests.append(Track())
    assert rig.run_until(22).controller.head_model.lineage_id != original_lineage_id


@pytest.mark.slow
def test_practise_request_adds_samples_and_learn_request_resets_them():
    rig = make_rig(draw_head("hobby", 0), lambda time_s: (5, 3)).run_until(5)
    original_lineage_id = rig.controller.head_model.lineage_id
    sample_counts = []
    for end_s in (17, 29):
        rig.requests = [Practise(4)]
        assert rig.run_until(rig.now_s + 1).controller.get_report().mode is Mode.LEARNING
        sample_counts.append(get_sample_count(rig.run_until(end_s)))
    assert rig.controller.head_model.lineage_id == original_lineage_id
    assert sample_counts[0] > 20
    assert sample_counts[1] > sample_counts[0] + 10

    rig.requests = [Learn()]
    assert get_sample_count(rig.run_until(33)) < sample_counts[0]
