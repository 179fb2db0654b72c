"""Heads with one working joint or a low frame rate, and the diagnosis of each failure."""

from dataclasses import replace

import numpy as np
import pytest

from headctl.bench.harness.rig import SERVO_LIMITS_DEG, Rig, make_rig
from headctl.bench.suites import startup
from headctl.bench.suites.centring import make_rig_without_target
from headctl.bench.suites.scenarios import (
    REST_DIRECTION_DEG,
    make_remounted_spec,
    record_status_changes,
)
from headctl.control.controller import Controller
from headctl.control.messages import Mode
from headctl.control.settings import FollowSettings
from headctl.diagnostics import Code
from headctl.storage.model_schema import HeadData
from sim.head import SimHead, Target
from sim.motions import delay_motion, make_erratic_motion, make_sway_motion, make_waypoint_motion
from sim.scene import SCENES, Scene
from sim.specs import HEAD_CLASSES, draw_head
from tests.control.helpers import (
    get_max_setpoint_deg,
    get_rest_direction_deg,
    get_true_pose_deg,
    set_servo_power,
)

UNSWAPPED_HEAD_SPEC = replace(draw_head("hobby", 1), has_swapped_channels=False)


def get_warnings_text(rig):
    return "; ".join(rig.controller.get_report().warnings)


def run_until_fault(rig, timeout_s=40):
    """Return the reported reason at the first fault, or at the simulated time `timeout_s`."""
    while rig.now_s < timeout_s and rig.controller.get_report().mode is not Mode.FAULT:
        rig.step()
    return rig.controller.get_report().reason


@pytest.mark.parametrize(
    ("head_class", "second_joint"), [*zip(HEAD_CLASSES, ["absent", "dead"] * 2, strict=True)]
)
@pytest.mark.slow
def test_single_joint_tracks_as_well_as_with_two_joints(head_class, second_joint):
    spec = draw_head(head_class, 2)
    two_joint_error_px = startup.measure_single_joint_error_px(spec, 2, "whole", 22)
    one_joint_error_px = startup.measure_single_joint_error_px(spec, 2, second_joint, 22)
    assert one_joint_error_px < 1.2 * two_joint_error_px


@pytest.mark.slow
def test_probing_a_dead_joint_does_not_corrupt_the_gas():
    spec = draw_head("hobby", 4)
    two_joint_error_px = startup.measure_single_joint_error_px(spec, 4, "whole", 16)
    one_joint_error_px = startup.measure_single_joint_error_px(spec, 4, "dead", 16)
    assert one_joint_error_px < 1.2 * two_joint_error_px


def test_joint_with_zero_range_is_neither_commanded_nor_reported():
    controller = Controller(FollowSettings(home_deg=(5, 5)), (SERVO_LIMITS_DEG[0], (0, 0)))
    rig = Rig(SimHead(UNSWAPPED_HEAD_SPEC, [Target(get_rest_direction_deg)]), controller)
    status = record_status_changes(rig, 10)[-1]
    assert (status.mode, status.code) == (Mode.TRACKING, Code.FOLLOWING)
    assert not get_warnings_text(rig)
    assert not np.array(rig.commands)[:, 2].any()


@pytest.mark.parametrize(("axis", "failure_time_s"), [(0, 0), (1, 0), (0, 10), (1, 10)])
@pytest.mark.slow
def test_dead_joint_is_reported_and_used_again_after_it_recovers(axis, failure_time_s):
    final_direction_deg = (9, 7)
    motion = make_waypoint_motion((10, *REST_DIRECTION_DEG), (11, *final_direction_deg))
    rig = make_rig(UNSWAPPED_HEAD_SPEC, motion, seed=3).run_until(failure_time_s)
    rig.head.channels[axis].is_powered = False
    assert record_status_changes(rig, 22)[-1].mode is Mode.TRACKING
    assert get_warnings_text(rig).startswith(f"{('pan', 'tilt')[axis]} moves nothing")
    other_axis = 1 - axis
    expected_deg = final_direction_deg[other_axis]
    assert get_true_pose_deg(rig)[other_axis] == pytest.approx(expected_deg, abs=1)
    assert get_max_setpoint_deg(rig) < 30
    assert HeadData.from_head_model(rig.controller.head_model).to_head_model().dead_joint == axis

    rig.head.channels[axis].is_powered = True
    assert rig.run_until(50).compute_errors_px(47).max() < 15
    assert "nothing" not in get_warnings_text(rig)


@pytest.mark.parametrize("axis", range(2))
@pytest.mark.slow
def test_joint_recovers_from_power_loss_while_the_target_moves(axis):
    rig = make_rig(UNSWAPPED_HEAD_SPEC, delay_motion(make_sway_motion(3), 6), seed=3).run_until(10)
    rig.head.channels[axis].is_powered = False
    assert "moves nothing" in get_warnings_text(rig.run_until(18))
    rig.head.channels[axis].is_powered = True
    assert rig.run_until(42).compute_rms_error_px(36) < 12


@pytest.mark.parametrize(("fps", "detector_latency_s"), [(3, 0), (30, 0.5), (30, 0.15)])
@pytest.mark.parametrize("head_class", ["hobby", "geared"])
@pytest.mark.quick_case("geared-30-0.5")
def test_controller_learns_and_tracks_at_a_low_frame_rate(head_class, fps, detector_latency_s):
    lock_on_time_s, error_px = startup.measure_low_frame_rate_tracking(
        draw_head(head_class, 4), 4, fps, detector_latency_s
    )
    assert lock_on_time_s < 18
    assert error_px < 25


@pytest.mark.parametrize(
    "settings", [{"top_speed_deg_s": 6}, {"pan_limits_deg": (-2, 2), "tilt_limits_deg": (-2, 2)}]
)
def test_identification_succeeds_with_a_low_speed_limit_or_narrow_limits(settings):
    rig = make_rig(UNSWAPPED_HEAD_SPEC, get_rest_direction_deg, 5, FollowSettings(**settings))
    assert rig.run_until(14).controller.head_model


@pytest.mark.parametrize(
    ("expected_text", "overrides"),
    [
        ("top_speed_deg_s", {"settings": FollowSettings(top_speed_deg_s=1)}),
        (
            "limits leave only",
            {"settings": FollowSettings(pan_limits_deg=(0, 0.4), tilt_limits_deg=(0, 0.4))},
        ),
        ("frames a second", {"spec": replace(UNSWAPPED_HEAD_SPEC, fps=0.7)}),
        ("under 0.8 s late", {"spec": replace(UNSWAPPED_HEAD_SPEC, camera_delay_s=1.5)}),
        ("frozen", {"scene": Scene(is_frozen=True)}),
    ],
)
def test_identification_failure_reports_its_cause(expected_text, overrides):
    arguments = {
        "spec": UNSWAPPED_HEAD_SPEC.replace_servo_fields(backlash_deg=1.5),
        "motion": get_rest_direction_deg,
    }
    rig = make_rig(**arguments | overrides)
    assert expected_text in run_until_fault(rig, timeout_s=60)


@pytest.mark.slow
def test_erratic_target_in_a_blank_scene_is_not_reported_as_a_wiring_fault():
    motion = make_erratic_motion(6)
    rig = make_rig(
        UNSWAPPED_HEAD_SPEC,
        lambda time_s: np.multiply(motion(30 * time_s), 0.6),
        scene=Scene(is_blank=True),
    )
    assert "target moves too much" in run_until_fault(rig)


@pytest.mark.slow
def test_camera_off_the_head_is_reported_and_retried_with_backoff():
    rig = make_rig(UNSWAPPED_HEAD_SPEC, make_sway_motion(7))
    set_servo_power(rig, is_powered=False)
    assert "camera rides on the head" in run_until_fault(rig, timeout_s=5)
    command_times_s = np.array(rig.run_until(200).commands)[:, 0]
    active_seconds = np.unique(command_times_s[command_times_s > 30].astype(int))
    assert len(active_seconds) < 12


@pytest.mark.slow
def test_obstruction_is_reported():
    motion = make_waypoint_motion((8, *REST_DIRECTION_DEG), (10, 24, 3))
    rig = make_rig(UNSWAPPED_HEAD_SPEC, motion)
    rig.head.pan.stops_deg = (-90, 17)
    assert "pan is blocked past" in get_warnings_text(rig.run_until(18))


@pytest.mark.parametrize(
    ("expected_text", "changed_spec"),
    [
        ("mounting or the lens", make_remounted_spec(UNSWAPPED_HEAD_SPEC)),
        ("delay has gone", replace(UNSWAPPED_HEAD_SPEC, camera_delay_s=0.45)),
    ],
)
@pytest.mark.slow
def test_changed_mounting_or_delay_is_reported(expected_text, changed_spec):
    rig = make_rig(UNSWAPPED_HEAD_SPEC, delay_motion(make_sway_motion(8), 6)).run_until(10)
    assert not get_warnings_text(rig)
    rig.head.spec = changed_spec
    assert expected_text in get_warnings_text(rig.run_until(20))


@pytest.mark.slow
def test_moving_base_is_reported():
    rig = make_rig_without_target(UNSWAPPED_HEAD_SPEC, 8)
    rig.head.scene = SCENES["moving-base"]
    assert "base is moving" in get_warnings_text(rig.run_until(16))
