"""The target selector, on tracks whose size, age and motion are set directly."""

from types import SimpleNamespace

import numpy as np
import pytest

from headctl.estimation.target_selector import (
    SelectionPolicy,
    TargetSelector,
    TargetSelectorConfig,
    is_any_track_present,
)
from headctl.estimation.tracks import Track
from headctl.tuning import override_configs
from tests.estimation.factories import create_detection

STAY = SelectionPolicy("stay", lock_timeout_s=5.0)
NEWEST = SelectionPolicy("newest")
GLANCE = SelectionPolicy("glance")
SINGLE_INSTANCE = SelectionPolicy(is_single_instance=True)


def create_track(x_px=0, size_px=40, created_s=0.0, has_moved=False, motion_score=0.0):
    return Track(
        id=0,  # the selector compares tracks by identity
        world_detection=create_detection(x_px, size_px=size_px),
        size_px=size_px,
        created_s=created_s,
        last_detected_s=created_s,
        motion_classifier=SimpleNamespace(has_moved=has_moved, motion_score=motion_score),
    )


def select_target(selector, time_s, visible, lost=(), ignored=None, policy=STAY):
    """Run one frame, in which the tracks in `visible` are detected and those in `lost` are not."""
    for track in visible:
        track.last_detected_s = time_s
    return selector.select_target(time_s, [*visible, *lost], ignored or {}, policy)


def create_selector(target, policy=STAY):
    """Return a selector that has acquired `target` at 0 s."""
    selector = TargetSelector()
    assert select_target(selector, 0.0, [target], policy=policy) is target
    return selector


# Acquisition and lock


def test_largest_track_is_acquired():
    tracks = [create_track(size_px=size_px) for size_px in (30, 60, 40)]
    assert select_target(TargetSelector(), 1.0, tracks) is tracks[1]


def test_moving_track_is_acquired_before_larger_stationary_track():
    moving = create_track(size_px=20, has_moved=True)
    assert select_target(TargetSelector(), 1.0, [create_track(size_px=80), moving]) is moving


def test_moving_target_is_kept_when_larger_moving_track_appears():
    target = create_track(has_moved=True)
    other = create_track(size_px=90, created_s=1.0, has_moved=True)
    assert select_target(create_selector(target), 2.0, [other, target]) is target


def test_lost_target_is_replaced_only_after_lock_timeout():
    target = create_track(has_moved=True)
    other = create_track(has_moved=True)
    selector = create_selector(target)
    assert select_target(selector, 4.9, [other], lost=[target]) is None
    assert selector.get_locked_track(4.9, STAY) is target
    assert select_target(selector, 5.1, [other], lost=[target]) is other


def test_single_instance_target_is_never_replaced():
    target = create_track()
    other = create_track(has_moved=True)
    selector = create_selector(target, SINGLE_INSTANCE)
    assert select_target(selector, 100.0, [other], lost=[target], policy=SINGLE_INSTANCE) is None
    assert select_target(selector, 101.0, [other, target], policy=SINGLE_INSTANCE) is target


@pytest.mark.parametrize(
    ("time_s", "motion_score", "is_replaced"),
    [(0.8, 0.0, True), (0.6, 0.0, False), (0.8, 0.6, False)],
    ids=["stationary", "observed-too-briefly", "starting-to-move"],
)
def test_moving_track_replaces_only_stationary_target(time_s, motion_score, is_replaced):
    target = create_track(motion_score=motion_score)
    moving = create_track(has_moved=True)
    expected = moving if is_replaced else target
    assert select_target(create_selector(target), time_s, [target, moving]) is expected


@pytest.mark.parametrize("has_replacement_moved", [False, True])
def test_previous_target_is_restored_only_from_stationary_replacement(has_replacement_moved):
    original = create_track()
    replacement = create_track(has_moved=has_replacement_moved)
    selector = create_selector(original)
    assert select_target(selector, 6.0, [replacement], lost=[original]) is replacement
    expected = replacement if has_replacement_moved else original
    assert select_target(selector, 7.0, [replacement, original]) is expected


# Strategies


def test_newest_strategy_switches_once_newer_track_is_confirmed():
    target = create_track()
    newer = create_track(created_s=1.0)
    selector = create_selector(target)
    assert select_target(selector, 1.1, [target, newer], policy=NEWEST) is target
    assert select_target(selector, 1.3, [target, newer], policy=NEWEST) is newer
    assert select_target(selector, 1.4, [target, newer], policy=NEWEST) is newer


def test_newest_strategy_keeps_moving_target_over_newer_stationary_track():
    target = create_track(has_moved=True)
    tracks = [target, create_track(created_s=1.0)]
    assert select_target(create_selector(target), 2.0, tracks, policy=NEWEST) is target


def test_glance_strategy_selects_tracks_in_round_robin():
    tracks = [create_track(has_moved=True), create_track(), create_track()]
    selector = create_selector(tracks[0])
    indices = [
        tracks.index(select_target(selector, time_s, tracks, policy=GLANCE))
        for time_s in (2.9, 3.1, 6.0, 6.2, 9.3)
    ]
    assert indices == [0, 1, 1, 2, 0]


def test_selector_uses_overridden_round_robin_interval():
    tracks = [create_track(), create_track()]
    with override_configs(TargetSelectorConfig(round_robin_interval_s=1.0)):
        selector = create_selector(tracks[0])
        assert select_target(selector, 1.1, tracks, policy=GLANCE) is tracks[1]


# Picks


def test_picked_track_overrides_priority_until_pick_is_cancelled():
    moving = create_track(has_moved=True)
    stationary = create_track()
    selector = create_selector(moving)
    selector.pick_track(stationary, 1.0, zone_number=0)
    assert select_target(selector, 2.0, [moving, stationary]) is stationary
    selector.cancel_pick()
    assert select_target(selector, 3.0, [moving, stationary]) is moving


def test_picked_point_selects_nearest_visible_track():
    tracks = [create_track(x_px) for x_px in (-100, 0, 100)]
    selector = create_selector(tracks[0])
    selector.pick_nearest_track(np.array([80.0, 10]), zone_number=0)
    assert select_target(selector, 1.0, tracks) is tracks[2]


@pytest.mark.parametrize(("delay_s", "is_picked"), [(0.9, True), (1.1, False)])
def test_picked_point_expires_after_pick_timeout(delay_s, is_picked):
    track = create_track()
    selector = TargetSelector()
    selector.pick_nearest_track(np.zeros(2), zone_number=0)
    assert select_target(selector, 10.0, []) is None
    select_target(selector, 10.0 + delay_s, [track])
    assert (selector.picked_track is track) == is_picked


# Ignore zones


def test_ignored_track_is_not_acquired():
    large = create_track(size_px=80)
    small = create_track(size_px=20)
    assert select_target(TargetSelector(), 1.0, [large, small], ignored={large: 1}) is small


def test_stationary_target_in_zone_is_released_at_once():
    target = create_track()
    selector = create_selector(target)
    assert select_target(selector, 0.1, [target], ignored={target: 1}) is None
    assert selector.target is None


def test_moving_target_in_zone_is_released_after_crossing_timeout():
    target = create_track(has_moved=True)
    selector = create_selector(target)
    assert select_target(selector, 0.9, [target], ignored={target: 1}) is target
    assert select_target(selector, 1.1, [target], ignored={target: 1}) is None


def test_pick_overrides_older_zone_but_not_newer_zone():
    track = create_track()
    selector = TargetSelector()
    selector.pick_track(track, 0.0, zone_number=1)
    assert select_target(selector, 1.0, [track], ignored={track: 1}) is track
    assert select_target(selector, 2.0, [track], ignored={track: 2}) is None
    assert selector.picked_track is None


def test_single_instance_target_is_suppressed_while_in_newer_zone():
    target = create_track()
    tracks = [target, create_track()]
    selector = create_selector(target, SINGLE_INSTANCE)
    assert select_target(selector, 1.0, tracks, ignored={target: 1}, policy=SINGLE_INSTANCE) is None
    assert selector.is_suppressed
    assert select_target(selector, 2.0, tracks, policy=SINGLE_INSTANCE) is target
    assert not selector.is_suppressed


# Presence


@pytest.mark.parametrize(
    ("duration_s", "lost_s", "is_present"), [(0.2, 0.0, False), (0.4, 1.4, True), (0.4, 1.6, False)]
)
def test_presence_is_debounced(duration_s, lost_s, is_present):
    track = create_track()
    track.last_detected_s = duration_s
    assert is_any_track_present(duration_s + lost_s, [track]) == is_present


@pytest.mark.parametrize("policy", [STAY, GLANCE])
def test_target_that_is_merged_into_an_older_track_is_replaced_at_once(policy):
    merged = create_track()
    selector = create_selector(merged, policy)
    merged.last_detected_s = 9.0
    older = create_track()
    assert select_target(selector, 9.0, [older], policy=policy) is older
