"""Velocity-controlled (PTZ) heads, in simulated time."""

import math
from dataclasses import replace
from itertools import chain, dropwhile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headctl.bench.harness.metrics import select_time_range
from headctl.bench.harness.ptz_rig import make_ptz_rig
from headctl.bench.suites import ptz
from headctl.control.messages import Mode, Move, Track
from headctl.learning.speed_table import MAX_MEASURED_STEP_STD, SpeedTable
from sim.motions import delay_motion, make_sway_motion
from sim.ptz import MAX_ZOOM, SPEED_TABLES, PtzHead, draw_ptz
from tests.control.helpers import get_last_command_time_s, get_rest_direction_deg, round_trip_model

STOP_STEPS = (0, 0, 0)
JOYSTICK_STEPS = (-14, 0, 0)
WIDE_RATES_DEG_S = np.geomspace(1, 60, 8)
RELAY_STOP_DELAY_S = 0.36  # from the start of a stall until the relay stops the camera


@pytest.fixture(scope="module")
def trained_rig():
    motion = delay_motion(ptz.scale_motion(make_sway_motion(4)), 4)
    rig = make_ptz_rig(draw_ptz("telycam", 4), motion, seed=4, position_report_scale=-1)
    return rig.run_until(18)


def create_rig_from_saved_model(trained_rig, motion=get_rest_direction_deg, **settings):
    model = round_trip_model(trained_rig.controller.head_model)
    return make_ptz_rig(
        trained_rig.head.spec,
        motion,
        seed=4,
        position_report_scale=-1,
        head_model=model,
        **settings,
    )


def set_position_feedback_sign(rig, sign):
    """Set the sign in both the simulator and the model. With 0, there are no position reports."""
    rig.position_report_scale = sign
    for table in rig.controller.head_model.speed_tables:
        table.position_feedback_sign = sign


def hold_joystick(rig, start_s, end_s):
    rig.run_until(start_s).head.command_speed_steps(start_s, JOYSTICK_STEPS)
    rig.run_until(end_s).head.command_speed_steps(end_s, STOP_STEPS)


def stall_loop(rig, duration_s):
    """Skip every control step for `duration_s`, as a suspended process would.

    The first step afterwards gets a frame from early in the stall, as from a socket's buffer.
    """
    start_s = rig.now_s
    rig.head.command_speed_steps(start_s + RELAY_STOP_DELAY_S, STOP_STEPS)
    rig._last_sent_steps = STOP_STEPS
    buffered_frames = []
    while rig.now_s < start_s + duration_s:
        rig.now_s, frames = next(rig._frame_arrivals)
        buffered_frames += frames
    burst_arrivals = [
        (rig.now_s + 0.002 * number, [frame])
        for number, frame in enumerate(buffered_frames[::6], 1)
    ]
    burst_end_s = burst_arrivals[-1][0]
    later_arrivals = dropwhile(lambda arrival: arrival[0] <= burst_end_s, rig._frame_arrivals)
    rig._frame_arrivals = chain(burst_arrivals, later_arrivals)


def train_on_steps(table, rates_deg_s, step_indices):
    for index in step_indices:
        durations_s = 0.2 * np.eye(len(rates_deg_s))[index]
        table.update_rates(durations_s, durations_s @ rates_deg_s, noise_std_deg=0.01)


def create_trained_table():
    table = SpeedTable.create_prior(step_count=8, probe_step=5)
    train_on_steps(table, WIDE_RATES_DEG_S, list(range(8)) * 20)
    return table


@given(st.integers(0, 99))
def test_speed_table_converges_to_the_true_rates(seed):
    rng = np.random.default_rng(seed)
    table = SpeedTable.create_prior(step_count=8, probe_step=2)
    rates_deg_s = 8 * np.exp(np.cumsum(rng.uniform(0, 0.4, 8)) - 0.4)
    rates_deg_s *= 8 / rates_deg_s[1]  # the probe step has the nominal rate
    for index in [*range(1, 8), 0]:
        for durations_s in np.outer(rng.uniform(-0.3, 0.3, 15), np.eye(8)[index]):
            rotation_deg = durations_s @ rates_deg_s + rng.normal(0, 0.03)
            table.update_rates(durations_s, rotation_deg, noise_std_deg=0.05)
    assert np.exp(table.log_rates) == pytest.approx(rates_deg_s, rel=0.06)


@pytest.mark.parametrize(
    ("table_name", "delay_s", "max_time_s"),
    [("evi-d100", 0.2, 10), ("one-speed", 0.2, 10), ("evi-d30", 1, 20)],
)
@pytest.mark.slow
def test_controller_locks_on_with_no_saved_model(table_name, delay_s, max_time_s):
    assert ptz.measure_lock_on_time_s(table_name, 1, delay_s) < max_time_s


@pytest.mark.slow
def test_controller_learns_the_step_rates_and_the_position_feedback_sign(trained_rig):
    pan_table = trained_rig.controller.head_model.speed_tables[0]
    is_measured = pan_table.covariance.diagonal() < MAX_MEASURED_STEP_STD**2
    assert is_measured.sum() > 8
    expected_deg_s = np.array(SPEED_TABLES["telycam"][0])[is_measured]
    assert np.exp(pan_table.log_rates[is_measured]) == pytest.approx(expected_deg_s, rel=0.3)
    assert pan_table.position_feedback_sign == -1
    assert trained_rig.compute_rms_error_px(10) < 10


def test_saved_model_settles_promptly_and_then_sends_no_commands(trained_rig):
    rig = create_rig_from_saved_model(trained_rig).run_until(12)
    assert rig.compute_settling_time_s(8) < 2
    assert get_last_command_time_s(rig) < 6


@pytest.mark.parametrize("table_name", ["evi-d100", "one-speed"])
@pytest.mark.slow
def test_camera_brakes_to_a_stop_within_its_limits(table_name):
    overshoot_deg = ptz.run_limit_trial(table_name, 0, has_position_reports=True)
    assert -6 < overshoot_deg < 0


@pytest.mark.slow
def test_zoom_needs_no_reidentification():
    assert ptz.measure_offset_during_zoom("telycam", 0) < 0.1


@pytest.mark.slow
def test_auto_zoom_reaches_the_configured_size_and_zooms_out_on_target_loss(trained_rig):
    rig = create_rig_from_saved_model(trained_rig, size=0.3)
    rig.head.targets[0].is_hidden = lambda time_s: time_s > 12
    assert rig.run_until(11.9).controller.get_report().target.size_px == pytest.approx(144, rel=0.2)
    assert rig.head.speed_steps == STOP_STEPS
    assert rig.run_until(17).head.capture_next_frame().zoom == 1


@pytest.mark.parametrize("feedback_sign", [-1, 0])
def test_joystick_override_holds_manual_mode_until_a_track_request(trained_rig, feedback_sign):
    rig = create_rig_from_saved_model(trained_rig)
    set_position_feedback_sign(rig, feedback_sign)
    hold_joystick(rig, start_s=5, end_s=6)
    assert rig.run_until(9).controller.get_report().mode is Mode.MANUAL
    assert get_last_command_time_s(rig) < 6
    rig.requests.append(Track())
    assert rig.run_until(13).compute_rms_error_px(12) < 8


@pytest.mark.slow
def test_camera_stops_when_frames_are_frozen_or_missing(trained_rig):
    assert ptz.measure_frozen_frame_stop_time_s("evi-d30", 0) < 0.7
    rig = create_rig_from_saved_model(trained_rig).run_until(3)
    rig.requests.append(Move(-40, 0))
    assert rig.run_until(3.5).head.speed_steps[0] < 0
    rig.vision = lambda *_: None
    assert rig.run_until(4.3).head.speed_steps == STOP_STEPS


def test_manual_move_ends_at_the_requested_pose(trained_rig):
    rig = create_rig_from_saved_model(trained_rig)
    rig.requests.append(Move(-20, 10))
    final_pose_deg = select_time_range(rig.run_until(7).ground_truth, 6.5)[-1, 3:]
    assert final_pose_deg == pytest.approx((-20, 10), abs=0.5)
    assert get_last_command_time_s(rig) < 6


@pytest.mark.parametrize("feedback_sign", [-1, 0])
@pytest.mark.slow
def test_control_loop_stall_is_not_detected_as_an_override(trained_rig, feedback_sign):
    rig = create_rig_from_saved_model(trained_rig, make_sway_motion(5))
    set_position_feedback_sign(rig, feedback_sign)
    for start_s in np.arange(3, 30, 3.3):
        stall_loop(rig.run_until(start_s), duration_s=1.0)
    assert rig.run_until(38).controller.get_report().mode is Mode.TRACKING


@pytest.mark.parametrize(
    ("zoom", "step", "expected_deg_s"), [(1, 12, 22), (20, 12, 5), (1, 1, 0.3), (20, 1, 0.3)]
)
def test_simulated_aw_he40_rates_depend_on_the_zoom(zoom, step, expected_deg_s):
    camera = PtzHead(replace(draw_ptz("aw-he40", 0), initial_zoom=zoom), [])
    camera.command_speed_steps(0, (step, 0, 0))
    start_deg = camera.get_position_deg(1)[0]
    end_deg = camera.get_position_deg(2)[0]
    assert end_deg - start_deg == pytest.approx(expected_deg_s)
    assert camera.expose_frame(2).pose_deg[0] == pytest.approx(end_deg, abs=0.01)


def test_table_compression_is_learned_from_one_step_and_undone_by_zooming_out():
    table = create_trained_table()
    zoomed_rates_deg_s = WIDE_RATES_DEG_S**0.65
    table.apply_zoom(math.log(MAX_ZOOM))
    train_on_steps(table, zoomed_rates_deg_s, [4] * 10)
    assert np.exp(table.log_rates) == pytest.approx(zoomed_rates_deg_s, rel=0.1)

    for _ in range(10):
        table.apply_zoom(-math.log(MAX_ZOOM) / 10)
    assert np.exp(table.log_rates) == pytest.approx(WIDE_RATES_DEG_S, rel=0.1)
    assert table.log_rate_stds.max() < MAX_MEASURED_STEP_STD
    assert np.linalg.eigvalsh(table.covariance).min() > 0


def test_measured_steps_stay_usable_after_a_zoom_with_no_samples():
    table = create_trained_table()
    table.apply_zoom(math.log(MAX_ZOOM))
    assert table.log_rate_stds[5] > MAX_MEASURED_STEP_STD
    assert table.get_exploration_stds(probe_step=5).max() < MAX_MEASURED_STEP_STD


# In the AW-HE40 trials below, the camera reports its position only on even seeds.
@pytest.mark.slow
def test_aw_he40_acquires_the_target_at_either_end_of_the_zoom_range():
    assert ptz.measure_lock_on_time_s("aw-he40", 105, 0.2) < 10
    assert ptz.run_lock_on_at_full_zoom("aw-he40", 104) < 10


@pytest.mark.parametrize(
    ("seed", "zoom_step"), [(106, 7), pytest.param(107, 3, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_target_stays_in_frame_while_the_zoom_changes_the_speed_table(seed, zoom_step):
    assert ptz.run_zoom_cycle("aw-he40", seed, zoom_step) < 0.3


@pytest.mark.slow
def test_auto_zoom_keeps_the_target_in_frame_near_full_zoom():
    assert ptz.run_auto_zoom("aw-he40", 104) < 0.3


@pytest.mark.parametrize(
    ("seed", "is_saved_zoomed"),
    [
        (104, False),
        pytest.param(104, True, marks=pytest.mark.slow),
        pytest.param(105, False, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_model_saved_at_another_zoom_is_recalibrated(seed, is_saved_zoomed):
    assert ptz.run_restart("aw-he40", seed, is_saved_zoomed) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("seed", [104, 105])
@pytest.mark.parametrize("run_trial", [ptz.run_zoom_out_at_limit, ptz.run_restart_at_limit])
def test_camera_stays_within_its_limits_when_steps_are_faster_than_learned(run_trial, seed):
    overshoot_deg = run_trial("aw-he40", seed)
    assert -15 < overshoot_deg < 0


@pytest.mark.slow
def test_position_reports_reveal_an_override_before_the_saved_zoom_is_verified(trained_rig):
    rig = create_rig_from_saved_model(trained_rig, lambda time_s: (0, 0))
    # Until the target counts as stationary, a correction may replace the joystick's one command.
    assert rig.run_until(3.5).controller.actuator.joints.calibration.zoom_check
    hold_joystick(rig, start_s=3.5, end_s=4.5)
    assert rig.run_until(6.5).controller.get_report().mode is Mode.MANUAL
