"""Faults that users of other trackers report, on simulated heads in simulated time."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from headctl.bench.harness.metrics import select_time_range
from headctl.bench.harness.rig import SERVO_LIMITS_DEG, make_rig
from headctl.bench.suites import scenarios
from headctl.bench.suites.scenarios import REST_DIRECTION_DEG, record_status_changes
from headctl.control.controller import Controller
from headctl.control.messages import DeviceFault, Mode, Stop, Track
from headctl.control.settings import FollowSettings
from headctl.diagnostics import Code
from sim.mechanics import Servo
from sim.motions import delay_motion, make_sway_motion, make_waypoint_motion
from sim.scene import SCENES
from sim.specs import HEAD_CLASSES, draw_head
from tests.control.helpers import (
    get_last_command_time_s,
    get_max_setpoint_deg,
    get_modes,
    get_rest_direction_deg,
    parametrize_head_classes,
    set_servo_power,
)


def parametrize_across_head_classes(names, cases):
    """Assign the head classes to `cases` round-robin, since the full product would be slow."""
    rows = [(head_class, *case) for head_class, case in zip(cycle(HEAD_CLASSES), cases)]
    return pytest.mark.parametrize(("head_class", *names), rows)


def create_controller():
    return Controller(FollowSettings(), SERVO_LIMITS_DEG)


def make_sway_rig(spec, seed, scene=None):
    """Return a rig whose target is stationary for 8 s, and then sways."""
    return make_rig(spec, delay_motion(make_sway_motion(seed), 8), seed, scene=scene)


@parametrize_head_classes
@pytest.mark.parametrize("jitter_s", [0.005, 0.03])
@pytest.mark.quick_case("0.03-geared")
def test_frame_delay_and_jitter_cause_no_overshoot(head_class, jitter_s):
    spec = replace(draw_head(head_class, 1), frame_jitter_s=jitter_s)
    overshoot_fraction, settling_s = scenarios.measure_step_response(spec, create_controller(), 1)
    assert overshoot_fraction < 0.1
    assert settling_s < 1.2


@pytest.mark.parametrize("head_class", ["smart", "netcam"])
@pytest.mark.slow
def test_halved_frame_rate_causes_no_oscillation(head_class):
    spec = draw_head(head_class, 2)
    motion = delay_motion(make_sway_motion(2), 8)
    rig = make_rig(spec, lambda time_s: motion(min(time_s, 40)), seed=2).run_until(22)
    rig.head.spec = replace(
        spec, fps=spec.fps / 2, camera_delay_s=spec.camera_delay_s + 0.5 / spec.fps
    )
    assert Mode.LEARNING not in get_modes(record_status_changes(rig, 50))
    assert rig.compute_rms_error_px(30, 40) < 3 * rig.compute_rms_error_px(15, 22)
    assert rig.compute_errors_px(45).max() < 8
    assert rig.compute_travel_rate_deg_s(45) < 0.5


@parametrize_across_head_classes(["arrival_s"], [(10.001,)] * 3 + [(13,)] * 2)
@pytest.mark.slow
def test_setpoint_stays_near_a_detected_obstruction(head_class, arrival_s):
    motion = make_waypoint_motion(
        (10, *REST_DIRECTION_DEG), (arrival_s, 24, 3), (32, 24, 3), (34, 0, 3)
    )
    rig = make_rig(draw_head(head_class, 3), motion, seed=3)
    rig.head.pan.stops_deg = (-90, 17)
    status_changes = record_status_changes(rig.run_until(10), 32)
    commands = np.array(rig.commands)
    pan_column = 1 + rig.head.channels.index(rig.head.pan)
    pan_setpoints_deg = commands[:, pan_column] * rig.head.spec.pan.scale
    is_recent = commands[:, 0] > 24
    assert Mode.LEARNING not in get_modes(status_changes)
    assert status_changes[-1].code is Code.TARGET_OUT_OF_REACH
    assert 13 < pan_setpoints_deg[-1] < 19
    assert (pan_setpoints_deg[is_recent] < 19).all()
    assert rig.run_until(38).compute_errors_px(36).max() < 15


@parametrize_across_head_classes(
    ["roll_deg", "zoom"], [(180, 1), (90, 1), (0, 2.5), (180, 1), (0, 0.55)]
)
@pytest.mark.slow
def test_changed_mounting_or_lens_is_reidentified(head_class, roll_deg, zoom):
    assert scenarios.measure_remount_recovery_s(draw_head(head_class, 3), 3, roll_deg, zoom) < 15


@parametrize_head_classes
@pytest.mark.slow
def test_stale_saved_model_is_replaced(head_class):
    assert scenarios.measure_stale_model_recovery_s(draw_head(head_class, 4), 4) < 15


@parametrize_head_classes
@pytest.mark.slow
def test_erratic_motion_causes_no_reidentification(head_class):
    identification_count, _ = scenarios.count_false_alarms(draw_head(head_class, 5), 5, 25)
    assert identification_count == 0


@parametrize_head_classes
@pytest.mark.slow
def test_tracking_resumes_promptly_when_the_target_returns_within_limits(head_class):
    assert scenarios.measure_limit_recovery_s(draw_head(head_class, 6), 6) < 1.5


@pytest.mark.slow
def test_model_is_unchanged_while_the_target_is_beyond_a_limit():
    motion = make_waypoint_motion((10, *REST_DIRECTION_DEG), (13, 55, 3))
    rig = make_rig(draw_head("hobby", 6), motion, seed=6).run_until(25)
    version = rig.controller.head_model.version
    assert record_status_changes(rig, 40)[-1].code is Code.TARGET_OUT_OF_REACH
    assert rig.controller.head_model.version == version


@parametrize_across_head_classes(["backlash_deg"], [(1.0,)] * 4 + [(0.3,)])
@pytest.mark.slow
def test_backlash_causes_no_limit_cycle_on_a_stationary_target(head_class, backlash_deg):
    spec = draw_head(head_class, 7).replace_servo_fields(backlash_deg=backlash_deg)
    travel_deg_s, max_error_px = scenarios.measure_stationary_hold(
        spec, create_controller(), 7, noise_px=1
    )
    assert travel_deg_s <= 0.5
    assert max_error_px <= 8


@parametrize_across_head_classes(["seed"], [(8,), (9,), (8,), (9,)])
@pytest.mark.quick_case("netcam-9")
def test_target_is_kept_when_an_identical_distractor_crosses(head_class, seed):
    assert scenarios.measure_distractor_error_px(draw_head(head_class, seed), seed) < 15


@parametrize_head_classes
@pytest.mark.quick_case("smart")
def test_target_motion_is_extrapolated_through_an_occlusion(head_class):
    assert scenarios.measure_occlusion_error_px(draw_head(head_class, 10), 10) < 30


def test_lost_target_leads_to_searching_and_then_idle_at_home():
    settings = FollowSettings(home_deg=(10, -5), home_after_s=3)
    rig = make_rig(draw_head("hobby", 11), get_rest_direction_deg, seed=11, settings=settings)
    rig.head.targets[0].is_hidden = lambda time_s: time_s > 10
    modes = get_modes(record_status_changes(rig.run_until(9), 20))
    assert modes == [Mode.TRACKING, Mode.SEARCHING, Mode.IDLE]
    assert rig.commands[-1][1:] == (10, -5)
    assert 13 < get_last_command_time_s(rig) < 14.5


@pytest.mark.slow
def test_stopped_head_gets_no_command_until_a_track_request():
    rig = make_sway_rig(draw_head("hobby", 12), seed=12).run_until(12)
    rig.head.targets[0].is_hidden = lambda time_s: 14 < time_s < 25
    rig.requests += [Stop(), DeviceFault("unplugged"), DeviceFault(None)]
    assert get_modes(record_status_changes(rig, 30)) == [Mode.STOPPED]
    assert get_last_command_time_s(rig) < 12
    rig.requests.append(Track())
    assert rig.run_until(36).compute_rms_error_px(33) < 15


@pytest.mark.slow
def test_camera_fault_suspends_commands_and_training():
    rig = make_sway_rig(draw_head("hobby", 13), seed=13).run_until(12)
    version = rig.controller.head_model.version
    rig.requests.append(DeviceFault("the picture is black", code=Code.CAMERA_FAULT))
    statuses = [(change.mode, change.code) for change in record_status_changes(rig, 20)]
    assert statuses == [(Mode.FAULT, Code.CAMERA_FAULT)]
    assert rig.controller.get_report().reason == "the picture is black"
    assert get_last_command_time_s(rig) < 12
    assert rig.controller.head_model.version == version


@parametrize_across_head_classes(["failure_time_s"], [(10,), (0,), (0,), (10,)])
@pytest.mark.slow
def test_unpowered_servos_are_reported_and_not_driven_to_the_limits(head_class, failure_time_s):
    motion = make_waypoint_motion((10, *REST_DIRECTION_DEG), (11, 8, 6))
    rig = make_rig(draw_head(head_class, 14), motion, seed=14).run_until(failure_time_s)
    set_servo_power(rig, is_powered=False)
    status = record_status_changes(rig, failure_time_s + 15)[-1]
    assert status.mode is Mode.FAULT
    assert status.code in (Code.NO_RESPONSE, Code.FROZEN_OR_NO_RESPONSE)
    assert get_max_setpoint_deg(rig) < 30

    set_servo_power(rig, is_powered=True)
    assert rig.run_until(failure_time_s + 45).compute_errors_px(failure_time_s + 42).max() < 15


def test_target_is_held_at_the_configured_aim_point():
    settings = FollowSettings(aim=(0.5, 1 / 3))
    rig = make_rig(draw_head("hobby", 15), get_rest_direction_deg, seed=15, settings=settings)
    offsets_px = select_time_range(rig.run_until(12).ground_truth, 10)[:, 1:3]
    assert np.abs(offsets_px - (0, -80)).max() < 8


@pytest.mark.parametrize("settings", [{"style": "smooth"}, {"top_speed_deg_s": 12}])
@pytest.mark.slow
def test_configured_lag_does_not_invalidate_the_model(settings):
    motion = make_waypoint_motion((12, *REST_DIRECTION_DEG), (16, -35, 3), (20, 35, 10))
    rig = make_rig(draw_head("smart", 16), motion, 16, FollowSettings(**settings)).run_until(11)
    assert get_modes(record_status_changes(rig, 27)) == [Mode.TRACKING]
    assert rig.compute_errors_px(26).max() < 15


@pytest.mark.slow
def test_smooth_style_recovers_from_remounting():
    spec = draw_head("hobby", 16)
    motion = make_waypoint_motion((10, *REST_DIRECTION_DEG), (11, 8, 6))
    rig = make_rig(spec, motion, seed=16, settings=FollowSettings(style="smooth")).run_until(10)
    rig.head.spec = scenarios.make_remounted_spec(spec)
    assert rig.run_until(30).compute_settling_time_s(15, 10) < 15


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_setpoint_hysteresis_causes_no_limit_cycle(seed, monkeypatch):
    """Some servos ignore small changes of setpoint, which the plant model cannot express."""
    hysteresis_deg = 0.7
    queue_command = Servo.queue_command
    accepted_setpoints_deg = {}

    def queue_command_with_hysteresis(servo, time_s, setpoint_deg):
        if abs(setpoint_deg - accepted_setpoints_deg.get(servo, 0)) > hysteresis_deg:
            accepted_setpoints_deg[servo] = setpoint_deg
            queue_command(servo, time_s, setpoint_deg)

    monkeypatch.setattr(Servo, "queue_command", queue_command_with_hysteresis)
    spec = draw_head("hobby", seed).replace_servo_fields(dead_band_deg=0)
    travel_deg_s, max_error_px = scenarios.measure_stationary_hold(
        spec, create_controller(), seed, noise_px=1
    )
    assert travel_deg_s <= 0.5
    dead_zone_px = 3.5
    assert max_error_px <= hysteresis_deg * spec.optics.px_per_deg + dead_zone_px


@parametrize_head_classes
@pytest.mark.slow
def test_tenfold_gain_error_is_detected_and_reidentified(head_class):
    detection_s, settling_s = scenarios.measure_gain_error_recovery(draw_head(head_class, 17), 17)
    assert detection_s < 3
    assert settling_s < 12


@pytest.mark.parametrize(("head_class", "seed"), [("hobby", 18), ("smart", 0)])
@pytest.mark.slow
def test_neural_gas_is_retained_after_the_delay_increases(head_class, seed):
    assert not scenarios.has_failed_after_delay_increase(draw_head(head_class, seed), seed)


@parametrize_head_classes
@pytest.mark.slow
def test_commands_stop_on_a_frozen_image_with_a_timestamp_overlay(head_class):
    stop_s, travel_deg = scenarios.measure_frozen_frame_response(draw_head(head_class, 19), 19)
    assert stop_s < 1
    assert travel_deg < 45


@pytest.mark.parametrize("fps", [15, pytest.param(120, marks=pytest.mark.slow)])
def test_detector_noise_causes_no_servo_jitter_at_any_frame_rate(fps):
    spec = replace(draw_head("smart", 20), fps=fps)
    travel_deg_s, max_error_px = scenarios.measure_stationary_hold(spec, create_controller(), 20)
    assert travel_deg_s <= 0.5
    assert max_error_px < 10


@parametrize_head_classes
@pytest.mark.parametrize("scene_name", ["blank", "moving-base"])
@pytest.mark.slow
def test_tracking_continues_when_camera_motion_is_missing_or_biased(head_class, scene_name):
    rig = make_sway_rig(draw_head(head_class, 21), seed=21, scene=SCENES[scene_name])
    assert get_modes(record_status_changes(rig.run_until(10), 22)) == [Mode.TRACKING]
    max_error_px = 50 if head_class == "netcam" else 15
    assert rig.compute_rms_error_px(14) < max_error_px


@pytest.mark.parametrize(("fps", "delay_s"), [(3, 0.35), (7, 0.5)])
@pytest.mark.quick_case("7-0.5")
def test_controller_learns_and_tracks_with_a_slow_detector(fps, delay_s):
    spec = replace(draw_head("hobby", 22), fps=fps, camera_delay_s=delay_s)
    motion = make_waypoint_motion((20, *REST_DIRECTION_DEG), (30, -25, 3))
    rig = make_rig(spec, motion, seed=22).run_until(30)
    assert rig.compute_rms_error_px(17) < 25


@pytest.mark.parametrize("seed", range(23, 25))
@pytest.mark.slow
def test_noiseless_camera_is_not_reported_as_frozen(seed):
    rig = make_rig(draw_head("hobby", seed), lambda time_s: (5 + 0.4 * (time_s // 3), 3), seed)
    original_vision = rig.vision

    def observe_without_noise(frame, *arguments):
        is_stationary = np.hypot(*frame.velocity_deg_s) < 1
        return replace(original_vision(frame, *arguments), is_duplicate_frame=is_stationary)

    rig.vision = observe_without_noise
    assert get_modes(record_status_changes(rig.run_until(6), 35)) == [Mode.TRACKING]


@pytest.mark.parametrize("seed", [27])
@pytest.mark.slow
def test_frames_dropped_in_a_stall_are_not_treated_as_target_jumps(seed):
    def measure_error_px(max_queued_frames):
        spec = replace(draw_head("netcam", seed), max_queued_frames=max_queued_frames)
        return make_sway_rig(spec, seed).run_until(30).compute_rms_error_px(14)

    assert measure_error_px(max_queued_frames=3) < 2 * measure_error_px(max_queued_frames=99)


@pytest.mark.slow
def test_obstruction_backoff_resets_after_the_obstruction_clears():
    start_times_s = (8, 58)
    waypoints = [
        (start_s + offset_s, azimuth_deg, 3)
        for start_s in start_times_s
        for offset_s, azimuth_deg in ((0, 5), (2, 24), (44, 24), (46, 5))
    ]
    rig = make_rig(draw_head("smart", 3), make_waypoint_motion(*waypoints), seed=3)
    for start_s in start_times_s:
        rig.run_until(start_s).head.pan.stops_deg = (-90, 17)
        rig.run_until(start_s + 10).head.pan.stops_deg = None
        assert rig.run_until(start_s + 43).compute_errors_px(start_s + 40).max() < 15
