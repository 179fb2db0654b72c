"""The multi-object tracker, on synthetic detections with known identities."""

import numpy as np
import pytest

from headctl.estimation.motion_classifier import BackgroundMotion
from headctl.estimation.tracks import MAX_TRACK_COUNT, MultiObjectTracker, MultiObjectTrackerConfig
from headctl.estimation.world_detections import select_candidate_detections
from headctl.observation import Observation, Sighting
from headctl.tuning import override_configs
from tests.estimation.factories import create_detection

FPS = 30
ZERO = np.zeros(2)


def get_track(tracker, track_id):
    return next((track for track in tracker.tracks if track.id == track_id), None)


def get_track_ids(tracker):
    return {track.id for track in tracker.tracks}


def run_tracker(tracker, frames, get_detections, locked_id=None, background=None):
    """Process `frames`. Return {track id: detection} for the tracks detected in the last one."""
    for frame in frames:
        locked_track = get_track(tracker, locked_id)
        tracker.update(frame / FPS, get_detections(frame), ZERO, background, locked_track)
    return {
        track.id: track.world_detection
        for track in tracker.tracks
        if track.last_detected_s == frames[-1] / FPS
    }


def repeat_detections(tracker, frames, detections, locked_id=None):
    """Process the same `detections` in each frame. Return {track id: x_px} for the last one."""
    assignments = run_tracker(tracker, frames, lambda frame: detections, locked_id)
    return {track_id: detection.position[0] for track_id, detection in assignments.items()}


def create_tracker(*detections):
    """Return a tracker with a confirmed track of each detection, with ids from 1, at frame 29."""
    tracker = MultiObjectTracker()
    repeat_detections(tracker, range(30), detections)
    return tracker


# Association


def test_association_does_not_depend_on_detection_order():
    tracker = create_tracker(create_detection(-100), create_detection(100))
    detections = [create_detection(105), create_detection(-95)]
    assert repeat_detections(tracker, [30], detections) == {1: -95, 2: 105}


def test_association_minimises_total_cost_and_not_nearest_distance():
    tracker = create_tracker(create_detection(0), create_detection(50))
    # The nearest pair is track 2 with 30, but only track 2 is within the gate of 85.
    detections = [create_detection(30), create_detection(85)]
    assert repeat_detections(tracker, [30], detections) == {1: 30, 2: 85}


@pytest.mark.parametrize(("x_px", "expected_id"), [(60, 1), (80, 2)])
def test_detection_is_associated_only_inside_gate(x_px, expected_id):
    tracker = create_tracker(create_detection(0))
    assert repeat_detections(tracker, [30], [create_detection(x_px)]) == {expected_id: x_px}


def test_tracker_uses_overridden_gate():
    with override_configs(MultiObjectTrackerConfig(association_gate_px=100)):
        tracker = create_tracker(create_detection(0))
        assert repeat_detections(tracker, [30], [create_detection(80)]) == {1: 80}


def test_same_tracklet_is_associated_outside_gate():
    tracker = create_tracker(create_detection(0, tracklet_id=7))
    assert repeat_detections(tracker, [30], [create_detection(200, tracklet_id=7)]) == {1: 200}


def test_similar_size_outweighs_small_difference_in_distance():
    tracker = create_tracker(create_detection(0, size_px=40))
    detections = [create_detection(10, size_px=80), create_detection(-20, size_px=40)]
    assert repeat_detections(tracker, [30], detections) == {1: -20, 2: 10}


def test_dissimilar_detection_at_predicted_position_gets_new_track():
    tracker = create_tracker(create_detection(0))
    assert repeat_detections(tracker, [30], [create_detection(0, similarities={1: 0.3})]) == {2: 0}


def test_predicted_position_replaces_prediction_of_locked_track():
    tracker = create_tracker(create_detection(0))
    track = get_track(tracker, 1)
    detections = [create_detection(0), create_detection(200)]
    tracker.update(1.0, detections, ZERO, None, track, predicted_position=np.array([200.0, 0]))
    assert track.world_detection is detections[1]


def test_identity_swap_is_corrected_by_appearance():
    tracker = create_tracker(create_detection(-100), create_detection(100))
    detections = [
        create_detection(-100, similarities={1: 0.9, 2: 1.0}),
        create_detection(100, similarities={1: 1.0, 2: 0.9}),
    ]
    assert repeat_detections(tracker, [30], detections) == {1: 100, 2: -100}


def test_merged_detection_neither_updates_nor_creates_track():
    tracker = create_tracker(create_detection(-20), create_detection(20))
    assert repeat_detections(tracker, [30], [create_detection(0)], locked_id=1) == {}
    assert get_track_ids(tracker) == {1, 2}


def test_locked_track_keeps_identity_when_identical_object_crosses():
    tracker = MultiObjectTracker()
    locked_track = None
    for frame in range(1, 4 * FPS):
        time_s = frame / FPS
        sightings = (
            Sighting(320 + 60 * (time_s - 2), 240, 30),
            Sighting(320 - 90 * (time_s - 2), 252, 30),
        )
        detections = select_candidate_detections(Observation(time_s, 0, 640, 480, sightings), ZERO)
        tracker.update(time_s, detections, ZERO, None, locked_track)
        locked_track = locked_track or tracker.tracks[0]
        assert locked_track.world_detection.detection.y_px == 240
    assert locked_track.last_detected_s == time_s


def test_similar_object_that_occludes_locked_track_does_not_take_its_id():
    def create_occluder(frame):
        return create_detection(max(150 - 4 * frame, 5), 11, {1: 0.91, 2: 1.0})

    tracker = MultiObjectTracker()
    target = create_detection(0, 10, {1: 1.0, 2: 0.91})
    run_tracker(tracker, range(30), lambda frame: [target, create_occluder(frame)], locked_id=1)
    assignments = run_tracker(
        tracker, range(30, 150), lambda frame: [create_occluder(frame)], locked_id=1
    )
    assert 1 not in assignments


# Track state


def test_track_estimates_constant_velocity():
    tracker = MultiObjectTracker()
    run_tracker(tracker, range(30), lambda frame: [create_detection(90 * frame / FPS)])
    (track,) = tracker.tracks
    assert track.velocity == pytest.approx((90, 0))
    assert track.predict_position(1.1) == pytest.approx((99, 0))


@pytest.mark.parametrize(
    ("object_shift_px", "background_shift_px", "has_moved"),
    [(0, 0, False), (3, 0, True), (3, 3, False), (0, 3, True)],
)
def test_motion_is_classified_relative_to_background(
    object_shift_px, background_shift_px, has_moved
):
    background = BackgroundMotion(
        compute_shift_px=lambda error_px: np.array([background_shift_px, 0.0]),
        relative_std=0.02,
        detector_std_px=1.0,
    )
    tracker = MultiObjectTracker()
    run_tracker(
        tracker,
        range(30),
        lambda frame: [create_detection(object_shift_px * frame)],
        background=background,
    )
    assert get_track(tracker, 1).motion_classifier.has_moved == has_moved


# Creation and expiry


def test_new_track_is_confirmed_after_confirmation_time():
    tracker = MultiObjectTracker()
    repeat_detections(tracker, range(6), [create_detection(0)])
    (track,) = tracker.tracks
    assert not track.is_confirmed
    repeat_detections(tracker, range(6, 8), [create_detection(0)])
    assert track.is_confirmed


@pytest.mark.parametrize(
    ("frame_count", "retention_s"), [(1, 1.5), (30, 60.0)], ids=["unconfirmed", "confirmed"]
)
def test_lost_track_expires_after_retention_time(frame_count, retention_s):
    tracker = MultiObjectTracker()
    repeat_detections(tracker, range(frame_count), [create_detection(0)])
    expiry_frame = frame_count - 1 + retention_s * FPS
    repeat_detections(tracker, [expiry_frame - 1], [])
    assert get_track_ids(tracker) == {1}
    repeat_detections(tracker, [expiry_frame + 1], [])
    assert get_track_ids(tracker) == set()


def test_locked_track_never_expires():
    tracker = create_tracker(create_detection(-100), create_detection(100))
    repeat_detections(tracker, [600 * FPS], [], locked_id=2)
    assert get_track_ids(tracker) == {2}


def test_false_positive_is_deleted_at_once_while_locked_track_is_detected():
    target = create_detection(0)
    tracker = create_tracker(target)
    repeat_detections(tracker, [30], [target, create_detection(200)], locked_id=1)
    assert get_track_ids(tracker) == {1, 2}
    repeat_detections(tracker, [31], [target], locked_id=1)
    assert get_track_ids(tracker) == {1}


@pytest.mark.parametrize(("x_px", "expected_id"), [(100, 2), (300, 1)], ids=["in-view", "outside"])
def test_association_times_out_only_for_track_in_view(x_px, expected_id):
    tracker = create_tracker(create_detection(x_px))
    repeat_detections(tracker, [10 * FPS], [])
    detections = [create_detection(x_px)]
    assert repeat_detections(tracker, [10 * FPS + 1], detections) == {expected_id: x_px}


def test_track_limit_keeps_locked_track_and_most_recent_tracks():
    tracker = create_tracker(create_detection(-200), create_detection(-400))
    detections = [create_detection(100 * index) for index in range(MAX_TRACK_COUNT - 1)]
    repeat_detections(tracker, [30], detections, locked_id=1)
    assert get_track_ids(tracker) == {1, *range(3, MAX_TRACK_COUNT + 2)}


# Re-identification


@pytest.mark.parametrize(("similarity", "expected_id"), [(0.9, 1), (0.7, 2)])
def test_lost_track_is_reidentified_only_at_high_similarity(similarity, expected_id):
    tracker = create_tracker(create_detection(-200))
    detections = [create_detection(200, similarities={1: similarity})]
    assert repeat_detections(tracker, [20 * FPS], detections) == {expected_id: 200}
    assert get_track_ids(tracker) == {1, expected_id}


def test_reidentification_selects_most_similar_lost_track():
    tracker = create_tracker(create_detection(-200), create_detection(-100))
    detections = [create_detection(200, similarities={1: 0.85, 2: 0.95})]
    assert repeat_detections(tracker, [20 * FPS], detections) == {2: 200}


@pytest.mark.parametrize(
    ("locked_id", "x_px", "expected_id"),
    [(1, 250, 1), (1, 400, 2), (None, 250, 2)],
    ids=["locked", "locked-too-far", "not-locked"],
)
def test_without_descriptor_only_nearby_locked_track_is_reidentified(locked_id, x_px, expected_id):
    tracker = create_tracker(create_detection(0))
    detections = [create_detection(x_px)]
    # After a gap of 0.5 s, the gate is 290 px. One detection is not enough.
    assert repeat_detections(tracker, [44], detections, locked_id) == {2: x_px}
    assert repeat_detections(tracker, [45], detections, locked_id) == {expected_id: x_px}


def test_tracks_detected_in_same_frame_are_never_merged():
    tracker = create_tracker(create_detection(-200), create_detection(200))
    detections = [create_detection(200, similarities={1: 0.95, 2: 0.95})]
    assert repeat_detections(tracker, range(30, 90), detections, locked_id=1) == {2: 200}


def test_track_with_own_descriptor_is_not_merged_into_weakly_similar_lost_track():
    tracker = MultiObjectTracker()
    target = create_detection(0, 10, {1: 1.0})
    phases = [
        (range(30), [target, create_detection(-200, 11, {2: 1.0})]),
        (range(30, 90), [target]),
        (range(90, 92), [target, create_detection(200, 12, {2: 0.7})]),
        (range(92, 120), [target, create_detection(200, 12, {2: 0.82, 3: 1.0})]),
    ]
    for frames, detections in phases:
        positions_px = repeat_detections(tracker, frames, detections, locked_id=1)
    assert positions_px == {1: 0, 3: 200}
