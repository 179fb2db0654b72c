"""Selection among several targets, ignore zones, and idle behaviour. In simulated time."""

from dataclasses import replace

import numpy as np
import pytest

from headctl.bench.harness.rig import SERVO_LIMITS_DEG, Rig
from headctl.control.controller import Controller
from headctl.control.messages import (
    AddIgnoreZone,
    CancelPick,
    Configure,
    Mode,
    Pick,
    RestoreZoneAims,
)
from headctl.control.settings import FollowSettings
from headctl.errors import Refused
from sim.head import SimHead, Target
from sim.motions import make_waypoint_motion
from sim.specs import HEAD_CLASSES, draw_head
from tests.control.helpers import get_max_setpoint_deg, parametrize_head_classes

SEED = 3
IMAGE_SIZE_PX = (640, 480)
CENTRE_BOX = (0.42, 0.4, 0.16, 0.2)
CORNERS_DEG = [(44, 44), (-44, 40), (42, -44), (-44, -44)]


def create_rig_with_targets(targets, head_class="hobby", **settings):
    """Return a rig whose errors are measured to the first of `targets`."""
    controller = Controller(FollowSettings(**settings), SERVO_LIMITS_DEG, seed=SEED)
    return Rig(SimHead(draw_head(head_class, SEED), targets, SEED), controller, SEED)


def create_stationary_target(direction_deg=(0, 5), size_deg=6, is_hidden=lambda time_s: False):
    return Target(lambda time_s: direction_deg, size_deg, is_hidden)


def create_oscillating_target(azimuth_deg, elevation_deg, visible_from_s=0.0):
    return Target(
        lambda time_s: (azimuth_deg + 4 * np.sin(1.3 * time_s), elevation_deg),
        size_deg=2.5,
        is_hidden=lambda time_s: time_s < visible_from_s,
    )


def create_target_grid(visible_from_s):
    """Return twelve stationary targets, which is the limit on candidates."""
    return [
        create_stationary_target(
            (azimuth_deg, elevation_deg), 3, is_hidden=lambda time_s: time_s < visible_from_s
        )
        for elevation_deg in (-4, 0, 4)
        for azimuth_deg in (-16, -12, -8, -4)
    ]


def get_candidates(rig):
    return rig.controller.get_report().candidates


def get_followed_id(rig):
    return next(candidate.id for candidate in get_candidates(rig) if candidate.followed)


def get_stationary_id(rig):
    return next(candidate.id for candidate in get_candidates(rig) if not candidate.moved)


def get_ignored_flags(rig):
    return [candidate.ignored for candidate in get_candidates(rig)]


def get_zone_offset_px(rig):
    """Return the first zone's centre, relative to the first candidate."""
    report = rig.controller.get_report()
    detection = report.candidates[0].detection
    return np.mean(report.zones_px[0], axis=0) - (detection.x_px, detection.y_px)


@parametrize_head_classes
@pytest.mark.quick_case("smart")
def test_small_moving_target_is_preferred_to_a_large_stationary_one(head_class):
    moving_target = Target(
        make_waypoint_motion((8, 16, -3), (11, 4, -5), (15, -8, -4)),
        size_deg=2.5,
        is_hidden=lambda time_s: time_s < 8,
    )
    rig = create_rig_with_targets([moving_target, create_stationary_target()], head_class)
    assert rig.run_until(14).compute_errors_px(10.5).max() < 40
    assert sorted(candidate.moved for candidate in get_candidates(rig)) == [False, True]


def test_pick_by_id_overrides_the_preference_for_motion():
    targets = [create_stationary_target(), create_oscillating_target(8, -4, visible_from_s=7)]
    rig = create_rig_with_targets(targets).run_until(10)
    assert rig.compute_errors_px(9.5).min() > 50
    rig.requests = [Pick(id=get_stationary_id(rig))]
    assert rig.run_until(18).compute_errors_px(12).max() < 15
    with pytest.raises(ValueError, match="no candidate 99; in view: "):
        rig.controller.handle_request(rig.now_s, Pick(id=99))


def test_lost_target_is_kept_until_a_timeout_before_another_is_selected():
    targets = [
        create_stationary_target((-5, 0), is_hidden=lambda time_s: 8 < time_s < 11 or time_s > 14),
        create_stationary_target((7, 3), size_deg=3),
    ]
    rig = create_rig_with_targets(targets).run_until(8)
    original_id = get_followed_id(rig)
    assert rig.run_until(13).compute_errors_px(8).max() < 15
    assert get_followed_id(rig) == original_id
    assert rig.run_until(18.5).controller.get_report().mode is Mode.SEARCHING
    assert rig.run_until(22).compute_errors_px(21).min() > 80


@pytest.mark.parametrize(
    ("attention", "expected_switch_count"), [("stay", 0), ("newest", 1), ("glance", 4)]
)
@pytest.mark.quick_case("newest-1")
def test_attention_setting_determines_the_number_of_switches(attention, expected_switch_count):
    targets = [create_oscillating_target(-5, 4), create_oscillating_target(5, -4, visible_from_s=9)]
    rig = create_rig_with_targets(targets, attention=attention).run_until(9)
    followed_ids = [get_followed_id(rig.run_until(time_s)) for time_s in np.arange(9, 22, 0.5)]
    assert np.count_nonzero(np.diff(followed_ids)) == expected_switch_count


def test_ignore_zone_is_fixed_in_world_coordinates():
    rig = create_rig_with_targets([create_stationary_target()], home_deg=(9, -6), home_after_s=1)
    with pytest.raises(Refused, match="until learning has finished"):
        rig.controller.handle_request(0, AddIgnoreZone((0.4, 0.4, 0.2, 0.2)))
    rig.run_until(7).requests = [AddIgnoreZone(CENTRE_BOX)]
    report = rig.run_until(13).controller.get_report()
    assert report.mode is Mode.IDLE
    assert report.pose_deg == (9, -6)
    assert not report.is_candidate_present
    assert get_ignored_flags(rig) == [True]
    assert get_zone_offset_px(rig) == pytest.approx((0, 0), abs=20)

    rig.requests = [Configure({"ignore_zones_deg": ()})]
    assert rig.run_until(16).compute_errors_px(15).max() < 15


def test_presence_is_debounced_against_a_brief_detection_and_a_one_second_gap():
    def is_hidden(time_s):
        return not (6 < time_s < 6.15 or 8 < time_s < 10 or 11 < time_s < 13)

    rig = create_rig_with_targets([create_stationary_target((3, 3), 4, is_hidden)])
    times_s = np.arange(1, 17, 0.1)
    is_present = [
        rig.run_until(time_s).controller.get_report().is_candidate_present for time_s in times_s
    ]
    transition_times_s = times_s[1:][np.diff(is_present)]
    assert transition_times_s == pytest.approx([8.45, 14.6], abs=0.25)


@pytest.mark.parametrize(("idle", "is_home_expected"), [("home", True), ("hold", False)])
def test_idle_setting_determines_the_pose_after_target_loss(idle, is_home_expected):
    target = create_stationary_target((12, 8), size_deg=4, is_hidden=lambda time_s: time_s > 7)
    report = create_rig_with_targets([target], idle=idle).run_until(16).controller.get_report()
    assert report.mode is Mode.IDLE
    assert (report.pose_deg == (0, 0)) == is_home_expected


@pytest.mark.parametrize(
    ("head_class", "corner_deg"), list(zip(HEAD_CLASSES, CORNERS_DEG, strict=True))
)
@pytest.mark.quick_case("hobby-corner_deg0")
def test_scan_finds_a_target_in_any_corner(head_class, corner_deg):
    target = create_stationary_target(corner_deg, size_deg=4)
    rig = create_rig_with_targets([target], head_class, idle="scan").run_until(24)
    assert rig.controller.get_report().mode is Mode.TRACKING
    assert get_max_setpoint_deg(rig) <= 45


def test_drawn_zone_keeps_its_world_position_when_the_aim_changes():
    rig = create_rig_with_targets([create_stationary_target()], idle="hold").run_until(7)
    rig.requests = [AddIgnoreZone(CENTRE_BOX)]
    initial_offset_px = get_zone_offset_px(rig.run_until(8))
    rig.requests = [Configure({"aim": (0.25, 0.33)})]
    assert get_zone_offset_px(rig.run_until(10)) == pytest.approx(initial_offset_px, abs=6)
    rig.requests = [Pick()]  # starts a new track, which has never been ignored
    assert get_ignored_flags(rig.run_until(11)) == [True]


def test_configured_zone_keeps_the_aim_under_which_it_was_first_applied():
    rig = create_rig_with_targets([create_stationary_target()], aim=(0.25, 0.33)).run_until(7)
    bearing = rig.controller.get_report().bearing
    zone_deg = tuple(
        (bearing.pan_deg + offset_deg, bearing.tilt_deg + offset_deg) for offset_deg in (-4, 4)
    )
    rig.requests = [Configure({"ignore_zones_deg": [zone_deg]})]
    assert get_ignored_flags(rig.run_until(8)) == [True]

    zone_aims = rig.controller.get_report().zone_aims
    for requests, is_ignored in (([RestoreZoneAims(zone_aims)], True), ([], False)):
        new_rig = create_rig_with_targets([create_stationary_target()], ignore_zones_deg=[zone_deg])
        new_rig.requests = requests
        assert get_candidates(new_rig.run_until(7))[0].ignored == is_ignored


@pytest.mark.parametrize("is_single_instance", [False, True])
def test_later_of_a_pick_and_an_ignore_zone_takes_precedence(is_single_instance):
    rig = create_rig_with_targets([create_stationary_target()], idle="hold")
    original_vision = rig.vision

    def observe_frame(*arguments):
        return replace(original_vision(*arguments), is_single_instance=is_single_instance)

    rig.vision = observe_frame
    pick = Pick() if is_single_instance else Pick(near=(0.5, 0.5))
    rig.run_until(7).requests = [pick]
    rig.run_until(8).requests = [AddIgnoreZone(CENTRE_BOX)]
    report = rig.run_until(10).controller.get_report()
    assert report.target is None
    assert not report.is_candidate_present
    assert report.picked_id is None

    rig.requests = [pick]
    assert rig.run_until(13).controller.get_report().mode is Mode.TRACKING


def test_cancelling_a_pick_restores_the_preference_for_motion():
    targets = [create_stationary_target(), create_oscillating_target(8, -4, visible_from_s=7)]
    rig = create_rig_with_targets(targets).run_until(10)
    stationary_id = get_stationary_id(rig)
    rig.requests = [Pick(id=stationary_id)]
    assert rig.run_until(13).controller.get_report().picked_id == stationary_id
    assert get_followed_id(rig) == stationary_id
    rig.requests = [CancelPick()]
    assert get_followed_id(rig.run_until(16)) != stationary_id


def test_candidate_limit_applies_after_ignore_zones():
    small_target = create_stationary_target((6, 0), 1.5, is_hidden=lambda time_s: 5 < time_s < 9)
    targets = [small_target, *create_target_grid(visible_from_s=6)]
    rig = create_rig_with_targets(targets, home_after_s=0).run_until(7)
    boxes_px = np.array([candidate.detection.box for candidate in get_candidates(rig)])
    assert len(boxes_px) == 12

    rig.controller.handle_request(rig.now_s, Configure({"idle": "hold"}))
    margin_px = 8
    top_left_px = boxes_px[:, :2].min(axis=0) - margin_px
    bottom_right_px = (boxes_px[:, :2] + boxes_px[:, 2:]).max(axis=0) + margin_px
    zone_px = np.concatenate([top_left_px, bottom_right_px - top_left_px])
    rig.requests = [AddIgnoreZone(tuple(np.clip(zone_px / np.tile(IMAGE_SIZE_PX, 2), 0, 1)))]
    assert rig.run_until(14).compute_errors_px(13).max() < 15


def test_small_target_is_kept_when_twelve_larger_ones_appear():
    targets = [
        create_stationary_target((6, 0), size_deg=1.5),
        *create_target_grid(visible_from_s=7),
    ]
    rig = create_rig_with_targets(targets, home_after_s=0.5)
    assert rig.run_until(11).compute_errors_px(7).max() < 15


def test_glance_alternates_between_a_stationary_and_a_moving_candidate():
    targets = [create_stationary_target(), create_oscillating_target(8, -4)]
    rig = create_rig_with_targets(targets, attention="glance").run_until(9)
    followed_ids = [get_followed_id(rig.run_until(time_s)) for time_s in np.arange(9, 21, 0.5)]
    assert np.count_nonzero(np.diff(followed_ids)) in (3, 4)
    assert min(map(followed_ids.count, set(followed_ids))) >= 9
