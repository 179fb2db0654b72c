"""When the detector runs, with stub detectors that count their calls."""

import cv2
import numpy as np
import pytest

from headctl.observation import FramePrediction
from headctl.vision.detectors.patch import Detection
from headctl.vision.detectors.search import PatchSearch
from headctl.vision.tracklets.tracker import FlowTracker
from headctl.vision.tracklets.tracklet import TrackletParameters

FPS = 30
PARAMETERS = TrackletParameters(
    flow_radius_fraction=0.28, correction_time_constant_s=0.4, max_coast_s=6
)
SCHEDULE_LENGTH = 84
NOISE_STD_LEVELS = 40  # the flow stays valid, but the target's pixels count as changed


def make_textured_image():
    noise = np.random.default_rng(0).integers(40, 200, (60, 80, 3), np.uint8)
    return cv2.resize(noise, (640, 480), interpolation=cv2.INTER_CUBIC)


class StubSearch:
    tracklet_parameters = PARAMETERS

    def __init__(self):
        self.detections = [Detection(320, 240, 60)]
        self.roi_count = 0
        self.full_frame_count = 0

    def detect_in_roi(self, image, prior):
        self.roi_count += 1
        return self.detections

    def detect_full_frame(self, image, prior, search_point):
        self.full_frame_count += 1
        return self.detections

    def detect_other_targets(self, image, target):
        return []


class TrackerRig:
    """A tracker that has followed a stationary target for one second."""

    def __init__(self):
        self.search = StubSearch()
        self.tracker = FlowTracker(self.search)
        self._image = make_textured_image()
        self._frame_index = 0
        self._rng = np.random.default_rng(2)
        self.run_frames(FPS)

    def process_image(self, image):
        self._frame_index += 1
        return self.tracker.process_frame(image, self._frame_index / FPS, FramePrediction())

    def run_frames(self, frame_count, shift_px=0, noise_std_levels=0):
        """Return the number of ROI searches before the command, and after it."""
        self.search.roi_count = 0
        self.search.full_frame_count = 0
        urgent_count = 0
        for _ in range(frame_count):
            self._image = np.roll(self._image, shift_px, axis=1)
            self.search.detections = [
                detection._replace(x_px=detection.x_px + shift_px)
                for detection in self.search.detections
            ]
            previous_count = self.search.roi_count
            image = self._image
            if noise_std_levels:
                noise = self._rng.normal(0, noise_std_levels, image.shape)
                image = cv2.add(image, noise, dtype=cv2.CV_8U)
            observation = self.process_image(image)
            urgent_count += self.search.roi_count - previous_count
            (target,) = observation.detections
            self.tracker.assign_tracks(target, {1: target})
        return urgent_count, self.search.roi_count - urgent_count


def test_stable_target_is_detected_rarely_and_only_after_the_command():
    urgent_count, deferred_count = TrackerRig().run_frames(FPS)
    assert urgent_count == 0
    assert 1 <= deferred_count <= 2


def test_stable_target_is_detected_more_often_while_its_pixels_change():
    urgent_count, deferred_count = TrackerRig().run_frames(FPS, noise_std_levels=NOISE_STD_LEVELS)
    assert urgent_count == 0
    assert 4 <= deferred_count <= 6


@pytest.mark.parametrize(("frame_count", "expected_full_frame_count"), [(1, 0), (3, 2)])
def test_full_frame_search_for_a_stable_target_starts_at_the_second_miss(
    frame_count, expected_full_frame_count
):
    rig = TrackerRig()
    detections = rig.search.detections
    rig.search.detections = []
    rig.search.full_frame_count = 0
    for _ in range(frame_count):
        assert not rig.process_image(np.full((480, 640, 3), 120, np.uint8)).detections
        rig.tracker.assign_tracks(None, {})
    rig.search.detections = detections
    assert rig.process_image(make_textured_image()).tracklet_ids == (0,)
    assert rig.search.full_frame_count == expected_full_frame_count


def test_detection_rate_rises_when_the_detector_disagrees_with_the_flow():
    rig = TrackerRig()
    rig.search.detections = [Detection(335, 240, 60)]
    _, deferred_count = rig.run_frames(FPS, noise_std_levels=NOISE_STD_LEVELS)
    assert deferred_count >= 9


def test_fast_target_with_unchanged_pixels_is_detected_after_the_command():
    assert TrackerRig().run_frames(FPS, shift_px=8) in {(0, 1), (0, 2)}


def test_fast_target_with_changing_pixels_is_detected_before_the_command():
    urgent_count, deferred_count = TrackerRig().run_frames(15, 8, NOISE_STD_LEVELS)
    assert urgent_count >= 2
    assert deferred_count == 0


def test_coasting_target_gets_an_roi_search_in_each_frame_and_few_full_frame_searches():
    rig = TrackerRig()
    rig.search.detections = []
    rig.run_frames(20)
    assert rig.run_frames(FPS) == (FPS, 0)
    assert 5 <= rig.search.full_frame_count <= 7


class EmptyPatchDetector:
    full_frame_size_px = (64, 48)
    roi_size_px = (32, 32)
    roi_scale = 2.6
    min_tracking_score = 0.5
    min_detection_score = 0.7
    min_orientation_score = 0.85
    tracklet_parameters = PARAMETERS
    inference_count = 0

    def detect_in_patch(self, image):
        self.inference_count += 1
        return []


@pytest.fixture
def count_inferences():
    """Return a function that searches an image, with new sensor noise in each frame."""
    detector = EmptyPatchDetector()
    search = PatchSearch(detector)
    noise = np.random.default_rng(1).normal(0, 4, (480, 640, 3)).astype(np.int16)

    def count_inferences(image, frame_count, search_point=None):
        detector.inference_count = 0
        for index in range(frame_count):
            noisy_image = cv2.add(image, np.roll(noise, 7 * index, axis=0), dtype=cv2.CV_8U)
            search.detect_full_frame(noisy_image, None, search_point)
        return detector.inference_count

    return count_inferences


def test_unchanged_image_gets_the_whole_schedule_and_then_occasional_searches(count_inferences):
    image = make_textured_image()
    assert count_inferences(image, SCHEDULE_LENGTH) > SCHEDULE_LENGTH
    assert count_inferences(image, 30) == 6


def test_small_change_restores_the_search_at_once(count_inferences):
    image = make_textured_image()
    count_inferences(image, SCHEDULE_LENGTH + 1)
    image[100:108, 300:308] += 40
    assert count_inferences(image, 5) == 10


def test_search_point_is_searched_in_an_unchanged_image(count_inferences):
    image = make_textured_image()
    count_inferences(image, SCHEDULE_LENGTH + 1)
    assert count_inferences(image, 1, search_point=(0.5, 0.5)) == 2
