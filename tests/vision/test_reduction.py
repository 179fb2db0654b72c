"""Decoding JPEGs at reduced size while a large target is followed."""

from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from headctl.observation import FramePrediction
from headctl.vision.cameras.frame_grabber import Frame, FrameGrabber
from headctl.vision.cameras.jpeg import Jpeg, JpegCamera
from headctl.vision.detectors.patch import Detection
from headctl.vision.detectors.registry import parse_target
from headctl.vision.pipeline import VisionPipeline
from headctl.vision.tracklets.tracker import FlowTracker
from tests.vision.test_detection_scheduling import StubSearch

FPS = 30
SIZE_PX = (1280, 720)
TARGET_PX = (800, 300)


def make_jpeg(target="color:red", side_px=0):
    """Return a grey picture with a red square or a marker of `side_px` at `TARGET_PX`."""
    image = np.full((*SIZE_PX[::-1], 3), 200, np.uint8)
    left, top = (centre_px - side_px // 2 for centre_px in TARGET_PX)
    square = image[top : top + side_px, left : left + side_px]
    if target == "color:red":
        square[:] = (0, 0, 220)
    elif side_px:
        dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
        square[:] = cv2.aruco.generateImageMarker(dictionary, 7, side_px)[..., None]
    return Jpeg(cv2.imencode(".jpg", image)[1].tobytes(), SIZE_PX, arrival_time_s=5.0)


def follow_first_detection(pipeline, jpegs):
    """Return each frame's observation, and the reduction at which it was processed."""
    observations = []
    reductions = []
    for index, jpeg in enumerate(jpegs):
        reductions.append(pipeline.reduction)
        frame = Frame(jpeg, index / FPS, index)
        observations.append(pipeline.process_frame(frame, FramePrediction(is_head_moving=True)))
        detections = dict(enumerate(observations[-1].detections))
        pipeline.run_deferred_work(detections, 0 if detections else None)
    return observations, reductions


@pytest.mark.parametrize("target", ["color:red", "aruco:7"])
def test_reduction_follows_the_target_size_and_keeps_full_size_coordinates(target):
    pipeline = VisionPipeline(parse_target(target)(None))
    sides_px = [78, 78, 120, 120, 120, 120, 120, 120, 78, 78]
    jpegs = [make_jpeg(target, side_px) for side_px in sides_px]
    observations, reductions = follow_first_detection(pipeline, jpegs)
    assert reductions[:2] == [1, 1]
    assert reductions[-3:] == [2, 2, 2]
    for observation in observations:
        (detection,) = observation.detections
        assert (observation.width, observation.height) == SIZE_PX
        assert (detection.x_px, detection.y_px) == pytest.approx(TARGET_PX, abs=1)


@pytest.mark.parametrize("target", ["color:red", "aruco:7"])
@pytest.mark.parametrize("last_side_px", [0, 48], ids=["absent", "small"])
def test_full_size_returns_without_a_large_target(target, last_side_px):
    pipeline = VisionPipeline(parse_target(target)(None))
    jpegs = [make_jpeg(target, 120)] * 3 + [make_jpeg(target, last_side_px)] * FPS
    _, reductions = follow_first_detection(pipeline, jpegs)
    assert reductions[:3] == [1, 2, 2]
    assert reductions[-1] == 1


@pytest.mark.parametrize(
    ("first_size_px", "last_size_px", "expected_reductions"), [(80, 110, [1, 2]), (110, 60, [2, 1])]
)
def test_target_on_optical_flow_alone_survives_a_change_of_reduction(
    first_size_px, last_size_px, expected_reductions
):
    noise = np.random.default_rng(0).integers(40, 200, (45, 80, 3), np.uint8)
    texture = cv2.resize(noise, SIZE_PX, interpolation=cv2.INTER_CUBIC)
    search = StubSearch()
    pipeline = VisionPipeline(FlowTracker(search))
    reductions = []
    for index in range(15):
        shift_px = 2 * index
        x_px, y_px = TARGET_PX[0] + shift_px, TARGET_PX[1]
        is_detected = index < 10
        scale = 1 / pipeline.reduction
        detection = Detection(scale * x_px, scale * y_px, scale * first_size_px)
        search.detections = [detection] if is_detected else []
        data = cv2.imencode(".jpg", np.roll(texture, shift_px, axis=1))[1].tobytes()
        frame = Frame(Jpeg(data, SIZE_PX, arrival_time_s=0.0), index / FPS, index)
        observation = pipeline.process_frame(frame, FramePrediction(is_head_moving=True))
        assert observation.tracklet_ids == (0,)
        (target,) = observation.detections
        assert (target.x_px, target.y_px) == pytest.approx((x_px, y_px), abs=1)
        assert target.size_px == pytest.approx(first_size_px)
        reductions.append(pipeline.reduction)
        if index >= 12:  # the reduction depends only on the size that is passed here
            target = replace(target, size_px=last_size_px)
        pipeline.run_deferred_work({0: target}, 0)
    assert reductions[12:14] == expected_reductions


def test_custom_detector_gets_the_full_picture():
    shapes = []

    def detect_box(image):
        shapes.append(image.shape)
        return [(100, 100, 400, 400)]

    follow_first_detection(VisionPipeline(detect_box), [make_jpeg()] * 3)
    assert shapes == [(720, 1280, 3)] * 3


class StillCamera(JpegCamera):
    def open(self):
        pass

    def read_source(self, reduction):
        return make_jpeg()

    def close(self):
        pass


def test_frame_has_the_full_picture_and_the_jpeg_arrival_time():
    with closing(FrameGrabber(StillCamera())) as grabber:
        grabber.reduction = 2
        frame = grabber.start()
    assert frame.image.shape == (720, 1280, 3)
    assert frame.time_s == 5.0


def test_overridden_read_is_called():
    class CroppedCamera(StillCamera):
        def read(self):
            return super().read()[:100, :200]

    with closing(FrameGrabber(CroppedCamera())) as grabber:
        assert grabber.start().size_px == (200, 100)
