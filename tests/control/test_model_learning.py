"""Learning and tracking from an empty model, on simulated servo heads."""

import gc
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headctl.bench.harness.rig import SERVO_LIMITS_DEG, Rig, make_rig
from headctl.bench.suites import startup
from headctl.bench.suites.scenarios import REST_DIRECTION_DEG, record_status_changes
from headctl.control.controller import Controller
from headctl.control.limits import Limiter
from headctl.control.messages import Learn, Mode, Pick
from headctl.control.settings import FollowSettings
from headctl.learning.summary import ModelSummary
from sim.head import SimHead, Target
from sim.motions import delay_motion, make_swing_motion, make_wander_motion, make_waypoint_motion
from sim.optics import Optics
from sim.scene import Scene
from sim.specs import draw_head
from tests.control.helpers import (
    get_last_command_time_s,
    get_modes,
    get_rest_direction_deg,
    get_true_pose_deg,
    order_by_channel,
    parametrize_head_classes,
)


@pytest.mark.parametrize("seed", range(500, 512))
@pytest.mark.slow
def test_random_head_locks_on_within_six_seconds(seed):
    result = startup.measure_lock_on(seed)
    assert result.lock_on_time_s < 6
    assert result.lost_frame_count == 0 or result.fov_deg < startup.MIN_WIDE_FOV_DEG
    assert result.max_command_deg <= 45


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_controller_learns_during_wander_motion(seed):
    rig = make_rig(draw_head("hobby", seed), make_wander_motion(seed), seed).run_until(30)
    assert rig.compute_rms_error_px(15) < 12


@pytest.mark.slow
def test_controller_learns_during_swing_motion():
    rig = make_rig(draw_head("hobby", 5), make_swing_motion(5), seed=5).run_until(25)
    assert rig.compute_rms_error_px(18) < 12


@pytest.mark.parametrize(("width_px", "height_px"), [(1280, 720), (240, 320)])
@pytest.mark.quick_case("1280-720")
def test_controller_learns_at_any_image_size(width_px, height_px):
    spec = draw_head("smart", 1)
    spec = replace(spec, optics=replace(spec.optics, width=width_px, height=height_px))
    rig = make_rig(spec, get_rest_direction_deg).run_until(12)
    assert rig.compute_errors_px(10).max() < 0.02 * width_px


@parametrize_head_classes
@pytest.mark.slow
def test_training_sweep_recovers_the_true_parameters(head_class):
    spec = draw_head(head_class, 2)
    pan = replace(spec.pan, scale=1.0)
    tilt = replace(spec.tilt, scale=1.0)
    spec = replace(
        spec, pan=pan, tilt=tilt, has_swapped_channels=False, optics=Optics(roll_deg=130)
    )
    rig = make_rig(spec, get_rest_direction_deg)
    rig.requests.append(Learn(8))
    modes = get_modes(record_status_changes(rig.run_until(0.5), 38))
    active_modes = [mode for mode in modes if mode is not Mode.IDLE]
    assert active_modes == [Mode.LEARNING, Mode.LEARNING, Mode.TRACKING]
    assert rig.controller.head_model.gas.sample_count >= 8

    summary = ModelSummary.from_model(rig.controller.head_model, reference_scale=1.0)
    assert not summary.mirrored
    assert summary.rotation_deg == pytest.approx(130, abs=3)
    assert summary.px_per_deg == pytest.approx([spec.optics.px_per_deg] * 2, rel=0.05)
    assert summary.delay_s == pytest.approx(spec.delay_s, abs=0.025)
    expected_lags_s = [2 * servo.damping_ratio / servo.frequency_rad_s for servo in (pan, tilt)]
    assert summary.lag_s == pytest.approx(expected_lags_s, abs=0.025)
    for backlash_deg, servo in zip(summary.backlash_deg, (pan, tilt), strict=True):
        # The fit attributes part of the dead band to backlash.
        assert -0.35 < backlash_deg - servo.backlash_deg < max(0.35, servo.dead_band_deg)


def test_target_motion_within_the_dead_zone_causes_no_command():
    motion = make_waypoint_motion((12, *REST_DIRECTION_DEG), (13, 6.5, 3))
    rig = make_rig(draw_head("hobby", 3), motion, settings=FollowSettings(dead_zone_px=30))
    assert get_last_command_time_s(rig.run_until(16)) < 12


@pytest.mark.parametrize("style", ["tight", "smooth"])
def test_setpoints_obey_the_position_and_speed_limits_while_tracking(style):
    settings = FollowSettings(
        pan_limits_deg=(-12, 15), tilt_limits_deg=(-9, 9), top_speed_deg_s=40, style=style
    )
    motion = delay_motion(make_swing_motion(3), 9)
    rig = make_rig(draw_head("hobby", 4), motion, seed=4, settings=settings).run_until(20)
    times_s, setpoints_deg = np.hsplit(np.array(rig.commands), [1])
    assert get_last_command_time_s(rig) > 19
    assert (setpoints_deg >= (-12, -9)).all()
    assert (setpoints_deg <= (15, 9)).all()
    assert (np.abs(np.diff(setpoints_deg, axis=0)) <= 40 * np.diff(times_s, axis=0) + 1e-9).all()


def test_smooth_style_step_response_is_slow_with_little_overshoot_and_settles():
    motion = make_waypoint_motion((12, *REST_DIRECTION_DEG), (12.001, 20, 3))
    rig = make_rig(draw_head("hobby", 4), motion, 4, FollowSettings(style="smooth")).run_until(22)
    pan_angles_deg = np.array([row[3] for row in rig.ground_truth if row[0] > 11])
    fps = 30
    assert np.abs(np.diff(pan_angles_deg)).max() * fps < 50
    assert pan_angles_deg.max() < 21.5
    assert rig.compute_errors_px(16).max() < 8
    assert rig.compute_travel_rate_deg_s(17) < 0.5


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(), st.floats(), st.booleans()), max_size=30))
def test_limiter_applies_the_narrower_of_the_device_and_configured_limits(requests):
    limiter = Limiter(SERVO_LIMITS_DEG, FollowSettings(pan_limits_deg=(-90, 10)), (0, 0))
    now_s = 0.0
    for dt_s, pan_deg, tilt_deg, is_slow in requests:
        now_s += dt_s
        previous_deg = limiter.setpoint_deg.copy()
        setpoint_deg = limiter.update_setpoint(now_s, np.array([pan_deg, tilt_deg]), is_slow)
        assert -45 <= setpoint_deg[0] <= 10
        assert -45 <= setpoint_deg[1] <= 45
        assert np.abs(setpoint_deg - previous_deg).max() <= 300 * dt_s + 1e-6


def test_largest_target_is_selected_until_another_is_picked():
    other_direction_deg = (-9, -4)
    rig = make_rig(draw_head("hobby", 6), get_rest_direction_deg)
    rig.head.targets.append(Target(lambda time_s: other_direction_deg, size_deg=3))
    assert rig.run_until(10).compute_errors_px(9).max() < 15
    x_px, y_px = rig.head.spec.optics.project_direction(other_direction_deg, REST_DIRECTION_DEG)
    rig.requests.append(Pick((0.5 + x_px / 640, 0.5 + y_px / 480)))
    assert get_true_pose_deg(rig.run_until(14)) == pytest.approx(other_direction_deg, abs=1)


def test_head_that_starts_beyond_a_limit_returns_at_reduced_speed():
    controller = Controller(FollowSettings(), SERVO_LIMITS_DEG, start_deg=(100, 0))
    rig = Rig(SimHead(draw_head("smart", 0), [Target(get_rest_direction_deg)]), controller)
    commands = np.array(rig.run_until(3).commands)
    times_s, pan_setpoints_deg, _ = commands[commands[:, 1] > 45].T
    assert len(times_s) > 20
    assert (np.abs(np.diff(pan_setpoints_deg)) <= 60 * np.diff(times_s) + 1e-6).all()


@pytest.mark.slow
def test_fits_leave_no_large_reference_cycles():
    """The oldest generation is collected so rarely that cycles would double the memory in use."""
    rig = make_rig(draw_head("hobby", 0), make_wander_motion(0)).run_until(10)
    gc.disable()
    tracemalloc.start()
    try:
        rig.run_until(20)
        retained_mb = tracemalloc.get_traced_memory()[0] / 2**20
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_mb < 2


@pytest.mark.slow
def test_training_sweep_in_a_blank_scene_trains_the_gas_from_the_target():
    spec = draw_head("smart", 7, (110, 110))
    error_px = np.array([150.0, 150.0])
    true_step_deg = spec.optics.unproject_point(tuple(error_px), (0, 0))
    expected_deg = order_by_channel(spec, *np.abs(true_step_deg))

    def compute_step_error_deg(gas):
        return np.hypot(*(np.abs(gas.predict_step_deg(error_px, np.zeros(2))) - expected_deg))

    rig = make_rig(spec, get_rest_direction_deg, seed=7, scene=Scene(is_blank=True))
    rig.requests.append(Learn(10))
    while rig.controller.head_model is None:
        rig.step()
    initial_error_deg = compute_step_error_deg(rig.controller.head_model.gas)
    gas = rig.run_until(45).controller.head_model.gas
    assert gas.sample_count >= 8
    assert compute_step_error_deg(gas) < initial_error_deg


@pytest.mark.slow
def test_moving_target_in_a_blank_scene_does_not_bias_the_gas():
    def compute_inverse_jacobian(rig):
        return rig.controller.head_model.gas.compute_inverse_jacobian(np.zeros(2), np.zeros(2))

    motion = make_waypoint_motion(
        (10, *REST_DIRECTION_DEG), (13, -25, 3), (15, -25, 3), (18, 10, -10)
    )
    rig = make_rig(draw_head("hobby", 8), motion, seed=8, scene=Scene(is_blank=True))
    initial_matrix = compute_inverse_jacobian(rig.run_until(10))
    final_matrix = compute_inverse_jacobian(rig.run_until(22))
    assert final_matrix @ np.linalg.inv(initial_matrix) == pytest.approx(np.eye(2), abs=0.08)
